"""kubectl's habits, for the commands that people run: its flags, one-line errors."""

import logging
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from admission.cluster.api import Api, connect
from admission.cluster.errors import ApiError
from admission.cluster.resources import Resource
from admission.model.errors import quoted
from admission.model.keys import Json
from tidegate.options import run
from tidegate.terminal import safe

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Name(click.ParamType[str]):
    name = "NAME"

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
json_option = click.option("-o", "--output", type=click.Choice(["json"]), help="Print JSON.")


def ask(context: str | None, work: Callable[[Api], Awaitable[T]]) -> T:
    """Does some work on the cluster. A failure is one line and exit code 1, and so is an interruption."""

    async def connected() -> T:
        async with connect(context) as api:
            return await work(api)

    logging.getLogger("admission").addHandler(logging.NullHandler())
    try:
        return run(connected())
    except click.ClickException as error:
        raise click.ClickException(safe(error.message)) from error
    except click.exceptions.Exit:
        raise click.Abort from None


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
