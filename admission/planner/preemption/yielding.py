"""Under LeastServed: which of a queue's jobs yield to one that has had less, and what the others keep."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.preemption.candidates import Candidate, eviction_of, guarded_last
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.evictable import EvictableGangs
from admission.planner.quota.least_served import (
    SHORTEST_TURN,
    Claimant,
    Ranking,
    claim_of,
    extras_at,
    least_need,
    least_need_to_yield,
    level_of_minimum,
    need_of,
    next_review,
    rank_all,
)
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario


class Restartable(NamedTuple):
    need: float
    gang: Gang
    charge: int


class Yielding:
    """For one queue in one pool, until the next decision."""

    def __init__(self, totals: ReclaimableTotals, usage: QuotaUsage) -> None:
        self.totals, self.usage, self._cycle = totals, usage, totals.cycle
        self._cluster = totals.cycle.cluster
        self._policy = self._cluster.policy_of(usage.queue)
        self._largest_heirs: dict[int, float] = {}

    def need(self, gang: Gang) -> float:
        return need_of(gang, self._policy, self._cycle.now)

    def least_need_to_yield(self, need: float) -> float:
        return least_need_to_yield(need, self._policy)

    def review_later(self) -> float:
        self._cycle.wake(moment := next_review(self._policy, self._cycle.now))
        return moment

    def _evictable(self) -> EvictableGangs:
        evictable = self.totals.evictable(self.usage) if self._policy.preempts else EvictableGangs()
        if evictable.restartable:
            self.review_later()
        return evictable

    @cached_property
    def _ranked(self) -> tuple[list[Gang], dict[Gang, int], Ranking]:
        evictable = self._evictable()
        self._cluster.cache.spend(6 + len(evictable.gangs) // 32)
        ranking = rank_all(evictable.restartable.values(), self._policy, self._cycle.now)
        return list(evictable.restartable), dict(evictable.gangs), ranking

    def restartable(
        self, priority: float = math.inf, above_level: float = -1.0, need: float = 0.0
    ) -> Iterator[Restartable]:
        """Those that may be evicted, up to a priority and from a need, the highest level first."""
        gangs, charges, (priorities, levels, needs) = self._ranked
        chosen = ((priorities <= priority) & (levels > above_level) & (needs >= need)).nonzero()[0]
        for _, equals in groupby(chosen[(-levels[chosen]).argsort()].tolist(), levels.item):
            for number in sorted(equals, key=lambda each: gangs[each].key):
                self._cluster.cache.spend(1)
                yield Restartable(needs.item(number), gangs[number], charges[gangs[number]])

    @cached_property
    def _growing(self) -> dict[Gang, Claimant]:
        """Each elastic gang, as far as it has room to grow."""
        cluster, pool, found = self._cluster, self.usage.pool, {}
        resource = cluster.pools.resource(pool)
        room_for = cache(lambda shape: feasible_nodes(cluster, shape, pool, Scenario.VACATED).total)
        for gang in self.usage.elastic.values():
            if gang.pool == pool and gang.resizable and not gang.grant.from_kueue:
                shape, size = gang.worker.shape, gang.assigned_workers
                room = 0 if gang.demand.topology else room_for(shape)
                unit, most = shape.amount(resource), min(gang.most_workers, size + room)
                least = gang.minimum * unit
                found[gang] = Claimant(least, max(least, most * unit), claim_of(self.need(gang)))
        cluster.cache.spend(3 * len(found))
        return found

    def kept_from(self, gang: Gang, charge: int) -> float:
        """How much the elastic jobs would use better, above their minimums, than a waiting gang would."""
        need = self.need(gang)
        claim = claim_of(need)
        ahead = (e for g, e in self._growing.items() if e.claim > claim and g.priority >= gang.priority)
        kept = extras_at(level_of_minimum(charge, need), ahead)
        if kept:
            self.review_later()
        return kept

    def most_yielded(self, priority: int) -> int:
        charges = self._evictable().restartable_by_priority
        return sum(charge for level, charge in charges.items() if level <= priority)

    def largest_heir(self, priority: int) -> float:
        """No job yields to a gang with a larger charge, however new it is, unless that is starved."""
        if priority not in self._largest_heirs:
            (priorities, levels, needs), need = self._ranked[2], least_need(self._policy)
            highest = levels[(priorities <= priority) & (needs >= self.least_need_to_yield(need))]
            largest = highest.max(initial=0) / level_of_minimum(1, need)
            self._largest_heirs[priority] = largest * (1 + 1e-9)  # Rounding must not rule a gang out.
        return self._largest_heirs[priority]

    def spare_for(self, gang: Gang, charge: int, spare: Iterable[Candidate]) -> Iterator[Candidate]:
        """Those of these workers that are not kept from it."""
        need, left = self.need(gang), dict[Gang, float]()
        for each in spare:
            if each.gang and (owner := self._growing.get(each.gang)) and owner.claim > claim_of(need):
                left[each.gang] = left.get(each.gang, each.gang.assigned_workers * each.charge) - each.charge
                if each.gang.priority >= gang.priority and left[each.gang] < owner.at(
                    level_of_minimum(charge, need)
                ):
                    continue
            yield each

    def victims_for(self, gang: Gang, charge: int, starved: bool) -> Iterator[Candidate]:
        need = self.need(gang)
        bars = (0, need) if starved else (level_of_minimum(charge, need), self.least_need_to_yield(need))
        yielding = (
            eviction_of(each.gang, self.usage, each.charge)
            for each in self.restartable(gang.priority, *bars)
            if not starved or self._cycle.now >= each.gang.grant.admitted_at + SHORTEST_TURN
        )
        return guarded_last(self._cluster, yielding)
