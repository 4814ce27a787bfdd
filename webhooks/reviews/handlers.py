"""kopf's handlers: fetch what a pure review function needs, call it, and pass on its verdict."""

import logging
from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import Any, NamedTuple

import kopf

from admission.cluster.errors import ClusterError
from admission.cluster.resources import JOBSETS, MPIJOBS, NAMESPACES, PODS, Resource
from admission.kinds.batch.jobset import mark_jobset
from admission.kinds.batch.trainjob import TRAIN_JOB
from admission.kinds.registry import KINDS, kind_of, role_of
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import labels_of
from webhooks.reviews.advisor import Advisor
from webhooks.reviews.lookups import Lookups
from webhooks.reviews.pods import review_pod
from webhooks.reviews.time_limits import check_time_limit
from webhooks.reviews.users import record_user

log = logging.getLogger(__name__)

REFUSED = 400


class Write(NamedTuple):
    new: Json
    old: Json | None
    account: str  # who makes it


Review = Callable[[Lookups, Write], Awaitable[tuple[Json, list[str]]]]


async def _job(lookups: Lookups, write: Write, default_queue: str | None = None) -> tuple[Json, list[str]]:
    new, old, account = write
    job, warnings = review(kind_of(old or new), new, old, default_queue)
    await check_time_limit(lookups, job, old)
    return job, warnings + await record_user(lookups, job, old, account)


async def _job_with_default_queue(lookups: Lookups, write: Write) -> tuple[Json, list[str]]:
    namespace = await lookups.get(NAMESPACES, write.new["metadata"]["namespace"])
    return await _job(lookups, write, labels_of(namespace).get(keys.DEFAULT_QUEUE) if namespace else None)


async def _pod(lookups: Lookups, write: Write) -> tuple[Json, list[str]]:
    role = role_of(write.new)
    job = (
        await lookups.get(KINDS[role.job.kind].resource, role.job.name, role.job.namespace) if role else None
    )
    return review_pod(write.new, job), []


async def _jobset_of_trainjob(_lookups: Lookups, write: Write) -> tuple[Json, list[str]]:
    jobset = deepcopy(write.new)
    mark_jobset(jobset, TRAIN_JOB.name)
    return jobset, []


class Webhook(NamedTuple):
    resources: tuple[Resource, ...]
    review: Review
    advises: bool = True


_OTHER_JOBS = tuple(
    dict.fromkeys(kind.resource for kind in KINDS.values() if kind.resource not in (MPIJOBS, PODS))
)
# The first release knows only the first three paths, and its replicas must not answer for the others.
WEBHOOKS: dict[str, Webhook] = {
    "mpijobs": Webhook((MPIJOBS,), _job),
    "mpijobs-default-queue": Webhook((MPIJOBS,), _job_with_default_queue),
    "pods": Webhook((PODS,), _pod, advises=False),
    "jobs": Webhook(_OTHER_JOBS, _job),
    "plain-pods": Webhook((PODS,), _job),
    "all-kinds": Webhook((*_OTHER_JOBS, PODS), _job_with_default_queue),
    "members": Webhook((PODS,), _pod, advises=False),
    "trainjob-jobsets": Webhook((JOBSETS,), _jobset_of_trainjob, advises=False),
}


def register(registry: kopf.OperatorRegistry, lookups: Lookups, advisor: Advisor | None = None) -> None:
    """kopf serves only the kinds that it found at its start, so every review comes to it as a pod's."""
    for path, webhook in WEBHOOKS.items():
        kopf.on.mutate("", "v1", "pods", id=path, registry=registry)(
            _handler(path, webhook.review, lookups, advisor if webhook.advises else None)
        )


def _handler(
    path: str, answer: Review, lookups: Lookups, advisor: Advisor | None
) -> Callable[..., Awaitable[None]]:
    async def handle(
        new: Json, old: Json | None, patch: kopf.Patch, warnings: list[str], userinfo: Json, **_: Any
    ) -> None:
        metadata = new["metadata"]
        name = metadata.get("name") or metadata.get("generateName")
        fields = {"webhook": path, "namespace": metadata.get("namespace"), "name": name}
        try:
            mutated, notes = await answer(
                lookups, Write(dict(new), dict(old) if old else None, userinfo.get("username", ""))
            )
        except InvalidField as error:
            log.info("refused", extra={"fields": {**fields, "cause": str(error)}})
            raise kopf.AdmissionError(str(error), code=REFUSED) from error
        except ClusterError as error:
            log.warning("cannot review", extra={"fields": {**fields, "error": str(error)}})
            raise kopf.AdmissionError(f"Tidegate cannot review this now: {error}") from error
        except Exception as error:
            log.exception("cannot review", extra={"fields": fields})
            raise kopf.AdmissionError(f"Tidegate failed with {error!r}; see its webhooks' log") from error

        def become_mutated(body: Any) -> None:
            body.clear()
            body.update(mutated)

        if mutated != dict(new):
            patch.fns.append(become_mutated)  # kopf turns the difference into a JSON patch.
        warnings.extend(notes)
        if advisor:
            warnings.extend(await advisor.warnings(mutated, dict(old) if old else None))

    return handle
