"""kopf's handlers: fetch what a pure review function needs, call it, and pass on its verdict."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import kopf

from admission.cluster.errors import ClusterError
from admission.cluster.resources import NAMESPACES, PODS, Resource
from admission.kinds.base import JobKind
from admission.kinds.registry import KINDS, role_of
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import labels_of
from webhooks.reviews.advisor import Advisor
from webhooks.reviews.lookups import Lookups
from webhooks.reviews.pods import review_pod

log = logging.getLogger(__name__)

REFUSED = 400

Review = Callable[[Lookups, Json, Json | None], Awaitable[tuple[Json, list[str]]]]


async def _job(kind: JobKind, _lookups: Lookups, new: Json, old: Json | None) -> tuple[Json, list[str]]:
    return kind.review(new, old, None)


async def _job_with_default_queue(
    kind: JobKind, lookups: Lookups, new: Json, old: Json | None
) -> tuple[Json, list[str]]:
    namespace = await lookups.get(NAMESPACES, new["metadata"]["namespace"])
    return kind.review(new, old, labels_of(namespace).get(keys.DEFAULT_QUEUE) if namespace else None)


async def _pod(lookups: Lookups, new: Json, _old: Json | None) -> tuple[Json, list[str]]:
    role = role_of(new)
    job = (
        await lookups.get(KINDS[role.job.kind].resource, role.job.name, role.job.namespace) if role else None
    )
    return review_pod(new, job), []


WEBHOOKS: dict[str, tuple[Resource, Review]] = {
    **{
        kind.resource.plural + suffix: (kind.resource, partial(review, kind))
        for kind in KINDS.values()
        for suffix, review in (("", _job), ("-default-queue", _job_with_default_queue))
    },
    "pods": (PODS, _pod),
}
"""By path."""


def register(registry: kopf.OperatorRegistry, lookups: Lookups, advisor: Advisor | None = None) -> None:
    for path, (res, review) in WEBHOOKS.items():
        group, _, version = res.api_version.rpartition("/")
        kopf.on.mutate(group, version, res.plural, id=path, registry=registry)(
            _handler(path, review, lookups, None if res == PODS else advisor)
        )


def _handler(
    path: str, review: Review, lookups: Lookups, advisor: Advisor | None
) -> Callable[..., Awaitable[None]]:
    async def handle(new: Json, old: Json | None, patch: kopf.Patch, warnings: list[str], **_: Any) -> None:
        metadata = new["metadata"]
        name = metadata.get("name") or metadata.get("generateName")
        fields = {"webhook": path, "namespace": metadata.get("namespace"), "name": name}
        try:
            mutated, notes = await review(lookups, dict(new), dict(old) if old else None)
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
