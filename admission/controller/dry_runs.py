"""Learns what admission will make of a waiting job's pods, by creating them in a dry run.

Admission plugins and other webhooks can let a pod onto nodes that its template is kept off, above all with
a toleration. A job that is judged by its template would then never get as far as having pods to look at.
Most clusters need none of this, so it is done only for a job that meets a taint or seems never to fit.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import PODS
from admission.controller.writer import Writer
from admission.kinds.base import Get
from admission.kinds.registry import KINDS
from admission.model.constraints import parse_pod_info
from admission.model.jobs import DryRun, Job
from admission.model.keys import JobKey
from admission.model.needs import effective_requests, pod_needs
from admission.model.patches import JobUpdate
from admission.model.reasons import State
from admission.model.shapes import NOTHING
from admission.model.status import Measured
from admission.planner import queries
from admission.planner.decisions import Change
from admission.planner.queries import JobReport
from admission.planner.view import View

log = logging.getLogger(__name__)

CONCURRENT_RUNS = 8
TIMEOUT = 5.0  # The jobs behind it in its queue wait this long at most.
SHARE_FOR = 10.0  # one dry run, among jobs with the same template
RETRY_AFTER = 10.0
REPEAT_AFTER = 300.0  # for a job that never fits, in case the cluster's admission has changed
SWEEP_EVERY = 2.0
_RANDOM_NAME = re.compile(r'^pods "[^"]*" is forbidden: ')  # It would make each refusal a new message.


class DryRunner:
    def __init__(
        self, api: Api, view: View, writer: Writer, tasks: asyncio.TaskGroup, wake: Callable[[], None]
    ) -> None:
        self._api, self._view, self._writer, self._tasks, self._wake = api, view, writer, tasks, wake
        self._lanes = asyncio.Semaphore(CONCURRENT_RUNS)
        self._runs: dict[int, asyncio.Task[Measured | str]] = {}  # by the template's digest
        self._under_way: set[JobKey] = set()

    def after_pass(self) -> None:
        self._begin(self._free(queries.awaiting_dry_run(self._view)))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_EVERY)
            now, room = time.time(), CONCURRENT_RUNS - len(self._under_way)
            due = [each for each in self._free(queries.misfits(self._view)) if _is_due(each, now)]
            self._begin(sorted(due, key=lambda each: each.dry_run.at if each.dry_run else 0)[: max(0, room)])

    def _free(self, keys: Iterable[JobKey]) -> list[JobReport]:
        reports = (queries.report(self._view, key) for key in keys if key not in self._under_way)
        return [each for each in reports if each and not each.writing]

    def _begin(self, reports: list[JobReport]) -> None:
        for report in sorted(reports, key=lambda each: each.rank):
            self._under_way.add(report.key)
            self._tasks.create_task(self._run_for(report.job))

    async def _run_for(self, asked: Job) -> None:
        names = {number: each.name for number, each in enumerate(asked.pod_sets) if each.has_template}
        results = await asyncio.gather(*(self._measure(asked, number) for number in names))
        self._under_way.remove(asked.key)
        self._wake()
        report = queries.report(self._view, asked.key)
        if report is None or report.writing or report.gone:
            return
        job, measured = report.job, dict(report.job.status.measured)
        if job.state is not State.QUEUED or job.workers.template != asked.workers.template:
            return
        for name, result in zip(names.values(), results, strict=True):
            if isinstance(result, Measured):
                measured[name] = _better(measured.get(name), result)
        status = replace(job.status, measured=measured)
        if status != job.status:
            self._view.begin_write(job.key)
            await self._writer.write(Change(job, update=JobUpdate(job.state, status, job.replicas)))
        stored = queries.job(self._view, job.key)
        if stored and stored.status == status:  # Otherwise the write met a conflict, and it is tried again.
            error = next((each for each in results if isinstance(each, str)), None)
            self._view.put_dry_run(job.key, DryRun(time.time(), error))

    async def _measure(self, job: Job, pod_set: int) -> Measured | str:
        digest = job.pod_sets[pod_set].template.digest
        if digest not in self._runs:
            run = self._runs[digest] = self._tasks.create_task(self._dry_run(job, pod_set))
            later = asyncio.get_running_loop().call_later
            run.add_done_callback(lambda _: later(SHARE_FOR, self._runs.pop, digest))
        return await asyncio.shield(self._runs[digest])

    async def _dry_run(self, job: Job, pod_set: int) -> Measured | str:
        """What the pod would ask for, or why that is not known."""
        try:
            async with self._lanes, asyncio.timeout(TIMEOUT):
                return await measure(self._api, job, pod_set, partial(self._api.get, namespace=job.namespace))
        except (ClusterError, TimeoutError, LookupError, ValueError) as error:
            said = error.message if isinstance(error, ApiError) else str(error)
            problem = _RANDOM_NAME.sub("", said)[:400] or "the API server did not answer in time"
            log.warning("dry run failed", extra={"fields": {"job": str(job.key), "error": problem}})
            return problem


async def measure(api: Api, job: Job, pod_set: int, get: Get) -> Measured:
    pod = await api.create(PODS, await KINDS[job.key.kind].trial_pod(job, pod_set, get), dry_run=True)
    size = NOTHING.having(requests=effective_requests(pod_needs(pod)))
    return Measured.of(parse_pod_info(pod["spec"], job.namespace, {}, size).shape, dry_run=True)


def _is_due(misfit: JobReport, now: float) -> bool:
    if not misfit.waiting or misfit.retry_at > now:
        return False
    last = misfit.dry_run
    return last is None or now >= last.at + (RETRY_AFTER if last.error else REPEAT_AFTER)


def _better(stored: Measured | None, found: Measured) -> Measured:
    """What the job's own pods have shown stands: a webhook may treat a dry run differently."""
    if stored is None or stored.dry_run:
        return found
    return stored._replace(tolerations=found.tolerations) if stored.tolerations is None else stored
