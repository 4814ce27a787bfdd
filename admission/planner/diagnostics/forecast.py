"""When the waiting gangs will start, if every job runs to its time limit and no other is submitted.

Gangs are booked into an outlook in the order in which they get their nodes: each when it fits, or sooner if
it becomes starved and reserves them. Backfill is left out, so a backfilled job starts before its time.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from admission.model.keys import JobKey
from admission.model.status import Estimate
from admission.model.time_used import REACTION
from admission.model.times import HORIZON
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.outlook import Booking, Outlook
from admission.planner.placement.earliest import earliest_start
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.standing import place_of, quota_left
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Preemptibility, Scenario
from admission.planner.state.pending import Lane

MOST_GANGS = 1000  # shared equally among the queues
MOST_TRIES = 8000
MOST_PREEMPTORS = 16  # queues whose first gang's evictions are looked into

BY_LIMITS = "if every job runs to its time limit, no later job goes ahead of it, and no node is lost"
BY_EVICTING = "if it can evict the jobs in its way once they have had their minRuntime"
BY_LEAVING = "if the pods that are making room for it end within their grace period"
NO_LIMIT = "it waits for a job or pod that has no time limit, or for a node that is out of service"
NOT_GPUS = "it waits for something other than GPUs"


_Place = tuple[int, float, Rank]


class _Waiter(NamedTuple):
    rank: _Place
    key: JobKey
    duration: float
    starves_at: float


_Line = tuple[tuple[str, Booking], ...]  # in each of their pools: gangs that differ only in their times


def forecast(cluster: ClusterState, now: float) -> Iterator[tuple[JobKey, Estimate] | None]:
    if not (cluster.pending.queues and (cluster.has_time_limits or cluster.maintenance.windows)):
        return
    table, size = cluster.table, len(cluster.table.refresh().names)
    for step in _Forecast(cluster, now).run():
        yield step
        if cluster.table is not table or len(table.refresh().names) != size:
            yield from forecast(cluster, now)  # Its arrays no longer fit the nodes.
            return


def first_in_line(cluster: ClusterState) -> list[list[tuple[_Place, Gang]]]:
    """For each queue, the gangs that get an estimate."""
    queues = cluster.pending.queues
    each_queues = max(1, MOST_GANGS // (len(queues) or 1))
    return [
        list(islice(heapq.merge(*(_placed(cluster, lane) for lane in lanes.values())), each_queues))
        for lanes in islice(queues.values(), MOST_GANGS)
    ]


def _placed(cluster: ClusterState, lane: Lane) -> Iterator[tuple[_Place, Gang]]:
    """Under fair share each gang that starts adds to its user's load, so users take turns."""
    added = 0
    for gang in lane.gangs.values():
        priority, load, rank = place_of(cluster, gang)
        yield (priority, load + added, rank), gang
        if cluster.queue_policy(gang).half_life:
            added += max((charge for _, charge in cluster.pending.entries[gang.key].charges), default=0)


