"""Sends one job's writes, and waits until the mirror shows them, so that nothing is decided twice."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.capacity.kueue.mirror import Mirror
from admission.capacity.kueue.writes import Write
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import WORKLOADS
from admission.cluster.watch import STALE_SECONDS
from admission.model.keys import JobKey

log = logging.getLogger(__name__)

CONCURRENT_WRITES = 8
LONGEST_REST = 30.0


@dataclass
class Flight:
    writes: list[Write]
    news: asyncio.Event = field(default_factory=asyncio.Event)  # One of the job's Workloads has changed.


class Failure(NamedTuple):
    message: str
    times: int
    rest_until: float


class Sender:
    def __init__(self, api: Api, mirror: Mirror) -> None:
        self.flights: dict[JobKey, Flight] = {}
        self.failures: dict[JobKey, Failure] = {}
        self._api, self._mirror = api, mirror
        self._lanes = asyncio.Semaphore(CONCURRENT_WRITES)

    def being_freed(self, job: JobKey) -> set[str]:
        flight = self.flights.get(job)
        return {write.name for write in flight.writes if write.frees_quota} if flight else set()

    async def send(self, job: JobKey) -> None:
        """Carries out the job's flight, and ends it."""
        flight, awaited, problem = self.flights[job], [], None
        for write in flight.writes:
            try:
                async with self._lanes:
                    await self._send(job.namespace, write)
            except ClusterError as error:
                refused = isinstance(error, ApiError)
                # After a conflict, or with the Workload gone, the watch is about to say what happened.
                overtaken = (409,) if write.verb == "create" else (404, 409)
                if not (isinstance(error, ApiError) and error.status in overtaken):
                    problem = f"Tidegate cannot {write.verb} Workload {write.name}: {error}"
                    log.warning("write refused", extra={"fields": {"job": str(job), "error": problem}})
                    if refused:
                        continue
            awaited.append(write)
        with suppress(TimeoutError):  # By then the mirror either has it, or no longer counts as current.
            async with asyncio.timeout(STALE_SECONDS):
                while not all(self._shows(job, write) for write in awaited):
                    flight.news.clear()
                    await flight.news.wait()
        earlier = self.failures.pop(job, None)
        if problem:
            times = earlier.times + 1 if earlier else 0
            self.failures[job] = Failure(
                problem, times, time.time() + min(LONGEST_REST, 2.0 ** min(times, 10))
            )
        del self.flights[job]

    async def _send(self, namespace: str, write: Write) -> None:
        if write.seen is None:
            await self._api.create(WORKLOADS, write.body)
        elif write.verb == "delete":
            await self._api.delete(WORKLOADS, write.name, namespace, uid=write.seen.uid)
        else:
            await self._api.patch(WORKLOADS, write.name, write.body, namespace, subresource="status")
        if write.verb != "report":
            log.info(f"{write.verb}d workload", extra={"fields": {"workload": f"{namespace}/{write.name}"}})

    def _shows(self, job: JobKey, write: Write) -> bool:
        now = self._mirror.workloads.get(job, {}).get(write.name)
        if now and write.seen and write.verb == "delete":
            return now.deleted or now.uid != write.seen.uid
        return now is not write.seen
