"""Where the page's answers come from, and how far each can be trusted."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from admission.accounting.records import DAY, Series, Table
from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.model.keys import Json
from admission.model.times import format_duration
from tidegate.leases import leaderless
from tidegate.operations.doctor.observing import only_observes
from tidegate.periods import parse_period_end
from tidegate.reports.explain.report import events_of
from tidegate.reports.history.hours import as_rows, hours_by
from tidegate.reports.history.sizes import sizes
from tidegate.reports.history.tally import tally
from tidegate.reports.live import Live
from tidegate.reports.snapshot import Snapshot
from tidegate.web import views
from tidegate.web.history import FRESH_FOR, History
from tidegate.web.views import Query

CHECK_EVERY = 5.0
PATIENCE = 3.0  # for what is not watched
DEFAULT_PERIOD = "7d"
MOST_ROWS = 200
CHART_DAYS = 7


class Source:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._live, self._history = api, Live(api, namespace), History(api)
        self._leaderless: str | None = None
        self._observes = False
        self._usage: tuple[str, float, Json] | None = None  # the last answer, with its period and time

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._live.run())
            with suppress(ClusterError):
                await self._history.since(time.time() - CHART_DAYS * DAY)
            while True:
                with suppress(ClusterError):
                    self._observes = await only_observes(self._api)
                    self._leaderless = await leaderless(self._api)
                await asyncio.sleep(CHECK_EVERY)

    def status(self) -> Json:
        live = self._live
        if not live.synced:
            state, message = ("unreachable", str(live.error)) if live.error else ("loading", None)
        elif (age := live.stale_for) is not None:
            why = live.error or "the API server has stopped answering"
            state, message = "stale", f"this is the cluster as it was {format_duration(age)} ago: {why}"
        elif self._leaderless:
            state, message = "stale", f"{self._leaderless}; run `tidegate doctor`"
        else:
            state, message = "live", None
        cluster = self._api.credentials.context or self._api.credentials.server.partition("//")[2]
        return {"state": state, "message": message, "cluster": cluster, "observes": self._observes}

    def view(self, show: Callable[[Snapshot, Query], Json], query: Query) -> Json | None:
        snapshot = self._live.current()
        return show(snapshot, query) if snapshot else None

    async def job(self, namespace: str, kind: str, name: str) -> Json | None:
        snapshot, events, series = self._live.current(), None, list[Series]()
        if report := snapshot and views.find_report(snapshot, namespace, kind, name):
            with suppress(ClusterError, TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    events = await events_of(self._api, report)
                    since = max(report.status.submitted_at, time.time() - CHART_DAYS * DAY)
                    series, _ = await self._history.since(since)
        if (snapshot := self._live.current()) is None:
            return None
        if (report := views.find_report(snapshot, namespace, kind, name)) is None:
            return {"hidden": f"namespace {namespace} has no {kind} {name} that is managed and yours to see"}
        steps = sizes(report.job, series, events or (), snapshot.now)
        return views.job(snapshot, report, events) | {"sizes": steps, "now": snapshot.now}

    async def hours(self, period: str, *groupings: str) -> tuple[list[Table], list[str]]:
        """Raises ValueError for a period that is none, and ClusterError."""
        since = min(now := time.time(), parse_period_end(period, now))
        series, problems = await self._history.since(since)

        def add_up() -> list[Table]:
            uses = tally(series, since, now)
            return [hours_by(uses, by) for by in groupings]

        return await asyncio.to_thread(add_up), problems

    async def usage(self, query: Query) -> Json:
        period = query.get("since") or DEFAULT_PERIOD
        away = self._live.stale_for is not None  # Asking would only keep the banner waiting.
        if self._usage and self._usage[0] == period and (away or time.time() < self._usage[1] + FRESH_FOR):
            return self._usage[2]
        try:
            tables, problems = await self.hours(period, "queue", "user")
        except (ValueError, ClusterError) as error:
            return {"hidden": str(error), "since": period}
        answer: Json = {"since": period, "problems": problems}
        for by, table in zip(("queue", "user"), tables, strict=True):
            answer[by] = {"rows": list(islice(as_rows(table), MOST_ROWS)), "total": len(table["name"])}
        self._usage = period, time.time(), answer
        return answer
