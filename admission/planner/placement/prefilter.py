"""Quick tests that rule a gang out before any search."""

from itertools import islice

from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import ANYWHERE, FeasibilityIndex
from admission.planner.state.nodes import Scenario


def scope_of(cluster: ClusterState, shape: Shape, pool: str) -> str:
    """A pod that uses the pool's resource stays in the pool. Any other may go anywhere."""
    return pool if shape.amount(cluster.pools.resource(pool)) else ANYWHERE


def feasible_nodes(cluster: ClusterState, shape: Shape, pool: str, scenario: Scenario) -> FeasibilityIndex:
    return cluster.feasibility.of(shape, scope_of(cluster, shape, pool), scenario)


def might_fit(cluster: ClusterState, demand: Demand, pool: str, scenario: Scenario) -> bool:
    """Whether each shape has room on its own. This never says no to a gang that fits."""
    if demand.workers and not _has_room(cluster, demand.workers, demand.worker, pool, scenario):
        return False
    return all(_has_room(cluster, 1, shape, pool, scenario) for shape in demand.auxiliaries)


def _has_room(cluster: ClusterState, count: int, shape: Shape, pool: str, scenario: Scenario) -> bool:
    scope, nodes, found = scope_of(cluster, shape, pool), cluster.cache.nodes, 0
    if scenario <= Scenario.NO_GANGS or scope == ANYWHERE:  # Most nodes will do, so a few can save an index.
        for name in islice(cluster.pools[scope].nodes if scope else nodes, 2 * count + 8):
            found += nodes[name].capacity_for(shape, scenario)
            if found >= count:
                return True
    return cluster.feasibility.of(shape, scope, scenario).total >= count
