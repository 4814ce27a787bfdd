"""The order of admission: nominated gangs, then gangs inside a guarantee, then borrowers by weight."""

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.turns import Turns
from admission.planner.faults import working_on
from admission.planner.placement.fit import all_fit
from admission.planner.standing import is_at_user_limit, usages_for
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario


def admit_nominated(allocator: Allocator) -> None:
    """Starts the gangs that were waiting for preempted pods to go, if those have gone."""
    cluster = allocator.cluster
    for gang in sorted(cluster.nominated.values(), key=lambda gang: gang.rank):
        with working_on(gang.key):
            _admit_nominated(allocator, gang)

    # A restart loses the nominations, but the preempted jobs name their preemptors. Those go first again.
    for key, has_evicted in cluster.pending.take_preemptors():
        gang = cluster.gangs[key]
        if has_evicted:
            gang.failures.note_victim(allocator.cycle.now)
        if key in cluster.pending and gang.nomination is None:
            with working_on(gang.key):
                allocator.allocate(gang, usages_for(cluster, gang))


def _admit_nominated(allocator: Allocator, gang: Gang) -> None:
    """The nomination is withdrawn, so that the gang may start on any free nodes, and renewed if it cannot."""
    cycle, cluster = allocator.cycle, allocator.cluster
    usage, assignments = cluster.quotas.usage(gang.job.queue, gang.pool), list(gang.assignments.members())

    def holds(scenario: Scenario) -> bool:
        over_quota = cluster.cache.resource_quotas.is_exceeded(
            {id(a.info): a.info for a in assignments}.values(), scenario
        )
        within_limits = usage.available(scenario, gang.job.user) >= 0
        return within_limits and not over_quota and all_fit(cluster, assignments, scenario)

    still_valid = holds(Scenario.VACATED) and usage in usages_for(cluster, gang)
    vacant = still_valid and holds(Scenario.NOW)  # but for pods that the scheduler will preempt
    promise = gang.backfill
    cycle.nominate(gang, None, [])
    if is_at_user_limit(cluster, gang, usage.pool):  # That has been lowered since.
        still_valid = False
    if promise:  # It has leave for these nodes only, and only while it would still end in time.
        if still_valid and cycle.now + gang.schedule.duration <= promise.until:
            cycle.cache.add(assignments)
            (allocator.admit if vacant else cycle.nominate)(gang, usage.pool, assignments, promise)
    elif not still_valid:
        allocator.allocate(gang, usages_for(cluster, gang))
    elif not allocator.on_free_nodes(gang, usage, closed=gang.kept_off):
        cycle.cache.add(assignments)
        (allocator.admit if vacant else cycle.nominate)(gang, usage.pool, assignments)


def admit_waiting(allocator: Allocator) -> bool:
    """Returns whether every waiting gang was considered."""
    cycle, cluster = allocator.cycle, allocator.cluster
    cluster.pending.clear_blockers()
    cycle.begin_deciding()
    return Turns(allocator).take_all()
