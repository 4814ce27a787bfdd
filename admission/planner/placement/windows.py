"""Maintenance windows as sets of nodes, for those who look further ahead than the next one."""

from typing import NamedTuple

import numpy as np

from admission.planner.cluster_state import ClusterState
from admission.planner.state.node_table import Mask
from admission.planner.state.timeline import Times


class Window(NamedTuple):
    start: float
    end: float
    nodes: Mask


def windows_in(cluster: ClusterState, pool: str) -> list[Window]:
    """Those that have not ended, the earliest first."""
    table = cluster.table
    return [
        Window(each.start, each.end, table.in_pool(pool) & table.mask(table.sets.matching(each.selector)))
        for each in cluster.maintenance.windows.get(pool, ())
    ]


def ends_within(cluster: ClusterState, windows: list[Window]) -> Times:
    """For each entry of the timeline: its end, or the start of its node's maintenance if that is sooner."""
    ends, rows = cluster.timeline.column("ends_by"), cluster.timeline.numbers("row")
    for start, _, nodes in windows:
        ends = np.where(
            nodes[rows] & (ends > start) & (cluster.timeline.numbers("account") >= 0), start, ends
        )
    return ends
