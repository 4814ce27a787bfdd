"""`tidegate logs`."""

import sys

import click

from admission.cluster.api import Api
from tidegate.kubectl import NAME, ask, cluster_options, namespace_option
from tidegate.naming import JOB, JobName
from tidegate.reports.logs import read_log
from tidegate.terminal import LogFilter, say


@click.command("logs")
@click.argument("job", type=JOB)
@click.option("-f", "--follow", is_flag=True, help="Wait for it to start, and follow it until it finishes.")
@click.option("-p", "--previous", is_flag=True, help="The run before the last restart.")
@click.option("-c", "--container", type=NAME, help="Default: the pod's default container, or its first.")
@click.option("--tail", type=click.IntRange(0, 2**31), metavar="N", help="Only the last N lines.")
@namespace_option
@cluster_options
def command(
    job: JobName,
    follow: bool,
    previous: bool,
    container: str | None,
    tail: int | None,
    namespace: str | None,
    context: str | None,
) -> None:
    """Print the log of a job's launcher, or of its first rank."""
    shown = LogFilter() if sys.stdout.isatty() else bytes

    async def copy(api: Api) -> None:
        async for chunk in read_log(
            api,
            job,
            namespace or api.namespace,
            lambda line: say(line, err=True),
            container=container,
            follow=follow,
            previous=previous,
            tail=tail,
        ):
            click.echo(shown(chunk), nl=False)

    ask(context, copy, until_stopped=follow)
