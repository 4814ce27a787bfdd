"""Runs kopf for its admission engine alone: it watches nothing, posts nothing and opens no port."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import kopf

from admission.cluster.api import Api
from admission.cluster.credentials import Credentials
from admission.cluster.errors import ClusterError
from webhooks.reviews.advisor import Advisor
from webhooks.reviews.handlers import register
from webhooks.reviews.lookups import Lookups


@asynccontextmanager
async def admission_engine(api: Api) -> AsyncIterator[tuple[kopf.WebhookFn | None, asyncio.Future[Any]]]:
    """Yields the function that answers a review, and a future that is done when it is time to stop.

    The function is None if that time came during start-up.

    kopf takes over SIGTERM and SIGINT. Its own way to stop cancels every task in the loop, reviews in hand
    among them, so its tasks are ended here instead, after the caller has drained its server.
    """
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)  # The handlers log their own verdicts.
    started: asyncio.Future[kopf.WebhookFn] = asyncio.get_running_loop().create_future()

    async def hand_over(fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        started.set_result(fn)
        yield {}
        await asyncio.Event().wait()

    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=api.credentials.server, aiohttp_session=session)

    registry = kopf.OperatorRegistry()
    advisor = Advisor(api)
    register(registry, Lookups(api), advisor)
    kopf.on.login(registry=registry)(login)
    settings = kopf.OperatorSettings()
    settings.admission.server = hand_over
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.networking.request_timeout = 15
    settings.process.ultimate_exiting_timeout = None

    async with _discovery_session(api.credentials) as session:
        tasks = await kopf.spawn_tasks(
            registry=registry, settings=settings, standalone=True, clusterwide=True
        )
        tasks = [*tasks, asyncio.create_task(advisor.run())]
        stopped = asyncio.ensure_future(asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))
        try:
            either: list[asyncio.Future[Any]] = [started, stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            yield (started.result() if started.done() else None), stopped
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise ClusterError(f"kopf stopped: {outcome!r}") from outcome


def _discovery_session(credentials: Credentials) -> aiohttp.ClientSession:
    """kopf reads the discovery documents once, at its start. It does so as we do."""

    async def authenticate(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = credentials.server_name
        if credentials.authorization:
            request.headers["Authorization"] = credentials.authorization
        return await send(request)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=credentials.tls),
        proxy=credentials.proxy,
        middlewares=[authenticate],
    )
