"""A job in a few figures: a row of `tidegate jobs`, and the head of `tidegate explain -o json`."""

from admission.model import keys
from admission.model.endings import ending_of
from admission.model.keys import Json, Key
from admission.model.metadata import labels_of
from admission.model.reasons import Reason, State
from admission.model.times import parse_time
from admission.planner.state.gang import Gang
from tidegate.reports.snapshot import Snapshot

_STATES = (State.ADMITTED, State.QUEUED, State.PAUSED, State.FINISHED)
_ENDING = ("outcome", "exitCode", "failureCause")
_ABSENT = dict.fromkeys(
    ("position", "priority", "pool", "window", "range", "waitSeconds", "requeues", *_ENDING)
)


def waited(gang: Gang, now: float) -> float | None:
    """Its present wait, or the one before its present run."""
    status = gang.status
    if status.grant:
        return max(0, status.grant.admitted_at - status.queued_at)
    return max(0, now - status.queued_at) if gang.state is State.QUEUED else None


def summarize(snapshot: Snapshot, gang: Gang) -> Json:
    status, grant, wait = gang.status, gang.status.grant, waited(gang, snapshot.now)
    # The first release stored no outcome.
    ending = status.ending or (ending_of(gang.job, gang.ended_launcher) if gang.job.finished else None)
    return {
        "namespace": gang.job.namespace,
        "name": gang.job.name,
        "queue": gang.job.queue,
        "state": gang.state,
        "reason": status.reason,
        "message": status.message,
        **dict(zip(_ENDING, ending or (None, None, None), strict=True)),
        "position": snapshot.positions.get(gang.key),
        "priority": gang.priority if snapshot.sees_priorities else None,
        "pool": (grant and grant.pool) or None,
        "window": grant and {"minNp": grant.min_np, "maxNp": grant.max_np},
        "range": status.declared and {"minNp": status.declared[0], "maxNp": status.declared[1]},
        "waitSeconds": None if wait is None else round(wait),
        "requeues": status.requeues,
        "ageSeconds": max(0, round(snapshot.now - status.submitted_at)),
    }


def _damaged(snapshot: Snapshot, key: Key) -> Json:
    job, problem = snapshot.damaged[key]
    created = parse_time(job["metadata"]["creationTimestamp"]) or 0
    return {
        "namespace": key[0],
        "name": key[1],
        "queue": labels_of(job).get(keys.QUEUE, ""),
        "state": labels_of(job)[keys.STATE],
        "reason": Reason.INVALID,
        "message": problem,
        **_ABSENT,
        "ageSeconds": max(0, round(snapshot.now - created)),
    }


def summarize_all(snapshot: Snapshot) -> list[Json]:
    """By queue: what runs, then what waits, in its order, then the rest."""

    def order(gang: Gang) -> tuple[object, ...]:
        return gang.job.queue, _STATES.index(gang.state), gang.key not in snapshot.positions, gang.rank

    gangs = sorted((gang for gang in snapshot.view.gangs.values() if not gang.gone), key=order)
    damaged = [_damaged(snapshot, key) for key in sorted(snapshot.damaged)]
    return [summarize(snapshot, gang) for gang in gangs] + damaged
