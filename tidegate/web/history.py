"""The usage records, kept by day: only the present day's still change."""

import asyncio
import time
from typing import NamedTuple

from admission.accounting.records import DAY, Series
from admission.cluster.api import Api
from tidegate.reports.history.loading import load_series

FRESH_FOR = 5.0
CLOSED_AFTER = 3600.0  # A controller may write a day's last page late.
KEPT_DAYS, MOST_DAYS = 8, 400
KEPT_UNUSED_FOR = 600.0


class _Day(NamedTuple):
    read_at: float
    series: list[Series]
    problems: list[str]


class History:
    def __init__(self, api: Api) -> None:
        self._api, self._lock = api, asyncio.Lock()
        self._days: dict[int, _Day] = {}
        self._used_at: dict[int, float] = {}

    async def since(self, moment: float) -> tuple[list[Series], list[str]]:
        """Raises ClusterError. Today is always read, so a right that was taken away shows at once."""
        async with self._lock:
            now = time.time()
            today = int(now // DAY)
            wanted = range(min(today, max(int(moment // DAY), today - MOST_DAYS)), today + 1)
            for day in reversed(wanted):
                known, self._used_at[day] = self._days.get(day), now
                if not known or known.read_at < min(now - FRESH_FOR, (day + 1) * DAY + CLOSED_AFTER):
                    self._days[day] = _Day(now, *await load_series(self._api, day * DAY, day * DAY))
            for day in [each for each in self._days if each <= today - KEPT_DAYS]:
                if now > self._used_at[day] + KEPT_UNUSED_FOR:
                    del self._days[day]
            days = [self._days[day] for day in wanted]
        return [each for day in days for each in day.series], [each for day in days for each in day.problems]
