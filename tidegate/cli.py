"""The `tidegate` command. A subcommand is imported when it runs, so none pays for another's libraries."""

from difflib import get_close_matches
from importlib import import_module

import click
from click.shell_completion import CompletionItem

COMMANDS = (
    "queues",
    "jobs",
    "explain",
    "logs",
    "pause",
    "resume",
    "nodes",
    "web",
    "usage",
    "trace",
    "doctor",
    "release",
    "simulate",
    "manifests",
    "completion",
    "controller",
    "webhooks",
)
_TAKE_A_VALUE = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Without their help, for which all would be imported."""
        names = [CompletionItem(each) for each in COMMANDS if each.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, a subcommand's flags may come before it: `tidegate -n vision jobs`."""
        index = 0
        while index < len(args) and args[index].startswith("-") and args[index] != "--version":
            index += 2 if args[index] in _TAKE_A_VALUE else 1
        if index < len(args):
            args = [args[index], *args[:index], *args[index + 1 :]]
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and (meant := get_close_matches(args[0], COMMANDS, 1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {meant[0]!r}?")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"tidegate.commands.{cmd_name}").command
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tidegate")
def main() -> None:
    """Gang admission and elastic resizing for Kubeflow MPIJobs and other GPU jobs."""
