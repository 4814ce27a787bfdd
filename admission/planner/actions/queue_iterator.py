"""Goes through one queue's pending gangs, in one pass.

Gangs are tried in rank order, but most of a long queue is never looked at. In each priority bucket, one sum
says how large a gang could possibly get room, which rules out all larger equivalence classes. Of the others
only the first gang is a candidate, and when that fails its class is skipped for the rest of the pass.

A gang that fails does not hold up those behind it, with two exceptions. The first that is inside the
guarantee reserves nodes against borrowers. One that is starved reserves nodes against everybody, and
closes its pools to the rest of its queue.
"""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from admission.model.keys import JobKey
from admission.planner.actions.allocator import Allocator
from admission.planner.faults import working_on
from admission.planner.placement.prefilter import might_fit
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import EquivalenceClass, PriorityBucket

WITHIN_GUARANTEE, QUEUE_BELOW_GUARANTEE, BORROWING = range(3)


class Order(NamedTuple):
    """Compares the next gangs of different queues. The lowest goes first."""

    standing: int
    share: float
    starved_since: float
    rank: Rank


def _standing_and_share(charges: list[tuple[QuotaUsage, int]]) -> tuple[int, float]:
    if any(usage.within_guarantee(charge) for usage, charge in charges):
        standing = WITHIN_GUARANTEE
    elif any(usage.below_guarantee for usage, _ in charges):
        standing = QUEUE_BELOW_GUARANTEE  # A gang further back may be within it.
    else:
        standing = BORROWING
    return standing, min((usage.share(Scenario.AT_MINIMUM) for usage, _ in charges), default=0)


