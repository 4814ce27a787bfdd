"""The JobSet: a pod set for each of its replicated Jobs. Its child Jobs tell how much each still needs."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from admission.cluster.resources import BATCH_JOBS, JOBSETS, Resource
from admission.kinds.base import Get, JobKind, Part
from admission.kinds.batch import progress, replicated
from admission.kinds.batch.replicated import JOBSET_NAME, Child, Replicated
from admission.kinds.shared import validation
from admission.kinds.shared.edits import PAUSE_FIRST
from admission.kinds.shared.marks import first_priority_class, job_key, read_job, status_of
from admission.kinds.shared.resizing import warn_if_ranged
from admission.kinds.shared.review import as_stored
from admission.kinds.shared.steps import UNLABEL, Step, step
from admission.kinds.shared.templates import Section, trial_pod
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import MAX_WORKERS, NO_TEMPLATE, Job, PodSet
from admission.model.keys import JobKey, Json
from admission.model.metadata import labels_of, section, true_conditions
from admission.model.pods import FIRST_WORKER, Position, Role
from admission.model.reasons import State
from admission.model.status import Status

MOST_ASKED = 8  # child Jobs, for why their pods cannot be created
RESIZABLE = "to have torchrun resized, submit it as an Indexed Job or a PyTorchJob"


class Layout(NamedTuple):
    """What a JobSet says of its pods."""

    uid: str = ""
    replicated: tuple[Replicated, ...] = ()
    lead: str | None = None  # the replicated Job whose success is the JobSet's, if there is just one


def read_layout(jobset: Json) -> Layout:
    spec = jobset["spec"]
    targets = (spec.get("successPolicy") or {}).get("targetReplicatedJobs") or []
    lead = targets[0] if len(targets) == 1 else (spec.get("coordinator") or {}).get("replicatedJob")
    return Layout(jobset["metadata"].get("uid", ""), replicated.read_replicated(jobset), lead)


def laid_out(layout: Layout, children: list[Child]) -> Json:
    """The fields of a job that follow from its layout."""
    own = (each for each in children if each.owner == layout.uid)
    pod_sets = replicated.pod_sets_of(layout.replicated, own) or (PodSet("pod", NO_TEMPLATE, 0, 0),)
    leads = (Position(number, 0) for number, each in enumerate(layout.replicated) if each.job == layout.lead)
    return {
        "pod_sets": pod_sets,
        "replicas": pod_sets[0].min,
        "first_rank": next(leads, FIRST_WORKER),
        "priority_class": first_priority_class(pod_sets),
        "source": layout,
    }


def mark_jobset(jobset: Json, kind: str) -> None:
    """Its child Jobs get the mark too, so that the controller can watch just those."""
    for each in jobset["spec"].get("replicatedJobs") or ():
        section(each, "template", "metadata", "labels")[keys.MEMBER_OF] = kind
        section(each, "template", "spec", "template", "metadata", "labels")[keys.MEMBER_OF] = kind
        progress.excuse_disruptions(each["template"]["spec"])


class JobSet(JobKind):
    name = title = "JobSet"
    resource = JOBSETS
    operator = "the JobSet controller"
    echoes: tuple[str, ...] = ("SuspendedJobs", "ResumeJobs")
    name_label = JOBSET_NAME
    has_parts = True
    success = "Completed"  # the condition

    def sections(self, job: Json) -> list[Section]:
        return replicated.sections_of(job)

    def layout(self, job: Json) -> Layout:
        return read_layout(job)

    def parse(self, job: Json) -> Job:
        conditions = true_conditions(job)
        return read_job(
            job,
            self.name,
            status_of(job),
            **laid_out(self.layout(job), []),
            operator=self.operator,
            suspended=self.is_suspended(job),
            finished=self.success in conditions or "Failed" in conditions,
            succeeded=self.success in conditions,
            failure=conditions.get("Failed", {}).get("reason"),
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        if not (name := pod_metadata["labels"].get(JOBSET_NAME)):
            return None
        return Role(
            job_key(pod_metadata["namespace"], name, self.name),
            member=replicated.member_of(pod_metadata),
            owner=(pod_metadata.get("annotations") or {}).get(keys.JOB_UID, ""),
            tracked=progress.is_tracked(pod_metadata),
        )

    def part_of(self, resource: Resource, item: Json) -> Part | None:
        name = labels_of(item).get(JOBSET_NAME)
        child = replicated.read_child(item) if resource is BATCH_JOBS and name else None
        return Part(job_key(item["metadata"]["namespace"], name, self.name), child) if child else None

    def assemble(self, key: JobKey, job: Job | None, parts: Mapping[tuple[Resource, str], Any]) -> Job | None:
        children = [content for (resource, _), content in parts.items() if resource is BATCH_JOBS]
        return job and replace(job, **laid_out(_layout_of(job), children))

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        validation.check_manager(job, job["spec"], "spec", "jobset.sigs.k8s.io/jobset-controller")
        for i, each in enumerate(job["spec"].get("replicatedJobs") or ()):
            validation.check_count(each, f"spec.replicatedJobs[{i}]", "replicas", 0)
            for name in ("parallelism", "completions"):
                validation.check_count(
                    section(each, "template", "spec"), f"spec.replicatedJobs[{i}].template.spec", name, 0
                )
            if each.get("replicas", 1) > MAX_WORKERS:
                raise InvalidField(
                    f"spec.replicatedJobs[{i}].replicas", f"is above the limit of {MAX_WORKERS}; lower it"
                )
        for pods in self.sections(job):
            validation.check_pod_spec(pods)
        parsed = as_stored(self, job, status)
        if not parsed.min_pods:
            raise InvalidField("spec.replicatedJobs", "makes no pods; add a Job, or raise its replicas")
        validation.check_size(parsed, "spec.replicatedJobs")
        return status, warn_if_ranged(job, self.sections(job), f"a JobSet cannot be resized; {RESIZABLE}")

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        """JobSet refuses most edits itself. With its feature gate ElasticJobSet, it lets sizes through."""
        sizes = ([each.min for each in it.pod_sets] for it in (was, as_stored(self, job, status)))
        if was.state is State.ADMITTED and next(sizes) != next(sizes):
            raise InvalidField("spec.replicatedJobs", f"a Job's parallelism {PAUSE_FIRST}")

    def mark(self, job: Json) -> None:
        mark_jobset(job, self.name)

    def prepare_pod(self, pod: Json, role: Role, job: Json, status: Status) -> None:
        """A child Job owns the pod, so nothing else ties it to this job rather than to its name."""
        section(pod, "metadata", "annotations")[keys.JOB_UID] = job["metadata"]["uid"]

    async def trial_pod(self, job: Job, pod_set: int, get: Get) -> Json:
        jobset, wanted = await get(JOBSETS, job.name), _layout_of(job).replicated[pod_set]
        [template] = (each.template for each in replicated.sections_of(jobset) if each.pod_set == wanted.job)
        return trial_pod(jobset, template, wanted.pod_set.template.info.labels)

    def creation_failures(self, job: Job) -> dict[int, str]:
        names = (
            f"{job.name}-{each.job}-{each.children.start}" for each in _layout_of(job).replicated[:MOST_ASKED]
        )
        return dict(
            enumerate(
                f"involvedObject.kind=Job,involvedObject.name={name},reason=FailedCreate" for name in names
            )
        )

    async def unmarking(self, job: Json, get: Get) -> list[Step]:
        """Only while it is suspended. A label cannot be taken from the child Jobs, but it can be changed."""
        jobs = deepcopy(job["spec"].get("replicatedJobs") or [])
        for each in jobs:
            section(each, "template", "spec", "template", "metadata", "labels")[keys.MEMBER_OF] = "None"
        if not self.is_suspended(job) or jobs == job["spec"].get("replicatedJobs"):
            return []
        patch = {"metadata": {"labels": {keys.MEMBER_OF: None}}, "spec": {"replicatedJobs": jobs}}
        return [step(UNLABEL, JOBSETS, job, patch)]


def _layout_of(job: Job) -> Layout:
    assert isinstance(job.source, Layout)
    return job.source


JOBSET = JobSet()
