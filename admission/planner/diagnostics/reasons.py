"""Says why a gang waits, with the numbers, for its status annotation and for `tidegate explain`."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from admission.model.quantities import format_amount
from admission.model.reasons import Reason
from admission.model.shapes import Member, Shape
from admission.model.times import format_time
from admission.model.words import amount_of, counted, listed
from admission.planner.placement.search import feasible_nodes, fits, might_fit, request_for
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.assignments import is_stuck
from admission.planner.state.feasibility import ANYWHERE, TOLERATE_ALL
from admission.planner.state.gang import Demand, Gang, avoided_nodes
from admission.planner.state.nodes import NodeState, Scenario
from admission.planner.view import View

# Of the reasons in several pools, the one nearest to a start is given.
_NEAREST_FIRST = (
    Reason.PENDING,
    Reason.BEHIND_STARVED_JOB,
    Reason.FRAGMENTED,
    Reason.INSUFFICIENT_NODES,
    Reason.INSUFFICIENT_QUOTA,
    Reason.BACKOFF,
    Reason.NEVER_FITS,
)


class Diagnosis(NamedTuple):
    reason: Reason
    message: str


class Diagnoser:
    """Remembers what it has worked out about each shape, so make a new one when the view has moved on."""

    def __init__(self, view: View, now: float) -> None:
        self.view, self.now = view, now
        self._fits: dict[tuple[Demand, str, Scenario], bool] = {}
        self._census: dict[tuple[Shape, str, Scenario], Counter[str]] = {}

    def diagnose(self, gang: Gang) -> Diagnosis:
        if obstacle := self._obstacle(gang):
            return obstacle
        found = [self.in_pool(gang, usage) for usage in self.view.usages_for(gang)]
        if not found:
            pools = self.view.pools
            asked = sorted(
                {pool.spec.resource for pool in pools.values() if gang.demand.charge(pool.spec.resource)}
            )
            fix = "use another queue, or have one added"
            return Diagnosis(
                Reason.NEVER_FITS, f"queue {gang.job.queue} has no quota in a pool of {listed(asked)}; {fix}"
            )
        return min(found, key=lambda diagnosis: _NEAREST_FIRST.index(diagnosis.reason))

    def _obstacle(self, gang: Gang) -> Diagnosis | None:
        """What keeps a gang waiting, however much is free."""
        view, status, queue = self.view, gang.status, gang.job.queue
        policy = view.queues.get(queue)
        requeued = f"requeued because {status.last_requeue.message}; " if status.last_requeue else ""
        if policy is None:
            return Diagnosis(
                Reason.QUEUE_NOT_FOUND, f"there is no QueuePolicy {queue}; create it, or name another queue"
            )
        if not gang.allowed:
            message = f"queue {queue} does not select namespace {gang.job.namespace}; name a queue that does"
            return Diagnosis(Reason.NAMESPACE_NOT_ALLOWED, message)
        if gang.missing_class:
            return Diagnosis(Reason.INVALID, f"there is no {gang.missing_class}; create it, or name another")
        if policy.held:
            message = f"queue {queue} admits nothing while its stopPolicy is {policy.stop_policy}"
            return Diagnosis(Reason.QUEUE_HELD, message)
        if status.not_before and status.not_before > self.now:
            return Diagnosis(
                Reason.BACKOFF, f"{requeued}it is tried again at {format_time(status.not_before)}"
            )
        if gang.stopping:
            return Diagnosis(Reason.STOPPING, f"{requeued}waiting for {self._old_pods(gang)}")
        if gang.key in view.unpreviewed:
            return Diagnosis(Reason.PENDING, "waiting for a dry run of its pods")
        if policy.local_queue and gang.key not in view.quota_reservations:
            said = view.kueue_says.get(gang.key)
            if said == "":  # Its reason is on the way, and a message without it would stand for a while.
                return Diagnosis(Reason.PENDING, "waiting for Kueue to consider it")
            message = f"waiting for quota in Kueue's LocalQueue {policy.local_queue}" + (
                f": {said}" if said else ""
            )
            return Diagnosis(Reason.WAITING_FOR_KUEUE, message)
        if gang.nomination is not None:
            nodes = (
                view.cache.nodes[node]
                for node in {assignment.node for assignment in gang.assignments.values()}
            )
            if not all(
                node_state.bears(assignment, Scenario.NOW)
                for node_state in nodes
                for assignment in node_state.assignments
                if assignment.gang == gang.key
            ):
                return Diagnosis(
                    Reason.MAKING_ROOM, "nodes are held for it; it starts when the pods on them have left"
                )
            if view.usage(queue, gang.nomination).available(Scenario.NOW) < 0:
                return Diagnosis(
                    Reason.MAKING_ROOM, "quota is held for it; it starts when the pods that use it have left"
                )
            return Diagnosis(Reason.PENDING, "about to be admitted")
        return None

    def _old_pods(self, gang: Gang) -> str:
        for pod in sorted(gang.pods.values(), key=lambda pod: pod.name):
            node = self.view.cache.node_state(pod.node or "").node
            if node and not node.ready and pod.bound and not pod.finished:
                if (moment := self.view.lost_at(gang, pod)) is None:
                    fix = "its queue's lostNodeTimeout is Never, so bring the node back or delete it"
                elif moment > self.now:
                    fix = f"it is deleted by force at {format_time(moment)} (lostNodeTimeout)"
                else:
                    continue
                return f"pod {pod.name} on node {node.name}, which is not ready; {fix}"
        stuck = sorted(pod.name for pod in gang.pods.values() if is_stuck(pod, self.now))
        return f"pod {listed(stuck)}, which will not go" if stuck else "mpi-operator to stop its old pods"

    def in_pool(self, gang: Gang, usage: QuotaUsage) -> Diagnosis:
        view, pool = self.view, usage.pool
        resource = view.pools.resource(pool)
        charge, label = gang.demand.charge(resource), gang.job.required_topology
        if label and (not pool or label not in view.pools[pool].spec.topology):
            message = f"{label} is not a topology label of {_where(pool)}; change the job's required-topology"
            return Diagnosis(Reason.NEVER_FITS, message)
        if not self._fit(gang, pool, Scenario.EMPTY):
            shortage = self._shortage(gang, pool, Scenario.EMPTY)
            if not self._only_taints_bar(gang, pool):
                return Diagnosis(
                    Reason.NEVER_FITS, f"{shortage}, even when empty; ask for less, or add nodes"
                )
            if gang.preview and gang.preview.error:
                tried = (
                    "its pods were refused in a dry run, which is repeated until it shows their tolerations"
                )
                return Diagnosis(Reason.BACKOFF, f"{tried}: {gang.preview.error}")
            advice = "add a toleration for the taint to the pod template"
            return Diagnosis(Reason.NEVER_FITS, f"{shortage}, even when empty; {advice}")
        quota = f"needs {amount_of(charge, resource)}; queue {usage.queue}"
        if charge > usage.limit:
            limit = f"{amount_of(usage.limit, resource)} in pool {pool}"
            return Diagnosis(Reason.NEVER_FITS, f"{quota} may never use more than {limit}; ask for less")
        if charge > usage.available(Scenario.NOW):
            use = " of its limit of ".join(map(format_amount, (usage.used(Scenario.NOW), int(usage.limit))))
            return Diagnosis(Reason.INSUFFICIENT_QUOTA, f"{quota} uses {use} in pool {pool}")
        if not self._fit(gang, pool, Scenario.NOW):
            shortage, free = self._shortage(gang, pool, Scenario.NOW), self._free_where_it_may_run(gang, pool)
            if charge and free >= charge:
                message = (
                    f"{shortage}; {amount_of(free, resource)} are free, but fragmented over too many places"
                )
                return Diagnosis(Reason.FRAGMENTED, message)
            return Diagnosis(Reason.INSUFFICIENT_NODES, shortage)
        blocker = view.blockers.get((usage.queue, pool)) or view.blockers.get(("", pool))
        if blocker and blocker != gang.key:
            message = (
                f"it fits, but the free nodes are kept for {'/'.join(blocker)}, which is owed them first"
            )
            return Diagnosis(Reason.BEHIND_STARVED_JOB, message)
        return Diagnosis(Reason.PENDING, "about to be admitted")

    def _only_taints_bar(self, gang: Gang, pool: str) -> bool:
        worker, launcher = (
            each.shape.having(tolerations=(TOLERATE_ALL,)) for each in (gang.worker, gang.launcher)
        )
        demands = (gang.demand, Demand(worker, gang.demand.workers, launcher))
        as_it_is, tolerant = (might_fit(self.view, demand, pool, Scenario.EMPTY) for demand in demands)
        return tolerant and not as_it_is

    def _fit(self, gang: Gang, pool: str, scenario: Scenario) -> bool:
        key = (gang.demand, pool, scenario)
        if key not in self._fits or gang.avoid or gang.worker.repulsions:
            request = request_for(self.view, gang, pool, gang.demand.workers, launcher=True)
            request = replace(request, avoid=()) if scenario is Scenario.EMPTY else request
            self._fits[key] = fits(self.view, request, scenario) is not None
        return self._fits[key]

    def _free_where_it_may_run(self, gang: Gang, pool: str) -> int:
        """The pool's resource that is free, if nothing but its spread over nodes keeps the workers off."""
        resource, shape = self.view.pools.resource(pool), gang.worker.shape
        crumb = shape.having(requests=((resource, 1),), alone=False, ports=())
        whole = shape.having(requests=((resource, shape.amount(resource) or 1),), alone=False, ports=())
        scattered = self.view.feasibility.of(whole, pool, Scenario.NOW).total < gang.demand.workers
        return (
            self.view.feasibility.of(crumb, pool, Scenario.NOW).total
            if pool and (scattered or gang.demand.topology)
            else 0
        )

    def _shortage(self, gang: Gang, pool: str, scenario: Scenario) -> str:
        view, demand = self.view, gang.demand
        index = feasible_nodes(view, demand.worker, pool, scenario).total if demand.workers else 0
        needs = f"needs {counted(demand.workers, 'worker')} with {describe_shape(demand.worker)} each"
        if index < demand.workers:
            return (
                f"{needs}; {_where(pool)} has room for {index}{self._ruled_out(gang.worker, pool, scenario)}"
            )
        if not feasible_nodes(view, gang.launcher.shape, pool, scenario).total:
            launcher = f"needs a node for its launcher, with {describe_shape(gang.launcher.shape)}"
            return f"{launcher}; none has room{self._ruled_out(gang.launcher, pool, scenario)}"
        if demand.topology:
            return f"{needs}, within one {demand.topology}; none in {_where(pool)} has room for all"
        if gang.avoid:
            until = format_time(min(gang.avoid.values()))
            sooner = "or once the node is uncordoned or the job paused and resumed"
            return f"{needs}; {avoided_nodes(gang, gang.avoid)}; it tries again at {until}, {sooner}"
        return f"{needs}; {_where(pool)} has room for {index}, but not beside its launcher or rival pods"

    def _ruled_out(self, member: Member, pool: str, scenario: Scenario) -> str:
        causes = self.census(member.shape, pool, scenario).most_common(4)
        phrases = [f"{counted(number, 'node')} {why}" for why, number in causes]
        return f" ({', '.join(phrases)})" if phrases else ""

    def census(self, shape: Shape, pool: str, scenario: Scenario = Scenario.NOW) -> Counter[str]:
        """Why each node that cannot take such a pod cannot."""
        key = (shape, pool, scenario)
        if key not in self._census:
            index = feasible_nodes(self.view, shape, pool, scenario)
            nodes = self.view.cache.nodes
            names = nodes if index.pool == ANYWHERE else self.view.pools[pool].nodes
            causes = (_why_not(nodes[name], shape, scenario) for name in names if not index.entry(name))
            self._census[key] = Counter(sorted(filter(None, causes)))
        return self._census[key]


def _where(pool: str) -> str:
    return f"pool {pool}" if pool else "the cluster"


def describe_shape(shape: Shape) -> str:
    return (
        ", ".join(amount_of(amount, name) for name, amount in shape.requests if name != "pods")
        or "no requests"
    )


def _why_not(node_state: NodeState, shape: Shape, scenario: Scenario) -> str | None:
    if node_state.node is None:
        return None
    if objection := node_state.node.objection(shape, ever=scenario is Scenario.EMPTY):
        return objection
    for at, words in (
        (Scenario.EMPTY, "with too little {}"),
        (min(scenario, Scenario.IDLE), "with {} taken by other pods"),
        (scenario, "with {} in use"),
    ):
        for resource, amount in shape.requests:
            if node_state.free[at].get(resource, 0) < amount:
                return words.format("pod capacity" if resource == "pods" else resource)
    return "with a host port taken"
