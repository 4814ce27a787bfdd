"""Writes the ledger into UsageRecords, and counts it for Prometheus."""

import asyncio
import logging
import time
from functools import partial

from admission.accounting.counts import QUOTAS, UNMANAGED, seconds_between
from admission.accounting.entries import KUEUES
from admission.accounting.journal import Journal
from admission.accounting.ledger import Ledger
from admission.accounting.records import DAY, DAY_LABEL, day_of, days_between
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import USAGE_RECORDS
from admission.controller.reporting import metrics
from admission.model.keys import Json
from admission.model.times import parse_time
from admission.planner import queries
from admission.planner.view import View

log = logging.getLogger(__name__)

EVERY = 15.0  # seconds
LONGEST_GAP = 7 * DAY  # after which pods that were there all along are no longer counted for it


def guarantee_of(view: View, queue: str, pool: str) -> tuple[int, str]:
    policy = queries.policies(view).get(queue)
    if policy and policy.local_queue:
        return KUEUES, ""
    return queries.guarantee(view, queue, pool), policy.ancestors[0] if policy and policy.ancestors else ""


class Recorder:
    """For one term as the leader."""

    def __init__(self, api: Api, view: View, ledger: Ledger, days: int) -> None:
        """With `days` at zero it only counts."""
        self._api, self._view, self._ledger, self._days = api, view, ledger, days
        self._journal: Journal | None = None
        self._unwritten: list[Json] = []
        self._open_page, self._pruned_on, self._failures = "", "", 0
        self._counted_until, self._stored_until = time.time(), 0.0

    async def record(self) -> None:
        """All up to now. What cannot be written is kept for the next time."""
        for _ in self._ledger.reconsider(time.time()):
            await asyncio.sleep(0)
        self._ledger.settle()
        self._ledger.close_until(now := time.time())
        self._count(now)
        try:
            if self._days:
                await self._store(now)
            self._ledger.forget_before(self._stored_until if self._days else now)
            self._failures = 0
        except ClusterError as error:
            metrics.UNRECORDED.inc()
            if not self._failures % 40:
                log.warning("cannot record usage", extra={"fields": {"error": str(error)}})
            self._failures += 1

    async def _store(self, now: float) -> None:
        if self._journal is None:
            self._stored_until = await self._recorded_until(now)
            self._journal = Journal(self._ledger, partial(guarantee_of, self._view), self._stored_until)
        await self._write(self._journal)
        self._unwritten = self._journal.advance(now)
        wrote = bool(self._unwritten)
        await self._write(self._journal)
        if wrote and self._pruned_on != day_of(now):  # Only then, so that an idle cluster writes nothing.
            await self._api.delete_all(USAGE_RECORDS, f"{DAY_LABEL}<{day_of(max(0, now - self._days * DAY))}")
            self._pruned_on = day_of(now)

    async def _recorded_until(self, now: float) -> float:
        for back in (0, DAY, LONGEST_GAP):
            if records := await self._api.list(USAGE_RECORDS, labels=days_between(now - back, now + DAY)):
                return max(parse_time(each["spec"]["until"]) or 0.0 for each in records)
        return round(self._ledger.began_at, 3)

    async def _write(self, journal: Journal) -> None:
        """Each write has the whole page, so it does no harm to repeat one."""
        while self._unwritten:
            record = self._unwritten[0]
            name = record["metadata"]["name"]
            try:
                if name == self._open_page:
                    await self._api.patch(USAGE_RECORDS, name, record)
                else:
                    await self._api.create(USAGE_RECORDS, record)
            except ApiError as error:
                if error.status == 409:
                    self._open_page = name
                    continue
                if error.status == 404 and name == self._open_page:  # Somebody has deleted it.
                    self._unwritten, self._open_page = [], ""
                    journal.start_over(self._stored_until)
                raise
            self._open_page = name
            self._unwritten.pop(0)
        self._stored_until = journal.until

    def _count(self, now: float) -> None:
        counts = seconds_between(self._ledger, partial(guarantee_of, self._view), self._counted_until, now)
        self._counted_until = now
        for (queue, pool, what), seconds in counts.items():
            if what == UNMANAGED:
                metrics.UNMANAGED_SECONDS.labels(pool).inc(seconds)
            else:
                counter = metrics.GPU_SECONDS if what in QUOTAS else metrics.LOST_SECONDS
                counter.labels(queue, pool, what).inc(seconds)
