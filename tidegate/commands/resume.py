"""`tidegate resume`."""

from typing import Any

import click

from tidegate.kubectl import cluster_options
from tidegate.operations.pausing import Choice, choice_options, set_paused


@click.command("resume")
@choice_options
@cluster_options
def command(context: str | None, **choice: Any) -> None:
    """Put paused jobs back in their queue."""
    set_paused(Choice(**choice), context, paused=False)
