"""A job with its pods and seats: what the planner decides about."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from admission.model.jobs import Job
from admission.model.keys import Key
from admission.model.pods import EVICTED, LAUNCHER, Pod
from admission.model.reasons import State
from admission.model.selectors import Selector
from admission.model.shapes import NOTHING, Member, Shape, Toleration
from admission.model.status import Grant, Status
from admission.model.words import listed
from admission.planner.state.nodes import Assignment
from admission.runtimes.horovod.hosts import launch_minimum

NOBODY = Member(NOTHING, "", {})
Rank = tuple[int, float, Key]
QuotaKey = tuple[str, str]  # queue and pool
Charges = dict[QuotaKey, list[int]]  # by tier


class QuotaReservation(NamedTuple):
    """Quota that Kueue has given to one job, and the nodes on which it holds."""

    workers: int
    selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()
    launcher_selector: Selector = ()  # Kueue gives the launcher a flavor of its own.
    launcher_tolerations: tuple[Toleration, ...] = ()

    def flavor(self, launcher: bool) -> tuple[Selector, tuple[Toleration, ...]]:
        if launcher:
            return self.launcher_selector, self.launcher_tolerations
        return self.selector, self.tolerations


class Demand(NamedTuple):
    """The shape of a gang. Gangs with equal demands fit, or fail to, alike."""

    worker: Shape
    workers: int
    launcher: Shape | None
    topology: str | None = None

    def charge(self, resource: str) -> int:
        launcher = self.launcher.amount(resource) if self.launcher else 0
        return self.workers * self.worker.amount(resource) + launcher


NO_DEMAND = Demand(NOTHING, 0, None)


class PendingEntry(NamedTuple):
    """Where a waiting gang stands in its queue's line."""

    queue: str
    rank: Rank
    since: float
    demand: Demand
    charges: tuple[tuple[str, int], ...]  # in each pool that is open to it


class Mode(Enum):
    """How a pod failed, which says how far that speaks against its node."""

    REJECTED = auto()
    NOT_STARTED = auto()
    CRASHED = auto()
    OWN_FAULT = auto()


class Failure(NamedTuple):
    """The latest of a gang's failures on one node."""

    what: str
    mode: Mode
    launcher: bool
    at: float
    strikes: int  # tries in a row that failed there
    pods: frozenset[str]  # the UIDs of the pods of that try
    worked_on: int = 0  # the most other nodes on which such pods have been ready since
    counted: bool = False  # against the node


class Preview(NamedTuple):
    """A dry run of a waiting gang's pods. What it showed is in the job's status."""

    at: float
    error: str | None = None


