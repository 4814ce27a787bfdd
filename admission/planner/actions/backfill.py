"""Starts jobs on reserved nodes, and ahead of starved gangs, if they will have gone before those can start.

This comes after all reservations are made. A backfilled job may shrink others, but evicts and moves nobody.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from admission.model.status import Backfill
from admission.model.times import HORIZON
from admission.planner.actions.allocator import Allocator
from admission.planner.faults import working_on
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import assume
from admission.planner.preemption.commit import commit_preemption
from admission.planner.preemption.simulate import Simulation
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import is_at_user_limit, place_of, shortage_of
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import Feasible
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.pending import DemandGroup, Lane
from admission.planner.state.schedule import INSTANT

EFFORT_PER_PASS = 1500


def backfill(allocator: Allocator) -> None:
    cluster = allocator.cluster
    if cluster.pending.limited and cluster.pending.any_blocked:
        allocator.cycle.at_its_pace(cluster.backfill_pace, partial(_backfill, allocator))


def _backfill(allocator: Allocator) -> None:
    cluster = allocator.cluster
    cluster.cache.spend(len(cluster.pending.queues))
    if pools := [pool for pool in cluster.pools if allocator.free(pool) or allocator.totals(pool).spare]:
        _Backfill(allocator).run(pools)


class _Backfill:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator, self._cycle, self._cluster = allocator, allocator.cycle, allocator.cluster
        self._reservations = allocator.reservations
        self._reservations.against(borrower=True)
        self._until = self._cluster.cache.effort + EFFORT_PER_PASS
        # By row: until when it may be used, and by whose leave.
        self._open_until = np.full(len(self._cluster.table.names), math.inf)
        self._holders = np.full(len(self._open_until), -1)
        chosen = self._reservations.chosen
        self._own = {each.gang: each for each in chosen}
        self._stays: dict[tuple[Feasible, bool], tuple[list[int], list[float]]] = {}
        for number, each in enumerate(chosen):
            self._holders[each.rows], self._open_until[each.rows] = number, each.start or 0.0

    def run(self, pools: list[str]) -> None:
        cluster, now = self._cluster, self._cycle.now
        for pool in pools:
            roomy = cluster.table.in_pool(pool) & (cluster.table.slack(Scenario.AT_MINIMUM) > 0)
            longest = min(HORIZON, float(self._open_until[roomy].max(initial=0)) - now)
            usages = [
                cluster.quotas.usage(queue, pool)
                for queue, lanes in cluster.pending.queues.items()
                if any(lane.durations[0] <= longest for lane in lanes.values())
            ]
            usages.sort(key=lambda leaf: [each.share(Scenario.AT_MINIMUM) for each in reversed(leaf.path)])
            for usage in usages:
                if self._cycle.has_done_enough or cluster.cache.effort > self._until:
                    return
                if f"queue {usage.queue}" not in cluster.set_aside:
                    self._fill_from(usage, longest)

    def _fill_from(self, usage: QuotaUsage, longest: float) -> None:
        """In the queue's order."""
        pending, totals = self._cluster.pending, self._allocator.totals(usage.pool)
        most = min(totals.free + totals.spare, usage.available(Scenario.AT_MINIMUM))
        lanes = pending.queues.get(usage.queue, {})
        groups = {
            group: lane
            for user, lane in lanes.items()
            if not (user and self._holds_up_its_user(usage, user))
            for bucket, groups in lane.buckets.items()
            for group in (groups if bucket.pool == usage.pool else ())
            if group.charge <= most and group.shortest <= longest
            if group.shortest <= self._longest_stay(group.floor, usage, group.charge)
        }
        self._cluster.cache.spend(4 * len(lanes))
        if not groups:
            return
        starved, promise = self._starved_gang(usage)
        if starved:
            own = starved.job.queue == usage.queue
            if own and starved.schedule.duration <= longest and self._try(starved, usage, None):
                self._cycle.wake(self._cycle.now)  # The next in its queue may be owed nodes.
                return
            if promise is None:
                return
            longest = min(longest, promise.until - self._cycle.now)
        streams = {group: self._short_gangs(lane, group, usage, longest) for group, lane in groups.items()}
        heads = {group: gang for group, stream in streams.items() if (gang := next(stream, None))}
        while heads and not self._cycle.has_done_enough and self._cluster.cache.effort <= self._until:
            group = min(heads, key=lambda each: place_of(self._cluster, heads[each]))
            if (gang := heads.pop(group)) is not starved:
                self._try(gang, usage, promise)
            if following := next(streams[group], None):
                heads[group] = following

    def _holds_up_its_user(self, usage: QuotaUsage, user: str) -> bool:
        cluster = self._cluster
        starved = cluster.pending.closed_by(cluster.policy_of(usage.queue), usage.pool, user)
        return bool(starved or cluster.quotas.job_limit_reached(usage.queue, user))

    def _short_gangs(
        self, lane: Lane, group: DemandGroup, usage: QuotaUsage, longest: float
    ) -> Iterator[Gang]:
        """After one has failed, only those that are shorter or different are worth a try."""
        gangs, failed = lane.gangs, dict[Demand, float]()
        longest = min(longest, self._longest_stay(group.floor, usage, group.charge))
        for rank in group.ranks_within(longest):
            gang, duration = gangs[rank], gangs[rank].schedule.duration
            if duration <= longest and duration < failed.get(gang.demand, math.inf):
                yield gang
                if not gang.assignments.by_position:
                    failed[gang.demand] = duration
                longest = min(longest, self._longest_stay(group.floor, usage, group.charge))
                if group.shortest > longest:
                    return

    def _starved_gang(self, usage: QuotaUsage) -> tuple[Gang | None, Backfill | None]:
        """The gang that holds up a queue, and until when others may go ahead of it."""
        key = self._cluster.pending.closed_by(self._cluster.policy_of(usage.queue), usage.pool)
        if key is None:
            return None, None
        gang = self._cluster.gangs[key]
        own = self._own.get(gang)
        if own and own.pool == usage.pool and own.rows is not None and len(own.rows):
            start = own.start
        elif found := self._reservations.earliest_start(gang, usage.pool):
            start = found.at
        elif own and self._has_room(gang.demand, usage, self._cluster.table.mask(0)):
            start = float(self._open_until[self._cluster.table.in_pool(usage.pool)].min())  # behind others
        else:
            start = None
        return gang, Backfill(start, key) if start and start < math.inf else None

    # One gang.

    def _closed_to(self, usage: QuotaUsage, charge: int, duration: float) -> Mask:
        reserved = self._reservations.closed_to(usage, charge)
        late: Mask = self._open_until < self._cycle.now + duration
        return late if reserved is None else late & reserved

    def _longest_stay(self, demand: Demand, usage: QuotaUsage, charge: int) -> float:
        """For how long its workers have room. Negative if they have none."""
        nodes = feasible_nodes(self._cluster, demand.worker, usage.pool, Scenario.AT_MINIMUM)
        self._cluster.cache.spend(4 + len(nodes) // 100)
        if not 0 < demand.workers <= nodes.total:
            return -1 if demand.workers else math.inf
        key = nodes, self._reservations.borrows(usage, charge)
        if key not in self._stays:
            until, reserved = self._open_until[nodes.rows], self._reservations.against(borrower=key[1])
            if reserved is not None:
                until[~reserved[nodes.rows]] = math.inf
            latest_first = until.argsort()[::-1]
            self._stays[key] = (
                list(accumulate(nodes.fits[latest_first].tolist())),
                until[latest_first].tolist(),
            )
        pods, moments = self._stays[key]
        return moments[bisect_left(pods, demand.workers)] - self._cycle.now + INSTANT

    def _has_room(self, demand: Demand, usage: QuotaUsage, closed: Mask) -> bool:
        nodes = feasible_nodes(self._cluster, demand.worker, usage.pool, Scenario.AT_MINIMUM)
        self._cluster.cache.spend(4 + len(closed) // 1000)
        return nodes.total_outside(closed) >= demand.workers

    def _try(self, gang: Gang, usage: QuotaUsage, promise: Backfill | None) -> bool:
        cycle, cluster, charge = self._cycle, self._cluster, self._cluster.charge(gang, usage.pool)
        busy = gang.write.in_flight or gang.previous_run_remains or gang.key in cycle.changes
        if busy or gang.assignments.by_position or charge > usage.available(Scenario.AT_MINIMUM):
            return False
        if is_at_user_limit(cluster, gang, usage.pool):
            return False
        closed = self._closed_to(usage, charge, gang.schedule.duration)
        if own := self._own.get(gang):
            closed[own.rows] = False
        if not (self._has_room(gang.demand, usage, closed) and self._allocator.is_due_room(gang, usage)):
            return False
        if self._takes_resource_quota(gang, promise):
            return False
        with working_on(gang.key):
            request = whole_gang(cluster, gang, usage.pool, closed)
            fits = charge <= usage.available(Scenario.NOW, gang.job.user)
            if fits and (assignments := assume(cluster, request, Scenario.NOW)) is not None:
                cycle.admit(gang, usage.pool, assignments, self._promise(gang, assignments, promise))
                return True
            return bool(cluster.elastic) and self._by_shrinking(gang, usage, request, promise)

    def _takes_resource_quota(self, gang: Gang, promise: Backfill | None) -> bool:
        """A gang that lacked its namespace's quota would lose its reservation."""
        cluster = self._cluster
        if gang.key.namespace not in cluster.cache.resource_quotas.namespaces:
            return False
        waiting = {*self._own, *([cluster.gangs[promise.ahead_of]] if promise else ())} - {gang}
        rivals = (each for each in waiting if each.key.namespace == gang.key.namespace)
        return any(shortage_of(cluster, gang, Scenario.AT_MINIMUM, each) for each in rivals)

    def _by_shrinking(
        self, gang: Gang, usage: QuotaUsage, request: Request, promise: Backfill | None
    ) -> bool:
        """Only workers that are marked spare: taking others could shift a minimum onto reserved nodes."""
        cycle, charge = self._cycle, self._cluster.charge(gang, usage.pool)
        policy = self._allocator.preemption_policy(usage, charge, self._allocator.preemptor(gang))
        found = Simulation(self._cluster, request, usage.excess(charge, gang.job.user)).run(
            policy.marked_spare()
        )
        if found is None or not found.targets:
            return False
        promise = self._promise(gang, found.assignments, promise)
        drain = max(each.gang.schedule.stop_seconds for each in found.targets if each.gang)
        if promise and cycle.now + drain + gang.schedule.duration > promise.until:
            return False
        if committed := commit_preemption(cycle, gang, found):
            cycle.nominate(gang, usage.pool, found.assignments, promise)
            cycle.wake(cycle.now)
        return committed

    def _promise(
        self, gang: Gang, assignments: list[Assignment], promise: Backfill | None
    ) -> Backfill | None:
        """To the first of the gangs that it goes ahead of."""
        end, promises = self._cycle.now + gang.schedule.duration, [promise] if promise else []
        rows = self._cluster.table.rows_of(each.node for each in assignments)
        for number in set(self._holders[rows].tolist()) - {-1}:
            held = self._reservations.chosen[number]
            if held.gang is not gang and held.start and held.start >= end:
                promises.append(Backfill(held.start, held.gang.key))
        return min(promises, default=None)
