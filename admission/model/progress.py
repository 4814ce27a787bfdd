"""What a running job has reported: how much of its work is done, and how fast it goes at each size."""

from typing import NamedTuple

MOST_SIZES = 8
FASTER = 1.05  # Anything less may be noise.
TELLING_GROWTH = 1.5  # A small growth can slow a job that a larger one speeds up, as by spilling over a node.


class Report(NamedTuple):
    done: float  # from 0 to 1
    rate: float = 0.0  # of that, in a second; 0 if it is not known
    processes: int = 0  # with which the rate was measured


class Progress(NamedTuple):
    done: float
    gpu_seconds: float  # that it had used by then
    rates: tuple[tuple[int, float], ...] = ()  # by processes, the latest last

    def after(self, report: Report, gpu_seconds: float) -> "Progress":
        rates = self.rates
        if report.rate and report.processes:
            others = (each for each in rates if each[0] != report.processes)
            rates = (*others, (report.processes, report.rate))[-MOST_SIZES:]
        return Progress(report.done, round(gpu_seconds, 3), rates)

    def useful_processes(self, most: int) -> int:
        """Up to `most`: the size beyond which growth has been tried, and has not sped the job up."""
        best = max((rate for _, rate in self.rates), default=0.0)
        enough = min((size for size, rate in self.rates if rate * FASTER > best), default=most)
        tried = max((size for size, _ in self.rates), default=0)
        return enough if enough < most and tried >= min(most, TELLING_GROWTH * enough) else most


NO_PROGRESS = Progress(0.0, 0.0)
