"""The jobs that ran, as rows for the simulator."""

import math
from collections.abc import Iterable, Iterator

from admission.model.quantities import ONE
from tidegate.reports.history.hours import job_name
from tidegate.reports.history.tally import Use

COLUMNS = (
    *("name", "submit_seconds", "gpus", "run_seconds", "min_gpus", "max_gpus", "gpus_per_worker"),
    *("queue", "user", "priority", "time_limit_seconds", "restartable"),
)


def trace_rows(uses: Iterable[Use], since: float) -> Iterator[list[object]]:
    """A job's work is the GPU time that it did not lose. One from before the period arrives first."""
    jobs: dict[object, list[Use]] = {}
    for use in uses:
        if use.holder.least >= ONE and use.holder.resource not in ("cpu", "memory"):
            jobs.setdefault(use.job, []).append(use)
    origin = None
    for starts in sorted(jobs.values(), key=lambda each: each[0].holder.submitted):
        holder = max((each.holder for each in starts), key=lambda each: (each.least, each.start))
        gpus, most = holder.least // ONE, holder.most // ONE
        work = sum(each.hours - each.evicted - each.failed for each in starts) or max(e.hours for e in starts)
        seconds, arrival = max(0.001, round(3600 * work / gpus, 3)), max(since, holder.submitted / 1000)
        origin = arrival if origin is None else origin
        yield [
            job_name(starts[0]),
            round(arrival - origin, 3),
            *(gpus, seconds, gpus, most, math.gcd(gpus, holder.per_worker // ONE)),
            *(holder.queue, holder.user, holder.priority),
            max(holder.time_limit, math.ceil(seconds)) if holder.time_limit else None,
            holder.saves,
        ]
