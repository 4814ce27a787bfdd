"""Whether assignments that have been made still hold."""

from collections.abc import Collection

from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.pod_rules import breaking_rules
from admission.planner.state.nodes import Assignment, Scenario


def lets_on(cluster: ClusterState, shape: Shape, node: str) -> bool:
    """With the tolerations that the pod would be given there."""
    return cluster.table.allows(cluster.pools.shape_in(shape, cluster.cache.node_state(node).pool), node)


def barred(cluster: ClusterState, assignments: Collection[Assignment], scenario: Scenario) -> set[Assignment]:
    """Those of one gang whose nodes no longer let them on, however much is free there."""
    refused = {each for each in assignments if not lets_on(cluster, each.info.shape, each.node)}
    return refused.union(breaking_rules(cluster, assignments, scenario))


def all_fit(cluster: ClusterState, assignments: Collection[Assignment], scenario: Scenario) -> bool:
    nodes = cluster.cache.nodes
    return all(nodes[each.node].has_room_for(each, scenario) for each in assignments) and not barred(
        cluster, assignments, scenario
    )
