"""Enters an elastic range in a job's status, or tells its author why the job will keep its size."""

from dataclasses import replace

from admission.kinds.shared.templates import Section
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.metadata import annotations_of
from admission.model.status import Status
from admission.runtimes.horovod.command import read_launch
from admission.runtimes.torchrun.command import call_of_env, calls_in, training_container
from admission.runtimes.torchrun.ranges import Wish
from admission.runtimes.torchrun.runtime import MOST_WORKERS


def submitted_replicas(status: Status, written: int | None) -> int | None:
    """Once a job is elastic, its size is Tidegate's, and what was first written there is in its status."""
    return status.submitted_replicas if status.declared else written


def with_wish(
    status: Status, was: Job | None, wish: Wish, submitted: int | None
) -> tuple[Status, int | None]:
    """Also returns the replicas to store, if the job is elastic."""
    declared = wish.range
    if declared is None:
        return replace(status, declared=None, submitted_replicas=None, procs_per_worker=None), None
    if (most := declared.max_np // wish.procs_per_worker) > MOST_WORKERS:
        problem = (
            f"allows {most} pods, and an elastic torchrun job can have {MOST_WORKERS}; lower the maximum"
        )
        raise InvalidField(f"metadata.annotations[{keys.MAX_NP}]", problem)
    least = -(-declared.min_np // wish.procs_per_worker)
    status = replace(
        status, declared=declared, submitted_replicas=submitted, procs_per_worker=wish.procs_per_worker
    )
    return status, was.replicas if was and was.elastic else submitted or least


def warn_if_ranged(job: Json, sections: list[Section], why: str, asks: bool = False) -> list[str]:
    """For a job that cannot be resized. `why` says so, and what would do instead."""
    asks = asks or not annotations_of(job).keys().isdisjoint((keys.MIN_NP, keys.MAX_NP))
    if asks or any(_has_range(training_container(each.spec)) for each in sections):
        return [f"this job has an elastic range, but will keep its size: {why}"]
    return []


def _has_range(container: Json) -> bool:
    calls = calls_in(container) or [call_of_env(container)]
    return any(each.has_range for each in calls) or any(each.elastic for each in read_launch(container).calls)
