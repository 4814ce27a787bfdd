"""What is said about a job's times. All of it comes from the job itself, so it needs no further rights."""

import math
from collections.abc import Iterator

from admission.model import keys
from admission.model.reasons import Reason
from admission.model.status import Estimate
from admission.model.time_used import gpu_seconds, run_seconds, time_limit
from admission.model.times import format_duration, format_time
from admission.planner.queries import JobReport

_FOR_CAPACITY = (
    *(Reason.INSUFFICIENT_NODES, Reason.INSUFFICIENT_QUOTA, Reason.FRAGMENTED),
    *(Reason.BEHIND_STARVED_JOB, Reason.MAKING_ROOM),
)
_UNKNOWN = "no job has a time limit, or too many jobs are ahead of it, or it has not been worked out yet"


def start_estimate(report: JobReport) -> Estimate:
    """Of a waiting job."""
    if estimate := report.status.estimate:
        return estimate
    reason = report.status.reason
    return Estimate(None, _UNKNOWN if reason in _FOR_CAPACITY else f"no time limit says when {reason} ends")


def limit_of(report: JobReport) -> float | None:
    grant = report.status.grant
    limit = time_limit(report.job, report.status, report.policy)
    if grant and not report.policy.name:  # The queue may be hidden.
        return report.job.timing.time_limit or grant.time_limit
    return limit if limit < math.inf else None


def describe_start(report: JobReport, now: float) -> str:
    starts_by, note = start_estimate(report)
    if starts_by is None:
        return f"no estimate: {note}"
    return f"{format_time(starts_by)}, in {format_duration(starts_by - now)}, {note}"


def describe_time(report: JobReport, now: float) -> Iterator[str]:
    job, status, limit = report.job, report.status, limit_of(report)
    ran, used = run_seconds(status, now), gpu_seconds(job, status, now)
    if ran or limit:
        of_limit = f" of its limit of {format_duration(limit)}" if limit else ""
        yield f"it has run for {format_duration(ran)}{of_limit}, and used {used / 3600:.2f} GPU hours"
    if status.grant and limit:
        yield f"it is paused in {format_duration(limit - ran)}, unless {keys.TIME_LIMIT} is raised"
    if status.grant and (promise := status.grant.backfill):
        until = format_time(promise.until)
        yield f"it was backfilled, and must have left by {until} if {promise.ahead_of} still waits"
    if done := status.progress.done if status.progress else job.done:
        yield f"it has reported {done:.0%} done"
