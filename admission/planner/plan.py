"""One pass of the planner: a view and the time in, decisions out. The least disruptive steps come first."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from admission.model.patches import JobUpdate
from admission.model.reasons import State
from admission.planner.actions.admit import admit_nominated, admit_waiting
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.cleanup import delete_pods, finish
from admission.planner.actions.limits import obey_limits
from admission.planner.actions.neighbours import make_way
from admission.planner.actions.progress import check_progress, update_message
from admission.planner.actions.repair import repair
from admission.planner.actions.share import share
from admission.planner.actions.ungate import ungate
from admission.planner.cycle import Cycle
from admission.planner.decisions import Change, Plan
from admission.planner.faults import working_on
from admission.planner.placement.transaction import Transaction
from admission.planner.state.gang import Gang
from admission.planner.view import View


def plan(view: View, now: float) -> Plan:
    """The decisions count as taken. A gang with a change is left alone until `view.end_write`."""
    cluster = view._cluster
    dirty = cluster.sync(now)
    cycle = Cycle(cluster, now)
    allocator = Allocator(cycle)

    for gang in sorted(dirty, key=_admission_time):
        with working_on(gang.key):
            _maintain(allocator, gang)
    _optional(cycle, "obey_limits", obey_limits)
    admit_nominated(allocator, dirty)
    with Transaction(cluster) as kept_for_neighbours:
        _optional(cycle, "make_way", partial(make_way, kept=kept_for_neighbours))
        if admit_waiting(allocator):
            _optional(cycle, "share", share)
    return _conclude(cycle, dirty)


def _admission_time(gang: Gang) -> float:
    return gang.status.grant.admitted_at if gang.status.grant else 0.0


def _maintain(allocator: Allocator, gang: Gang) -> None:
    """Finishes a job that has ended, and repairs one that runs."""
    cycle = allocator.cycle
    if not cycle.reached(gang, gang.write.retry_at) or gang.gone:
        return
    if gang.job.finished:
        finish(cycle, gang)
    elif gang.admitted:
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
    timers = (cluster.failing.next_expiry, cluster.dirty.next_timer, *cluster.set_aside.values())
    return Plan(changes, min(cycle.wake_at, *timers), cycle.wanted)


def _writes_for(cycle: Cycle, gang: Gang) -> Change:
    """What must be written so that the job and its pods are as decided."""
    job = gang.job
    if gang.admitted:
        update_message(cycle, gang)
        ungate(cycle, gang)
    operator_must_wait = delete_pods(cycle, gang)
    if gang.admitted and job.elastic:
        highest = max((each.position.ordinal for each in gang.assignments.workers()), default=-1)
        gang.set_replicas(max(gang.minimum, highest + 1, gang.replicas if operator_must_wait else 0))
    update = JobUpdate(gang.state, gang.status, gang.replicas)
    unsuspended = not job.suspended and gang.state in (State.QUEUED, State.PAUSED)
    if not gang.gone and (update != JobUpdate(job.state, job.status, job.replicas) or unsuspended):
        return replace(cycle.change(gang), update=update._replace(writes_suspend=not operator_must_wait))
    return cycle.change(gang)
