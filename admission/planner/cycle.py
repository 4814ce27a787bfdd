"""One pass in progress. Its steps decide through these methods, and each decision counts at once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from admission.model.jobs import Job
from admission.model.keys import JobKey
from admission.model.nodes import Node
from admission.model.patches import Ungate
from admission.model.pods import WORKERS, Pod, Position
from admission.model.quantities import ONE
from admission.model.reasons import Cause, Reason, State
from admission.model.records import amended
from admission.model.status import Backfill, Grant, Requeue
from admission.model.time_used import gpu_seconds
from admission.model.words import counted
from admission.planner.cluster_state import ClusterState
from admission.planner.decisions import Change, Deletion, Event, EventReason
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.backoff import Pace
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment
from admission.planner.state.spare_workers import workers_away

MOVES_PER_PASS = 128  # admissions, nominations, evictions and resizes
EFFORT_PER_PASS = 8000
EFFORT_PER_MOVE = 60  # for its writes


class Cycle:
    def __init__(self, cluster: ClusterState, now: float, began: int) -> None:
        """`began` is the cache's effort at the start of the pass."""
        self._began = began
        # If this pass put steps off too, the next would be no shorter, and so on without end.
        self._is_last = cluster.dirty.take_put_off()
        self.cluster, self.cache, self.now = cluster, cluster.cache, now
        self.changes: dict[JobKey, Change] = {}
        self.wake_at = math.inf
        self.wanted: dict[JobKey, int] | None = None
        self.admitted: set[JobKey] = set()  # in this pass
        self.counted_evictable: set[QuotaUsage] = set()  # in this pass
        self.moves = 0  # counts decisions, so that a step can tell whether its earlier sums still hold
        self.begin_deciding()

    # Time.

    def wake(self, moment: float) -> None:
        """Asks for another pass."""
        self.wake_at = min(self.wake_at, moment)

    def take_wake_at(self) -> float:
        """So that a step can see what it asks for itself. It must give this back to `wake`."""
        taken, self.wake_at = self.wake_at, math.inf
        return taken

    def is_due(self, moment: float) -> bool:
        """Whether a moment has come. If not, there is another pass when it does."""
        if moment > self.now:
            self.wake(moment)
        return moment <= self.now

    def look_again(self, gang: Gang, moment: float) -> None:
        """Makes the gang dirty at that moment, unless it has passed."""
        if moment > self.now:
            self.cluster.dirty.set_timer(gang.key, moment)

    def reached(self, gang: Gang, moment: float) -> bool:
        """Whether a moment has come. If not, the gang becomes dirty when it does."""
        self.look_again(gang, moment)
        return moment <= self.now

    def at_its_pace(self, pace: Pace, step: Callable[[], None], *, at_once: bool = False) -> None:
        """Unless `at_once`, a step that would make a long pass too long waits for the next, but only once."""
        if at_once or self.is_due(pace.due_at(self.now)):
            began, most = self.cache.effort, max(EFFORT_PER_PASS - pace.effort, EFFORT_PER_PASS // 2)
            if not at_once and self._is_longer_than(most) and pace.put_off():
                self._put_off()
                return
            step()
            pace.note_run(self.cache.effort - began, unfinished=self.wake_at <= self.now)

    def _is_longer_than(self, effort: int) -> bool:
        return self.cache.effort - self._began > effort and not self._is_last

    def _put_off(self) -> None:
        self.cluster.dirty.note_put_off()
        self.wake(self.now)

    # Writes.

    def change(self, gang: Gang) -> Change:
        if gang.key not in self.changes:
            self.changes[gang.key] = Change(gang.job)
        return self.changes[gang.key]

    def post(
        self,
        gang: Gang,
        reason: EventReason,
        message: str,
        cause: Cause | None = None,
        about: Job | Pod | Node | None = None,
    ) -> None:
        """An Event, about the gang's job unless said otherwise. It is posted only if the gang's write is."""
        self.change(gang).events.append(Event(about or gang.job, reason, message, cause))

    def delete(self, gang: Gang, pod: Pod, grace: int | None = None) -> None:
        """With a grace period of at least a second, and at most the queue's maxDrainTimeout.

        A pod that is already terminating is given the shorter period too, though no plan counts on that:
        only a kubelet that has not begun to stop it, or that restarts, takes any notice.
        """
        longest = self.cluster.queue_policy(gang).max_drain_timeout
        grace = max(1, int(min(pod.grace if grace is None else grace, longest)))
        if not pod.terminating or grace < pod.grace:
            if not pod.coordinator:  # Its end is the job's, whoever hastens it.
                self.untrack(gang, pod)
            self.change(gang).deletions.append(Deletion(pod, grace))

    def untrack(self, gang: Gang, pod: Pod) -> None:
        if pod.tracked and not (
            gang.job.keeps_lost_pods and pod.node and not self.cache.node_state(pod.node).alive
        ):
            self.change(gang).untracks.setdefault(pod.uid, pod)

    def delete_by_force(self, gang: Gang, pod: Pod) -> None:
        self.untrack(gang, pod)  # Or its operator would wait for an end that no kubelet reports.
        self.change(gang).deletions.append(Deletion(pod, 0))

    def ungate(self, gang: Gang, ungate: Ungate) -> None:
        self.change(gang).ungates.append(ungate)

    def protect(self, gang: Gang, pod: Pod) -> None:
        self.change(gang).protections.append(pod)

    def publish(self, gang: Gang, pod: Pod, membership: str) -> None:
        self.change(gang).memberships.append((pod, membership))

    def ask_kueue(self, wanted: dict[JobKey, int]) -> None:
        self.wanted = wanted

    # Assignments. Call `account_for` after these, unless a decision below follows.

    def assign(
        self, gang: Gang, assignments: list[Assignment], ordinals: Iterator[int] | None = None
    ) -> None:
        """Gives a gang assignments that are already in the cache, and numbers the new workers."""
        ordinals = ordinals or self.free_ordinals(gang)
        for assignment in assignments:
            position = assignment.position
            if assignment.worker:
                if (ordinal := next(ordinals, None)) is None:
                    self.cache.remove([assignment])
                    continue
                position = Position(WORKERS, ordinal)
            assignment.give_to(gang.key, position)
            gang.assignments.add(assignment)

    def free_ordinals(self, gang: Gang) -> Iterator[int]:
        """A rigid job's ordinals are fixed. An elastic one skips those whose old pod is still there."""
        if not gang.admitted:
            return count()
        taken, limit = {*gang.assignments.by_position, *gang.completed()}, gang.size
        if gang.job.elastic:
            taken.update(each.position for each in gang.assignments.former)
            limit = gang.job.workers.ordinal_limit
        return (ordinal for ordinal in range(limit) if (WORKERS, ordinal) not in taken)

    def unassign(self, gang: Gang, assignments: Iterable[Assignment]) -> None:
        """Their pods hold their nodes until they have gone. `cleanup.delete_pods` sees to that."""
        gang.assignments.remove(self.cache, assignments)

    def may_go_on(self) -> bool:
        """Whether the next steps can be taken in this pass. If not, another follows at once.

        Running gangs get their nodes back before anything new is admitted. And a pass that has been long
        already ends early, though only a few in a row.
        """
        dirty = self.cluster.dirty
        if dirty.synced:
            self.wake(self.now)
            return False
        if cuts_short := self._is_longer_than(EFFORT_PER_PASS) and dirty.may_cut_short():
            self._put_off()
        return not cuts_short

    @property
    def has_done_enough(self) -> bool:
        """Whether further decisions should wait for the next pass, while these are being written."""
        if self.moves == self._idle_at[0]:
            self.begin_deciding()
        moves, effort = self.moves - self._idle_at[0], self.cache.effort - self._idle_at[1]
        if enough := moves >= MOVES_PER_PASS or effort + EFFORT_PER_MOVE * moves > EFFORT_PER_PASS:
            self.wake(self.now)
        return enough

    def begin_deciding(self) -> None:
        """What was only upkeep does not count toward `has_done_enough`."""
        self._idle_at = self.moves, self.cache.effort

    def account_for(self, gang: Gang) -> None:
        self.count_move()
        self.cluster.account_for(gang, self.now)

    def count_move(self) -> None:
        self.moves += 1

    # Decisions.

    def nominate(
        self, gang: Gang, pool: str | None, assignments: list[Assignment], backfill: Backfill | None = None
    ) -> None:
        """Keeps nodes and quota for a waiting gang, in place of any that it had. None withdraws that."""
        self.unassign(gang, gang.assignments.members())
        gang.nominate(pool, backfill)
        self.assign(gang, assignments)
        self.account_for(gang)

    def admit(
        self, gang: Gang, pool: str, assignments: list[Assignment], backfill: Backfill | None = None
    ) -> None:
        self.assign(gang, assignments)
        processes, policy = gang.job.min_workers * gang.job.procs_per_worker, self.cluster.queue_policy(gang)
        grant = Grant(
            pool,
            min_np=processes,
            max_np=processes,
            admitted_at=self.now,
            resized_at=self.now,
            max_drain=max(1, int(policy.max_drain_timeout)),
            from_kueue=policy.local_queue is not None,
            pods=None if gang.job.coordinator or gang.job.elastic else gang.job.min_pods,
            gpus=self.cluster.charge(gang, pool) / ONE,
            time_limit=gang.schedule.stored_limit,
            backfill=backfill,
            hears_reports=policy.least_served,
        )
        gang.move_to(
            State.ADMITTED,
            grant=grant,
            starts=gang.status.starts + 1,
            has_evicted=gang.status.has_evicted or gang.failures.has_evicted,
            not_before=None,
            preemptors=(),
            estimate=None,
            node_request=None,
            shortfalls=(),
        )
        gang.pod_events.forget_ending()
        self.admitted.add(gang.key)
        self.change(gang)
        self.account_for(gang)

    def amend_grant(self, gang: Gang, **changes: Any) -> None:
        """A new size counts for its GPU time from now on."""
        self.change(gang)
        grant, used = amended(gang.grant, **changes), gang.status.gpu_seconds
        if (grant.max_np, grant.pods) != (gang.grant.max_np, gang.grant.pods):
            used = round(gpu_seconds(gang.job, gang.status, self.now), 3)
            demand = gang.demand._replace(workers=gang.job.workers_in(grant))
            gpus = demand.charge(self.cluster.pools.resource_for(grant.pool, demand.worker)) / ONE
            grant = amended(grant, gpus=gpus, counted_at=self.now)
        gang.amend_status(grant=grant, gpu_seconds=used)

    def resize(self, gang: Gang, cause: Cause, why: str, preemptor: JobKey | None = None) -> None:
        """Sets an elastic gang's grant to the workers that it has assigned."""
        before, after = gang.size, max(gang.minimum, gang.assigned_workers)
        if (spare_pools := self.cluster.queue_policy(gang).spare_pools) or gang.away or gang.grant.elsewhere:
            elsewhere = tuple(sorted(Counter(workers_away(gang, self.cache, spare_pools).values()).items()))
            if elsewhere != gang.grant.elsewhere:
                self.amend_grant(gang, elsewhere=elsewhere)
        if before != after:
            self.amend_grant(gang, max_np=after * gang.job.procs_per_worker, resized_at=self.now)
            if after < before or preemptor:
                gang.amend_status(preemptors=self._preemptors(gang, preemptor))
            if gang.key not in self.admitted:
                reason, verb = (
                    (EventReason.GROWN, "grew") if after > before else (EventReason.SHRUNK, "shrank")
                )
                window = f"the window is {gang.grant.min_np} to {gang.grant.max_np} processes"
                message = f"{verb} from {before} to {counted(after, 'worker')} {why}; {window}"
                self.post(gang, reason, message, cause)
        self.account_for(gang)

    def replace_workers(
        self, gang: Gang, old: list[Assignment], new: list[Assignment], preemptor: JobKey
    ) -> None:
        """The successors take the same ordinals, so they are created only when the old pods have gone."""
        self.unassign(gang, old)
        self.assign(gang, new, (each.position.ordinal for each in old))
        self.amend_grant(gang, resized_at=self.now)
        gang.amend_status(preemptors=self._preemptors(gang, preemptor))
        self.account_for(gang)

    def release(self, gang: Gang) -> None:
        """Ends a gang's grant. What this pass had decided about it is void, but not what it found out."""
        self.unassign(gang, gang.assignments.members())
        gang.end_grant(self.now)
        of_nodes = [event for event in self.change(gang).events if event.reason is EventReason.NODE_FAILING]
        self.changes[gang.key] = Change(gang.job, events=of_nodes)

    def requeue(
        self,
        gang: Gang,
        cause: Cause,
        why: str,
        *,
        backoff: float | None = None,
        preemptor: JobKey | None = None,
    ) -> None:
        """Returns a gang to its place in the queue. The write suspends its job, which stops its pods.

        A backoff counts as a failed start. If the job never ran, that uses none of its time limit.
        """
        run_before, refunded = gang.status.run_seconds, backoff is not None and gang.grant.running_at is None
        self.release(gang)
        gang.move_to(
            State.QUEUED,
            reason=Reason.BACKOFF if backoff else Reason.STOPPING,
            message=f"requeued because {why}",
            queued_at=self.now,
            run_seconds=run_before if refunded else gang.status.run_seconds,
            requeues=gang.status.requeues + 1,
            failed_starts=gang.status.failed_starts + (backoff is not None),
            not_before=self.now + backoff if backoff else None,
            last_requeue=Requeue(cause, why),
            preemptors=self._preemptors(gang, preemptor),
        )
        evicted = cause in (Cause.PREEMPTED, Cause.RECLAIMED)
        sequel = "" if gang.job.operator else "; its pods are deleted, and have no owner to make them again"
        reason = EventReason.PREEMPTED if evicted else EventReason.REQUEUED
        self.post(gang, reason, gang.status.message + sequel, cause)
        self.account_for(gang)

    def _preemptors(self, gang: Gang, latest: JobKey | None) -> tuple[JobKey, ...]:
        """Whom a gang's pods leave for. This is stored, so that a restart keeps the nodes for those jobs."""
        no_longer_nominated = set(gang.job.status.preemptors) - self.cluster.nominated.keys()
        waiting = [key for key in gang.status.preemptors if key not in (*no_longer_nominated, latest)]
        return (*waiting, latest) if latest else tuple(waiting)
