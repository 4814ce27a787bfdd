"""kubectl's habits, for the commands that people run: its flags, one-line errors."""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from admission.cluster.api import Api, connect
from admission.cluster.errors import ApiError
from admission.cluster.resources import CAPACITY_POOLS, NAMESPACES, QUEUE_POLICIES, Resource
from admission.model.errors import quoted
from admission.model.keys import Json
from tidegate.options import run
from tidegate.terminal import safe

COMPLETION_SECONDS = 2

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Name(click.ParamType[str]):
    name = "NAME"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        kind = {"namespace": NAMESPACES, "queue": QUEUE_POLICIES, "pool": CAPACITY_POOLS}.get(
            param.name or ""
        )

        async def names(api: Api) -> list[str]:
            return [each["metadata"]["name"] for each in await api.list(kind)] if kind else []

        return complete(ctx, incomplete, names)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
            self.fail(f"{quoted(value)} is not a name; use lower-case letters, digits and '-'", param, ctx)
        return str(value)


NAME = Name()


def _use_kubeconfig(_context: click.Context, _option: click.Parameter, path: str | None) -> None:
    if path:
        os.environ["KUBECONFIG"] = path  # Read again whenever the credentials are renewed.


def cluster_options(command: F) -> F:
    kubeconfig = click.option(
        "--kubeconfig",
        type=click.Path(exists=True, dir_okay=False),
        callback=_use_kubeconfig,
        expose_value=False,
        help="Default: $KUBECONFIG, or ~/.kube/config.",
    )
    context = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
    return context(kubeconfig(command))


namespace_option = click.option("-n", "--namespace", type=NAME, help="Default: the context's namespace.")
selector_option = click.option("-l", "--selector", help="Only the jobs with these labels, as for kubectl.")
json_option = click.option("-o", "--output", type=click.Choice(["json"]), help="Print JSON.")


def ask(context: str | None, work: Callable[[Api], Awaitable[T]], *, until_stopped: bool = False) -> T:
    """Does some work on the cluster. A failure is one line and exit code 1.

    So is an interruption, unless the work is meant to go on until it is stopped.
    """

    async def connected() -> T:
        async with connect(context) as api:
            return await work(api)

    logging.getLogger("admission").addHandler(logging.NullHandler())
    try:
        return run(connected())
    except click.ClickException as error:
        raise click.ClickException(safe(error.message)) from error
    except click.exceptions.Exit:
        if until_stopped:
            raise
        raise click.Abort from None


def complete(
    ctx: click.Context, incomplete: str, names: Callable[[Api], Awaitable[list[str]]]
) -> list[CompletionItem]:
    """For the shell, which must be neither held up nor told of an error."""
    try:
        found = ask(ctx.params.get("context"), lambda api: asyncio.wait_for(names(api), COMPLETION_SECONDS))
    except (click.ClickException, click.Abort, TimeoutError):
        return []
    return [CompletionItem(each) for each in sorted(set(found)) if each.startswith(incomplete)]


async def find(api: Api, res: Resource, name: str, namespace: str | None = None) -> Json | None:
    try:
        return await api.get(res, name, namespace)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


async def list_if_allowed(
    api: Api, res: Resource, namespace: str | None = None, **selectors: str
) -> list[Json] | None:
    """None if this user may not list them. A kind that the cluster does not serve has no objects."""
    try:
        return await api.list(res, namespace, **selectors)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else []
