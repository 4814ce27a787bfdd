"""The gangs that wait only for capacity, indexed so that a pass need not walk a long queue."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

from sortedcontainers import SortedDict, SortedList

from admission.model.keys import JobKey
from admission.model.policies import QueuePolicy
from admission.model.shapes import Shape
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import ANY_POD
from admission.planner.state.gang import Gang, Rank


class Scope(NamedTuple):
    """Whose gangs a blocker holds up."""

    pool: str
    queue: str = ""  # with its descendants. Without one, it may keep any queue's gangs waiting.
    user: str | None = None


class PendingEntry(NamedTuple):
    queue: str
    lane: str
    rank: Rank
    since: float
    demand: Demand
    charges: tuple[tuple[str, int], ...]  # in each pool that is open to the gang
    displaces_below: float
    metered_in: str | None  # its namespace, if that has a ResourceQuota
    duration: float


class PriorityBucket(NamedTuple):
    """Gangs in one bucket may preempt the same pods, so one sum rules out all that are too large."""

    pool: str
    priority: int
    displaces_below: float


class GroupKey(NamedTuple):
    charge: int
    workers: int
    auxiliaries: int
    metered_in: str | None


def _lesser(one: Shape, other: Shape) -> Shape:
    if one is other:
        return one
    theirs = dict(other.requests)
    requests = tuple((name, min(amount, theirs[name])) for name, amount in one.requests if name in theirs)
    base = one.constraints if one.constraints is other.constraints else ANY_POD
    return one if requests == one.requests and base is one.constraints else base.having(requests=requests)


def _floor(one: Demand, other: Demand) -> Demand:
    auxiliaries = tuple(map(_lesser, one.auxiliaries, other.auxiliaries))
    return Demand(_lesser(one.worker, other.worker), one.workers, auxiliaries)


class DemandGroup:
    """The gangs of one bucket that have the same size and charge, as the jobs of a sweep do."""

    __slots__ = ("_by_duration", "_loose", "charge", "demands", "floor", "key", "ranks")

    def __init__(self, key: GroupKey, first: Demand) -> None:
        self.key, self.charge = key, key.charge
        self.floor = first  # asks for no more than any of them, so if it does not fit, none does
        self.ranks: list[Rank] = []
        self._by_duration: list[tuple[float, Rank]] = []
        self.demands = Counter[Demand]()
        self._loose = False

    def add(self, entry: PendingEntry) -> None:
        insort(self.ranks, entry.rank)
        insort(self._by_duration, (entry.duration, entry.rank))
        self.demands[entry.demand] += 1
        if len(self.demands) > 1 and self.demands[entry.demand] == 1:
            self.floor = _floor(self.floor, entry.demand)

    def remove(self, entry: PendingEntry) -> None:
        del self.ranks[bisect_left(self.ranks, entry.rank)]
        del self._by_duration[bisect_left(self._by_duration, (entry.duration, entry.rank))]
        self.demands[entry.demand] -= 1
        if not self.demands[entry.demand]:
            del self.demands[entry.demand]
            self._loose = True

    @property
    def shortest(self) -> float:
        return self._by_duration[0][0] if self._by_duration else math.inf

    def ranks_within(self, duration: float) -> list[Rank]:
        """At least those of the gangs that take no longer. It is a copy."""
        short = bisect_right(self._by_duration, duration, key=itemgetter(0))
        few = short * short <= 4 * len(self.ranks)  # Otherwise they are quick to find among the others.
        return sorted(rank for _, rank in self._by_duration[:short]) if few else list(self.ranks)

    def tighten(self) -> None:
        """Raises the floor, which stays where it was when gangs leave."""
        if self._loose:
            self.floor, self._loose = reduce(_floor, self.demands), False


class Lane:
    """A queue's waiting gangs. Where users make a difference, each has a lane."""

    def __init__(self) -> None:
        self.gangs: SortedDict[Rank, Gang] = SortedDict()
        self.waiting_since: SortedList[float] = SortedList()
        self.durations: list[float] = []  # the shortest first
        self.buckets: dict[PriorityBucket, list[DemandGroup]] = {}  # the smallest charge first
        self._groups: dict[tuple[PriorityBucket, GroupKey], DemandGroup] = {}

    def add(self, entry: PendingEntry, gang: Gang) -> None:
        self.gangs[entry.rank] = gang
        self.waiting_since.add(entry.since)
        insort(self.durations, entry.duration)
        for bucket, key in _places(entry):
            if (group := self._groups.get((bucket, key))) is None:
                group = self._groups[bucket, key] = DemandGroup(key, entry.demand)
                insort(self.buckets.setdefault(bucket, []), group, key=lambda each: each.charge)
            group.add(entry)

    def remove(self, entry: PendingEntry) -> None:
        del self.gangs[entry.rank]
        self.waiting_since.remove(entry.since)
        del self.durations[bisect_right(self.durations, entry.duration) - 1]
        for bucket, key in _places(entry):
            (group := self._groups[bucket, key]).remove(entry)
            if not group.ranks:
                self.buckets[bucket].remove(self._groups.pop((bucket, key)))
                if not self.buckets[bucket]:
                    del self.buckets[bucket]


