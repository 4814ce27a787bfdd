"""Pausing and resuming. Each is one annotation, on which the webhook acts in the same write."""

import asyncio
from typing import NamedTuple

import click

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import QUEUE_POLICIES
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.queue_tree import bare_trees, with_descendants
from admission.model.reasons import Reason, State
from tidegate.kubectl import NAME, F, ask, list_if_allowed, namespace_option, selector_option
from tidegate.naming import JOB, Found, JobName, find_managed_job, qualified, select_jobs
from tidegate.terminal import say


class Choice(NamedTuple):
    """Some jobs by name, or all that match."""

    jobs: tuple[JobName, ...]
    selector: str | None
    queue: str | None
    user: str | None
    namespace: str | None
    all_namespaces: bool


def choice_options(command: F) -> F:
    for option in (
        click.option("-A", "--all-namespaces", is_flag=True, help="With -l, --queue or --user: everywhere."),
        namespace_option,
        click.option("--user", help="The jobs that this user has submitted."),
        click.option("--queue", type=NAME, help="The jobs of this queue and its descendants."),
        selector_option,
        click.argument("jobs", metavar="[JOB]...", type=JOB, nargs=-1),
    ):
        command = option(command)
    return command


def set_paused(choice: Choice, context: str | None, *, paused: bool, hold: bool = False) -> None:
    """Goes on after a job that fails, and then exits with 1."""
    if bool(choice.jobs) == bool(choice.selector or choice.queue or choice.user):
        raise click.UsageError("give either JOB..., or any of -l SELECTOR, --queue NAME and --user NAME")
    if choice.all_namespaces and (choice.jobs or choice.namespace):
        raise click.UsageError("-A does not go with JOB or -n; name the one namespace with -n alone")

    async def each(api: Api) -> bool:
        failed, namespace = False, choice.namespace or api.namespace
        for chosen in choice.jobs or await _matching(api, choice, paused):
            try:
                job = chosen if isinstance(chosen, Found) else await find_managed_job(api, chosen, namespace)
                where = f"{job.key.namespace}/" if choice.all_namespaces else ""
                say(f"{where}{qualified(job.kind, job.name)} {await _set(api, job, paused, hold)}")
            except (ClusterError, InvalidField) as error:
                say(f"Error: {error}", err=True)
                failed = True
        return failed

    if ask(context, each):
        raise click.exceptions.Exit(1)


async def _matching(api: Api, choice: Choice, paused: bool) -> list[Found]:
    """Those that wait are paused first, or they would start on the nodes that the others leave."""
    namespace = None if choice.all_namespaces else choice.namespace or api.namespace
    stored = await list_if_allowed(api, QUEUE_POLICIES) if choice.queue else None
    parents = {each["metadata"]["name"]: each["spec"].get("parent") for each in stored or ()}
    queues = with_descendants(choice.queue or "", bare_trees(parents))

    def is_wanted(item: Json) -> bool:
        labels, annotations = labels_of(item), annotations_of(item)
        if labels[keys.STATE] == State.FINISHED or not (paused or annotations.get(keys.PAUSED) == "true"):
            return False
        in_queue = not choice.queue or labels.get(keys.QUEUE) in queues
        return in_queue and choice.user in (None, annotations.get(keys.USER))

    def order(job: Found) -> tuple[bool, str]:
        item = job.objects[0]
        return labels_of(item)[keys.STATE] == State.ADMITTED, item["metadata"]["creationTimestamp"]

    jobs = [
        job for job in await select_jobs(api, namespace, choice.selector) if any(map(is_wanted, job.objects))
    ]
    if not jobs:
        where = f" in namespace {namespace}; add -A for all namespaces" if namespace else ""
        say(f"No {'unfinished' if paused else 'paused'} job matches{where}.", err=True)
    return sorted(jobs, key=order)


async def _set(api: Api, job: Found, paused: bool, hold: bool) -> str:
    verb = "pause" if paused else "resume"
    active = [
        (item, it)
        for item in job.objects
        if not (it := job.kind.parse(item)).finished and it.state is not State.FINISHED
    ]
    if not active:
        raise ClusterError(f"cannot {verb} {job.name}, which has finished; to run it again, submit it again")
    behind = [
        item
        for item, it in active
        if paused != (annotations_of(item).get(keys.PAUSED) == "true") or (hold and not it.held)
    ]
    if not behind:
        if not paused and (status := active[0][1].status).reason is Reason.TIME_LIMIT:
            raise ClusterError(f"cannot resume {job.name}, which is {status.message}")
        return f"is {'held' if active[0][1].held else 'paused'} already" if paused else "is not paused"
    await asyncio.gather(*(_annotate(api, job, item, paused, hold) for item in behind))
    parsed = active[0][1]
    if not paused:
        return f"resumed; it is back in queue {parsed.queue}"
    done = "held" if hold else "paused"
    if parsed.state is not State.ADMITTED:
        return done
    if not parsed.pods_first:
        return f"{done}; its pods are stopping"
    said = f"{done}; a pod cannot be suspended, so its pods are being deleted"
    if parsed.operator and not job.kind.has_parts:
        said += f"; {parsed.operator} makes another, which is not paused unless its template is"
    return said


async def _annotate(api: Api, job: Found, item: Json, paused: bool, hold: bool) -> None:
    verb, name = "pause" if paused else "resume", item["metadata"]["name"]
    names = (keys.PAUSED, keys.HOLD) if hold or not paused else (keys.PAUSED,)
    metadata = {
        "uid": item["metadata"]["uid"],
        "annotations": dict.fromkeys(names, "true" if paused else None),
    }
    try:
        item = await api.patch(job.kind.resource, name, {"metadata": metadata}, job.key.namespace)
    except ApiError as error:
        if error.status == 404 and len(job.objects) > 1:  # The first pod's annotation has stopped it already.
            return
        if "tidegate-users-and-holds" in error.message:
            said = error.message.rpartition("denied request: ")[2]
            raise ClusterError(f"cannot {'hold' if hold else verb} {job.name}: {said}") from error
        if "failed calling webhook" not in error.message:
            raise
        raise ClusterError(f"cannot {verb} {job.name}; run `tidegate doctor`: {error.message}") from error
    if (
        paused != (labels_of(item).get(keys.STATE) == State.PAUSED)
        and "deletionTimestamp" not in item["metadata"]
    ):
        raise ClusterError(f"Tidegate's webhook did not {verb} {job.name}; run `tidegate doctor`")
