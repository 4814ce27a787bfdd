"""Keeps each waiting job's `startsBy` true. It works behind admissions, and at a bounded rate."""

import asyncio
import math
import time
from dataclasses import replace

from admission.controller.reporting.events import Announcer
from admission.controller.waiting import wait_until
from admission.controller.writer import Writer
from admission.model.keys import JobKey
from admission.model.patches import JobUpdate
from admission.model.reasons import Reason, State
from admission.model.status import Estimate
from admission.planner import queries
from admission.planner.decisions import Change
from admission.planner.faults import working_on
from admission.planner.view import View

WRITES_PER_SECOND, BURST = 1.0, 50
LEAST_PAUSE = 1.0
SLICE = 0.01  # the longest that a forecast keeps the planner waiting
CPU_SHARE = 0.05
# A new time is written if it differs by this part of the wait, and by so many seconds.
LATER, EARLIER = (0.01, 2.0), (0.1, 10.0)


def is_news(stored: Estimate | None, found: Estimate | None, now: float) -> bool:
    if not (stored and found and stored.starts_by and found.starts_by):
        return stored != found
    part, least = LATER if found.starts_by > stored.starts_by else EARLIER
    moved = abs(found.starts_by - stored.starts_by) > max(least, part * (stored.starts_by - now))
    return moved or stored.note != found.note


class Estimator:
    def __init__(self, view: View, writer: Writer, announcer: Announcer) -> None:
        self._view, self._writer, self._announcer = view, writer, announcer
        self._allowance, self._allowed_at = float(BURST), time.time()
        self._written_at: dict[JobKey, float] = {}
        self.due = asyncio.Event()

    async def run(self) -> None:
        await self.due.wait()
        while True:
            self.due.clear()
            await self._announcer.lull()
            found, spent = await self._forecast()
            finished = await self._write(found)
            await asyncio.sleep(max(LEAST_PAUSE, spent / CPU_SHARE))
            # An estimate must not stand when its time has passed.
            first = min((each.starts_by for each in found.values() if each.starts_by), default=math.inf)
            await wait_until(self.due, first if finished else 0)

    async def _forecast(self) -> tuple[dict[JobKey, Estimate], float]:
        """Also returns the time that it took."""
        found, spent, began = dict[JobKey, Estimate](), 0.0, time.perf_counter()
        with working_on(queries.FORECAST):
            for step in queries.forecast(self._view, time.time()):
                found.update([step] if step else ())
                if time.perf_counter() - began > SLICE:
                    spent += time.perf_counter() - began
                    await asyncio.sleep(SLICE)
                    began = time.perf_counter()
        return found, spent + time.perf_counter() - began

    async def _write(self, found: dict[JobKey, Estimate]) -> bool:
        """Those that were written longest ago first. Returns whether none is left."""
        now, stored = time.time(), queries.estimates(self._view)
        self._allowance = min(BURST, self._allowance + (now - self._allowed_at) * WRITES_PER_SECOND)
        self._allowed_at, written_at = now, self._written_at
        self._written_at = {key: written_at[key] for key in written_at.keys() & stored.keys()}
        news = [key for key in found | stored if is_news(stored.get(key), found.get(key), now)]
        for key in sorted(news, key=lambda key: written_at.get(key, 0.0)):
            if self._allowance < 1:
                return False
            job = queries.settled_job(self._view, key, time.time())
            if job and job.state is State.QUEUED and job.status.reason is not Reason.PENDING:
                self._allowance, self._written_at[key] = self._allowance - 1, now
                status = replace(job.status, estimate=found.get(key))
                self._view.begin_write(key)
                await self._writer.write(Change(job, update=JobUpdate(job.state, status, job.replicas)))
        return True
