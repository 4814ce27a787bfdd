"""What each queue may use, and does use, in each pool. Amounts are in the pool's resource."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from admission.model.keys import Key
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Preemptibility, Scenario

# Charges go by tier. In place of the first stands the part of the firm charge that waiting gangs hold.
NOMINATED = 0


def no_charges() -> list[int]:
    return [0] * len(Preemptibility)


class Victims(NamedTuple):
    """The gangs of one account that may be evicted, with their firm charges."""

    gangs: dict[Gang, int]
    by_priority: dict[int, int]  # the sums of those charges
    next_ripe: float  # when one more will have had its `minRuntime`


@dataclass(eq=False)
class QuotaUsage:
    queue: str
    pool: str
    guaranteed: float = 0
    limit: float = math.inf
    weight: float = 1
    charged: list[int] = field(default_factory=no_charges)
    gangs: dict[Key, Gang] = field(default_factory=dict)
    victims: Victims | None = None  # worked out on demand, and forgotten when one of its gangs changes

    # Sums of the charges, kept ready because every pass reads them for every queue.
    firm: int = 0
    spare: int = 0
    _used: list[int] = field(default_factory=no_charges)

    def enter(self, charges: list[int], sign: int) -> None:
        self.charged = [was + sign * change for was, change in zip(self.charged, charges, strict=True)]
        self._used = [0, *accumulate(self.charged[Preemptibility.FIXED :])]
        self.firm, self.spare = self._used[Scenario.SHRUNK], self.charged[Preemptibility.SPARE]
        self.victims = None

    def used(self, scenario: Scenario) -> int:
        return self._used[scenario]

    @property
    def in_use(self) -> int:
        """What people are shown: grants, and pods that have not gone yet."""
        return self.used(Scenario.NOW) - self.charged[NOMINATED]

    def available(self, scenario: Scenario) -> float:
        return self.limit - self._used[scenario]

    def within_guarantee(self, charge: int) -> bool:
        """Whether a gang would run inside the guarantee. The queue's own spare workers would give way."""
        return self.firm + charge <= self.guaranteed

    def share(self, scenario: Scenario) -> float:
        """What it borrows, for its weight."""
        return max(0, self._used[scenario] - self.guaranteed) / self.weight
