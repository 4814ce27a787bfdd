"""The training operator's PyTorchJob: workers, and perhaps a master. Without one it can be elastic."""

from admission.cluster.resources import PYTORCH_JOBS
from admission.kinds.shared.edits import PAUSE_FIRST
from admission.kinds.shared.kubeflow import MAX_HOSTNAME
from admission.kinds.shared.marks import status_of, worker_range
from admission.kinds.shared.resizing import submitted_replicas, warn_if_ranged, with_wish
from admission.kinds.shared.review import as_stored
from admission.kinds.shared.training_operator import TrainingOperatorKind
from admission.kinds.shared.validation import check_count, check_size
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import NO_TEMPLATE, Job, PodSet
from admission.model.keys import Json
from admission.model.metadata import annotations_of, section, value_at
from admission.model.pods import FIRST_WORKER, WORKERS, Position, Role
from admission.model.reasons import State
from admission.model.status import Status
from admission.runtimes.torchrun.ranges import Wish, read_range
from admission.runtimes.torchrun.runtime import TORCHRUN

MASTER = Position(1, 0)
_HAS_MASTER = "a PyTorchJob with a Master ends with that pod; remove the Master, and the job can be resized"


class PyTorchJob(TrainingOperatorKind):
    name = title = "PyTorchJob"
    resource = PYTORCH_JOBS
    runtime = TORCHRUN
    echoes = (
        *("PyTorchJobSuspended", "PyTorchJobResumed"),
        *(f"Successful{verb}{what}" for verb in ("Create", "Delete") for what in ("Pod", "Service")),
    )
    replica_specs = "pytorchReplicaSpecs"
    roles = ("Worker", "Master")

    def parse(self, job: Json) -> Job:
        status, (worker, master) = status_of(job), self.templates(job)
        written = (self.replica_spec(job, "Worker") or {"replicas": 0}).get("replicas")
        replicas = 1 if written is None else written
        procs, masters = status.procs_per_worker or 1, int(master is not NO_TEMPLATE)
        workers = PodSet(
            "worker",
            worker,
            *worker_range(replicas, procs, status.declared),
            on_loss="replace" if status.declared else "requeue",
            ordinal_limit=min(2**31, int(10 ** (MAX_HOSTNAME - len(f"{job['metadata']['name']}-worker-")))),
        )
        return self.read(
            job,
            status,
            (workers, PodSet("master", master, masters, masters)),
            replicas=replicas,
            procs_per_worker=procs,
            first_rank=MASTER if masters else FIRST_WORKER,
            runtime=TORCHRUN if status.declared else None,
            # The operator tries to make an untracked pod again, and does nothing else until it can. That is
            # the lesser evil only where the loss of one pod would fail the job.
            keeps_lost_pods=bool(status.declared)
            and value_at(job, "spec", "runPolicy", "backoffLimit") not in (0, 1),
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        role = super().role_of(pod_metadata)
        return role and role._replace(tracked=keys.OPERATOR_NAME in pod_metadata["labels"])

    def untrack_patch(self) -> Json:
        """The operator finds a job's pods by this label, and takes one that is terminating for failed."""
        return {"labels": {keys.OPERATOR_NAME: None}}

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        warnings, worker = self.check_spec(job), self.replica_spec(job, "Worker")
        if not self.sections(job):
            raise InvalidField("spec.pytorchReplicaSpecs", "is empty; add a Worker")
        nodes = _policy_range(job["spec"].get("elasticPolicy") or {})
        submitted, wish = submitted_replicas(status, (worker or {}).get("replicas")), Wish(None)
        if worker is None or self.replica_spec(job, "Master") is not None:
            warnings += warn_if_ranged(
                job, self.sections(job), _HAS_MASTER, asks=bool(nodes and nodes[0] < nodes[1])
            )
        else:
            nproc = job["spec"].get("nprocPerNode") or (job["spec"].get("elasticPolicy") or {}).get(
                "nProcPerNode"
            )
            [only] = self.sections(job)
            wish = read_range(
                annotations_of(job), only.spec, only.field, submitted, nodes, str(nproc or "auto")
            )
        status, replicas = with_wish(status, was, wish, submitted)
        if worker and replicas:
            worker["replicas"] = replicas
            warnings += _make_elastic(job, worker)
        parsed = as_stored(self, job, status)
        check_size(parsed, self.field("Worker", "replicas"))
        if max(parsed.max_workers, 1) > parsed.workers.ordinal_limit:
            problem = f"makes the name of a pod's Service longer than {MAX_HOSTNAME} characters; shorten it"
            raise InvalidField("metadata.name", problem)
        return status, [*warnings, *wish.warnings]

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        if was.state is State.ADMITTED:
            self.refuse_new_pods(job, old, *self.roles)
            if status.procs_per_worker != was.status.procs_per_worker:
                raise InvalidField("spec.nprocPerNode", PAUSE_FIRST)

    def creation_failures(self, job: Job) -> dict[int, str]:
        return {WORKERS: f"involvedObject.uid={job.uid},reason=FailedCreatePod"}


def _policy_range(policy: Json) -> tuple[int, int] | None:
    """One bound alone fixes the size."""
    field = "spec.elasticPolicy"
    for name in ("minReplicas", "maxReplicas"):
        check_count(policy, field, name, 1)
    if policy.get("metrics"):
        problem = "makes an autoscaler, and Tidegate resizes the job itself; remove it"
        raise InvalidField(f"{field}.metrics", problem)
    least, most = policy.get("minReplicas"), policy.get("maxReplicas")
    if least and most and least > most:
        raise InvalidField(f"{field}.minReplicas", "is above maxReplicas; lower the one or raise the other")
    return (one, most or one) if (one := least or most) else None


def _make_elastic(job: Json, worker: Json) -> list[str]:
    # With a policy, the job ends when one worker succeeds. Without, it would wait for those that are gated.
    if section(job, "spec", "elasticPolicy").get("standalone"):
        raise InvalidField("spec.elasticPolicy.standalone", "keeps each worker to itself; remove it")
    if worker.get("restartPolicy") != "Never":
        return []
    worker["restartPolicy"] = "ExitCode"
    return ["restartPolicy Never is now ExitCode, so that a crash fails the job and a lost node does not"]


PYTORCH_JOB = PyTorchJob()
