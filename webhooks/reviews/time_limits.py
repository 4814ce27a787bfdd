"""Refuses a time limit that is above its queue's maximum."""

from admission.cluster.resources import QUEUE_POLICIES
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.times import parse_duration
from admission.model.timing import timing_of
from webhooks.reviews.lookups import Lookups


def _wish(job: Json) -> tuple[str | None, float | None]:
    return labels_of(job).get(keys.QUEUE), timing_of(job).time_limit


async def check_time_limit(lookups: Lookups, job: Json, old: Json | None) -> None:
    """Only what a write brings in, so that a job can still be paused after the maximum has been lowered."""
    if keys.STATE not in labels_of(job) or keys.TIME_LIMIT not in annotations_of(job):
        return
    queue, limit = wish = _wish(job)
    if not (queue and limit) or (old and _wish(old) == wish):
        return
    policy = await lookups.get(QUEUE_POLICIES, queue)
    most = policy["spec"].get("maxTimeLimit") if policy else None
    if most and limit > parse_duration(most, "spec.maxTimeLimit"):
        problem = f"{annotations_of(job)[keys.TIME_LIMIT]} is above the maxTimeLimit of queue {queue}"
        fix = f"write at most {most}, or name another queue"
        raise InvalidField(f"metadata.annotations[{keys.TIME_LIMIT}]", f"{problem}; {fix}")
