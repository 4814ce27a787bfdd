"""`tidegate pause`."""

import click

from tidegate.kubectl import cluster_options, namespace_option
from tidegate.naming import JOB, JobName
from tidegate.operations.pausing import set_paused


@click.command("pause")
@click.argument("jobs", metavar="JOB...", type=JOB, nargs=-1, required=True)
@click.option("--hold", is_flag=True, help="For administrators: only an administrator can resume them.")
@namespace_option
@cluster_options
def command(jobs: tuple[JobName, ...], hold: bool, namespace: str | None, context: str | None) -> None:
    """Stop jobs, and keep them out of their queue.

    A running job loses its pods, and starts from its own checkpoint when it is resumed. A plain
    pod cannot be suspended, so one that runs is deleted.
    """
    set_paused(jobs, namespace, context, paused=True, hold=hold)
