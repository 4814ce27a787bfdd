"""`tidegate resume`."""

import click

from tidegate.kubectl import cluster_options, namespace_option
from tidegate.naming import JOB, JobName
from tidegate.operations.pausing import set_paused


@click.command("resume")
@click.argument("jobs", metavar="JOB...", type=JOB, nargs=-1, required=True)
@namespace_option
@cluster_options
def command(jobs: tuple[JobName, ...], namespace: str | None, context: str | None) -> None:
    """Put paused jobs back in their queue."""
    set_paused(jobs, namespace, context, paused=False)
