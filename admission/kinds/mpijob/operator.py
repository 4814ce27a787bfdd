"""How to get mpi-operator to act, and how to learn what it has done."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from admission.cluster.errors import ApiError
from admission.cluster.resources import BATCH_JOBS, Resource
from admission.kinds.mpijob.parse import LAUNCHER
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.patches import JobUpdate, marks_patch
from admission.model.pods import WORKERS
from admission.model.reasons import State

ECHOES = ("MPIJobCreated", "MPIJobSuspended", "MPIJobResumed")


def job_patch(job: Job, update: JobUpdate) -> Json:
    spec: Json = {}
    if update.state is not State.FINISHED and update.writes_suspend:
        spec["runPolicy"] = {"suspend": update.state is not State.ADMITTED}
    if update.replicas != job.replicas:
        spec["mpiReplicaSpecs"] = {"Worker": {"replicas": update.replicas}}
    return {"metadata": marks_patch(job, update), "spec": spec}


def launcher_job_name(name: str) -> str:
    return f"{name}-launcher"


async def why_not_resume(job: Job, get: Callable[[Resource, str], Awaitable[Json]]) -> str | None:
    """A launcher can end while its job is being stopped. Resumed then, the job would never finish."""
    with suppress(ApiError):
        if has_ended(await get(BATCH_JOBS, launcher_job_name(job.name))):
            return "its launcher has ended, and mpi-operator has yet to finish the job"
    return None


def has_ended(launcher_job: Json) -> bool:
    """Whether a launcher's batch Job is over, or is still counting a pod that may end it."""
    status = launcher_job.get("status") or {}
    true = {each["type"] for each in status.get("conditions") or () if each["status"] == "True"}
    counted = status.get("succeeded") or true & {"Failed", "FailureTarget"}
    return bool(counted or any((status.get("uncountedTerminatedPods") or {}).values()))


def creation_failures(job: Job) -> dict[int, str]:
    """The Job controller creates the launcher, and mpi-operator the workers."""
    launcher_job = f"involvedObject.kind=Job,involvedObject.name={launcher_job_name(job.name)}"
    return {
        LAUNCHER.pod_set: f"{launcher_job},reason=FailedCreate",
        WORKERS: f"involvedObject.uid={job.uid},type=Warning,reason=MPIJobFailed",
    }
