"""kubectl's habits, for the commands that people run: its flags, its way to name a job, one-line errors."""

import logging
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from admission.cluster.api import Api, connect
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.preflight import preflight
from admission.cluster.resources import MPIJOBS, Resource
from admission.model import keys
from admission.model.errors import quoted
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from tidegate.options import run
from tidegate.terminal import safe

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_KIND = re.compile(r"mpijobs?((\.v2beta1)?\.kubeflow\.org)?/", re.IGNORECASE)


class Name(click.ParamType[str]):
    name = "NAME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
            self.fail(f"{quoted(value)} is not a name; use lower-case letters, digits and '-'", param, ctx)
        return str(value)


class JobName(Name):
    name = "JOB"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name = value[kind.end() :] if (kind := _KIND.match(value)) else value
        if "/" in name:
            self.fail(
                f"{quoted(value)} is not JOB or mpijob/JOB; give a namespace with -n NAMESPACE", param, ctx
            )
        return super().convert(name, param, ctx)


NAME, JOB = Name(), JobName()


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


async def get_job(api: Api, name: str, namespace: str) -> Json:
    job = await find(api, MPIJOBS, name, namespace)
    if job is None:
        if not await api.discover(MPIJOBS):
            await preflight(api)
        raise ClusterError(f"there is no MPIJob {name} in namespace {namespace}; see `tidegate jobs -A`")
    return job


def not_managed(job: Json) -> ClusterError:
    if keys.RELEASED in annotations_of(job):
        why = "it was released to mpi-operator; submit it again to queue it"
    elif keys.QUEUE in labels_of(job):
        why = "it was created while Tidegate was not installed; submit it again"
    else:
        why = f"it was submitted without the label {keys.QUEUE}; submit it again with that label"
    return ClusterError(f"MPIJob {job['metadata']['name']} is not managed by Tidegate: {why}")


async def get_managed_job(api: Api, name: str, namespace: str) -> Json:
    job = await get_job(api, name, namespace)
    if keys.STATE not in labels_of(job):
        raise not_managed(job)
    return job
