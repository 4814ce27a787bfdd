"""Pausing and resuming. Each is one annotation, on which the webhook acts in the same write."""

import click

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import MPIJOBS
from admission.model import keys
from admission.model.metadata import labels_of
from admission.model.reasons import State
from tidegate.kubectl import ask, get_managed_job
from tidegate.terminal import say


def set_paused(names: tuple[str, ...], namespace: str | None, context: str | None, *, paused: bool) -> None:
    """Goes on after a job that fails, and then exits with 1."""

    async def each(api: Api) -> bool:
        failed = False
        for name in names:
            try:
                say(f"mpijob/{name} {await _set(api, name, namespace or api.namespace, paused)}")
            except ClusterError as error:
                say(f"Error: {error}", err=True)
                failed = True
        return failed

    if ask(context, each):
        raise click.exceptions.Exit(1)


async def _set(api: Api, name: str, namespace: str, paused: bool) -> str:
    job = await get_managed_job(api, name, namespace)
    state, verb = labels_of(job)[keys.STATE], "pause" if paused else "resume"
    if state == State.FINISHED or (job.get("status") or {}).get("completionTime"):
        raise ClusterError(f"cannot {verb} {name}, which has finished; to run it again, submit it again")
    if paused == (state == State.PAUSED):
        return "is paused already" if paused else "is not paused"
    metadata = {"uid": job["metadata"]["uid"], "annotations": {keys.PAUSED: "true" if paused else None}}
    try:
        job = await api.patch(MPIJOBS, name, {"metadata": metadata}, namespace)
    except ApiError as error:
        if "failed calling webhook" not in error.message:
            raise
        raise ClusterError(f"cannot {verb} {name}; run `tidegate doctor`: {error.message}") from error
    if paused != (labels_of(job).get(keys.STATE) == State.PAUSED):
        raise ClusterError(f"Tidegate's webhook did not {verb} {name}; run `tidegate doctor`")
    if paused:
        return "paused; its pods are stopping" if state == State.ADMITTED else "paused"
    return f"resumed; it is back in queue {labels_of(job)[keys.QUEUE]}"
