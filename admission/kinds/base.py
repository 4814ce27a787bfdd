"""What the controller, the webhooks and the commands ask of a job kind. The defaults suit most kinds."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from admission.cluster.resources import Resource
from admission.kinds.shared.steps import Step
from admission.kinds.shared.templates import Section, trial_pod
from admission.model import keys
from admission.model.jobs import ElasticRuntime, Job
from admission.model.keys import JobKey, Json
from admission.model.metadata import nested, section, value_at
from admission.model.patches import JobUpdate, marks_patch
from admission.model.pods import Role
from admission.model.reasons import State
from admission.model.status import Status

Get = Callable[[Resource, str], Awaitable[Json]]  # by name, from the job's namespace


class Part(NamedTuple):
    """What another object says about a job, such as a JobSet's child Job about its progress."""

    job: JobKey
    content: Any


class JobKind(ABC):
    """These run for each job or pod that has changed, never for each node."""

    name: str  # in keys, in stored references, and on its pods
    title: str  # as people call it
    resource: Resource
    operator: str
    name_label: str = ""  # the label in which its pods carry its name
    suspend_path: tuple[str, ...] = ("spec", "suspend")  # empty for a kind that cannot be suspended
    runtime: ElasticRuntime | None = None  # that resizes it
    echoes: tuple[str, ...] = ()  # the reasons of its operator's Events that only repeat what Tidegate did
    has_parts = False
    launches = False  # Its coordinator starts the ranks in the other pods.

    # Reading.

    @abstractmethod
    def parse(self, job: Json) -> Job:
        """A managed job. Raises InvalidField for one that did not come through the webhook."""

    @abstractmethod
    def role_of(self, pod_metadata: Json) -> Role | None:
        """For a pod with this kind's mark. None if it belongs to no job after all."""

    @abstractmethod
    def sections(self, job: Json) -> list[Section]:
        """The pod templates that the job itself holds."""

    def priority_class(self, job: Json) -> str | None:
        """The one that the job itself names, apart from its templates."""
        return None

    def is_suspended(self, job: Json) -> bool:
        return bool(self.suspend_path and value_at(job, *self.suspend_path))

    def part_of(self, resource: Resource, item: Json) -> Part | None:
        """For an object with this kind's mark."""
        return None

    def assemble(self, key: JobKey, job: Job | None, parts: Mapping[tuple[Resource, str], Any]) -> Job | None:
        """With `has_parts`: the job as `parse` gave it, completed from the contents of its parts.

        A job that has no object of its own is given as it was last assembled, even if it has gone since.
        """
        return job

    # For the webhooks. shared/review.py calls the first three.

    @abstractmethod
    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        """Validates and edits a job that a user writes. Returns its status, and warnings."""

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:  # noqa: B027
        """Raises InvalidField for an edit that would be ignored, or would break the job's accounts."""

    def mark(self, job: Json) -> None:
        """Makes the job's pods come to the pod webhook."""
        for each in self.sections(job):
            section(each.template, "metadata", "labels")[keys.MEMBER_OF] = self.name

    def prepare_pod(self, pod: Json, role: Role, job: Json, status: Status) -> None:  # noqa: B027
        """Edits a new pod, which is gated already, as its operator needs."""

    # For the controller.

    def patches(self, job: Job, update: JobUpdate) -> dict[str, Json]:
        """Merge patches, by the name of the object. They apply only to the version that was decided on."""
        spec: Json = {}
        if self.suspend_path and update.state is not State.FINISHED and update.writes_suspend:
            spec = nested(self.suspend_path[1:], update.state is not State.ADMITTED)
        if update.replicas != job.replicas:
            spec |= self.resized(update.replicas)
        return {job.name: {"metadata": marks_patch(job, update), "spec": spec}}

    def resized(self, replicas: int) -> Json:
        """A merge patch for an elastic job's spec."""
        raise NotImplementedError(f"a {self.title} cannot be resized")

    def untrack_patch(self) -> Json:
        """The metadata of a strategic merge patch, after which its operator ignores how a pod ends."""
        return {"$deleteFromPrimitiveList/finalizers": [keys.JOB_TRACKING]}

    async def why_not_resume(self, job: Job, get: Get) -> str | None:
        """Asked before a job that has run is admitted again."""
        return None

    async def trial_pod(self, job: Job, pod_set: int, get: Get) -> Json:
        """A pod like those that the operator creates, for a dry run. It is no member of the gang."""
        item, wanted = await get(self.resource, job.name), job.pod_sets[pod_set]
        [template] = (each.template for each in self.sections(item) if each.pod_set == wanted.name)
        return trial_pod(item, template, wanted.template.info.labels)

    def creation_failures(self, job: Job) -> dict[int, str]:
        """By pod set, a field selector for the Events that say why its pods cannot be created."""
        return {}

    def subject(self, job: Job) -> Json:
        """The object that its Events are about."""
        kind = self.resource
        return {"apiVersion": kind.api_version, "kind": kind.kind, "name": job.name, "uid": job.uid}

    # For the commands.

    async def unmarking(self, job: Json, get: Get) -> list[Step]:
        """For a release: as far as the kind allows, the writes after which new pods need no webhook."""
        return []
