"""Learns what admission will make of a waiting job's pods, by creating them in a dry run.

Admission plugins and other webhooks can let a pod onto nodes that its template is kept off, above all with
a toleration. A job that is judged by its template would then never get as far as having pods to look at.
Most clusters need none of this, so it is done only for a job that meets a taint or seems never to fit.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import MPIJOBS, PODS
from admission.controller.writer import Writer
from admission.model.constraints import parse_member
from admission.model.jobs import Job, Template, trial_pod
from admission.model.keys import Key
from admission.model.needs import effective_requests, pod_needs
from admission.model.patches import JobUpdate
from admission.model.reasons import Reason, State
from admission.model.shapes import NOTHING
from admission.model.status import Measured
from admission.planner.decisions import Change
from admission.planner.state.gang import Gang, Preview
from admission.planner.view import View

log = logging.getLogger(__name__)

CONCURRENT_RUNS = 8
TIMEOUT = 5.0  # The jobs behind it in its queue wait this long at most.
SHARE_FOR = 10.0  # one dry run, among jobs with the same template
RETRY_AFTER = 10.0
REPEAT_AFTER = 300.0  # for a job that never fits, in case the cluster's admission has changed
SWEEP_EVERY = 2.0
_RANDOM_NAME = re.compile(r'^pods "[^"]*" is forbidden: ')  # It would make each refusal a new message.


class Previewer:
    def __init__(
        self, api: Api, view: View, writer: Writer, tasks: asyncio.TaskGroup, wake: Callable[[], None]
    ) -> None:
        self._api, self._view, self._writer, self._tasks, self._wake = api, view, writer, tasks, wake
        self._lanes = asyncio.Semaphore(CONCURRENT_RUNS)
        self._runs: dict[int, asyncio.Task[Measured | str]] = {}  # by the template's digest
        self._under_way: set[Key] = set()

    def after_pass(self) -> None:
        self._begin(list(filter(self._is_free, self._view.unpreviewed.values())))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_EVERY)
            now, room = time.time(), CONCURRENT_RUNS - len(self._under_way)
            due = [gang for gang in self._view.gangs.values() if _is_due(gang, now) and self._is_free(gang)]
            self._begin(sorted(due, key=lambda gang: gang.preview.at if gang.preview else 0)[: max(0, room)])

    def _is_free(self, gang: Gang) -> bool:
        return not gang.write_in_flight and gang.key not in self._under_way

    def _begin(self, gangs: list[Gang]) -> None:
        for gang in sorted(gangs, key=lambda gang: gang.rank):
            self._under_way.add(gang.key)
            self._tasks.create_task(self._preview(gang))

    async def _preview(self, gang: Gang) -> None:
        asked = gang.job
        worker, launcher = await asyncio.gather(
            self._measure(asked, "Worker", asked.worker), self._measure(asked, "Launcher", asked.launcher)
        )
        self._under_way.remove(gang.key)
        self._wake()
        job, stored = gang.job, gang.job.status
        if gang.write_in_flight or gang.gone or job.state is not State.QUEUED or job.worker != asked.worker:
            return
        status = replace(
            stored,
            measured_worker=_better(stored.measured_worker, worker),
            measured_launcher=_better(stored.measured_launcher, launcher),
        )
        if status != stored:
            gang.write_in_flight = True
            await self._writer.write(Change(job, update=JobUpdate(job.state, status, job.replicas)))
        if gang.job.status == status:  # Otherwise the write met a conflict, and it is tried again.
            error = next((each for each in (worker, launcher) if isinstance(each, str)), None)
            gang.preview = Preview(time.time(), error)
            self._view.touch([gang.key])

    async def _measure(self, job: Job, role: str, template: Template | None) -> Measured | str | None:
        if template is None:
            return None
        if template.digest not in self._runs:
            run = self._runs[template.digest] = self._tasks.create_task(self._dry_run(job, role))
            later = asyncio.get_running_loop().call_later
            run.add_done_callback(lambda _: later(SHARE_FOR, self._runs.pop, template.digest))
        return await asyncio.shield(self._runs[template.digest])

    async def _dry_run(self, job: Job, role: str) -> Measured | str:
        """What the pod would ask for, or why that is not known."""
        try:
            async with self._lanes, asyncio.timeout(TIMEOUT):
                item = await self._api.get(MPIJOBS, job.name, job.namespace)
                pod = await self._api.create(PODS, trial_pod(item, role), dry_run=True)
        except (ClusterError, TimeoutError, LookupError) as error:
            said = error.message if isinstance(error, ApiError) else str(error)
            problem = _RANDOM_NAME.sub("", said)[:400] or "the API server did not answer in time"
            log.warning("dry run failed", extra={"fields": {"job": "/".join(job.key), "error": problem}})
            return problem
        size = NOTHING.having(requests=effective_requests(pod_needs(pod)))
        return Measured.of(parse_member(pod["spec"], job.namespace, {}, size).shape, dry_run=True)


def _is_due(gang: Gang, now: float) -> bool:
    if gang.state is not State.QUEUED or gang.gone or gang.resting_until > now:
        return False
    if gang.preview and gang.preview.error:
        return now >= gang.preview.at + RETRY_AFTER
    never_fits = gang.status.reason is Reason.NEVER_FITS
    return never_fits and (gang.preview is None or now >= gang.preview.at + REPEAT_AFTER)


def _better(stored: Measured | None, found: Measured | str | None) -> Measured | None:
    """What the job's own pods have shown stands: a webhook may treat a dry run differently."""
    if not isinstance(found, Measured):
        return stored
    if stored is None or stored.dry_run:
        return found
    return stored._replace(tolerations=found.tolerations) if stored.tolerations is None else stored
