"""Quick tests that settle most questions before any search."""

from collections.abc import Iterable

from admission.model.rules import NO_RULES
from admission.model.shapes import PodInfo, Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.requests import Request
from admission.planner.standing import is_repelled
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import Feasible
from admission.planner.state.node_table import ANYWHERE, Mask
from admission.planner.state.nodes import Scenario


def scope_of(cluster: ClusterState, shape: Shape, pool: str) -> str:
    """A pod that uses the pool's resource stays in the pool. Any other may go anywhere."""
    return pool if shape.amount(cluster.pools.resource(pool)) else ANYWHERE


def feasible_nodes(cluster: ClusterState, shape: Shape, pool: str, scenario: Scenario) -> Feasible:
    return cluster.feasibility.of(
        cluster.pools.shape_in(shape, pool), scope_of(cluster, shape, pool), scenario
    )


def fits_anywhere(cluster: ClusterState, shape: Shape, pool: str, scenario: Scenario) -> bool:
    return cluster.feasibility.fits_anywhere(
        cluster.pools.shape_in(shape, pool), scope_of(cluster, shape, pool), scenario
    )


def might_fit(cluster: ClusterState, demand: Demand, pool: str, scenario: Scenario) -> bool:
    """Whether each shape has room on its own. This never says no to a gang that fits."""
    if demand.workers and feasible_nodes(cluster, demand.worker, pool, scenario).total < demand.workers:
        return False
    return all(fits_anywhere(cluster, shape, pool, scenario) for shape in dict.fromkeys(demand.auxiliaries))


def workers_fit_outside(
    cluster: ClusterState, demand: Demand, pool: str, scenario: Scenario, closed: Mask | None
) -> bool:
    """What is left to ask after `might_fit`, if some nodes are closed to the gang."""
    if closed is None or not demand.workers:
        return True
    return feasible_nodes(cluster, demand.worker, pool, scenario).total_outside(closed) >= demand.workers


def is_plain(cluster: ClusterState, infos: Iterable[PodInfo]) -> bool:
    """Whether only their shapes decide where these pods fit."""
    return not any(
        each.rules is not NO_RULES or each.shape.attachments or is_repelled(cluster, each) for each in infos
    )


def surely_fits(cluster: ClusterState, request: Request, scenario: Scenario) -> bool:
    """Whether the workers fit even without the nodes of the other pods. This never says yes wrongly."""
    if request.topology or request.closed_nodes(cluster) is not None or request.shortage(cluster, scenario):
        return False
    others = len(request.auxiliaries)
    workers = feasible_nodes(cluster, request.worker.shape, request.pool, scenario)
    return (
        (not request.workers or workers.total - others * workers.most >= request.workers)
        and all(
            len(feasible_nodes(cluster, shape, request.pool, scenario)) >= others
            for shape in {info.shape for _, info in request.auxiliaries}
        )
        and is_plain(cluster, (info for info, _ in request.pods))
    )
