"""When a waiting gang will fit, if the running gangs stay until their time limits or until it may evict them.

Sums over the timeline say when there is quota, and room for its workers. For a gang with further constraints
that is only a lower bound, and real searches go on from there. Evictions are counted generously, since a
start that comes out too early only allows less backfill.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from admission.model.shapes import Shape
from admission.model.times import HORIZON
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import feasible_nodes, fits_anywhere, is_plain
from admission.planner.placement.requests import whole_gang
from admission.planner.placement.search import place
from admission.planner.placement.transaction import Transaction
from admission.planner.placement.windows import ends_within, windows_in
from admission.planner.quota.accounts import Account
from admission.planner.standing import shortage_of
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask, Numbers
from admission.planner.state.nodes import Scenario
from admission.planner.state.timeline import Start, Times

SEARCH_EFFORT = 3000  # for one gang


def hard_to_place(cluster: ClusterState, demand: Demand, pool: str) -> list[Shape]:
    """The auxiliary pods that need nodes of their own kept. Any other must not keep others' off a node."""
    resource = cluster.pools.resource(pool)
    return [
        shape
        for shape in dict.fromkeys(demand.auxiliaries)
        if shape.amount(resource) or not fits_anywhere(cluster, shape, pool, Scenario.AT_MINIMUM)
    ]


def earliest_start(
    cluster: ClusterState, gang: Gang, pool: str, now: float, closed: Mask | None = None
) -> Start | None:
    """None if that depends on a gang with no limit, or is not a matter of time."""
    if not pool or shortage_of(cluster, gang, Scenario.AT_MINIMUM):
        return None
    timeline, usage = cluster.timeline, cluster.quotas.peek(gang.job.queue, pool)
    cluster.cache.spend(10 + timeline.refresh())
    stamp = (
        *(timeline.version, cluster.table.version(Scenario.AT_MINIMUM), gang.demand, gang.priority),
        *(usage.available(Scenario.AT_MINIMUM), usage.unused_guarantee, gang.may_evict(now)),
        cluster.quotas.version,
        *(cluster.queue_policy(gang), *gang.failures.avoid, None if closed is None else closed.tobytes()),
    )
    known_stamp, start = timeline.starts.get(key := (gang.key, pool, closed is None), (None, None))
    if known_stamp != stamp:
        start = _Walk(cluster, gang, pool, now, closed).find(start.at if start else now)
        timeline.starts.keep(key, (stamp, start))
    return start if start and now < start.at < now + HORIZON else None


def _first(holds: Callable[[int], bool], size: int, guess: int) -> int:
    """The lowest index from which something holds, or `size`. It costs little if the guess is near."""
    low, high, step = guess - 1, guess, 1  # It is to fail at `low`, and to hold at `high`.
    while high < size and not holds(high):
        low, high, step = high, min(size, high + step), step * 4
    if high == guess:
        while low >= 0 and holds(low):
            low, high, step = max(-1, low - step), low, step * 4
    return low + 1 + bisect_left(range(low + 1, high), True, key=holds)


def _distinct(moments: Times) -> Times:
    moments = np.sort(moments)
    return np.concatenate((moments[:1], moments[1:][moments[1:] != moments[:-1]]))


