"""`tidegate pause`."""

from typing import Any

import click

from tidegate.kubectl import cluster_options
from tidegate.operations.pausing import Choice, choice_options, set_paused


@click.command("pause")
@choice_options
@click.option("--hold", is_flag=True, help="For administrators: only an administrator can resume them.")
@cluster_options
def command(hold: bool, context: str | None, **choice: Any) -> None:
    """Stop jobs, and keep them out of their queue.

    A running job loses its pods, and starts from its own checkpoint when it is resumed. A plain
    pod cannot be suspended, so one that runs is deleted.
    """
    set_paused(Choice(**choice), context, paused=True, hold=hold)
