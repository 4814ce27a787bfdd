"""Pausing and resuming. Each is one annotation, on which the webhook acts in the same write."""

import asyncio

import click

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.reasons import Reason, State
from tidegate.kubectl import ask
from tidegate.naming import Found, JobName, find_managed_job, qualified
from tidegate.terminal import say


def set_paused(
    names: tuple[JobName, ...],
    namespace: str | None,
    context: str | None,
    *,
    paused: bool,
    hold: bool = False,
) -> None:
    """Goes on after a job that fails, and then exits with 1."""

    async def each(api: Api) -> bool:
        failed = False
        for name in names:
            try:
                job = await find_managed_job(api, name, namespace or api.namespace)
                say(f"{qualified(job.kind, job.name)} {await _set(api, job, paused, hold)}")
            except (ClusterError, InvalidField) as error:
                say(f"Error: {error}", err=True)
                failed = True
        return failed

    if ask(context, each):
        raise click.exceptions.Exit(1)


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
