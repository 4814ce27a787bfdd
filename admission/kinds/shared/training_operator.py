"""The habits of Kubeflow's training operator, which runs PyTorchJobs and kubeflow.org/v1 MPIJobs."""

from typing import Any

from admission.kinds.shared.kubeflow import KubeflowKind
from admission.kinds.shared.marks import first_priority_class, job_key, read_job
from admission.model import keys
from admission.model.endings import BACKOFF_LIMIT_EXCEEDED, DEADLINE_EXCEEDED
from admission.model.jobs import Job, PodSet, Template
from admission.model.keys import Json
from admission.model.metadata import owner_of, true_conditions
from admission.model.pods import Position, Role
from admission.model.status import Status

REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
# It gives one reason for every failure, and the cause only in the message.
_FAILURES = {"backoff limit": BACKOFF_LIMIT_EXCEEDED, "specified deadline": DEADLINE_EXCEEDED}


class TrainingOperatorKind(KubeflowKind):
    operator = "the training operator"
    manager = "kubeflow.org/training-operator"
    restart_policies = ("Never", "OnFailure", "ExitCode", "Always")

    def templates(self, job: Json) -> list[Template]:
        """By pod set."""
        controller = {keys.OPERATOR_NAME: f"{self.resource.kind.lower()}-controller"}
        return [self.template(job, role, controller | {REPLICA_TYPE: role.lower()}) for role in self.roles]

    def read(self, job: Json, status: Status, pod_sets: tuple[PodSet, ...], **fields: Any) -> Job:
        conditions = true_conditions(job)
        said = conditions.get("Failed", {}).get("message", "")
        return read_job(
            job,
            self.name,
            status,
            pod_sets=pod_sets,
            operator=self.operator,
            priority_class=self.priority_class(job) or first_priority_class(pod_sets[::-1]),
            keeps_pods=self.keeps_pods(job),
            suspended=self.is_suspended(job),
            finished=not conditions.keys().isdisjoint(("Succeeded", "Failed")),
            succeeded="Succeeded" in conditions,
            failure=next((cause for words, cause in _FAILURES.items() if words in said), None),
            **fields,
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        labels = pod_metadata["labels"]
        role, index = labels.get(REPLICA_TYPE, "").capitalize(), labels.get(REPLICA_INDEX, "0")
        if keys.JOB_NAME not in labels or role not in self.roles or not index.isdecimal():
            return None
        return Role(
            job_key(pod_metadata["namespace"], labels[keys.JOB_NAME], self.name),
            Position(self.roles.index(role), int(index)),
            owner=owner_of(pod_metadata, self.resource.kind).get("uid", ""),
        )
