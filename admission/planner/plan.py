"""One pass of the planner: a view and the time in, decisions out. The least disruptive steps come first."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from admission.model.patches import JobUpdate
from admission.model.reasons import State
from admission.model.records import amended
from admission.planner.actions.admit import admit_nominated, admit_waiting
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.awaiting import conclude_waits, follow_waits, forget_stale_request
from admission.planner.actions.backfill import backfill
from admission.planner.actions.cleanup import delete_pods, finish
from admission.planner.actions.limits import obey_limits
from admission.planner.actions.neighbours import make_way
from admission.planner.actions.overtaking import overtake_waits
from admission.planner.actions.progress import check_progress, update_message
from admission.planner.actions.repair import repair
from admission.planner.actions.scale_down import note_reserved_nodes
from admission.planner.actions.share import share
from admission.planner.actions.time_limits import enforce_time_limit
from admission.planner.actions.ungate import ungate
from admission.planner.cluster_state import ClusterState
from admission.planner.cycle import Cycle
from admission.planner.decisions import Change, Plan
from admission.planner.faults import working_on
from admission.planner.placement.transaction import Transaction
from admission.planner.state.gang import Gang
from admission.planner.sync import sync
from admission.planner.view import View

EFFORT_PER_PASS = 8000  # for the gangs that have changed


def plan(view: View, now: float) -> Plan:
    """The decisions count as taken. A gang with a change is left alone until `view.end_write`."""
    cluster, began = view._cluster, view._cluster.cache.effort
    if not sync(cluster, now, bounded=True):
        return Plan([], now, None)
    cycle = Cycle(cluster, now, began)
    allocator, dirty = Allocator(cycle), _take_synced(cluster)

    for gang in sorted(dirty, key=_admission_time):
        with working_on(gang.key):
            _maintain(allocator, gang)
    if cycle.may_go_on():
        _admit_and_share(allocator)
        allocator.scale_up.end_pass()
    return _conclude(cycle, dirty)


def _admit_and_share(allocator: Allocator) -> None:
    cycle, cluster = allocator.cycle, allocator.cluster
    _optional(cycle, "obey_limits", obey_limits)
    follow_waits(allocator)
    overtake_waits(allocator)
    admit_nominated(allocator)
    with Transaction(cluster) as kept_for_neighbours:
        _optional(cycle, "make_way", partial(make_way, kept=kept_for_neighbours))
        if all_considered := admit_waiting(allocator):
            note_reserved_nodes(allocator)
        if goes_on := all_considered and cycle.may_go_on():
            _optional(cycle, "backfill", lambda _: backfill(allocator))
        conclude_waits(allocator)
        if goes_on:
            allocator.scale_up.lend_present_nodes()
            _optional(cycle, "share", share)
            cluster.dirty.note_whole_pass()


def _take_synced(cluster: ClusterState) -> list[Gang]:
    """As many of the gangs that have changed as one pass can look at, the earliest admitted first."""
    gangs = [cluster.gangs[key] for key in cluster.dirty.synced]
    if sum(map(_effort, gangs)) > EFFORT_PER_PASS:
        gangs.sort(key=_admission_time)
        gangs = gangs[: bisect_left(list(accumulate(map(_effort, gangs))), EFFORT_PER_PASS) + 1]
    for gang in gangs:
        cluster.dirty.note_synced(gang.key, needs_a_look=False)
        cluster.cache.spend(_effort(gang))
        if gang.assignments.former:
            cluster.pending.note_preemptors(gang.status.preemptors, evicted=not gang.admitted)
    return [gang for gang in gangs if not gang.write.in_flight]


def _effort(gang: Gang) -> int:
    return 6 + 40 * gang.admitted + 6 * len(gang.pods)


def _admission_time(gang: Gang) -> float:
    return gang.status.grant.admitted_at if gang.status.grant else 0.0


def _maintain(allocator: Allocator, gang: Gang) -> None:
    """Finishes a job that has ended, pauses one that is out of time, and repairs one that runs."""
    cycle = allocator.cycle
    if not cycle.reached(gang, gang.write.retry_at) or gang.gone:
        return
    forget_stale_request(cycle, gang)
    if gang.job.finished:
        finish(cycle, gang)
    else:
        enforce_time_limit(cycle, gang)
        cycle.look_again(gang, gang.schedule.void_at)
    if gang.admitted:
        repair(allocator, gang)
        if gang.admitted:
            check_progress(cycle, gang)
    failures = gang.failures
    for backoff_ends in (gang.status.not_before or 0, failures.no_evictions_until, *failures.avoid.values()):
        cycle.look_again(gang, backoff_ends)


def _optional(cycle: Cycle, name: str, step: Callable[[Cycle], None]) -> None:
    """Jobs start and stop without these steps, so one that has just broken a pass is left out."""
    subject = f"step {name}"
    if subject not in cycle.cluster.set_aside:
        with working_on(subject):
            step(cycle)


def _conclude(cycle: Cycle, dirty: list[Gang]) -> Plan:
    cluster, changes = cycle.cluster, []
    for gang in dict.fromkeys((*dirty, *(cluster.gangs[key] for key in cycle.changes))):
        with working_on(gang.key):
            if gang.write.retry_at <= cycle.now and (change := _writes_for(cycle, gang)):
                gang.write.begin()
                changes.append(change)
    timers = [cluster.failing.next_expiry, cluster.foreign.next_expiry(cycle.now), cluster.dirty.next_timer]
    timers += [
        *cluster.set_aside.values(),
        cluster.maintenance.next_change,
        cycle.now if cluster.surroundings.devices.supply.busy else math.inf,
    ]
    return Plan(changes, min(cycle.wake_at, *timers), cycle.wanted)


def _writes_for(cycle: Cycle, gang: Gang) -> Change:
    """What must be written so that the job and its pods are as decided."""
    job = gang.job
    if gang.admitted:
        update_message(cycle, gang)
        ungate(cycle, gang)
    operator_must_wait = delete_pods(cycle, gang)
    if gang.admitted and job.elastic and (job.coordinator or not gang.is_ending):  # Its success must count.
        highest = max((each.position.ordinal for each in gang.assignments.workers()), default=-1)
        gang.set_replicas(max(gang.minimum, highest + 1, gang.replicas if operator_must_wait else 0))
    update = JobUpdate(gang.state, gang.status, gang.replicas)
    behind = job.stale or (not job.suspended and gang.state in (State.QUEUED, State.PAUSED))
    if not gang.gone and (update != JobUpdate(job.state, job.status, job.replicas) or behind):
        return amended(cycle.change(gang), update=update._replace(writes_suspend=not operator_must_wait))
    return cycle.change(gang)
