"""The training operator's MPIJob, kubeflow.org/v1. Its launcher is a bare pod, and it cannot be resized."""

from admission.cluster.resources import MPIJOBS_V1
from admission.kinds.mpijob.shape import LAUNCHER, launcher_set
from admission.kinds.mpijob.validation import check_launcher, check_size
from admission.kinds.shared.marks import status_of
from admission.kinds.shared.resizing import warn_if_ranged
from admission.kinds.shared.review import as_stored
from admission.kinds.shared.training_operator import TrainingOperatorKind
from admission.model.jobs import Job, PodSet
from admission.model.keys import Json
from admission.model.metadata import section
from admission.model.pods import WORKERS, Role
from admission.model.reasons import State
from admission.model.status import Status

_RIGID = "only mpi-operator's MPIJob, kubeflow.org/v2beta1, can be resized"


class MPIJobV1(TrainingOperatorKind):
    name, title = "MPIJobV1", "MPIJob"
    resource = MPIJOBS_V1
    echoes = ("MPIJobSuspended", "MPIJobResumed", "MPIJobRunning", "SuccessfulCreatePod")
    replica_specs = "mpiReplicaSpecs"
    roles = ("Worker", "Launcher")
    launches = True

    def parse(self, job: Json) -> Job:
        worker, launcher = self.templates(job)
        replicas = (self.replica_spec(job, "Worker") or {}).get("replicas") or 0
        return self.read(
            job,
            status_of(job),
            (PodSet("worker", worker, replicas, replicas), launcher_set(launcher)),
            replicas=replicas,
            procs_per_worker=job["spec"].get("slotsPerWorker") or 1,
            coordinator=LAUNCHER,
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        role = super().role_of(pod_metadata)
        return role and role._replace(coordinator=role.position == LAUNCHER)

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        check_launcher(self.replica_spec(job, "Launcher"), self.operator)
        # The operator has the policy in two places, and runs no job in which they differ.
        warnings = self.check_spec(job, section(job, "spec").get("cleanPodPolicy") or "Running")
        check_size(job, as_stored(self, job, status))
        return status, warnings + warn_if_ranged(job, self.sections(job), _RIGID)

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        if was.state is State.ADMITTED:
            self.refuse_new_pods(job, old, *self.roles)

    def creation_failures(self, job: Job) -> dict[int, str]:
        return {WORKERS: f"involvedObject.uid={job.uid},type=Warning,reason=MPIJobFailed"}


MPIJOB_V1 = MPIJobV1()
