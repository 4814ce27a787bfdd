"""The rules of sharing: whose workers and gangs may be taken for a waiting gang, and in what order."""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from admission.planner.cycle import Cycle
from admission.planner.quota.usage import QuotaUsage, Victims
from admission.planner.state.assignments import last_to_go_first
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario


class Candidate(NamedTuple):
    gang: Gang
    usage: QuotaUsage
    assignments: list[Assignment]
    charge: int
    whole: bool = False  # the gang itself, not one spare worker


def spare_workers(
    cycle: Cycle, usages: Iterable[QuotaUsage], gives: Callable[[Gang], bool]
) -> Iterator[Candidate]:
    """Spare workers in turn: of the queue that borrows most, its lowest priority, its largest surplus."""

    def from_queue(usage: QuotaUsage) -> Iterator[tuple[float, Candidate]]:
        resource, used = cycle.view.pools.resource(usage.pool), usage.used(Scenario.SOON)
        donors = (gang for gang in usage.gangs.values() if gang.admitted and gang.job.elastic and gives(gang))
        for _, gang, assignment in heapq.merge(*map(from_gang, donors), key=lambda each: each[0]):
            charge = assignment.member.shape.amount(resource)
            yield (usage.guaranteed - used) / usage.weight, Candidate(gang, usage, [assignment], charge)
            used -= charge

    def from_gang(gang: Gang) -> Iterator[tuple[tuple[int, int], Gang, Assignment]]:
        if gang.assigned_workers > gang.minimum and gang.resting_until <= cycle.now:
            spare = [
                assignment
                for assignment in last_to_go_first(gang, cycle.cache)
                if assignment.preemptibility is Preemptibility.SPARE
            ]
            while spare:
                yield (gang.priority, -len(spare) * gang.job.slots), gang, spare.pop()

    for _, candidate in heapq.merge(
        *(from_queue(a) for a in usages if a.spare or not a.pool), key=lambda each: each[0]
    ):
        yield candidate


def lost_work(cycle: Cycle, gang: Gang, charge: int) -> float:
    return max(charge, 1) * (cycle.now - (gang.grant.running_at or cycle.now))


class ReclaimableTotals:
    """What one pool's queues hold that others might take. Worked out once, until the next move."""

    def __init__(self, cycle: Cycle, pool: str) -> None:
        self.cycle, self.pool, self.as_of = cycle, pool, cycle.moves
        view = cycle.view
        self.free = (
            view.feasibility.free(view.pools.resource(pool), pool, Scenario.SOON) if pool in view.pools else 0
        )
        self.usages = [usage for usage in view.usages.values() if usage.pool == pool]
        self.with_spare = [(a, a.share(Scenario.SOON)) for a in self.usages if a.spare]
        self.with_spare.sort(key=lambda each: -each[1])
        self._spare_of_first = [0, *accumulate(usage.spare for usage, _ in self.with_spare)]
        self.spare = self._spare_of_first[-1]

    def spare_above(self, share: float) -> int:
        """The spare workers' charge in the queues that borrow more than this."""
        return self._spare_of_first[bisect_left(self.with_spare, -share, key=lambda each: -each[1])]

    def victims(self, usage: QuotaUsage) -> Victims:
        """A queue's gangs that have had their `minRuntime`. Kueue's and a deleted queue's are spared."""
        if usage.victims and usage.victims.next_ripe <= self.cycle.now:
            self.cycle.view.backoff.note_news()
            usage.victims = None
        usage.victims = usage.victims or self._find_victims(usage)
        self.cycle.wake(usage.victims.next_ripe)
        return usage.victims

    def _find_victims(self, usage: QuotaUsage) -> Victims:
        cycle, policy = self.cycle, self.cycle.view.queues.get(usage.queue)
        gangs, by_priority, next_ripe = dict[Gang, int](), Counter[int](), math.inf
        for gang in usage.gangs.values():
            if policy and gang.admitted and gang.pool == self.pool and not gang.grant.from_kueue:
                ripe = max(gang.grant.admitted_at + policy.min_runtime, gang.resting_until)
                if ripe > cycle.now or gang.key in cycle.admitted:
                    next_ripe = min(next_ripe, ripe)
                else:
                    gangs[gang] = gang.charges[usage.queue, self.pool][Preemptibility.FIRM]
                    by_priority[gang.priority] += gangs[gang]
        return Victims(gangs, by_priority, next_ripe)

    @cached_property
    def borrowers(self) -> list[QuotaUsage]:
        return [usage for usage in self.usages if usage.firm > usage.guaranteed]

    @cached_property
    def reclaimable(self) -> int:
        return sum(sum(self.victims(usage).by_priority.values()) for usage in self.borrowers)

    @cached_property
    def by_right(self) -> float:
        """What all queues' gangs hold inside their guarantees."""
        return sum(min(usage.firm, usage.guaranteed) for usage in self.usages)


