"""The order in which gangs are offered for eviction. It is worked out only as far as a search reads it."""

from collections.abc import Iterable, Iterator

from admission.model.keys import JobKey
from admission.planner.preemption.candidates import Candidate, eviction_of, lost_work
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario

# Leaves of equal kinship to the preemptor, each with the ancestors that the preemptor does not share.
Lenders = dict[QuotaUsage, tuple[QuotaUsage, ...]]
_Entry = tuple[int, float, JobKey, Gang, QuotaUsage, int]


def in_order(
    totals: ReclaimableTotals, lenders: list[Lenders], own: Iterable[QuotaUsage], priority: int
) -> Iterator[Candidate]:
    """Borrowers' gangs before its own queue's; each queue's lowest priority; then the least work lost.

    Once earlier gangs cover what a queue or its ancestor borrows, a further one can only replace one of
    them, so it is put behind all that are not covered.
    """
    by_ancestor, by_queue, left = list[_Entry](), list[list[_Entry]](), dict[QuotaUsage, float]()
    for relatives in lenders:
        needed, covered = _split(totals, relatives)
        by_queue.append(covered)
        for entry in sorted(needed):
            _, _, _, gang, usage, charge = entry
            for each in (above := relatives[usage]):
                if each not in left:
                    left[each] = each.borrowed(Scenario.AT_MINIMUM)
            if any(left[each] <= 0 for each in above):
                by_ancestor.append(entry)
            else:
                left.update((each, left[each] - charge) for each in above)
                yield eviction_of(gang, usage, charge)
    yield from _candidates(by_ancestor)
    for covered in by_queue:
        yield from _candidates(sorted(covered))
    outranked = [entry for usage in own for entry in _entries(totals, usage) if entry[0] < priority]
    totals.cycle.cache.spend(len(outranked) // 2)
    yield from _candidates(sorted(outranked))


def _split(totals: ReclaimableTotals, leaves: Iterable[QuotaUsage]) -> tuple[list[_Entry], list[_Entry]]:
    """The gangs that it takes to cover what each borrows, and the rest. Priorities count from its lowest."""
    needed, covered = list[_Entry](), list[_Entry]()
    for usage in leaves:
        borrowed, level, last = usage.borrowed(Scenario.AT_MINIMUM), -1, None
        for priority, lost, key, gang, _, charge in sorted(_entries(totals, usage)):
            level, last = level + (priority != last), priority
            (needed if borrowed > 0 else covered).append((level, lost, key, gang, usage, charge))
            borrowed -= charge
    totals.cycle.cache.spend(len(needed) + len(covered))
    return needed, covered


def _entries(totals: ReclaimableTotals, usage: QuotaUsage) -> list[_Entry]:
    return [
        (gang.priority, lost_work(totals.cycle, gang, charge), gang.key, gang, usage, charge)
        for gang, charge in totals.evictable(usage).gangs.items()
    ]


def _candidates(entries: list[_Entry]) -> Iterator[Candidate]:
    return (eviction_of(gang, usage, charge) for _, _, _, gang, usage, charge in entries)
