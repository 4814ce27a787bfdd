"""Finds the pod whose log people want, a job's launcher or first rank, and reads that log."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError, Unreachable
from admission.cluster.resources import PODS
from admission.controller.observer import key_of
from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import annotations_of, value_at
from admission.model.times import format_time
from admission.planner import queries
from admission.planner.queries import JobReport
from tidegate.naming import JobName, find_managed_job
from tidegate.reports.explain.report import put_job
from tidegate.reports.snapshot import Snapshot

POLL = 1.0
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class Run(NamedTuple):
    """One run of a container, of which a kubelet has the log."""

    pod: str
    container: str
    identity: tuple[str, int]  # its pod's UID, and the restarts before it
    previous: bool = False  # The container has been restarted since.
    running: bool = False


async def find_runs(
    api: Api, name: JobName, namespace: str, container: str | None
) -> tuple[JobReport, list[Run]]:
    """The latest first."""
    job, snapshot = await find_managed_job(api, name, namespace), Snapshot()
    put_job(snapshot, job)
    pods = job.objects
    if job.kind.resource is not PODS:
        for pod in (pods := await api.list(PODS, namespace, f"{job.kind.name_label}={job.name}")):
            snapshot.observer.put_pod(key_of(pod), pod)
        for feed in snapshot.feeds if job.kind.has_parts else ():
            if (feed.labels or "").startswith(keys.MEMBER_OF) and await api.discover(feed.resource):
                for item in await api.list(feed.resource, namespace, feed.labels):
                    feed.put(key_of(item), item)
    snapshot.refresh()
    if (report := queries.report(snapshot.view, job.key)) is None:
        raise ClusterError(f"{job.kind.title} {job.name} is being deleted")
    by_name, lead = {key_of(pod)[1]: pod for pod in pods}, report.job.lead.pod_set
    own = [pod for pod in report.pods if pod.position.pod_set == lead and report.job.may_own(pod)]
    first = min((pod.rank for pod in own), default=None)
    own = sorted(
        (pod for pod in own if pod.rank == first), key=lambda pod: (pod.created, pod.live), reverse=True
    )
    return report, [run for pod in own for run in _runs_in(by_name[pod.name], container)]


def _runs_in(pod: Json, container: str | None) -> list[Run]:
    name, spec = key_of(pod)[1], pod["spec"]
    names = [each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))]
    if container and container not in names:
        raise ClusterError(f"pod {name} has no container {container}; name one of {', '.join(names)}")
    chosen: str = next(
        each
        for each in (container, annotations_of(pod).get(_DEFAULT_CONTAINER), *names)
        if each and each in names
    )
    statuses = (
        value_at(pod, "status", each) or () for each in ("containerStatuses", "initContainerStatuses")
    )
    status: Json = next((each for some in statuses for each in some if each["name"] == chosen), {})
    state, restarts, uid = status.get("state") or {}, status.get("restartCount", 0), pod["metadata"]["uid"]
    started = "running" in state or "terminated" in state
    runs = [Run(name, chosen, (uid, restarts), running="running" in state)] if started else []
    if value_at(status, "lastState", "terminated"):
        runs.append(Run(name, chosen, (uid, restarts - started), previous=True))
    return runs


def _why_none(report: JobReport) -> str:
    noun, status = report.job.pod_set_at(report.job.lead).noun, report.status
    if report.job.finished:
        return f"{report.job.name} has finished, and its {noun} has been deleted with its log"
    return f"{report.job.name} has no {noun} that has started ({status.reason}: {status.message})"


async def read_log(
    api: Api,
    name: JobName,
    namespace: str,
    tell: Callable[[str], None],
    *,
    container: str | None = None,
    follow: bool = False,
    previous: bool = False,
    tail: int | None = None,
) -> AsyncIterator[bytes]:
    """With `follow` it waits for the job to start, and goes on through its restarts until it has finished."""
    read_until: dict[tuple[str, int], float] = {}
    waiting = False
    while True:
        report, runs = await find_runs(api, name, namespace, container)
        if previous and not (runs := runs if runs and runs[0].previous else runs[1:]):
            kept = "the log of a start that was stopped goes with its pods"
            raise ClusterError(f"{name} has no earlier run whose log is kept; {kept}")
        run = runs[0] if runs else None
        if run and (run.identity not in read_until or run.running):
            since = read_until.get(run.identity)  # The connection was lost.
            if read_until and not since:
                tell(f"Following pod {run.pod}.")
            options = {
                "container": run.container,
                "previous": run.previous and "true",
                "follow": follow and "true",
                "sinceTime": since and format_time(since),
                "tailLines": None if tail is None or read_until else str(tail),
            }
            with suppress(*([Unreachable] if follow else ())):
                async for chunk in api.log(namespace, run.pod, options):
                    yield chunk
            read_until[run.identity], waiting = time.time(), False
        elif not run and not read_until and (report.job.finished or not follow):
            raise ClusterError(_why_none(report) + ("" if report.job.finished else "; add -f to wait for it"))
        elif not (run or waiting or report.job.finished):
            waiting = True
            tell(f"Waiting: {_why_none(report)}.")
        if previous or not follow or report.job.finished:
            return
        await asyncio.sleep(POLL)
