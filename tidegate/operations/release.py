"""Carries a release out: looks, writes what is left to do, and looks again until nothing is."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import BATCH_JOBS, MPIJOBS, PODS, WORKLOADS, Resource
from admission.controller.observer import key_of
from admission.kinds.mpijob.handback import Handback, Step, is_owned_by
from admission.kinds.mpijob.operator import launcher_job_name
from admission.model import keys
from admission.model.keys import Json, Key
from admission.model.metadata import annotations_of, labels_of
from tidegate.kubectl import find, get_job, list_if_allowed, not_managed

ROUNDS = 10
SETTLE_SECONDS = 1.0  # for pods that mpi-operator was already making from the old templates
AT_ONCE = 16

_ACCESS_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False
)
_RIGHTS = (
    ("release", MPIJOBS),
    ("patch", MPIJOBS),
    ("patch", PODS),
    ("delete", PODS),
    ("delete", BATCH_JOBS),
)


class Selection(NamedTuple):
    namespace: str | None  # None is all of them
    name: str | None = None
    queue: str | None = None


@dataclass
class Result:
    outcome: str
    steps: list[str] = field(default_factory=list)
    error: str | None = None


class Release:
    def __init__(self, api: Api, selection: Selection, dry_run: bool) -> None:
        self.results: dict[Key, Result] = {}
        self.warnings: set[str] = set()
        self._api, self._selection, self._dry_run = api, selection, dry_run
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def run(self) -> None:
        jobs = await self._chosen()
        # Before anything is written, so that no job is left half released for want of a right.
        for namespace in sorted({job["metadata"]["namespace"] for job in jobs}):
            await self._require_rights(namespace)
        for _ in range(ROUNDS):
            unsettled = await self._round(jobs) if jobs else set()
            if not unsettled or self._dry_run:
                return
            await asyncio.sleep(SETTLE_SECONDS)
            jobs = [job for job in await self._listed() if (key_of(job), _uid(job)) in unsettled]
        for job in jobs:
            self.results[key_of(job)].error = "it kept changing"

    async def _listed(self) -> list[Json]:
        namespace, name, _ = self._selection
        return await self._api.list(MPIJOBS, namespace, fields=name and f"metadata.name={name}")

    async def _chosen(self) -> list[Json]:
        namespace, name, queue = self._selection
        if name and namespace:
            job = await get_job(self._api, name, namespace)
            if not _is_ours(job):
                raise not_managed(job)
            return [job]
        jobs = await self._listed() if await self._api.discover(MPIJOBS) else []
        return [job for job in jobs if _is_ours(job) and queue in (None, labels_of(job).get(keys.QUEUE))]

    async def _require_rights(self, namespace: str) -> None:
        allowed = await asyncio.gather(*(self._may(verb, kind, namespace) for verb, kind in _RIGHTS))
        lacking = [
            f"{verb} {kind.plural}" for (verb, kind), may in zip(_RIGHTS, allowed, strict=True) if not may
        ]
        if lacking:
            raise ClusterError(
                f"you may not {' or '.join(lacking)} in namespace {namespace}, so nothing was released; "
                "ask an administrator for the ClusterRole tidegate-release"
            )

    async def _may(self, verb: str, kind: Resource, namespace: str) -> bool:
        group = kind.api_version.rpartition("/")[0]
        attributes = {"verb": verb, "group": group, "resource": kind.plural, "namespace": namespace}
        if kind is MPIJOBS and self._selection.name:
            attributes["name"] = self._selection.name
        review = await self._api.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(review["status"]["allowed"])

    async def _round(self, jobs: list[Json]) -> set[tuple[Key, str]]:
        """Returns the jobs that need another look."""
        workloads = defaultdict[str, list[Json]](list)
        for workload in await self._workloads():
            for owner in workload["metadata"].get("ownerReferences") or ():
                workloads[owner["uid"]].append(workload)
        again = await asyncio.gather(*(self._job(job, workloads[_uid(job)]) for job in jobs))
        return {(key_of(job), _uid(job)) for job, due in zip(jobs, again, strict=True) if due}

    async def _workloads(self) -> list[Json]:
        if not await self._api.discover(WORKLOADS):
            return []
        workloads = await list_if_allowed(self._api, WORKLOADS, self._selection.namespace)
        if workloads is None:
            self.warnings.add(
                "you may not list Kueue's Workloads; a released job's hold their quota until the controller "
                "removes them or the job is deleted"
            )
        return [
            workload
            for workload in workloads or ()
            if any(label.startswith("tidegate.io/") for label in labels_of(workload))
            and "deletionTimestamp" not in workload["metadata"]
        ]

    async def _job(self, job: Json, workloads: list[Json]) -> bool:
        namespace, name = key = key_of(job)
        async with self._slots:
            try:
                launcher = await find(self._api, BATCH_JOBS, launcher_job_name(name), namespace)
                own = launcher if launcher and is_owned_by(launcher, _uid(job)) else None
                pods = await self._api.list(PODS, namespace, f"{keys.JOB_NAME}={name}")
                handback = Handback(job, own, pods, workloads)
                steps = handback.steps(time.time())
                if steps and not (key in self.results and self.results[key].steps):
                    self.results[key] = Result(handback.outcome())
                for step in steps:
                    if not self._dry_run and not await self._write(step, namespace):
                        break
                    self.results[key].steps.append(step.words)
            except ClusterError as error:
                self.results.setdefault(key, Result("")).error = str(error)
                return False
        return bool(steps)

    async def _write(self, step: Step, namespace: str) -> bool:
        """False if the object has changed since it was read, so that the rest must be worked out again."""
        try:
            if step.patch is None:
                await self._api.delete(step.resource, step.name, namespace, uid=step.uid)
            else:
                patch = step.patch | {"metadata": step.patch["metadata"] | {"uid": step.uid}}
                strategic = step.resource is PODS
                await self._api.patch(
                    step.resource, step.name, patch, namespace, kind="strategic" if strategic else "merge"
                )
        except ApiError as error:
            if error.status == 409 or (error.status == 422 and "metadata.uid" in error.message):
                return False
            if error.status != 404:
                raise
        return True


def _uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


def _is_ours(job: Json) -> bool:
    """A released job is looked at again, for what an earlier release could not finish."""
    return keys.STATE in labels_of(job) or keys.RELEASED in annotations_of(job)
