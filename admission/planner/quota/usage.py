"""What each queue may use, and does use, in each pool. Amounts are in the pool's resource."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import add, sub
from typing import NamedTuple

from admission.model.keys import JobKey
from admission.model.policies import QueuePolicy
from admission.planner.quota.charges import Charge, Charges, QuotaKey
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Preemptibility, Scenario
from admission.planner.state.pools import Pools
from admission.planner.state.tables import put


class EvictableGangs:
    """The gangs of one queue and pool that may be evicted, with their firm charges."""

    def __init__(self) -> None:
        self.gangs: dict[Gang, int] = {}
        self.by_priority: dict[int, int] = {}  # the sums of those charges
        self.valid_until = math.inf  # when one more will have had its `minRuntime`
        self.unseen: dict[Gang, None] = {}  # whose charges are new or have changed
        self._protected: dict[Gang, float] = {}
        self._priorities: dict[Gang, int] = {}
        self._counts = Counter[int]()

    def add(self, gang: Gang, charge: int) -> None:
        self.gangs[gang], self._priorities[gang] = charge, gang.priority
        self.by_priority[gang.priority] = self.by_priority.get(gang.priority, 0) + charge
        self._counts[gang.priority] += 1

    def protect(self, gang: Gang, until: float) -> None:
        self._protected[gang], self.valid_until = until, min(self.valid_until, until)

    def forget(self, gang: Gang) -> None:
        self.unseen.pop(gang, None)
        self._protected.pop(gang, None)
        if gang in self.gangs:
            priority = self._priorities.pop(gang)
            self.by_priority[priority] -= self.gangs.pop(gang)
            self._counts[priority] -= 1
            if not self._counts[priority]:
                del self.by_priority[priority]

    def expire(self, now: float) -> None:
        self.unseen.update((gang, None) for gang, until in self._protected.items() if until <= now)
        self._protected = {gang: until for gang, until in self._protected.items() if until > now}
        self.valid_until = min(self._protected.values(), default=math.inf)


class QuotaFigures(NamedTuple):
    """What people are shown."""

    guaranteed: int
    limit: int
    used: int
    borrowed: int


@dataclass(eq=False)
class QuotaUsage:
    """One queue in one pool. Use above the guarantee is borrowed."""

    queue: str
    pool: str
    guaranteed: float = 0
    limit: float = math.inf
    weight: float = 1
    gangs: dict[JobKey, Gang] = field(default_factory=dict)  # those that are charged here
    elastic: dict[JobKey, Gang] = field(default_factory=dict)  # those of them that are admitted and elastic
    nominated: int = 0  # quota held for gangs that await preemption; it is part of `firm`
    backfilled: int = 0  # another part. It must not cost the gang that waits for it its turn.
    evictable: EvictableGangs = field(default_factory=EvictableGangs)  # It catches up when it is needed.
    settled_until: float = 0  # Under LeastServed none of its gangs yields before this, unless one changes.
    _priorities: dict[int, int] = field(default_factory=dict)  # how many of its gangs have each
    _charged: list[int] = field(default_factory=lambda: [0] * len(Preemptibility))

    # Sums of the charges, kept ready because every pass reads them for every queue.
    firm: int = 0  # the use with every elastic job at its minimum
    spare: int = 0
    _used: list[int] = field(default_factory=lambda: [0] * len(Scenario))

    def used(self, scenario: Scenario) -> int:
        return self._used[scenario]

    @property
    def in_use(self) -> int:
        """Grants, and pods that have not gone yet."""
        return self._used[Scenario.NOW] - self.nominated

    def available(self, scenario: Scenario) -> float:
        """What is left below the limit."""
        return self.limit - self._used[scenario]

    @property
    def unused_guarantee(self) -> float:
        """Negative for a queue that borrows. Spare workers do not count: they give way to its own gangs."""
        return self.guaranteed - self.firm

    @property
    def above_guarantee(self) -> bool:
        return self.firm > self.guaranteed

    @property
    def used_guarantee(self) -> float:
        return min(self.firm, self.guaranteed)

    def within_guarantee(self, charge: int) -> bool:
        """Whether one more gang would run without borrowing."""
        return charge <= self.unused_guarantee

    def always_borrows(self, charge: int) -> bool:
        """Whether a gang would borrow even if it were the queue's only one."""
        return charge > self.guaranteed

    def borrowed(self, scenario: Scenario) -> float:
        """Negative below the guarantee."""
        return self._used[scenario] - self.guaranteed

    def weighted(self, amount: float) -> float:
        return amount / self.weight

    def share(self, scenario: Scenario, less: int = 0) -> float:
        """What it borrows, for its weight. The queue with the lowest share borrows next."""
        return max(0, self._used[scenario] - less - self.guaranteed) / self.weight

    def figures(self, capacity: int) -> QuotaFigures:
        limit = capacity if self.limit == math.inf else int(self.limit)
        guaranteed = int(self.guaranteed)
        return QuotaFigures(guaranteed, limit, self.in_use, max(0, self.in_use - guaranteed))

    def has_gang_below(self, priority: int) -> bool:
        return any(each < priority for each in self._priorities)

    def settle(self, until: float) -> None:
        self.settled_until = until

    def _leave(self, gang: Gang) -> None:
        self.settled_until = 0
        self.gangs.pop(gang.key, None)
        self.elastic.pop(gang.key, None)
        self.evictable.forget(gang)

    def _enter(self, gang: Gang) -> None:
        self._leave(gang)
        self.gangs[gang.key], self.evictable.unseen[gang] = gang, None
        if gang.admitted and gang.job.elastic:
            self.elastic[gang.key] = gang

    def _add(self, charge: Charge, sign: int) -> None:
        self._charged = list(map(add if sign > 0 else sub, self._charged, charge.amounts))
        self._used = list(accumulate(self._charged))
        self.firm, self.spare = self._used[Scenario.AT_MINIMUM], self._charged[Preemptibility.SPARE]
        self.nominated += sign * charge.nominated
        self.backfilled += sign * charge.backfilled
        put(self._priorities, charge.priority, self._priorities.get(charge.priority, 0) + sign or None)