class _Forecast:
    def __init__(self, cluster: ClusterState, now: float) -> None:
        self._cluster, self._now = cluster, now
        self._lines: dict[_Line, deque[_Waiter]] = {}
        self._outlooks: dict[str, Outlook] = {}
        self._gates: dict[str, tuple[float, _Place]] = {}  # by queue: a starved gang's start and place
        self._ends: dict[tuple[str, str], list[float]] = {}  # of the jobs that count toward a maxJobsPerUser
        self._by_evicting: dict[JobKey, float] = {}

    def run(self) -> Iterator[tuple[JobKey, Estimate] | None]:
        cluster, now = self._cluster, self._now
        for number, gangs in enumerate(first_in_line(cluster)):
            for place, gang in gangs:
                if gang.key in cluster.pending:
                    yield self._enter(gang, place, gang is gangs[0][1] and number < MOST_PREEMPTORS)
        cluster.timeline.refresh()
        for pool in {pool for line in self._lines for pool, _ in line} & cluster.pools.keys():
            amounts = {booking.amount for line in self._lines for name, booking in line if name == pool}
            self._outlooks[pool] = Outlook(cluster, pool, amounts, now)
        yield from self._book_all()

    def _enter(self, gang: Gang, place: _Place, may_evict: bool) -> tuple[JobKey, Estimate] | None:
        cluster, now = self._cluster, self._now
        if gang.nomination is not None:
            return gang.key, self._estimate(self._vacated_at(gang), BY_LEAVING)
        line = tuple(
            (pool, booking) for pool in cluster.pools_for(gang) if (booking := self._booking(gang, pool))
        )
        if line:
            starves_at = gang.status.queued_at + cluster.queue_policy(gang).reserve_after
            waiter = _Waiter(place, gang.key, gang.schedule.duration, starves_at)
            self._lines.setdefault(line, deque()).append(waiter)
        for pool, _ in line[: may_evict * 1]:
            if (start := earliest_start(cluster, gang, pool, now)) and start.evicts:
                self._by_evicting[gang.key] = start.at
        return None

    def _vacated_at(self, gang: Gang) -> float:
        cluster = self._cluster
        near = {each.node for each in gang.assignments.members()}
        pods = [each for node in near for each in cluster.cache.nodes[node].assignments]
        pods += (
            e
            for g in cluster.quotas.peek(gang.job.queue, gang.pool).gangs.values()
            for e in g.assignments.former
        )
        leaving = (each.pod for each in pods if each.pod and each.preemptibility is Preemptibility.LEAVING)
        return max((pod.deadline or self._now + pod.grace for pod in leaving), default=self._now) + REACTION

    def _booking(self, gang: Gang, pool: str) -> Booking | None:
        """None where it never fits. Its other pods with GPUs count as so many of its largest."""
        cluster, demand, charge = self._cluster, gang.demand, self._cluster.charge(gang, pool)
        if not pool or charge > quota_left(cluster, gang, pool, Scenario.NO_PODS):
            return None
        if not might_fit(cluster, demand, pool, Scenario.NO_PODS):
            return None
        resource = cluster.pools.resource(pool)
        shape = max(demand.shapes[0 if demand.workers else 1 :], key=lambda each: each.amount(resource))
        amount, nodes = shape.amount(resource), feasible_nodes(cluster, shape, pool, Scenario.NO_PODS)
        return Booking(
            gang.job.queue, cluster.lane_of(gang), -(-charge // amount), amount, nodes, demand.topology
        )

    def _book_all(self) -> Iterator[tuple[JobKey, Estimate] | None]:
        """A line's turn only ever gets later, so it is worked out again only when it seems to have come."""
        lines = [each for each in self._lines.items() if all(pool in self._outlooks for pool, _ in each[0])]
        heap = [(self._now, waiters[0].rank, number) for number, (_, waiters) in enumerate(lines)]
        heapq.heapify(heap)
        tries = 0
        while heap and tries < MOST_TRIES:
            turn, _, number = heapq.heappop(heap)
            line, waiters = lines[number]
            waiter, queue = waiters[0], line[0][1].queue
            gate, gates_rank = self._gates.get(queue, (self._now, waiter.rank))
            gate = gate if gates_rank < waiter.rank else self._now
            slots = self._job_slots(queue, line[0][1].user)
            if (gate := max(gate, *(each[0] for each in slots), turn)) > turn:
                heapq.heappush(heap, (gate, waiter.rank, number))
                continue
            tries += 1
            starts = [self._outlooks[pool].earliest(booking, waiter.duration, turn) for pool, booking in line]
            start, (pool, booking) = min(starts), line[starts.index(min(starts))]
            if (later := min(start, waiter.starves_at)) > turn:
                heapq.heappush(heap, (later, waiter.rank, number))
                yield None
                continue
            outlook = self._outlooks[pool]
            if start > turn and not (
                outlook.waits_for_window(start) or outlook.waits_for_its_user(booking, start)
            ):
                self._gates[queue] = start, waiter.rank
            if start < math.inf:
                outlook.book(booking, start, waiter.duration)
                for each in slots:
                    heapq.heapreplace(each, start + waiter.duration)
            waiters.popleft()
            if waiters:
                heapq.heappush(heap, (turn, waiters[0].rank, number))
            yield waiter.key, self._worded(waiter.key, start, outlook.drain)

    def _job_slots(self, queue: str, user: str) -> list[list[float]]:
        """For each maxJobsPerUser that applies, a heap of when its places are free."""
        limits = self._cluster.quotas.job_limits(queue, user)
        for policy, gangs in limits:
            if (policy.name, user) not in self._ends:
                most = int(min(policy.max_jobs_per_user, len(gangs) + MOST_GANGS))
                ends = (g.stopped_by if g.admitted else self._now + g.schedule.duration for g in gangs)
                self._ends[policy.name, user] = sorted(
                    [self._now] * most + [max(self._now, e) for e in ends]
                )[-most:]
        return [self._ends[policy.name, user] for policy, _ in limits]

    def _estimate(self, moment: float, note: str) -> Estimate:
        return (
            Estimate(float(math.ceil(moment)), note)
            if moment < self._now + HORIZON
            else Estimate(None, NO_LIMIT)
        )

    def _worded(self, key: JobKey, start: float, drain: float) -> Estimate:
        """Spare workers take the nodes that are kept for a gang, and leave only when it can have them all."""
        if (evicting := self._by_evicting.get(key, math.inf)) < start:
            return self._estimate(evicting + drain, BY_EVICTING)
        return self._estimate(start + drain, BY_LIMITS) if start > self._now else Estimate(None, NOT_GPUS)
