"""What becomes of a user's write to an MPIJob. Pure, and idempotent: the API server may ask twice."""

import time
from dataclasses import replace

import orjson

from admission.kinds.mpijob import edits, validation
from admission.kinds.mpijob.parse import parse_job, pod_spec_field, replica_spec
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.reasons import Reason, State
from admission.model.status import Status, render_status
from admission.runtimes.horovod.ranges import COMMAND, read_range

_WAITING = "waiting for Tidegate to consider it"
_HOW_TO_PAUSE = (
    f'Tidegate decides runPolicy.suspend; to pause the job, set the annotation {keys.PAUSED}: "true"'
)


def review_job(new: Json, old: Json | None, default_queue: str | None) -> tuple[Json, list[str]]:
    job: Json = orjson.loads(orjson.dumps(new))
    try:
        return job, _update(job, old) if old else _create(job, default_queue)
    except (TypeError, AttributeError, LookupError):
        validation.check_types(new)  # The API server applies the CRD's schema only after this webhook.
        raise


def _section(parent: Json, *path: str) -> Json:
    for name in path:
        parent[name] = parent.get(name) or {}
        parent = parent[name]
    return parent


def _create(job: Json, default_queue: str | None) -> list[str]:
    labels, annotations = _section(job, "metadata", "labels"), _section(job, "metadata", "annotations")
    seen_before = labels.pop(keys.STATE, None) is not None  # by this webhook, or in a job that was exported
    for own in (keys.STATUS, keys.RELEASED):
        annotations.pop(own, None)
    if default_queue:
        labels[keys.QUEUE] = labels.get(keys.QUEUE) or default_queue
        annotations[keys.DEFAULTED] = default_queue
    if keys.QUEUE not in labels:
        return []

    warnings = [_HOW_TO_PAUSE] if _suspend(job) and not seen_before else []
    validation.check_templates(job, None)
    now = time.time()
    status, notes = _read_spec(job, Status(message=_WAITING, submitted_at=now, queued_at=now))
    _store(job, State.QUEUED, status)
    return warnings + notes


def _update(job: Json, old: Json) -> list[str]:
    old_labels, old_annotations = (old["metadata"].get(name) or {} for name in ("labels", "annotations"))
    if keys.STATE not in old_labels:
        edits.check_unmanaged(job, old)
        return []
    labels, annotations = _section(job, "metadata", "labels"), _section(job, "metadata", "annotations")
    # `kubectl replace` drops all that the manifest lacks. That is no wish to resume, or to leave a queue.
    replaced = keys.STATUS not in annotations
    for kept in (keys.DEFAULTED, *([keys.PAUSED] if replaced else ())):
        if kept in old_annotations:
            annotations.setdefault(kept, old_annotations[kept])
    if keys.DEFAULTED in old_annotations:
        labels.setdefault(keys.QUEUE, old_annotations[keys.DEFAULTED])
    edits.check_still_managed(job)

    was = parse_job(old)
    validation.check_templates(job, old)
    warnings = [_HOW_TO_PAUSE] if _suspend(job) != was.suspended else []
    status, notes = _read_spec(job, was.status, was.replicas)
    edits.check_edit(job, old, was, status)
    if labels[keys.QUEUE] != was.queue:
        status = replace(status, submitted_at=time.time(), queued_at=time.time())
    if edits.changed(job, old, "Worker", "template"):
        measured = {name: each for name, each in status.measured.items() if name != "worker"}
        status = replace(status, measured=measured, has_evicted=False)
    _store(job, was.state, status, was.suspended)
    # What was said at submit is not said again at every later write.
    return warnings + (notes if edits.changes_intent(job, old) else [])


def _suspend(job: Json) -> bool:
    return bool(((job.get("spec") or {}).get("runPolicy") or {}).get("suspend"))


def _read_spec(job: Json, status: Status, replicas: int | None = None) -> tuple[Status, list[str]]:
    """Validates the job, completes its spec, and enters its elastic range in the status."""
    warnings = validation.check_spec(job)
    run_policy = _section(job, "spec", "runPolicy")
    if run_policy.setdefault("cleanPodPolicy", "Running") == "None":
        warnings.append("cleanPodPolicy None keeps a finished job's GPUs until it is deleted; write Running")
    launcher, worker = replica_spec(job, "Launcher") or {}, replica_spec(job, "Worker")
    for replica in filter(None, (launcher, worker)):
        _section(replica, "template", "metadata", "labels")[keys.MANAGED] = "true"

    slots = job["spec"].get("slotsPerWorker") or 1
    submitted = status.submitted_replicas if status.declared else (worker or {}).get("replicas")
    try:
        declared, notes = read_range(
            job["metadata"]["annotations"], launcher["template"]["spec"], slots, submitted
        )
    except InvalidField as error:
        if error.field != COMMAND:
            raise
        raise InvalidField(f"{pod_spec_field('Launcher')}.{COMMAND}", error.problem) from error
    if declared and worker:
        worker["replicas"] = (status.declared and replicas) or submitted or -(-declared.min_np // slots)
    status = replace(
        status,
        declared=(declared.min_np, declared.max_np) if declared else None,
        submitted_replicas=submitted if declared else None,
    )
    return status, warnings + notes + validation.check_size(job, status)


def _store(job: Json, state: State, status: Status, suspended: bool = True) -> None:
    """Pausing and resuming happen here, in the user's own write, so they need no controller."""
    annotations = job["metadata"]["annotations"]
    paused = annotations.get(keys.PAUSED) == "true"
    if paused and state in (State.QUEUED, State.ADMITTED):
        message = f"paused; to resume, remove the annotation {keys.PAUSED}"
        state, status = State.PAUSED, replace(status, reason=Reason.PAUSED, message=message, grant=None)
    elif not paused and state is State.PAUSED:
        state = State.QUEUED
        status = replace(
            status, reason=Reason.PENDING, message=_WAITING, queued_at=time.time(), not_before=None
        )
        # What admission does to its pods may have been changed meanwhile.
        status = replace(status, measured={}, has_evicted=False)
    job["metadata"]["labels"][keys.STATE] = state.value
    annotations[keys.STATUS] = render_status(status)
    job["spec"]["runPolicy"]["suspend"] = (
        suspended if state is State.FINISHED else state is not State.ADMITTED
    )
