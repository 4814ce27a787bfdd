"""A job in a few figures: a row of `tidegate jobs`, and the head of `tidegate explain -o json`."""

import math

from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.endings import ending_of
from admission.model.keys import JobKey, Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.reasons import Reason, State
from admission.model.time_used import gpu_seconds, run_seconds
from admission.model.times import format_time, parse_time
from admission.planner.queries import JobReport
from tidegate.reports.snapshot import Snapshot
from tidegate.reports.times import limit_of, start_estimate

_STATES = (State.ADMITTED, State.QUEUED, State.PAUSED, State.FINISHED)
_ENDING = ("outcome", "exitCode", "failureCause")
_TIMES = ("startsBy", "startsByNote", "runSeconds", "gpuSeconds", "timeLimitSeconds", "progress")
_ABSENT = dict.fromkeys(
    ("position", "priority", "pool", "window", "range", "waitSeconds", "requeues", *_ENDING, *_TIMES)
)


def waited(report: JobReport, now: float) -> float | None:
    """Its present wait, or the one before its present run."""
    status = report.status
    if status.grant:
        return max(0, status.grant.admitted_at - status.queued_at)
    return max(0, now - status.queued_at) if report.state is State.QUEUED else None


def summarize(snapshot: Snapshot, report: JobReport) -> Json:
    status, grant, wait = report.status, report.status.grant, waited(report, snapshot.now)
    # The first release stored no outcome.
    ending = status.ending or (ending_of(report.job, report.last_ended) if report.job.finished else None)
    return {
        "namespace": report.job.namespace,
        "name": report.job.name,
        "kind": KINDS[report.key.kind].title,
        "queue": report.job.queue,
        "user": report.job.user or None,
        "held": report.job.held,
        "state": report.state,
        "reason": status.reason,
        "message": status.message,
        **dict(zip(_ENDING, ending or (None, None, None), strict=True)),
        "position": snapshot.position(report.key),
        "priority": report.resolved.priority if snapshot.sees_priorities else None,
        "pool": (grant and grant.pool) or None,
        "window": grant and {"minNp": grant.min_np, "maxNp": grant.max_np},
        "range": status.declared and {"minNp": status.declared[0], "maxNp": status.declared[1]},
        "waitSeconds": None if wait is None else round(wait),
        "requeues": status.requeues,
        **dict(zip(_TIMES, _times(snapshot, report), strict=True)),
        "ageSeconds": max(0, round(snapshot.now - status.submitted_at)),
    }


def _times(snapshot: Snapshot, report: JobReport) -> tuple[object, ...]:
    job, status, now = report.job, report.status, snapshot.now
    starts_by, note = start_estimate(report) if report.waiting else (None, None)
    return (
        starts_by and format_time(starts_by),
        note,
        round(run_seconds(status, now)),
        round(gpu_seconds(job, status, now)),
        limit_of(report),
        status.progress.done if status.progress else job.done,
    )


def _damaged(snapshot: Snapshot, key: JobKey) -> Json:
    job, problem = snapshot.damaged[key]
    created = parse_time(job["metadata"]["creationTimestamp"]) or 0
    return {
        "namespace": key.namespace,
        "name": key.name,
        "kind": KINDS[key.kind].title,
        "queue": labels_of(job).get(keys.QUEUE, ""),
        "user": annotations_of(job).get(keys.USER),
        "held": keys.HOLD in annotations_of(job),
        "state": labels_of(job)[keys.STATE],
        "reason": Reason.INVALID,
        "message": problem,
        **_ABSENT,
        "ageSeconds": max(0, round(snapshot.now - created)),
    }


def summarize_all(snapshot: Snapshot) -> list[Json]:
    """By queue: what runs, then what waits, in its order, then the rest."""

    def order(report: JobReport) -> tuple[object, ...]:
        return (
            report.job.queue,
            _STATES.index(report.state),
            snapshot.position(report.key) or math.inf,
            report.rank,
        )

    damaged = [_damaged(snapshot, key) for key in sorted(snapshot.damaged)]
    return [summarize(snapshot, report) for report in sorted(snapshot.jobs, key=order)] + damaged
