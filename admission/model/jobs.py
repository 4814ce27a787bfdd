"""An MPIJob, as far as it bears on admission."""

from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

import orjson

from admission.model import keys
from admission.model.constraints import parse_member
from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json, Key
from admission.model.needs import Needs, parse_needs
from admission.model.nodes import shared_labels
from admission.model.reasons import State
from admission.model.shapes import NOTHING, Member
from admission.model.status import Status, parse_status
from admission.model.times import parse_duration, parse_time

DEFAULT_DRAIN_TIMEOUT = 300.0
MAX_WORKERS = 10_000
MAX_HOSTNAME = 63
HOSTS_BYTES = 200_000  # what a launcher's 256 KiB of annotations leave for its host list
HOST_LINE_OVERHEAD = 96  # an index, a UID, an IPv6 address and the punctuation
_NOT_RUN = dict.fromkeys(("command", "args", "env"))


class Template(NamedTuple):
    member: Member  # without its requests, which depend on the namespace and the runtime
    needs: Needs
    runtime_class: str | None = None
    priority_class: str | None = None
    digest: int = 0  # equal for templates that admission can be expected to change alike


@dataclass(frozen=True, slots=True)
class Job:
    namespace: str
    name: str
    uid: str
    queue: str
    state: State
    status: Status
    launcher: Template
    worker: Template | None
    replicas: int
    slots: int = 1
    priority_class: str | None = None
    required_topology: str | None = None
    drain_timeout: float = DEFAULT_DRAIN_TIMEOUT
    launcher_is_worker: bool = False
    launcher_waits: bool = False  # mpi-operator may make the launcher only once the workers are ready
    keeps_pods: bool = False  # cleanPodPolicy: None
    suspended: bool = True
    shown_suspended: bool = False  # by mpi-operator's condition
    shown_at: float | None = None  # when that last changed; None until mpi-operator has first set it
    finished: bool = False
    succeeded: bool = False
    failure: str | None = None  # mpi-operator's reason, such as DeadlineExceeded
    deleted: bool = False
    version: int = field(default=0, compare=False)

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def elastic(self) -> bool:
        return self.status.declared is not None

    @property
    def min_workers(self) -> int:
        return -(-self.status.declared[0] // self.slots) if self.status.declared else self.replicas

    @property
    def max_workers(self) -> int:
        declared = self.status.declared
        return min(declared[1] // self.slots, self.listable) if declared else self.replicas

    @property
    def listable(self) -> int:
        """The most workers that the host list can name."""
        return HOSTS_BYTES // (2 * len(self.name) + len(self.namespace) + HOST_LINE_OVERHEAD)

    @property
    def index_limit(self) -> int:
        """Workers' indexes stay below this, or their host names would be too long."""
        return int(10 ** (MAX_HOSTNAME - len(f"{self.name}-worker-")))

    def host_name(self, index: int) -> str:
        return f"{self.name}-worker-{index}.{self.name}.{self.namespace}.svc"


def orphans_job(key: Key) -> Job:
    """Stands for a job of which only pods have been seen."""
    nothing = Template(Member(NOTHING, key[0], {}), Needs((), ()))
    return Job(*key, "", "", State.FINISHED, Status(), nothing, None, 0, deleted=True)


def has_ended(launcher_job: Json) -> bool:
    """Whether a launcher's batch Job is over, or is still counting a pod that may end it."""
    status = launcher_job.get("status") or {}
    true = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
    counted = status.get("succeeded") or true & {"Failed", "FailureTarget"}
    return bool(counted or any((status.get("uncountedTerminatedPods") or {}).values()))


def launcher_failures(job: Job) -> str:
    """Selects the Events in which the Job controller says why it cannot make a job's launcher."""
    return f"involvedObject.kind=Job,involvedObject.name={job.name}-launcher,reason=FailedCreate"


def replica_spec(job: Json, role: str) -> Json | None:
    spec: Json | None = ((job.get("spec") or {}).get("mpiReplicaSpecs") or {}).get(role)
    return spec


def pod_spec_field(role: str) -> str:
    return f"spec.mpiReplicaSpecs.{role}.template.spec"


def drain_timeout_of(job: Json) -> float:
    value = (job["metadata"].get("annotations") or {}).get(keys.DRAIN_TIMEOUT)
    field = f"metadata.annotations[{keys.DRAIN_TIMEOUT}]"
    return DEFAULT_DRAIN_TIMEOUT if value is None else parse_duration(value, field)


def trial_pod(job: Json, role: str) -> Json:
    """A pod like those that mpi-operator makes for this role, for a dry run. It is no member of the gang."""
    metadata, template = job["metadata"], (replica_spec(job, role) or {})["template"]
    given, spec = template.get("metadata") or {}, template["spec"]
    labels = _pod_labels(job, role, given)
    labels.pop(keys.MANAGED, None)
    owner = {name: job[name] for name in ("apiVersion", "kind")} | {"controller": True}
    # A template may mount a volume that mpi-operator adds.
    volumes = spec.get("volumes") or []
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts") or ()}
    added = [{"name": name, "emptyDir": {}} for name in sorted(mounted - {each["name"] for each in volumes})]
    return {
        "metadata": {
            "generateName": f"{metadata['name']}-{role.lower()}-",
            "namespace": metadata["namespace"],
            "labels": labels,
            "annotations": given.get("annotations"),
            "ownerReferences": [owner | {"name": metadata["name"], "uid": metadata["uid"]}],
        },
        "spec": spec | {"volumes": volumes + added},
    }


def _pod_labels(job: Json, role: str, given: Json) -> dict[str, str]:
    return shared_labels(given) | {
        keys.JOB_NAME: job["metadata"]["name"],
        keys.JOB_ROLE: intern(role.lower()),
        keys.OPERATOR_NAME: "mpi-operator",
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
    try:
        member = parse_member(spec, namespace, _pod_labels(job, role, template.get("metadata") or {}))
    except KeyError as error:
        raise InvalidField(
            f"{pod_spec_field(role)}.affinity", f"a requirement lacks {error}; add it"
        ) from error
    return Template(
        member,
        parse_needs(spec, pod_spec_field(role)),
        spec.get("runtimeClassName") or None,
        spec.get("priorityClassName") or None,
        _digest(namespace, role, template),
    )


def parse_job(job: Json) -> Job:
    """A managed job. Raises InvalidField for one that did not come through the webhook."""
    metadata, spec, progress = job["metadata"], job.get("spec") or {}, job.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    run_policy = spec.get("runPolicy") or {}
    launcher, worker = _template(job, "Launcher"), _template(job, "Worker")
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
    return Job(
        namespace=intern(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        queue=intern(labels.get(keys.QUEUE, "")),
        state=State(labels[keys.STATE]),
        status=status,
        launcher=launcher,
        worker=worker,
        replicas=(replica_spec(job, "Worker") or {}).get("replicas") or 0,
        slots=spec.get("slotsPerWorker") or 1,
        priority_class=(run_policy.get("schedulingPolicy") or {}).get("priorityClass")
        or launcher.priority_class
        or (worker.priority_class if worker else None),
        required_topology=annotations.get(keys.REQUIRED_TOPOLOGY),
        drain_timeout=drain_timeout_of(job),
        launcher_is_worker=bool(spec.get("runLauncherAsWorker")),
        launcher_waits=spec.get("launcherCreationPolicy") == "WaitForWorkersReady",
        keeps_pods=run_policy.get("cleanPodPolicy", "None") == "None",
        suspended=bool(run_policy.get("suspend")),
        shown_suspended="Suspended" in true,
        shown_at=parse_time(conditions.get("Suspended", {}).get("lastTransitionTime")),
        finished=bool(progress.get("completionTime")),
        succeeded="Succeeded" in true,
        failure=failure and failure.partition("/")[0][:60],
        deleted=bool(metadata.get("deletionTimestamp")),
        version=int(metadata.get("resourceVersion") or 0),
    )
