"""Shares what is left among elastic jobs, without resizing any for less than the pause is worth.

In each pool, every job's fair size is worked out first. Free nodes are then earmarked: up to the fair sizes
rounded down, then rounded up, and what remains for anybody who can use it. A job that is still well below
its fair size shrinks jobs that are above theirs. Only then does a job grow, and only if its growDelay has
passed and the nodes are vacant. Earmarks that are not used lapse with the pass, but they keep a job that may
grow now from taking the share of one that may not yet.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from admission.model.keys import JobKey
from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.actions.scale_down import vacate_unneeded_nodes
from admission.planner.actions.spare_nodes import ask_for_spare_nodes
from admission.planner.actions.yield_to_growth import yield_to_growth
from admission.planner.cluster_state import ClusterState, Sharing
from admission.planner.cycle import Cycle
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import more_members
from admission.planner.placement.search import place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.candidates import Candidate, spare_workers
from admission.planner.preemption.commit import shrink
from admission.planner.preemption.simulate import Simulation
from admission.planner.quota.accounts import Account
from admission.planner.quota.fair_sharing import fair_extras
from admission.planner.quota.growth import SMALL_GROWTH_DELAYS, WORTHWHILE, Growth
from admission.planner.quota.least_served import Claimant, claim_of, need_of
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario

EARMARK_EFFORT = {True: 3000, False: 400}  # in one pass, by whether the job may grow now


def share(cycle: Cycle) -> None:
    """Most passes only follow pods as they start, and leave the last answer standing."""
    cluster, last = cycle.cluster, cycle.cluster.last_sharing
    if not cluster.elastic:
        cycle.ask_kueue({})
        for pool in list(cluster.scaling.wishes):
            cluster.scaling.put_wishes(pool, {})
        return
    stamp = (cluster.version, *map(cluster.table.version, (Scenario.NOW, Scenario.VACATED)))
    stamp += (len(cluster.scaling.reserved or ()),)
    if last.stamp == stamp and not cluster.foreign.unschedulable and not cycle.is_due(last.void_at):
        return

    def share_and_remember() -> None:
        wake_at = cycle.take_wake_at()
        _share(cycle)
        cluster.note_sharing(Sharing(stamp if not cluster.foreign.unschedulable else (), cycle.wake_at))
        cycle.wake(wake_at)

    starting = not cycle.admitted.isdisjoint(cluster.elastic)  # Such a job can grow without a pause only now.
    cycle.at_its_pace(cluster.sharing_pace, share_and_remember, at_once=starting)


def _share(cycle: Cycle) -> None:
    """Gangs grow in their own pools first, and then in those that are only for spare workers."""
    cluster, wanted = cycle.cluster, dict[JobKey, int]()
    with Transaction(cluster) as closed:
        for pool in cluster.pools.autoscaled:
            closed.add(vacate_unneeded_nodes(cycle, pool))
        wanting = _by_pool(cycle, cluster.wanting_more())
        everyone = cache(lambda: _by_pool(cycle, cluster.elastic.values()))
        for pool in sorted(wanting, key=cluster.pools.for_spare.__contains__):
            if gangs := _growths_in(cluster, pool, wanting[pool]):
                if not _has_enough_for(cluster, pool, gangs):
                    gangs = _growths_in(cluster, pool, everyone()[pool])
                with Transaction(cluster) as earmarks:
                    sharing = _Sharing(cycle, earmarks, pool, gangs)
                    sharing.run()
                    wanted |= sharing.wanted_of_kueue()
                yield_to_growth(cycle, pool, [gang for gang in sharing.unsated if gang.pool == pool])
        if cluster.pools.autoscaled or cluster.scaling.wishes:
            ask_for_spare_nodes(cycle)
    cycle.ask_kueue(wanted)


def _by_pool(cycle: Cycle, gangs: Collection[Gang]) -> dict[str, list[Gang]]:
    by_pool: dict[str, list[Gang]] = defaultdict(list)
    for gang in gangs:
        for growth in cycle.cluster.growth(gang):
            by_pool[growth.usage.pool].append(gang)
    cycle.cache.spend(2 * len(gangs))
    return by_pool


def _growths_in(cluster: ClusterState, pool: str, gangs: list[Gang]) -> dict[Gang, Growth]:
    return {
        gang: each
        for gang in gangs
        for each in (cluster.growth(gang) if gang.admitted else ())
        if each.shares and each.usage.pool == pool
    }


def _has_enough_for(cluster: ClusterState, pool: str, gangs: dict[Gang, Growth]) -> bool:
    """Whether all that they want is free and within their limits. Then no other job's size is in question."""
    wanted = sum((each.ceiling - each.size) * each.unit for each in gangs.values())
    resource = cluster.pools.resource(pool)
    return wanted <= (cluster.feasibility.free(resource, pool, Scenario.VACATED) if resource else 0) and all(
        wanted <= each.usage.available(Scenario.VACATED, gang.job.user) for gang, each in gangs.items()
    )


