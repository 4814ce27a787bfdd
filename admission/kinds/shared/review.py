"""What becomes of a user's write to a job. Pure, and idempotent: the API server may ask twice."""

import time
from dataclasses import replace

import orjson

from admission.kinds.base import JobKind
from admission.kinds.shared import validation
from admission.kinds.shared.edits import PAUSE_FIRST, differs
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.limits import check_limits, check_name
from admission.model.metadata import annotations_of, labels_of, section
from admission.model.reasons import Reason, State
from admission.model.status import Status, render_status
from admission.model.time_used import without_grant

WAITING = "waiting for Tidegate to consider it"
_NO_INTENT = {keys.STATUS, keys.PAUSED, keys.HOLD, keys.USER, keys.DELEGATE, keys.GROUP_RECORD}
_QUEUE_FIELD = f"metadata.labels[{keys.QUEUE}]"


def review(kind: JobKind, new: Json, old: Json | None, default_queue: str | None) -> tuple[Json, list[str]]:
    """The job as it is to be stored, and warnings. Raises InvalidField to refuse it."""
    job: Json = orjson.loads(orjson.dumps(new))
    try:
        return job, _update(kind, job, old) if old else _create(kind, job, default_queue)
    except (TypeError, AttributeError, LookupError):
        validation.check_types(new)  # The API server applies a CRD's schema only after this webhook.
        raise


def as_stored(kind: JobKind, job: Json, status: Status) -> Job:
    """A job under review, read just as the controller will read it."""
    metadata = job["metadata"]
    name = metadata.get("name") or metadata.get("generateName", "")[:58] + "xxxxx"
    marks = {
        "labels": labels_of(job) | {keys.STATE: State.ADMITTED if status.grant else State.QUEUED},
        "annotations": annotations_of(job) | {keys.STATUS: render_status(status)},
    }
    return kind.parse({"spec": job["spec"], "metadata": metadata | marks | {"name": name}})


def paused(job: Job, status: Status) -> Status:
    message = f"paused; to resume, remove the annotation {keys.PAUSED}"
    message = "held by an administrator, who alone can resume it" if job.held else message
    return replace(without_grant(job, status, time.time()), reason=Reason.PAUSED, message=message)


def resumed(status: Status, now: float) -> Status:
    """What admission does to its pods may have been changed meanwhile, so they are measured again."""
    status = replace(status, reason=Reason.PENDING, message=WAITING, queued_at=now, not_before=None)
    return replace(status, measured={}, has_evicted=False)


def _how_to_pause(kind: JobKind) -> str:
    field = ".".join(kind.suspend_path[1:])
    return f'Tidegate decides {field}; to pause the job, set the annotation {keys.PAUSED}: "true"'


def _create(kind: JobKind, job: Json, default_queue: str | None) -> list[str]:
    labels, annotations = section(job, "metadata", "labels"), section(job, "metadata", "annotations")
    seen_before = labels.pop(keys.STATE, None) is not None  # by this webhook, or in a job that was exported
    for own in (keys.MANAGED, keys.MEMBER_OF):
        labels.pop(own, None)
    for own in (keys.STATUS, keys.RELEASED, keys.GROUP_RECORD, keys.NODE, keys.ACCOUNT, keys.HOLD):
        annotations.pop(own, None)
    if default_queue:
        labels[keys.QUEUE] = labels.get(keys.QUEUE) or default_queue
        annotations[keys.DEFAULTED] = default_queue
    if keys.QUEUE not in labels:
        return []

    warnings = [_how_to_pause(kind)] if kind.is_suspended(job) and not seen_before else []
    now = time.time()
    status, notes = _read(kind, job, None, None, Status(message=WAITING, submitted_at=now, queued_at=now))
    _store(kind, job, status)
    return warnings + notes


def _update(kind: JobKind, job: Json, old: Json) -> list[str]:
    if keys.STATE not in labels_of(old):
        _check_unmanaged(job, old)
        return []
    labels, annotations = section(job, "metadata", "labels"), section(job, "metadata", "annotations")
    old_annotations = annotations_of(old)
    # `kubectl replace` drops all that the manifest lacks. That is no wish to resume, or to leave a queue.
    replaced = keys.STATUS not in annotations
    for kept in (keys.DEFAULTED, *([keys.PAUSED, keys.HOLD] if replaced else ())):
        if kept in old_annotations:
            annotations.setdefault(kept, old_annotations[kept])
    if keys.DEFAULTED in old_annotations:
        labels.setdefault(keys.QUEUE, old_annotations[keys.DEFAULTED])
    _check_still_managed(kind, job)
    # A hold is a kind of pause. annotation-policy.yaml says who may set or lift it.
    if keys.HOLD in annotations and keys.HOLD not in old_annotations:
        if annotations[keys.HOLD] != "true":
            raise InvalidField(f"metadata.annotations[{keys.HOLD}]", 'must be "true"; for no hold, remove it')
        annotations[keys.PAUSED] = "true"
    elif annotations.get(keys.PAUSED) != "true":
        annotations.pop(keys.HOLD, None)

    was = kind.parse(old)
    warnings = [_how_to_pause(kind)] if kind.is_suspended(job) != kind.is_suspended(old) else []
    try:
        status, notes = _read(kind, job, old, was, was.status)
    except InvalidField:
        # A write to the scale subresource passes no webhook. What it has broken must not keep a job running.
        pauses = annotations.get(keys.PAUSED) == "true" and old_annotations.get(keys.PAUSED) != "true"
        if not pauses or job["spec"] != old["spec"] or labels != labels_of(old) or _changes_intent(job, old):
            raise
        status, notes = was.status, []
    if was.state is State.ADMITTED:
        _check_edit_while_admitted(job, old, was, status)
    kind.check_edit(job, old, was, status)
    if labels[keys.QUEUE] != was.queue:
        status = replace(status, submitted_at=time.time(), queued_at=time.time(), estimate=None)
    before = {each.pod_set: each.template for each in kind.sections(old)}
    for each in kind.sections(job) if kind.suspend_path else ():
        if differs(each.template, before.get(each.pod_set, {})):
            measured = {name: it for name, it in status.measured.items() if name != each.pod_set}
            status = replace(status, measured=measured, has_evicted=False)
    _store(kind, job, status, was)
    # What was said at submit is not said again at every later write.
    return warnings + (notes if _changes_intent(job, old) else [])


