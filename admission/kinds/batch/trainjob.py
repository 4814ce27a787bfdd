"""Kubeflow Trainer's TrainJob. Its pods are those of the JobSet that Trainer makes of it and its runtime.

Trainer makes that JobSet even for a suspended job, so Tidegate reads it and never works out a runtime itself.
The TrainJob asks Trainer to put Tidegate's mark on the JobSet, and a webhook passes it on to the templates.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from admission.cluster.errors import ApiError
from admission.cluster.resources import JOBSETS, TRAIN_JOBS, Resource
from admission.kinds.base import Get, Part
from admission.kinds.batch.jobset import RESIZABLE, JobSet, Layout, read_layout
from admission.kinds.shared import validation
from admission.kinds.shared.marks import job_key
from admission.kinds.shared.resizing import warn_if_ranged
from admission.kinds.shared.steps import Step, step
from admission.kinds.shared.templates import Section
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import MAX_WORKERS, Job
from admission.model.keys import JobKey, Json
from admission.model.limits import check_limits
from admission.model.metadata import nested, owner_of, section, value_at
from admission.model.reasons import Reason
from admission.model.status import Status

PATCH_MANAGER = "tidegate.io/tidegate"
_NO_JOBSET = "waiting for Trainer to make its JobSet; if this lasts, see the job's Events and its runtimeRef"


class _Made(NamedTuple):
    owner: str  # the TrainJob's UID
    layout: Layout
    problem: str | None = None


class TrainJob(JobSet):
    name = title = "TrainJob"
    resource = TRAIN_JOBS
    operator = "Trainer"
    echoes = ()
    success = "Complete"

    def sections(self, job: Json) -> list[Section]:
        return []

    def layout(self, job: Json) -> Layout:
        return Layout()

    def parse(self, job: Json) -> Job:
        percent = value_at(job, "status", "trainerStatus", "progressPercentage")
        return replace(super().parse(job), done=min(1.0, max(0.0, percent / 100)) if percent else None)

    def part_of(self, resource: Resource, item: Json) -> Part | None:
        if resource is not JOBSETS:
            return super().part_of(resource, item)
        metadata, owner = item["metadata"], owner_of(item["metadata"], "TrainJob").get("uid", "")
        try:
            for each in super().sections(item):
                check_limits(each.spec, each.field)
            made = _Made(owner, read_layout(item))
        except InvalidField as error:
            made = _Made(owner, Layout(), str(error))
        return Part(job_key(metadata["namespace"], metadata["name"], self.name), made)

    def assemble(self, key: JobKey, job: Job | None, parts: Mapping[tuple[Resource, str], Any]) -> Job | None:
        made: _Made | None = parts.get((JOBSETS, key.name))
        if job is None or made is None or made.owner != job.uid:
            return job and replace(job, blocker=(Reason.INCOMPLETE, _NO_JOBSET))
        whole, problem = super().assemble(key, replace(job, source=made.layout), parts), made.problem
        try:
            validation.check_size(whole or job, "spec.replicatedJobs")
        except InvalidField as error:
            problem = str(error)
        return replace(job, blocker=(Reason.INVALID, f"in its JobSet, {problem}")) if problem else whole

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        validation.check_manager(job, job["spec"], "spec", "trainer.kubeflow.org/trainjob-controller")
        trainer = job["spec"].get("trainer") or {}
        validation.check_count(trainer, "spec.trainer", "numNodes", 1)
        if (trainer.get("numNodes") or 1) > MAX_WORKERS:
            raise InvalidField("spec.trainer.numNodes", f"is above the limit of {MAX_WORKERS}; lower it")
        validation.check_resources(trainer.get("resourcesPerNode") or {}, "spec.trainer.resourcesPerNode")
        as_pod = Section("", "", "spec.trainer", {"spec": {"containers": [trainer]}})
        return status, warn_if_ranged(job, [as_pod], f"a TrainJob cannot be resized; {RESIZABLE}")

    def mark(self, job: Json) -> None:
        """Trainer 2.2 and later know the first way, and earlier ones the second. Each CRD drops the other."""
        spec, label = job["spec"], {keys.MEMBER_OF: self.name}
        patches = spec["runtimePatches"] = spec.get("runtimePatches") or []
        ours = next((each for each in patches if each.get("manager") == PATCH_MANAGER), None)
        if ours is None:
            patches.append(ours := {"manager": PATCH_MANAGER})
        ours |= nested(("trainingRuntimeSpec", "template", "metadata", "labels"), label)
        section(spec, "labels").update(label)

    async def unmarking(self, job: Json, get: Get) -> list[Step]:
        if not self.is_suspended(job):
            return []
        spec, steps = job["spec"], []
        others = [each for each in spec.get("runtimePatches") or () if each["manager"] != PATCH_MANAGER]
        patch: Json = {"runtimePatches": others} if others != spec.get("runtimePatches", []) else {}
        patch |= {"labels": {keys.MEMBER_OF: None}} if keys.MEMBER_OF in spec.get("labels", ()) else {}
        if patch:
            steps.append(step("ask Trainer no more to mark its JobSet", TRAIN_JOBS, job, {"spec": patch}))
        with suppress(ApiError):
            steps += await super().unmarking(await get(JOBSETS, job["metadata"]["name"]), get)
        return steps


TRAIN_JOB = TrainJob()
