"""mpi-operator's MPIJob, kubeflow.org/v2beta1. Its launcher is a batch Job, and its workers are bare pods."""

from contextlib import suppress
from dataclasses import replace

from admission.cluster.errors import ApiError
from admission.cluster.resources import BATCH_JOBS, MPIJOBS
from admission.kinds.base import Get
from admission.kinds.batch.progress import FAILURE, condition_among, is_tracked
from admission.kinds.mpijob.shape import KIND, LAUNCHER, OPERATOR, launcher_job_name, launcher_set, worker_set
from admission.kinds.mpijob.validation import check_launcher, check_size
from admission.kinds.shared import validation
from admission.kinds.shared.edits import PAUSE_FIRST, refuse_change
from admission.kinds.shared.kubeflow import KubeflowKind
from admission.kinds.shared.marks import job_key, read_job, status_of, worker_range
from admission.kinds.shared.resizing import submitted_replicas
from admission.kinds.shared.review import as_stored
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import NO_TEMPLATE, Job
from admission.model.keys import Json
from admission.model.metadata import annotations_of, owner_of, section, true_conditions
from admission.model.pods import WORKERS, Position, Role
from admission.model.reasons import State
from admission.model.status import Status
from admission.runtimes.bounds import COMMAND
from admission.runtimes.horovod.ranges import read_range
from admission.runtimes.horovod.runtime import HOROVOD

_FIXED_AT_CREATION = "cannot change, because mpi-operator would ignore it; delete the job and submit it again"
_LABELS = {role: {keys.JOB_ROLE: role, keys.OPERATOR_NAME: OPERATOR} for role in ("worker", "launcher")}


class MPIJob(KubeflowKind):
    name = title = KIND
    resource = MPIJOBS
    operator = OPERATOR
    runtime = HOROVOD
    echoes = ("MPIJobCreated", "MPIJobSuspended", "MPIJobResumed")
    replica_specs = "mpiReplicaSpecs"
    roles = ("Worker", "Launcher")
    launches = True
    manager = "kubeflow.org/mpi-operator"
    restart_policies = ("Never", "OnFailure")

    def parse(self, job: Json) -> Job:
        metadata, spec = job["metadata"], job.get("spec") or {}
        worker, launcher = (self.template(job, role, _LABELS[role.lower()]) for role in self.roles)
        if launcher is NO_TEMPLATE:
            raise InvalidField("spec.mpiReplicaSpecs.Launcher", "is missing; every MPIJob needs a launcher")
        status, conditions = status_of(job), true_conditions(job)
        failure = conditions.get("Failed", {}).get("reason")
        key, slots = job_key(metadata["namespace"], metadata["name"], KIND), spec.get("slotsPerWorker") or 1
        replicas, declared = (self.replica_spec(job, "Worker") or {}).get("replicas") or 0, status.declared
        return read_job(
            job,
            KIND,
            status,
            pod_sets=(
                worker_set(key, worker, worker_range(replicas, slots, declared), elastic=bool(declared)),
                launcher_set(launcher, spec.get("launcherCreationPolicy") == "WaitForWorkersReady"),
            ),
            replicas=replicas,
            procs_per_worker=slots,
            coordinator=LAUNCHER,
            runtime=HOROVOD if declared else None,
            operator=OPERATOR,
            priority_class=self.priority_class(job) or launcher.priority_class or worker.priority_class,
            keeps_pods=self.keeps_pods(job),
            suspended=self.is_suspended(job),
            finished=bool((job.get("status") or {}).get("completionTime")),
            succeeded="Succeeded" in conditions,
            failure=failure and failure.partition("/")[0][:60],
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        labels = pod_metadata.get("labels") or {}
        if labels.get(keys.MANAGED) != "true" or keys.JOB_NAME not in labels:
            return None
        job = job_key(pod_metadata["namespace"], labels[keys.JOB_NAME], KIND)
        owner, tracked = owner_of(pod_metadata, KIND).get("uid", ""), is_tracked(pod_metadata)
        if labels.get(keys.JOB_ROLE) == "launcher":
            return Role(job, LAUNCHER, coordinator=True, owner=owner, tracked=tracked)
        name, _, ordinal = pod_metadata.get("name", "").rpartition("-worker-")
        if name != job.name or not ordinal.isdecimal():
            return None
        return Role(job, Position(WORKERS, int(ordinal)), owner=owner)

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        spec = section(job, "spec")
        validation.check_count(spec, "spec", "slotsPerWorker", 0)
        validation.check_choice(spec, "spec", "mpiImplementation", ("OpenMPI", "Intel", "MPICH"))
        launcher, worker = self.replica_spec(job, "Launcher"), self.replica_spec(job, "Worker")
        check_launcher(launcher, OPERATOR)
        warnings = self.check_spec(job)

        slots = spec.get("slotsPerWorker") or 1
        submitted = submitted_replicas(status, (worker or {}).get("replicas"))
        try:
            declared, notes = read_range(annotations_of(job), self.sections(job)[0].spec, slots, submitted)
        except InvalidField as error:
            if error.field != COMMAND:
                raise
            raise InvalidField(f"{self.field('Launcher')}.{COMMAND}", error.problem) from error
        if declared and worker:
            worker["replicas"] = (
                (was and was.elastic and was.replicas) or submitted or -(-declared.min_np // slots)
            )
        status = replace(status, declared=declared, submitted_replicas=submitted if declared else None)
        return status, warnings + notes + check_size(job, as_stored(self, job, status))

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        for path in (
            self.field("Launcher"),
            "spec.runPolicy.backoffLimit",
            "spec.runPolicy.activeDeadlineSeconds",
        ):
            refuse_change(job, old, path, _FIXED_AT_CREATION)
        if was.state is State.ADMITTED:
            self.refuse_new_pods(job, old, "Worker")
            for name, default in (("slotsPerWorker", 1), ("runLauncherAsWorker", False)):
                if job["spec"].get(name, default) != old["spec"].get(name, default):
                    raise InvalidField(f"spec.{name}", PAUSE_FIRST)

    def mark(self, job: Json) -> None:
        for each in self.sections(job):
            section(each.template, "metadata", "labels")[keys.MANAGED] = "true"

    async def why_not_resume(self, job: Job, get: Get) -> str | None:
        """A launcher can end while its job is being stopped. Resumed then, the job would never finish."""
        with suppress(ApiError):
            if has_ended(await get(BATCH_JOBS, launcher_job_name(job.name))):
                return "its launcher has ended, and mpi-operator has yet to finish the job"
        return None

    def creation_failures(self, job: Job) -> dict[int, str]:
        """The Job controller creates the launcher, and mpi-operator the workers."""
        launcher_job = f"involvedObject.kind=Job,involvedObject.name={launcher_job_name(job.name)}"
        return {
            LAUNCHER.pod_set: f"{launcher_job},reason=FailedCreate",
            WORKERS: f"involvedObject.uid={job.uid},type=Warning,reason=MPIJobFailed",
        }


def has_ended(launcher_job: Json) -> bool:
    """Whether a launcher's batch Job is over, or is still counting a pod that may end it."""
    status = launcher_job.get("status") or {}
    counted = status.get("succeeded") or condition_among(launcher_job, FAILURE)
    return bool(counted or any((status.get("uncountedTerminatedPods") or {}).values()))


MPIJOB = MPIJob()
