"""`tidegate manifests`: print the install."""

import re
from urllib.parse import urlsplit

import click

from admission.model.errors import quoted
from tidegate import install


def _image(_context: click.Context, _option: click.Parameter, ref: str | None) -> str | None:
    if ref is not None and ("://" in ref or not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", ref, re.ASCII)):
        raise click.BadParameter(f"{quoted(ref)} is not an image; write [REGISTRY/]NAME:TAG or NAME@DIGEST")
    return ref


def _webhook_url(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url is not None and not _is_https_origin(url):
        raise click.BadParameter(f"{quoted(url)} cannot be called; write https://HOST:PORT, with no path")
    return url


def _is_https_origin(url: str) -> bool:
    if not re.fullmatch(r"https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?/?", url):
        return False
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


@click.command("manifests")
@click.option("--image", metavar="REF", callback=_image, help="The image that both Deployments run.")
@click.option(
    "--webhook-url",
    metavar="URL",
    callback=_webhook_url,
    help="Have the API server call https://HOST:PORT instead of the Service.",
)
@click.option(
    "--monitoring",
    is_flag=True,
    help="Add scraping, alerts and a Grafana dashboard. Needs the Prometheus Operator's CRDs.",
)
@click.option(
    "--observe", is_flag=True, help="Only record: no webhooks, and no right to change a job or pod."
)
@click.option(
    "--record-workloads", is_flag=True, help="Go on recording each unmanaged workload, as --observe does."
)
def command(
    image: str | None, webhook_url: str | None, monitoring: bool, observe: bool, record_workloads: bool
) -> None:
    """Print the install, for `kubectl apply --server-side -f -`."""
    if observe and webhook_url:
        raise click.UsageError("--observe installs no webhooks; leave out --webhook-url")
    click.echo(
        install.to_yaml(install.objects(image, webhook_url, monitoring, observe, record_workloads)), nl=False
    )