class Reach(NamedTuple):
    """The largest charges for which a gang with certain rights might get room."""

    by_shrinking: float
    by_evicting: float


@dataclass
class PreemptionPolicy:
    """What one gang may take.

    Its own queue's spare workers always give way. Inside its guarantee it may take anybody's spare workers,
    and evict gangs of queues that are above theirs. As a borrower it may take only spare workers that are
    borrowed too, from a queue with a larger share, or from any once it is starved. The spare workers of jobs
    that are charged to no pool give way to every gang that is.
    """

    totals: ReclaimableTotals
    usage: QuotaUsage
    charge: int
    priority: int
    starved: bool
    preempts: bool
    evicts: bool = True

    def __post_init__(self) -> None:
        own = self.totals.victims(self.usage).by_priority if self.preempts and self.evicts else {}
        lower = [charge for priority, charge in own.items() if priority < self.priority]
        self.has_juniors, self.preemptible = bool(lower), sum(lower)
        self._own_share = self.usage.share(Scenario.SOON)
        self._share = 0 if self.starved else self._own_share

    @property
    def entitled(self) -> bool:
        return self.usage.within_guarantee(self.charge)

    @property
    def reclaims(self) -> bool:
        return self.evicts and self.usage.within_guarantee(self.charge - self.preemptible)

    def lenders(self, entitled: bool) -> list[QuotaUsage]:
        with_spare = self.totals.with_spare
        return [a for a, theirs in with_spare if entitled or a is self.usage or theirs > self._share]

    def reach(self) -> Reach:
        totals, usage, gain = self.totals, self.usage, self.preemptible
        owed, available = usage.guaranteed - usage.firm, usage.limit - usage.firm
        own_spare = usage.spare if self._own_share <= self._share else 0
        as_borrower = totals.free + totals.spare_above(self._share) + own_spare
        by_shrinking = min(available, max(as_borrower, min(owed, totals.free + totals.spare)))
        reclaimable = totals.reclaimable if self.evicts and owed + gain >= 0 else 0
        if not (self.has_juniors or reclaimable):
            return Reach(by_shrinking, -1)
        as_owed = min(owed, totals.free + totals.spare + reclaimable)
        return Reach(
            by_shrinking, gain + min(available, max(as_owed, as_borrower if self.has_juniors else -1))
        )

    def spare_candidates(self, evicting: bool) -> Iterator[Candidate]:
        cycle, lenders = self.totals.cycle, self.lenders(self.reclaims if evicting else self.entitled)
        uncharged = (usage for usage in cycle.view.usages.values() if not usage.pool)
        for usages in (uncharged, lenders) if self.usage.pool else ([self.usage],):
            yield from spare_workers(cycle, usages, lambda gang: True)

    def victim_candidates(self) -> Iterator[Candidate]:
        """Borrowers before its own queue's; in each queue the lowest priority; then the least work lost."""
        totals, ranked = self.totals, []
        borrowers = [a for a in totals.borrowers if a is not self.usage] if self.reclaims else []
        for usage in (*borrowers, *([self.usage] if self.has_juniors else ())):
            victims, own = totals.victims(usage), usage is self.usage
            levels, borrowed = sorted(victims.by_priority), usage.firm - usage.guaranteed
            in_order = sorted(
                (levels.index(gang.priority), lost_work(totals.cycle, gang, charge), gang.key, gang, charge)
                for gang, charge in victims.gangs.items()
                if not own or gang.priority < self.priority
            )
            for *order, gang, charge in in_order:
                # Past what a queue has borrowed, a gang can go only in place of an earlier one.
                ranked.append(((own, borrowed <= 0, *order), gang, usage, charge))
                borrowed -= charge
        for _, gang, usage, charge in sorted(ranked, key=lambda each: each[0]):
            firm = [
                assignment
                for assignment in gang.assignments.values()
                if assignment.preemptibility is Preemptibility.FIRM
            ]
            yield Candidate(gang, usage, firm, charge, whole=True)

    def excess(self, taken: list[Candidate]) -> Candidate | None:
        """An offer that goes beyond these rights, now that all the rest of what is taken is known."""
        own = sum(
            candidate.charge for candidate in taken if candidate.whole and candidate.usage is self.usage
        )
        entitled = self.usage.within_guarantee(self.charge - own)
        firm, spare = Counter[QuotaUsage](), Counter[QuotaUsage]()
        for candidate in sorted(taken, key=lambda candidate: candidate.charge):
            usage = candidate.usage
            if usage is self.usage or not usage.pool:
                continue
            if candidate.whole:
                allowed = entitled and usage.firm - firm[usage] > usage.guaranteed
            else:
                above = usage.used(Scenario.SOON) - spare[usage] > usage.guaranteed
                allowed = entitled or (above and usage in self.lenders(entitled=False))
            if not allowed:
                return candidate
            (firm if candidate.whole else spare)[usage] += candidate.charge
        return None