def _read(
    kind: JobKind, job: Json, old: Json | None, was: Job | None, status: Status
) -> tuple[Status, list[str]]:
    # Limits apply only to what is new, so that a job from before one can still be paused.
    if kind.priority_class(job) != kind.priority_class(old or {}):
        check_name(kind.priority_class(job), "spec.runPolicy.schedulingPolicy.priorityClass")
    before = {each.pod_set: each.spec for each in kind.sections(old)} if old else {}
    for each in kind.sections(job):
        if each.spec != before.get(each.pod_set):
            check_limits(each.spec, each.field)
    validation.check_labels(job)
    warnings = validation.check_annotations(job, old)
    status, notes = kind.complete_spec(job, status, was)
    kind.mark(job)
    return status, warnings + notes


def _check_unmanaged(job: Json, old: Json) -> None:
    """A job from before the install, or one that was released, may keep a queue label that does nothing."""
    may_keep = labels_of(old).get(keys.QUEUE) or annotations_of(old).get(keys.RELEASED)
    if keys.STATE in labels_of(job) or (keys.QUEUE in labels_of(job) and not may_keep):
        raise InvalidField(
            _QUEUE_FIELD, "an existing job cannot be opted in; delete it and submit it with the label"
        )


def _check_still_managed(kind: JobKind, job: Json) -> None:
    way_out = "delete it and submit it again, or ask an administrator to run `tidegate release`"
    if keys.RELEASED in annotations_of(job):
        problem = f"needs the verb `release` on {kind.resource.plural}"
        raise InvalidField(
            f"metadata.annotations[{keys.RELEASED}]",
            f"{problem}; ask an administrator to run `tidegate release`",
        )
    if keys.QUEUE not in labels_of(job):
        raise InvalidField(_QUEUE_FIELD, f"an existing job cannot be opted out; {way_out}")


def _check_edit_while_admitted(job: Json, old: Json, was: Job, status: Status) -> None:
    if differs(job, old, "metadata", "labels", keys.QUEUE):
        raise InvalidField(_QUEUE_FIELD, PAUSE_FIRST)
    if was.elastic != (status.declared is not None):
        raise InvalidField(
            f"metadata.annotations[{keys.MIN_NP}]", f"whether the job is elastic {PAUSE_FIRST}"
        )
    if differs(job, old, "metadata", "annotations", keys.REQUIRED_TOPOLOGY):
        raise InvalidField(f"metadata.annotations[{keys.REQUIRED_TOPOLOGY}]", PAUSE_FIRST)


def _changes_intent(job: Json, old: Json) -> bool:
    """Whether a write touches what the warnings at submit were about."""
    names = {*annotations_of(job), *annotations_of(old)} - _NO_INTENT
    ours = (name for name in names if name.startswith("tidegate.io/"))
    edited = any(differs(job, old, "metadata", "annotations", name) for name in ours)
    return edited or differs(job, old, "spec", "runPolicy", "cleanPodPolicy")


def _store(kind: JobKind, job: Json, status: Status, was: Job | None = None) -> None:
    """Pausing and resuming happen here, in the user's own write, so they need no controller."""
    annotations = job["metadata"]["annotations"]
    state, suspended = (was.state, was.suspended) if was else (State.QUEUED, True)
    pauses = annotations.get(keys.PAUSED) == "true"
    out_of_time = status.reason is Reason.TIME_LIMIT  # The controller lifts that pause.
    if pauses and state is not State.FINISHED:
        read = replace(was or as_stored(kind, job, status), held=keys.HOLD in annotations)
        state, status = State.PAUSED, paused(read, status)
    elif not (pauses or out_of_time) and state is State.PAUSED:
        state, status = State.QUEUED, resumed(status, time.time())
    job["metadata"]["labels"][keys.STATE] = state.value
    annotations[keys.STATUS] = render_status(status)
    if kind.suspend_path:
        *parents, last = kind.suspend_path
        section(job, *parents)[last] = suspended if state is State.FINISHED else state is not State.ADMITTED
