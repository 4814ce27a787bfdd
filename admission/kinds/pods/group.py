"""A pod group: plain pods that carry one name and one size, and are one gang.

A group has no object of its own, and any of its pods may be deleted. So each carries the group's state and
status, and a record with a revision. The highest revision is the truth, and the controller copies it to the
pods that are behind. The group is paused while any of its pods has the annotation. To stop a group,
Tidegate deletes them all, and only the controller's memory hands the state on to their successors.

Pods with the same demands are one pod set. The record fixes the sets at admission, so that a pod which has
been lost is still known. A StatefulSet may make each pod only when the last is ready, so its group is
planned from its first pod.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from admission.cluster.resources import PODS, Resource
from admission.kinds.base import Part
from admission.kinds.pods.single import PlainPod, digest_of, placement_of
from admission.kinds.shared.marks import first_priority_class, job_key
from admission.kinds.shared.review import paused, resumed
from admission.model import keys
from admission.model.claims import NO_CLAIMS
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import MAX_POD_SETS, MAX_WORKERS, NO_TEMPLATE, Job, PodSet, Template
from admission.model.keys import JobKey, Json
from admission.model.metadata import annotations_of, labels_of, owner_of, section
from admission.model.needs import effective_requests
from admission.model.patches import JobUpdate
from admission.model.pods import ANY_OWNER, Member, Role
from admission.model.reasons import Reason, State
from admission.model.status import Status, render_status
from admission.model.timing import Timing
from admission.model.words import listed

POD_INDEX = "apps.kubernetes.io/pod-index"
_STATEFUL = "pod-"  # starts the name of a StatefulSet's pod set. One with its own claims ends in /INDEX.
KEEPERS = 3  # the pods that are told of every change. The others hear only of a new state, reason or start.

Sets = tuple[tuple[str, int, int], ...]  # each one's name, size and successes


class Record(NamedTuple):
    revision: int = 0
    uid: str = ""  # the group's, which is that of its first pod
    sets: Sets = ()  # while admitted

    @classmethod
    def parse(cls, text: str | None) -> "Record":
        try:
            stored = orjson.loads(text or "")
            sets = tuple((str(name), int(size), int(done)) for name, size, done in stored["sets"])
            return cls(int(stored["revision"]), str(stored["uid"]), sets)
        except (ValueError, LookupError, TypeError):
            return cls()

    def render(self) -> str:
        return orjson.dumps(self._asdict()).decode()


class _Pod(NamedTuple):
    alone: Job  # as if it were a gang of one
    pod_set: str
    size: int
    record: Record
    pauses: bool
    placed: bool
    owner: str  # its controller's UID

    @property
    def live(self) -> bool:
        return not (self.alone.finished or self.alone.deleted)


class _Source(NamedTuple):
    record: Record  # as it should be stored now
    pods: tuple[tuple[str, str, bool], ...]  # name, UID, and whether it is behind; the first is the subject
    owner: str
    spreads_pause: bool  # to all its pods: they are about to be deleted, or succeed those that were


class PodGroup(PlainPod):
    name = title = "PodGroup"
    name_label = keys.POD_GROUP
    has_parts = True

    def role_of(self, pod_metadata: Json) -> Role | None:
        labels, annotations = pod_metadata["labels"], pod_metadata.get("annotations") or {}
        if not (name := labels.get(keys.POD_GROUP)):
            return None
        index = labels.get(POD_INDEX, "")
        member = Member(annotations.get(keys.POD_SET, ""), (int(index) if index.isdecimal() else 0,))
        return Role(job_key(pod_metadata["namespace"], name, self.name), member=member, owner=ANY_OWNER)

    def part_of(self, resource: Resource, item: Json) -> Part | None:
        role, annotations = self.role_of(item["metadata"]), annotations_of(item)
        if resource is not PODS or not (role and role.member) or keys.STATE not in labels_of(item):
            return None
        record = Record.parse(annotations.get(keys.GROUP_RECORD))
        pauses, owner = annotations.get(keys.PAUSED) == "true", owner_of(item["metadata"]).get("uid", "")
        placed = keys.NODE in annotations
        return Part(
            role.job, _Pod(self.parse(item), role.member.pod_set, _size(item), record, pauses, placed, owner)
        )

    def assemble(self, key: JobKey, job: Job | None, parts: Mapping[tuple[Resource, str], Any]) -> Job | None:
        if not parts:
            return None
        pods = _present_run(
            sorted(parts.values(), key=lambda pod: (pod.alone.status.submitted_at, pod.alone.name))
        )
        live, top = [pod for pod in pods if pod.live], max(pods, key=lambda pod: pod.record.revision)
        inherits = job is not None and _succeeds(top, job)
        if job and inherits:
            top = top._replace(alone=job, record=_source_of(job).record)
        state, status = top.alone.state, top.alone.status
        held = any(pod.alone.held for pod in (top, *live))
        if state is not State.FINISHED and any(pod.pauses for pod in live):
            state, status = State.PAUSED, paused(replace(top.alone, held=held), status)
        elif status.reason is Reason.PAUSED and live and not inherits:
            state, status = State.QUEUED, resumed(status, status.queued_at)
        sets = _with_successes(top.record.sets, pods) if status.grant else _planned(top.size, pods)
        record = Record(top.record.revision, top.record.uid or pods[0].alone.uid, sets)
        pod_sets, successes = _pod_sets(sets, live), sum(done for _, _, done in sets)
        ended = [pod for pod in pods if pod.alone.finished and not pod.alone.deleted]
        present, truth = [*live, *ended], _shown(state, status)
        behind = {it.alone.name for it in present if _shown(it.alone.state, it.alone.status) != truth}
        behind.update(it.alone.name for it in present[: KEEPERS * inherits])
        return replace(
            (live or pods)[0].alone,
            key=key,
            uid=record.uid,
            user=pods[0].alone.user,
            state=state,
            status=status,
            pod_sets=pod_sets,
            replicas=pod_sets[0].min,
            priority_class=first_priority_class(pod_sets),
            timing=_timing(live or pods),
            blocker=_blocker(live, top.size, sum(each.min for each in pod_sets) + successes, len(pod_sets)),
            held=held,
            suspended=status.grant is None,
            shown_suspended=status.grant is None,
            finished=bool(ended) and not live,
            succeeded=not live and successes >= top.size,
            deleted=not present,
            stale=bool(behind),
            source=_Source(
                record,
                tuple((pod.alone.name, pod.alone.uid, pod.alone.name in behind) for pod in present or pods),
                top.owner,
                inherits or any(pod.placed for pod in live),
            ),
            version=max(pod.alone.version for pod in pods),
        )

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        _size(job)
        if not labels_of(job).get(keys.POD_GROUP):
            raise InvalidField(f"metadata.labels[{keys.POD_GROUP}]", "is empty; write the group's name")
        if was is None:
            section(job, "metadata", "annotations")[keys.POD_SET] = _pod_set_of(job)
        return super().complete_spec(job, status, was)

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        super().check_edit(job, old, was, status)
        record = Record.parse(annotations_of(old).get(keys.GROUP_RECORD))
        if annotations_of(job).get(keys.PAUSED) != annotations_of(old).get(keys.PAUSED):
            annotations_of(job)[keys.GROUP_RECORD] = record._replace(revision=record.revision + 1).render()

    def patches(self, job: Job, update: JobUpdate) -> dict[str, Json]:
        """No version is required: only the controller writes a status, and a pause is not read from it."""
        record, pods, _, spreads_pause = _source_of(job)
        if news := (update.state, update.status) != (job.state, job.status):
            record = record._replace(revision=record.revision + 1)
        record = record if update.status.grant or job.status.grant else record._replace(sets=())
        pause = {keys.PAUSED: "true"} if spreads_pause and update.status.reason is Reason.PAUSED else {}
        pause |= {keys.HOLD: "true"} if pause and job.held else {}
        marks = {
            "labels": {keys.STATE: update.state.value},
            "annotations": {keys.STATUS: render_status(update.status), keys.GROUP_RECORD: record.render()}
            | pause,
        }
        to_all = pause or _shown(update.state, update.status) != _shown(job.state, job.status)
        told = (pod for n, pod in enumerate(pods) if to_all or pod[2] or (news and n < KEEPERS))
        return {name: {"metadata": marks | {"uid": uid}} for name, uid, _ in told}

    def subject(self, job: Job) -> Json:
        name, uid, _ = _source_of(job).pods[0]
        return super().subject(job) | {"name": name, "uid": uid}


def _source_of(job: Job) -> _Source:
    assert isinstance(job.source, _Source)
    return job.source


def _succeeds(top: _Pod, last: Job) -> bool:
    """Whether the pods that knew the group's state have gone, and only laggards or successors are left."""
    if top.record.uid == last.uid:
        return top.record.revision < _source_of(last).record.revision
    stopped = last.state in (State.QUEUED, State.PAUSED) and last.status.starts > 0
    return stopped and not top.record.revision and top.owner == _source_of(last).owner != ""


