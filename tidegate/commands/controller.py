"""`tidegate controller`."""

from typing import Any

import click

from admission.cluster.api import connect
from admission.cluster.logs import setup_logging
from admission.cluster.preflight import preflight
from admission.cluster.probes import serve_probes
from admission.controller.run import USAGE_DAYS, Controller
from tidegate.options import ADDRESS, run


@click.command("controller")
@click.option("--metrics-listen", type=ADDRESS, help="Serve /metrics, /healthz and /readyz here.")
@click.option(
    "--lease-seconds",
    type=click.IntRange(min=2),
    default=15,
    show_default=True,
    help="How long a standby waits for a leader that has gone silent.",
)
@click.option(
    "--usage-days",
    type=click.IntRange(0, 36500),
    default=USAGE_DAYS,
    show_default=True,
    help="How long usage records are kept. 0 writes and deletes none.",
)
@click.option("--observe", is_flag=True, help="Govern nothing, and record every GPU workload.")
@click.option(
    "--record-workloads", "workloads", is_flag=True, help="Record each unmanaged workload while governing."
)
def command(metrics_listen: tuple[str, int] | None, **settings: Any) -> None:
    """Run the admission controller."""
    setup_logging()
    run(_serve(metrics_listen, settings))


async def _serve(metrics_listen: tuple[str, int] | None, settings: dict[str, Any]) -> None:
    async with connect() as api:
        await preflight(api)
        controller = Controller(api, **settings)
        async with serve_probes(
            metrics_listen, controller.unhealthy, controller.unready, controller.gauges.sample
        ):
            await controller.run()
