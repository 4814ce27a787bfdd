"""Hears which workers the elastic runtimes cannot use."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import EVENTS
from admission.kinds.registry import RUNTIMES
from admission.model import keys
from admission.planner import queries
from admission.planner.view import View

log = logging.getLogger(__name__)

FAILED_PROBES = "involvedObject.kind=Pod,reason=Unhealthy"
ROUND_SECONDS = 120
PAUSE = 1.0
PAUSE_AFTER_ERROR = 10.0


async def hear_complaints(api: Api, view: View, wake: Callable[[], None]) -> None:
    """A runtime repeats itself, so nothing is lost by watching from now on, and Events are never listed."""
    while True:
        try:
            if queries.any_elastic(view):
                await _listen(api, view, wake)
            await asyncio.sleep(PAUSE)
        except ClusterError as error:
            log.warning("cannot watch Events", extra={"fields": {"error": str(error)}})
            await asyncio.sleep(PAUSE_AFTER_ERROR)


async def _listen(api: Api, view: View, wake: Callable[[], None]) -> None:
    pages = [
        page async for page in api.pages(EVENTS, keys.NAMESPACE, fields="metadata.name=tidegate-barrier")
    ]
    changes = api.events(EVENTS, pages[0]["metadata"]["resourceVersion"], ROUND_SECONDS, fields=FAILED_PROBES)
    async with aclosing(changes):
        async for change in changes:
            event = change["object"]
            for runtime in RUNTIMES if change["type"] != "DELETED" else ():
                if complaints := runtime.complaints(event.get("message", "")):
                    namespace, pod = event["metadata"]["namespace"], event["involvedObject"]
                    view.put_complaints((namespace, pod.get("name")), pod.get("uid"), complaints)
                    wake()
