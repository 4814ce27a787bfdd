"""/metrics, /healthz and /readyz. They share the event loop, so a stuck loop fails its probes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from ssl import SSLContext

from aiohttp import web
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from admission.cluster.errors import ClusterError

Probe = Callable[[], str | None]
"""Returns the problem, or None."""
Sampler = Callable[[], Awaitable[None]]


@asynccontextmanager
async def serve_probes(
    listen: tuple[str, int] | None, healthy: Probe, ready: Probe, before_scrape: Sampler | None = None
) -> AsyncIterator[None]:
    if listen is None:
        yield
        return
    app = web.Application()
    app.router.add_get("/metrics", partial(_scrape, before_scrape))
    app.router.add_get("/healthz", partial(_answer, healthy))
    app.router.add_get("/readyz", partial(_answer, ready))
    async with serve(app, listen):
        yield


@asynccontextmanager
async def serve(
    app: web.Application, listen: tuple[str, int], tls: SSLContext | None = None
) -> AsyncIterator[web.TCPSite]:
    """Serves until the block ends, and then finishes the requests in hand."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=10)
    await runner.setup()
    host, port = listen
    try:
        # asyncio takes "::" for IPv6 alone. With no host it listens in each family that the kernel has.
        site = web.TCPSite(runner, None if host == "::" else host, port, ssl_context=tls, backlog=1024)
        try:
            await site.start()
        except OSError as error:
            address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            raise ClusterError(
                f"cannot listen on {address}: {error.strerror or error}; choose another address"
            ) from error
        yield site
    finally:
        await runner.cleanup()


async def _scrape(sample: Sampler | None, request: web.Request) -> web.Response:
    """A thousand queues' series take long to write out, so a thread does that."""
    if sample:
        await sample()
    encode, content_type = choose_encoder(",".join(request.headers.getall("Accept", ())))
    names = request.query.getall("name[]", None)
    body = await asyncio.to_thread(encode, REGISTRY.restricted_registry(names) if names else REGISTRY)
    response = web.Response(body=body, headers={"Content-Type": content_type})
    response.enable_compression()
    return response


async def _answer(probe: Probe, _request: web.Request) -> web.Response:
    problem = probe()
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
