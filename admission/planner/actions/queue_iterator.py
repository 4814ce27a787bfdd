"""One queue's way down its line, in one pass."""

import math
from collections.abc import Iterator
from operator import itemgetter

from admission.planner.actions.allocator import Allocator
from admission.planner.faults import working_on
from admission.planner.placement.search import might_fit
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Demand, Gang, Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import EquivalenceClass, PriorityBucket

Order = tuple[int, float, float, Rank]


def _standing(charges: list[tuple[QuotaUsage, int]]) -> tuple[int, float]:
    """Gangs inside a guarantee come first. A queue below its guarantee may have such gangs further back."""
    if any(usage.within_guarantee(charge) for usage, charge in charges):
        standing = 0
    else:
        standing = 1 if any(usage.firm < usage.guaranteed for usage, _ in charges) else 2
    return standing, min((usage.share(Scenario.SHRUNK) for usage, _ in charges), default=0)


class QueueIterator:
    """Each distinct demand is tried once, and most of a long line is ruled out by sums alone."""

    def __init__(self, allocator: Allocator, queue: str, stop_at: Rank | None = None) -> None:
        self.allocator, self.view, self.cycle, self.queue = allocator, allocator.view, allocator.cycle, queue
        self.pending = self.view.pending[queue]
        self.blocked: set[str] = set()  # pools in which a starved gang is not to be overtaken
        self.holding = False
        self._stop_at = stop_at
        self._failed: set[Demand] = set()
        self._unfit: set[Demand] = set()  # would not start, however long it waited
        self._passed: Rank | None = None
        self._starved_if_before = self._watch_the_clock()
        self._chosen_at: int | None = None  # the move after which the gang was chosen
        self.gang: Gang
        self.usages: list[QuotaUsage]

    def _watch_the_clock(self) -> float:
        patience = self.view.queues[self.queue].reserve_after
        if not patience:
            return math.inf
        since, moment = self.pending.waiting_since, self.cycle.now - patience
        if (next_to_starve := since.bisect_right(moment)) < len(since):
            self.cycle.wake(since[next_to_starve] + patience)
        return moment

    def step(self) -> Order | None:
        """Tries the chosen gang, unless others have moved since, and chooses the next. Returns its order."""
        if self._chosen_at == self.cycle.moves:
            with working_on(self.gang.key):
                self._take()
        while (rank := self._next()) and not (self._stop_at and rank > self._stop_at):
            self.gang, self._chosen_at = self.pending.gangs[rank], self.cycle.moves
            self.usages = [a for a in self.view.usages_for(self.gang) if a.pool not in self.blocked]
            if self.usages and not self.gang.assignments:
                return self._order()
            self._passed = rank
        return None

    def best_order(self) -> Order:
        """No gang of this line comes earlier than this."""
        smallest = (
            (self.view.usage(self.queue, b.pool), k[0].charge) for b, k in self.pending.buckets.items()
        )
        return *_standing(list(smallest)), -math.inf, (0, 0, ("", self.queue))

    def _order(self) -> Order:
        gang, allocator = self.gang, self.allocator
        longest_starved = gang.status.queued_at if allocator.starved(gang) else math.inf
        return *_standing([(a, allocator.charge(gang, a)) for a in self.usages]), longest_starved, gang.rank

    def _take(self) -> None:
        gang, allocator = self.gang, self.allocator
        self._passed = gang.rank
        if allocator.start(gang, self.usages):
            return
        # A gang that something of its own ruled out says nothing about others of its shape.
        rivals = gang.worker.repulsions or gang.launcher.repulsions or self.view.cache.repelling
        pools = (usage.pool for usage in self.usages)
        hampered = gang.avoid or gang.no_evictions_until > self.cycle.now
        if not (hampered or (rivals and any(allocator.has_room(gang.demand, pool) for pool in pools))):
            self._failed.add(gang.demand)
        starved = allocator.starved(gang)
        if starved or not self.holding:
            self._reserve(gang, starved)

    def _next(self) -> Rank | None:
        """The first gang not yet passed that is starved, could start, or could hold nodes."""
        buckets = [
            (bucket, classes)
            for bucket, classes in self.pending.buckets.items()
            if bucket.pool not in self.blocked
        ]
        starved = self._first_starved() if buckets else None
        hopes = [hope for bucket, classes in buckets for hope in self._hopes(bucket, classes)]
        for rank, demand, pool, needs_room in sorted(hopes, key=itemgetter(0)):
            if starved and starved < rank:
                break
            if not needs_room or self.allocator.has_room(demand, pool):
                return rank
        return starved

    def _first_starved(self) -> Rank | None:
        if self.pending.waiting_since[0] <= self._starved_if_before:
            for rank in self.pending.gangs.irange(self._passed, inclusive=(False, True)):
                gang = self.pending.gangs[rank]
                if gang.status.queued_at <= self._starved_if_before and gang.demand not in self._unfit:
                    return rank
        return None

    def _hopes(
        self, bucket: PriorityBucket, classes: list[EquivalenceClass]
    ) -> Iterator[tuple[Rank, Demand, str, bool]]:
        """The first gang of each kind that the sums allow, and whether it also needs room on actual nodes."""
        usage = self.view.usage(self.queue, bucket.pool)
        reach = self.allocator.policy_in(usage, bucket.priority).reach()
        owed = -1 if self.holding else usage.guaranteed - usage.firm
        whatever_the_nodes = max(owed, reach.by_evicting)
        most = max(whatever_the_nodes, reach.by_shrinking)
        for peers in classes:
            if peers.charge > most:
                break
            if peers.demand not in self._failed and (rank := peers.first_after(self._passed)):
                yield rank, peers.demand, bucket.pool, peers.charge > whatever_the_nodes

    def _reserve(self, gang: Gang, starved: bool) -> None:
        view, allocator = self.view, self.allocator
        reachable = [
            a for a in self.usages if (starved or self._is_owed(gang, a)) and self._reachable(gang, a)
        ]
        if starved and not reachable:
            self._unfit.add(gang.demand)
        for usage in reachable if starved else ():
            self.blocked.add(usage.pool)
            view.blockers[self.queue, usage.pool] = gang.key
        affordable = (a for a in reachable if allocator.charge(gang, a) <= a.available(Scenario.SHRUNK))
        if first := next(affordable, None):
            allocator.reservations.add(gang, first, starved=starved)
            self.holding = True

    def _is_owed(self, gang: Gang, usage: QuotaUsage) -> bool:
        return bool(usage.pool) and usage.within_guarantee(self.allocator.charge(gang, usage))

    def _reachable(self, gang: Gang, usage: QuotaUsage) -> bool:
        """Whether waiting would help: it fits once today's gangs end, beside what others have by right."""
        view, charge = self.view, self.allocator.charge(gang, usage)
        if charge > usage.available(Scenario.IDLE) or not might_fit(
            view, gang.demand, usage.pool, Scenario.IDLE
        ):
            return False
        if charge > usage.guaranteed:
            theirs = self.allocator.totals(usage.pool).by_right - min(usage.firm, usage.guaranteed)
            if charge > view.pools[usage.pool].capacity - theirs:
                return False
        return self.allocator.reservations.would_fit(gang, usage.pool)
