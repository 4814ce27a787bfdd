"""`tidegate controller`."""

import click

from admission.cluster.api import connect
from admission.cluster.logs import setup_logging
from admission.cluster.preflight import preflight
from admission.cluster.probes import serve_probes
from admission.controller.run import Controller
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
def command(metrics_listen: tuple[str, int] | None, lease_seconds: int) -> None:
    """Run the admission controller."""
    setup_logging()
    run(_serve(metrics_listen, lease_seconds))


async def _serve(metrics_listen: tuple[str, int] | None, lease_seconds: int) -> None:
    async with connect() as api:
        await preflight(api)
        controller = Controller(api, lease_seconds)
        async with serve_probes(
            metrics_listen, controller.unhealthy, controller.unready, controller.gauges.sample
        ):
            await controller.run()
