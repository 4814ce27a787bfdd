"""Tells of decisions once they are written: in the log and the counters at once, and later as Events."""

import asyncio
import logging
import re
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import EVENTS
from admission.controller.reporting import metrics
from admission.controller.waiting import wait_until
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.nodes import Node
from admission.model.times import format_time
from admission.planner.decisions import Change, Event, EventReason

log = logging.getLogger(__name__)

BACKLOG = 50_000
BATCH = 8
LONGEST_DEFERRAL = 1.0
POLL = 0.1
_WARNINGS = {
    EventReason.PREEMPTED,
    EventReason.REQUEUED,
    EventReason.WORKER_REPLACED,
    EventReason.POD_STUCK,
    EventReason.PODS_REMAIN,
    EventReason.NOT_RESIZABLE,
    EventReason.POD_LOST,
    EventReason.NODE_FAILING,
    EventReason.NOTICE_IGNORED,
    EventReason.TIME_LIMIT,
    EventReason.SCALE_UP_FAILED,
}
_RESIZING = {
    EventReason.ADMITTED,
    EventReason.GROWN,
    EventReason.SHRUNK,
    EventReason.PREEMPTED,
    EventReason.REQUEUED,
    EventReason.TIME_LIMIT,
}


class Announcer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._decisions: deque[Json] = deque(maxlen=BACKLOG)
        self._reasons: deque[Json] = deque(maxlen=BACKLOG)  # These only repeat what a job's status says.
        self.reasons_pending = False
        """While more jobs await their first reason, the Events that repeat a reason are not posted."""
        self._waiting = asyncio.Event()
        self._writes = 0
        self._quiet = asyncio.Event()
        self._quiet.set()

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """While this is held, Events and reports hold back. The API server's time goes to decisions first."""
        self._writes += 1
        self._quiet.clear()
        try:
            yield
        finally:
            self._writes -= 1
            if not self._writes:
                self._quiet.set()

    async def lull(self) -> None:
        await wait_until(self._quiet, time.time() + LONGEST_DEFERRAL)

    def announce(self, change: Change) -> None:
        for event in change.events:
            about = change.job if isinstance(event.about, Node) else event.about
            fields = {
                "job": f"{about.namespace}/{about.name}",
                "kind": change.job.key.kind,
                "queue": change.job.queue,
                "detail": event.message,
            }
            log.info(
                event.reason.lower(),
                extra={"fields": fields | ({"cause": event.cause} if event.cause else {})},
            )
            metrics.count(change.job, event)
            rendered = _render(event)
            if change.update and event.reason in _RESIZING:
                grant = change.update.status.grant
                rendered["metadata"]["annotations"] = {keys.GPUS: str((grant and grant.gpus) or 0)}
            (self._reasons if event.reason is EventReason.QUEUED else self._decisions).append(rendered)
            self._waiting.set()

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            await self.lull()
            if self._decisions or not self.reasons_pending:
                await self._post_batch()
            else:
                await asyncio.sleep(POLL)

    async def flush(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._decisions or self._reasons:
                    await self._post_batch()

    async def _post_batch(self) -> None:
        backlog = self._decisions or self._reasons
        batch = [backlog.popleft() for _ in range(min(BATCH, len(backlog)))]
        if not (self._decisions or self._reasons):
            self._waiting.clear()
        await asyncio.gather(*map(self._post, batch))

    async def _post(self, event: Json) -> None:
        try:
            await self._api.create(EVENTS, event, event["metadata"]["namespace"])
        except ClusterError as error:
            log.warning("cannot post an Event", extra={"fields": {"error": str(error)}})


def _render(event: Event) -> Json:
    about, now = event.about, time.time()
    if isinstance(about, Node):  # as the kubelet names it, so that `kubectl describe node` finds the Event
        subject = {"apiVersion": "v1", "kind": "Node", "uid": about.name}
    elif isinstance(about, Job):
        subject = KINDS[about.key.kind].subject(about) | {"namespace": about.namespace}
    else:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": about.namespace, "uid": about.uid}
    stem = re.sub("[^a-z0-9]+", "-", about.name[:200].lower()).strip("-")  # A pod group's is a label's value.
    name = f"{stem}.{time.time_ns():x}{secrets.token_hex(2)}"
    return {
        "metadata": {"namespace": subject.get("namespace", "default"), "name": name},
        "involvedObject": {"name": about.name} | subject,
        "type": "Warning" if event.reason in _WARNINGS else "Normal",
        "reason": event.reason.value,
        "message": event.message[:1024],
        "source": {"component": "tidegate"},
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
        "count": 1,
    }
