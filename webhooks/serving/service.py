"""The webhook process: its certificate, its probes and its server, started and stopped in order."""

import asyncio
from functools import partial
from pathlib import Path

from admission.cluster.api import connect
from admission.cluster.preflight import preflight
from admission.cluster.probes import serve_probes
from webhooks.serving.engine import admission_engine
from webhooks.serving.rotation import Rotation
from webhooks.serving.server import Server
from webhooks.serving.tls import ServedCertificate, keep_current


async def serve_webhooks(
    listen: tuple[str, int], metrics_listen: tuple[str, int] | None, cert_dir: Path | None
) -> None:
    certificate = ServedCertificate()
    server = Server()

    def ready() -> str | None:
        return certificate.problem() or (None if server.accepting else "starting or stopping")

    # Any task that dies ends the process, so answering at all is proof of health.
    async with connect() as api, serve_probes(metrics_listen, healthy=lambda: None, ready=ready):
        await preflight(api)
        refresh = partial(certificate.load, cert_dir) if cert_dir else Rotation(api, certificate).refresh
        await refresh()
        async with asyncio.TaskGroup() as tasks, admission_engine(api) as (review, stopped):
            keeper = tasks.create_task(keep_current(refresh))
            if review:
                async with server.serving(listen, certificate.context, review):
                    await stopped
            keeper.cancel()
