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
    annotations = job["metadata"]["annotations"]
    named = annotations.pop(keys.USER, None)
    user = annotations_of(old).get(keys.USER) if old else account
    if not old and named and named != account and await _trusts(lookups, labels_of(job)[keys.QUEUE], account):
        if not (isinstance(named, str) and named.isprintable() and len(named) <= LONGEST_NAME):
            fix = f"write a name of at most {LONGEST_NAME} printable characters"
            raise InvalidField(
                f"metadata.annotations[{keys.USER}]", f"{quoted(named)} is no user's name; {fix}"
            )
        user = named.strip() or account
        named = None
    if user is not None:
        annotations[keys.USER] = user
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
