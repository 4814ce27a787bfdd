"""The rules of preemption: whose workers and gangs one preemptor may take."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from admission.planner.preemption.candidates import Candidate, eviction_of, lost_work, spare_workers
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.nodes import Scenario


class MaxCharge(NamedTuple):
    """Upper bounds: a preemptor with a larger charge cannot get room, wherever the pods are."""

    by_shrinking: float
    by_evicting: float  # -1 if there is nobody to evict


@dataclass
class PreemptionPolicy:
    """Every preemptor may take the spare workers of its own queue, and of jobs that are charged to no pool.

    Inside its queue's guarantee, it may also take any queue's spare workers, and evict gangs of the queues
    that borrow. If it borrows itself, it may take only spare workers that are borrowed too: from a queue
    with a larger share, or from any once it is starved. Either way, it may evict its own queue's gangs of
    a lower priority, and what those free counts toward the guarantee.
    """

    totals: ReclaimableTotals
    usage: QuotaUsage  # the preemptor's queue, in the pool
    charge: int
    priority: int
    starved: bool
    within_queue: bool  # whether its queue lets a higher priority evict a lower one
    may_evict: bool = True  # False leaves only spare workers

    def __post_init__(self) -> None:
        own = self.totals.evictable(self.usage).by_priority if self.within_queue and self.may_evict else {}
        lower = [charge for priority, charge in own.items() if priority < self.priority]
        self._outranks_some, self._outranked_charge = bool(lower), sum(lower)
        self._own_share = self.usage.share(Scenario.VACATED)
        self._share_to_beat = 0 if self.starved else self._own_share

    def _may_reclaim(self, charge: int) -> bool:
        """Whether it would be inside the guarantee once all its queue's lower priorities were evicted."""
        return self.may_evict and self.usage.within_guarantee(charge - self._outranked_charge)

    def _shrinkable_queues(self, within_guarantee: bool) -> list[QuotaUsage]:
        return [
            usage
            for usage, share in self.totals.with_spare
            if within_guarantee or usage is self.usage or share > self._share_to_beat
        ]

    def max_charge(self) -> MaxCharge:
        """Adds up what it could have in each role, and takes the best, up to its queue's limit.

        As a borrower: what is free, and the spare workers of its own queue and of those with larger shares.
        Up to its unused guarantee: what is free, all spare workers, and by evicting, the borrowers' gangs.
        On top of either: its own queue's gangs of a lower priority, whose quota it takes over.
        """
        totals, usage = self.totals, self.usage
        unused, available = usage.unused_guarantee, usage.available(Scenario.AT_MINIMUM)
        own_spare = usage.spare if self._own_share <= self._share_to_beat else 0  # or else in spare_above
        as_borrower = totals.free + totals.spare_above(self._share_to_beat) + own_spare
        by_shrinking = min(available, max(as_borrower, min(unused, totals.free + totals.spare)))
        reclaimable = totals.reclaimable if self._may_reclaim(0) else 0
        if not (self._outranks_some or reclaimable):
            return MaxCharge(by_shrinking, -1)
        as_reclaimer = min(unused, totals.free + totals.spare + reclaimable)
        from_others = min(available, max(as_reclaimer, as_borrower if self._outranks_some else -1))
        return MaxCharge(by_shrinking, self._outranked_charge + from_others)

    def spare_candidates(self, evicting: bool) -> Iterator[Candidate]:
        cycle = self.totals.cycle
        if not self.usage.pool:
            yield from spare_workers(cycle, [self.usage])
            return
        within_guarantee = (
            self._may_reclaim(self.charge) if evicting else self.usage.within_guarantee(self.charge)
        )
        yield from spare_workers(cycle, (usage for usage in cycle.cluster.quotas if not usage.pool))
        yield from spare_workers(cycle, self._shrinkable_queues(within_guarantee))

    def eviction_candidates(self) -> Iterator[Candidate]:
        """Borrowers' gangs before its own queue's; each queue's lowest priority; then the least work lost."""
        totals, ranked = self.totals, []
        borrowers = (
            [each for each in totals.borrowers if each is not self.usage]
            if self._may_reclaim(self.charge)
            else []
        )
        for usage in (*borrowers, *([self.usage] if self._outranks_some else ())):
            evictable, own = totals.evictable(usage), usage is self.usage
            levels, borrowed = sorted(evictable.by_priority), usage.borrowed(Scenario.AT_MINIMUM)
            in_order = sorted(
                (levels.index(gang.priority), lost_work(totals.cycle, gang, charge), gang.key, gang, charge)
                for gang, charge in evictable.gangs.items()
                if not own or gang.priority < self.priority
            )
            for *order, gang, charge in in_order:
                # Once the earlier ones cover what a queue borrows, a gang can only replace one of them.
                ranked.append(((own, borrowed <= 0, *order), gang, usage, charge))
                borrowed -= charge
        for _, gang, usage, charge in sorted(ranked, key=itemgetter(0)):
            yield eviction_of(gang, usage, charge)

    def violation(self, targets: list[Candidate]) -> Candidate | None:
        """A target that these rules forbid, given the others.

        The candidates are optimistic. Only the final choice shows whether the preemptor ends up inside its
        guarantee, and whether a queue would lose more than it borrows.
        """
        freed = sum(each.charge for each in targets if each.evicts and each.usage is self.usage)
        within_guarantee = self.usage.within_guarantee(self.charge - freed)
        evicted, shrunk = Counter[QuotaUsage](), Counter[QuotaUsage]()
        for target in sorted(targets, key=lambda each: each.charge):
            usage = target.usage
            if usage is self.usage or not usage.pool:
                continue
            if target.evicts:
                allowed = within_guarantee and usage.borrowed(Scenario.AT_MINIMUM) > evicted[usage]
            else:
                borrows = usage.borrowed(Scenario.VACATED) > shrunk[usage]
                allowed = within_guarantee or (borrows and usage in self._shrinkable_queues(False))
            if not allowed:
                return target
            (evicted if target.evicts else shrunk)[usage] += target.charge
        return None
