"""The jobs that ran, as columns for the simulator."""

import numpy as np

from admission.accounting.records import Table
from admission.model.quantities import ONE
from tidegate.reports.history.columns import Floats, last_of_each, numbered
from tidegate.reports.history.hours import job_names
from tidegate.reports.history.tally import Tally


def as_trace(uses: Tally, since: float) -> Table:
    """A job's work is the GPU time that it did not lose. One from before the period arrives first."""
    of_devices = uses.texts["resource"].test(lambda resource: resource not in ("cpu", "memory"))
    uses = uses._replace(numbers=uses.numbers | _sizes(uses)).where(
        (uses.numbers["least"] >= ONE) & of_devices
    )
    uses = uses.where(np.lexsort([uses.numbers[each] for each in ("size", "submitted")]))
    job = numbered(uses.job)
    kept, held = np.bincount(job, uses.hours - uses.evicted - uses.failed), np.bincount(job, uses.hours)
    jobs = uses.where(last_of_each(job))  # at its largest
    gpus, least, most, per_worker, submitted, limit = (
        jobs.numbers[each].astype(np.int64)
        for each in ("size", "least", "most", "perWorker", "submitted", "timeLimit")
    )
    seconds = np.maximum(0.001, (3600 * np.where(kept > 1e-9, kept, held) * ONE / gpus).round(3))
    arrival = np.maximum(since, submitted / 1000)
    limit = np.maximum(limit, np.ceil(seconds).astype(np.int64) * (limit > 0))
    return {
        "name": job_names(jobs),
        "submit_seconds": (arrival - arrival[:1]).round(3).tolist(),
        "gpus": (gpus // ONE).tolist(),
        "run_seconds": seconds.tolist(),
        "min_gpus": (least // ONE).tolist(),
        "max_gpus": (most // ONE).tolist(),
        "gpus_per_worker": np.gcd(gpus // ONE, per_worker // ONE).tolist(),
        **{column: jobs.texts[column].tolist() for column in ("queue", "user")},
        "priority": jobs.numbers["priority"].astype(np.int64).tolist(),
        "time_limit_seconds": [each or None for each in limit.tolist()],
        "restartable": jobs.numbers["saves"].astype(bool).tolist(),
    } | ({"namespace": jobs.texts["namespace"].tolist()} if jobs.observed.any() else {})


def _sizes(uses: Tally) -> dict[str, Floats]:
    """An observed workload's size is the most that it held, and so is its range unless it declared one."""
    least, most, peak = (uses.numbers[each] for each in ("least", "most", "peak"))
    size = np.where(uses.observed, np.maximum(least, (peak + ONE // 2) // ONE * ONE), least)
    return {"size": size, "least": np.where(most > least, least, size), "most": np.maximum(most, size)}
