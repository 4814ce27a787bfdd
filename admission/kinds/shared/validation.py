"""Refuses, at submit, a job that would otherwise be accepted and never start."""

import re
from collections.abc import Sequence

from admission.kinds.shared.templates import Section
from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import MAX_POD_SETS, MAX_WORKERS, Job, drain_timeout_of
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.quantities import ONE, parse_amounts
from admission.model.timing import check_timing, parse_flag

_LABEL_KEY = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)
_ANNOTATIONS = {
    *(keys.MIN_NP, keys.MAX_NP, keys.DRAIN_TIMEOUT, keys.PAUSED, keys.REQUIRED_TOPOLOGY),
    *(keys.TIME_LIMIT, keys.NOTICE_SIGNAL, keys.RESTARTABLE),
}
_KNOWN = {
    keys.STATUS,
    keys.DEFAULTED,
    keys.USER,
    keys.DELEGATE,
    keys.HOLD,
    keys.POD_GROUP_SIZE,
    keys.POD_SET,
    keys.GROUP_RECORD,
    keys.NODE,
    keys.ACCOUNT,
    keys.OWN_GRACE,
}


def _ours(job: Json) -> str:
    queue = labels_of(job)[keys.QUEUE]
    return f"Tidegate's queue {queue} (by the label {keys.QUEUE} or the namespace's default queue)"


def check_labels(job: Json) -> None:
    if not labels_of(job)[keys.QUEUE]:
        raise InvalidField(f"metadata.labels[{keys.QUEUE}]", "is empty; write the name of a QueuePolicy")
    if keys.KUEUE_QUEUE in labels_of(job):
        fix = "remove this label; to use Kueue's quota, name a QueuePolicy that has spec.kueue"
        raise InvalidField(f"metadata.labels[{keys.KUEUE_QUEUE}]", f"the job is also in {_ours(job)}; {fix}")


def check_manager(job: Json, parent: Json, field: str, usual: str) -> None:
    if (parent.get("managedBy") or usual) != usual:
        problem = f"names another controller, but the job is in {_ours(job)}; remove it"
        raise InvalidField(f"{field}.managedBy", problem)


def check_count(parent: Json, field: str, name: str, least: int) -> None:
    value = parent.get(name)
    if value is not None and (type(value) is not int or value < least):
        raise InvalidField(f"{field}.{name}", f"is {quoted(value)}; write a whole number of at least {least}")


def check_choice(parent: Json, field: str, name: str, choices: Sequence[str]) -> None:
    if name in parent and parent[name] not in choices:
        raise InvalidField(f"{field}.{name}", f"is {quoted(parent[name])}; write {' or '.join(choices)}")


def check_size(job: Job, field: str) -> None:
    """`field` is the one that gives its size."""
    most = job.status.declared[1] // job.procs_per_worker if job.status.declared else 0
    if max(most, job.min_pods) > MAX_WORKERS:
        raise InvalidField(field, f"asks for {max(most, job.min_pods)} pods; the limit is {MAX_WORKERS}")
    if len(job.pod_sets) > MAX_POD_SETS:
        raise InvalidField(field, f"makes {len(job.pod_sets)} sets of pods; the limit is {MAX_POD_SETS}")


def check_pod_spec(section: Section) -> None:
    field, spec = section.field, section.spec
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
            check_resources(container.get("resources") or {}, f"{field}.{kind}[{i}].resources")


def check_resources(resources: Json, field: str) -> None:
    """The API server's rules for a pod, which it does not apply to a template inside a custom resource."""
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


def check_annotations(job: Json, old: Json | None) -> list[str]:
    annotations = annotations_of(job)
    drain_timeout_of(job)
    check_timing(job, old)
    parse_flag(annotations.get(keys.PAUSED, "true"), f"metadata.annotations[{keys.PAUSED}]")
    if not _LABEL_KEY.fullmatch(label := annotations.get(keys.REQUIRED_TOPOLOGY, "unset")):
        problem = f"{quoted(label)} is not a label's key; write one from the pool's topology"
        raise InvalidField(f"metadata.annotations[{keys.REQUIRED_TOPOLOGY}]", problem)
    return [
        f"the annotation {name if _LABEL_KEY.fullmatch(name) else quoted(name)} means nothing to Tidegate; "
        f"after tidegate.io/ it reads {', '.join(sorted(each.partition('/')[2] for each in _ANNOTATIONS))}"
        for name in annotations
        if name.startswith("tidegate.io/") and name not in _ANNOTATIONS | _KNOWN
        if not name.startswith(keys.POD_FILE)
    ]


_LISTS = {
    "containers", "initContainers", "ports", "tolerations", "volumes", "env", "command", "args", "namespaces",
    "nodeSelectorTerms", "matchExpressions", "matchFields", "values", "topologySpreadConstraints",
    "replicatedJobs", "dependsOn", "runtimePatches",
}  # fmt: skip
_MAPS = {
    "spec", "runPolicy", "schedulingPolicy", "mpiReplicaSpecs", "Launcher", "Worker", "template", "metadata",
    "labels", "resources", "limits", "requests", "overhead", "nodeSelector", "affinity", "nodeAffinity",
    "podAffinity", "podAntiAffinity", "labelSelector", "matchLabels", "pytorchReplicaSpecs", "Master",
    "elasticPolicy",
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
    see = f"kubectl explain {str(job.get('kind')).lower()}.spec --recursive"
    raise InvalidField("spec", f"has a value of the wrong type; see `{see}`")
