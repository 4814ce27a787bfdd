"""`tidegate completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, options, jobs and queues.

    \b
    bash, zsh:  eval "$(tidegate completion bash)"
    fish:       tidegate completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "tidegate", "_TIDEGATE_COMPLETE").source())
