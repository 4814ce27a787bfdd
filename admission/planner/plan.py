"""One pass of the planner: a view and the time in, decisions out. The least disruptive steps come first."""

from collections.abc import Callable
from typing import TypeVar

from admission.model.patches import JobUpdate
from admission.model.reasons import State
from admission.planner.actions.admit import admit_waiting, serve_claims
from admission.planner.actions.allocator import Starter
from admission.planner.actions.cleanup import finish, see_off
from admission.planner.actions.neighbours import make_way
from admission.planner.actions.progress import check_progress, describe
from admission.planner.actions.repair import repair
from admission.planner.actions.share import obey_limits, share
from admission.planner.actions.ungate import release
from admission.planner.cycle import Round
from admission.planner.decisions import Change, Plan
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang
from admission.planner.view import View

_T = TypeVar("_T")


def plan(view: View, now: float) -> Plan:
    """Decides, and counts the decisions as taken. A gang with a change is left alone until `view.settle`."""
    round = Round(view, now)
    starter = Starter(round)
    just_read = view.catch_up(now)
    for gang in sorted(just_read, key=_admission_order):
        with working_on(gang.key):
            _tend(starter, gang)
    _if_sound(obey_limits, round)
    serve_claims(starter, just_read)
    promised = _if_sound(make_way, round)
    if admit_waiting(starter):
        _if_sound(share, round)
    view.ledger.unsit(promised or ())
    return _conclude(round, just_read)


def _if_sound(step: Callable[[Round], _T], round: Round) -> _T | None:
    """Jobs start and stop without these steps, so one that has just broken a pass is left out."""
    subject = f"step {step.__name__}"
    with working_on(subject):
        return None if subject in round.view.set_aside else step(round)


def _admission_order(gang: Gang) -> float:
    return gang.status.grant.admitted_at if gang.status.grant else 0.0


def _tend(starter: Starter, gang: Gang) -> None:
    round = starter.round
    if not round.reached(gang, gang.resting_until) or gang.gone:
        return
    if gang.job.finished:
        finish(round, gang)
    elif gang.admitted:
        repair(starter, gang)
        if gang.admitted:
            check_progress(round, gang)
    for moment in (gang.status.not_before or 0, gang.no_evictions_until, *gang.avoid.values()):
        round.reached(gang, moment)


def _conclude(round: Round, just_read: list[Gang]) -> Plan:
    view, changes = round.view, []
    for gang in dict.fromkeys((*just_read, *(view.gangs[key] for key in round.changes))):
        with working_on(gang.key):
            if gang.resting_until <= round.now and (change := _change(round, gang)):
                gang.busy = True
                changes.append(change)
    wake_at = min(round.wake_at, view.failing.next_expiry, *view.timers.values(), *view.set_aside.values())
    return Plan(changes, wake_at, round.wanted)


def _change(round: Round, gang: Gang) -> Change:
    job = gang.job
    if gang.admitted:
        describe(round, gang)
        release(round, gang)
    hurried = see_off(round, gang)
    if gang.admitted and job.elastic:
        replicas = max(gang.minimum, max(gang.seats, default=0) + 1)
        gang.replicas = max(replicas, gang.replicas) if hurried else replicas
    change, update = round.change(gang), JobUpdate(gang.state, gang.status, gang.replicas)
    unsuspended = not job.suspended and gang.state in (State.QUEUED, State.PAUSED)
    if not gang.gone and (update != JobUpdate(job.state, job.status, job.replicas) or unsuspended):
        change.update = update._replace(suspends=not hurried)
    return change
