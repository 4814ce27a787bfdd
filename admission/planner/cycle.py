"""One pass in progress, and the moves that its steps can make. Each move is entered in the books at once."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

from admission.model.keys import Key
from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import Cause, Reason, State
from admission.model.status import Grant, Requeue
from admission.model.words import counted
from admission.planner.decisions import Change, Deletion, Event, EventReason
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility
from admission.planner.view import View


class Cycle:
    def __init__(self, view: View, now: float) -> None:
        self.view, self.now = view, now
        self.cache = view.cache
        self.changes: dict[Key, Change] = {}
        self.wake_at = math.inf
        self.wanted: dict[Key, int] = {}
        self.admitted: set[Key] = set()
        self.moves = 0  # lets a step tell whether what it worked out earlier in the pass still holds

    def change(self, gang: Gang) -> Change:
        if gang.key not in self.changes:
            self.changes[gang.key] = Change(gang.job)
        return self.changes[gang.key]

    def wake(self, moment: float) -> None:
        self.wake_at = min(self.wake_at, moment)

    def look_again(self, gang: Gang, moment: float) -> None:
        self.view.timers[gang.key] = min(moment, self.view.timers.get(gang.key, math.inf))

    def reached(self, gang: Gang, moment: float) -> bool:
        """Whether a moment has come. If not, the gang is looked at again when it does."""
        if moment > self.now:
            self.look_again(gang, moment)
        return moment <= self.now

    def note(self, gang: Gang, reason: EventReason, message: str, cause: Cause | None = None) -> None:
        self.change(gang).notes.append(Event(gang.job, reason, message, cause))

    def book(self, gang: Gang) -> None:
        self.moves += 1
        self.view.book(gang, self.now)

    def amend_grant(self, gang: Gang, **changes: Any) -> None:
        self.change(gang)
        gang.status = replace(gang.status, grant=replace(gang.grant, **changes))

    def delete(self, gang: Gang, pod: Pod, grace: int | None = None) -> None:
        """No pod outlasts its queue's cap. A grace of zero would remove the pod without waiting for it.

        A pod that is already leaving is given the shorter period too, though no plan counts on that: only a
        kubelet that has not begun to stop it, or that restarts, takes any notice.
        """
        longest = self.view.policy(gang).max_drain_timeout
        grace = max(1, int(min(pod.grace if grace is None else grace, longest)))
        if pod.deadline is None or grace < pod.grace:
            self.change(gang).deletions.append(Deletion(pod, grace))

    def take(self, gang: Gang, assignments: list[Assignment], slots: Iterator[int] | None = None) -> None:
        """Gives a gang seats that are already in the ledger, and a slot to each new worker."""
        slots = slots or self.open_slots(gang)
        for assignment in assignments:
            assignment.gang = gang.key
            if assignment.slot != LAUNCHER and (slot := next(slots, None)) is not None:
                assignment.slot = slot
            elif assignment.slot != LAUNCHER:
                self.cache.remove([assignment])
                continue
            gang.assignments[assignment.slot] = assignment

    def open_slots(self, gang: Gang) -> Iterator[int]:
        """A rigid job's indexes are fixed. An elastic one passes over those whose old pod is still there."""
        if not gang.admitted:
            return count()
        taken = set(gang.assignments) | gang.finished_slots()
        if not gang.job.elastic:
            return (slot for slot in range(gang.size) if slot not in taken)
        taken |= {assignment.slot for assignment in gang.departed}
        return (slot for slot in islice(count(), min(gang.job.index_limit, 2**31)) if slot not in taken)

    def drop(self, gang: Gang, assignments: Iterable[Assignment]) -> None:
        """Takes seats from a gang. A pod goes on holding its node until it has gone."""
        for assignment in list(assignments):
            del gang.assignments[assignment.slot]
            if assignment.pod:
                self.cache.set_preemptibility(assignment, Preemptibility.LEAVING)
                gang.departed.append(assignment)
            else:
                self.cache.remove([assignment])

    def nomination(self, gang: Gang, pool: str | None, assignments: list[Assignment]) -> None:
        """Holds seats for a waiting gang, in place of any that it held."""
        self.drop(gang, gang.assignments.values())
        gang.nomination = pool
        self.take(gang, assignments)
        self.book(gang)

    def admit(self, gang: Gang, pool: str, assignments: list[Assignment]) -> None:
        self.take(gang, assignments)
        processes = gang.job.min_workers * gang.job.slots
        policy = self.view.policy(gang)
        max_drain, kueue = max(1, int(policy.max_drain_timeout)), policy.local_queue is not None
        grant = Grant(pool, processes, processes, self.now, self.now, max_drain, from_kueue=kueue)
        gang.state, gang.nomination = State.ADMITTED, None
        gang.status = replace(gang.status, grant=grant, starts=gang.status.starts + 1, not_before=None)
        gang.status = replace(gang.status, leaving_for=())
        gang.ended_launcher = None
        self.admitted.add(gang.key)
        self.change(gang)
        self.book(gang)

    def resize(self, gang: Gang, cause: Cause, why: str, leaving_for: Key | None = None) -> None:
        """Brings an elastic gang's grant into line with its seats."""
        before, after = gang.size, max(gang.minimum, gang.assigned_workers)
        if before != after:
            self.amend_grant(gang, max_np=after * gang.job.slots, resized_at=self.now)
            if after < before:
                self._leave_for(gang, leaving_for)
            if gang.key not in self.admitted:
                reason, verb = (
                    (EventReason.GROWN, "grew") if after > before else (EventReason.SHRUNK, "shrank")
                )
                window = f"the window is {gang.grant.min_np} to {gang.grant.max_np} processes"
                self.note(
                    gang,
                    reason,
                    f"{verb} from {before} to {counted(after, 'worker')} {why}; {window}",
                    cause,
                )
        self.book(gang)

    def requeue(
        self,
        gang: Gang,
        cause: Cause,
        why: str,
        *,
        backoff: float | None = None,
        leaving_for: Key | None = None,
    ) -> None:
        """Stops a whole gang and returns it to its place. With a backoff, its start counts as failed."""
        self.drop(gang, gang.assignments.values())
        status = gang.status
        gang.state = State.QUEUED
        gang.status = replace(
            status,
            reason=Reason.BACKOFF if backoff else Reason.STOPPING,
            message=f"requeued because {why}",
            queued_at=self.now,
            grant=None,
            requeues=status.requeues + 1,
            failed_starts=status.failed_starts + (backoff is not None),
            not_before=self.now + backoff if backoff else None,
            last_requeue=Requeue(cause, why),
        )
        self._leave_for(gang, leaving_for)
        of_nodes = [note for note in self.change(gang).notes if note.reason is EventReason.NODE_FAILING]
        self.changes[gang.key] = Change(gang.job, notes=of_nodes)
        evicted = cause in (Cause.PREEMPTED, Cause.RECLAIMED)
        self.note(
            gang, EventReason.PREEMPTED if evicted else EventReason.REQUEUED, gang.status.message, cause
        )
        self.book(gang)

    def _leave_for(self, gang: Gang, taker: Key | None) -> None:
        """Records whom a gang's pods leave for, so that a restarted controller keeps their nodes for it."""
        earlier = set(gang.job.status.leaving_for) - self.view.nominated.keys()
        still_waiting = [key for key in gang.status.leaving_for if key not in earlier and key != taker]
        gang.status = replace(gang.status, leaving_for=(*still_waiting, *([taker] if taker else ())))
