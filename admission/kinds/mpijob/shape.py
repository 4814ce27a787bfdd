"""An MPIJob as two pod sets: its workers and its launcher."""

from admission.kinds.shared.kubeflow import MAX_HOSTNAME
from admission.model.jobs import PodSet, Template
from admission.model.keys import JobKey
from admission.model.pods import WORKERS, Position
from admission.runtimes.horovod.hosts import most_hosts

KIND = "MPIJob"
OPERATOR = "mpi-operator"
LAUNCHER = Position(1, 0)


def worker_set(key: JobKey, template: Template, size: tuple[int, int], elastic: bool) -> PodSet:
    """mpirun goes on waiting for a worker that it has lost, whatever takes its place. horovodrun does not."""
    least, most = size
    return PodSet(
        "worker",
        template,
        least,
        min(most, most_hosts(key)) if elastic else most,
        on_loss="replace" if elastic else "requeue",
        ordinal_limit=min(2**31, int(10 ** (MAX_HOSTNAME - len(f"{key.name}-worker-")))),
    )


def launcher_set(template: Template, created_late: bool = False) -> PodSet:
    return PodSet("launcher", template, 1, 1, starts_after=(WORKERS,), created_late=created_late)


def launcher_job_name(name: str) -> str:
    return f"{name}-launcher"
