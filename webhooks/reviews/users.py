"""Records who has submitted a job. Only an account that its queue trusts may name somebody else."""

from admission.cluster.resources import QUEUE_POLICIES
from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from webhooks.reviews.lookups import Lookups

LONGEST_NAME = 253


async def record_user(lookups: Lookups, job: Json, old: Json | None, account: str) -> list[str]:
    """Edits a job that has been reviewed. Returns warnings."""
    if keys.STATE not in labels_of(job):
        return []
    annotations, queue = job["metadata"]["annotations"], labels_of(job)[keys.QUEUE]
    named, delegate = annotations.get(keys.USER), None
    user: str | None = account
    if old:
        user, delegate = annotations_of(old).get(keys.USER), annotations_of(old).get(keys.DELEGATE)
        if (
            delegate
            and queue != labels_of(old).get(keys.QUEUE)
            and not await _trusts(lookups, queue, delegate)
        ):
            problem = f"{quoted(delegate)} named this job's user, and is not a delegate of that queue"
            raise InvalidField(f"metadata.labels[{keys.QUEUE}]", f"{problem}; submit the job there anew")
    elif named and named != account and await _trusts(lookups, queue, account):
        if not (isinstance(named, str) and named.isprintable() and len(named) <= LONGEST_NAME):
            fix = f"write a name of at most {LONGEST_NAME} printable characters"
            raise InvalidField(
                f"metadata.annotations[{keys.USER}]", f"{quoted(named)} is no user's name; {fix}"
            )
        user, delegate = named.strip() or account, account
        named = user
    for key, value in ((keys.USER, user), (keys.DELEGATE, delegate)):
        annotations.pop(key, None)
        if value is not None:
            annotations[key] = value
    if named in (None, user):
        return []
    if old:
        return [f"{keys.USER} says who submitted the job, and stays as it was"]
    return [f"{keys.USER} is set to {quoted(account)}; only the queue's spec.delegates may name another user"]


async def _trusts(lookups: Lookups, queue: str | None, account: str) -> bool:
    seen = set()
    while queue and queue not in seen and (policy := await lookups.get(QUEUE_POLICIES, queue)):
        if account in policy["spec"].get("delegates", ()):
            return True
        seen.add(queue)
        queue = policy["spec"].get("parent")
    return False
