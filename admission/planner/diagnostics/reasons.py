"""Says why a gang waits, with the numbers, for its status annotation and for `tidegate explain`."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from admission.model.pods import WORKERS
from admission.model.quantities import format_amount
from admission.model.reasons import Reason
from admission.model.shapes import Shape
from admission.model.times import format_time
from admission.model.words import amount_of, counted, describe_shape, listed, pool_or_cluster
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.obstacles import obstacle_for
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.placement.requests import whole_gang
from admission.planner.placement.search import would_place
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import ANYWHERE, TOLERATE_ALL
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import NodeState, Scenario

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
    """Remembers what it has worked out about each shape, so make a new one when the cluster has moved on."""

    def __init__(self, cluster: ClusterState, now: float) -> None:
        self._cluster, self._now = cluster, now
        self._fits: dict[tuple[Demand, str, Scenario], bool] = {}
        self._ruled_out: dict[tuple[Shape, str, Scenario], Counter[str]] = {}

    def diagnose(self, gang: Gang) -> Diagnosis:
        if obstacle := obstacle_for(self._cluster, gang, self._now):
            return Diagnosis(*obstacle)
        if found := [self.in_pool(gang, pool) for pool in self._cluster.pools_for(gang)]:
            return min(found, key=lambda diagnosis: _NEAREST_FIRST.index(diagnosis.reason))
        resources = {pool.spec.resource for pool in self._cluster.pools.values()}
        problem = f"has no quota in a pool of {listed(sorted(filter(gang.demand.charge, resources)))}"
        return Diagnosis(
            Reason.NEVER_FITS, f"queue {gang.job.queue} {problem}; use another queue, or have one added"
        )

    def in_pool(self, gang: Gang, pool: str) -> Diagnosis:
        return (
            self._never_fits(gang, pool)
            or self._lacks_quota(gang, pool)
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
        if not self._only_taints_bar(gang.demand, pool):
            return Diagnosis(Reason.NEVER_FITS, f"{shortage}; ask for less, or add nodes")
        if gang.dry_run and gang.dry_run.error:
            tried = "its pods were refused in a dry run, which is repeated until it shows their tolerations"
            return Diagnosis(Reason.BACKOFF, f"{tried}: {gang.dry_run.error}")
        return Diagnosis(Reason.NEVER_FITS, f"{shortage}; add a toleration for the taint to the pod template")

    def _lacks_quota(self, gang: Gang, pool: str) -> Diagnosis | None:
        usage, charge = self._cluster.quotas.peek(gang.job.queue, pool), self._cluster.charge(gang, pool)
        if charge <= usage.available(Scenario.NOW):
            return None
        resource = self._cluster.pools.resource(pool)
        needs = f"needs {amount_of(charge, resource)}; queue {usage.queue}"
        if charge > usage.available(Scenario.NO_PODS):
            limit = f"{amount_of(usage.limit, resource)} in pool {pool}"
            return Diagnosis(Reason.NEVER_FITS, f"{needs} may never use more than {limit}; ask for less")
        use = f"{format_amount(usage.used(Scenario.NOW))} of its limit of {format_amount(int(usage.limit))}"
        return Diagnosis(Reason.INSUFFICIENT_QUOTA, f"{needs} uses {use} in pool {pool}")

    def _lacks_nodes(self, gang: Gang, pool: str) -> Diagnosis | None:
        if self._fit(gang, pool, Scenario.NOW):
            return None
        shortage, free = self._shortage(gang, pool, Scenario.NOW), self._free_but_scattered(gang, pool)
        if 0 < self._cluster.charge(gang, pool) <= free:
            amount = amount_of(free, self._cluster.pools.resource(pool))
            return Diagnosis(
                Reason.FRAGMENTED, f"{shortage}; {amount} are free, but fragmented over too many places"
            )
        return Diagnosis(Reason.INSUFFICIENT_NODES, shortage)

    def _is_behind_another(self, gang: Gang, pool: str) -> Diagnosis | None:
        blocker = self._cluster.pending.blocker(gang.job.queue, pool)
        if blocker in (None, gang.key):
            return None
        message = f"it fits, but the free nodes are kept for {blocker}, which is owed them first"
        return Diagnosis(Reason.BEHIND_STARVED_JOB, message)

    def _only_taints_bar(self, demand: Demand, pool: str) -> bool:
        worker, *others = (shape.having(tolerations=(TOLERATE_ALL,)) for shape in demand.shapes)
        demands = (demand, Demand(worker, demand.workers, tuple(others)))
        as_it_is, tolerant = (might_fit(self._cluster, each, pool, Scenario.NO_PODS) for each in demands)
        return tolerant and not as_it_is

    def _fit(self, gang: Gang, pool: str, scenario: Scenario) -> bool:
        key = (gang.demand, pool, scenario)
        if key not in self._fits or gang.failures.avoid or gang.worker.repulsions:
            request = whole_gang(self._cluster, gang, pool)
            request = replace(request, avoid=()) if scenario is Scenario.NO_PODS else request
            self._fits[key] = would_place(self._cluster, request, scenario) is not None
        return self._fits[key]

    def _free_but_scattered(self, gang: Gang, pool: str) -> int:
        """The pool's resource that is free, if nothing but its spread over nodes keeps the workers off."""
        resource, shape = self._cluster.pools.resource(pool), gang.worker.shape

        def room(amount: int) -> int:
            only_that = shape.having(requests=((resource, amount),), alone=False, ports=())
            return self._cluster.feasibility.of(only_that, pool, Scenario.NOW).total

        scattered = pool and (gang.demand.topology or room(shape.amount(resource) or 1) < gang.demand.workers)
        return room(1) if scattered else 0

    def _shortage(self, gang: Gang, pool: str, scenario: Scenario) -> str:
        cluster, demand, where = self._cluster, gang.demand, pool_or_cluster(pool)
        room = feasible_nodes(cluster, demand.worker, pool, scenario).total if demand.workers else 0
        needs = f"needs {counted(demand.workers, 'worker')} with {describe_shape(demand.worker)} each"
        if room < demand.workers:
            return f"{needs}; {where} has room for {room}{self._why_not(demand.worker, pool, scenario)}"
        others = list(zip(gang.job.pod_sets, gang.resolved.pod_infos, strict=True))[WORKERS + 1 :]
        for pod_set, (shape, *_) in others:
            if not feasible_nodes(cluster, shape, pool, scenario).total:
                needs = f"needs a node for its {pod_set.name}, with {describe_shape(shape)}"
                return f"{needs}; none has room{self._why_not(shape, pool, scenario)}"
        if demand.topology:
            return f"{needs}, within one {demand.topology}; none in {where} has room for all"
        if avoid := gang.failures.avoid:
            again = f"it tries again at {format_time(min(avoid.values()))}"
            sooner = "or once the node is uncordoned or the job paused and resumed"
            return f"{needs}; {gang.failures.describe(avoid)}; {again}, {sooner}"
        own = "".join(f"its {pod_set.name} or " for pod_set, _ in others)
        return f"{needs}; {where} has room for {room}, but not beside {own}rival pods"

    def _why_not(self, shape: Shape, pool: str, scenario: Scenario) -> str:
        causes = self.ruled_out(shape, pool, scenario).most_common(4)
        phrases = [f"{counted(number, 'node')} {why}" for why, number in causes]
        return f" ({', '.join(phrases)})" if phrases else ""

    def ruled_out(self, shape: Shape, pool: str, scenario: Scenario) -> Counter[str]:
        """The nodes that cannot take such a pod, counted by why not."""
        key = (shape, pool, scenario)
        if key not in self._ruled_out:
            index, nodes = feasible_nodes(self._cluster, shape, pool, scenario), self._cluster.cache.nodes
            names = nodes if index.pool == ANYWHERE else self._cluster.pools[pool].nodes
            causes = (_objection(nodes[name], shape, scenario) for name in names if not index.entry(name))
            self._ruled_out[key] = Counter(sorted(filter(None, causes)))
        return self._ruled_out[key]


def _objection(state: NodeState, shape: Shape, scenario: Scenario) -> str | None:
    if state.node is None:
        return None
    if objection := state.node.objection(shape, ever=scenario is Scenario.NO_PODS):
        return objection
    for at, words in (
        (Scenario.NO_PODS, "with too little {}"),
        (min(scenario, Scenario.NO_GANGS), "with {} taken by other pods"),
        (scenario, "with {} in use"),
    ):
        for resource, amount in shape.requests:
            if state.free[at].get(resource, 0) < amount:
                return words.format("pod capacity" if resource == "pods" else resource)
    return "with a host port taken"
