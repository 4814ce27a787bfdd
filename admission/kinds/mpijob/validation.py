"""Refuses an MPIJob that its operator would accept and never start."""

import re

from admission.kinds.shared.kubeflow import MAX_HOSTNAME
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import MAX_WORKERS, Job
from admission.model.keys import Json

_DNS_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")


def check_launcher(launcher: Json | None, operator: str) -> None:
    field = "spec.mpiReplicaSpecs.Launcher"
    if launcher is None:
        raise InvalidField(field, "is missing; add the pod that runs mpirun or horovodrun")
    if launcher.get("replicas", 1) != 1:
        raise InvalidField(f"{field}.replicas", f"{operator} runs one launcher; write 1")


def check_size(job: Json, parsed: Job) -> list[str]:
    """The checks that need the elastic range."""
    field, has_workers, name = (
        "spec.mpiReplicaSpecs.Worker.replicas",
        parsed.workers.has_template,
        parsed.name,
    )
    if parsed.elastic and not has_workers:
        raise InvalidField(
            "spec.mpiReplicaSpecs.Worker", "is missing, and an elastic job needs workers; add it"
        )
    if parsed.elastic and job["spec"].get("runLauncherAsWorker"):
        problem = "would restart a surviving worker at every shrink of an elastic job; remove it"
        raise InvalidField("spec.runLauncherAsWorker", problem)
    if has_workers and not parsed.replicas:
        raise InvalidField(field, "is missing, and the job has no elastic range; write the number of workers")

    most = parsed.status.declared[1] // parsed.procs_per_worker if parsed.status.declared else 0
    if max(most, parsed.replicas) > MAX_WORKERS:
        field = f"metadata.annotations[{keys.MAX_NP}]" if most > MAX_WORKERS else field
        raise InvalidField(
            field, f"asks for {max(most, parsed.replicas)} workers; the limit is {MAX_WORKERS}"
        )
    longest = f"{name}-worker-{max(parsed.max_workers, parsed.replicas, 1) - 1}"
    if len(longest) > MAX_HOSTNAME:
        problem = f"makes the host name {longest} longer than {MAX_HOSTNAME} characters; shorten it"
        raise InvalidField("metadata.name", f"{problem} by {len(longest) - MAX_HOSTNAME}")
    if not _DNS_LABEL.fullmatch(name):
        raise InvalidField(
            "metadata.name", "must make a host name; start with a letter, and use only a-z, 0-9 and -"
        )
    if parsed.min_workers > parsed.max_workers:
        problem = f"a launcher can be told of at most {parsed.max_workers} workers; lower the minimum"
        raise InvalidField(f"metadata.annotations[{keys.MIN_NP}]", problem)
    if most > parsed.max_workers:
        return [f"the job will grow to at most {parsed.max_workers} workers, all that its host list can hold"]
    return []
