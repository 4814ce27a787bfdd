"""Keeps each waiting job's reason true. It works behind admissions, and at a bounded rate."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from admission.controller.reporting.events import BATCH, Announcer
from admission.controller.writer import Writer
from admission.model.patches import JobUpdate
from admission.model.reasons import Reason, State
from admission.planner.decisions import Change, Event, EventReason
from admission.planner.diagnostics.reasons import Diagnoser, Diagnosis
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang
from admission.planner.view import View

REWORD_AFTER = 30.0  # the least time between two messages for one job with the same reason
REWRITES_PER_SWEEP = 40  # A job's first reason does not count toward this.
SLICE = 0.01  # the longest that a sweep keeps the planner waiting
CPU_SHARE = 0.1


class Reporter:
    def __init__(self, view: View, writer: Writer, announcer: Announcer) -> None:
        self._view, self._writer, self._announcer = view, writer, announcer
        self.due = asyncio.Event()

    async def run(self) -> None:
        await self.due.wait()
        while True:
            self.due.clear()
            await self._announcer.lull()
            spent, changes, again_at = await self._sweep()
            await asyncio.sleep(max(0.05, spent / CPU_SHARE, min(changes, REWRITES_PER_SWEEP) / 20))
            with suppress(TimeoutError):
                async with asyncio.timeout(again_at and again_at - time.time()):
                    await self.due.wait()

    async def _sweep(self) -> tuple[float, int, float | None]:
        """Returns the time that it took to think, the rewrites made, and when those put off are due."""
        waiting = [gang for gang in self._view.gangs.values() if gang.state is State.QUEUED]
        waiting.sort(key=lambda gang: (gang.status.reason is not Reason.PENDING, gang.explained_at))
        diagnoser, batch = Diagnoser(self._view, time.time()), list[Change]()
        spent, rewrites, again_at, began = 0.0, 0, None, time.perf_counter()
        for gang in waiting:
            if (diagnosis := self._news(diagnoser, gang)) and rewrites < REWRITES_PER_SWEEP:
                if diagnosis.reason is gang.status.reason and time.time() < gang.explained_at + REWORD_AFTER:
                    again_at = again_at or gang.explained_at + REWORD_AFTER
                else:
                    rewrites += gang.status.reason is not Reason.PENDING
                    batch.append(_change(gang, diagnosis))
            if len(batch) >= BATCH or time.perf_counter() - began > SLICE:
                spent += time.perf_counter() - began
                await self._write(batch)
                batch, began = [], time.perf_counter()
        spent += time.perf_counter() - began
        await self._write(batch)
        return spent, rewrites, again_at

    def _news(self, diagnoser: Diagnoser, gang: Gang) -> Diagnosis | None:
        unsettled = gang.write_in_flight or gang.key in self._view.stale or gang.resting_until > diagnoser.now
        if unsettled or gang.gone or gang.state is not State.QUEUED:
            return None
        with working_on(gang.key):
            diagnosis = diagnoser.diagnose(gang)
        known = diagnosis == (gang.status.reason, gang.status.message)
        return None if known or diagnosis.reason is Reason.PENDING else diagnosis

    async def _write(self, batch: list[Change]) -> None:
        await asyncio.gather(*map(self._writer.write, batch))
        await asyncio.sleep(0)
        await self._announcer.lull()


def _change(gang: Gang, diagnosis: Diagnosis) -> Change:
    status = replace(gang.status, reason=diagnosis.reason, message=diagnosis.message)
    change = Change(gang.job, update=JobUpdate(gang.state, status, gang.replicas))
    if gang.status.reason is Reason.PENDING:
        change.notes.append(Event(gang.job, EventReason.QUEUED, f"{diagnosis.reason}: {diagnosis.message}"))
    gang.write_in_flight, gang.explained_at = True, time.time()
    return change
