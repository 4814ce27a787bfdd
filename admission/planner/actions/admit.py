"""Decides whose turn it is: gangs that room is being made for, then guarantees, then borrowers by weight."""

import heapq

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.queue_iterator import QueueIterator
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario

# Admissions, evictions and shrinks. Their writes are on the way while the rest are planned.
MOVES_PER_PASS = 128


def admit_nominated(allocator: Allocator, just_read: list[Gang]) -> None:
    view = allocator.view
    for gang in sorted(view.nominated.values(), key=lambda gang: gang.rank):
        with working_on(gang.key):
            _admit_nominated(allocator, gang)

    # After a restart, the gangs that pods are leaving for get their seats back before anybody else looks.
    awaited = {key for gang in just_read if gang.departed for key in gang.status.leaving_for}
    for gang in sorted((view.gangs[key] for key in awaited & view.gangs.keys()), key=lambda gang: gang.rank):
        if gang.pending_entry and gang.nomination is None:
            with working_on(gang.key):
                allocator.start(gang, view.usages_for(gang))


def _admit_nominated(allocator: Allocator, gang: Gang) -> None:
    cycle, view = allocator.cycle, allocator.view
    usage, assignments = view.usage(gang.job.queue, gang.pool), list(gang.assignments.values())
    sound = all(
        cycle.cache.nodes[assignment.node].suits(assignment, Scenario.SOON) for assignment in assignments
    )
    sound = sound and usage.available(Scenario.SOON) >= 0 and usage in view.usages_for(gang)
    cycle.nomination(gang, None, [])
    if not sound:
        allocator.start(gang, view.usages_for(gang))
    elif not allocator.on_free_nodes(gang, usage):
        cycle.cache.add(assignments)
        cycle.nomination(gang, usage.pool, assignments)


def admit_waiting(allocator: Allocator) -> bool:
    """Returns whether every waiting gang was considered."""
    cycle, view = allocator.cycle, allocator.view
    view.blockers, enough = {}, cycle.moves + MOVES_PER_PASS
    stops: dict[str, Rank] = {}  # A gang is not overtaken in the moment that its dry run takes.
    for gang in view.unpreviewed.values():
        stops[gang.job.queue] = min(gang.rank, stops.get(gang.job.queue, gang.rank))
    iterators = []
    for queue in view.pending:
        if (subject := f"queue {queue}") not in view.set_aside:
            with working_on(subject):
                iterators.append(
                    ((iterator := QueueIterator(allocator, queue, stops.get(queue))).best_order(), iterator)
                )
    heapq.heapify(iterators)
    while iterators:
        if cycle.moves >= enough:
            cycle.wake(cycle.now)
            return False
        _, iterator = heapq.heappop(iterators)
        with working_on(f"queue {iterator.queue}"):
            if order := iterator.step():
                heapq.heappush(iterators, (order, iterator))
    return True
