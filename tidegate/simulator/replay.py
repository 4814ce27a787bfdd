"""The simulated clock: jumps from one arrival, finish or planner's timer to the next."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from tidegate.simulator.cluster import TraceCluster
from tidegate.simulator.setting import Setting
from tidegate.simulator.trace import TraceJob

STALL = 30.0  # after each start and resize, a job holds its GPUs this long without progress
_EPOCH = 1000.0  # the planner's time at second 0 of a trace; to the planner, a moment of 0 is no moment


@dataclass
class Outcome:
    """What became of one job. Times are the trace's."""

    job: TraceJob
    sizes: list[tuple[float, int]] = field(default_factory=list)  # 0 GPUs is an eviction
    finish: float | None = None
    obstacle: str | None = None  # why it never finished
    _left: float = 1.0  # the part of its work that remained at its last change of size

    @property
    def gpus(self) -> int:
        return self.sizes[-1][1] if self.sizes else 0

    @property
    def resizes(self) -> int:
        return sum(bool(before and after) for (_, before), (_, after) in pairwise(self.sizes))

    @property
    def evictions(self) -> int:
        return sum(not gpus for _, gpus in self.sizes)

    def spans(self) -> list[tuple[float, float, int]]:
        """From when to when it held how many GPUs."""
        ends = self.sizes if self.finish is None else [*self.sizes, (self.finish, 0)]
        return [(start, end, gpus) for (start, gpus), (end, _) in pairwise(ends) if gpus]

    def resize(self, moment: float, gpus: int) -> float:
        """Returns when it will finish at this size."""
        if self.gpus:
            self._left -= max(0.0, moment - self.sizes[-1][0] - STALL) * self.job.speed(self.gpus)
        self.sizes.append((moment, gpus))
        return moment + STALL + self._left / self.job.speed(gpus) if gpus else math.inf


def replay(
    jobs: list[TraceJob], setting: Setting, on_finish: Callable[[], object] = lambda: None
) -> list[Outcome]:
    """Returns an outcome for each job, in the same order."""
    # The planner breaks ties by name, so these names keep jobs that arrive together in the file's order.
    outcomes = {f"row-{job.row:07}": Outcome(job) for job in jobs}
    arrivals = deque(sorted((_to_clock(each.job.submit), name) for name, each in outcomes.items()))
    cluster, finishes, now = TraceCluster(setting.resource), dict[str, float](), _EPOCH
    setting.set_up(cluster)
    while True:
        due = min(arrivals[0][0] if arrivals else math.inf, cluster.wake_at, *finishes.values())
        if due == math.inf:
            break
        now, moment = due, round(due - _EPOCH, 6)
        cluster.now = now
        for name in [name for name, finish in finishes.items() if finish <= now]:
            del finishes[name]
            outcomes[name].finish = moment
            cluster.delete(name)
            on_finish()
        while arrivals and arrivals[0][0] <= now:
            _, name = arrivals.popleft()
            job = outcomes[name].job
            gpus = (job.min_gpus, job.max_gpus)
            cluster.submit(name, setting.queue_for(job), gpus, job.gpus_per_worker, job.priority)
        changed, stopped = cluster.run()
        for name, size in (*((each, 0) for each in stopped), *((n, cluster.gpus(n)) for n in changed)):
            if size != outcomes[name].gpus:
                finishes[name] = _to_clock(outcomes[name].resize(moment, size))
    for name, outcome in outcomes.items():
        if outcome.finish is None:
            outcome.obstacle = cluster.why(name).message
    return list(outcomes.values())


def replay_rigid(
    jobs: list[TraceJob], setting: Setting, on_finish: Callable[[], object] = lambda: None
) -> list[Outcome]:
    """The baseline: every job at its `gpus`, oldest first, skipping what does not fit."""
    return replay([job.rigid() for job in jobs], setting.without_reservations(), on_finish)


def _to_clock(seconds: float) -> float:
    """Rounded, so that things which happen together on paper do so here."""
    return round(_EPOCH + seconds, 6)
