"""Each queue's gangs that may be admitted, indexed so that a pass need not walk a long line."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedDict, SortedList

from admission.planner.state.gang import Demand, Gang, PendingEntry, Rank


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """The gangs of one demand in one band, in their order."""

    charge: int
    demand: Demand
    ranks: list[Rank] = field(default_factory=list)

    def first_after(self, rank: Rank | None) -> Rank | None:
        index = bisect_right(self.ranks, rank) if rank else 0
        return self.ranks[index] if index < len(self.ranks) else None


class PriorityBucket(NamedTuple):
    """Gangs in one band have the same rights, so one sum rules out all that are too large."""

    pool: str
    priority: int


class PendingQueue:
    def __init__(self) -> None:
        self.gangs: SortedDict[Rank, Gang] = SortedDict()
        self.waiting_since: SortedList[float] = SortedList()
        self.buckets: dict[PriorityBucket, list[EquivalenceClass]] = {}  # the smallest charge first

    def add(self, place: PendingEntry, gang: Gang) -> None:
        self.gangs[place.rank] = gang
        self.waiting_since.add(place.since)
        for pool, charge in place.charges:
            classes = self.buckets.setdefault(PriorityBucket(pool, -place.rank[0]), [])
            peers = next(
                (peers for peers in classes if peers.demand == place.demand and peers.charge == charge), None
            )
            if peers is None:
                insort(
                    classes, peers := EquivalenceClass(charge, place.demand), key=lambda peers: peers.charge
                )
            insort(peers.ranks, place.rank)

    def remove(self, place: PendingEntry) -> None:
        del self.gangs[place.rank]
        self.waiting_since.remove(place.since)
        for pool, charge in place.charges:
            classes = self.buckets[bucket := PriorityBucket(pool, -place.rank[0])]
            peers = next(
                peers for peers in classes if peers.demand == place.demand and peers.charge == charge
            )
            del peers.ranks[bisect_left(peers.ranks, place.rank)]
            if not peers.ranks:
                classes.remove(peers)
            if not classes:
                del self.buckets[bucket]
