"""Hears what pods say: which workers they cannot use, that a notice was ignored, and how far they are."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import EVENTS
from admission.controller.reporting.events import Announcer
from admission.kinds.registry import RUNTIMES
from admission.model import keys
from admission.model.keys import Key
from admission.model.times import format_duration
from admission.planner import queries
from admission.planner.decisions import Change, Event, EventReason
from admission.planner.view import View
from admission.runtimes.notice.reports import report_in

log = logging.getLogger(__name__)

FAILED_PROBES = "involvedObject.kind=Pod,reason=Unhealthy"
ROUND_SECONDS = 120
PAUSE = 1.0
PAUSE_AFTER_ERROR = 10.0


async def hear_complaints(api: Api, view: View, announcer: Announcer, wake: Callable[[], None]) -> None:
    """A runtime repeats itself, so nothing is lost by watching from now on, and Events are never listed."""
    while True:
        try:
            if queries.any_elastic(view) or any(
                each.least_served for each in queries.policies(view).values()
            ):
                await _listen(api, view, announcer, wake)
            await asyncio.sleep(PAUSE)
        except ClusterError as error:
            log.warning("cannot watch Events", extra={"fields": {"error": str(error)}})
            await asyncio.sleep(PAUSE_AFTER_ERROR)


async def _listen(api: Api, view: View, announcer: Announcer, wake: Callable[[], None]) -> None:
    pages = [
        page async for page in api.pages(EVENTS, keys.NAMESPACE, fields="metadata.name=tidegate-barrier")
    ]
    changes = api.events(EVENTS, pages[0]["metadata"]["resourceVersion"], ROUND_SECONDS, fields=FAILED_PROBES)
    async with aclosing(changes):
        async for change in changes:
            event = change["object"]
            said, uid = event.get("message", ""), event["involvedObject"].get("uid")
            reporter = event["metadata"]["namespace"], event["involvedObject"].get("name")
            if change["type"] == "DELETED":
                continue
            if report := report_in(said):
                view.put_report(reporter, uid, report)
                wake()
            for runtime in RUNTIMES:
                if complaints := runtime.complaints(said):
                    view.put_complaints(reporter, uid, complaints)
                    wake()
                if runtime.ignored_notice(said):
                    _tell_of_lost_steps(view, announcer, reporter, uid)


def _tell_of_lost_steps(view: View, announcer: Announcer, reporter: Key, uid: str) -> None:
    pod = queries.managed_pod(view, reporter)
    job = queries.job(view, pod.job) if pod and pod.job and pod.uid == uid else None
    if job and job.elastic and job.status.grant:
        timeout = format_duration(min(job.drain_timeout, job.status.grant.max_drain))
        message = (
            f"its ranks were stopped for a resize, having not exited within {timeout} of the notice, "
            "and lost the steps since their last checkpoint; when the file $TIDEGATE_NOTICE is not empty, "
            f"save and exit with 75, or if saving is slow, raise {keys.DRAIN_TIMEOUT}"
        )
        announcer.announce(Change(job, events=[Event(job, EventReason.NOTICE_IGNORED, message)]))
