"""The gangs that wait only for capacity, indexed so that a pass need not walk a long queue."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedDict, SortedList

from admission.model.keys import JobKey
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang, Rank


class PendingEntry(NamedTuple):
    queue: str
    rank: Rank
    since: float
    demand: Demand
    charges: tuple[tuple[str, int], ...]  # in each pool that is open to the gang


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """The gangs of one bucket that have the same demand. If the first does not fit, none does."""

    charge: int
    demand: Demand
    ranks: list[Rank] = field(default_factory=list)

    def first_after(self, rank: Rank | None) -> Rank | None:
        index = bisect_right(self.ranks, rank) if rank else 0
        return self.ranks[index] if index < len(self.ranks) else None


class PriorityBucket(NamedTuple):
    """Gangs in one bucket may preempt the same pods, so one sum rules out all that are too large."""

    pool: str
    priority: int


class PendingQueue:
    def __init__(self) -> None:
        self.gangs: SortedDict[Rank, Gang] = SortedDict()
        self.waiting_since: SortedList[float] = SortedList()
        self.buckets: dict[PriorityBucket, list[EquivalenceClass]] = {}  # the smallest charge first

    def add(self, entry: PendingEntry, gang: Gang) -> None:
        self.gangs[entry.rank] = gang
        self.waiting_since.add(entry.since)
        for pool, charge in entry.charges:
            classes = self.buckets.setdefault(PriorityBucket(pool, -entry.rank[0]), [])
            peers = _find(classes, entry.demand, charge)
            if peers is None:
                peers = EquivalenceClass(charge, entry.demand)
                insort(classes, peers, key=lambda each: each.charge)
            insort(peers.ranks, entry.rank)

    def remove(self, entry: PendingEntry) -> None:
        del self.gangs[entry.rank]
        self.waiting_since.remove(entry.since)
        for pool, charge in entry.charges:
            classes = self.buckets[bucket := PriorityBucket(pool, -entry.rank[0])]
            peers = _find(classes, entry.demand, charge)
            assert peers
            del peers.ranks[bisect_left(peers.ranks, entry.rank)]
            if not peers.ranks:
                classes.remove(peers)
            if not classes:
                del self.buckets[bucket]


def _find(classes: list[EquivalenceClass], demand: Demand, charge: int) -> EquivalenceClass | None:
    return next((each for each in classes if each.charge == charge and each.demand == demand), None)


class PendingQueues:
    def __init__(self) -> None:
        self.queues: dict[str, PendingQueue] = {}  # those that are not empty
        self._entries: dict[JobKey, PendingEntry] = {}
        self._blockers: dict[tuple[str, str], JobKey] = {}  # by queue and pool, as of the last pass

    def __contains__(self, key: JobKey) -> bool:
        return key in self._entries

    def put(self, gang: Gang, entry: PendingEntry | None) -> None:
        if entry == self._entries.get(gang.key):
            return
        if old := self._entries.pop(gang.key, None):
            self.queues[old.queue].remove(old)
            if not self.queues[old.queue].gangs:
                del self.queues[old.queue]
        if entry:
            if entry.queue not in self.queues:
                self.queues[entry.queue] = PendingQueue()
            self.queues[entry.queue].add(entry, gang)
            self._entries[gang.key] = entry

    def blocker(self, queue: str, pool: str) -> JobKey | None:
        """The gang that this queue's others were not allowed to overtake in the pool."""
        return self._blockers.get((queue, pool)) or self._blockers.get(("", pool))

    def note_blocker(self, key: JobKey, pool: str, queue: str = "") -> None:
        """Without a queue, it may keep every queue's gangs waiting."""
        self._blockers.setdefault((queue, pool), key)

    def clear_blockers(self) -> None:
        self._blockers = {}
