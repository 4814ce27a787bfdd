"""Whether assignments that have been made still hold."""

from collections.abc import Collection

from admission.planner.cluster_state import ClusterState
from admission.planner.placement.pod_rules import breaking_rules
from admission.planner.state.nodes import Assignment, Scenario


def barred(cluster: ClusterState, assignments: Collection[Assignment], scenario: Scenario) -> set[Assignment]:
    """Those of one gang whose nodes no longer let them on, however much is free there."""
    refused = {each for each in assignments if not cluster.table.allows(each.info.shape, each.node)}
    return refused.union(breaking_rules(cluster, assignments, scenario))


def all_fit(cluster: ClusterState, assignments: Collection[Assignment], scenario: Scenario) -> bool:
    nodes = cluster.cache.nodes
    return all(nodes[each.node].has_room_for(each, scenario) for each in assignments) and not barred(
        cluster, assignments, scenario
    )
