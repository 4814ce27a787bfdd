"""kopf's handlers: fetch what a pure review function needs, call it, and pass on its verdict."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import kopf

from admission.cluster.errors import ClusterError
from admission.cluster.resources import MPIJOBS, NAMESPACES, PODS, Resource
from admission.kinds.mpijob.review import review_job
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from webhooks.reviews.advisor import Advisor
from webhooks.reviews.lookups import Lookups
from webhooks.reviews.pods import review_pod

log = logging.getLogger(__name__)

REFUSED = 400

Review = Callable[[Lookups, Json, Json | None], Awaitable[tuple[Json, list[str]]]]


async def _job(_lookups: Lookups, new: Json, old: Json | None) -> tuple[Json, list[str]]:
    return review_job(new, old, None)


async def _job_with_default_queue(lookups: Lookups, new: Json, old: Json | None) -> tuple[Json, list[str]]:
    namespace = await lookups.get(NAMESPACES, new["metadata"]["namespace"])
    return review_job(new, old, _label(namespace, keys.DEFAULT_QUEUE) if namespace else None)


async def _pod(lookups: Lookups, new: Json, _old: Json | None) -> tuple[Json, list[str]]:
    job = await lookups.get(MPIJOBS, _label(new, keys.JOB_NAME) or "", new["metadata"]["namespace"])
    return review_pod(new, job), []


WEBHOOKS: dict[str, tuple[Resource, Review]] = {
    "mpijobs": (MPIJOBS, _job),
    "mpijobs-default-queue": (MPIJOBS, _job_with_default_queue),
    "pods": (PODS, _pod),
}
"""By path."""


def register(registry: kopf.OperatorRegistry, lookups: Lookups, advisor: Advisor | None = None) -> None:
    for path, (res, review) in WEBHOOKS.items():
        group, _, version = res.api_version.rpartition("/")
        kopf.on.mutate(group, version, res.plural, id=path, registry=registry)(
            _handler(path, review, lookups, advisor if res == MPIJOBS else None)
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


def _label(item: Json, key: str) -> str | None:
    labels: dict[str, str] = item["metadata"].get("labels") or {}
    return labels.get(key)
