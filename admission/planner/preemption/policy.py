"""The rules of preemption: whose workers and gangs one preemptor may take."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence
from itertools import tee
from typing import NamedTuple

from admission.planner.preemption.candidates import Candidate, guarded_last, spare_workers
from admission.planner.preemption.eviction_order import Lenders, in_order
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.usage import Entitlement, QuotaUsage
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


class _Fork(NamedTuple):
    """Where another leaf's path parts from the preemptor's."""

    level: int  # the last on the preemptor's own side
    above: tuple[QuotaUsage, ...]  # the other's ancestors on its side
    lends: bool  # All of those are above their guarantees without their spare workers.
    borrows: bool  # All are with them.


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
        self._orders: dict[Hashable, Iterator[Candidate]] = {}
        self._forks: dict[QuotaUsage | None, _Fork] = {}  # by parent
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

    def _fork(self, other: QuotaUsage) -> _Fork:
        if (fork := self._forks.get(parent := other.parent)) is None:
            above = parent.apart_from(self.usage) if parent else ()
            fork = self._forks[parent] = _Fork(
                len(self.usage.apart_from(parent) if parent else self.usage.path) - 1,
                above,
                all(each.above_guarantee for each in above),
                all(each.borrowed(Scenario.VACATED) > 0 for each in above),
            )
        return fork

    def max_charge(self) -> MaxCharge:
        """Adds up what it could have in each role, and takes the best, up to its queue's limit.

        As a borrower: what is free, and the spare workers of its own queue and of those with larger shares.
        Up to an unused guarantee: also all spare workers outside that queue, and by evicting, the borrowers'
        gangs there. On top of either: its own queue's gangs of a lower priority, whose quota it takes over.
        """
        totals, usage = self.totals, self.usage
        totals.cycle.cache.spend(4 * (len(usage.path) - 1))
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
        fork = self._fork(usage)
        if entitlement[fork.level]:
            return True
        if not (fork.borrows and usage.borrowed(Scenario.VACATED) > 0):
            return False
        ours, theirs = self.usage.path[fork.level], usage.path[len(fork.above)]
        return self.preemptor.starved or theirs.share(Scenario.VACATED) > ours.share(Scenario.VACATED)

    def _once(
        self, order: Iterator[Candidate], among: Collection[str] | None, *key: bool
    ) -> Iterator[Candidate]:
        """A search reads each order many times. Only the first generator that it is given is run."""
        whole_key = None if among is None else frozenset(among), key
        self._orders[whole_key], copy = tee(self._orders.get(whole_key, order))
        return copy

    def spare_candidates(
        self, entitlement: Entitlement, among: Collection[str] | None
    ) -> Iterator[Candidate]:
        return self._once(self._spare(entitlement, among), among, *entitlement)

    def _spare(self, entitlement: Entitlement, among: Container[str] | None) -> Iterator[Candidate]:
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
        """Gangs whose eviction would exceed a PodDisruptionBudget come after all others."""
        return guarded_last(self.totals.cycle.cluster, self._once(self._evictions(among), among))

    def _evictions(self, among: Collection[str] | None) -> Iterator[Candidate]:
        own = _only(among, self._outranked)
        yield from in_order(self.totals, self._lenders(among), own, self.preemptor.priority)

    def _lenders(self, among: Collection[str] | None) -> list[Lenders]:
        """Near relatives first, unless they and the preemptor both fit an ancestor's guarantee."""
        best, by_level = self.best_entitlement, dict[int, Lenders]()
        for each in _only(among, self.totals.borrowers) if self._may_evict and any(best) else ():
            fork = self._fork(each)
            if best[fork.level] and fork.lends and each is not self.usage:
                by_level.setdefault(fork.level, {})[each] = fork.above

        def kinship(level: int) -> tuple[bool, int]:
            return any(self.charge <= each.unused_guarantee for each in self.usage.path[level + 1 :]), level

        return [by_level[level] for level in sorted(by_level, key=kinship)]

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
            fork = self._fork(usage)
            entitled, theirs = entitlement[fork.level], (usage, *fork.above)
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
