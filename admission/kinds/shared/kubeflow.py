"""The shape that Kubeflow's job kinds share: a `runPolicy`, and a replica spec for each role."""

from admission.kinds.base import Get, JobKind
from admission.kinds.shared import validation
from admission.kinds.shared.edits import refuse_change
from admission.kinds.shared.gang_schedulers import leave_blocking_group
from admission.kinds.shared.steps import UNLABEL, Step, step
from admission.kinds.shared.templates import Section, read_template
from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import NO_TEMPLATE, Template
from admission.model.keys import Json
from admission.model.metadata import nested, section, value_at
from admission.model.pods import Role
from admission.model.selectors import Labels
from admission.model.status import Status

MAX_HOSTNAME = 63


class KubeflowKind(JobKind):
    suspend_path = ("spec", "runPolicy", "suspend")
    name_label = keys.JOB_NAME
    replica_specs: str  # the field
    roles: tuple[str, ...]  # its keys, by pod set
    manager: str  # the operator, as `managedBy` names it
    restart_policies: tuple[str, ...]

    def replica_spec(self, job: Json, role: str) -> Json | None:
        spec: Json | None = ((job.get("spec") or {}).get(self.replica_specs) or {}).get(role)
        return spec

    def field(self, role: str, name: str = "template.spec") -> str:
        return f"spec.{self.replica_specs}.{role}.{name}"

    def sections(self, job: Json) -> list[Section]:
        return [each for role in reversed(self.roles) if (each := self._section(job, role))]

    def _section(self, job: Json, role: str) -> Section | None:
        if (replica := self.replica_spec(job, role)) is None:
            return None
        return Section(role.lower(), role, self.field(role), replica.get("template") or {})

    def template(self, job: Json, role: str, labels: Labels) -> Template:
        if (found := self._section(job, role)) is None:
            return NO_TEMPLATE
        metadata = job["metadata"]
        return read_template(metadata["namespace"], found, {keys.JOB_NAME: metadata["name"], **labels})

    def priority_class(self, job: Json) -> str | None:
        name: str | None = value_at(job, "spec", "runPolicy", "schedulingPolicy", "priorityClass")
        return name

    def keeps_pods(self, job: Json) -> str | None:
        policy = value_at(job, "spec", "runPolicy", "cleanPodPolicy") or "None"
        return "cleanPodPolicy None" if policy == "None" else None

    def check_spec(self, job: Json, clean: str = "Running") -> list[str]:
        """Also gives it the `clean` policy, unless it has one, so that a finished job frees its GPUs."""
        run_policy = section(job, "spec", "runPolicy")
        validation.check_manager(job, run_policy, "spec.runPolicy", self.manager)
        validation.check_choice(run_policy, "spec.runPolicy", "cleanPodPolicy", ("Running", "All", "None"))
        for name in ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"):
            validation.check_count(run_policy, "spec.runPolicy", name, 0)
        for role, replica in (job["spec"].get(self.replica_specs) or {}).items():
            if role not in self.roles:
                problem = f"{self.operator} ignores {quoted(role)}; write {' or '.join(reversed(self.roles))}"
                raise InvalidField(f"spec.{self.replica_specs}", problem)
            field = f"spec.{self.replica_specs}.{role}"
            validation.check_count(replica or {}, field, "replicas", 1)
            if (replica or {}).get("restartPolicy"):
                validation.check_choice(replica, field, "restartPolicy", self.restart_policies)
        for each in self.sections(job):
            validation.check_pod_spec(each)
        if run_policy.setdefault("cleanPodPolicy", clean) == "None":
            return ["cleanPodPolicy None keeps a finished job's GPUs until it is deleted; write Running"]
        return []

    def refuse_new_pods(self, job: Json, old: Json, *roles: str) -> None:
        for role in roles:
            for name in ("template", "replicas"):
                refuse_change(job, old, self.field(role, name))

    def prepare_pod(self, pod: Json, role: Role, job: Json, status: Status) -> None:
        leave_blocking_group(pod, job, self.parse)

    def resized(self, replicas: int) -> Json:
        return nested((self.replica_specs, "Worker", "replicas"), replicas)

    async def unmarking(self, job: Json, get: Get) -> list[Step]:
        unlabelled = nested(("template", "metadata", "labels", keys.MEMBER_OF), None)
        marked = (
            each
            for each in self.sections(job)
            if value_at(each.template, "metadata", "labels", keys.MEMBER_OF)
        )
        roles = {each.title: unlabelled for each in marked}
        return [step(UNLABEL, self.resource, job, {"spec": {self.replica_specs: roles}})] if roles else []
