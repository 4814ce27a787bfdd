"""Joins the planner to Kueue for one term of leadership: quota in before each pass, writes after it.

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
from admission.model.jobs import Job
from admission.model.keys import JobKey
from admission.model.policies import Problem
from admission.model.reasons import State
from admission.model.reservations import FlavorConstraints, QuotaReservation
from admission.model.selectors import NODE_NAME, Requirement
from admission.model.words import listed
from admission.planner import queries
from admission.planner.decisions import Plan
from admission.planner.faults import working_on
from admission.planner.queries import JobReport
from admission.planner.view import View

log = logging.getLogger(__name__)

SYNC_PATIENCE = 10.0  # how long all queues wait, at the start of a term, for Kueue's objects
AUDIT_EVERY = 0.5
PROBE_AGAIN_AFTER = 60.0
NO_NODE = FlavorConstraints((Requirement(NODE_NAME, "In"),))


class Bridge:
    def __init__(self, api: Api, view: View, tasks: asyncio.TaskGroup, wake: Callable[[], None]) -> None:
        self._api, self._view, self._tasks, self._wake = api, view, tasks, wake
        self._mirror = Mirror(api, self._on_change)
        self._sender = Sender(api, self._mirror)
        self._began: float | None = None  # when the watches were started
        self._sight = (False, False)  # at the last pass: whether the mirror was current, and Kueue installed
        self._looked_at: list[JobKey] = []
        self._wanted: dict[JobKey, int] = {}
        self._timers: dict[JobKey, tuple[float, asyncio.TimerHandle]] = {}
        self._audit_due = False

    async def begin(self) -> None:
        """Call before the term's first pass, which would requeue a running job that had no reservation."""
        view = self._view
        view.forget_kueue()
        if not (self._has_queues() or any(map(self._concerns, queries.all_keys(view)))):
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
            view.touch([*filter(self._concerns, queries.all_keys(view)), *self._mirror.workloads])
        self._looked_at = list(filter(self._concerns, queries.dirty_keys(view)))
        for key in self._looked_at:
            with working_on(key):
                self._read(key, now)

    def _read(self, key: JobKey, now: float) -> None:
        view, report = self._view, queries.report(self._view, key)
        if report is None or report.gone:
            view.put_quota_reservation(key, None)
        elif report.writing:
            return  # It is dirty again when its write has been answered.
        elif not self._mirror.current:
            reservation = _as_it_stands(report.job, queries.quota_reservation(view, key))
            view.put_quota_reservation(key, reservation, self._blindness(key, now))
        else:
            holding = self._holding(report, now)
            reservation = holding.reservation()
            view.put_quota_reservation(key, reservation, None if reservation else self._reason(holding))
            self._look_again(key, holding.wake_at)

    def after_pass(self, plan: Plan, now: float) -> None:
        if self._began is None:
            return
        self._audit_due = True
        looked_at = dict.fromkeys(self._looked_at)
        if plan.wanted is not None:
            looked_at |= dict.fromkeys(key for key, _ in self._wanted.items() ^ plan.wanted.items())
            self._wanted = plan.wanted
        if self._sight == (True, True):
            reports = {key: queries.report(self._view, key) for key in looked_at}
            ranks = {key: report.rank if report else (0, 0, 0, key) for key, report in reports.items()}
            # Kueue orders equals by when their Workloads were made.
            for key in sorted(reports, key=ranks.__getitem__):
                with working_on(key):
                    self._write(key, reports[key], now)

    def _has_queues(self) -> bool:
        return any(policy.local_queue for policy in queries.policies(self._view).values())

    def _concerns(self, key: JobKey) -> bool:
        return key in self._mirror.workloads or queries.involves_kueue(self._view, key)

    def _holding(self, report: JobReport, now: float) -> Holding:
        key, freed = report.key, self._sender.being_freed(report.key)
        workloads = (w for w in self._mirror.workloads.get(key, {}).values() if w.name not in freed)
        return Holding(self._view, report, workloads, self._mirror.setup, self._wanted.get(key, 0), now)

    def _reason(self, holding: Holding) -> str | None:
        if holding.ask and not self._mirror.installed:
            return NOT_INSTALLED
        failure = self._sender.failures.get(holding.job.key)
        return failure.message if failure and holding.ask else holding.says()

    def _blindness(self, key: JobKey, now: float) -> str:
        if now < (patience := (self._began or 0) + SYNC_PATIENCE):
            self._look_again(key, patience)
            return ""
        return UNREADABLE

    def _write(self, key: JobKey, report: JobReport | None, now: float) -> None:
        sender = self._sender
        if key in sender.flights or queries.is_set_aside(self._view, key) or (report and report.writing):
            return
        workloads = self._mirror.workloads.get(key, {}).values()
        if report is None or report.gone:
            decided = disown(workloads, None)
        else:
            holding = self._holding(report, now)
            decided = disown(workloads, report.job.uid) + decide(holding)
            self._look_again(key, holding.wake_at)
        failure = sender.failures.get(key)
        if not decided:
            sender.failures.pop(key, None)
        elif failure and failure.rest_until > now:
            self._look_again(key, failure.rest_until)
        else:
            sender.flights[key] = Flight(decided)
            self._view.touch([key])  # Quota on its way back is out of the reservation from the next pass on.
            self._tasks.create_task(self._send(key))

    async def _send(self, key: JobKey) -> None:
        await self._sender.send(key)
        self._on_change([key])

    def _look_again(self, key: JobKey, moment: float) -> None:
        earlier, timer = self._timers.get(key, (math.inf, None))
        if moment < earlier:
            if timer:
                timer.cancel()
            loop = asyncio.get_running_loop()
            self._timers[key] = moment, loop.call_later(moment - time.time(), self._on_time, key)

    def _on_time(self, key: JobKey) -> None:
        del self._timers[key]
        self._on_change([key])

    def _on_change(self, jobs: Iterable[JobKey]) -> None:
        self._audit_due = True
        for key in jobs:
            if flight := self._sender.flights.get(key):
                flight.news.set()
            workloads = self._mirror.workloads.get(key, {}).values()
            # The jobs that Kueue manages by itself have Workloads too, and are no reason for a pass.
            if queries.job(self._view, key) or any(each.role for each in workloads):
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
        if self._view.put_kueue_problems(self._problems()):
            self._wake()

    def _problems(self) -> dict[str, list[Problem]]:
        view, mirror = self._view, self._mirror
        policies = [policy for policy in queries.policies(view).values() if policy.local_queue]
        if not mirror.current:
            overdue = time.time() >= (self._began or 0) + SYNC_PATIENCE
            return {policy.name: [Problem("KueueUnreadable", UNREADABLE)] for policy in policies if overdue}
        if not mirror.installed:
            return {policy.name: [Problem("KueueNotInstalled", NOT_INSTALLED)] for policy in policies}
        in_use, taken = defaultdict[str, set[str]](set), defaultdict[str, list[str]](list)
        for key, workloads in mirror.workloads.items():
            if (
                (report := queries.report(view, key))
                and not report.gone
                and report.state is not State.FINISHED
            ):
                in_use[report.job.queue].add(key.namespace)
                if any(w.role is None and w.job_uid == report.job.uid for w in workloads.values()):
                    taken[report.job.queue].append(str(key))
        problems = {
            policy.name: [*mirror.setup.problems(policy, queries.namespaces(view), in_use[policy.name])]
            for policy in policies
        }
        for queue, jobs in taken.items():
            message = f"Kueue's own integration has taken job {listed(sorted(jobs))}; {LEAVE_ALONE}"
            problems.setdefault(queue, []).insert(0, Problem("KueueManagesJobs", message))
        return problems


def _as_it_stands(job: Job, last: QuotaReservation | None) -> QuotaReservation | None:
    """With no word from Kueue, a running job keeps its size. No pod is placed if its flavor is not known."""
    grant = job.status.grant
    if not (grant and grant.from_kueue):
        return None
    size = job.workers_in(grant)
    if last is None:
        return QuotaReservation(size, (NO_NODE,) * len(job.pod_sets))
    return last._replace(workers=min(size, last.workers))
