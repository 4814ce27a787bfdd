"""Carries out the planner's changes, each gang's in order, and puts the answers back into the view."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar, cast

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, NotLeader, Unreachable
from admission.cluster.resources import EVENTS, PODS, Resource
from admission.controller.observer import Observer
from admission.controller.reporting.events import Announcer
from admission.kinds.base import JobKind
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.metadata import annotations_of
from admission.model.patches import JobUpdate, membership_patch, protection_patch, ungate_patch
from admission.model.pods import Pod
from admission.model.reasons import Cause, State
from admission.model.status import Requeue, render_status
from admission.model.times import parse_time
from admission.planner import queries
from admission.planner.decisions import Change, Deletion

log = logging.getLogger(__name__)

CONCURRENT_WRITES = 16
_T = TypeVar("_T")


class CannotWrite(Exception):
    pass


async def _all(writes: Iterable[Awaitable[_T]]) -> list[_T]:
    """Makes them together, and raises an error only when all have been answered."""
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast(list[_T], outcomes)


def _was_replaced(error: ApiError) -> bool:
    return error.status in (409, 422) and "uid" in error.message.lower()


class Writer:
    def __init__(self, api: Api, observer: Observer, announcer: Announcer, wake: Callable[[], None]) -> None:
        self._api, self._observer, self._view = api, observer, observer.view
        self._announcer, self._wake = announcer, wake
        self._lanes = asyncio.Semaphore(CONCURRENT_WRITES)

    async def write(self, change: Change) -> None:
        """Call `view.begin_write` first, unless the change comes from a plan."""
        job, failed_at = change.job, None
        try:
            with self._announcer.held_back():
                await self._carry_out(change)
        except NotLeader:
            pass
        except Exception as error:  # One job that cannot be written must not stop the others.
            failed_at = time.time()
            fields = {"job": str(job.key), "error": str(error)}
            expected = isinstance(error, ApiError | CannotWrite)
            log.warning("write refused", extra={"fields": fields}, exc_info=not expected)
        self._observer.assemble()
        self._view.end_write(job.key, failed_at)
        self._wake()

    async def _carry_out(self, change: Change) -> None:
        await _all(self._patch_pod(pod, membership_patch(pod, text)) for pod, text in change.memberships)
        if change.update:
            await self._check_resumable(change.job, change.update)
            change = await self._with_why_pods_are_missing(change)
            if change.update and not await self._update(change.job, change.update):
                return
        self._announcer.announce(change)
        untracking = KINDS[change.job.key.kind].untrack_patch()
        await _all(
            self._patch_pod(pod, {"metadata": untracking | {"uid": pod.uid}})
            for pod in change.untracks.values()
        )
        writes = [self._delete(deletion) for deletion in change.deletions]
        writes += [self._patch_pod(ungate.pod, ungate_patch(ungate)) for ungate in change.ungates]
        writes += [self._patch_pod(pod, protection_patch(pod)) for pod in change.protections]
        await _all(writes)

    async def _until_answered(self, request: Callable[[], Awaitable[Json]]) -> Json:
        """Until a write is known to have happened or not, what it would take must count as taken."""
        pause = 0.2
        while True:
            with suppress(Unreachable):
                async with self._lanes:
                    return await request()
            await asyncio.sleep(pause)
            pause = min(2 * pause, 5)

    async def _check_resumable(self, job: Job, update: JobUpdate) -> None:
        async def get(resource: Resource, name: str) -> Json:
            return await self._until_answered(lambda: self._api.get(resource, name, job.namespace))

        resumes = update.state is State.ADMITTED and job.state is not State.ADMITTED and job.status.starts
        if resumes and (problem := await KINDS[job.key.kind].why_not_resume(job, get)):
            raise CannotWrite(problem)

    async def _update(self, job: Job, update: JobUpdate) -> bool:
        """Whether the job now stands as decided. If it had moved on, the view learns how."""
        kind = KINDS[job.key.kind]
        writes = [self._patch_job(kind, job, *each) for each in kind.patches(job, update).items()]
        status = render_status(update.status)
        stored = [await writes[0]] if len(writes) == 1 else await _all(writes)
        self._observer.assemble()  # while the pods that hold a group's state still exist
        return any(item and annotations_of(item).get(keys.STATUS) == status for item in stored)

    async def _patch_job(self, kind: JobKind, job: Job, name: str, patch: Json) -> Json:
        """Returns the object as it now is. It is empty if that has gone."""
        api, key, dropped = self._api, (job.namespace, name), False
        pod = queries.managed_pod(self._view, key) if kind.resource is PODS else None
        try:
            try:
                item = await self._until_answered(
                    lambda: api.patch(kind.resource, name, patch, job.namespace)
                )
                dropped = kind.is_suspended(patch) and not kind.is_suspended(item)
            except ApiError as error:
                if error.status != 409 and not _was_replaced(error):
                    raise
                item = await self._until_answered(lambda: api.get(kind.resource, name, job.namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            item = {}
        known = queries.report(self._view, job.key)
        if pod:
            self._put_pod(pod, item)
        elif known and not known.gone and known.job.uid == job.uid and kind.resource is not PODS:
            self._observer.put_job(kind, key, item if item and item["metadata"]["uid"] == job.uid else None)
        if dropped:
            raise CannotWrite(f"the CRD drops {'.'.join(kind.suspend_path)}; upgrade {kind.operator}")
        return item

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

        await self._change_pod(pod, delete)
        fields = {"pod": "/".join(pod.key), "grace_seconds": grace}
        log.info(
            "shortened grace period" if pod.deadline and grace else "deleted pod", extra={"fields": fields}
        )

    async def _change_pod(self, pod: Pod, request: Callable[[], Awaitable[Json]]) -> None:
        try:
            item = await self._until_answered(request)
        except ApiError as error:
            if error.status != 404 and not _was_replaced(error):
                raise
            item = {}
        self._put_pod(pod, item)

    def _put_pod(self, pod: Pod, item: Json) -> None:
        known = queries.managed_pod(self._view, pod.key)
        if known and known.uid == pod.uid:  # Otherwise the watch is already past this answer.
            self._observer.put_pod(pod.key, item or None)

    async def _with_why_pods_are_missing(self, change: Change) -> Change:
        """Only Events say why a pod could not be made: a ResourceQuota, for example."""
        job, update = change.job, change.update
        timed_out = any(event.cause is Cause.START_TIMEOUT for event in change.events)
        if not (timed_out and job.status.grant and update and (requeue := update.status.last_requeue)):
            return change
        found, since = list[Json](), job.status.grant.admitted_at - 1
        with suppress(ApiError, Unreachable):
            for selector in KINDS[job.key.kind].creation_failures(job).values():
                found += await self._api.list(EVENTS, job.namespace, fields=selector)
        recent = [event for event in found if (parse_time(event.get("lastTimestamp")) or since) >= since]
        if not recent:
            return change
        said = f" ({recent[-1].get('message', '')[:400]})"
        requeue = Requeue(requeue.cause, requeue.message + said)
        status = replace(update.status, message=update.status.message + said, last_requeue=requeue)
        events = [event._replace(message=event.message + said) for event in change.events]
        return replace(change, update=update._replace(status=status), events=events)
