"""Repairs an elastic gang above its minimum, where its grant follows its workers."""

from collections import Counter

from admission.model.reasons import Cause
from admission.model.words import listed
from admission.planner.actions.failures import record_hang
from admission.planner.cycle import Cycle
from admission.planner.placement.requests import more_members
from admission.planner.placement.search import place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.spare_workers import most_needed_first, trains


def reconcile_extras(cycle: Cycle, gang: Gang) -> None:
    if gang.moving:
        _finish_move(cycle, gang)
    extras = most_needed_first(gang, cycle.cache)[gang.minimum :]
    useless = [each for each in extras if _is_useless(cycle, gang, each)]
    cycle.unassign(gang, useless)
    for each in useless:
        if each.pod:
            record_hang(cycle, gang, each.pod, avoid=True)

    # Assignments that were only planned are found again. Workers that were lost come back as any growth does.
    if (unplanned := gang.size - gang.assignments.lost - len(useless) - gang.assigned_workers) > 0:
        _plan_again(cycle, gang, unplanned)
    if useless or gang.assigned_workers != gang.size or gang.away or gang.grant.elsewhere:
        _shrink_to(cycle, gang, gang.size, *_cause_of_loss(cycle, gang))

    ceilings = [
        (gang.job.max_workers + len(gang.moving), Cause.RANGE_EDITED, "because its max-np was lowered"),
        (gang.most_workers + len(gang.moving), Cause.REBALANCE, "because more did not speed it up"),
    ]
    if gang.grant.from_kueue and (reservation := cycle.cluster.kueue.reservations.get(gang.key)):
        ceilings.append((reservation.workers, Cause.KUEUE, "because Kueue took back quota"))
    for ceiling, cause, why in ceilings:
        if gang.resizable and gang.assigned_workers > (workers := max(ceiling, gang.minimum)):
            _shrink_to(cycle, gang, workers, cause, why)


def _plan_again(cycle: Cycle, gang: Gang, workers: int) -> None:
    """Each in the pool in which it was granted."""
    granted = Counter(dict(gang.grant.elsewhere))
    granted[gang.pool] = gang.size - granted.total()
    granted.subtract(map(gang.pool_of, gang.assignments.workers()))
    for pool in (gang.pool, *cycle.cluster.queue_policy(gang).spare_pools):
        with Transaction(cycle.cluster) as transaction:
            request = more_members(cycle.cluster, gang, min(workers, granted.pop(pool, 0)), pool=pool)
            found = place_some(transaction, request, Scenario.NOW)
            transaction.commit()
        cycle.assign(gang, found)
        workers -= len(found)
    cycle.account_for(gang)


def _finish_move(cycle: Cycle, gang: Gang) -> None:
    """The old workers leave once the others are its minimum. If those fail to start, the move is off."""
    old = [each for each in gang.assignments.workers() if each.pod and each.pod.uid in gang.moving]
    others = sum(trains(gang, each, cycle.cache) for each in gang.assignments.workers()) - len(old)
    if others >= gang.minimum:
        gang.stop_moving()
        cycle.unassign(gang, old)
        cycle.resize(gang, Cause.WAITING_GANG, "to finish a move")
    elif (
        len(old) < len(gang.moving)
        or gang.assigned_workers - len(old) < gang.minimum
        or cycle.reached(gang, gang.grant.resized_at + cycle.cluster.queue_policy(gang).start_timeout)
    ):
        gang.stop_moving()
        gang.failures.note_failed_move(cycle.now)
        cycle.account_for(gang)


def _shrink_to(cycle: Cycle, gang: Gang, workers: int, cause: Cause, why: str) -> None:
    if gang.assigned_workers > workers:
        cycle.unassign(gang, most_needed_first(gang, cycle.cache)[workers:])
    cycle.resize(gang, cause, why)


def _cause_of_loss(cycle: Cycle, gang: Gang) -> tuple[Cause, str]:
    nodes = [cycle.cache.node_state(each.node).node for each in gang.assignments.former]
    if ending := sorted({node.name for node in nodes if node and node.notice}):
        return Cause.NODE_TERMINATING, f"to leave node {listed(ending)}, which is about to be terminated"
    if drained := sorted({node.name for node in nodes if node and node.ready and node.cordoned}):
        return Cause.NODE_CORDONED, f"to leave cordoned node {listed(drained)}"
    if closing := {
        each.node for each in gang.assignments.former if gang.outlasts(cycle.cache.nodes[each.node])
    }:
        return Cause.MAINTENANCE, f"to leave node {listed(sorted(closing))} for its maintenance"
    return Cause.WORKER_LOST, "because workers or their nodes were lost"


def _is_useless(cycle: Cycle, gang: Gang, assignment: Assignment) -> bool:
    """Whether its node is dead, or it has held its GPUs for startTimeout without becoming ready."""
    pod, grant = assignment.pod, gang.grant
    if not cycle.cache.node_state(assignment.node).alive:
        return True
    if pod and pod.ready:
        return False
    if pod is None:
        since = max(grant.resized_at, cycle.cluster.operators[gang.key.kind].last_served(grant.resized_at))
    else:
        since = max(pod.since if pod.bound else assignment.since, grant.admitted_at)
    return cycle.reached(gang, since + cycle.cluster.queue_policy(gang).start_timeout)
