"""What each queue may use, and does use, in each pool. Amounts are in the pool's resource.

Gangs are charged to leaves, and through them to every ancestor. A gang must fit below the limits of all of
these. It is *entitled* at the lowest of them whose guarantee it fits, and at all above: it may then reclaim
from the queues outside that one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.model.keys import JobKey
from admission.model.policies import QueuePolicy
from admission.planner.quota.accounts import Account
from admission.planner.quota.charges import Charge
from admission.planner.quota.evictable import EvictableGangs
from admission.planner.quota.recent_use import Meter, Meters
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.state.pools import Pool
from admission.planner.state.tables import put

Entitlement = list[bool]  # for each queue on a path


class QuotaFigures(NamedTuple):
    """What people are shown."""

    guaranteed: int
    limit: int
    used: int
    borrowed: int


@dataclass(eq=False)
class QuotaUsage(Account):
    """One queue in one pool. Use above the guarantee is borrowed."""

    guaranteed: float = 0
    weight: float = 1
    per_user: float = math.inf
    promised: float = 0  # to its children
    parent: "QuotaUsage | None" = field(default=None, repr=False)
    children: list["QuotaUsage"] = field(default_factory=list, repr=False)
    path: tuple["QuotaUsage", ...] = field(default=(), repr=False)  # itself and its ancestors
    users: dict[str, Account] = field(default_factory=dict)  # where they are limited or metered
    meter: Meter | None = None  # if it and its siblings go by recent use
    users_half_life: float | None = None  # if its users do
    _meters: Meters = field(default_factory=Meters, repr=False)
    _capped: tuple["QuotaUsage", ...] = field(default=(), repr=False)  # those on its path with a `per_user`

    # Only a leaf has gangs.
    gangs: dict[JobKey, Gang] = field(default_factory=dict)  # those that are charged here
    elastic: dict[JobKey, Gang] = field(default_factory=dict)  # those of them that are admitted and elastic
    evictable: EvictableGangs = field(default_factory=EvictableGangs)  # It catches up when it is needed.
    settled_until: float = 0  # Under LeastServed none of its gangs yields before this, unless one changes.
    _priorities: dict[int, int] = field(default_factory=dict)  # how many of its gangs have each

    def __post_init__(self) -> None:
        self.path = (self,)

    # The tree.

    def subtree(self) -> list["QuotaUsage"]:
        """Parents before their children."""
        found = [self]
        for each in found:
            found += each.children
        return found

    def leaves(self) -> list["QuotaUsage"]:
        return [each for each in self.subtree() if not each.children]

    def apart_from(self, other: "QuotaUsage") -> tuple["QuotaUsage", ...]:
        """Its path, up to where that of another leaf joins it."""
        for number, each in enumerate(self.path):
            if each in other.path:
                return self.path[:number]
        return self.path

    # Limits.

    @property
    def limits_users(self) -> bool:
        return bool(self._capped)

    def of_user(self, user: str) -> Account:
        return self.users.get(user) or Account(self.queue, self.pool, user, self.per_user)

    def user_limits(self, user: str) -> list[Account]:
        """None apply to the jobs whose user is not known."""
        return [each.of_user(user) for each in self._capped] if user else []

    def limits(self, user: str = "") -> list[Account]:
        """All that bound a user's gang here."""
        return [each for each in self.path if each.limit < math.inf] + self.user_limits(user)

    def available(self, scenario: Scenario, user: str = "") -> float:
        """What is left below all limits."""
        if len(self.path) == 1 and not self._capped:
            return self.limit - self._used[scenario]
        return min([each.left(scenario) for each in self.limits(user)], default=math.inf)

    def available_to(self, user: str, scenario: Scenario) -> float:
        """Below the user's own limits."""
        return min([each.left(scenario) for each in self.user_limits(user)], default=math.inf)

    def excess(self, charge: int, user: str, taken: Mapping[Account, int] = {}) -> dict[Account, float]:
        """The limits that a charge would exceed, on top of what is `taken`, and by how much."""
        over = ((e, charge + taken.get(e, 0) - e.left(Scenario.VACATED)) for e in self.limits(user))
        return {account: amount for account, amount in over if amount > 0}

    # Guarantees.

    @property
    def unused_guarantee(self) -> float:
        """Negative for a queue that borrows. Spare workers do not count: they give way to its own gangs."""
        return self.guaranteed - self.firm

    @property
    def above_guarantee(self) -> bool:
        return self.firm > self.guaranteed

    @property
    def overpromised(self) -> bool:
        """Then its children's guarantees hold only against each other."""
        return self.promised > self.guaranteed

    @property
    def used_guarantee(self) -> float:
        """What nobody outside it can have."""
        if not self.children:
            return min(self.firm, self.guaranteed)
        used: dict[QuotaUsage, float] = {}
        for each in reversed(self.subtree()):
            used[each] = max(min(each.firm, each.guaranteed), sum(map(used.pop, each.children)))
        return used[self]

    def entitlement(self, charge: int) -> Entitlement:
        """Of one more gang."""
        levels, entitled = [], False
        for each in self.path:
            entitled = charge <= each.guaranteed - each.firm or (entitled and not each.overpromised)
            levels.append(entitled)
        return levels

    def within_guarantee(self, charge: int, owed: Mapping["QuotaUsage", int] = {}) -> bool:
        """Whether one more gang would run without borrowing, at some level. Others are `owed` so much."""
        if len(self.path) == 1:
            return charge <= self.guaranteed - self.firm
        return any(charge + owed.get(each, 0) <= each.unused_guarantee for each in self.path)

    def guarantor(self, charge: int) -> str:
        """The queue whose guarantee a gang reclaims."""
        return next((each for each in self.path if charge <= each.unused_guarantee), self).queue

    @property
    def most_owed(self) -> float:
        """The largest gang that would be inside a guarantee, once the backfilled ones have gone."""
        return max([each.guaranteed - each.firm + each.backfilled for each in self.path])

    def exceeds_guarantee(self, charge: int) -> bool:
        return charge > self.guaranteed

    def always_borrows(self, charge: int) -> bool:
        """Whether a gang would borrow at every level even if it were the only one."""
        return all(each.exceeds_guarantee(charge) for each in self.path)

    def borrowed(self, scenario: Scenario) -> float:
        """Negative below the guarantee."""
        return self._used[scenario] - self.guaranteed

    def lends_to(self, other: "QuotaUsage") -> bool:
        """Whether its gangs borrow at every level that another leaf does not share."""
        for each in self.path:
            if each in other.path or each.firm <= each.guaranteed:
                return each in other.path
        return True

    # Shares.

    def load(self, scenario: Scenario) -> float:
        """What it is compared to its siblings by: what it borrows, or under fair share its load."""
        return self._used[scenario] + (self.meter.past if self.meter else -self.guaranteed)

    def load_of(self, user: str, scenario: Scenario) -> float:
        """Zero for all, unless its users go by fair share."""
        if not self.users_half_life:
            return 0.0
        meter, account = self._meters.get((self.queue, self.pool, user)), self.users.get(user)
        return (meter.past if meter else 0.0) + (account.used(scenario) if account else 0)

    def weighted(self, amount: float) -> float:
        return amount / self.weight

    def share(self, scenario: Scenario, less: int = 0) -> float:
        """Its load, for its weight. The sibling with the lowest share borrows next."""
        return max(0, self.load(scenario) - less) / self.weight

    @property
    def share_of_next(self) -> float:
        """Fair share counts half of the next gang. Otherwise low weights would be rounded up every time."""
        return 0.5 / self.weight if self.meter else 0.0

    def figures(self, capacity: int) -> QuotaFigures:
        limit = capacity if self.limit == math.inf else int(self.limit)
        guaranteed = int(self.guaranteed)
        return QuotaFigures(guaranteed, limit, self.in_use, max(0, self.in_use - guaranteed))

    def has_gang_below(self, priority: int) -> bool:
        return any(each < priority for each in self._priorities)

    def settle(self, until: float) -> None:
        self.settled_until = until

    # For Quotas.

    def configure(self, policy: QueuePolicy, pool: Pool | None, promised: float) -> None:
        """A parent that states no guarantee has those of its children, up to its limit."""
        self.weight, self.promised, self.guaranteed = policy.weight, promised, promised
        for quota in policy.quotas:
            if pool and quota.pool == self.pool:
                self.limit, self.per_user = pool.worth(quota.limit), pool.worth(quota.per_user)
                self.guaranteed = pool.worth(quota.guaranteed, min(promised, self.limit))

    def attach(self, parent: "QuotaUsage | None") -> None:
        if parent:
            parent.children.append(self)
            self.parent, self.path = parent, (self, *parent.path)
        self._capped = tuple(each for each in self.path if each.per_user < math.inf)

    def measure(self, meters: Meters, own: Meter | None, users_half_life: float | None) -> None:
        self._meters, self.meter, self.users_half_life = meters, own, users_half_life

    def leave(self, gang: Gang) -> None:
        self.settled_until = 0
        self.gangs.pop(gang.key, None)
        self.elastic.pop(gang.key, None)
        self.evictable.forget(gang)

    def enter(self, gang: Gang) -> None:
        self.leave(gang)
        self.gangs[gang.key] = gang
        self.evictable.note(gang)
        if gang.admitted and gang.job.elastic:
            self.elastic[gang.key] = gang

    def book(self, charge: Charge, sign: int) -> None:
        put(self._priorities, charge.priority, self._priorities.get(charge.priority, 0) + sign or None)
        for each in self.path:
            each.add(charge, sign)
            if each.users_half_life or (charge.user and each.per_user < math.inf):
                account = each.users[charge.user] = each.of_user(charge.user)
                account.add(charge, sign)
                if not account.used(Scenario.NOW):
                    del each.users[charge.user]

    def note_holdings(self, user: str, now: float) -> None:
        """After `book`."""
        for each in self.path:
            if each.meter:
                each.meter.hold(each.in_use, now)
        if self.users_half_life:
            meter = self._meters.start((self.queue, self.pool, user), self.users_half_life, now)
            meter.hold(self.of_user(user).in_use, now)
