"""Each queue's gangs that may be admitted, indexed so that a pass need not walk a long line."""

from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from sortedcontainers import SortedDict, SortedList

from admission.planner.state.gang import Demand, Gang, Place, Rank


@dataclass(slots=True, eq=False)
class Kind:
    """The gangs of one demand in one band, in their order."""

    charge: int
    demand: Demand
    ranks: list[Rank] = field(default_factory=list)

    def first_after(self, rank: Rank | None) -> Rank | None:
        index = bisect_right(self.ranks, rank) if rank else 0
        return self.ranks[index] if index < len(self.ranks) else None


class Band(NamedTuple):
    """Gangs in one band have the same rights, so one sum rules out all that are too large."""

    pool: str
    priority: int


class Line:
    def __init__(self) -> None:
        self.gangs: SortedDict[Rank, Gang] = SortedDict()
        self.waiting_since: SortedList[float] = SortedList()
        self.bands: dict[Band, list[Kind]] = {}  # the smallest charge first

    def add(self, place: Place, gang: Gang) -> None:
        self.gangs[place.rank] = gang
        self.waiting_since.add(place.since)
        for pool, charge in place.charges:
            kinds = self.bands.setdefault(Band(pool, -place.rank[0]), [])
            kind = next(
                (kind for kind in kinds if kind.demand == place.demand and kind.charge == charge), None
            )
            if kind is None:
                insort(kinds, kind := Kind(charge, place.demand), key=lambda kind: kind.charge)
            insort(kind.ranks, place.rank)

    def remove(self, place: Place) -> None:
        del self.gangs[place.rank]
        self.waiting_since.remove(place.since)
        for pool, charge in place.charges:
            kinds = self.bands[band := Band(pool, -place.rank[0])]
            kind = next(kind for kind in kinds if kind.demand == place.demand and kind.charge == charge)
            del kind.ranks[bisect_left(kind.ranks, place.rank)]
            if not kind.ranks:
                kinds.remove(kind)
            if not kinds:
                del self.bands[band]
