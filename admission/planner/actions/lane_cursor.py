"""Finds the next gang of one lane that is worth a try, in one pass.

Gangs are tried in rank order, but most of a long lane is never looked at. In each priority bucket, one sum
says how large a gang could possibly get room, which rules out all larger groups. A group whose floor does
not fit is ruled out too. In the others, a gang that fails speaks for all that have its demand.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

from admission.model.shapes import NOBODY
from admission.planner.actions.allocator import Allocator
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.preemption.policy import MaxCharge, Preemptor
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import DemandGroup, Lane, PriorityBucket

FEW_DEMANDS = 8  # In a group with more, a demand's constraints are first tried on the floor's nodes.


@dataclass(slots=True)
class RuledOut:
    """What a queue's turn has shown so far. Its lanes share this."""

    pools: set[str] = field(default_factory=set)  # in which a starved gang is not to be overtaken
    namespaces: set[str] = field(default_factory=set)  # whose ResourceQuota a starved gang waits for
    demands: set[Demand] = field(default_factory=set)  # that have failed
    failures: int = 0
    reserving: bool = False  # One of its gangs has reserved nodes already.
    bounds: dict[tuple[PriorityBucket, int], MaxCharge] = field(default_factory=dict)  # as of so many moves

    def note_failure(self, demand: Demand | None) -> None:
        self.failures += 1
        self.demands.update([demand] if demand else ())

    def note_reservation(self) -> None:
        self.reserving = True


