"""What a search for nodes is asked to place."""

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, replace

from admission.model.pods import Position
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Domain, Preemptibility


@dataclass(frozen=True, slots=True)
class Request:
    """A whole gang, or more members for one that already has some."""

    pool: str
    worker: PodInfo
    workers: int
    auxiliaries: tuple[tuple[Position, PodInfo], ...] = ()
    topology: str | None = None  # a label on whose value all workers must agree
    max_workers: int = 0  # how far it may grow later
    near: tuple[Domain, ...] = ()  # where its present workers are
    beside: tuple[str, ...] = ()  # the nodes of the present workers that make up its minimum
    avoid: Collection[str] = ()  # nodes on which it keeps failing
    suspect: Collection[str] = ()  # nodes on which it has failed, to use only if no other will do
    reserved: Container[str] = ()  # nodes that are kept for another gang

    @property
    def demand(self) -> Demand:
        shapes = tuple(info.shape for _, info in self.auxiliaries)
        return Demand(self.worker.shape, self.workers, shapes, self.topology)

    def bars(self, node: str) -> bool:
        return node in self.reserved or node in self.avoid

    def without_suspects(self) -> "Request":
        return replace(self, avoid={*self.avoid, *self.suspect}, suspect=())


def whole_gang(cluster: ClusterState, gang: Gang, pool: str, reserved: Container[str] = ()) -> Request:
    """A waiting gang, at its minimum."""
    return more_members(cluster, gang, gang.demand.workers, gang.job.auxiliaries(), pool, reserved)


def more_members(
    cluster: ClusterState,
    gang: Gang,
    workers: int,
    auxiliaries: Iterable[Position] = (),
    pool: str | None = None,
    reserved: Container[str] = (),
) -> Request:
    """By default, in the pool in which the gang is admitted."""
    others = tuple((position, gang.info_at(position)) for position in auxiliaries)
    present = list(gang.assignments.workers()) if gang.admitted else []
    domains = dict.fromkeys(cluster.cache.node_state(each.node).domain for each in present)
    firm = (each.node for each in present if each.preemptibility is Preemptibility.FIRM)
    return Request(
        gang.pool if pool is None else pool,
        gang.worker,
        workers,
        others,
        gang.job.required_topology,
        max_workers=gang.job.max_workers,
        near=tuple(filter(None, domains)),
        beside=tuple(firm) if others else (),
        avoid=gang.failures.avoid,
        suspect=gang.failures.by_node,
        reserved=reserved,
    )
