"""Joins the planner to Kueue for one term of leadership: allowances before each pass, writes after it.

Nothing is watched until a queue or a job needs Kueue, and trouble with Kueue stops no other queue.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from admission.capacity.kueue.decide import decide, disown
from admission.capacity.kueue.holding import Holding
from admission.capacity.kueue.mirror import Mirror
from admission.capacity.kueue.sender import Flight, Sender
from admission.capacity.kueue.setup import LEAVE_ALONE, NOT_INSTALLED, UNREADABLE
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import WORKLOADS
from admission.model import keys
from admission.model.keys import Key
from admission.model.reasons import State
from admission.model.selectors import NODE_NAME, Requirement
from admission.model.words import listed
from admission.planner.decisions import Plan
from admission.planner.diagnostics.audit import Problem
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang, QuotaReservation
from admission.planner.view import View

log = logging.getLogger(__name__)

SYNC_PATIENCE = 10.0  # how long all queues wait, at the start of a term, for Kueue's objects
AUDIT_EVERY = 0.5
PROBE_AGAIN_AFTER = 60.0
NO_NODE = (Requirement(NODE_NAME, "In"),)


class Bridge:
    def __init__(self, api: Api, view: View, tasks: asyncio.TaskGroup, wake: Callable[[], None]) -> None:
        self._api, self._view, self._tasks, self._wake = api, view, tasks, wake
        self._mirror = Mirror(api, self._on_change)
        self._sender = Sender(api, self._mirror)
        self._began: float | None = None  # when the watches were started
        self._sight = (False, False)  # at the last pass: whether the mirror was current, and Kueue installed
        self._looked_at: list[Key] = []
        self._wanted: dict[Key, int] = {}
        self._timers: dict[Key, tuple[float, asyncio.TimerHandle]] = {}
        self._audit_due = False

    async def begin(self) -> None:
        """Call before the term's first pass, which would requeue a running job that had no allowance."""
        view = self._view
        for table in (view.quota_reservations, view.kueue_says, view.kueue_problems):
            table.clear()
        if not (self._has_queues() or any(map(_runs_on_kueue, view.gangs.values()))):
            self._tasks.create_task(self._look_for_leftovers())
            return
        self._start_watching()
        with suppress(TimeoutError):
            async with asyncio.timeout(SYNC_PATIENCE):
                while not self._mirror.current:
                    await asyncio.sleep(0.02)
        self._audit()

    def before_pass(self, now: float) -> None:
        view = self._view
        if self._began is None:
            if not self._has_queues():
                return
            self._start_watching()
        if self._sight != (sight := (self._mirror.current, self._mirror.installed)):
            self._sight = sight
            view.touch([*filter(self._concerns, view.gangs), *self._mirror.workloads])
        self._looked_at = [key for key in view.stale if key not in view.set_aside and self._concerns(key)]
        for key in self._looked_at:
            with working_on(key):
                self._read(key, now)

    def _read(self, key: Key, now: float) -> None:
        gang = self._view.gangs.get(key)
        if gang is None or gang.gone:
            self._allow(key, None, None)
        elif gang.write_in_flight:
            return  # It is stale again when its write has been answered.
        elif not self._mirror.current:
            self._allow(
                key, _as_it_stands(gang, self._view.quota_reservations.get(key)), self._blindness(gang, now)
            )
        else:
            holding = self._holding(gang, now)
            reservation = holding.reservation()
            self._allow(key, reservation, None if reservation else self._reason(holding))
            self._look_again(key, holding.wake_at)

    def after_pass(self, plan: Plan, now: float) -> None:
        if self._began is None:
            return
        self._audit_due = True
        looked_at = dict.fromkeys(self._looked_at)
        if plan.wanted or plan.wake_at > now:  # A pass that was cut short has not said what is wanted.
            looked_at |= dict.fromkeys(key for key, _ in self._wanted.items() ^ plan.wanted.items())
            self._wanted = plan.wanted
        if self._sight == (True, True):
            gangs = self._view.gangs
            # Kueue orders equals by when their Workloads were made.
            for key in sorted(looked_at, key=lambda key: gangs[key].rank if key in gangs else (0, 0, key)):
                with working_on(key):
                    self._write(key, now)

    def _has_queues(self) -> bool:
        return any(policy.local_queue for policy in self._view.queues.values())

    def _concerns(self, key: Key) -> bool:
        view = self._view
        if key in self._mirror.workloads or key in view.quota_reservations or key in view.kueue_says:
            return True
        gang = view.gangs.get(key)
        return bool(gang and (view.policy(gang).local_queue or _runs_on_kueue(gang)))

    def _holding(self, gang: Gang, now: float) -> Holding:
        freed = self._sender.being_freed(gang.key)
        workloads = (w for w in self._mirror.workloads.get(gang.key, {}).values() if w.name not in freed)
        return Holding(self._view, gang, workloads, self._mirror.setup, self._wanted.get(gang.key, 0), now)

    def _reason(self, holding: Holding) -> str | None:
        if holding.ask and not self._mirror.installed:
            return NOT_INSTALLED
        failure = self._sender.failures.get(holding.job.key)
        return failure.message if failure and holding.ask else holding.says()

    def _blindness(self, gang: Gang, now: float) -> str:
        if now < (patience := (self._began or 0) + SYNC_PATIENCE):
            self._look_again(gang.key, patience)
            return ""
        return UNREADABLE

    def _allow(self, key: Key, reservation: QuotaReservation | None, says: str | None) -> None:
        self._view.put_quota_reservation(key, reservation)
        if says is None:
            self._view.kueue_says.pop(key, None)
        else:
            self._view.kueue_says[key] = says

    def _write(self, key: Key, now: float) -> None:
        gang, sender = self._view.gangs.get(key), self._sender
        if key in sender.flights or key in self._view.set_aside or (gang and gang.write_in_flight):
            return
        workloads = self._mirror.workloads.get(key, {}).values()
        if gang is None or gang.gone:
            decided = disown(workloads, None)
        else:
            holding = self._holding(gang, now)
            decided = disown(workloads, gang.job.uid) + decide(holding)
            self._look_again(key, holding.wake_at)
        failure = sender.failures.get(key)
        if not decided:
            sender.failures.pop(key, None)
        elif failure and failure.rest_until > now:
            self._look_again(key, failure.rest_until)
        else:
            sender.flights[key] = Flight(decided)
            self._view.touch([key])  # Quota on its way back is out of the allowance from the next pass on.
            self._tasks.create_task(self._send(key))

    async def _send(self, key: Key) -> None:
        await self._sender.send(key)
        self._on_change([key])

    def _look_again(self, key: Key, moment: float) -> None:
        earlier, timer = self._timers.get(key, (math.inf, None))
        if moment < earlier:
            if timer:
                timer.cancel()
            loop = asyncio.get_running_loop()
            self._timers[key] = moment, loop.call_later(moment - time.time(), self._on_time, key)

    def _on_time(self, key: Key) -> None:
        del self._timers[key]
        self._on_change([key])

    def _on_change(self, jobs: Iterable[Key]) -> None:
        self._audit_due = True
        for key in jobs:
            if flight := self._sender.flights.get(key):
                flight.news.set()
            workloads = self._mirror.workloads.get(key, {}).values()
            # The MPIJobs that Kueue manages by itself have Workloads too, and are no reason for a pass.
            if key in self._view.gangs or any(each.role for each in workloads):
                self._view.touch([key])
                self._wake()

    async def _look_for_leftovers(self) -> None:
        """The last Kueue queue may have been deleted while no controller ran."""
        while self._began is None:
            try:
                if await self._api.discover(WORKLOADS) and await self._api.list(
                    WORKLOADS, labels=keys.WORKLOAD_ROLE
                ):
                    self._start_watching()
                return
            except ClusterError as error:
                level = logging.WARNING if isinstance(error, ApiError) else logging.INFO
                log.log(level, "cannot look for Workloads", extra={"fields": {"error": str(error)}})
                await asyncio.sleep(PROBE_AGAIN_AFTER)

    def _start_watching(self) -> None:
        if self._began is None:
            self._began = time.time()
            for watch in self._mirror.watches:
                self._tasks.create_task(watch.run())
            self._tasks.create_task(self._keep_auditing())

    async def _keep_auditing(self) -> None:
        while True:
            await asyncio.sleep(AUDIT_EVERY)
            if self._sight != (self._mirror.current, self._mirror.installed):
                self._wake()
            elif self._audit_due or not self._mirror.current:
                self._audit()

    def _audit(self) -> None:
        self._audit_due = False
        problems = self._problems()
        if problems != self._view.kueue_problems:
            self._view.kueue_problems = problems
            self._wake()

    def _problems(self) -> dict[str, list[tuple[str, str]]]:
        view, mirror = self._view, self._mirror
        policies = [policy for policy in view.queues.values() if policy.local_queue]
        if not mirror.current:
            overdue = time.time() >= (self._began or 0) + SYNC_PATIENCE
            return {policy.name: [Problem("KueueUnreadable", UNREADABLE)] for policy in policies if overdue}
        if not mirror.installed:
            return {policy.name: [Problem("KueueNotInstalled", NOT_INSTALLED)] for policy in policies}
        in_use, taken = defaultdict[str, set[str]](set), defaultdict[str, list[str]](list)
        for key, workloads in mirror.workloads.items():
            if (gang := view.gangs.get(key)) and not gang.gone and gang.state is not State.FINISHED:
                in_use[gang.job.queue].add(key[0])
                if any(w.role is None and w.job_uid == gang.job.uid for w in workloads.values()):
                    taken[gang.job.queue].append(gang.name)
        problems: dict[str, list[tuple[str, str]]] = {
            policy.name: [*mirror.setup.problems(policy, view.surroundings.namespaces, in_use[policy.name])]
            for policy in policies
        }
        for queue, jobs in taken.items():
            message = f"Kueue's own integration has taken job {listed(sorted(jobs))}; {LEAVE_ALONE}"
            problems.setdefault(queue, []).insert(0, Problem("KueueManagesJobs", message))
        return problems


def _runs_on_kueue(gang: Gang) -> bool:
    return bool(gang.job.status.grant and gang.job.status.grant.from_kueue)


def _as_it_stands(gang: Gang, last: QuotaReservation | None) -> QuotaReservation | None:
    """With no word from Kueue, a running job keeps its size. No pod is placed if its flavor is not known."""
    if not gang.job.status.grant or not _runs_on_kueue(gang):
        return None
    size = gang.job.status.grant.max_np // gang.job.slots
    return (
        last._replace(workers=min(size, last.workers))
        if last
        else QuotaReservation(size, NO_NODE, (), NO_NODE)
    )
