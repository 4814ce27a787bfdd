"""Keeps each waiting job's reason true. It works behind admissions, and at a bounded rate."""

import asyncio
import math
import time
from dataclasses import replace

from admission.controller.reporting.events import BATCH, Announcer
from admission.controller.waiting import wait_until
from admission.controller.writer import Writer
from admission.model.jobs import Job
from admission.model.keys import JobKey
from admission.model.patches import JobUpdate
from admission.model.reasons import Reason, State
from admission.planner import queries
from admission.planner.decisions import Change, Event, EventReason
from admission.planner.faults import working_on
from admission.planner.queries import Diagnosis, Explainer
from admission.planner.view import View

REWORD_AFTER = 30.0  # the least time between two messages for one job with the same reason
REWRITES_PER_SWEEP = 40  # A job's first reason does not count toward this.
SLICE = 0.01  # the longest that a sweep keeps the planner waiting
CPU_SHARE = 0.1
FLOOD = 100  # jobs without a reason. Beyond that, reasons do not pause, and their Events wait.


class Reporter:
    def __init__(self, view: View, writer: Writer, announcer: Announcer) -> None:
        self._view, self._writer, self._announcer = view, writer, announcer
        self._written_at: dict[JobKey, float] = {}  # each waiting job's reason
        self.due = asyncio.Event()

    async def run(self) -> None:
        await self.due.wait()
        while True:
            self.due.clear()
            await self._announcer.lull()
            spent, changes, again_at = await self._sweep()
            await asyncio.sleep(max(0.05, spent / CPU_SHARE, min(changes, REWRITES_PER_SWEEP) / 20))
            await wait_until(self.due, again_at or math.inf)

    async def _sweep(self) -> tuple[float, int, float | None]:
        """Returns the thinking time to make up for, the rewrites made, and when those put off are due."""
        waiting, now = queries.waiting(self._view), time.time()
        written_at = self._written_at = {key: self._written_at.get(key, 0.0) for key in waiting}
        explainer, batch = Explainer(self._view, now), list[Change]()
        spent, rewrites, again_at, began = 0.0, 0, None, time.perf_counter()
        flood = sum(reason is Reason.PENDING for reason in waiting.values()) > FLOOD
        self._announcer.reasons_pending, firsts = flood, 0
        for key in sorted(waiting, key=lambda key: (waiting[key] is not Reason.PENDING, written_at[key])):
            job = queries.settled_job(self._view, key, now)
            if job and (diagnosis := _news(explainer, job)) and rewrites < REWRITES_PER_SWEEP:
                if diagnosis.reason is job.status.reason and time.time() < written_at[key] + REWORD_AFTER:
                    again_at = again_at or written_at[key] + REWORD_AFTER
                else:
                    rewrites += job.status.reason is not Reason.PENDING
                    firsts += job.status.reason is Reason.PENDING
                    self._view.begin_write(key)
                    written_at[key] = time.time()
                    batch.append(_change(job, diagnosis))
            if len(batch) >= BATCH or time.perf_counter() - began > SLICE:
                spent += time.perf_counter() - began
                await self._write(batch)
                batch, began = [], time.perf_counter()
        spent += time.perf_counter() - began
        await self._write(batch)
        self._announcer.reasons_pending = flood and firsts > 0
        return 0 if self._announcer.reasons_pending else spent, rewrites, again_at

    async def _write(self, batch: list[Change]) -> None:
        await asyncio.gather(*map(self._writer.write, batch))
        await asyncio.sleep(0)
        await self._announcer.lull()


def _news(explainer: Explainer, job: Job) -> Diagnosis | None:
    if job.state is not State.QUEUED:
        return None
    with working_on(job.key):
        diagnosis = explainer.diagnose(job.key)
    known = diagnosis == (job.status.reason, job.status.message)
    return None if known or diagnosis.reason is Reason.PENDING else diagnosis


def _change(job: Job, diagnosis: Diagnosis) -> Change:
    status = replace(job.status, reason=diagnosis.reason, message=diagnosis.message)
    queued = Event(job, EventReason.QUEUED, f"{diagnosis.reason}: {diagnosis.message}")
    first = job.status.reason is Reason.PENDING
    return Change(job, update=JobUpdate(job.state, status, job.replicas), events=[queued] if first else [])
