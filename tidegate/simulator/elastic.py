"""Gives rigid jobs the elastic ranges that they might have had, under an assumption about how they scale."""

import math
from dataclasses import replace
from typing import NamedTuple

from admission.model.jobs import MAX_WORKERS
from tidegate.simulator.trace import TraceJob


class Elasticity(NamedTuple):
    least: float  # of a job's own size
    most: float
    efficiency: float  # what twice the GPUs give, of twice the speed

    def widen(self, job: TraceJob) -> TraceJob:
        """A job with a range keeps it. Any other gets a time limit that allows for its slowest size."""
        if job.min_gpus < job.max_gpus:
            return job
        job = self._with_range(job)
        if job.time_limit and job.min_gpus < job.max_gpus:
            slowest = min(job.speed(gpus) for gpus in (job.min_gpus, job.gpus, job.max_gpus))
            job = replace(job, time_limit=job.time_limit * job.speed(job.gpus) / slowest)
        return job

    def _with_range(self, job: TraceJob) -> TraceJob:
        """One with measured run times keeps those, and stays within them."""
        measured, per_worker = len(job.curve) > 1, job.gpus_per_worker
        floor, ceiling = (job.curve[0][0], job.curve[-1][0]) if measured else (1, MAX_WORKERS * per_worker)
        low = per_worker * math.ceil(max(floor, round(job.gpus * self.least, 6)) / per_worker)
        high = per_worker * math.floor(min(ceiling, round(job.gpus * self.most, 6)) / per_worker)
        if measured:
            return replace(job, min_gpus=low, max_gpus=high)
        # Speed is linear between a curve's points, so one at each doubling follows the assumption closely.
        steps = range(math.ceil(math.log2(low / job.gpus)), math.floor(math.log2(high / job.gpus)) + 1)
        sizes = sorted({low, high, *(round(job.gpus * 2.0**step) for step in steps)})
        seconds, exponent = job.curve[0][1], math.log2(2 * self.efficiency)
        curve = tuple((size, seconds * (job.gpus / size) ** exponent) for size in sizes)
        return replace(job, min_gpus=low, max_gpus=high, curve=curve)

    def describe(self, jobs: int) -> str:
        return (
            f"Jobs given an elastic range of {self.least:g} to {self.most:g} times their size, in whole "
            f"workers: {jobs:,}. Assumed, where the trace has no measurements: twice the GPUs make a job "
            f"{2 * self.efficiency:g} times as fast (--scaling {self.efficiency:g})."
        )
