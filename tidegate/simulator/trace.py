"""A trace: the jobs to replay, when each arrives, and how long it takes at each size."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple

Curve = tuple[tuple[int, float], ...]  # whole run time by GPUs, smallest size first


@dataclass(frozen=True, slots=True)
class TraceJob:
    row: int
    name: str
    submit: float
    gpus: int
    min_gpus: int
    max_gpus: int
    curve: Curve
    queue: str = ""
    priority: int = 0
    gpus_per_worker: int = 1
    time_limit: float | None = None  # in seconds
    restartable: bool = True  # whether it keeps its progress when it is evicted
    user: str = ""
    namespace: str = ""  # It chooses the queue of a job that names none.

    def speed(self, gpus: int) -> float:
        """The part of the job that is done in a second."""
        index = bisect_left(self.curve, (gpus, 0.0))
        above, seconds_above = self.curve[index]
        if above == gpus:
            return 1 / seconds_above
        below, seconds_below = self.curve[index - 1]
        return ((above - gpus) / seconds_below + (gpus - below) / seconds_above) / (above - below)

    @property
    def run_seconds(self) -> float:
        """At its own size."""
        return round(1 / self.speed(self.gpus), 6)

    def rigid(self) -> "TraceJob":
        return replace(self, min_gpus=self.gpus, max_gpus=self.gpus)


class Trace(NamedTuple):
    jobs: list[TraceJob]  # in the file's order
    format: str
    skipped: dict[str, int]  # rows, by cause
    assumptions: list[str]  # what the reader supplied where the file was silent
    warnings: list[str]
    origin: float = 0.0  # the Unix time of second 0
