"""What a pass decides: for each gang, the writes to make, in the order to make them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from admission.model.jobs import Job
from admission.model.keys import JobKey
from admission.model.nodes import Node
from admission.model.patches import JobUpdate, Ungate
from admission.model.pods import Pod
from admission.model.reasons import Cause


class EventReason(StrEnum):
    """The reasons of the Events that Tidegate posts."""

    QUEUED = "Queued"
    ADMITTED = "Admitted"
    GROWN = "Grown"
    SHRUNK = "Shrunk"
    PREEMPTED = "Preempted"
    PREEMPTING = "Preempting"
    REQUEUED = "Requeued"
    WORKER_REPLACED = "WorkerReplaced"
    POD_STUCK = "PodStuck"
    PODS_REMAIN = "PodsRemain"
    NOT_RESIZABLE = "NotResizable"
    POD_LOST = "PodLost"
    NODE_FAILING = "NodeFailing"
    NOTICE_IGNORED = "NoticeIgnored"
    TIME_LIMIT = "TimeLimit"
    SCALING_UP = "ScalingUp"
    SCALE_UP_FAILED = "ScaleUpFailed"


class Event(NamedTuple):
    about: Job | Pod | Node
    reason: EventReason
    message: str
    cause: Cause | None = None
    pool: str = ""  # for an Event about a request for nodes


class Deletion(NamedTuple):
    pod: Pod
    grace: int  # Zero removes the pod without waiting for its kubelet.


@dataclass
class Change:
    job: Job  # the version that was decided on
    # What to tell an elastic runtime, and on which pod. First, so that a worker is out before it is deleted.
    memberships: list[tuple[Pod, str]] = field(default_factory=list)
    update: JobUpdate | None = None  # if this fails, nothing after it is done
    # Their operator must not count how these end. All come before any deletion, which may crash the others.
    untracks: dict[str, Pod] = field(default_factory=dict)  # by UID
    deletions: list[Deletion] = field(default_factory=list)
    ungates: list[Ungate] = field(default_factory=list)
    protections: list[Pod] = field(default_factory=list)  # ungated before their pool had an autoscaler
    events: list[Event] = field(default_factory=list)

    def __bool__(self) -> bool:
        writes = self.memberships, self.update, self.untracks, self.deletions, self.ungates, self.protections
        return any(writes) or bool(self.events)


@dataclass
class Plan:
    changes: list[Change]
    wake_at: float  # when another pass is due, even if nothing happens
    wanted: dict[JobKey, int] | None  # the workers that Kueue's elastic jobs have nodes for, if worked out
