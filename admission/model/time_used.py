"""How long a job has run and may run, and the GPU time that it has had.

A status holds sums up to the last change of its grant, so a job that only runs costs no writes.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from admission.model.jobs import Job
from admission.model.needs import effective_requests
from admission.model.pods import Pod
from admission.model.policies import QueuePolicy
from admission.model.quantities import ONE
from admission.model.records import amended
from admission.model.status import Grant, Status

REACTION = 2.0  # from a decision to stop a job until its kubelets have heard of it
# However near its end a job says that it is, it counts for this part of the GPU time that it has had.
LEAST_LEFT = 0.1


def run_seconds(status: Status, now: float) -> float:
    return status.run_seconds + (max(0.0, now - status.grant.admitted_at) if status.grant else 0.0)


def _gpus(job: Job, grant: Grant) -> float:
    if grant.gpus is not None:
        return grant.gpus
    devices = (amount for name, amount in effective_requests(job.workers.template.needs) if "/" in name)
    return job.workers_in(grant) * next(devices, 0) / ONE


def gpu_seconds(job: Job, status: Status, now: float) -> float:
    if (grant := status.grant) is None:
        return status.gpu_seconds
    return status.gpu_seconds + _gpus(job, grant) * max(0.0, now - (grant.counted_at or grant.admitted_at))


def without_grant(job: Job, status: Status, now: float) -> Status:
    return amended(
        status,
        grant=None,
        estimate=None,
        run_seconds=round(run_seconds(status, now), 3),
        gpu_seconds=round(gpu_seconds(job, status, now), 3),
    )


class Service(NamedTuple):
    """What `served` is worked out from. It holds for as long as the status does."""

    used: float  # GPU seconds, by `since`
    gpus: float
    since: float
    total: float  # the GPU time of the whole job, if its reports tell
    part: float  # It counts for at least this much of what it has had.


def service(job: Job, status: Status) -> Service:
    grant, progress = status.grant, status.progress
    gpus, since = (_gpus(job, grant), grant.counted_at or grant.admitted_at) if grant else (0.0, 0.0)
    total, part = 0.0, 1.0
    if progress and progress.done:
        total, part = progress.gpu_seconds / progress.done, LEAST_LEFT
    elif job.done and not progress:
        part = max(1 / job.done - 1, LEAST_LEFT)
    return Service(status.gpu_seconds, gpus, since, total, part)


def served(job: Job, status: Status, now: float) -> float:
    """What LeastServed goes by: the GPU time that a job still needs, or else that which it has had."""
    used, gpus, since, total, part = service(job, status)
    used += gpus * max(0.0, now - since)
    return max(total - used, part * used)


def time_limit(job: Job, status: Status, policy: QueuePolicy) -> float:
    """Infinite for none. A queue's new or lower limit does not cut short a start that is under way."""
    granted = (status.grant.time_limit or math.inf) if status.grant else 0.0
    most = max(policy.max_time_limit, granted)
    if job.timing.time_limit is not None:
        return min(job.timing.time_limit, most)
    return most if job.timing.active_deadline else min(max(policy.default_time_limit, granted), most)


def stop_seconds(job: Job, pods: Iterable[Pod], policy: QueuePolicy) -> float:
    """The longest that its pods take to leave. Existing ones keep the grace period they were made with."""
    drain = job.drain_timeout if job.timing.notice or job.elastic else 0.0
    periods = (*(each.template.grace + drain for each in job.pod_sets), *(pod.grace for pod in pods))
    return min(max(periods), policy.max_drain_timeout) + REACTION