class QueueIterator:
    def __init__(self, allocator: Allocator, queue: str, stop_at: Rank | None = None) -> None:
        self.queue = queue
        self._allocator, self._cluster, self._cycle = allocator, allocator.cluster, allocator.cycle
        self._pending = self._cluster.pending.queues[queue]
        self._stop_at = stop_at
        self._passed: Rank | None = None  # the last gang that was tried or skipped
        self._closed: set[str] = set()  # pools in which a starved gang is not to be overtaken
        self._has_reserved = False
        self._failed: set[Demand] = set()
        self._hopeless: set[Demand] = set()  # would not start, however long it waited
        self._starved_if_before = self._starvation_cutoff()
        self._chosen_at: int | None = None  # the cycle's moves when these two were chosen:
        self._gang: Gang
        self._usages: list[QuotaUsage]

    def _starvation_cutoff(self) -> float:
        """Also asks for a pass when the next gang becomes starved."""
        patience = self._cluster.queues[self.queue].reserve_after
        if not patience:
            return math.inf
        since, moment = self._pending.waiting_since, self._cycle.now - patience
        if (next_to_starve := since.bisect_right(moment)) < len(since):
            self._cycle.wake(since[next_to_starve] + patience)
        return moment

    def best_order(self) -> Order:
        """A lower bound for all of the queue's gangs, which is cheaper than finding the first."""
        smallest = [
            (self._cluster.quotas.usage(self.queue, bucket.pool), classes[0].charge)
            for bucket, classes in self._pending.buckets.items()
        ]
        return Order(*_standing_and_share(smallest), -math.inf, (0, 0, JobKey("", self.queue, "")))

    def step(self) -> Order | None:
        """Tries the chosen gang, and chooses the next. Returns that one's order, or None at the end.

        If another decision has been made since the choice, it may be out of date, and is only made again.
        """
        if self._chosen_at == self._cycle.moves:
            with working_on(self._gang.key):
                self._try(self._gang)
        while (rank := self._next()) and not (self._stop_at and rank > self._stop_at):
            gang = self._gang = self._pending.gangs[rank]
            self._chosen_at = self._cycle.moves
            self._usages = [each for each in self._cluster.usages_for(gang) if each.pool not in self._closed]
            if self._usages and not gang.assignments.by_position:
                return self._order(gang)
            self._passed = rank
        return None

    def _order(self, gang: Gang) -> Order:
        charges = [(usage, self._cluster.charge(gang, usage.pool)) for usage in self._usages]
        starved_since = gang.status.queued_at if self._allocator.starved(gang) else math.inf
        return Order(*_standing_and_share(charges), starved_since, gang.rank)

    def _try(self, gang: Gang) -> None:
        self._passed = gang.rank
        if self._allocator.allocate(gang, self._usages):
            return
        if not self._failed_for_its_own_reasons(gang):
            self._failed.add(gang.demand)
        starved = self._allocator.starved(gang)
        if starved or not self._has_reserved:
            self._reserve(gang, starved)

    def _failed_for_its_own_reasons(self, gang: Gang) -> bool:
        """Its history, or anti-affinity to its labels, says nothing about others of its demand."""
        if gang.failures.avoid or gang.failures.no_evictions_until > self._cycle.now:
            return True
        anti_affinity = gang.has_anti_affinity or self._cluster.cache.repelling > 0
        return anti_affinity and any(
            self._allocator.might_fit_without_evicting(gang.demand, u.pool) for u in self._usages
        )

    # Choosing the next gang.

    def _next(self) -> Rank | None:
        """The first gang not yet passed that is starved, could start, or could reserve nodes."""
        buckets = [each for each in self._pending.buckets.items() if each[0].pool not in self._closed]
        starved = self._first_starved() if buckets else None
        heads = [head for bucket, classes in buckets for head in self._heads(bucket, classes)]
        for rank, demand, pool, needs_room in sorted(heads, key=itemgetter(0)):
            if starved and starved < rank:
                break
            if not needs_room or self._allocator.might_fit_without_evicting(demand, pool):
                return rank
        return starved

    def _first_starved(self) -> Rank | None:
        if self._pending.waiting_since[0] <= self._starved_if_before:
            for rank in self._pending.gangs.irange(self._passed, inclusive=(False, True)):
                gang = self._pending.gangs[rank]
                if gang.status.queued_at <= self._starved_if_before and gang.demand not in self._hopeless:
                    return rank
        return None

    def _heads(
        self, bucket: PriorityBucket, classes: list[EquivalenceClass]
    ) -> Iterator[tuple[Rank, Demand, str, bool]]:
        """The first gang of each class that the sums allow, and whether it is pointless without room now.

        A gang that may evict or reserve is worth trying even when no node has room.
        """
        usage = self._cluster.quotas.usage(self.queue, bucket.pool)
        max_charge = self._allocator.policy_in(usage, bucket.priority).max_charge()
        without_room = max(-1 if self._has_reserved else usage.unused_guarantee, max_charge.by_evicting)
        most = max(without_room, max_charge.by_shrinking)
        for peers in classes:
            if peers.charge > most:
                break
            if peers.demand not in self._failed and (rank := peers.first_after(self._passed)):
                yield rank, peers.demand, bucket.pool, peers.charge > without_room

    # After a gang has failed.

    def _reserve(self, gang: Gang, starved: bool) -> None:
        cluster = self._cluster
        worth_waiting = [
            usage
            for usage in self._usages
            if (starved or self._is_guaranteed(gang, usage)) and self._waiting_helps(gang, usage)
        ]
        if starved and not worth_waiting:
            self._hopeless.add(gang.demand)
        for usage in worth_waiting if starved else ():
            self._closed.add(usage.pool)
            cluster.pending.note_blocker(gang.key, usage.pool, self.queue)
        for usage in worth_waiting:
            if cluster.charge(gang, usage.pool) <= usage.available(Scenario.AT_MINIMUM):
                self._allocator.reservations.add(gang, usage, against_all=starved)
                self._has_reserved = True
                return

    def _is_guaranteed(self, gang: Gang, usage: QuotaUsage) -> bool:
        return bool(usage.pool) and usage.within_guarantee(self._cluster.charge(gang, usage.pool))

    def _waiting_helps(self, gang: Gang, usage: QuotaUsage) -> bool:
        """Whether it fits once today's gangs have ended, beside what other queues use of their guarantees."""
        cluster, pool, charge = self._cluster, usage.pool, self._cluster.charge(gang, usage.pool)
        if charge > usage.available(Scenario.NO_GANGS) or not might_fit(
            cluster, gang.demand, pool, Scenario.NO_GANGS
        ):
            return False
        if usage.always_borrows(charge):
            theirs = self._allocator.totals(pool).used_guarantees - usage.used_guarantee
            if charge > cluster.pools[pool].capacity - theirs:
                return False
        return self._allocator.reservations.would_fit(gang, pool)
