"""Refuses, at submit, a job that would otherwise be accepted and never start."""

import re

from admission.kinds.mpijob.parse import (
    MAX_HOSTNAME,
    ROLES,
    parse_job,
    pod_spec_field,
    priority_class_of,
    replica_spec,
)
from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import MAX_WORKERS, drain_timeout_of
from admission.model.keys import Json
from admission.model.limits import check_limits, check_name
from admission.model.quantities import ONE, parse_amounts
from admission.model.reasons import State
from admission.model.status import Status, render_status

OPERATOR = "kubeflow.org/mpi-operator"
_DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_LABEL_KEY = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)
_ANNOTATIONS = {keys.MIN_NP, keys.MAX_NP, keys.DRAIN_TIMEOUT, keys.PAUSED, keys.REQUIRED_TOPOLOGY}
_CHOICES = {
    "cleanPodPolicy": ("Running", "All", "None"),
    "restartPolicy": ("Never", "OnFailure"),
    "mpiImplementation": ("OpenMPI", "Intel", "MPICH"),
}


def check_spec(job: Json) -> list[str]:
    """Raises InvalidField, or returns warnings."""
    spec = job.get("spec") or {}
    run_policy = spec.get("runPolicy") or {}
    _check_ownership(job["metadata"]["labels"], run_policy)
    _check_count(spec, "spec", "slotsPerWorker", 0)
    _check_choice(spec, "spec", "mpiImplementation")
    _check_choice(run_policy, "spec.runPolicy", "cleanPodPolicy")
    for name in ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"):
        _check_count(run_policy, "spec.runPolicy", name, 0)
    for role in spec.get("mpiReplicaSpecs") or ():
        if role not in ROLES:
            raise InvalidField(
                "spec.mpiReplicaSpecs", f"mpi-operator ignores {quoted(role)}; write Launcher or Worker"
            )
    if (launcher := replica_spec(job, "Launcher")) is None:
        raise InvalidField(
            "spec.mpiReplicaSpecs.Launcher", "is missing; add the pod that runs mpirun or horovodrun"
        )
    if launcher.get("replicas", 1) != 1:
        raise InvalidField(
            "spec.mpiReplicaSpecs.Launcher.replicas", "mpi-operator runs one launcher; write 1"
        )
    for role in reversed(ROLES):
        if (replica := replica_spec(job, role)) is not None:
            _check_replica(replica, role)
    return _check_annotations(job)


def check_templates(job: Json, old: Json | None) -> None:
    """Only what is new, so that a job from before a limit can still be paused."""
    if priority_class_of(job) != priority_class_of(old or {}):
        check_name(priority_class_of(job), "spec.runPolicy.schedulingPolicy.priorityClass")
    for role in ROLES:
        spec, was = (
            ((replica_spec(each, role) or {}).get("template") or {}).get("spec") for each in (job, old or {})
        )
        if spec and spec != was:
            check_limits(spec, pod_spec_field(role))


def _check_ownership(labels: Json, run_policy: Json) -> None:
    if not labels[keys.QUEUE]:
        raise InvalidField(f"metadata.labels[{keys.QUEUE}]", "is empty; write the name of a QueuePolicy")
    ours = (
        f"Tidegate's queue {labels[keys.QUEUE]} (by the label {keys.QUEUE} or the namespace's default queue)"
    )
    if keys.KUEUE_QUEUE in labels:
        fix = "remove this label; to use Kueue's quota, name a QueuePolicy that has spec.kueue"
        raise InvalidField(f"metadata.labels[{keys.KUEUE_QUEUE}]", f"the job is also in {ours}; {fix}")
    if run_policy.get("managedBy", OPERATOR) != OPERATOR:
        raise InvalidField(
            "spec.runPolicy.managedBy", f"names another controller, but the job is in {ours}; remove it"
        )


def _check_count(parent: Json, field: str, name: str, least: int) -> None:
    value = parent.get(name)
    if value is not None and (type(value) is not int or value < least):
        raise InvalidField(f"{field}.{name}", f"is {quoted(value)}; write a whole number of at least {least}")


def _check_choice(parent: Json, field: str, name: str) -> None:
    if name in parent and parent[name] not in _CHOICES[name]:
        raise InvalidField(
            f"{field}.{name}", f"is {quoted(parent[name])}; write {' or '.join(_CHOICES[name])}"
        )


def _check_replica(replica: Json, role: str) -> None:
    field, spec = pod_spec_field(role), (replica.get("template") or {}).get("spec") or {}
    _check_count(replica, f"spec.mpiReplicaSpecs.{role}", "replicas", 1)
    if replica.get("restartPolicy"):
        _check_choice(replica, f"spec.mpiReplicaSpecs.{role}", "restartPolicy")
    if not spec.get("containers"):
        raise InvalidField(f"{field}.containers", "is empty; add a container")
    if spec.get("nodeName"):
        raise InvalidField(
            f"{field}.nodeName", f"bypasses admission; use a nodeSelector on {keys.HOSTNAME} instead"
        )
    for kind in ("containers", "initContainers"):
        for i, container in enumerate(spec.get(kind) or ()):
            if not container.get("image"):
                raise InvalidField(f"{field}.{kind}[{i}].image", "is missing; name the image to run")
            _check_resources(container.get("resources") or {}, f"{field}.{kind}[{i}].resources")


