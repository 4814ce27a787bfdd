"""Reads an MPIJob as two pod sets, its workers and its launcher, and recognises their pods."""

from functools import lru_cache
from sys import intern

import orjson

from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import NO_TEMPLATE, Job, PodSet, Template, drain_timeout_of, parse_template
from admission.model.keys import JobKey, Json
from admission.model.nodes import shared_labels
from admission.model.pods import WORKERS, Position, Role
from admission.model.reasons import State
from admission.model.status import parse_status
from admission.model.times import parse_time
from admission.runtimes.horovod.hosts import most_hosts
from admission.runtimes.horovod.runtime import HOROVOD

KIND = "MPIJob"
OPERATOR = "mpi-operator"
ROLES = ("Worker", "Launcher")  # the keys of mpiReplicaSpecs, by pod set
LAUNCHER = Position(1, 0)
MAX_HOSTNAME = 63
_NOT_RUN = dict.fromkeys(("command", "args", "env"))


def replica_spec(job: Json, role: str) -> Json | None:
    spec: Json | None = ((job.get("spec") or {}).get("mpiReplicaSpecs") or {}).get(role)
    return spec


def pod_spec_field(role: str) -> str:
    return f"spec.mpiReplicaSpecs.{role}.template.spec"


def priority_class_of(job: Json) -> str | None:
    """The job's own, which comes before those of its templates."""
    run_policy = (job.get("spec") or {}).get("runPolicy") or {}
    return (run_policy.get("schedulingPolicy") or {}).get("priorityClass")


def role_of(pod_metadata: Json) -> Role | None:
    labels = pod_metadata.get("labels") or {}
    if labels.get(keys.MANAGED) != "true" or keys.JOB_NAME not in labels:
        return None
    job = _key(pod_metadata["namespace"], labels[keys.JOB_NAME])
    if labels.get(keys.JOB_ROLE) == "launcher":
        return Role(job, LAUNCHER, coordinator=True)
    name, _, ordinal = pod_metadata.get("name", "").rpartition("-worker-")
    return Role(job, Position(WORKERS, int(ordinal))) if name == job.name and ordinal.isdecimal() else None


@lru_cache(maxsize=256)
def _key(namespace: str, name: str) -> JobKey:
    """A job's pods come together, and share one key."""
    return JobKey(intern(namespace), name, KIND)


def pod_labels(job: Json, role: str, given: Json) -> dict[str, str]:
    return shared_labels(given) | {
        keys.JOB_NAME: job["metadata"]["name"],
        keys.JOB_ROLE: intern(role.lower()),
        keys.OPERATOR_NAME: OPERATOR,
    }


def _digest(namespace: str, role: str, template: Json) -> int:
    """The jobs of a sweep differ in what their containers run, which has no bearing on where."""
    spec = template.get("spec") or {}
    containers = [each | _NOT_RUN for each in spec.get("containers") or ()]
    return hash(
        (namespace, role, orjson.dumps([template.get("metadata"), spec | {"containers": containers}]))
    )


def _template(job: Json, role: str) -> Template | None:
    replica = replica_spec(job, role)
    if replica is None:
        return None
    template = replica.get("template") or {}
    spec = template.get("spec") or {}
    namespace = intern(job["metadata"]["namespace"])
    labels = pod_labels(job, role, template.get("metadata") or {})
    return parse_template(spec, pod_spec_field(role), namespace, labels, _digest(namespace, role, template))


def worker_range(replicas: int, slots: int, declared: tuple[int, int] | None) -> tuple[int, int]:
    """The least and the most workers. An elastic job declares its range in processes."""
    return (-(-declared[0] // slots), declared[1] // slots) if declared else (replicas, replicas)


def worker_set(key: JobKey, template: Template, size: tuple[int, int], elastic: bool) -> PodSet:
    """mpirun goes on waiting for a worker that it has lost, whatever takes its place. horovodrun does not."""
    least, most = size
    return PodSet(
        "worker",
        template,
        least,
        min(most, most_hosts(key)) if elastic else most,
        on_loss="replace" if elastic else "requeue",
        ordinal_limit=min(2**31, int(10 ** (MAX_HOSTNAME - len(f"{key.name}-worker-")))),
    )


def launcher_set(template: Template, created_late: bool = False) -> PodSet:
    return PodSet("launcher", template, 1, 1, starts_after=(WORKERS,), created_late=created_late)


def parse_job(job: Json) -> Job:
    metadata, spec, progress = job["metadata"], job.get("spec") or {}, job.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    run_policy = spec.get("runPolicy") or {}
    launcher, worker = _template(job, "Launcher"), _template(job, "Worker") or NO_TEMPLATE
    if launcher is None:
        raise InvalidField("spec.mpiReplicaSpecs.Launcher", "is missing; every MPIJob needs a launcher")
    status = parse_status(annotations.get(keys.STATUS))
    state = labels.get(keys.STATE)
    if state not in tuple(State) or (state == State.ADMITTED) != (status.grant is not None):
        problem = f"{quoted(state)} contradicts the job's status; delete the job and submit it again"
        raise InvalidField(f"metadata.labels[{keys.STATE}]", problem)
    conditions = {each["type"]: each for each in progress.get("conditions") or ()}
    true = {kind for kind, each in conditions.items() if each["status"] == "True"}
    failure = conditions["Failed"].get("reason") if "Failed" in true else None
    key, slots = _key(metadata["namespace"], metadata["name"]), spec.get("slotsPerWorker") or 1
    replicas, declared = (replica_spec(job, "Worker") or {}).get("replicas") or 0, status.declared
    return Job(
        key=key,
        uid=metadata.get("uid", ""),
        queue=intern(labels.get(keys.QUEUE, "")),
        state=State(labels[keys.STATE]),
        status=status,
        pod_sets=(
            worker_set(key, worker, worker_range(replicas, slots, declared), elastic=bool(declared)),
            launcher_set(launcher, spec.get("launcherCreationPolicy") == "WaitForWorkersReady"),
        ),
        replicas=replicas,
        procs_per_worker=slots,
        coordinator=LAUNCHER,
        runtime=HOROVOD if declared else None,
        operator=OPERATOR,
        priority_class=priority_class_of(job) or launcher.priority_class or worker.priority_class,
        required_topology=annotations.get(keys.REQUIRED_TOPOLOGY),
        drain_timeout=drain_timeout_of(job),
        keeps_pods="cleanPodPolicy None" if run_policy.get("cleanPodPolicy", "None") == "None" else None,
        suspended=bool(run_policy.get("suspend")),
        shown_suspended="Suspended" in true,
        shown_at=parse_time(conditions.get("Suspended", {}).get("lastTransitionTime")),
        finished=bool(progress.get("completionTime")),
        succeeded="Succeeded" in true,
        failure=failure and failure.partition("/")[0][:60],
        deleted=bool(metadata.get("deletionTimestamp")),
        version=int(metadata.get("resourceVersion") or 0),
    )
