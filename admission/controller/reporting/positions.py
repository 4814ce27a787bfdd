"""The order of each queue's waiting jobs, and a ConfigMap from which anybody can read their own job's place.

It has a line of digests for each queue, and names no job, user or queue. One write serves all jobs, however
many have moved up.
"""

import asyncio
import hashlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterable

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import CONFIG_MAPS, QUEUE_POLICIES
from admission.controller.observer import Observer
from admission.controller.reporting import metrics
from admission.controller.reporting.events import Announcer
from admission.model import keys
from admission.model.keys import Json
from admission.model.reasons import Reason
from admission.planner import queries
from admission.planner.queries import JobReport

log = logging.getLogger(__name__)

CONFIG_MAP = "tidegate-positions"
LEAST_PAUSE, PAUSE_AFTER_ERROR = 2.0, 30.0
CPU_SHARE = 0.02
LARGEST = 900_000  # characters
# However long such a job waits, it does not start, so it is ahead of nobody.
OUT_OF_LINE = (
    Reason.INVALID,
    Reason.INCOMPLETE,
    Reason.QUEUE_NOT_FOUND,
    Reason.NAMESPACE_NOT_ALLOWED,
    Reason.QUEUE_HAS_CHILDREN,
    Reason.NEVER_FITS,
)


def lines_of(reports: Iterable[JobReport], observer: Observer, now: float) -> dict[str, list[JobReport]]:
    """Each queue's waiting jobs, in the order in which they are considered. Kueue keeps its own."""
    lines: dict[str, list[JobReport]] = {}
    for each in sorted(reports, key=lambda each: each.rank):
        if each.waiting and each.status.reason not in OUT_OF_LINE and not each.policy.local_queue:
            lines.setdefault(each.job.queue, []).append(each)
    fair = {queue: half_life for queue, line in lines.items() if (half_life := line[0].policy.half_life)}
    loads = {queue: defaultdict[str, float](float) for queue in fair}
    for (queue, _, user), use in observer.recent_use().items() if fair else ():
        if queue in fair and user is not None:
            loads[queue][user] += use.load_at(now, fair[queue])
    return lines | {queue: _taking_turns(lines[queue], loads[queue], observer) for queue in fair}


def _taking_turns(line: list[JobReport], loads: dict[str, float], observer: Observer) -> list[JobReport]:
    """Each job that starts adds to its user's load."""
    reported, places = observer.reported.get((QUEUE_POLICIES, line[0].job.queue)), {}
    counted = {each["resource"] for each in reported.status.get("pools", ())} if reported else ()
    for report in line:
        places[report.key] = report.rank[0], loads[report.job.user]
        loads[report.job.user] += max(map(report.resolved.demand.charge, counted), default=0)
    return sorted(line, key=lambda report: places[report.key])


def digest(uid: str) -> str:
    return hashlib.blake2s(uid.encode(), digest_size=5).hexdigest()


def published_places(config_map: Json) -> dict[str, tuple[int, int]]:
    """By a job's digest: its position, and the length of its line."""
    lines = [line.split() for line in (config_map.get("data") or {}).get("lines", "").splitlines()]
    return {each: (position, len(line)) for line in lines for position, each in enumerate(line, 1)}


class Positions:
    def __init__(self, api: Api, observer: Observer, announcer: Announcer) -> None:
        self._api, self._observer, self._announcer = api, observer, announcer
        self._stored: str | None = None
        self.due = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self.due.wait()
            await self._announcer.lull()
            self.due.clear()
            began, pause = time.perf_counter(), PAUSE_AFTER_ERROR
            try:
                text, spent = self._render(), time.perf_counter() - began
                await self._store(text)
                pause = max(LEAST_PAUSE, spent / CPU_SHARE)
            except ClusterError as error:
                log.warning("cannot publish positions", extra={"fields": {"error": str(error)}})
                self.due.set()
            except Exception:  # Jobs start without these.
                log.exception("fault")
                metrics.FAULTS.inc()
            await asyncio.sleep(pause)

    def _render(self) -> str:
        view = self._observer.view
        reports = filter(None, (queries.report(view, key) for key in queries.waiting(view)))
        lines = lines_of(reports, self._observer, time.time()).values()
        return "\n".join(sorted(" ".join(digest(each.job.uid) for each in line) for line in lines))[:LARGEST]

    async def _store(self, text: str) -> None:
        if self._stored is None:
            stored = await self._api.get(CONFIG_MAPS, CONFIG_MAP, keys.NAMESPACE)
            self._stored = (stored.get("data") or {}).get("lines", "")
        if text != self._stored:
            self._stored = None
            await self._api.patch(CONFIG_MAPS, CONFIG_MAP, {"data": {"lines": text}}, keys.NAMESPACE)
            self._stored = text