@dataclass(eq=False, slots=True)
class Gang:
    key: Key
    job: Job  # as last seen
    pods: dict[str, Pod] = field(default_factory=dict)
    gone: bool = False  # only its pods are left

    # As decided. These run ahead of `job` from a decision until its write is answered.
    state: State = State.QUEUED
    status: Status = field(default_factory=Status)
    replicas: int = 0
    assignments: dict[int, Assignment] = field(default_factory=dict)  # by slot: members, placed or planned
    departed: list[Assignment] = field(default_factory=list)  # pods that hold a node but are members no more
    nomination: str | None = None  # the pool in which seats are held for it while it waits

    # Worked out from the job and its surroundings.
    worker: Member = NOBODY
    launcher: Member = NOBODY
    demand: Demand = NO_DEMAND
    foreseen: Demand = NO_DEMAND  # the demand before any of its pods had been seen
    priority: int = 0
    missing_class: str | None = None
    allowed: bool = True  # by its queue's namespace selector
    charges: Charges = field(default_factory=dict)
    pending_entry: PendingEntry | None = None

    # Known only to this process. Forgetting any of it is safe.
    write_in_flight: bool = False  # a write is under way
    failed_writes: int = 0  # in a row
    resting_until: float = 0.0  # after a write that failed
    lost: int = 0  # workers that went unasked since it was last repaired
    evicted: str | None = None  # a pod whose eviction requeues the gang
    just_failed: tuple[Pod, ...] = ()  # since it was last repaired
    unusable: dict[str, str] = field(default_factory=dict)  # as its launcher has reported, by worker's UID
    isolated_at: float | None = None  # when its launcher first reported that it reached no worker
    failures: dict[str, Failure] = field(default_factory=dict)  # by node; it goes there only as a last resort
    avoid: dict[str, float] = field(default_factory=dict)  # nodes that it does not go to at all, until when
    evicted_others_at: float = -math.inf
    no_evictions_until: float = 0.0  # after it has failed on the nodes that it evicted others for
    pods_made: int = 0  # the most workers that it has had since its admission,
    pods_made_at: float = 0.0  # and when the last of those was made
    ended_launcher: Pod | None = None  # The Job controller deletes the one that fails the job.
    preview: Preview | None = None
    explained_at: float = 0.0  # when the reason that it waits was last written
    reported: frozenset[str] = frozenset()  # the UIDs of stuck pods that an Event has named

    @property
    def name(self) -> str:
        return "/".join(self.key)

    @property
    def rank(self) -> Rank:
        return -self.priority, self.status.submitted_at, self.key

    @property
    def grant(self) -> Grant:
        assert self.status.grant, f"{self.name} is not admitted"
        return self.status.grant

    @property
    def admitted(self) -> bool:
        return self.state is State.ADMITTED and not self.gone

    @property
    def pool(self) -> str:
        return self.status.grant.pool if self.status.grant else self.nomination or ""

    @property
    def size(self) -> int:
        """The workers that it is granted."""
        return self.grant.max_np // self.job.slots

    @property
    def minimum(self) -> int:
        return self.status.grant.min_np // self.job.slots if self.status.grant else self.job.min_workers

    @property
    def launched_with(self) -> int:
        """The minimum, in workers, that the running launcher cannot go below."""
        launcher = self.launcher_pod
        return launch_minimum(launcher.hosts) // self.job.slots if launcher and launcher.node else 0

    @property
    def launcher_pod(self) -> Pod | None:
        """The launcher, once it has been released."""
        assignment = self.assignments.get(LAUNCHER)
        return assignment.pod if assignment else None

    @property
    def resizable(self) -> bool:
        """A launcher is ready only once Tidegate's hook has taken effect in it."""
        launcher = self.launcher_pod
        return self.job.elastic and (launcher is None or launcher.ready)

    @property
    def stopping(self) -> bool:
        """Whether its previous run is not over yet, so that new pods could be confused with the old."""
        unseen = self.status.starts > 0 and not self.job.shown_suspended
        return unseen or any(pod.phase != "Failed" or pod.slot != LAUNCHER for pod in self.pods.values())

    def workers(self) -> Iterator[Assignment]:
        return (assignment for slot, assignment in self.assignments.items() if slot != LAUNCHER)

    @property
    def assigned_workers(self) -> int:
        return len(self.assignments) - (LAUNCHER in self.assignments)

    def gated_pods(self) -> dict[int, Pod]:
        return {pod.slot: pod for pod in self.pods.values() if pod.gated and pod.live}

    def finished_slots(self) -> set[int]:
        """The members that have done their work and exited. They need no node, and no replacement."""
        if not self.status.grant:
            return set()
        workers_may_end = not self.job.elastic and self.status.grant.running_at is not None
        done = (pod for pod in self.pods.values() if pod.phase == "Succeeded" and pod.deadline is None)
        return {pod.slot for pod in done if pod.slot == LAUNCHER or (workers_may_end and pod.completed)}

    def start_afresh(self) -> None:
        self.failures, self.avoid, self.no_evictions_until = {}, {}, 0.0
        self.isolated_at = self.preview = None

    def observe(self, old: Pod | None, pod: Pod) -> None:
        """Notes how a pod ended. It can be gone before the next pass."""
        launcher, ended = pod.slot == LAUNCHER, old and old.live and not pod.live
        vital = (launcher and pod.phase != "Succeeded") or (
            pod.disruption == EVICTED and not self.job.elastic
        )
        if ended and vital and pod.disruption:
            self.evicted = pod.name
        if ended and pod.phase == "Failed" and pod.deadline is None:
            self.just_failed += (pod,)
        telling = pod.disruption or (pod.deadline is None and (pod.exit or pod.kubelet_reason))
        if launcher and telling and pod.created >= (self.ended_launcher or pod).created:
            self.ended_launcher = pod


def avoided_nodes(gang: Gang, nodes: Iterable[str]) -> str:
    """Why a gang keeps off these nodes."""
    named = [
        f"{node} ({gang.failures[node].what})" if node in gang.failures else node for node in sorted(nodes)
    ]
    return f"its pods failed on {listed(named)}"
