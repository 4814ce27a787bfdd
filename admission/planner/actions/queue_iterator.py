"""Goes through one queue's pending gangs, in one pass.

Gangs are tried in rank order, but most of a long queue is never looked at. In each priority bucket, one sum
says how large a gang could possibly get room, which rules out all larger groups. A group whose floor does
not fit is ruled out too. In the others, a gang that fails speaks for all that have its demand.

A gang that fails does not hold up those behind it, with two exceptions. The first that is inside the
guarantee reserves nodes against borrowers. One that is starved reserves nodes against everybody, and
closes its pools to the rest of its queue. If a ResourceQuota is what it lacks, it holds up only the gangs of
its own namespace. backfill.py makes the exceptions to these exceptions.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from admission.model.keys import JobKey
from admission.model.shapes import NOBODY
from admission.planner.actions.allocator import Allocator
from admission.planner.faults import working_on
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.preemption.policy import Preemptor
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.parking import Order, Reservation, Turn
from admission.planner.state.pending import DemandGroup, PriorityBucket

WITHIN_GUARANTEE, QUEUE_BELOW_GUARANTEE, BORROWING = range(3)
MOST_FAILURES = 500  # gangs of different demands that are tried in vain, before the rest of a queue is left


def _standing_and_share(charges: list[tuple[QuotaUsage, int]]) -> tuple[int, float]:
    standing, share = BORROWING, math.inf if charges else 0
    for usage, charge in charges:
        if usage.within_guarantee(charge - usage.backfilled):
            standing = WITHIN_GUARANTEE
        elif usage.unused_guarantee + usage.backfilled > 0:  # A gang further back may be within it.
            standing = min(standing, QUEUE_BELOW_GUARANTEE)
        share = min(share, usage.share(Scenario.AT_MINIMUM, less=usage.backfilled))
    return standing, share


class QueueIterator:
    def __init__(self, allocator: Allocator, queue: str, stop_at: Rank | None = None) -> None:
        self.queue = queue
        self._allocator, self._cluster, self._cycle = allocator, allocator.cluster, allocator.cycle
        self._pending = self._cluster.pending.queues[queue]
        self._stop_at = stop_at
        self._passed: Rank | None = None  # the last gang that was tried or skipped
        self._closed: set[str] = set()  # pools in which a starved gang is not to be overtaken
        self._closed_namespaces: set[str] = set()  # whose ResourceQuota a starved gang waits for
        self._reservations: list[Reservation] = []
        self._blockers: list[tuple[JobKey, str]] = []
        self._failures, self._succeeded, self.effort = 0, False, 10
        self._first_order: Order | None = None
        self._void_at = math.inf  # the earliest pass that it has asked for
        self._failed: set[Demand] = set()
        self._hopeless: set[Demand] = set()  # would not start, however long it waited
        self._heads: dict[tuple[DemandGroup, Scenario | None], Rank | None] = {}
        self._next_starves_at = math.inf
        self._starved_if_before = self._starvation_cutoff()
        self._chosen_at: int | None = None  # the cycle's moves when these two were chosen:
        self._gang: Gang
        self._charges: list[tuple[QuotaUsage, int]]

    def _starvation_cutoff(self) -> float:
        """Also finds when the next gang becomes starved."""
        patience = self._cluster.queues[self.queue].reserve_after
        if not patience:
            return math.inf
        # Without the microsecond, rounding could make it ask for the present moment again and again.
        since, moment = self._pending.waiting_since, self._cycle.now - patience + 1e-6
        if since[-1] > moment:
            self._next_starves_at = since[since.bisect_right(moment) if since[0] <= moment else 0] + patience
        return moment

    def best_order(self) -> Order:
        """A lower bound for all of the queue's gangs, which is cheaper than finding the first."""
        usage = self._cluster.quotas.usage
        smallest = [
            (usage(self.queue, b.pool), groups[0].charge) for b, groups in self._pending.buckets.items()
        ]
        oldest, first = self._pending.waiting_since[0], next(iter(self._pending.gangs))
        return Order(
            *_standing_and_share(smallest), oldest if oldest <= self._starved_if_before else math.inf, first
        )

    def step(self) -> Order | None:
        """Tries the chosen gang, and chooses the next. Returns that one's order, or None at the end.

        If another decision has been made since the choice, it may be out of date, and is only made again.
        """
        began, wake_at = self._cluster.cache.effort, self._cycle.take_wake_at()
        order = self._step()
        if order is None and not self._is_closed_from_the_first():
            self._cycle.wake(self._next_starves_at)
        self._void_at, self._first_order = min(self._void_at, self._cycle.wake_at), self._first_order or order
        self._cycle.wake(wake_at)
        self._cluster.cache.spend(10 + 4 * len(self._pending.buckets))
        self.effort += self._cluster.cache.effort - began
        return order

    def _is_closed_from_the_first(self) -> bool:
        """Then it makes no difference when those behind become starved."""
        first = self._passed == next(iter(self._pending.gangs), None)
        return first and all(bucket.pool in self._closed for bucket in self._pending.buckets)

    def turn(self) -> Turn | None:
        """At the end. None if it must be taken again in the next pass."""
        if self._succeeded or self._stop_at or not all(bucket.pool for bucket in self._pending.buckets):
            return None
        return Turn(self._first_order or self.best_order(), self._reservations, self._blockers, self._void_at)

    def _step(self) -> Order | None:
        if self._chosen_at == self._cycle.moves:
            with working_on(self._gang.key):
                self._try(self._gang)
        while (
            self._failures < MOST_FAILURES
            and (rank := self._next())
            and not (self._stop_at and rank > self._stop_at)
        ):
            gang = self._gang = self._pending.gangs[rank]
            self._chosen_at, usage = self._cycle.moves, self._cluster.quotas.usage
            charges = self._cluster.pending.entries[gang.key].charges
            self._charges = [
                (usage(self.queue, pool), charge) for pool, charge in charges if pool not in self._closed
            ]
            if self._charges and not gang.assignments.by_position:
                since = gang.status.queued_at
                return Order(
                    *_standing_and_share(self._charges),
                    since if since <= self._starved_if_before else math.inf,
                    rank,
                )
            self._passed = rank
        return None

    def _try(self, gang: Gang) -> None:
        self._passed = gang.rank
        if self._allocator.allocate(gang, [usage for usage, _ in self._charges]):
            self._succeeded = True
            return
        self._failures += 1
        special = self._cluster.is_special(gang, self._cycle.now)
        if not special:
            self._failed.add(gang.demand)
        starved = self._allocator.starved(gang)
        if starved or not self._reservations:
            self._reserve(gang, starved, special)

    # Choosing the next gang.

    def _next(self) -> Rank | None:
        """The first gang not yet passed that is starved, could start, or could reserve nodes."""
        buckets = [each for each in self._pending.buckets.items() if each[0].pool not in self._closed]
        best, at_once = self._first_starved() if buckets else (None, True)
        if at_once:
            return best
        if not self._failures and (first := self._first_if_clear()):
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
        rank = next(iter(self._pending.gangs), None)
        if rank is None or (self._passed and rank <= self._passed):
            return None
        gang, usage = self._pending.gangs[rank], self._cluster.quotas.usage
        pools = self._cluster.pending.entries[gang.key].charges[:1]
        clear = any(self._allocator.has_clear_way(gang, usage(self.queue, pool)) for pool, _ in pools)
        return rank if clear else None

    def _first_starved(self) -> tuple[Rank | None, bool]:
        """And whether no gang that has not been passed comes before it."""
        pending = self._pending
        if pending.waiting_since[0] <= self._starved_if_before:
            ranks = (
                pending.gangs.irange(self._passed, inclusive=(False, True)) if self._passed else pending.gangs
            )
            for number, rank in enumerate(ranks):
                gang = pending.gangs[rank]
                if gang.demand in self._hopeless or gang.key.namespace in self._closed_namespaces:
                    continue
                if gang.status.queued_at <= self._starved_if_before:
                    return rank, not number
        return None, False

    def _allowed_groups(
        self, bucket: PriorityBucket, groups: list[DemandGroup]
    ) -> Iterator[tuple[Rank, DemandGroup, str, Scenario | None]]:
        """Each group that the sums allow, and the scenario in which its gangs must fit to be worth a try.

        There is none for a gang that may reserve nodes.
        """
        usage = self._cluster.quotas.usage(self.queue, bucket.pool)
        preemptor = Preemptor(bucket.priority, bucket.displaces_below)
        policy = self._allocator.preemption_policy(usage, 0, preemptor)
        by_shrinking, by_evicting = policy.max_charge()
        by_evicting = max(by_evicting, self._allocator.max_by_yielding(policy))
        reserving = -1 if self._reservations else usage.unused_guarantee + usage.backfilled
        most = max(reserving, by_shrinking, by_evicting)
        if groups[0].charge <= most:
            shrunk, evicted = self._allocator.ceilings(bucket.displaces_below)
            for group in groups:
                if group.charge > most:
                    break
                if group.key.metered_in in self._closed_namespaces:
                    continue
                ceiling = (
                    None if group.charge <= reserving else evicted if group.charge <= by_evicting else shrunk
                )
                self._cluster.cache.spend(1)
                yield group.ranks[0], group, bucket.pool, ceiling

    def _head(self, group: DemandGroup, pool: str, ceiling: Scenario | None) -> Rank | None:
        """The group's first gang that is not passed, and neither has failed nor must."""
        if (key := (group, ceiling)) in self._heads:
            head = self._heads[key]
            if head is None or not (
                (self._passed and head <= self._passed) or self._pending.gangs[head].demand in self._failed
            ):
                return head
        head = self._heads[key] = self._find_head(group, pool, ceiling)
        return head

    def _find_head(self, group: DemandGroup, pool: str, ceiling: Scenario | None) -> Rank | None:
        cluster, gangs, floor = self._cluster, self._pending.gangs, group.floor
        if ceiling is not None and not self._has_room(group, pool, ceiling):
            return None
        if ceiling is None and pool and not might_fit(cluster, floor, pool, Scenario.NO_PODS):
            return None
        skipped, open_nodes = set[Demand](), None
        for rank in islice(group.ranks, bisect_right(group.ranks, self._passed) if self._passed else 0, None):
            demand = gangs[rank].demand
            if demand in skipped:
                continue
            if demand not in self._failed:
                scenario = Scenario.NO_PODS if ceiling is None else ceiling
                if len(group.demands) == 1:
                    return rank
                if demand.workers and demand.worker.constraints is not floor.worker.constraints:
                    if open_nodes is None:
                        open_nodes = cluster.table.as_set(
                            feasible_nodes(cluster, floor.worker, pool, scenario).rows
                        )
                    suited = open_nodes & cluster.table.sets.allowing(
                        demand.worker, scenario is Scenario.NO_PODS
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

    # After a gang has failed.

    def _reserve(self, gang: Gang, starved: bool, special: bool) -> None:
        worth_waiting = [
            (usage, charge)
            for usage, charge in self._charges
            if (starved or (usage.pool and usage.within_guarantee(charge - usage.backfilled)))
            and self._waiting_helps(gang, usage, charge, special)
        ]
        if starved and not worth_waiting and not special:
            self._hopeless.add(gang.demand)
        short = self._cluster.shortage_of(gang, Scenario.AT_MINIMUM) if worth_waiting else None
        for usage, _ in worth_waiting if starved else ():
            if short:
                self._closed_namespaces.add(gang.key.namespace)
            else:
                self._closed.add(usage.pool)
            self._blockers.append((gang.key, usage.pool))
            self._cluster.pending.note_blocker(gang.key, usage.pool, self.queue)
        for usage, charge in worth_waiting:
            lacks_quota = charge - usage.backfilled > usage.available(Scenario.AT_MINIMUM)
            if not short and (self._cluster.has_time_limits or not lacks_quota):
                self._reservations.append(Reservation(gang, usage.pool, starved, lacks_quota))
                self._allocator.reservations.add(self._reservations[-1])
                return

    def _waiting_helps(self, gang: Gang, usage: QuotaUsage, charge: int, special: bool) -> bool:
        """Whether it fits once today's gangs have ended, beside what other queues use of their guarantees."""
        if charge > usage.available(Scenario.NO_GANGS):
            return False
        if usage.always_borrows(charge):
            theirs = self._allocator.totals(usage.pool).used_guarantees - usage.used_guarantee
            if charge > self._cluster.pools[usage.pool].capacity - theirs:
                return False
        return self._allocator.reservations.would_fit(gang, usage.pool, special)