class _Walk:
    def __init__(self, cluster: ClusterState, gang: Gang, pool: str, now: float, closed: Mask | None) -> None:
        self._cluster, self._gang, self._pool = cluster, gang, pool
        self._now, self._windows = now, windows_in(cluster, pool)
        self._request = request = whole_gang(cluster, gang, pool, closed, metered=False)
        if self._windows:  # Which of them are in its way depends on the moment.
            anywhere = tuple((at, info.having(runs_past=-1.0)) for at, info in request.auxiliaries)
            self._request = replace(
                request, worker=request.worker.having(runs_past=-1.0), auxiliaries=anywhere
            )
        timeline, queue = cluster.timeline, gang.job.queue
        self._usage, self._charge = cluster.quotas.peek(queue, pool), cluster.charge(gang, pool)
        self._rows = timeline.numbers("row")
        self._ends, evicted_by = ends_within(cluster, self._windows), timeline.column("evicted_by")
        cluster.cache.spend(40 + len(self._rows) // 200)
        self._limits, amounts = (
            self._usage.limits(gang.job.user),
            timeline.amounts(cluster.pools.resource(pool)),
        )
        self._charged: dict[Account, tuple[Numbers, Times]] = {}  # the entries, and their amounts
        for account in dict.fromkeys((*self._usage.path, *self._limits)):
            entries = timeline.charged_to(account.key).nonzero()[0]
            self._charged[account] = entries, amounts[entries]
            cluster.cache.spend(len(self._rows) // 1000)
        own = self._charged[self._usage][0]

        # When each pod has gone: in any case, and if the gang is inside its guarantee by then.
        self._gone_at = self._reclaimed_at = self._ends
        policy = cluster.queue_policy(gang)
        if gang.may_evict(now) and not policy.local_queue:
            if policy.preempts and (policy.least_served or self._usage.has_gang_below(gang.priority)):
                yields = timeline.column("restartable")[own] * policy.least_served
                lower = own[timeline.column("priority")[own] - yields < gang.priority]
                self._gone_at = self._ends.copy()
                self._gone_at[lower] = np.minimum(self._ends[lower], evicted_by[lower])
            self._reclaimed_at = self._gone_at
            if not self._usage.always_borrows(self._charge):
                usages = cluster.quotas.in_pool(pool)
                cluster.cache.spend(len(usages) // 10)
                others = (each for each in usages if each.above_guarantee and each.queue != queue)
                if borrowers := [each.key for each in others if each.lends_to(self._usage)]:
                    borrowed = timeline.charged_to(*borrowers)
                    self._reclaimed_at = np.where(borrowed, np.minimum(self._ends, evicted_by), self._gone_at)
        self._capacities: dict[Shape, tuple[Numbers, Numbers]] = {}  # by row: without any gang, and now

    def find(self, guess: float) -> Start | None:
        """Between two edges of maintenance windows, more time only ever gives more room."""
        duration, reserved, since = self._gang.schedule.duration, self._request.reserved, self._now
        edges = {edge for each in self._windows for edge in (each.start - duration, each.end) if edge > since}
        for until in (*sorted(edges), math.inf):
            closed = [each.nodes for each in self._windows if each.start - duration <= since < each.end]
            if closed or self._request.reserved is not reserved:
                closed += [] if reserved is None else [reserved]
                self._request = replace(self._request, reserved=reduce(or_, closed) if closed else None)
                self._capacities = {}
            if start := self._find_between(since, until, guess):
                return start
            since = until
        return None

    def _find_between(self, since: float, until: float, guess: float) -> Start | None:
        cluster, demand = self._cluster, self._request.demand
        both = (self._gone_at, self._reclaimed_at[self._reclaimed_at != self._gone_at])
        moments = np.concatenate(([since], *both))
        moments, rooms = moments[(since <= moments) & (moments < until)], dict[float, Numbers | None]()
        cluster.cache.spend(10 + len(self._rows) // 400)

        def room_at(moment: float) -> Numbers | None:
            if moment not in rooms:
                gone = self._gone_by(moment)
                fits = None if gone is None else self._fits(demand.worker, gone)
                rooms[moment] = fits if fits is not None and fits.sum() >= demand.workers else None
            return rooms[moment]

        hard = hard_to_place(cluster, demand, self._pool)
        plain = is_plain(cluster, self._gang.resolved.pod_infos) and not any(s.ports for s in demand.shapes)
        simple = plain and not (hard or demand.topology)
        if simple and since < guess < until and room_at(guess) is not None:
            moments = moments[moments <= guess]  # Most are later, and need not be sorted.
        cluster.cache.spend(len(moments) // 200)
        times = _distinct(moments)
        near = min(len(times) - 1, int(times.searchsorted(guess)))
        index = _first(lambda each: room_at(times[each]) is not None, len(times), near)
        if not simple:
            return self._search(times[index:], hard)
        if index == len(times) or (fits := room_at(times[index])) is None:
            return None
        rows = fits.nonzero()[0]
        # Those nearest to being free, in case jobs end early. But free nodes cannot make up for quota.
        sign = 1 if self._charge > self._usage.available(Scenario.AT_MINIMUM) else -1
        rows = rows[np.argsort(sign * cluster.table.slack(Scenario.AT_MINIMUM)[rows], kind="stable")]
        return self._start(times[index], rows[: fits[rows].cumsum().searchsorted(demand.workers) + 1])

    def _start(self, moment: float, rows: Numbers) -> Start:
        if self._reclaimed_at is self._ends:
            return Start(float(moment), rows, False)
        early = (self._reclaimed_at <= moment) & (moment < self._ends)
        taken = self._cluster.table.mask(0)
        taken[rows] = True
        return Start(float(moment), rows, bool(taken[self._rows[early]].any()))

    def _gone_by(self, moment: float) -> Mask | None:
        """None if a limit still keeps it waiting then."""
        gone = self._gone_at <= moment
        self._cluster.cache.spend(len(self._charged) * (4 + len(gone) // 4000))

        def added_to(account: Account) -> int:
            entries, amounts = self._charged[account]
            return self._charge - int(amounts[gone[entries]].sum())  # `@` would set BLAS threads spinning.

        reclaims = self._reclaimed_at is not self._gone_at
        if reclaims and any(added_to(each) <= each.unused_guarantee for each in self._usage.path):
            gone = self._reclaimed_at <= moment
        return None if any(added_to(e) > e.left(Scenario.AT_MINIMUM) for e in self._limits) else gone

    def _fits(self, shape: Shape, gone: Mask) -> Numbers:
        """By row, how many such pods. Only the nodes that pods have left are worked out anew."""
        cluster, size = self._cluster, len(self._cluster.table.names)
        if shape not in self._capacities:
            most, now = (
                feasible_nodes(cluster, shape, self._pool, each).by_row(size)
                for each in (Scenario.NO_GANGS, Scenario.AT_MINIMUM)
            )
            if (closed := self._request.closed_nodes(cluster)) is not None:
                most[closed] = now[closed] = 0
            self._capacities[shape] = most, now
        most, now = self._capacities[shape]
        entries = gone.nonzero()[0]
        rows = self._rows[entries]
        changed = rows if len(rows) < size else np.arange(size)
        fits = most[changed]
        for resource, amount in shape.requests:
            freed = np.bincount(rows, cluster.timeline.amounts(resource)[entries], size)[changed]
            free = cluster.table.free(resource, Scenario.AT_MINIMUM)[changed] + freed
            fits = np.minimum(fits, free / amount)
        cluster.cache.spend(len(shape.requests) * (3 + (size // 4 + len(entries) + len(changed)) // 600))
        by_row = now.copy()
        by_row[changed] = np.maximum(fits, 0)
        return by_row

    def _search(self, times: Times, hard: list[Shape]) -> Start | None:
        cluster, found = self._cluster, dict[int, Numbers]()
        until = cluster.cache.effort + SEARCH_EFFORT

        def fits(index: int) -> bool:
            if cluster.cache.effort > until:
                return True  # Which ends the search, with nothing found there.
            if (gone := self._gone_by(times[index])) is None:
                return False
            useful = sum(self._fits(shape, gone) for shape in (self._request.worker.shape, *hard))
            evicting = self._rows[gone & (self._ends > times[index])].tolist()
            request = replace(self._request, suspect={cluster.table.names[row] for row in evicting})
            with Transaction(cluster) as transaction:
                transaction.remove(cluster.timeline.assignments(gone & (np.asarray(useful)[self._rows] > 0)))
                placed = place(transaction, request, Scenario.AT_MINIMUM)
            if placed is not None:
                kept = {each.node for each in placed if each.worker or each.info.shape in hard}
                found[index] = np.array(cluster.table.rows_of(sorted(kept)), np.int64)
            return placed is not None

        index = _first(fits, len(times), 0)
        return self._start(times[index], found[index]) if index in found else None
