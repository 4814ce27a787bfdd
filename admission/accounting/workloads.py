"""Tells unmanaged workloads apart, so that each is recorded as the job that it would be."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from admission.accounting.entries import Holder
from admission.kinds.base import JobKind
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import Json, Key
from admission.model.pods import Pod
from admission.model.times import parse_time


class _Owner(NamedTuple):
    created: float
    workers: tuple[int, int] = (1, 1)  # the range of an elastic one
    saves: bool = False
    time_limit: int = 0


def _as_queued(kind: JobKind, item: Json) -> Job:
    typed = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind} | item
    labels = {k: v for k, v in (item["metadata"].get("labels") or {}).items() if k != keys.KUEUE_QUEUE}
    return kind.parse(
        review(kind, typed | {"metadata": item["metadata"] | {"labels": labels}}, None, "any")[0]
    )


def _owner(kind: JobKind, item: Json, created: float) -> _Owner:
    with suppress(InvalidField):  # What Tidegate would refuse has still used its GPUs.
        job = _as_queued(kind, item)
        workers = (job.min_workers, job.max_workers) if job.elastic else (1, 1)
        return _Owner(
            created, workers, job.saves, math.ceil(job.timing.time_limit or job.timing.active_deadline or 0)
        )
    return _Owner(created)


class Workloads:
    def __init__(self) -> None:
        self._owners: dict[Key, _Owner] = {}  # by namespace and KIND/NAME
        self._holders: dict[tuple[str, str, str], Holder] = {}  # and by pool

    def put_owner(self, kind: JobKind, name: Key, item: Json | None) -> None:
        """A job says when it was submitted, which under another queue is long before it has pods."""
        key = name[0], f"{kind.title.lower()}/{name[1]}"
        if item is None:
            self._owners.pop(key, None)
        elif key not in self._owners:
            self._owners[key] = _owner(kind, item, parse_time(item["metadata"]["creationTimestamp"]) or 0.0)

    def holder_of(self, pod: Pod, place: Holder, amount: int, holding: Collection[Holder]) -> Holder:
        """Its size is not known yet. A report takes the most that it has held."""
        key = pod.namespace, pod.workload, place.pool
        owner, known = self._owners.get(key[:2]), self._holders.get(key)
        if known and known in holding and (owner is None or round(1000 * owner.created) == known.submitted):
            return known
        if len(self._holders) > 2 * len(holding) + 64:
            self._holders = {name: each for name, each in self._holders.items() if each in holding}
        owner = owner or _Owner(pod.created)
        holder = self._holders[key] = place._replace(
            name=pod.workload,
            submitted=round(1000 * owner.created),
            saves=owner.saves,
            least=owner.workers[0] * amount,
            most=owner.workers[1] * amount,
            per_worker=amount,
            priority=pod.info.priority,
            time_limit=owner.time_limit,
        )
        return holder
