"""The simulated clock: jumps from one arrival, finish or planner's timer to the next."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from admission.model.progress import Report
from admission.model.reasons import Reason
from admission.model.timing import Timing
from admission.runtimes.podfiles.lib.tidegate_notice import FIRST_REPORT_AFTER, REPORT_EVERY
from tidegate.simulator.cluster import TraceCluster
from tidegate.simulator.setting import EPOCH, Setting
from tidegate.simulator.trace import TraceJob

STALL = 30.0  # after each start and resize, a job holds its GPUs this long without progress
ESTIMATES = 200  # that are sampled in one replay


@dataclass(slots=True)
class Outcome:
    """What became of one job. Times are the trace's."""

    job: TraceJob
    sizes: list[tuple[float, int]] = field(default_factory=list)  # 0 GPUs is an eviction
    finish: float | None = None
    obstacle: str | None = None  # why it never finished
    out_of_time: bool = False
    backfilled: bool = False
    starts_by: float | None = None  # as estimated at its arrival, for a sample of the jobs
    _left: float = 1.0  # the part of its work that remained at its last change of size

    @property
    def gpus(self) -> int:
        return self.sizes[-1][1] if self.sizes else 0

    @property
    def resizes(self) -> int:
        return sum(bool(before and after) for (_, before), (_, after) in pairwise(self.sizes))

    @property
    def evictions(self) -> int:
        return sum(not gpus for _, gpus in self.sizes) - (self.out_of_time and bool(self.sizes))

    def spans(self) -> list[tuple[float, float, int]]:
        """From when to when it held how many GPUs."""
        ends = self.sizes if self.finish is None else [*self.sizes, (self.finish, 0)]
        return [(start, end, gpus) for (start, gpus), (end, _) in pairwise(ends) if gpus]

    def left_at(self, moment: float) -> float:
        if not self.gpus:
            return self._left
        return self._left - max(0.0, moment - self.sizes[-1][0] - STALL) * self.job.speed(self.gpus)

    def resize(self, moment: float, gpus: int) -> float:
        """Returns when it will finish at this size."""
        self._left = self.left_at(moment) if gpus or self.job.restartable else 1.0
        self.sizes.append((moment, gpus))
        return moment + STALL + self._left / self.job.speed(gpus) if gpus else math.inf


class Outcomes(list[Outcome]):
    """One for each job, in the trace's order."""

    rentals: Sequence[tuple[float, float]] = ()  # from and until when each autoscaled node was paid for


def replay(
    jobs: list[TraceJob], setting: Setting, on_finish: Callable[[], object] = lambda: None
) -> Outcomes:
    return _Replay(jobs, setting, on_finish).run()


class _Agenda:
    """One moment for each job, the earliest at hand."""

    def __init__(self) -> None:
        self._moments: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def put(self, name: str, moment: float) -> None:
        self._moments.pop(name, None)
        if moment < math.inf:
            self._moments[name] = moment
            heapq.heappush(self._heap, (moment, name))

    @property
    def next(self) -> float:
        while self._heap and self._moments.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def take(self, now: float) -> Iterator[str]:
        while self.next <= now:
            _, name = heapq.heappop(self._heap)
            del self._moments[name]
            yield name


class _Replay:
    def __init__(self, jobs: list[TraceJob], setting: Setting, on_finish: Callable[[], object]) -> None:
        self._setting, self._on_finish, self._cluster = setting, on_finish, TraceCluster(setting.resource)
        # The planner breaks ties by name, so these names keep jobs that arrive together in the file's order.
        self._outcomes = {f"row-{job.row:07}": Outcome(job) for job in jobs}
        self._arrivals, self._finishes, self._reports = _Agenda(), _Agenda(), _Agenda()
        for name, outcome in self._outcomes.items():
            self._arrivals.put(name, _to_clock(outcome.job.submit))
        self._sample_every, self._since_sample = len(jobs) // ESTIMATES, len(jobs)
        self._autoscaler = setting.set_up(self._cluster)

    def run(self) -> Outcomes:
        cluster, agendas = self._cluster, (self._arrivals, self._finishes, self._reports)
        while (now := min(cluster.wake_at, *(each.next for each in agendas))) < math.inf:
            cluster.now, moment = now, round(now - EPOCH, 6)
            for name in self._finishes.take(now):
                self._outcomes[name].finish = moment
                self._remove(name)
            for name in self._reports.take(now):
                outcome = self._outcomes[name]
                cluster.report(
                    name, Report(1 - outcome.left_at(moment), outcome.job.speed(outcome.gpus), outcome.gpus)
                )
                self._reports.put(name, now + REPORT_EVERY)
            arrived = list(self._arrivals.take(now))
            for name in arrived:
                self._submit(name)
            changed, stopped = cluster.run()
            for name in stopped:
                self._resize(name, moment, 0)
            for name in sorted(changed):
                self._follow(name, moment)
            self._sample_estimates(arrived)
        for name, outcome in self._outcomes.items():
            if outcome.finish is None and not outcome.out_of_time:
                outcome.obstacle = cluster.why(name).message
        outcomes, groups = Outcomes(self._outcomes.values()), self._autoscaler.groups.values()
        outcomes.rentals = [(start - EPOCH, end - EPOCH) for each in groups for start, end in each.spans()]
        return outcomes

    def _submit(self, name: str) -> None:
        """A run time leaves out the first stall, so a limit does too."""
        job = self._outcomes[name].job
        timing = Timing(job.time_limit and job.time_limit + STALL + 0.001, restartable=job.restartable)
        gpus, queue = (job.min_gpus, job.max_gpus), self._setting.queue_for(job)
        self._cluster.submit(name, queue, gpus, job.gpus_per_worker, job.priority, timing, job.user)

    def _remove(self, name: str) -> None:
        self._cluster.delete(name)
        self._reports.put(name, math.inf)
        self._on_finish()

    def _follow(self, name: str, moment: float) -> None:
        outcome, status = self._outcomes[name], self._cluster.jobs[name].status
        self._resize(name, moment, self._cluster.gpus(name))
        outcome.backfilled |= bool(status.grant and status.grant.backfill)
        if status.reason is Reason.TIME_LIMIT:
            outcome.out_of_time = True
            outcome.obstacle = (
                f"it reaches its time limit with {outcome.left_at(moment):.0%} of its work left"
            )
            self._remove(name)

    def _resize(self, name: str, moment: float, gpus: int) -> None:
        if gpus != self._outcomes[name].gpus:
            self._finishes.put(name, _to_clock(self._outcomes[name].resize(moment, gpus)))
            grant = self._cluster.jobs[name].status.grant
            reports = gpus and self._setting.reports and grant and grant.hears_reports
            self._reports.put(name, self._cluster.now + STALL + FIRST_REPORT_AFTER if reports else math.inf)

    def _sample_estimates(self, arrived: list[str]) -> None:
        for name in arrived if self._setting.estimates else ():
            self._since_sample += 1
            if self._since_sample >= self._sample_every and not self._outcomes[name].sizes:
                self._since_sample, starts_by = 0, self._cluster.estimate(name)
                self._outcomes[name].starts_by = starts_by and starts_by - EPOCH


def replay_rigid(
    jobs: list[TraceJob], setting: Setting, on_finish: Callable[[], object] = lambda: None
) -> Outcomes:
    """The baseline: every job at its `gpus`, oldest first, skipping what does not fit."""
    return replay([job.rigid() for job in jobs], setting.as_baseline(), on_finish)


def _to_clock(seconds: float) -> float:
    """Rounded, so that things which happen together on paper do so here."""
    return round(EPOCH + seconds, 6)
