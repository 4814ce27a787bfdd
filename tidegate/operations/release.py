"""Carries a release out: looks, writes what is left to do, and looks again until nothing is."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from admission.capacity.kueue.workloads import owner_of_workload
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import BATCH_JOBS, PODS, WORKLOADS, Resource
from admission.kinds.base import JobKind
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.mpijob.handback import MPIJobHandback
from admission.kinds.mpijob.shape import launcher_job_name
from admission.kinds.registry import KINDS
from admission.kinds.shared.handback import Handback, PodsHandback
from admission.kinds.shared.steps import Step
from admission.model import keys
from admission.model.keys import JobKey, Json
from admission.model.metadata import labels_of, owner_of
from tidegate.kubectl import find, list_if_allowed
from tidegate.naming import Found, JobName, find_job, job_key_of, not_managed

ROUNDS = 10
SETTLE_SECONDS = 1.0  # for pods that an operator was already making from the old templates
AT_ONCE = 16
_ASK = "ask an administrator for the ClusterRole tidegate-release"

_ACCESS_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False
)


class Selection(NamedTuple):
    namespace: str | None  # None is all of them
    name: JobName | None = None
    queue: str | None = None


@dataclass
class Result:
    outcome: str
    steps: list[str] = field(default_factory=list)
    error: str | None = None


class Release:
    def __init__(self, api: Api, selection: Selection, dry_run: bool) -> None:
        self.results: dict[JobKey, Result] = {}
        self.warnings: set[str] = set()
        self._api, self._selection, self._dry_run = api, selection, dry_run
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def run(self) -> None:
        jobs = await self._chosen()
        # Before anything is written, so that no job is left half released for want of a right.
        for namespace, kind in sorted({(job.key.namespace, job.kind.name) for job in jobs}):
            await self._require_rights(KINDS[kind], namespace)
        for _ in range(ROUNDS):
            unsettled = await self._round(jobs) if jobs else []
            if not unsettled or self._dry_run:
                return
            await asyncio.sleep(SETTLE_SECONDS)
            uids = {_uid(item) for job in unsettled for item in job.objects}
            again = await self._listed({job.kind.resource for job in unsettled})
            jobs = [job for job in again if not uids.isdisjoint(map(_uid, job.objects))]
        for job in jobs:
            self.results[job.key].error = "it kept changing"

    async def _listed(self, resources: Iterable[Resource]) -> list[Found]:
        """A released job is looked at again, for what an earlier release could not finish."""
        namespace, only, _ = self._selection
        jobs: dict[JobKey, Found] = {}
        for resource in resources:
            # One write releases a plain pod, so none is left half done.
            selector = (
                {"labels": keys.STATE}
                if resource is PODS
                else {"fields": f"metadata.name={only}"}
                if only
                else {}
            )
            items = await list_if_allowed(self._api, resource, namespace, **selector)
            if items is None and await self._api.discover(resource):
                self.warnings.add(f"you may not list {resource.plural}, so none of those was released")
            for item in items or ():
                key = job_key_of(resource, item)
                jobs.setdefault(key, Found(KINDS[key.kind], key.name, [])).objects.append(item)
        return [job for job in jobs.values() if job.managed or job.released]

    async def _chosen(self) -> list[Found]:
        namespace, name, queue = self._selection
        if name and namespace:
            job = await find_job(self._api, name, namespace)
            if not (job.managed or job.released):
                raise not_managed(job)
            return [job]
        resources = dict.fromkeys(kind.resource for kind in KINDS.values())
        jobs = await self._listed(resources)
        if self.warnings and not jobs:
            raise ClusterError(f"{min(self.warnings)}; {_ASK}")
        return [job for job in jobs if queue in (None, labels_of(job.objects[0]).get(keys.QUEUE))]

    async def _require_rights(self, kind: JobKind, namespace: str) -> None:
        rights = [("release", kind.resource), ("patch", kind.resource), ("patch", PODS)]
        rights += [("delete", PODS), ("delete", BATCH_JOBS)] if kind is MPIJOB else []
        allowed = await asyncio.gather(*(self._may(verb, each, namespace) for verb, each in rights))
        lacking = (
            f"{verb} {each.plural}" for (verb, each), may in zip(rights, allowed, strict=True) if not may
        )
        if words := " or ".join(dict.fromkeys(lacking)):
            raise ClusterError(
                f"you may not {words} in namespace {namespace}, so nothing was released; {_ASK}"
            )

    async def _may(self, verb: str, resource: Resource, namespace: str) -> bool:
        attributes = {
            "verb": verb,
            "group": resource.group,
            "resource": resource.plural,
            "namespace": namespace,
        }
        if self._selection.name and resource is not PODS and verb != "delete":
            attributes["name"] = self._selection.name.name
        review = await self._api.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(review["status"]["allowed"])

    async def _round(self, jobs: list[Found]) -> list[Found]:
        """Returns the jobs that need another look."""
        workloads = defaultdict[JobKey, list[Json]](list)
        for workload in await self._workloads():
            if owner := owner_of_workload(workload):
                workloads[owner[0]].append(workload)
        again = await asyncio.gather(*(self._job(job, workloads[job.key]) for job in jobs))
        return [job for job, due in zip(jobs, again, strict=True) if due]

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

    async def _handback(self, job: Found, workloads: list[Json]) -> Handback:
        kind, item, namespace = job.kind, job.objects[0], job.key.namespace
        if kind.resource is PODS:
            return PodsHandback(kind, item, job.objects, workloads)
        pods = await self._api.list(PODS, namespace, f"{kind.name_label}={job.name}")
        if kind is not MPIJOB:
            unmarking = await kind.unmarking(item, partial(self._api.get, namespace=namespace))
            return Handback(kind, item, pods, workloads, unmarking)
        launcher = await find(self._api, BATCH_JOBS, launcher_job_name(job.name), namespace)
        is_own = launcher and owner_of(launcher["metadata"], kind.title).get("uid") == _uid(item)
        return MPIJobHandback(kind, item, pods, workloads, launcher_job=launcher if is_own else None)

    async def _job(self, job: Found, workloads: list[Json]) -> bool:
        key, namespace = job.key, job.key.namespace
        async with self._slots:
            try:
                handback = await self._handback(job, workloads)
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
                patch = step.patch | {"metadata": step.patch.get("metadata", {}) | {"uid": step.uid}}
                await self._api.patch(
                    step.resource,
                    step.name,
                    patch,
                    namespace,
                    kind="strategic" if step.resource is PODS else "merge",
                    subresource=step.subresource,
                )
        except ApiError as error:
            if error.status == 409 or (error.status == 422 and "metadata.uid" in error.message):
                return False
            if error.status != 404:
                raise
        return True


def _uid(item: Json) -> str:
    return str(item["metadata"]["uid"])
