"""Goes through one queue's pending gangs, in one pass: by priority, then by their users' load, then by rank.

A gang that fails does not hold up those behind it, with two exceptions. The first that is inside a guarantee
reserves nodes against borrowers. One that is starved reserves nodes against everybody, and closes its pools
to the rest of its queue; so does one whose user has a lower load than a rival who waits. If it lacks its
user's quota or a ResourceQuota, it holds up only the gangs of that user or namespace, and if it lacks an
ancestor's quota, all that share it. backfill.py makes the exceptions to these exceptions.
"""

import heapq
import math

from admission.model.keys import JobKey
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.lane_cursor import LaneCursor, RuledOut
from admission.planner.actions.queue_order import standing_and_share
from admission.planner.faults import working_on
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import is_at_user_limit, is_special, load_of, shortage_of
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.parking import Order, Reservation, Turn
from admission.planner.state.pending import Scope

MOST_FAILURES = 500  # gangs of different demands that are tried in vain, before the rest of a queue is left


class QueueIterator:
    def __init__(self, allocator: Allocator, queue: str, stop_at: Rank | None = None) -> None:
        self.queue, self._stop_at = queue, stop_at
        self._allocator, self._cluster, self._cycle = allocator, allocator.cluster, allocator.cycle
        self._policy, self._ruled_out = self._cluster.queues[queue], RuledOut()
        lanes = self._cluster.pending.queues[queue].items()
        self._cursors = [LaneCursor(allocator, queue, user, lane, self._ruled_out) for user, lane in lanes]
        self._heap: list[tuple[int, float, Rank, int]] | None = None  # lower bounds for the lanes' next gangs
        self._highest_load = 0.0
        self._reservations: list[Reservation] = []
        self._blockers: list[tuple[JobKey, Scope]] = []
        self._succeeded, self.effort = False, 10
        self._first_order: Order | None = None
        self._void_at = math.inf  # the earliest pass that it has asked for
        # Without the microsecond, rounding could make it ask for the present moment again and again.
        patience = self._policy.reserve_after
        self._starved_if_before = self._cycle.now - patience + 1e-6 if patience else math.inf
        self._chosen_at: int | None = None  # the cycle's moves when these were chosen:
        self._gang: Gang
        self._cursor: LaneCursor
        self._charges: list[tuple[QuotaUsage, int]]

    def best_order(self) -> Order:
        """A lower bound for all of the queue's gangs, which is cheaper than finding the first."""
        smallest, lanes = dict[str, int](), [each.lane for each in self._cursors]
        for bucket, groups in (each for lane in lanes for each in lane.buckets.items()):
            smallest[bucket.pool] = min(groups[0].charge, smallest.get(bucket.pool, groups[0].charge))
        self._cluster.cache.spend(len(lanes) - 1)
        oldest = min([lane.waiting_since[0] for lane in lanes])
        return self._order(tuple(smallest.items()), oldest, min([next(iter(lane.gangs)) for lane in lanes]))

    def _order(self, charges: tuple[tuple[str, int], ...], since: float, rank: Rank) -> Order:
        usage = self._cluster.quotas.usage
        self._charges = [(usage(self.queue, pool), charge) for pool, charge in charges]
        starved_since = since if since <= self._starved_if_before else math.inf
        return Order(*standing_and_share(self._charges), starved_since, rank, charges)

    def step(self) -> Order | None:
        """Tries the chosen gang, and chooses the next. Returns that one's order, or None at the end.

        If another decision has been made since the choice, it may be out of date, and is only made again.
        """
        began, wake_at = self._cluster.cache.effort, self._cycle.take_wake_at()
        order = self._step()
        for cursor in self._cursors if order is None else ():
            since = cursor.lane.waiting_since
            if since and since[-1] > self._starved_if_before and not cursor.is_closed_from_the_first:
                self._cycle.wake(
                    since[since.bisect_right(self._starved_if_before)] + self._policy.reserve_after
                )
        self._void_at, self._first_order = min(self._void_at, self._cycle.wake_at), self._first_order or order
        self._cycle.wake(wake_at)
        self._cluster.cache.spend(10)
        self.effort += self._cluster.cache.effort - began
        return order

    def turn(self) -> Turn | None:
        """At the end. None if it must be taken again in the next pass."""
        pools = (bucket.pool for each in self._cursors for bucket in each.lane.buckets)
        if self._succeeded or self._stop_at or not all(pools):
            return None
        order, usage = self._first_order or self.best_order(), self._cluster.quotas.usage
        borrows = all(usage(self.queue, pool).most_owed <= 0 for pool, _ in order.charges)
        return Turn(order, self._reservations, self._blockers, self._void_at, borrows)

    def _heed_blockers_above(self) -> None:
        pending, parent = self._cluster.pending, self._cluster.queues[self._policy.ancestors[0]]
        users = [(each.user, each.closed) for each in self._cursors if each.user in pending.blocked_users]
        for user, closed in ((None, self._ruled_out.pools), *users):
            for quota in self._policy.quotas:
                if quota.pool not in closed and pending.closed_by(parent, quota.pool, user):
                    closed.add(quota.pool)
                    self._chosen_at = None

    def _step(self) -> Order | None:
        pending = self._cluster.pending
        if self._policy.ancestors and pending.any_blocked:
            self._heed_blockers_above()
        if self._chosen_at == self._cycle.moves:
            with working_on(self._gang.key):
                self._try(self._gang)
        while self._ruled_out.failures < MOST_FAILURES and (rank := self._next()):
            cursor, self._chosen_at = self._cursor, self._cycle.moves
            gang = self._gang = cursor.lane.gangs[rank]
            charges = tuple(each for each in pending.entries[gang.key].charges if cursor.is_open(each[0]))
            if charges and not gang.assignments.by_position:
                return self._order(charges, gang.status.queued_at, rank)
            cursor.pass_by(rank)
        return None

    def _load(self, cursor: LaneCursor) -> float:
        return load_of(self._cluster, self.queue, cursor.user) if self._policy.half_life else 0.0

    def _note_load(self, cursor: LaneCursor, load: float) -> None:
        if load > self._highest_load and cursor.could_overtake:
            self._highest_load = load

    def _next(self) -> Rank | None:
        """Also sets the cursor. A lane's place only gets worse in a pass, so it is worked out lazily."""
        if len(self._cursors) == 1:
            return self._next_in(self._cursors[0], 0.0)
        if self._heap is None:
            firsts = ((next(iter(each.lane.gangs), None), n, each) for n, each in enumerate(self._cursors))
            self._heap = sorted((rank[0], self._load(each), rank, n) for rank, n, each in firsts if rank)
            for load, number in sorted(((load, n) for _, load, _, n in self._heap), reverse=True):
                self._note_load(self._cursors[number], load)
            self._cluster.cache.spend(len(self._heap))
        while self._heap:
            number = heapq.heappop(self._heap)[-1]
            load = self._load(cursor := self._cursors[number])
            self._note_load(cursor, load)
            if rank := self._next_in(cursor, load):
                heapq.heappush(self._heap, (rank[0], load, rank, number))
                if self._heap[0][-1] == number:
                    return rank
        return None

    def _next_in(self, cursor: LaneCursor, load: float) -> Rank | None:
        self._cursor = cursor
        self._cluster.cache.spend(4 * len(cursor.lane.buckets))
        rank = cursor.next(math.inf if load < self._highest_load else self._starved_if_before)
        return None if rank and self._stop_at and rank > self._stop_at else rank

    def _try(self, gang: Gang) -> None:
        self._cursor.pass_by(gang.rank)
        if self._allocator.allocate(gang, [usage for usage, _ in self._charges]):
            self._succeeded = True
            return
        special = is_special(self._cluster, gang, self._cycle.now)
        self._ruled_out.note_failure(None if special else gang.demand)
        starved = self._allocator.starved(gang) or self._load(self._cursor) < self._highest_load
        if starved or not self._reservations:
            self._reserve(gang, starved, special)

    # After a gang has failed.

    def _reserve(self, gang: Gang, starved: bool, special: bool) -> None:
        cluster, user = self._cluster, self._cursor.user
        worth_waiting = [
            (usage, charge)
            for usage, charge in self._charges
            if (starved or (usage.pool and charge <= usage.most_owed))
            and self._waiting_helps(gang, usage, charge, special)
        ]
        if starved and not worth_waiting and not special:
            self._cursor.hopeless.add(gang.demand)
        for usage, charge in [
            each for each in worth_waiting if is_at_user_limit(cluster, gang, each[0].pool)
        ]:
            worth_waiting.remove((usage, charge))
            if starved:
                self._cursor.closed.add(usage.pool)
                full = (e.queue for e in usage.user_limits(user) if charge > e.left(Scenario.AT_MINIMUM))
                for queue in dict.fromkeys((self.queue, *full)):
                    self._block(gang, Scope(usage.pool, queue, user))
        short = shortage_of(cluster, gang, Scenario.AT_MINIMUM) if worth_waiting else None
        for usage, charge in worth_waiting if starved else ():
            self._block(gang, Scope(usage.pool, self.queue))
            if short:
                self._ruled_out.namespaces.add(gang.key.namespace)
                continue
            self._ruled_out.pools.add(usage.pool)
            for ancestor in usage.path[1:]:
                if charge - ancestor.backfilled > ancestor.left(Scenario.AT_MINIMUM):
                    self._block(gang, Scope(usage.pool, ancestor.queue))
        for usage, charge in worth_waiting:
            lacks_quota = any(charge - e.backfilled > e.left(Scenario.AT_MINIMUM) for e in usage.limits())
            if not short and (cluster.has_time_limits or not lacks_quota):
                self._reservations.append(Reservation(gang, usage.pool, starved, lacks_quota))
                self._allocator.reservations.add(self._reservations[-1])
                self._ruled_out.note_reservation()
                return

    def _block(self, gang: Gang, scope: Scope) -> None:
        self._blockers.append((gang.key, scope))
        self._cluster.pending.note_blocker(gang.key, scope)

    def _waiting_helps(self, gang: Gang, usage: QuotaUsage, charge: int, special: bool) -> bool:
        """Whether it fits once today's gangs have ended, beside what other queues use of their guarantees."""
        if charge > usage.available(Scenario.NO_GANGS, gang.job.user):
            return False
        theirs = 0.0
        for level in usage.path if usage.pool else ():
            if not level.exceeds_guarantee(charge):
                break
            theirs += self._allocator.totals(usage.pool).guaranteed_beside(level)
            whole = (
                level.parent.left(Scenario.NO_PODS)
                if level.parent
                else self._cluster.pools[usage.pool].most_capacity
            )
            if charge > whole - theirs:
                return False
        return self._allocator.reservations.would_fit(gang, usage.pool, special)
