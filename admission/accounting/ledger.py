"""Follows the pods, and notes each change in who holds how much. A pod counts from its binding to its end.

Every replica keeps a ledger of the last minutes, so a new leader can record what the old one had not. Events
are only noted as they come, and are entered when the view is complete enough to say what they mean.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from admission.accounting.entries import Change, Ending, Holder, Stop
from admission.accounting.workloads import Workloads
from admission.model.claims import NO_CLAIMS
from admission.model.jobs import Job
from admission.model.keys import JobKey, Key
from admission.model.pods import Pod
from admission.model.reasons import Cause, State
from admission.planner import queries
from admission.planner.view import View

MOST_ENTRIES = 500_000  # while they cannot be recorded
_BY_DECISION = (Cause.PREEMPTED, Cause.RECLAIMED, Cause.KUEUE, Cause.QUEUE_DRAINED, Cause.MAINTENANCE)


class _PodEvent(NamedTuple):
    at: float
    key: Key
    pod: Pod | None


class _JobEvent(NamedTuple):
    at: float
    key: JobKey
    job: Job | None


class _Held(NamedTuple):
    pod: Pod
    holder: Holder | None = None
    amount: int = 0


class Loss(NamedTuple):
    at: float
    holder: Holder
    stop: Stop
    seconds: float  # times the amount


@dataclass(slots=True)
class _Start:
    holder: Holder
    uid: str
    ran: bool
    stop: Stop | None = None
    moment_sum: float = 0.0  # of the changes, each times its moment. That is all it takes to integrate them.


class Ledger:
    def __init__(self, view: View, now: float) -> None:
        self._view, self.began_at, self.has_begun = view, now, False
        self.amounts = Counter[Holder]()
        self.workloads = Workloads()
        self.changes: list[Change] = []
        self.endings: list[Ending] = []
        self.losses: list[Loss] = []
        self.complete_from = -math.inf  # It has dropped the entries before this.
        self._open_from = -math.inf
        self._events: list[_PodEvent | _JobEvent] = []
        self._first_seen: dict[Key, tuple[Pod, float, float]] = {}
        self._pods: dict[Key, _Held] = {}
        self._admitted: dict[JobKey, Job] = {}
        self._starts: dict[JobKey, dict[Holder, _Start]] = {}
        self._nodes_stamp: object = None

    # Events.

    def put_pod(
        self, key: Key, pod: Pod | None, now: float, tenure: tuple[float, float] | None = None
    ) -> None:
        """`tenure` is for the pods that were there before the ledger."""
        if tenure and pod and pod.bound and key not in self._first_seen:
            self._first_seen[key] = pod, min(now, tenure[0]), min(now, tenure[1])
        elif pod is None or pod.bound:
            self._events.append(_PodEvent(now, key, pod))

    def put_job(self, key: JobKey, job: Job | None, now: float) -> None:
        if key in self._admitted or key in self._starts or (job and job.status.starts):
            self._events.append(_JobEvent(now, key, job))

    def settle(self) -> None:
        """Call it when the view has just been synced."""
        for key, (pod, since, until) in self._first_seen.items():
            self._hold(key, pod, since, min(until, self.began_at) if pod.finished else self.began_at)
            if pod.finished:
                self._hold(key, None, until)
        self._first_seen, self.has_begun = {}, True
        events, self._events = self._events, []
        for event in events:
            if isinstance(event, _JobEvent):
                self._follow(*event)
            else:
                self._hold(event.key, event.pod if event.pod and not event.pod.finished else None, event.at)
        if len(self.changes) > MOST_ENTRIES:
            self.forget_before(sorted(self.changes)[MOST_ENTRIES // 2].at)

    def reconsider(self, now: float) -> Iterator[None]:
        """A pod's pool and devices can change without any event of its own. It yields now and then."""
        if (stamp := queries.nodes_stamp(self._view)) != self._nodes_stamp:
            self._nodes_stamp = stamp
            for number, key in enumerate(list(self._pods), 1):
                if held := self._pods.get(key):
                    self._hold(key, held.pod, now)
                if not number % 1000:
                    yield

    def close_until(self, moment: float) -> None:
        """No later entry is dated before this, even if the clock is set back."""
        self._open_from = max(self._open_from, moment + 0.001)

    def forget_before(self, moment: float) -> None:
        self.changes = [each for each in self.changes if each.at > moment]
        self.endings = [each for each in self.endings if each.at > moment]
        self.losses = [each for each in self.losses if each.at > moment]
        self.complete_from = max(self.complete_from, moment)

    def amounts_at(self, moment: float) -> Counter[Holder]:
        amounts = self.amounts.copy()
        for each in self.changes:
            if each.at > moment:
                amounts[each.holder] -= each.by
        return +amounts

    # Entering them.

    def _hold(self, key: Key, pod: Pod | None, at: float, known_at: float | None = None) -> None:
        """A start that turns out to have been stopped already counts as stopped at `known_at`."""
        old, new = self._pods.pop(key, None), None
        if pod:
            new = self._held_by(pod, old if old and old.pod.uid == pod.uid else None, known_at or at)
            if (
                new.amount
                or pod.info.claims is not NO_CLAIMS
                or any("/" in n for n, _ in pod.info.shape.requests)
            ):
                self._pods[key] = new
        if (old and old[1:]) != (new and new[1:]):
            for held, sign in ((new, +1), (old, -1)):
                if held and held.holder and held.amount:
                    self._change(held.pod.job, held.holder, sign * held.amount, at)

    def _held_by(self, pod: Pod, known: _Held | None, at: float) -> _Held:
        pool, resource, amount = queries.holding(self._view, pod)
        # A node leaves its pool while its device plugin restarts.
        if known and known.amount and pod.job == known.pod.job and (pod.job or not amount):
            return known._replace(pod=pod, amount=amount or known.amount)
        if not amount:
            return _Held(pod)
        holder = Holder(pod.namespace, pool, resource)
        if pod.job:
            holder = self._start_of(pod, pod.job, holder, at)
        elif pod.workload:
            holder = self.workloads.holder_of(pod, holder, amount, self.amounts)
        return _Held(pod, holder, amount)

    def _start_of(self, pod: Pod, key: JobKey, place: Holder, at: float) -> Holder:
        job = self._admitted.get(key) or queries.job(self._view, key)
        if not (job and job.uid and job.may_own(pod)):
            return place._replace(
                name=key.name, kind=key.kind, queue=pod.charged_to[0] if pod.charged_to else ""
            )
        starts, status = self._starts.setdefault(key, {}), job.status
        for each in starts.values():
            if (each.uid, each.holder.start, each.holder.pool) == (job.uid, status.starts, place.pool):
                return each.holder
        resolved = queries.resolved(self._view, job)
        least, per_worker = (
            resolved.demand.charge(place.resource),
            resolved.demand.worker.amount(place.resource),
        )
        holder = place._replace(
            name=key.name,
            kind=key.kind,
            submitted=round(1000 * status.submitted_at),
            start=status.starts,
            queue=pod.charged_to[0] if pod.charged_to else job.queue,
            user=job.user,
            saves=job.saves,
            least=least,
            most=least + (job.max_workers - job.min_workers) * per_worker,
            per_worker=per_worker,
            priority=resolved.priority,
            time_limit=math.ceil((status.grant and status.grant.time_limit) or 0),
        )
        starts[holder] = _Start(holder, job.uid, ran=not (status.grant or status.failed_starts))
        self._note_state(starts[holder], job, at)
        return holder

    def _change(self, key: JobKey | None, holder: Holder, by: int, at: float) -> None:
        self.changes.append(Change(at := max(at, self._open_from), holder, by))
        self.amounts[holder] += by
        if key and (start := self._starts.get(key, {}).get(holder)):
            start.moment_sum += by * at
        if not self.amounts[holder]:
            del self.amounts[holder]
            if key:
                self._close(key, at)

    def _follow(self, at: float, key: JobKey, job: Job | None) -> None:
        if job and job.status.grant and not job.deleted:
            self._admitted[key] = job
        else:
            self._admitted.pop(key, None)
        for start in self._starts.get(key, {}).values():
            self._note_state(start, job, at)
        self._close(key, at)

    def _note_state(self, start: _Start, job: Job | None, at: float) -> None:
        if start.stop:
            return
        if job and job.uid == start.uid and job.status.starts == start.holder.start and job.status.grant:
            start.ran |= job.status.grant.running_at is not None
            if not (job.finished or job.deleted):
                return
        start.stop = _stop_of(start, job)
        self.endings.append(Ending(max(at, self._open_from), start.holder, start.stop))
        if start.holder.saves and start.stop is Stop.EVICTED:  # Only what follows is lost.
            start.moment_sum = self.amounts[start.holder] * at

    def _close(self, key: JobKey, at: float) -> None:
        for start in list(self._starts.get(key, {}).values()):
            if start.stop and start.holder not in self.amounts:
                if start.stop in (Stop.EVICTED, Stop.FAILED_START):
                    self.losses.append(
                        Loss(max(at, self._open_from), start.holder, start.stop, -start.moment_sum)
                    )
                del self._starts[key][start.holder]
                if not self._starts[key]:
                    del self._starts[key]


def _stop_of(start: _Start, job: Job | None) -> Stop:
    if job is None or job.uid != start.uid or job.finished or (job.deleted and job.status.grant):
        return Stop.ENDED
    requeue = job.status.last_requeue
    if job.state is State.PAUSED or requeue is None:
        return Stop.PAUSED
    return Stop.EVICTED if start.ran or requeue.cause in _BY_DECISION else Stop.FAILED_START
