"""The order of admission: nominated gangs, then gangs inside a guarantee, then borrowers by weight."""

import heapq

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.queue_iterator import QueueIterator
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario

# Admissions, nominations, evictions and shrinks. They are being written while the next pass plans the rest.
MOVES_PER_PASS = 128


def admit_nominated(allocator: Allocator, dirty: list[Gang]) -> None:
    """Starts the gangs that were waiting for preempted pods to go, if those have gone."""
    cluster = allocator.cluster
    for gang in sorted(cluster.nominated.values(), key=lambda gang: gang.rank):
        with working_on(gang.key):
            _admit_nominated(allocator, gang)

    # A restart loses the nominations, but the preempted jobs name their preemptors. Those go first again.
    preemptors = {key for gang in dirty if gang.assignments.former for key in gang.status.preemptors}
    for gang in sorted(
        (cluster.gangs[key] for key in preemptors & cluster.gangs.keys()), key=lambda g: g.rank
    ):
        if gang.key in cluster.pending and gang.nomination is None:
            with working_on(gang.key):
                allocator.allocate(gang, cluster.usages_for(gang))


def _admit_nominated(allocator: Allocator, gang: Gang) -> None:
    """The nomination is withdrawn, so that the gang may start on any free nodes, and renewed if it cannot."""
    cycle, cluster = allocator.cycle, allocator.cluster
    usage, assignments = cluster.quotas.usage(gang.job.queue, gang.pool), list(gang.assignments.members())
    still_valid = (
        all(cycle.cache.nodes[each.node].accepts(each, Scenario.VACATED) for each in assignments)
        and usage.available(Scenario.VACATED) >= 0
        and usage in cluster.usages_for(gang)
    )
    cycle.nominate(gang, None, [])
    if not still_valid:
        allocator.allocate(gang, cluster.usages_for(gang))
    elif not allocator.on_free_nodes(gang, usage):
        cycle.cache.add(assignments)
        cycle.nominate(gang, usage.pool, assignments)


def admit_waiting(allocator: Allocator) -> bool:
    """Merges the queues' iterators, always advancing the one whose next gang comes first.

    Returns whether every waiting gang was considered.
    """
    cycle, cluster = allocator.cycle, allocator.cluster
    cluster.pending.clear_blockers()
    enough = cycle.moves + MOVES_PER_PASS
    stops: dict[str, Rank] = {}  # A gang is not overtaken in the moment that its dry run takes.
    for gang in cluster.awaiting_dry_run.values():
        stops[gang.job.queue] = min(gang.rank, stops.get(gang.job.queue, gang.rank))
    heap = []
    for queue in cluster.pending.queues:
        if (subject := f"queue {queue}") not in cluster.set_aside:
            with working_on(subject):
                iterator = QueueIterator(allocator, queue, stops.get(queue))
                heap.append((iterator.best_order(), iterator))
    heapq.heapify(heap)
    while heap:
        if cycle.moves >= enough:
            cycle.wake(cycle.now)
            return False
        _, iterator = heapq.heappop(heap)
        with working_on(f"queue {iterator.queue}"):
            if order := iterator.step():
                heapq.heappush(heap, (order, iterator))
    return True
