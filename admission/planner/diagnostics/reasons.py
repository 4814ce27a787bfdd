"""Says why a gang waits, with the numbers, for its status annotation and for `tidegate explain`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from admission.model.errors import shortened
from admission.model.pods import WORKERS
from admission.model.quantities import format_amount
from admission.model.reasons import Reason
from admission.model.rules import Rules
from admission.model.selectors import matches
from admission.model.shapes import PodInfo
from admission.model.times import format_time
from admission.model.words import amount_of, counted, describe_rules, describe_shape, listed, pool_or_cluster
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.obstacles import obstacle_for
from admission.planner.diagnostics.ruled_out import NodeCensus
from admission.planner.placement.prefilter import might_fit, surely_fits
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import would_place
from admission.planner.quota.accounts import Account
from admission.planner.standing import is_special, shortage_of
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import TOLERATE_ALL, exact_sum
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import HUGE
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import Scope
from admission.planner.state.tables import Memo

# Of the reasons in several pools, the one nearest to a start is given.
_NEAREST_FIRST = (
    Reason.PENDING,
    Reason.BEHIND_STARVED_JOB,
    Reason.SCALE_UP_FAILED,
    Reason.FRAGMENTED,
    Reason.INSUFFICIENT_NODES,
    Reason.INSUFFICIENT_QUOTA,
    Reason.USER_LIMIT,
    Reason.BACKOFF,
    Reason.NEVER_FITS,
)
_SHORTAGES = (Reason.SCALE_UP_FAILED, Reason.FRAGMENTED, Reason.INSUFFICIENT_NODES, Reason.INSUFFICIENT_QUOTA)
MOST_POOLS = 3  # that one message speaks of
LONGEST_MESSAGE = 2000


def _without_affinity_to_others(info: PodInfo) -> PodInfo:
    own = tuple(term for term in info.rules.affinity if matches(term.selector, info.labels))
    return info if own == info.rules.affinity else info._replace(rules=info.rules._replace(affinity=own))


_TOLERATE = "add a toleration for the taint to the pod template"
_RELAXATIONS: tuple[tuple[str, Callable[[PodInfo], PodInfo]], ...] = (
    (_TOLERATE, lambda info: info.having(tolerations=(TOLERATE_ALL,))),
    ("widen its node selector or node affinity", lambda info: info.having(selector=(), terms=None)),
    (
        "use claims that more nodes can reach at once",
        lambda info: info.having(confinements=(), attachments=())._replace(
            rules=info.rules._replace(sharing=())
        ),
    ),
    ("start the pods that its pod affinity selects, or relax that", _without_affinity_to_others),
    (
        "relax its pod affinity, anti-affinity or topology spread",
        lambda info: info.having(alone=bool(info.shape.ports))._replace(
            rules=Rules(sharing=info.rules.sharing)
        ),
    ),
    ("do without host ports", lambda info: info.having(ports=(), alone=False) if info.shape.ports else info),
)


class Diagnosis(NamedTuple):
    reason: Reason
    message: str


class Diagnoser:
    """Remembers what it has worked out about each shape, so make a new one when the cluster has moved on."""

    def __init__(self, cluster: ClusterState, now: float) -> None:
        self._cluster, self._now, self.nodes = cluster, now, NodeCensus(cluster)
        self._fits = Memo[tuple[Demand, str, Scenario], bool](4096)

    def diagnose(self, gang: Gang) -> Diagnosis:
        reason, message = obstacle_for(self._cluster, gang, self._now) or self._in_its_pools(gang)
        if reason in _SHORTAGES and gang.has_evicted_in_vain:
            last = f": {gang.status.last_requeue.message}" if gang.status.last_requeue else ""
            until = "until it has run, or is paused and resumed"
            message += f"; it evicts nobody more {until}, having evicted in vain{last}"
        elif reason in _SHORTAGES and not gang.resolved.preempts:
            message += "; it evicts nobody, because its PriorityClass has preemptionPolicy Never"
        return Diagnosis(reason, shortened(message, LONGEST_MESSAGE))

    def _in_its_pools(self, gang: Gang) -> Diagnosis:
        found = [self.in_pool(gang, pool) for pool in self._cluster.pools_for(gang)]
        if not found:
            resources = {pool.spec.resource for pool in self._cluster.pools.values()}
            problem = f"has no quota in a pool of {listed(sorted(filter(gang.demand.charge, resources)))}"
            return Diagnosis(
                Reason.NEVER_FITS, f"queue {gang.job.queue} {problem}; use another queue, or have one added"
            )
        nearest, *others = sorted(found, key=lambda diagnosis: _NEAREST_FIRST.index(diagnosis.reason))
        if nearest.reason not in (*_SHORTAGES, Reason.USER_LIMIT, Reason.NEVER_FITS):
            return nearest
        clauses = (
            clause for each in (nearest, *others[: MOST_POOLS - 1]) for clause in each.message.split("; ")
        )
        return Diagnosis(nearest.reason, "; ".join(dict.fromkeys(clauses))) if others else nearest

    def in_pool(self, gang: Gang, pool: str) -> Diagnosis:
        return (
            self._never_fits(gang, pool)
            or self._lacks_quota(gang, pool)
            or self._lacks_resource_quota(gang)
            or self._lacks_nodes(gang, pool)
            or self._is_behind_another(gang, pool)
            or Diagnosis(Reason.PENDING, "about to be admitted")
        )

    def _never_fits(self, gang: Gang, pool: str) -> Diagnosis | None:
        label = gang.job.required_topology
        if label and (not pool or label not in self._cluster.pools[pool].spec.topology):
            problem = f"{label} is not a topology label of {pool_or_cluster(pool)}"
            return Diagnosis(Reason.NEVER_FITS, f"{problem}; change the job's required-topology")
        if self._fit(gang, pool, Scenario.NO_PODS):
            return None
        shortage = f"{self._shortage(gang, pool, Scenario.NO_PODS)}, even when empty"
        shortage += " and at its maxNodes" if pool in self._cluster.prospective.models else ""
        advice = self._advice(gang, pool)
        if advice is _TOLERATE and gang.dry_run and gang.dry_run.error:
            tried = "its pods were refused in a dry run, which is repeated until it shows their tolerations"
            return Diagnosis(Reason.BACKOFF, f"{tried}: {gang.dry_run.error}")
        return Diagnosis(Reason.NEVER_FITS, f"{shortage}; {advice}")

    def _advice(self, gang: Gang, pool: str) -> str:
        """The first thing that, if it alone were different, would let the gang fit an empty pool."""
        request = replace(whole_gang(self._cluster, gang, pool), avoid=(), suspect=(), metered=False)
        for advice, relax in _RELAXATIONS:
            auxiliaries = tuple((position, relax(info)) for position, info in request.auxiliaries)
            relaxed = replace(request, worker=relax(request.worker), auxiliaries=auxiliaries)
            if relaxed != request and self._can_place(relaxed, Scenario.NO_PODS):
                return advice
        if request.topology and self._can_place(replace(request, topology=None), Scenario.NO_PODS):
            return "ask for fewer workers, or for a wider required-topology"
        return "ask for less, or add nodes"

    def _lacks_quota(self, gang: Gang, pool: str) -> Diagnosis | None:
        cluster, queue, user = self._cluster, gang.job.queue, gang.job.user
        usage, charge = cluster.quotas.peek(queue, pool), cluster.charge(gang, pool)
        resource = cluster.pools.resource(pool)
        limits = sorted(usage.limits(user), key=lambda each: each.user is None)

        def needs(account: Account) -> str:
            who = f"user {shortened(user)} in queue" if account.user else "queue"
            return f"needs {amount_of(charge, resource)}; {who} {account.queue}"

        for each in limits:
            if charge > each.left(Scenario.NO_PODS):
                limit = f"{amount_of(each.limit, resource)} in pool {pool}"
                return Diagnosis(
                    Reason.NEVER_FITS, f"{needs(each)} may never use more than {limit}; ask for less"
                )
        if full := cluster.quotas.job_limit_reached(queue, user):
            jobs = f"{counted(int(full.max_jobs_per_user), 'job')} admitted in queue {full.name}"
            return Diagnosis(
                Reason.USER_LIMIT, f"user {shortened(user)} has {jobs}, which is its maxJobsPerUser"
            )
        for each in limits:
            if charge > each.left(Scenario.NOW):
                reason = Reason.USER_LIMIT if each.user else Reason.INSUFFICIENT_QUOTA
                limit = f"{'the perUser' if each.user else 'its'} limit of {format_amount(int(each.limit))}"
                use = f"uses {format_amount(each.used(Scenario.NOW))} of {limit}"
                return Diagnosis(reason, f"{needs(each)} {use} in pool {pool}")
        return None

    def _lacks_resource_quota(self, gang: Gang) -> Diagnosis | None:
        short = shortage_of(self._cluster, gang, Scenario.NO_PODS) or shortage_of(
            self._cluster, gang, Scenario.NOW
        )
        return Diagnosis(*short.explain(gang.job.namespace)) if short else None

    def _lacks_nodes(self, gang: Gang, pool: str) -> Diagnosis | None:
        if self._fit(gang, pool, Scenario.NOW):
            return None
        shortage, free = self._shortage(gang, pool, Scenario.NOW), self._free_but_scattered(gang, pool)
        if failed := gang.shortfall_in(pool, self._now):
            again = f"it asks again at {format_time(failed.until)}"
            return Diagnosis(Reason.SCALE_UP_FAILED, f"in pool {pool}, {failed.why}; {again}; it {shortage}")
        if scaling := self._cluster.pools.autoscaled.get(pool):
            shortage += f"; {self._why_no_new_nodes(gang, pool, scaling.max_nodes)}"
        if 0 < self._cluster.charge(gang, pool) <= free:
            amount = amount_of(free, self._cluster.pools.resource(pool))
            return Diagnosis(
                Reason.FRAGMENTED, f"{shortage}; {amount} are free, but fragmented over too many places"
            )
        return Diagnosis(Reason.INSUFFICIENT_NODES, shortage)

    def _why_no_new_nodes(self, gang: Gang, pool: str, max_nodes: int) -> str:
        request = whole_gang(self._cluster, gang, pool, metered=False).with_new_nodes(self._cluster)
        if self._can_place(request, Scenario.AT_MINIMUM):
            return (
                f"it asks for more once other jobs leave it the quota, and room within maxNodes {max_nodes}"
            )
        causes = self._why_not(request.worker, pool, Scenario.NOW)
        return f"nor is there room at maxNodes {max_nodes}{causes}"

    def _is_behind_another(self, gang: Gang, pool: str) -> Diagnosis | None:
        pending, policy = self._cluster.pending, self._cluster.queue_policy(gang)
        if (own := pending.closed_by(policy, pool, gang.job.user)) not in (None, gang.key):
            message = f"it fits, but its user's quota is kept for {own}, which is owed it first"
            return Diagnosis(Reason.USER_LIMIT, message)
        blockers = pending.closed_by(policy, pool), pending.blocker(Scope(pool))
        if not (blocker := next((each for each in blockers if each not in (None, gang.key)), None)):
            usage = self._cluster.quotas.peek(gang.job.queue, pool)
            if gang.schedule.place > 0 and any(
                g.assigned_workers < g.most_workers for g in usage.elastic.values()
            ):
                message = (
                    "it fits, but jobs that have had less GPU time are about to grow into the free nodes"
                )
                return Diagnosis(Reason.BEHIND_STARVED_JOB, message)
            return None
        message = f"it fits, but the free nodes are kept for {blocker}, which is owed them first"
        if self._cluster.has_time_limits:
            message += "; a job may use them if its time limit and drain end before that one can start"
        return Diagnosis(Reason.BEHIND_STARVED_JOB, message)

    def _fit(self, gang: Gang, pool: str, scenario: Scenario) -> bool:
        cluster, key = self._cluster, (gang.demand, pool, scenario)
        special = is_special(cluster, gang, self._now)
        if not special and key in self._fits:
            return self._fits[key]
        fits = might_fit(cluster, gang.demand, pool, scenario)
        if fits:
            request = whole_gang(cluster, gang, pool, metered=False)
            fits = self._can_place(
                replace(request, avoid=()) if request.avoid and scenario is Scenario.NO_PODS else request,
                scenario,
            )
        return fits if special else self._fits.keep(key, fits)

    def _can_place(self, request: Request, scenario: Scenario) -> bool:
        return (
            surely_fits(self._cluster, request, scenario)
            or would_place(self._cluster, request, scenario) is not None
        )

    def _free_but_scattered(self, gang: Gang, pool: str) -> int:
        """The pool's resource that is free, if only its spread over nodes keeps the largest pods off."""
        cluster, demand = self._cluster, gang.demand
        resource = cluster.pools.resource(pool)
        if not pool or cluster.feasibility.free(resource, pool, Scenario.NOW) < cluster.charge(gang, pool):
            return 0
        shape = max(
            demand.shapes[0 if demand.workers else 1 :] or demand.shapes, key=lambda it: it.amount(resource)
        )
        pods = demand.workers * (shape is demand.worker)
        pods += sum(each.amount(resource) == shape.amount(resource) for each in demand.auxiliaries)
        free = cluster.table.free(resource, Scenario.NOW)[
            cluster.feasibility.allowed(cluster.pools.shape_in(shape, pool), pool)
        ]
        free = free[free > 0]
        whole = exact_sum(free // (min(shape.amount(resource), HUGE) or 1))
        return exact_sum(free) if demand.topology or whole < pods else 0

    def _shortage(self, gang: Gang, pool: str, scenario: Scenario) -> str:
        demand, where = gang.demand, pool_or_cluster(pool)
        room = self.nodes.room(gang.worker, pool, scenario) if demand.workers else 0
        workers = counted(demand.workers, gang.job.workers.noun)
        needs = f"needs {workers} with {describe_shape(demand.worker)} each"
        if room < demand.workers:
            return f"{needs}; {where} has room for {room}{self._why_not(gang.worker, pool, scenario)}"
        sets = list(zip(gang.job.pod_sets, gang.resolved.pod_infos, strict=True))
        others = [(pod_set, info) for pod_set, info in sets[WORKERS + 1 :] if pod_set.min]
        for pod_set, info in others:
            # Its affinity may be to the workers, which are not there yet.
            info = info._replace(rules=info.rules._replace(affinity=())) if info.rules.affinity else info
            if not self.nodes.room(info, pool, scenario):
                needs = f"needs a node for its {pod_set.noun}, with {describe_shape(info.shape)}"
                return f"{needs}; none has room{self._why_not(info, pool, scenario)}"
        if demand.topology:
            return f"{needs}, within one {demand.topology}; none in {where} has room for all"
        if avoid := gang.failures.avoid:
            again = f"it tries again at {format_time(min(avoid.values()))}"
            sooner = "or once the node is uncordoned or the job paused and resumed"
            return f"{needs}; {gang.failures.describe(avoid)}; {again}, {sooner}"
        if rules := listed(
            list(dict.fromkeys(rule for info in gang.resolved.pod_infos for rule in describe_rules(info)))
        ):
            return f"{needs}; {where} has room for {room}, but not with {rules}"
        nouns = dict.fromkeys(pod_set.noun + "s" * (pod_set.min > 1) for pod_set, _ in others)
        own = " or ".join(f"its {noun}" for noun in nouns) or "other pods"
        return f"{needs}; {where} has room for {room}, but not beside {own}"

    def _why_not(self, info: PodInfo, pool: str, scenario: Scenario) -> str:
        phrases = [
            f"{counted(number, 'node')} {why}"
            for why, number in self.nodes.ruled_out(info, pool, scenario)[:4]
        ]
        return f" ({', '.join(phrases)})" if phrases else ""