def _timing(pods: list[_Pod]) -> Timing:
    """The longest limit counts, so that it can be raised on any one pod."""
    timings = [pod.alone.timing for pod in pods]
    deadlines = [each.active_deadline for each in timings]
    return timings[0]._replace(
        time_limit=max(filter(None, (each.time_limit for each in timings)), default=None),
        active_deadline=max(filter(None, deadlines)) if all(deadlines) else None,
        notice=any(each.notice for each in timings),
    )


def _shown(state: State, status: Status) -> tuple[object, ...]:
    return state, status.reason, status.starts


def _size(pod: Json) -> int:
    text = annotations_of(pod).get(keys.POD_GROUP_SIZE)
    if text is None or not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_WORKERS):
        problem = "is missing" if text is None else f"is {quoted(text)}"
        fix = f"write the number of pods in the group, from 1 to {MAX_WORKERS}"
        raise InvalidField(f"metadata.annotations[{keys.POD_GROUP_SIZE}]", f"{problem}; {fix}")
    return int(text)


def _pod_set_of(pod: Json) -> str:
    placement, metadata = placement_of(pod), pod["metadata"]
    if not owner_of(metadata, "StatefulSet") or POD_INDEX not in labels_of(pod):
        return digest_of(placement)
    claims = (each.get("persistentVolumeClaim", {}).get("claimName", "") for each in placement["volumes"])
    own = any(name.endswith(f"-{metadata.get('name')}") for name in claims)
    return (
        _STATEFUL + digest_of(placement | {"volumes": []}) + (f"/{labels_of(pod)[POD_INDEX]}" if own else "")
    )


