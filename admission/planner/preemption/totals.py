"""How much of one pool could be had by preemption at all."""

from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

from admission.planner.cycle import Cycle
from admission.planner.quota.usage import EvictableGangs, QuotaUsage
from admission.planner.state.nodes import Scenario


class ReclaimableTotals:
    """Sums over the pool's queues, shared by all preemptors until the next decision changes them."""

    def __init__(self, cycle: Cycle, pool: str) -> None:
        self.cycle, self.pool, self.as_of = cycle, pool, cycle.moves
        pools, feasibility = cycle.cluster.pools, cycle.cluster.feasibility
        self.free = feasibility.free(pools.resource(pool), pool, Scenario.VACATED) if pool in pools else 0
        self.usages = cycle.cluster.quotas.in_pool(pool)
        # The queues that have spare workers, with their shares, the largest share first.
        self.with_spare = [(usage, usage.share(Scenario.VACATED)) for usage in self.usages if usage.spare]
        self.with_spare.sort(key=lambda each: -each[1])
        self._spare_of_first = [0, *accumulate(usage.spare for usage, _ in self.with_spare)]
        self._displaceable: dict[float, int] = {}
        self.spare = self._spare_of_first[-1]

    def spare_above(self, share: float) -> int:
        """The spare workers' charge in the queues whose share is larger than this."""
        return self._spare_of_first[bisect_left(self.with_spare, -share, key=lambda each: -each[1])]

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
    def reclaimable(self) -> int:
        """The charge of the borrowers' gangs that may be evicted."""
        return sum(sum(self.evictable(usage).by_priority.values()) for usage in self.borrowers)

    @cached_property
    def used_guarantees(self) -> float:
        """What no preemptor can have: all queues' use inside their guarantees."""
        return sum(usage.used_guarantee for usage in self.usages)

    def evictable(self, usage: QuotaUsage) -> EvictableGangs:
        """A queue's gangs that have had their `minRuntime`. None of Kueue's, or of a deleted queue.

        Also asks for a pass when one more becomes evictable. Failed searches are then worth repeating.
        """
        cycle, evictable = self.cycle, usage.evictable
        if evictable.valid_until <= cycle.now and usage not in cycle.counted_evictable:
            cycle.cluster.preemption_backoff.note_change()
            evictable.expire(cycle.now)
        policy = cycle.cluster.queues.get(usage.queue)
        for gang in evictable.unseen:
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
