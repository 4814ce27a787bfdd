"""`tidegate webhooks`."""

from pathlib import Path

import click

from admission.cluster.logs import setup_logging
from tidegate.options import ADDRESS, run


@click.command("webhooks")
@click.option(
    "--listen", type=ADDRESS, default="127.0.0.1:9443", show_default=True, help="Serve the webhooks here."
)
@click.option("--metrics-listen", type=ADDRESS, help="Serve /metrics, /healthz and /readyz here.")
@click.option(
    "--cert-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Serve and reload tls.crt and tls.key from here, and leave the Secret and the caBundle alone.",
)
def command(listen: tuple[str, int], metrics_listen: tuple[str, int] | None, cert_dir: Path | None) -> None:
    """Run the admission webhooks.

    They make their own certificate, for the address in the webhook configuration, and keep its caBundle
    current.
    """
    from webhooks.serving.service import serve_webhooks  # Here, so that `tidegate --help` does not load kopf.

    setup_logging()
    run(serve_webhooks(listen, metrics_listen, cert_dir))