@dataclass(eq=False, slots=True)
class _Sharer:
    gang: Gang
    usage: QuotaUsage
    unit: int  # one worker's charge
    ceiling: int  # the most workers that it may have
    due_at: float  # when it may next be resized
    size: int  # its workers and its earmarks
    fair: float = 0.0  # in workers
    earmarked: list[Assignment] = field(default_factory=list)


class _Surplus:
    """The workers above their jobs' fair sizes. Only as many are put in order as the searches look at."""

    def __init__(self, cycle: Cycle, sharers: list[_Sharer]) -> None:
        self._unseen: dict[Gang | None, int] = {}
        self.charge = 0
        # Under LeastServed a job may end before a growDelay has passed, so it starts at its fair size.
        starting = {
            each.usage
            for each in sharers
            if each.gang.grant.running_at is None and cycle.cluster.queue_policy(each.gang).least_served
        }
        for each in sharers:
            workers = math.ceil(round(each.gang.assigned_workers - each.fair, 6))
            hurried = each.usage in starting and each.gang.write.retry_at <= cycle.now
            if workers > 0 and not each.gang.write.in_flight and (hurried or cycle.is_due(each.due_at)):
                self._unseen[each.gang] = workers
                self.charge += workers * each.unit
        self._seen: list[Candidate] = []
        self._spare = spare_workers(
            cycle, dict.fromkeys(each.usage for each in sharers), self._unseen.__contains__
        )

    def __iter__(self) -> Iterator[Candidate]:
        yield from self._seen
        for candidate in self._spare:
            if self._unseen[candidate.gang] > 0:
                self._unseen[candidate.gang] -= 1
                self._seen.append(candidate)
                yield candidate

    def take(self, targets: list[Candidate]) -> None:
        taken = set(map(id, targets))
        self._seen = [each for each in self._seen if id(each) not in taken]
        self.charge -= sum(each.charge for each in targets)


