"""Carries out the planner's changes, each gang's in order, and puts the answers back into the view."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from tenacity import retry, retry_if_exception_type, wait_exponential

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, NotLeader, Unreachable
from admission.cluster.resources import BATCH_JOBS, EVENTS, MPIJOBS, PODS
from admission.controller.observer import Observer
from admission.controller.reporting.events import Announcer
from admission.model import keys
from admission.model.jobs import Job, has_ended, launcher_failures
from admission.model.keys import Json
from admission.model.patches import JobUpdate, hosts_patch, job_patch, ungate_patch, untrack_patch
from admission.model.pods import Pod
from admission.model.reasons import Cause, State
from admission.model.status import Requeue, render_status
from admission.model.times import parse_time
from admission.planner.decisions import Change, Deletion

log = logging.getLogger(__name__)

CONCURRENT_WRITES = 16
LONGEST_REST = 60.0


class LauncherEnded(Exception):
    pass


class Writer:
    def __init__(self, api: Api, observer: Observer, announcer: Announcer, wake: Callable[[], None]) -> None:
        self._api, self._observer, self._view = api, observer, observer.view
        self._announcer, self._wake = announcer, wake
        self._lanes = asyncio.Semaphore(CONCURRENT_WRITES)

    async def write(self, change: Change) -> None:
        job, rest_until = change.job, 0.0
        gang = self._view.gangs[job.key]
        try:
            with self._announcer.behind():
                await self._carry_out(change)
            gang.failed_writes = 0
        except NotLeader:
            pass
        except Exception as error:  # One job that cannot be written must not stop the others.
            rest_until = time.time() + min(LONGEST_REST, 2.0 ** min(gang.failed_writes, 10))
            gang.failed_writes += 1
            fields = {"job": gang.name, "error": str(error)}
            expected = isinstance(error, ApiError | LauncherEnded)
            log.warning("write refused", extra={"fields": fields}, exc_info=not expected)
        self._view.end_write(job.key, rest_until)
        self._wake()

    async def _carry_out(self, change: Change) -> None:
        if change.hosts:
            await self._patch_pod(change.hosts[0], hosts_patch(*change.hosts))
        if change.update:
            await self._check_launcher(change.job, change.update)
            await self._add_why_pods_are_missing(change)
            if not await self._update(change.job, change.update):
                return
        self._announcer.announce(change)
        writes = [self._delete(deletion) for deletion in change.deletions]
        writes += [self._patch_pod(release.pod, ungate_patch(release)) for release in change.ungates]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    # Until a write is known to have happened or not, what it would take must count as taken.
    @retry(retry=retry_if_exception_type(Unreachable), wait=wait_exponential(0.2, max=5))
    async def _until_answered(self, request: Callable[[], Awaitable[Json]]) -> Json:
        async with self._lanes:
            return await request()

    async def _check_launcher(self, job: Job, update: JobUpdate) -> None:
        """A launcher can end while its job is being stopped. Resumed then, the job would never finish."""
        if update.state is State.ADMITTED and job.state is not State.ADMITTED and job.status.starts:
            with suppress(ApiError):
                name = f"{job.name}-launcher"
                if has_ended(
                    await self._until_answered(lambda: self._api.get(BATCH_JOBS, name, job.namespace))
                ):
                    raise LauncherEnded("its launcher has ended, and mpi-operator has yet to finish the job")

    async def _update(self, job: Job, update: JobUpdate) -> bool:
        """Whether the job now stands as decided. If it had moved on, the view learns how."""
        api, patch = self._api, job_patch(job, update)
        item: Json | None
        try:
            try:
                item = await self._until_answered(lambda: api.patch(MPIJOBS, job.name, patch, job.namespace))
            except ApiError as error:
                if error.status != 409:
                    raise
                item = await self._until_answered(lambda: api.get(MPIJOBS, job.name, job.namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            item = None
        gang = self._view.gangs[job.key]
        if not gang.gone and gang.job.uid == job.uid:
            self._observer.put_job(job.key, item if item and item["metadata"]["uid"] == job.uid else None)
        stored = (item or {}).get("metadata", {}).get("annotations", {}).get(keys.STATUS)
        return bool(stored == render_status(update.status))

    async def _patch_pod(self, pod: Pod, patch: Json) -> None:
        await self._change_pod(
            pod, lambda: self._api.patch(PODS, pod.name, patch, pod.namespace, kind="strategic")
        )

    async def _delete(self, deletion: Deletion) -> None:
        pod, grace = deletion

        async def delete() -> Json:
            item = await self._api.delete(PODS, pod.name, pod.namespace, uid=pod.uid, grace=grace)
            metadata = item.get("metadata", {})
            return item if metadata.get("deletionGracePeriodSeconds") or metadata.get("finalizers") else {}

        if pod.tracked and not grace:
            await self._patch_pod(pod, untrack_patch(pod))
        await self._change_pod(pod, delete)
        fields = {"pod": "/".join(pod.key), "grace_seconds": grace}
        log.info(
            "shortened grace period" if pod.deadline and grace else "deleted pod", extra={"fields": fields}
        )

    async def _change_pod(self, pod: Pod, request: Callable[[], Awaitable[Json]]) -> None:
        try:
            item = await self._until_answered(request)
        except ApiError as error:
            replaced = error.status in (409, 422) and "uid" in error.message.lower()
            if error.status != 404 and not replaced:
                raise
            item = {}
        known = self._view.member(pod.key)
        if known and known.uid == pod.uid:  # Otherwise the watch is already past this answer.
            self._observer.put_pod(pod.key, item or None)

    async def _add_why_pods_are_missing(self, change: Change) -> None:
        """Only Events say why a pod could not be made: a ResourceQuota, for example."""
        job, update = change.job, change.update
        if (
            not update
            or not job.status.grant
            or not any(n.cause is Cause.START_TIMEOUT for n in change.notes)
        ):
            return
        with suppress(ApiError, Unreachable):
            selector = f"involvedObject.uid={job.uid},type=Warning,reason=MPIJobFailed"
            events = await self._api.list(EVENTS, job.namespace, fields=launcher_failures(job))
            events += await self._api.list(EVENTS, job.namespace, fields=selector)
            since = job.status.grant.admitted_at - 1
            recent = [event for event in events if (parse_time(event.get("lastTimestamp")) or since) >= since]
            if recent and (requeue := update.status.last_requeue):
                said = f" ({recent[-1].get('message', '')[:400]})"
                requeue = Requeue(requeue.cause, requeue.message + said)
                status = replace(update.status, message=update.status.message + said, last_requeue=requeue)
                change.update = update._replace(status=status)
                change.notes = [note._replace(message=note.message + said) for note in change.notes]
