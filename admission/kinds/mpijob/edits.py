"""Which edits of an existing MPIJob are refused, because they would be ignored or break its accounts."""

from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.quantities import parse_amounts
from admission.model.reasons import State
from admission.model.status import Status

_QUEUE_FIELD = f"metadata.labels[{keys.QUEUE}]"
_PAUSE_FIRST = "cannot change while the job is admitted; pause the job, edit it, and resume it"
_FIXED_AT_CREATION = "cannot change, because mpi-operator would ignore it; delete the job and submit it again"


def _at(job: Json, *path: str) -> object:
    value: object = job
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _meaning(value: object, name: str = "") -> object:
    """A value without what clients add or respell in passing: empty fields, and the form of quantities."""
    if isinstance(value, list):
        return [_meaning(item) for item in value] or None
    if not isinstance(value, dict):
        return value
    if name in ("requests", "limits"):
        return parse_amounts(value, name) or None
    return {key: meant for key, item in value.items() if (meant := _meaning(item, key)) is not None} or None


def _differs(job: Json, old: Json, *path: str) -> bool:
    new_value, old_value = _at(job, *path), _at(old, *path)
    return new_value != old_value and _meaning(new_value) != _meaning(old_value)


def changed(job: Json, old: Json, role: str, *path: str) -> bool:
    return _differs(job, old, "spec", "mpiReplicaSpecs", role, *path)


def changes_intent(job: Json, old: Json) -> bool:
    """Whether a write touches what the warnings at submit were about."""
    names = {*job["metadata"]["annotations"], *(old["metadata"].get("annotations") or ())}
    ours = (name for name in names - {keys.STATUS, keys.PAUSED} if name.startswith("tidegate.io/"))
    edited = any(_differs(job, old, "metadata", "annotations", name) for name in ours)
    return edited or _differs(job, old, "spec", "runPolicy", "cleanPodPolicy")


def check_unmanaged(job: Json, old: Json) -> None:
    """A job from before the install, or one that was released, may keep a queue label that does nothing."""
    may_keep = _at(old, "metadata", "labels", keys.QUEUE) or _at(
        old, "metadata", "annotations", keys.RELEASED
    )
    labels = job["metadata"].get("labels") or {}
    if keys.STATE in labels or (keys.QUEUE in labels and not may_keep):
        raise InvalidField(
            _QUEUE_FIELD, "an existing job cannot be opted in; delete it and submit it with the label"
        )


def check_still_managed(job: Json) -> None:
    way_out = "delete it and submit it again, or ask an administrator to run `tidegate release`"
    if keys.RELEASED in job["metadata"]["annotations"]:
        problem = "needs the verb `release` on mpijobs; ask an administrator to run `tidegate release`"
        raise InvalidField(f"metadata.annotations[{keys.RELEASED}]", problem)
    if keys.QUEUE not in job["metadata"]["labels"]:
        raise InvalidField(_QUEUE_FIELD, f"an existing job cannot be opted out; {way_out}")


def check_edit(job: Json, old: Json, was: Job, status: Status) -> None:
    launcher = ("spec", "mpiReplicaSpecs", "Launcher")
    for path in (
        (*launcher, "template", "spec"),
        ("spec", "runPolicy", "backoffLimit"),
        ("spec", "runPolicy", "activeDeadlineSeconds"),
    ):
        if _differs(job, old, *path):
            raise InvalidField(".".join(path), _FIXED_AT_CREATION)
    if was.state is not State.ADMITTED:
        return
    if _differs(job, old, "metadata", "labels", keys.QUEUE):
        raise InvalidField(_QUEUE_FIELD, _PAUSE_FIRST)
    if was.elastic != (status.declared is not None):
        raise InvalidField(
            f"metadata.annotations[{keys.MIN_NP}]", f"whether the job is elastic {_PAUSE_FIRST}"
        )
    if _differs(job, old, "metadata", "annotations", keys.REQUIRED_TOPOLOGY):
        raise InvalidField(f"metadata.annotations[{keys.REQUIRED_TOPOLOGY}]", _PAUSE_FIRST)
    for name in ("template", "replicas"):
        if changed(job, old, "Worker", name):
            raise InvalidField(f"spec.mpiReplicaSpecs.Worker.{name}", _PAUSE_FIRST)
    for name, default in (("slotsPerWorker", 1), ("runLauncherAsWorker", False)):
        if job["spec"].get(name, default) != old["spec"].get(name, default):
            raise InvalidField(f"spec.{name}", _PAUSE_FIRST)
