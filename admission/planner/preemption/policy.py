"""The rules of preemption: whose workers and gangs one preemptor may take."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from admission.planner.preemption.candidates import (
    Candidate,
    eviction_of,
    guarded_last,
    lost_work,
    spare_workers,
)
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.usage import Entitlement, QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario


class MaxCharge(NamedTuple):
    """Upper bounds: a preemptor with a larger charge cannot get room, wherever the pods are."""

    by_shrinking: float
    by_evicting: float  # -1 if there is nobody to evict


class Preemptor(NamedTuple):
    """What decides a gang's rights, besides its queue's usage."""

    priority: int
    displaces_below: float = -math.inf  # Other people's pods of a lower priority give way to its pods.
    starved: bool = False
    may_evict: bool = True  # False leaves only spare workers and those pods.


def _only(queues: Container[str] | None, usages: Iterable[QuotaUsage]) -> Iterable[QuotaUsage]:
    return usages if queues is None else (each for each in usages if each.queue in queues)


class PreemptionPolicy:
    """Every preemptor may take the spare workers of its own queue, and of jobs that are charged to no pool.

    Inside its queue's guarantee, it may also take any queue's spare workers, and evict gangs of the queues
    that borrow. If it borrows itself, it may take only spare workers that are borrowed too: from a queue
    with a larger share, or from any once it is starved. Either way, it may evict its own queue's gangs of
    a lower priority, in any pool, and what those free in its own counts toward the guarantee.

    In a tree, two leaves are compared where their paths part. What counts is the preemptor's entitlement on
    its side of that fork, and the other must borrow at every level on its own side.
    """

    def __init__(
        self, totals: ReclaimableTotals, usage: QuotaUsage, charge: int, preemptor: Preemptor
    ) -> None:
        """`usage` is that of the preemptor's queue, in the pool."""
        self.totals, self.usage, self.charge, self.preemptor = totals, usage, charge, preemptor
        cluster = totals.cycle.cluster
        queue = cluster.policy_of(usage.queue)
        self._may_evict = preemptor.may_evict and not queue.local_queue  # Kueue does its own evicting.
        self._outranked: list[QuotaUsage] = []  # its queue's, where that has gangs of a lower priority
        self._outranked_charge = 0
        self._ranked: dict[frozenset[str] | None, list[tuple[Gang, QuotaUsage, int]]] = {}
        for own in cluster.quotas.of_queue(usage.queue) if queue.preempts and self._may_evict else ():
            levels = totals.evictable(own).by_priority if own.has_gang_below(preemptor.priority) else {}
            if lower := [n for level, n in levels.items() if level < preemptor.priority]:
                self._outranked.append(own)
                self._outranked_charge += sum(lower) if own is usage else 0

    def entitlement(self, targets: Sequence[Candidate]) -> Entitlement:
        freed = sum(each.charge for each in targets if each.evicts and each.usage is self.usage)
        return self.usage.entitlement(self.charge - freed)

    @property
    def best_entitlement(self) -> Entitlement:
        """Once all its queue's lower priorities were evicted."""
        return self.usage.entitlement(self.charge - self._outranked_charge)

    def _is_entitled_against(self, other: QuotaUsage, entitlement: Entitlement) -> bool:
        return entitlement[len(self.usage.apart_from(other)) - 1]

    def max_charge(self) -> MaxCharge:
        """Adds up what it could have in each role, and takes the best, up to its queue's limit.

        As a borrower: what is free, and the spare workers of its own queue and of those with larger shares.
        Up to an unused guarantee: also all spare workers outside that queue, and by evicting, the borrowers'
        gangs there. On top of either: its own queue's gangs of a lower priority, whose quota it takes over.
        """
        totals, usage = self.totals, self.usage
        as_borrower: float = totals.free + totals.displaceable(self.preemptor.displaces_below) + usage.spare
        as_entitled = as_reclaimer = -math.inf
        for number, level in enumerate(usage.path):
            unused, with_spare = level.unused_guarantee, as_borrower + totals.spare - level.spare
            as_entitled = max(as_entitled, min(unused, with_spare))
            reclaims = self._may_evict and unused + self._outranked_charge >= 0
            if reclaims and (reclaimable := sum(map(totals.reclaimable_beside, usage.path[number:]))):
                as_reclaimer = max(as_reclaimer, min(unused, with_spare + reclaimable))
            as_borrower += totals.spare_beside(level, self.preemptor.starved) if totals.spare else 0
        by_shrinking = min(usage.available(Scenario.AT_MINIMUM), max(as_borrower, as_entitled))
        if not self._outranked and as_reclaimer == -math.inf:
            return MaxCharge(by_shrinking, -1)
        as_reclaimer = min(usage.left(Scenario.AT_MINIMUM), as_reclaimer)  # It frees its ancestors' quota.
        from_others = max(as_reclaimer, by_shrinking if self._outranked else -1)
        return MaxCharge(by_shrinking, self._outranked_charge + from_others)

    def may_shrink(self, usage: QuotaUsage, entitlement: Entitlement) -> bool:
        if usage.queue == self.usage.queue:
            return True
        if not self.usage.pool or usage.pool != self.usage.pool:
            return bool(self.usage.pool) and not usage.pool
        ours = self.usage.apart_from(usage)
        if entitlement[len(ours) - 1]:
            return True
        theirs = usage.apart_from(self.usage)
        larger = theirs[-1].share(Scenario.VACATED) > ours[-1].share(Scenario.VACATED)
        return (larger or self.preemptor.starved) and all(e.borrowed(Scenario.VACATED) > 0 for e in theirs)

    def spare_candidates(self, entitlement: Entitlement, among: Container[str] | None) -> Iterator[Candidate]:
        """Those that are charged to no pool come first, and those in its queue's other pools last."""
        cycle, own = self.totals.cycle, self.usage
        in_pool = self.totals.with_spare if own.pool else ()
        elsewhere = (
            each for each in cycle.cluster.quotas.of_queue(own.queue) if each.pool not in ("", own.pool)
        )
        for usages in (cycle.cluster.quotas.in_pool(""), in_pool, elsewhere):
            yield from spare_workers(
                cycle, (each for each in _only(among, usages) if self.may_shrink(each, entitlement))
            )

    def marked_spare(self) -> Iterator[Candidate]:
        """Those of which any choice is allowed, with nobody evicted."""
        return self.allowed_in_order(self.spare_candidates(self.entitlement(()), None), ())

    def to_reach_guarantee(self, evictions: Iterable[Candidate]) -> list[Candidate]:
        """The first of these that put it inside the guarantee, less any that it can do without; or none."""
        chosen, charge = [], self.charge
        for each in evictions:
            if each.usage is self.usage and not self.usage.within_guarantee(charge):
                chosen.append(each)
                charge -= each.charge
        needed = []
        for each in reversed(chosen) if self.usage.within_guarantee(charge) else ():
            if self.usage.within_guarantee(charge + each.charge):
                charge += each.charge
            else:
                needed.append(each)
        return needed

    def eviction_candidates(self, among: Collection[str] | None) -> Iterator[Candidate]:
        """Borrowers' gangs before its own queue's; each queue's lowest priority; then the least work lost.

        In a tree, near relatives go first, unless they and the preemptor both fit an ancestor's guarantee.
        Gangs whose eviction would exceed a PodDisruptionBudget come after all others.
        """
        if (ranked := self._ranked.get(key := None if among is None else frozenset(among))) is None:
            ranked = self._ranked[key] = self._rank(among)
        self.totals.cycle.cache.spend(len(ranked) // 8)
        return guarded_last(self.totals.cycle.cluster, (eviction_of(*each) for each in ranked))

    def _rank(self, among: Collection[str] | None) -> list[tuple[Gang, QuotaUsage, int]]:
        totals, cluster = self.totals, self.totals.cycle.cluster
        ranked: list[tuple[tuple[Any, ...], Gang, QuotaUsage, int]] = []
        best = self.best_entitlement
        others = _only(among, totals.borrowers) if self._may_evict and any(best) else ()
        borrowers = [
            each
            for each in others
            if each is not self.usage and self._is_entitled_against(each, best) and each.lends_to(self.usage)
        ]
        for usage in _only(among, (*borrowers, *self._outranked)):
            evictable, own = totals.evictable(usage), usage.queue == self.usage.queue
            levels, theirs = sorted(evictable.by_priority), usage.apart_from(self.usage) or (usage,)
            borrowed = usage.borrowed(Scenario.AT_MINIMUM)
            shared = usage.path[len(theirs) :]
            kinship = any(self.charge <= each.unused_guarantee for each in shared), -len(shared)
            in_order = sorted(
                (levels.index(gang.priority), lost_work(totals.cycle, gang, charge), gang.key, gang, charge)
                for gang, charge in evictable.gangs.items()
                if not own or gang.priority < self.preemptor.priority
            )
            for level, lost, key, gang, charge in in_order:
                # Once the earlier ones cover what a queue borrows, a gang can only replace one of them.
                order = (True, False, gang.priority) if own else (False, borrowed <= 0, kinship, level)
                ranked.append(((*order, lost, key), gang, usage, charge))
                borrowed -= charge
        cluster.cache.spend(len(ranked) // 2)
        ranked.sort(key=itemgetter(0))
        # The same holds for what its ancestors borrow.
        first, covered, left = [], [], dict[QuotaUsage, float]()
        for (own, is_covered, *_), gang, usage, charge in ranked:
            above = () if own or not usage.parent else usage.apart_from(self.usage)[1:]
            for each in above:
                left.setdefault(each, each.borrowed(Scenario.AT_MINIMUM))
            if own or is_covered or any(left[each] <= 0 for each in above):
                covered.append((gang, usage, charge))
            else:
                first.append((gang, usage, charge))
                left.update((each, left[each] - charge) for each in above)
        return first + covered

    def violation(self, targets: Sequence[Candidate]) -> Candidate | None:
        """A target that these rules forbid, given the others.

        The candidates are optimistic. Only the final choice shows whether the preemptor ends up inside its
        guarantee, and whether a queue would lose more than it borrows.
        """
        take = self._taker(self.entitlement(targets))
        return next((each for each in sorted(targets, key=lambda each: each.charge) if not take(each)), None)

    def allowed_in_order(
        self, candidates: Iterable[Candidate], evicted: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        """The earliest candidates of which any choice is allowed beside those evictions."""
        take = self._taker(self.entitlement(evicted))
        if all(map(take, sorted(evicted, key=lambda each: each.charge))):
            yield from filter(take, candidates)

    def _taker(self, entitlement: Entitlement) -> Callable[[Candidate], bool]:
        """Says whether one more target is allowed, and counts it if so."""
        evicted, shrunk = Counter[QuotaUsage](), Counter[QuotaUsage]()

        def take(target: Candidate) -> bool:
            usage = target.usage
            if usage is None or usage.queue == self.usage.queue or not usage.pool:
                return True
            entitled, theirs = self._is_entitled_against(usage, entitlement), usage.apart_from(self.usage)
            taken, scenario = (evicted, Scenario.AT_MINIMUM) if target.evicts else (shrunk, Scenario.VACATED)
            borrows = all(each.borrowed(scenario) > taken[each] for each in theirs)
            if target.evicts:
                allowed = entitled and borrows
            else:
                allowed = entitled or (borrows and self.may_shrink(usage, entitlement))
            for each in theirs if allowed else ():
                taken[each] += target.charge
            return allowed

        return take
