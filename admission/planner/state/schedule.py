"""What follows for one job from its time limit, its queue's order and the maintenance windows."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from admission.model import time_used
from admission.model.jobs import Job
from admission.model.pods import Pod
from admission.model.policies import QueuePolicy
from admission.model.reasons import State
from admission.model.status import Status
from admission.planner.state.maintenance import Maintenance

INSTANT = 0.01  # Stored times are rounded.
LONGEST_OVERTAKEN = 3600.0  # under LeastServed, where reserveAfter is zero
_BEFORE_ALL = -(2.0**40)


class Schedule(NamedTuple):
    time_limit: float = math.inf
    time_left: float = math.inf  # of that, at the beginning of its present or next start
    stop_seconds: float = 0.0
    duration: float = math.inf  # from an admission until its pods have gone
    runs_past: float = 0.0  # for its new pods' shapes
    place: float = 0.0  # in its queue, among equal priorities
    void_at: float = math.inf

    @property
    def stored_limit(self) -> float | None:
        return self.time_limit if self.time_limit < math.inf else None

    @property
    def out_of_time(self) -> bool:
        return self.time_left < INSTANT


def schedule_of(
    job: Job, status: Status, pods: Iterable[Pod], policy: QueuePolicy, windows: Maintenance, now: float
) -> Schedule:
    limit, stop = time_used.time_limit(job, status, policy), time_used.stop_seconds(job, pods, policy)
    left = limit - status.run_seconds
    duration = min(left, job.timing.active_deadline or math.inf) + stop
    runs_past, place, void_at = 0.0, 0.0, math.inf
    if windows.windows and status.grant and not job.elastic:
        runs_past, _ = windows.starts_around(status.grant.admitted_at + duration)
    elif windows.windows:
        # An elastic job's further workers can leave at any time, so they need only a while to be of use.
        stay = min(duration, stop + policy.grow_delay) if status.grant else duration
        runs_past, next_start = windows.starts_around(now + stay)
        void_at = next_start - stay + INSTANT if next_start < math.inf else math.inf
    if policy.least_served and job.state is State.QUEUED:
        starves_at = status.queued_at + (policy.reserve_after or LONGEST_OVERTAKEN)
        if now < starves_at:
            place, void_at = time_used.served(job, status, now), min(void_at, starves_at)
        else:
            place = _BEFORE_ALL + status.queued_at
    return Schedule(limit, left, stop, duration, runs_past, place, void_at)
