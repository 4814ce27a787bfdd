"""What a search for nodes is asked to place."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import groupby

from admission.model.pods import Position
from admission.model.records import record
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Preemptibility, Scenario
from admission.planner.state.resource_quotas import Shortage


@record
class Request:
    """A whole gang, or more members for one that already has some."""

    pool: str
    worker: PodInfo
    workers: int
    auxiliaries: tuple[tuple[Position, PodInfo], ...] = ()
    topology: str | None = None  # a label on whose value all workers must agree
    max_workers: int = 0  # how far it may grow later
    near: tuple[str, ...] = ()  # the nodes of its present workers
    beside: tuple[str, ...] = ()  # those of the ones that make up its minimum
    avoid: Collection[str] = ()  # nodes on which it keeps failing
    suspect: Collection[str] = ()  # nodes on which it has failed, to use only if no other will do
    last: Collection[str] = ()  # nodes to fill only after all others
    reserved: Mask | None = None  # nodes that are kept for another gang
    metered: bool = True  # False for pods that a ResourceQuota has let through already
    final: bool = False  # It looks ahead, but the gang will start on the nodes that it finds.

    @property
    def demand(self) -> Demand:
        shapes = tuple(info.shape for _, info in self.auxiliaries)
        return Demand(self.worker.shape, self.workers, shapes, self.topology)

    @property
    def pods(self) -> list[tuple[PodInfo, int]]:
        """With how many of each."""
        workers = [(self.worker, self.workers)] if self.workers else []
        sets = (list(each) for _, each in groupby(self.auxiliaries, key=lambda each: each[0].pod_set))
        return [*workers, *((each[0][1], len(each)) for each in sets)]

    def without_suspects(self) -> "Request":
        return replace(self, avoid={*self.avoid, *self.suspect}, suspect=())

    def with_new_nodes(self, cluster: ClusterState) -> "Request":
        """It may use the pool's prospective nodes too, as a last resort."""
        auxiliaries = tuple((at, info.having(awaits=self.pool)) for at, info in self.auxiliaries)
        worker, last = self.worker.having(awaits=self.pool), cluster.pools[self.pool].prospective
        return replace(self, worker=worker, auxiliaries=auxiliaries, last=last, suspect=())

    def is_metered(self, cluster: ClusterState) -> bool:
        pods = self.pods
        return (
            self.metered and bool(pods) and pods[0][0].namespace in cluster.cache.resource_quotas.namespaces
        )

    def shortage(self, cluster: ClusterState, scenario: Scenario) -> Shortage | None:
        """In its namespace's ResourceQuotas."""
        if not self.is_metered(cluster):
            return None
        quotas = cluster.cache.resource_quotas
        cluster.cache.spend(len(quotas.namespaces[self.pods[0][0].namespace]))
        return quotas.shortage(self.pods, scenario)

    def closed_nodes(self, cluster: ClusterState) -> Mask | None:
        if not self.avoid:
            return self.reserved
        avoided = cluster.table.mask_of(self.avoid)
        return avoided if self.reserved is None else avoided | self.reserved


def whole_gang(
    cluster: ClusterState, gang: Gang, pool: str, reserved: Mask | None = None, metered: bool = True
) -> Request:
    """A waiting gang, at its minimum."""
    return more_members(cluster, gang, gang.demand.workers, gang.job.auxiliaries(), pool, reserved, metered)


def more_members(
    cluster: ClusterState,
    gang: Gang,
    workers: int,
    auxiliaries: Iterable[Position] = (),
    pool: str | None = None,
    reserved: Mask | None = None,
    metered: bool = True,
) -> Request:
    """By default, in the pool in which the gang is admitted."""
    others = tuple((position, gang.info_at(position)) for position in auxiliaries)
    present = list(gang.assignments.workers()) if gang.admitted else []
    return Request(
        gang.pool if pool is None else pool,
        gang.worker,
        workers,
        others,
        gang.job.required_topology,
        max_workers=gang.job.max_workers,
        near=tuple(each.node for each in present),
        beside=tuple(each.node for each in present if others and each.preemptibility < Preemptibility.SPARE),
        avoid=gang.failures.avoid,
        suspect=gang.failures.by_node,
        reserved=reserved,
        metered=metered,
    )