def _check_resources(resources: Json, field: str) -> None:
    """The API server's rules for a pod, which it does not apply to a template inside an MPIJob."""
    limits, requests = (
        parse_amounts(resources.get(kind), f"{field}.{kind}") for kind in ("limits", "requests")
    )
    for name, amount in (limits | requests).items():
        where = f"{field}.{'requests' if name in requests else 'limits'}[{name}]"
        device = "/" in name and "kubernetes.io/" not in name
        if device and amount % ONE:
            raise InvalidField(where, "is a fraction, and devices cannot be split; write a whole number")
        if (device or name.startswith("hugepages-")) and limits.get(name) != amount:
            raise InvalidField(
                where, "must equal its limit; give it under limits alone, or the same under both"
            )
        if amount > limits.get(name, amount):
            raise InvalidField(where, "is above its limit; lower the request or raise the limit")


def _check_annotations(job: Json) -> list[str]:
    annotations = job["metadata"]["annotations"]
    drain_timeout_of(job)
    if annotations.get(keys.PAUSED, "true") not in ("true", "false"):
        problem = f'is {quoted(annotations[keys.PAUSED])}; write "true" or "false"'
        raise InvalidField(f"metadata.annotations[{keys.PAUSED}]", problem)
    if not _LABEL_KEY.fullmatch(label := annotations.get(keys.REQUIRED_TOPOLOGY, "unset")):
        problem = f"{quoted(label)} is not a label's key; write one from the pool's topology"
        raise InvalidField(f"metadata.annotations[{keys.REQUIRED_TOPOLOGY}]", problem)
    known = _ANNOTATIONS | {keys.STATUS, keys.DEFAULTED}
    return [
        f"the annotation {name if _LABEL_KEY.fullmatch(name) else quoted(name)} means nothing to Tidegate; "
        f"it reads {', '.join(sorted(_ANNOTATIONS))}"
        for name in annotations
        if name.startswith("tidegate.io/") and name not in known
    ]


def check_size(job: Json, status: Status) -> list[str]:
    """The checks that need the elastic range. They read the job just as the controller will."""
    metadata, field = job["metadata"], "spec.mpiReplicaSpecs.Worker.replicas"
    name = metadata.get("name") or metadata.get("generateName", "")[:58] + "xxxxx"
    state = State.ADMITTED if status.grant else State.QUEUED
    marks = {"labels": {keys.STATE: state}, "annotations": {keys.STATUS: render_status(status)}}
    parsed = parse_job({"spec": job["spec"], "metadata": metadata | marks | {"name": name}})
    has_workers = replica_spec(job, "Worker") is not None
    if parsed.elastic and not has_workers:
        raise InvalidField(
            "spec.mpiReplicaSpecs.Worker", "is missing, and an elastic job needs workers; add it"
        )
    if parsed.elastic and job["spec"].get("runLauncherAsWorker"):
        problem = "would restart a surviving worker at every shrink of an elastic job; remove it"
        raise InvalidField("spec.runLauncherAsWorker", problem)
    if has_workers and not parsed.replicas:
        raise InvalidField(field, "is missing, and the job has no elastic range; write the number of workers")

    most = status.declared[1] // parsed.procs_per_worker if status.declared else 0
    if max(most, parsed.replicas) > MAX_WORKERS:
        field = f"metadata.annotations[{keys.MAX_NP}]" if most > MAX_WORKERS else field
        raise InvalidField(
            field, f"asks for {max(most, parsed.replicas)} workers; the limit is {MAX_WORKERS}"
        )
    longest = f"{name}-worker-{max(parsed.max_workers, parsed.replicas, 1) - 1}"
    if len(longest) > MAX_HOSTNAME:
        problem = f"makes the host name {longest} longer than {MAX_HOSTNAME} characters; shorten it"
        raise InvalidField("metadata.name", f"{problem} by {len(longest) - MAX_HOSTNAME}")
    if not _DNS_LABEL.fullmatch(name):
        raise InvalidField(
            "metadata.name", "must make a host name; start with a letter, and use only a-z, 0-9 and -"
        )
    if parsed.min_workers > parsed.max_workers:
        problem = f"a launcher can be told of at most {parsed.max_workers} workers; lower the minimum"
        raise InvalidField(f"metadata.annotations[{keys.MIN_NP}]", problem)
    if most > parsed.max_workers:
        return [f"the job will grow to at most {parsed.max_workers} workers, all that its host list can hold"]
    return []


_LISTS = {
    "containers", "initContainers", "ports", "tolerations", "volumes", "env", "command", "args", "namespaces",
    "nodeSelectorTerms", "matchExpressions", "matchFields", "values", "topologySpreadConstraints",
}  # fmt: skip
_MAPS = {
    "spec", "runPolicy", "schedulingPolicy", "mpiReplicaSpecs", "Launcher", "Worker", "template", "metadata",
    "labels", "resources", "limits", "requests", "overhead", "nodeSelector", "affinity", "nodeAffinity",
    "podAffinity", "podAntiAffinity", "labelSelector", "matchLabels",
}  # fmt: skip
_TEXT_MAPS = {"labels", "nodeSelector", "matchLabels"}


def check_types(job: Json) -> None:
    """Names a value of the wrong type, in a job that could not be read."""

    def visit(value: object, name: str, field: str) -> None:
        if (name in _LISTS and not isinstance(value, list)) or (
            name in _MAPS and not isinstance(value, dict)
        ):
            raise InvalidField(field, f"is {quoted(value)}; write a {'list' if name in _LISTS else 'map'}")
        if isinstance(value, list):
            for i, item in enumerate(value):
                visit(item, "", f"{field}[{i}]")
        elif isinstance(value, dict):
            for key, item in value.items():
                if name not in _TEXT_MAPS:
                    visit(item, key, f"{field}.{key}")
                elif not isinstance(item, str):
                    raise InvalidField(f"{field}[{key}]", f"is {quoted(item)}; write it in quotes")

    visit(job.get("spec"), "spec", "spec")
    raise InvalidField("spec", "has a value of the wrong type; see `kubectl explain mpijob.spec --recursive`")