class LaneCursor:
    def __init__(self, allocator: Allocator, queue: str, user: str, lane: Lane, ruled_out: RuledOut) -> None:
        self.user, self.lane, self._queue, self._ruled_out = user, lane, queue, ruled_out
        self._allocator, self._cluster = allocator, allocator.cluster
        self.passed: Rank | None = None  # the last gang that was tried or skipped
        self.closed: set[str] = set()  # pools in which a starved gang waits for its user's limit
        self.hopeless: set[Demand] = set()  # would not start, however long it waited
        self._heads: dict[tuple[DemandGroup, Scenario | None], Rank | None] = {}

    def pass_by(self, rank: Rank) -> None:
        self.passed = rank

    def is_open(self, pool: str) -> bool:
        return pool not in self._ruled_out.pools and pool not in self.closed

    @property
    def is_closed_from_the_first(self) -> bool:
        """Then it makes no difference when those behind become starved."""
        first = self.passed == next(iter(self.lane.gangs), None)
        return first and not any(self.is_open(bucket.pool) for bucket in self.lane.buckets)

    @property
    def could_overtake(self) -> bool:
        """Whether any of its gangs waits only for other users' to end."""
        cluster = self._cluster
        if cluster.quotas.job_limit_reached(self._queue, self.user):
            return False
        for (pool, *_), groups in self.lane.buckets.items():
            usage = cluster.quotas.usage(self._queue, pool)
            most = min(usage.available(Scenario.NO_PODS), usage.available_to(self.user, Scenario.AT_MINIMUM))
            if any(e.charge <= most and might_fit(cluster, e.floor, pool, Scenario.NO_PODS) for e in groups):
                return True
        return False

    def next(self, starved_if_before: float) -> Rank | None:
        """The first gang not yet passed that is starved, could start, or could reserve nodes."""
        buckets = [each for each in self.lane.buckets.items() if self.is_open(each[0].pool)]
        if not buckets or (self.user and self._cluster.quotas.job_limit_reached(self._queue, self.user)):
            return None
        best, at_once = self._first_starved(starved_if_before)
        if at_once:
            return best
        if not self._ruled_out.failures and (first := self._first_if_clear()):
            return first
        groups = [each for bucket, groups in buckets for each in self._allowed_groups(bucket, groups)]
        for first, group, pool, ceiling in sorted(groups, key=itemgetter(0)):
            if best and best < first:
                break
            if (head := self._head(group, pool, ceiling)) and not (best and best < head):
                best = head
        return best

    def _first_if_clear(self) -> Rank | None:
        """While there is room, each gang starts in its turn."""
        rank = next(iter(self.lane.gangs), None)
        if rank is None or (self.passed and rank <= self.passed):
            return None
        gang, usage = self.lane.gangs[rank], self._cluster.quotas.usage
        pools = self._cluster.pending.entries[gang.key].charges[:1]
        clear = any(self._allocator.has_clear_way(gang, usage(self._queue, pool)) for pool, _ in pools)
        return rank if clear else None

    def _first_starved(self, starved_if_before: float) -> tuple[Rank | None, bool]:
        """And whether no gang that has not been passed comes before it."""
        gangs = self.lane.gangs
        if self.lane.waiting_since[0] <= starved_if_before:
            ranks = gangs.irange(self.passed, inclusive=(False, True)) if self.passed else gangs
            for number, rank in enumerate(ranks):
                gang = gangs[rank]
                if gang.demand in self.hopeless or gang.key.namespace in self._ruled_out.namespaces:
                    continue
                if gang.status.queued_at <= starved_if_before:
                    return rank, not number
        return None, False

    def _allowed_groups(
        self, bucket: PriorityBucket, groups: list[DemandGroup]
    ) -> Iterator[tuple[Rank, DemandGroup, str, Scenario | None]]:
        """Each group that the sums allow, and the scenario in which its gangs must fit to be worth a try.

        There is none for a gang that may reserve nodes, or ask for more.
        """
        allocator, usage = self._allocator, self._cluster.quotas.usage(self._queue, bucket.pool)
        if (bound := self._ruled_out.bounds.get(key := (bucket, allocator.cycle.moves))) is None:
            policy = allocator.preemption_policy(usage, 0, Preemptor(bucket.priority, bucket.displaces_below))
            bound = policy.max_charge()
            bound = MaxCharge(bound.by_shrinking, max(bound.by_evicting, allocator.max_by_yielding(policy)))
            self._ruled_out.bounds.setdefault(key, bound)
        reserving = -1 if self._ruled_out.reserving else usage.most_owed
        reserving = max(reserving, allocator.scale_up.most_charge(usage))
        most = min(max(reserving, *bound), usage.available_to(self.user, Scenario.AT_MINIMUM))
        if groups[0].charge <= most:
            shrunk, evicted = allocator.ceilings(bucket.displaces_below)
            for group in groups:
                if group.charge > most:
                    break
                if group.key.metered_in in self._ruled_out.namespaces:
                    continue
                ceiling = evicted if group.charge <= bound.by_evicting else shrunk
                self._cluster.cache.spend(1)
                yield group.ranks[0], group, bucket.pool, None if group.charge <= reserving else ceiling

    def _head(self, group: DemandGroup, pool: str, ceiling: Scenario | None) -> Rank | None:
        """The group's first gang that is not passed, and neither has failed nor must."""
        if (key := (group, ceiling)) in self._heads:
            head = self._heads[key]
            if head is None or not (
                (self.passed and head <= self.passed)
                or self.lane.gangs[head].demand in self._ruled_out.demands
            ):
                return head
        head = self._heads[key] = self._find_head(group, pool, ceiling)
        return head

    def _find_head(self, group: DemandGroup, pool: str, ceiling: Scenario | None) -> Rank | None:
        cluster, gangs, floor = self._cluster, self.lane.gangs, group.floor
        if ceiling is not None and not self._has_room(group, pool, ceiling):
            return None
        if ceiling is None and pool and not might_fit(cluster, floor, pool, Scenario.NO_PODS):
            return None
        skipped, open_nodes = set[Demand](), None
        sifts = floor.workers and len(group.demands) > FEW_DEMANDS
        for rank in islice(group.ranks, bisect_right(group.ranks, self.passed) if self.passed else 0, None):
            demand = gangs[rank].demand
            if demand in skipped:
                continue
            if demand not in self._ruled_out.demands:
                scenario = Scenario.NO_PODS if ceiling is None else ceiling
                if len(group.demands) == 1:
                    return rank
                if sifts and demand.worker.constraints is not floor.worker.constraints:
                    if open_nodes is None:
                        open_nodes = cluster.table.as_set(
                            feasible_nodes(cluster, floor.worker, pool, scenario).rows
                        )
                    suited = open_nodes & cluster.table.sets.allowing(
                        cluster.pools.shape_in(demand.worker, pool), scenario is Scenario.NO_PODS
                    )
                else:
                    suited = True
                if suited and might_fit(cluster, demand, pool, scenario):
                    return rank
            skipped.add(demand)
            if len(skipped) == len(group.demands):
                break
        group.tighten()
        return None

    def _has_room(self, group: DemandGroup, pool: str, ceiling: Scenario) -> bool:
        floor, namespace = group.floor, group.key.metered_in
        if not self._allocator.might_fit(floor, pool, ceiling, borrower=False):
            return False
        if namespace is None:
            return True
        pods = [(NOBODY._replace(shape=floor.worker, namespace=namespace), floor.workers)]
        scenario = Scenario.AT_MINIMUM if ceiling is Scenario.NO_ELASTIC_WORKERS else Scenario.NO_GANGS
        return not self._cluster.cache.resource_quotas.shortage(pods, scenario, scoped=False)