class _Sharing:
    def __init__(self, cycle: Cycle, earmarks: Transaction, pool: str, gangs: dict[Gang, Growth]) -> None:
        self.cycle, self.cluster, self.earmarks, self.pool = cycle, cycle.cluster, earmarks, pool
        self.resource = self.cluster.pools.resource(pool)
        self.free = (
            self.cluster.feasibility.free(self.resource, pool, Scenario.VACATED) if self.resource else 0
        )
        self._growths = gangs
        self.sharers = {g: _Sharer(g, e.usage, e.unit, e.ceiling, e.due_at, e.size) for g, e in gangs.items()}
        # These pause anyway: they have just been admitted, or have just grown in another pool.
        self._pausing = {self.cluster.gangs[key] for key in cycle.admitted}
        self._pausing.update(
            g for g in gangs if g.pool != pool and g.grant.resized_at == cycle.now and g.key in cycle.changes
        )
        for gang in self._pausing & self.sharers.keys():
            self.sharers[gang].due_at = 0
        self.unsated: list[Gang] = []  # under LeastServed
        self._claimants: dict[Gang, Claimant] = {}  # those under LeastServed
        self._no_room: set[Shape] = set()
        self._spent = {True: 0, False: 0}
        self._earmarked = Counter[Account]()  # below each limit

    def run(self) -> None:
        growing = [sharer for sharer in self.sharers.values() if sharer.size < sharer.ceiling]
        now = self.cycle.now
        self.cycle.wake(min((each.due_at for each in growing if each.due_at > now), default=math.inf))
        if any(e.meter or e.users_half_life for s in growing for e in s.usage.path):
            self.cycle.wake(self.cluster.meters.next_review)
        if any(each.due_at <= now for each in growing):
            self._find_fair_sizes()
            self.unsated = [each.gang for each in growing if each.gang in self._claimants]
            growing = [each for each in growing if each.unit <= self.free or each.size < each.fair]
            growing.sort(key=lambda sharer: (sharer.size / sharer.fair, sharer.gang.rank))
            self._earmark_free_nodes([sharer for sharer in growing if sharer.unit <= self.free])
            waiting = {sharer for sharer in growing if sharer.size < sharer.fair and self._rebalance(sharer)}
            for sharer in growing:
                if sharer.earmarked and sharer not in waiting and not self.cycle.has_done_enough:
                    self._grow(sharer)
            self.unsated = [g for g in self.unsated if self.sharers[g].size < self.sharers[g].ceiling]

    def _find_fair_sizes(self) -> None:
        requests: dict[QuotaUsage, dict[Gang, float]] = {}
        budget, room = self.free, dict[Shape, int]()
        for (gang, sharer), growth in zip(self.sharers.items(), self._growths.values(), strict=True):
            minimum, policy = growth.minimum, growth.policy
            extras = sharer.ceiling - minimum
            if sharer.ceiling > sharer.size:
                if (shape := gang.worker.shape) not in room:
                    room[shape] = feasible_nodes(self.cluster, shape, self.pool, Scenario.AT_MINIMUM).total
                extras = min(extras, room[shape])
            requests.setdefault(sharer.usage, {})[gang] = extras * sharer.unit
            budget += (sharer.size - minimum) * sharer.unit
            if policy.least_served:
                grant, sizes = gang.grant, (minimum, max(minimum + extras, sharer.size))
                pauses = grant.running_at is not None and grant.resized_at < self.cycle.now
                claim, steady_at = claim_of(need_of(gang, policy, self.cycle.now)), sharer.size * pauses
                least, most = (each * sharer.unit for each in sizes)
                self._claimants[gang] = Claimant(least, most, claim, steady_at * sharer.unit)
        self.cycle.cache.spend(sum(2 * (len(usage.path) - 1) for usage in requests))
        for gang, amount in fair_extras(budget, requests, self._claimants).items():
            sharer = self.sharers[gang]
            sharer.fair = self._growths[gang].minimum + (amount / sharer.unit if sharer.unit else 0)

    def _earmark_free_nodes(self, sharers: list[_Sharer]) -> None:
        for rounding in (math.floor, math.ceil):
            for sharer in sharers:
                if sharer.size < sharer.fair and sharer.gang.worker.shape not in self._no_room:
                    self._earmark_up_to(sharer, rounding(round(sharer.fair, 6)))
        sharers = [each for each in sharers if each.gang.worker.shape not in self._no_room]
        for sharer in sorted(sharers, key=lambda each: (-each.gang.priority, each.size - each.gang.minimum)):
            self._earmark_up_to(sharer, sharer.ceiling)

    def _earmark_up_to(self, sharer: _Sharer, size: int) -> None:
        """Vacant nodes first, then those that pods are still leaving."""
        if sharer.size >= size or sharer.unit > self.free or sharer.gang.worker.shape in self._no_room:
            return
        due, began = sharer.due_at <= self.cycle.now, self.cycle.cache.effort
        if self._spent[due] > EARMARK_EFFORT[due]:
            self._hold_back(sharer, size)
            return
        for scenario in (Scenario.NOW, Scenario.VACATED):
            affordable = self._quota_for(sharer) / sharer.unit if sharer.unit else math.inf
            count = int(min(min(size, sharer.ceiling) - sharer.size, affordable))
            if (
                count > 0
                and feasible_nodes(self.cluster, sharer.gang.worker.shape, self.pool, scenario).total
            ):
                assignments = place_some(
                    self.earmarks, more_members(self.cluster, sharer.gang, count, pool=self.pool), scenario
                )
                self._count_earmarks(sharer, assignments)
                self.free -= len(assignments) * sharer.unit
        self._spent[due] += self.cycle.cache.effort - began
        if not feasible_nodes(self.cluster, sharer.gang.worker.shape, self.pool, Scenario.VACATED).total:
            self._no_room.add(sharer.gang.worker.shape)

    def _hold_back(self, sharer: _Sharer, size: int) -> None:
        """Once the pass has no time left to choose nodes, a share is only kept from those after it."""
        shape = sharer.gang.worker.shape
        room = feasible_nodes(self.cluster, shape, self.pool, Scenario.VACATED).total
        quota = self._quota_for(sharer)
        count = int(
            min(min(size, sharer.ceiling) - sharer.size, room, min(quota, self.free) / (sharer.unit or 1))
        )
        if count > 0:
            sharer.size += count
            self._charge(sharer, count)
            self.free -= count * sharer.unit

    def _count_earmarks(self, sharer: _Sharer, assignments: list[Assignment]) -> None:
        sharer.earmarked += assignments
        sharer.size += len(assignments)
        self._charge(sharer, len(assignments))

    def _charge(self, sharer: _Sharer, workers: int) -> None:
        for account in sharer.usage.limits(sharer.gang.job.user):
            self._earmarked[account] += workers * sharer.unit

    def _quota_for(self, sharer: _Sharer) -> float:
        limits = sharer.usage.limits(sharer.gang.job.user)
        return min([e.left(Scenario.VACATED) - self._earmarked[e] for e in limits], default=math.inf)

    def _rebalance(self, sharer: _Sharer) -> bool:
        """Shrinks jobs above their fair size for one well below. Returns whether it must wait for that.

        If the surplus cannot make room for all the workers that it lacks, a quarter fewer are tried, for as
        long as the growth is worthwhile.
        """
        gang, lacking = sharer.gang, math.floor(round(sharer.fair, 6)) - sharer.size
        least = max(1, math.ceil(WORTHWHILE * sharer.size))
        if lacking < least or gang.write.in_flight or not self.cycle.is_due(sharer.due_at):
            return False
        surplus, backoff, began = self._surplus, self.cluster.preemption_backoff, self.cycle.cache.effort
        if not surplus.charge:
            return False
        if self.cycle.has_done_enough:
            return True
        if not self.cycle.is_due(backoff.retry_at(gang.key)):
            return False
        count = min(lacking, surplus.charge // sharer.unit + 1)
        while count >= least:
            request = more_members(self.cluster, gang, count, pool=self.pool)
            excess = sharer.usage.excess(count * sharer.unit, gang.job.user, self._earmarked)
            found = Simulation(self.cluster, request, excess).run(surplus)
            if found and found.targets:
                shrink(self.cycle, found.targets, Cause.REBALANCE, f"to share spare capacity with {gang.key}")
                for target in found.targets:
                    assert target.gang
                    self.sharers[target.gang].size -= len(target.assignments)
                surplus.take(found.targets)
                self.earmarks.add(found.assignments)
                self._count_earmarks(sharer, found.assignments)
                self.cycle.wake(self.cycle.now)
                return gang.key not in self.cycle.admitted
            count = min(count - 1, count * 3 // 4)
        backoff.add(gang.key, self.cycle.cache.effort - began)
        return False

    @cached_property
    def _surplus(self) -> _Surplus:
        return _Surplus(self.cycle, list(self.sharers.values()))

    def _grow(self, sharer: _Sharer) -> None:
        cycle, gang, usage = self.cycle, sharer.gang, sharer.usage
        if gang.write.in_flight or not cycle.is_due(sharer.due_at):
            return
        vacant = [a for a in sharer.earmarked if cycle.cache.nodes[a.node].has_room_for(a, Scenario.NOW)]
        if sharer.unit:
            vacant = vacant[
                : int(max(0, min(len(vacant), usage.available(Scenario.NOW, gang.job.user) / sharer.unit)))
            ]
        if gang not in self._pausing and not self._is_worth_a_pause(sharer, len(vacant)):
            return
        used = set(vacant)
        sharer.earmarked = [each for each in sharer.earmarked if each not in used]
        self._charge(sharer, -len(vacant))
        self.earmarks.keep(vacant)
        cycle.assign(gang, vacant)
        sharer.size = gang.assigned_workers + len(sharer.earmarked)
        cycle.resize(gang, Cause.SPARE_CAPACITY, "into spare capacity")

    def _is_worth_a_pause(self, sharer: _Sharer, growth: int) -> bool:
        workers = sharer.gang.assigned_workers
        if growth <= len(sharer.earmarked) // 2:
            return False  # Most of its earmarks are still being vacated, and one pause will do for all.
        if growth >= WORTHWHILE * workers or workers + growth >= sharer.ceiling:
            return True
        patience = (SMALL_GROWTH_DELAYS - 1) * self.cluster.queue_policy(sharer.gang).grow_delay
        return self.cycle.is_due(sharer.due_at + patience)

    def wanted_of_kueue(self) -> dict[JobKey, int]:
        """How many workers each of Kueue's jobs has nodes for, if it were given the quota."""
        wanted = {}
        for gang, sharer in self.sharers.items():
            if gang.grant.from_kueue and not self.cluster.queue_policy(gang).held:
                count = gang.most_workers - sharer.size if self.cycle.is_due(sharer.due_at) else 0
                more = place_some(self.earmarks, more_members(self.cluster, gang, count), Scenario.NOW)
                wanted[gang.key] = sharer.size + len(more)
        return wanted
