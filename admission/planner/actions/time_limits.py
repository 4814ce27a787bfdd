"""Pauses a job at its time limit, resumes it when that is raised, and holds a backfilled job to its word."""

from admission.model import keys
from admission.model.reasons import Cause, Reason, State
from admission.model.times import format_duration
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.gang import Gang
from admission.planner.state.schedule import INSTANT


def enforce_time_limit(cycle: Cycle, gang: Gang) -> None:
    if gang.admitted:
        _watch_running(cycle, gang)
    elif gang.state is State.QUEUED:
        if gang.schedule.out_of_time:
            _pause(cycle, gang)
    elif gang.status.reason is Reason.TIME_LIMIT:
        if gang.schedule.out_of_time:
            gang.amend_status(message=_at_limit(cycle, gang))
        else:
            message = "its time limit was raised"
            gang.move_to(State.QUEUED, reason=Reason.PENDING, message=message, queued_at=cycle.now)


def _watch_running(cycle: Cycle, gang: Gang) -> None:
    grant, schedule = gang.grant, gang.schedule
    if grant.time_limit != schedule.stored_limit:
        cycle.amend_grant(gang, time_limit=schedule.stored_limit)
    if cycle.reached(gang, grant.admitted_at + schedule.time_left):
        if not gang.is_ending:
            _pause(cycle, gang)
        return
    promise = grant.backfill
    overruns = promise and gang.stopped_by > promise.until + INSTANT
    if promise and overruns and cycle.reached(gang, promise.until - schedule.stop_seconds):
        if promise.ahead_of in cycle.cluster.pending:
            why = f"it was backfilled, and by running on would delay {promise.ahead_of}"
            cycle.requeue(gang, Cause.WAITING_GANG, why)
        else:
            cycle.amend_grant(gang, backfill=None)


def _at_limit(cycle: Cycle, gang: Gang) -> str:
    limit, policy = gang.schedule.time_limit, cycle.cluster.queue_policy(gang)
    fix = f"set the annotation {keys.TIME_LIMIT} above {format_duration(gang.status.run_seconds)}"
    if limit >= policy.max_time_limit:
        fix = f"have the maxTimeLimit of queue {policy.name} raised, and {fix}"
    return f"paused at its time limit of {format_duration(limit)}; to go on, {fix}"


def _pause(cycle: Cycle, gang: Gang) -> None:
    cycle.release(gang)
    gang.move_to(State.PAUSED, reason=Reason.TIME_LIMIT, message=_at_limit(cycle, gang), not_before=None)
    sequel = "" if gang.job.operator else "; its pods are deleted, and have no owner to make them again"
    cycle.post(gang, EventReason.TIME_LIMIT, gang.status.message + sequel)
    cycle.account_for(gang)
