"""What the controller, the webhooks and the commands ask of a job kind."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from admission.cluster.resources import Resource
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.patches import JobUpdate
from admission.model.pods import Role
from admission.model.status import Status


class JobKind(Protocol):
    """These run for each job or pod that has changed, never for each node."""

    resource: Resource
    echoes: tuple[str, ...]  # the reasons of its operator's Events that only repeat what Tidegate did

    # Reading.

    def parse(self, job: Json) -> Job:
        """A managed job. Raises InvalidField for one that did not come through the webhook."""

    def role_of(self, pod_metadata: Json) -> Role | None:
        """None unless the pod belongs to a managed job of this kind."""

    def pod_specs(self, job: Json) -> dict[str, Json]:
        """Those of its templates, by the names that its author gave them."""

    def priority_class(self, job: Json) -> str | None:
        """The one that the job itself names, apart from its templates."""

    # For the webhooks.

    def review(self, new: Json, old: Json | None, default_queue: str | None) -> tuple[Json, list[str]]:
        """The job as it is to be stored, and warnings. Raises InvalidField to refuse it."""

    def prepare_pod(self, pod: Json, role: Role, job: Json, status: Status) -> None:
        """Edits a new pod, which is gated already, as its operator and its elastic runtime need."""

    # For the controller.

    def patch(self, job: Job, update: JobUpdate) -> Json:
        """A merge patch that applies only to the version of the job that was decided on."""

    async def why_not_resume(self, job: Job, get: Callable[[Resource, str], Awaitable[Json]]) -> str | None:
        """Asked before a job that has run is admitted again. `get` reads from the job's namespace."""

    def trial_pod(self, job: Json, pod_set: int) -> Json:
        """A pod like those that the operator creates, for a dry run. It is no member of the gang."""

    def creation_failures(self, job: Job) -> dict[int, str]:
        """By pod set, a field selector for the Events that say why its pods cannot be created."""

    # For the commands.

    def minimal_spec(self, pod_spec: Json) -> Json:
        """The spec of a smallest job with such pods, to try the webhooks with."""
