"""How much of one pool could be had by preemption at all."""

import math
from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

from admission.planner.cycle import Cycle
from admission.planner.quota.evictable import EvictableGangs
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.nodes import Scenario


class ReclaimableTotals:
    """Sums over the pool's queues, shared by all preemptors until the next decision changes them."""

    def __init__(self, cycle: Cycle, pool: str) -> None:
        self.cycle, self.pool, self.as_of = cycle, pool, cycle.moves
        pools, feasibility = cycle.cluster.pools, cycle.cluster.feasibility
        self.free = feasibility.free(pools.resource(pool), pool, Scenario.VACATED) if pool in pools else 0
        self.usages = cycle.cluster.quotas.in_pool(pool)
        self.with_spare = [usage for usage in self.usages if usage.spare]  # the largest share first
        self.with_spare.sort(key=lambda usage: -usage.share(Scenario.VACATED))
        self.spare = sum(usage.spare for usage in self.with_spare)
        cycle.cache.spend(len(self.usages) // 16)
        self._displaceable: dict[float, int] = {}
        # By parent, over its children.
        self._borrowed_spare: dict[QuotaUsage | None, tuple[list[float], list[int]]] = {}
        self._used_guarantees: dict[QuotaUsage | None, float] = {}

    def spare_beside(self, usage: QuotaUsage, starved: bool) -> int:
        """The spare workers' charge in those of its siblings that a borrower may take them from."""
        if (known := self._borrowed_spare.get(usage.parent)) is None:
            siblings = self.cycle.cluster.quotas.siblings(usage)
            borrowing = (each for each in siblings if each.spare and each.borrowed(Scenario.VACATED) > 0)
            by_share = sorted((-each.share(Scenario.VACATED), each.spare) for each in borrowing)
            known = [share for share, _ in by_share], [0, *accumulate(spare for _, spare in by_share)]
            self._borrowed_spare[usage.parent] = known
        shares, sums = known
        if starved:
            return sums[-1] - usage.spare * (usage.borrowed(Scenario.VACATED) > 0)
        return sums[bisect_left(shares, -usage.share(Scenario.VACATED))]

    def displaceable(self, below: float) -> int:
        """At most so much is held by other people's pods of a lower priority."""
        if below not in self._displaceable:
            cluster = self.cycle.cluster
            self._displaceable[below] = cluster.foreign.requests_below(
                below, cluster.pools.resource(self.pool)
            )
        return self._displaceable[below]

    @cached_property
    def borrowers(self) -> list[QuotaUsage]:
        """The queues that are above their guarantee even without their spare workers."""
        return [usage for usage in self.usages if usage.above_guarantee]

    @cached_property
    def _reclaimable(self) -> dict[QuotaUsage | None, int]:
        """For each parent, and the top: what can be evicted from its children by those outside them."""
        sums: dict[QuotaUsage | None, int] = {}
        now, wake_at = self.cycle.now, math.inf
        for leaf in self.borrowers:
            if (evictable := leaf.evictable).unseen or evictable.valid_until <= now:
                self.evictable(leaf)
            elif evictable.valid_until < wake_at:
                wake_at = evictable.valid_until
            sums[leaf.parent] = sums.get(leaf.parent, 0) + evictable.total
        self.cycle.wake(wake_at)
        self.cycle.cache.spend(len(self.borrowers) // 4)
        for parent, amount in list(sums.items()):
            while parent and parent.above_guarantee:
                parent = parent.parent
                sums[parent] = sums.get(parent, 0) + amount
        return sums

    def reclaimable_beside(self, usage: QuotaUsage) -> int:
        """The charge of the gangs that may be evicted from its siblings."""
        own = 0
        if usage.above_guarantee:
            own = self._reclaimable.get(usage, 0) if usage.children else self.evictable(usage).total
        return self._reclaimable.get(usage.parent, 0) - own

    def guaranteed_beside(self, usage: QuotaUsage) -> float:
        """What it can never have: its siblings' use inside their guarantees."""
        if usage.parent not in self._used_guarantees:
            siblings = self.cycle.cluster.quotas.siblings(usage)
            self._used_guarantees[usage.parent] = sum(each.used_guarantee for each in siblings)
        return self._used_guarantees[usage.parent] - usage.used_guarantee

    def evictable(self, usage: QuotaUsage) -> EvictableGangs:
        """A queue's gangs that have had their `minRuntime`. Not Kueue's, nor those that could not restart.

        Also asks for a pass when one more becomes evictable. Failed searches are then worth repeating.
        """
        cycle, evictable = self.cycle, usage.evictable
        if evictable.valid_until <= cycle.now and usage not in cycle.counted_evictable:
            cycle.cluster.preemption_backoff.note_change()
            evictable.expire(cycle.now)
        policy = cycle.cluster.queues.get(usage.queue)
        for gang in evictable.unseen if policy and not (policy.detached or policy.children) else ():
            if policy and gang.admitted and gang.pool == usage.pool and not gang.grant.from_kueue:
                safe_until = max(gang.grant.admitted_at + policy.min_runtime, gang.write.retry_at)
                if safe_until > cycle.now or gang.key in cycle.admitted:
                    evictable.protect(gang, safe_until)
                else:
                    evictable.add(gang, cycle.cluster.quotas.charges(gang.key)[usage.queue, usage.pool].firm)
        evictable.unseen.clear()
        cycle.counted_evictable.add(usage)
        cycle.wake(evictable.valid_until)
        return evictable