class Quotas:
    """The usage of every queue in every pool, and what each gang adds to it."""

    def __init__(self) -> None:
        self._usages: dict[QuotaKey, QuotaUsage] = {}
        self._by_queue: dict[str, list[QuotaUsage]] = {}
        self._by_pool: dict[str, list[QuotaUsage]] = {}
        self._charges: dict[JobKey, Charges] = {}
        self._outdated = True

    def __iter__(self) -> Iterator[QuotaUsage]:
        return iter(self._usages.values())

    def usage(self, queue: str, pool: str) -> QuotaUsage:
        """A job that asks for no pool's resource is counted under the pool "", which has no limit."""
        if (usage := self._usages.get((queue, pool))) is None:
            usage = self._enter(QuotaUsage(queue, pool))
        return usage

    def _enter(self, usage: QuotaUsage) -> QuotaUsage:
        self._usages[usage.queue, usage.pool] = usage
        self._by_queue.setdefault(usage.queue, []).append(usage)
        self._by_pool.setdefault(usage.pool, []).append(usage)
        return usage

    def of_queue(self, queue: str) -> Sequence[QuotaUsage]:
        return self._by_queue.get(queue, ())

    def in_pool(self, pool: str) -> Sequence[QuotaUsage]:
        return self._by_pool.get(pool, ())

    def peek(self, queue: str, pool: str) -> QuotaUsage:
        """As `usage`, for a report: one that does not exist yet is not kept."""
        return self._usages.get((queue, pool)) or QuotaUsage(queue, pool)

    def charges(self, key: JobKey) -> Charges:
        return self._charges.get(key, {})

    def put_charges(self, gang: Gang, charges: Charges) -> bool:
        """Returns whether they have changed."""
        if charges == self.charges(gang.key):
            for key in charges:
                self._usages[key]._enter(gang)
            return False
        for key, charge in self._charges.pop(gang.key, {}).items():
            usage = self._usages[key]
            usage._add(charge, -1)
            usage._leave(gang)
        for key, charge in charges.items():
            usage = self.usage(*key)
            usage._add(charge, +1)
            usage._enter(gang)
        if charges:
            self._charges[gang.key] = charges
        return True

    def invalidate(self) -> None:
        """A policy has changed, or a pool, and with it what a quota in nodes is worth."""
        self._outdated = True

    def refresh(self, policies: Iterable[QueuePolicy], pools: Pools) -> None:
        if not self._outdated:
            return
        in_use = [usage for usage in self if usage.gangs]
        self._usages, self._by_queue, self._by_pool = {}, {}, {}
        for usage in map(self._enter, in_use):
            usage.guaranteed, usage.limit, usage.evictable = 0, math.inf, EvictableGangs()
            usage.evictable.unseen.update(dict.fromkeys(usage.gangs.values()))
        for policy in policies:
            for quota in policy.quotas:
                if pool := pools.get(quota.pool):
                    usage = self.usage(policy.name, quota.pool)
                    usage.guaranteed, usage.limit = pool.worth(quota.guaranteed, 0), pool.worth(quota.limit)
                    usage.weight = policy.weight
        self._outdated = False


def guaranteed_in(pool: str, policies: Iterable[QueuePolicy], pools: Pools) -> int:
    """The sum of all queues' guarantees."""
    quotas = (quota for policy in policies for quota in policy.quotas if quota.pool == pool)
    return int(sum(pools[pool].worth(quota.guaranteed, 0) for quota in quotas))
