"""The usage of every queue in every pool, and what each gang adds to it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from admission.model.keys import JobKey
from admission.model.policies import QueuePolicy
from admission.model.recent_use import UseKey
from admission.planner.quota.charges import Charge, Charges, QuotaKey
from admission.planner.quota.recent_use import Meters
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.state.pools import Pools
from admission.planner.state.tables import enter


class Quotas:
    """The jobs that still run in a queue that has been given children are a leaf with no guarantee."""

    def __init__(self, meters: Meters) -> None:
        self.meters, self.version = meters, 0
        self._charges: dict[JobKey, tuple[Gang, Charges]] = {}
        self._holders: dict[Gang, tuple[str, str]] = {}  # the queue and user of each that counts as admitted
        self._worths: object = None  # what the quotas were last worked out from
        self._begin({})

    def _begin(self, policies: Mapping[str, QueuePolicy]) -> None:
        self._policies = policies
        self._leaves: dict[QuotaKey, QuotaUsage] = {}
        self._branches: dict[QuotaKey, QuotaUsage] = {}
        self._by_queue: dict[str, list[QuotaUsage]] = {}
        self._by_pool: dict[str, list[QuotaUsage]] = {}
        self._roots: dict[str, list[QuotaUsage]] = {}
        self.above_limits: dict[QuotaUsage, None] = {}  # by itself or by one of its users
        self._admitted: dict[tuple[str, str], dict[Gang, None]] = {}  # where a user's jobs are limited

    def __iter__(self) -> Iterator[QuotaUsage]:
        """The leaves."""
        return iter(self._leaves.values())

    def with_branches(self) -> Iterator[QuotaUsage]:
        yield from self
        yield from self._branches.values()

    def usage(self, queue: str, pool: str) -> QuotaUsage:
        """A job that asks for no pool's resource is counted under the pool "", which has no limit."""
        if (usage := self._leaves.get((queue, pool))) is None:
            policy = self._policies.get(queue)
            above = (queue,) * bool(policy.children) + policy.ancestors if policy else ()
            parent = next(filter(None, (self._branches.get((each, pool)) for each in above)), None)
            usage = self._enter(QuotaUsage(queue, pool), parent)
        return usage

    def _enter(self, usage: QuotaUsage, parent: QuotaUsage | None, leaf: bool = True) -> QuotaUsage:
        usage.attach(parent)
        if parent is None:
            self._roots.setdefault(usage.pool, []).append(usage)
        (self._leaves if leaf else self._branches)[usage.queue, usage.pool] = usage
        if leaf:
            self._by_queue.setdefault(usage.queue, []).append(usage)
            self._by_pool.setdefault(usage.pool, []).append(usage)
        return usage

    def of_queue(self, queue: str) -> Sequence[QuotaUsage]:
        return self._by_queue.get(queue, ())

    def in_pool(self, pool: str) -> Sequence[QuotaUsage]:
        return self._by_pool.get(pool, ())

    def siblings(self, usage: QuotaUsage) -> Sequence[QuotaUsage]:
        """With itself."""
        return usage.parent.children if usage.parent else self._roots.get(usage.pool, ())

    def peek(self, queue: str, pool: str) -> QuotaUsage:
        """As `usage`, for a report: one that does not exist yet is not kept."""
        return self._leaves.get((queue, pool)) or QuotaUsage(queue, pool)

    def subtree(self, queue: str, pool: str) -> QuotaUsage:
        """A queue with its descendants."""
        return self._branches.get((queue, pool)) or self.peek(queue, pool)

    def guaranteed_in(self, pool: str) -> int:
        return int(sum(each.guaranteed for each in self._roots.get(pool, ())))

    def charges(self, key: JobKey) -> Charges:
        return self._charges[key][1] if key in self._charges else {}

    def job_limits(self, queue: str, user: str) -> list[tuple[QueuePolicy, Collection[Gang]]]:
        """The queues whose maxJobsPerUser applies, each with the gangs that count toward it."""
        policy = self._policies.get(queue)
        if not (policy and policy.by_user and user):
            return []
        above = (self._policies[name] for name in (queue, *policy.ancestors))
        limited = (each for each in above if each.max_jobs_per_user < math.inf)
        return [(each, self._admitted.get((each.name, user), ())) for each in limited]

    def job_limit_reached(self, queue: str, user: str) -> QueuePolicy | None:
        for policy, gangs in self.job_limits(queue, user):
            if len(gangs) >= policy.max_jobs_per_user:
                return policy
        return None

    # Changes.

    def put_charges(self, gang: Gang, charges: Charges, awaits: bool, now: float) -> bool:
        """Returns whether they have changed. A gang that `awaits` nodes counts as admitted."""
        self._put_holder(gang, awaits)
        old = self.charges(gang.key)
        if charges == old:
            for key in charges:
                self._leaves[key].enter(gang)
            return False
        for key, charge in old.items():
            self._book_on(self._leaves[key], charge, -1)
            self._leaves[key].leave(gang)
        self._charges.pop(gang.key, None)
        self._book(gang, charges)
        for key, charge in (*old.items(), *charges.items()):
            self._leaves[key].note_holdings(charge.user, now)
        return True

    def _book(self, gang: Gang, charges: Charges) -> None:
        for key, charge in charges.items():
            usage = self.usage(*key)
            self._book_on(usage, charge, +1)
            usage.enter(gang)
        if charges:
            self._charges[gang.key] = gang, charges

    def _book_on(self, leaf: QuotaUsage, charge: Charge, sign: int) -> None:
        leaf.book(charge, sign)
        for usage in leaf.path:
            users = usage.users.values() if usage in self.above_limits else (usage.users.get(charge.user),)
            if any(each and each.left(Scenario.VACATED) < 0 for each in (usage, *users)):
                self.above_limits[usage] = None
            else:
                self.above_limits.pop(usage, None)

    def _put_holder(self, gang: Gang, awaits: bool) -> None:
        """A stored grant counts until the write that ends it is answered."""
        job = gang.job
        stored = job.status.grant and not (gang.gone or job.finished)
        holds = job.user and (gang.admitted or gang.nomination is not None or awaits or stored)
        if (holder := (job.queue, job.user) if holds else None) != self._holders.get(gang):
            if old := self._holders.pop(gang, None):
                self._count_job(gang, old, False)
            if holder:
                self._holders[gang] = holder
                self._count_job(gang, holder, True)

    def _count_job(self, gang: Gang, holder: tuple[str, str], present: bool) -> None:
        for policy, _ in self.job_limits(*holder):
            enter(self._admitted, (policy.name, holder[1]), gang, present)

    def invalidate(self) -> None:
        """A policy has changed, or a pool."""
        self._worths = None

    def refresh(self, policies: Mapping[str, QueuePolicy], pools: Pools, now: float) -> bool:
        """Returns whether all usages have been made anew."""
        worths = [pool.per_node for pool in pools.values()]
        if worths == self._worths and not self.meters.recalled:
            return False
        self._worths, self.version = worths, self.version + 1
        self._begin(dict(policies))
        self._build_trees(pools, now)
        for gang, charges in self._charges.values():
            self._book(gang, charges)
        for gang, holder in self._holders.items():
            self._count_job(gang, holder, True)
        self._resume_meters(now)
        return True

    def _build_trees(self, pools: Pools, now: float) -> None:
        """A queue is in the pools that it or a descendant has quota in, and in those it still uses."""
        policies, promised = self._policies, Counter[QuotaKey]()
        wanted = [(name, each.pool) for name, policy in policies.items() for each in policy.quotas]
        wanted = [key for key in wanted if key[1] in pools]
        wanted += (key for _, charges in self._charges.values() for key in charges if key[0] in policies)
        usages = {
            (name, pool): QuotaUsage(name, pool)
            for queue, pool in dict.fromkeys(wanted)
            for name in (queue, *policies[queue].ancestors)
        }
        top_first = sorted(usages, key=lambda key: len(policies[key[0]].ancestors))
        for name, pool in reversed(top_first):
            usages[name, pool].configure(policies[name], pools.get(pool), promised[name, pool])
            for parent in policies[name].ancestors[:1]:
                promised[parent, pool] += int(usages[name, pool].guaranteed)
        for name, pool in top_first:
            above = policies[name].ancestors
            self._enter(
                usages[name, pool], usages[above[0], pool] if above else None, not policies[name].children
            )
            self._set_up_meters(usages[name, pool], now)

    def _set_up_meters(self, usage: QuotaUsage, now: float) -> None:
        policy = self._policies[usage.queue]
        among_siblings = self._policies[policy.ancestors[0]].half_life if policy.ancestors else None
        if usage.pool:
            own = self.meters.start(usage.key, among_siblings, now) if among_siblings else None
            usage.measure(self.meters, own, None if policy.children else policy.half_life)

    def _resume_meters(self, now: float) -> None:
        """Those that no policy asks for any longer are dropped."""
        meters, kept = self.meters, set[UseKey]()
        for usage in self.with_branches():
            if usage.meter:
                usage.meter.hold(usage.in_use, now)
                kept.add(usage.key)
        present = (account.key for usage in self for account in usage.users.values())
        for key in (*meters, *meters.recalled, *present):
            if key[2] is not None and (leaf := self._leaves.get(key[:2])) and leaf.users_half_life:
                leaf.note_holdings(key[2], now)
                kept.add(key)
        meters.stop_all_but(kept)
