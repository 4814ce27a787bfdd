"""Which of an autoscaled pool's nodes are kept, and which spare workers must leave so that they can go."""

import math

from admission.model.reasons import Cause
from admission.model.shapes import NOBODY
from admission.planner.actions.allocator import Allocator
from admission.planner.cycle import Cycle
from admission.planner.preemption.candidates import worker_of
from admission.planner.preemption.commit import shrink
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario


def note_reserved_nodes(allocator: Allocator) -> None:
    """Not for a gang that lacks quota, nor for one that has given up: it must let go of what did come."""
    cluster, nodes = allocator.cluster, set[str]()
    if cluster.pools.autoscaled:
        allocator.reservations.against(borrower=True)
    for each in allocator.reservations.chosen if cluster.pools.autoscaled else ():
        keeps = not (each.lacks_quota or each.gang.shortfall_in(each.pool, allocator.cycle.now))
        if keeps and each.pool in cluster.pools.autoscaled and each.rows is not None:
            nodes.update(cluster.table.names[row] for row in each.rows.tolist())
    cluster.scaling.put_reserved(nodes)


def _unneeded(cycle: Cycle, pool: str) -> list[str]:
    """The nodes that would be idle without spare workers, the emptiest first."""
    cluster, table = cycle.cluster, cycle.cluster.table
    empty = Scenario.NO_PODS if "/" in cluster.pools.resource(pool) else Scenario.NO_GANGS
    idle = table.in_pool(pool) & ~table.mask(table.sets.troubled)
    rows = (idle & (table.slack(Scenario.AT_MINIMUM) >= table.slack(empty))).nonzero()[0]
    rows, held = (
        rows[(-table.slack(Scenario.VACATED)[rows]).argsort(kind="stable")],
        cluster.scaling.held_nodes(),
    )
    cycle.cache.spend(len(rows))
    return [
        name
        for name in map(table.names.__getitem__, rows.tolist())
        if name not in held
        and not any(
            e.gang and e.preemptibility < Preemptibility.SPARE for e in cycle.cache.nodes[name].assignments
        )
    ]


def vacate_unneeded_nodes(cycle: Cycle, pool: str) -> list[Assignment]:
    """Returns what fills those nodes, for the caller to keep spare workers off them with."""
    cluster, scaling = cycle.cluster, cycle.cluster.pools.autoscaled.get(pool)
    if scaling is None or scaling.spare_keep_nodes_for == math.inf:
        return []
    sizes, resource = cluster.pools[pool].nodes, cluster.pools.resource(pool)
    going = sum(bool((node := cycle.cache.nodes[name].node) and node.notice) for name in sizes)
    unneeded = cluster.scaling.put_unneeded(pool, _unneeded(cycle, pool), cycle.now)
    due = [name for name, since in unneeded.items() if cycle.is_due(since + scaling.spare_keep_nodes_for)]
    due = due[: max(0, len(sizes) - going - scaling.min_nodes)]
    workers = [
        worker_of(cluster, gang, each)
        for name in due
        for each in cycle.cache.nodes[name].assignments
        if each.gang and each.preemptibility is Preemptibility.SPARE
        if not (gang := cluster.gangs[each.gang]).write.in_flight and gang.write.retry_at <= cycle.now
    ]
    shrink(cycle, workers, Cause.SCALE_DOWN, f"so that idle nodes of pool {pool} can be removed")
    return [Assignment(name, NOBODY.plus(((resource, sizes[name]),)), Preemptibility.FIRM) for name in due]
