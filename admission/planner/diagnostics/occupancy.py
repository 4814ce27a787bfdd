"""Where each node's share of its pool's resource is, and why what is idle is idle.

It is for a view that only follows the cluster. The controller stores neither its planned assignments nor its
reservations, so both are worked out again here, from the jobs' grants and reasons.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from admission.model.keys import JobKey, Key
from admission.model.nodes import Node
from admission.model.reasons import Reason, State
from admission.model.shapes import Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.forecast import first_in_line
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import more_members
from admission.planner.placement.search import place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask, Numbers
from admission.planner.state.nodes import Assignment, Scenario

MOST_GANGS = MOST_SHAPES = 256  # that are looked into
_PROMISED = (Reason.MAKING_ROOM, Reason.SCALING_UP)
_LACKING = (Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED)
_FOR_NODES = (*_PROMISED, *_LACKING, Reason.BEHIND_STARVED_JOB, Reason.SCALE_UP_FAILED)

Reserve = Callable[[Gang, str, Mask], Numbers]  # the rows that a gang would hold in a pool, outside the mask


class Use(StrEnum):
    QUEUED = "queue"
    UNMANAGED = "unmanaged"
    HELD = "held"
    FRAGMENTED = "fragmented"
    UNSUITABLE = "unsuitable"
    CORDONED = "cordoned"
    FAILING = "failing"
    NOT_READY = "notReady"
    MAINTENANCE = "maintenance"
    TERMINATING = "terminating"
    FREE = "free"


class Part(NamedTuple):
    use: Use
    job: JobKey | None = None  # that has it, or for which it is held
    queue: str = ""
    pod: Key | None = None  # of no managed job


class NodeUse(NamedTuple):
    node: Node
    size: int
    trouble: Use | None
    parts: dict[Part, int]


def node_uses(cluster: ClusterState, now: float, reserve: Reserve) -> dict[str, list[NodeUse]]:
    """By pool, and in the order of the nodes' names."""
    with Transaction(cluster) as transaction:
        planned = dict(_planned(cluster, transaction))
        held, shapes = _held(cluster, now, reserve), _waiting_shapes(cluster)
        return {pool: list(_in_pool(cluster, pool, planned, held, shapes[pool])) for pool in cluster.pools}


def _planned(cluster: ClusterState, transaction: Transaction) -> Iterator[tuple[Assignment, Gang]]:
    """For the granted workers whose pods have no node yet."""
    short = (
        e for e in cluster.gangs.values() if e.admitted and e.size > e.assigned_workers and not e.is_ending
    )
    for gang in islice(short, MOST_GANGS):
        request = more_members(cluster, gang, gang.size - gang.assigned_workers)
        yield from ((each, gang) for each in place_some(transaction, request, Scenario.NOW))


def _owed(cluster: ClusterState, now: float) -> Iterator[tuple[Gang, str]]:
    yield from ((wait.gang, wait.pool) for wait in cluster.scaling.waits.values())
    for line in first_in_line(cluster):
        for _, gang in line:
            reason, patience = gang.status.reason, cluster.queue_policy(gang).reserve_after
            starved = now >= gang.status.queued_at + patience
            for pool in cluster.pools_for(gang)[:1] if reason in (*_PROMISED, *_LACKING) else ():
                usage = cluster.quotas.peek(gang.job.queue, pool)
                if starved or reason in _PROMISED or cluster.charge(gang, pool) <= usage.most_owed:
                    yield gang, pool
            if reason in _LACKING:  # A queue holds nodes for one such gang at a time.
                break


def _held(cluster: ClusterState, now: float, reserve: Reserve) -> dict[int, Gang]:
    """By row."""
    held, closed = dict[int, Gang](), cluster.table.mask(0)
    for gang, pool in islice(_owed(cluster, now), MOST_GANGS):
        if pool in cluster.pools:
            closed[rows := reserve(gang, pool, closed)] = True
            held |= dict.fromkeys(rows.tolist(), gang)
    return held


def _waiting_shapes(cluster: ClusterState) -> dict[str, set[Shape]]:
    """By pool: the pods that wait for its nodes."""
    shapes = {pool: set[Shape]() for pool in cluster.pools}
    waiting = (e for e in cluster.gangs.values() if e.state is State.QUEUED and e.status.reason in _FOR_NODES)
    for gang in {(each.job.queue, each.demand): each for each in waiting}.values():
        for pool in filter(None, cluster.pools_for(gang)):
            shapes[pool].update(gang.demand.shapes)
    unmanaged = dict.fromkeys(e.pod.info_with_devices.shape for e in cluster.foreign.unschedulable.values())
    for pool, own in shapes.items():
        own.update(
            e
            for e in islice(unmanaged, MOST_SHAPES)
            if feasible_nodes(cluster, e, pool, Scenario.NO_PODS).total
        )
        own -= {each for each in own if not each.amount(cluster.pools.resource(pool))}
    return shapes


def _trouble(node: Node) -> Use | None:
    troubles = {
        Use.NOT_READY: not node.ready,
        Use.TERMINATING: node.notice and not node.closes_at,
        Use.CORDONED: node.cordoned,
        Use.FAILING: node.failing,
        Use.MAINTENANCE: not node.closes_at,
    }
    return next((use for use, holds in troubles.items() if holds), None)


def _in_pool(
    cluster: ClusterState,
    pool: str,
    planned: dict[Assignment, Gang],
    held: dict[int, Gang],
    shapes: set[Shape],
) -> Iterator[NodeUse]:
    resource, usable = cluster.pools.resource(pool), cluster.table.mask(0)
    for shape in sorted(shapes, key=lambda each: (each.amount(resource), each.requests))[:MOST_SHAPES]:
        usable |= feasible_nodes(cluster, shape, pool, Scenario.NOW).by_row(len(usable)) > 0
    for name, size in sorted(cluster.pools[pool].nodes.items()):
        state, row, parts = cluster.cache.nodes[name], cluster.table.rows[name], Counter[Part]()
        assert state.node
        for each in state.assignments:
            if amount := each.info.shape.amount(resource):
                parts[_part(cluster, each, planned.get(each))] += amount
        idle, trouble = size - parts.total(), _trouble(state.node)
        if trouble:
            why = Part(trouble)
        elif shapes and not usable[row]:
            why = Part(Use.FRAGMENTED if parts else Use.UNSUITABLE)
        elif gang := held.get(row):
            why = Part(Use.HELD, gang.key, gang.job.queue)
        else:
            why = Part(Use.FREE)
        parts.update({why: idle} if idle > 0 else {})
        yield NodeUse(state.node, size, trouble, dict(parts))


def _part(cluster: ClusterState, assignment: Assignment, planned_for: Gang | None) -> Part:
    if planned_for:
        return Part(Use.HELD, planned_for.key, planned_for.job.queue)
    if key := assignment.gang:
        account = assignment.pod and assignment.pod.charged_to
        return Part(Use.QUEUED, key, account[0] if account else cluster.gangs[key].job.queue)
    return Part(
        Use.UNMANAGED, pod=(assignment.info.namespace, assignment.foreign) if assignment.foreign else None
    )
