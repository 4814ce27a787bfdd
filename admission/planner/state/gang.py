"""A job with its pods and assignments: what the planner decides about."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from admission.model import time_used
from admission.model.autoscaling import Shortfall
from admission.model.elastic import NOT_STARTED, ElasticState
from admission.model.jobs import DryRun, Job, orphans_job
from admission.model.keys import JobKey
from admission.model.pods import NO_ORDINAL, WORKERS, Pod, Position
from admission.model.reasons import State
from admission.model.records import amended
from admission.model.shapes import NOBODY, PodInfo
from admission.model.status import Backfill, Grant, Status
from admission.planner.state.assignments import GangAssignments
from admission.planner.state.cache import NodeCache
from admission.planner.state.demand import NO_DEMAND, Demand
from admission.planner.state.failures import FailureHistory
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Assignment, NodeState, Preemptibility
from admission.planner.state.pod_events import PodEvents
from admission.planner.state.positions import positions_of
from admission.planner.state.resolve import NO_PREDICTION, Prediction, Resolved
from admission.planner.state.schedule import Schedule

STUCK_AFTER = 15.0  # A pod that outlives its grace period by this long is no longer counted on to go.
LONGEST_WRITE_BACKOFF = 60.0

Rank = tuple[int, float, float, JobKey]  # The lowest goes first.


def is_stuck(pod: Pod, now: float) -> bool:
    return pod.deadline is not None and now >= pod.deadline + STUCK_AFTER


@dataclass(slots=True)
class WriteState:
    """No decision is made about a gang while a write for it is in flight, or before `retry_at`."""

    in_flight: bool = False
    retry_at: float = 0.0
    _failures: int = 0  # in a row

    def begin(self) -> None:
        self.in_flight = True

    def end(self, failed_at: float | None) -> None:
        self.in_flight = False
        if failed_at is None:
            self.retry_at, self._failures = 0.0, 0
        else:
            self.retry_at = failed_at + min(LONGEST_WRITE_BACKOFF, 2.0 ** min(self._failures, 10))
            self._failures += 1

    def abandon(self) -> None:
        self.in_flight = False

    def put_off(self, moment: float) -> None:
        self.retry_at = max(self.retry_at, moment)


@dataclass(eq=False, slots=True)
class Gang:
    key: JobKey

    # As observed.
    job: Job
    gone: bool = False  # Only its pods are left.
    pods: dict[str, Pod] = field(default_factory=dict)

    # As decided. These run ahead of `job` from a decision until its write is answered.
    state: State = State.QUEUED
    status: Status = field(default_factory=Status)
    replicas: int = 0
    nomination: str | None = None  # the pool in which it has nodes assigned while it still waits
    backfill: Backfill | None = None  # the promise on which it is nominated
    kept_off: Mask | None = None  # the nodes that were reserved for others when it was nominated
    assignments: GangAssignments = field(default_factory=GangAssignments)
    away: dict[Assignment, str] = field(default_factory=dict)  # its workers in spareOnly pools, with those

    # Worked out from the job and its surroundings. The last three repeat what every pass reads.
    prediction: Prediction = NO_PREDICTION
    resolved: Resolved = NO_PREDICTION.resolved
    schedule: Schedule = field(default_factory=Schedule)
    worker: PodInfo = NOBODY
    demand: Demand = NO_DEMAND
    priority: int = 0

    # Known only to this process. Forgetting any of it is safe.
    write: WriteState = field(default_factory=WriteState)
    failures: FailureHistory = field(default_factory=FailureHistory)
    pod_events: PodEvents = field(default_factory=PodEvents)
    dry_run: DryRun | None = None
    moving: frozenset[str] = frozenset()  # the UIDs of workers that leave once their successors train
    _elastic_state: ElasticState = NOT_STARTED
    _observed_version: int | None = None  # of the assignments, when that was read

    # Questions.

    @property
    def rank(self) -> Rank:
        return -self.priority, self.schedule.place, self.status.submitted_at, self.key

    @property
    def grant(self) -> Grant:
        assert self.status.grant, f"{self.key} is not admitted"
        return self.status.grant

    @property
    def admitted(self) -> bool:
        return self.state is State.ADMITTED and not self.gone

    @property
    def pool(self) -> str:
        return self.status.grant.pool if self.status.grant else self.nomination or ""

    def pool_of(self, member: Assignment) -> str:
        return self.away.get(member) or self.pool

    def shortfall_in(self, pool: str, now: float) -> Shortfall | None:
        """While it does not ask for nodes there."""
        return next((each for each in self.status.shortfalls if each.pool == pool and now < each.until), None)

    @property
    def size(self) -> int:
        """The workers that it is granted."""
        return self.job.workers_in(self.grant)

    @property
    def minimum(self) -> int:
        grant = self.status.grant
        return grant.min_np // self.job.procs_per_worker if grant else self.job.min_workers

    @property
    def assigned_workers(self) -> int:
        return self.assignments.worker_count

    @property
    def most_workers(self) -> int:
        """Its range's maximum, unless it has reported that fewer are as fast."""
        job, progress = self.job, self.status.progress
        if progress is None:
            return job.max_workers
        useful = progress.useful_processes(job.max_workers * job.procs_per_worker)
        return max(self.minimum, -(-useful // job.procs_per_worker))

    @property
    def promise(self) -> Backfill | None:
        """The one on which it is admitted or nominated."""
        return self.status.grant.backfill if self.status.grant else self.backfill

    @property
    def stopped_by(self) -> float:
        """When its pods will have gone, by its time limit. An operator may count a deadline late."""
        return self.grant.admitted_at + self.schedule.time_left + self.schedule.stop_seconds

    def outlasts(self, node: NodeState) -> bool:
        """Whether an admitted gang may still be running when a node's maintenance starts."""
        return node.closes_at < math.inf and node.closes_at < self.stopped_by

    def served(self, now: float) -> float:
        return time_used.served(self.job, self.status, now)

    @property
    def displaces_below(self) -> float:
        """The scheduler would preempt pods of a lower priority for its pods."""
        info = self.resolved.pod_infos[WORKERS if self.demand.workers else -1]
        return info.priority if info.preempts else -math.inf

    @property
    def has_evicted_in_vain(self) -> bool:
        """Whether it has had its one chance: a start that failed, or any victim if it cannot be judged."""
        status = self.status
        if status.has_evicted and status.failed_starts:
            return True
        has_evicted = status.has_evicted or self.failures.victim_seen
        return has_evicted and any(shape.unjudged for shape in self.demand.shapes)

    def may_evict(self, now: float) -> bool:
        return (
            self.resolved.preempts
            and now >= self.failures.no_evictions_until
            and not self.has_evicted_in_vain
        )

    @property
    def elastic_state(self) -> ElasticState:
        if self._observed_version != self.assignments.version:
            runtime = self.job.runtime
            self._elastic_state = (
                runtime.observe(self.job, self.assignments.pods()) if runtime else NOT_STARTED
            )
            self._observed_version = self.assignments.version
        return self._elastic_state

    @property
    def resizable(self) -> bool:
        return self.job.elastic and self.elastic_state.obstacle is None

    @property
    def previous_run_remains(self) -> bool:
        """It cannot be admitted while this holds, or new pods could be confused with the old."""
        unseen = self.status.starts > 0 and not self.job.shown_suspended
        return unseen or not all(map(self.is_no_obstacle, self.pods.values()))

    def is_no_obstacle(self, pod: Pod) -> bool:
        """To the next start: the pod waits for that start, or has ended and stays only as a record."""
        if pod.member and not self.job.may_own(pod):
            return True  # Nor can one of an earlier job of this name be taken for a member.
        if pod.finished:
            return pod.member is not None or (pod.coordinator and pod.phase == "Failed")
        return pod.gated and self.job.pods_first

    @property
    def is_ending(self) -> bool:
        """Whether its work is done, and its operator is about to say so."""
        if self.job.coordinator:
            return self.job.coordinator in self.completed()
        done = (pod for pod in self.pods.values() if pod.completed and not pod.terminating)
        return self.job.elastic and any(map(self.job.owns, done))

    def info_at(self, position: Position) -> PodInfo:
        return self.resolved.pod_infos[position.pod_set]

    def numbered_pods(self) -> Iterator[Pod]:
        """Those that have a position, which a pod beyond its set's size has not."""
        return (pod for pod in self.pods.values() if pod.position.ordinal != NO_ORDINAL)

    def gated_pods(self) -> dict[Position, Pod]:
        return {pod.position: pod for pod in self.numbered_pods() if pod.gated and pod.live}

    def completed(self) -> set[Position]:
        """The members that have done their work and exited. They need no node, and no replacement."""
        if not self.status.grant:
            return set()
        started = self.status.grant.running_at is not None or self.job.coordinator is None
        all_may_end = started and not self.job.elastic
        done = (pod for pod in self.numbered_pods() if pod.phase == "Succeeded" and not pod.terminating)
        return {pod.position for pod in done if pod.coordinator or (all_may_end and pod.completed)}

    @staticmethod
    def count_workers(positions: Iterable[Position]) -> int:
        return sum(each.pod_set == WORKERS for each in positions)

    def unassigned_auxiliaries(self) -> list[Position]:
        return [each for each in self.job.auxiliaries() if each not in self.assignments.by_position]

    def keeps_running(self, pod: Pod) -> bool:
        """Whether a pod outlives its finished job. The coordinator's log would go with the pod."""
        return self.state is State.FINISHED and pod.live and bool(self.job.keeps_pods or pod.coordinator)

    # Events.

    def put_job(self, job: Job | None) -> None:
        if job and (job.workers.template != self.job.workers.template or job.state is State.PAUSED):
            self.failures.clear()
            self.dry_run = None
        self.job, self.gone, self._observed_version = job or self.job, job is None or job.deleted, None

    def put_pod(self, pod: Pod, old: Pod | None, changed: bool) -> None:
        self.pods[pod.name] = pod
        if changed:
            self.pod_events.observe(self.job, old if old and old.uid == pod.uid else None, pod)

    def pop_pod(self, name: str) -> Pod:
        return self.pods.pop(name)

    def put_dry_run(self, dry_run: DryRun) -> None:
        self.dry_run = dry_run

    # Going back to what is observed.

    def read_job(self) -> None:
        self.state, self.status, self.replicas = self.job.state, self.job.status, self.job.replicas
        for pod, position in list(positions_of(self.job, self.pods.values())):
            if pod.position != position:
                self.pods[pod.name] = replace(pod, position=position)

    def put_resolved(self, prediction: Prediction, resolved: Resolved, schedule: Schedule) -> None:
        self.resolved, self.schedule, self.worker = resolved, schedule, resolved.pod_infos[WORKERS]
        self.prediction, self.demand, self.priority = prediction, resolved.demand, resolved.priority

    def read_pods(self, cache: NodeCache, now: float) -> None:
        job, admitted = self.job, self.admitted

        def is_wanted(position: Position) -> bool:
            if not admitted or position.pod_set >= len(job.pod_sets):
                return False
            size = self.replicas if position.pod_set == WORKERS else job.pod_set_at(position).min
            return position.ordinal < size

        def preemptibility_of_former(pod: Pod) -> Preemptibility:
            if pod.terminating:
                stays = is_stuck(pod, now)
            else:
                stays = self.gone or not job.may_own(pod) or self.keeps_running(pod)
            return Preemptibility.FIXED if stays else Preemptibility.LEAVING

        self.assignments.rebuild(
            cache,
            self.key,
            self.pods.values(),
            now,
            is_member=lambda pod: is_wanted(pod.position) and job.may_own(pod) and pod.live,
            keeps_plan=lambda position: self.nomination is not None or is_wanted(position),
            preemptibility_of_former=preemptibility_of_former,
        )

    def forget_losses(self) -> None:
        self.assignments.forget_losses()
        self.pod_events.forget_losses()

    def drop_plans(self, cache: NodeCache) -> None:
        self.assignments.remove(cache, self.assignments.planned())
        self.nomination, self.backfill, self.moving = None, None, frozenset()

    def forget_assignments(self) -> None:
        """For when the cache that held them has been thrown away."""
        self.assignments, self._observed_version = GangAssignments(), None

    @contextmanager
    def as_orphans(self) -> Iterator[None]:
        """Hides the job, so that its pods can be counted even if the job sets off a bug."""
        job, gone = self.job, self.gone
        self.job, self.gone = orphans_job(self.key), True
        try:
            yield
        finally:
            self.job, self.gone, self._observed_version = job, gone, None

    # Decisions. They are written at the end of the pass, if the gang is dirty or the Cycle has noted it.

    def move_to(self, state: State, **status: Any) -> None:
        self.state, self.nomination, self.backfill, self.moving = state, None, None, frozenset()
        self.kept_off = None
        self.amend_status(**status)

    def end_grant(self, now: float) -> None:
        self.status = time_used.without_grant(self.job, self.status, now)

    def amend_status(self, **changes: Any) -> None:
        self.status = amended(self.status, **changes)

    def nominate(self, pool: str | None, backfill: Backfill | None) -> None:
        self.nomination, self.backfill = pool, backfill

    def keep_off(self, reserved: Mask | None) -> None:
        self.kept_off = None if reserved is None else reserved.copy()

    def start_moving(self, workers: Iterable[Assignment]) -> None:
        self.moving = frozenset(each.pod.uid for each in workers if each.pod)

    def stop_moving(self) -> None:
        self.moving = frozenset()

    def note_away(self, workers: dict[Assignment, str]) -> None:
        self.away = workers

    def set_replicas(self, replicas: int) -> None:
        self.replicas = replicas