def _present_run(pods: list[_Pod]) -> list[_Pod]:
    """Pods that come when a group of their name has finished, or has been deleted, are a new group."""
    present = [pod for pod in pods if not pod.alone.deleted]
    over = {pod.record.uid for pod in pods if pod.alone.state is State.FINISHED}
    ongoing = {pod.record.uid for pod in present} - over
    return [pod for pod in pods if pod.record.uid in (ongoing or {(present or pods)[-1].record.uid})]


def _planned(size: int, pods: list[_Pod]) -> Sets:
    """The sets of a group that waits: its first `size` pods, and those that a StatefulSet has yet to make."""
    counted = [pod for pod in pods if pod.alone.succeeded and not pod.alone.deleted]
    counted += [pod for pod in pods if pod.live][: max(0, size - len(counted))]
    sizes = Counter(pod.pod_set for pod in counted)
    stem, own, _ = next((name for name in sizes if name.startswith(_STATEFUL)), "").partition("/")
    if own:  # A StatefulSet's first index is 0, unless it says otherwise.
        indexes = {int(index): name for name in sizes if (index := name.partition("/")[2]).isdecimal()}
        first = min(indexes) if max(indexes, default=0) >= size else 0
        sizes = Counter(indexes.get(index, f"{stem}/{index}") for index in range(first, first + size))
    elif stem:
        sizes[stem] += size - len(counted)
    devices = {pod.pod_set: _devices(pod.alone.workers.template) for pod in counted}
    order = sorted(
        sizes, key=lambda name: (-sizes[name] * devices.get(name, 0), -sizes[name], len(name), name)
    )
    return _with_successes(tuple((name, sizes[name], 0) for name in order), pods)


def _devices(template: Template) -> int:
    return sum(amount for name, amount in effective_requests(template.needs) if "/" in name)


def _with_successes(sets: Sets, pods: list[_Pod]) -> Sets:
    """A pod that has succeeded counts even when it has been deleted since."""
    seen = Counter(pod.pod_set for pod in pods if pod.alone.succeeded and not pod.alone.deleted)
    return tuple((name, size, min(size, max(done, seen[name]))) for name, size, done in sets)


def _pod_sets(sets: Sets, live: list[_Pod]) -> tuple[PodSet, ...]:
    templates = {pod.pod_set: pod.alone.workers.template for pod in reversed(live)}
    sibling = next((each for name, each in templates.items() if name.startswith(_STATEFUL)), None)
    unmade = sibling._replace(info=sibling.info._replace(claims=NO_CLAIMS)) if sibling else NO_TEMPLATE
    return tuple(
        PodSet(
            name,
            templates.get(name, unmade),
            size - done,
            size - done,
            created_late=name.startswith(_STATEFUL),
            called="pod",
        )
        for name, size, done in sets
    ) or (PodSet("pod", NO_TEMPLATE, 0, 0),)


def _blocker(live: list[_Pod], size: int, known: int, pod_sets: int) -> tuple[Reason, str] | None:
    for what, values in (
        ("sizes", {str(pod.size) for pod in live}),
        ("queues", {pod.alone.queue for pod in live}),
    ):
        if len(values) > 1:
            return (
                Reason.INVALID,
                f"its pods name different {what} ({listed(sorted(values))}); make them agree",
            )
    if known < size:
        return Reason.INCOMPLETE, f"not all of its {size} pods exist; create the others"
    if pod_sets > MAX_POD_SETS:
        return Reason.INVALID, f"its pods have {pod_sets} different demands, and the limit is {MAX_POD_SETS}"
    return None


POD_GROUP = PodGroup()