def _places(entry: PendingEntry) -> list[tuple[PriorityBucket, GroupKey]]:
    size = entry.demand.workers, len(entry.demand.auxiliaries)
    return [
        (
            PriorityBucket(pool, -entry.rank[0], entry.displaces_below),
            GroupKey(charge, *size, entry.metered_in),
        )
        for pool, charge in entry.charges
    ]


class PendingQueues:
    def __init__(self) -> None:
        self.queues: dict[str, dict[str, Lane]] = {}  # those that are not empty
        self.entries: dict[JobKey, PendingEntry] = {}
        self.limited = 0  # how many of them have a time limit
        self._preemptors: dict[JobKey, bool] = {}
        self._blockers: dict[Scope, JobKey] = {}  # as of the last pass
        self.blocked_users: set[str] = set()  # in any of those scopes

    def __contains__(self, key: JobKey) -> bool:
        return key in self.entries

    def put(self, gang: Gang, entry: PendingEntry | None) -> None:
        if entry == self.entries.get(gang.key):
            return
        if old := self.entries.pop(gang.key, None):
            self.limited -= old.duration < math.inf
            lanes = self.queues[old.queue]
            lanes[old.lane].remove(old)
            if not lanes[old.lane].gangs:
                del lanes[old.lane]
            if not lanes:
                del self.queues[old.queue]
        if entry:
            lanes = self.queues.setdefault(entry.queue, {})
            if entry.lane not in lanes:
                lanes[entry.lane] = Lane()
            lanes[entry.lane].add(entry, gang)
            self.entries[gang.key] = entry
            self.limited += entry.duration < math.inf

    @property
    def any_blocked(self) -> bool:
        return bool(self._blockers)

    def blocker(self, scope: Scope) -> JobKey | None:
        """The gang that these were not allowed to overtake."""
        return self._blockers.get(scope)

    def closed_by(self, policy: QueuePolicy, pool: str, user: str | None = None) -> JobKey | None:
        """The starved gang that holds up a queue in the pool, or an ancestor; or only one user there."""
        for queue in (policy.name, *policy.ancestors) if self._blockers else ():
            if key := self._blockers.get(Scope(pool, queue, user)):
                return key
        return None

    def note_blocker(self, key: JobKey, scope: Scope) -> None:
        self._blockers.setdefault(scope, key)
        if scope.user:
            self.blocked_users.add(scope.user)

    def note_preemptors(self, keys: Iterable[JobKey], evicted: bool) -> None:
        """A gang's pods are leaving for these, because it was shrunk or evicted."""
        for key in keys:
            self._preemptors[key] = evicted or self._preemptors.get(key, False)

    def take_preemptors(self) -> list[tuple[JobKey, bool]]:
        """Those of them that still wait, each with whether it has evicted."""
        taken, self._preemptors = self._preemptors, {}
        return sorted(
            (each for each in taken.items() if each[0] in self), key=lambda each: self.entries[each[0]].rank
        )

    def clear_blockers(self) -> None:
        self._blockers, self.blocked_users = {}, set()
