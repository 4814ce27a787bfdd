"""One pass of the planner: a view and the time in, decisions out. The least disruptive steps come first."""

from collections.abc import Callable
from typing import TypeVar

from admission.model.patches import JobUpdate
from admission.model.reasons import State
from admission.planner.actions.admit import admit_nominated, admit_waiting
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.cleanup import finish, see_off
from admission.planner.actions.neighbours import make_way
from admission.planner.actions.progress import check_progress, describe
from admission.planner.actions.repair import repair
from admission.planner.actions.share import obey_limits, share
from admission.planner.actions.ungate import ungate
from admission.planner.cycle import Cycle
from admission.planner.decisions import Change, Plan
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang
from admission.planner.view import View

_T = TypeVar("_T")


def plan(view: View, now: float) -> Plan:
    """Decides, and counts the decisions as taken. A gang with a change is left alone until `view.settle`."""
    cycle = Cycle(view, now)
    allocator = Allocator(cycle)
    just_read = view.catch_up(now)
    for gang in sorted(just_read, key=_admission_order):
        with working_on(gang.key):
            _tend(allocator, gang)
    _if_sound(obey_limits, cycle)
    admit_nominated(allocator, just_read)
    promised = _if_sound(make_way, cycle)
    if admit_waiting(allocator):
        _if_sound(share, cycle)
    view.cache.remove(promised or ())
    return _conclude(cycle, just_read)


def _if_sound(step: Callable[[Cycle], _T], cycle: Cycle) -> _T | None:
    """Jobs start and stop without these steps, so one that has just broken a pass is left out."""
    subject = f"step {step.__name__}"
    with working_on(subject):
        return None if subject in cycle.view.set_aside else step(cycle)


def _admission_order(gang: Gang) -> float:
    return gang.status.grant.admitted_at if gang.status.grant else 0.0


def _tend(allocator: Allocator, gang: Gang) -> None:
    cycle = allocator.cycle
    if not cycle.reached(gang, gang.resting_until) or gang.gone:
        return
    if gang.job.finished:
        finish(cycle, gang)
    elif gang.admitted:
        repair(allocator, gang)
        if gang.admitted:
            check_progress(cycle, gang)
    for moment in (gang.status.not_before or 0, gang.no_evictions_until, *gang.avoid.values()):
        cycle.reached(gang, moment)


def _conclude(cycle: Cycle, just_read: list[Gang]) -> Plan:
    view, changes = cycle.view, []
    for gang in dict.fromkeys((*just_read, *(view.gangs[key] for key in cycle.changes))):
        with working_on(gang.key):
            if gang.resting_until <= cycle.now and (change := _change(cycle, gang)):
                gang.write_in_flight = True
                changes.append(change)
    wake_at = min(cycle.wake_at, view.failing.next_expiry, *view.timers.values(), *view.set_aside.values())
    return Plan(changes, wake_at, cycle.wanted)


def _change(cycle: Cycle, gang: Gang) -> Change:
    job = gang.job
    if gang.admitted:
        describe(cycle, gang)
        ungate(cycle, gang)
    hurried = see_off(cycle, gang)
    if gang.admitted and job.elastic:
        replicas = max(gang.minimum, max(gang.assignments, default=0) + 1)
        gang.replicas = max(replicas, gang.replicas) if hurried else replicas
    change, update = cycle.change(gang), JobUpdate(gang.state, gang.status, gang.replicas)
    unsuspended = not job.suspended and gang.state in (State.QUEUED, State.PAUSED)
    if not gang.gone and (update != JobUpdate(job.state, job.status, job.replicas) or unsuspended):
        change.update = update._replace(suspends=not hurried)
    return change
