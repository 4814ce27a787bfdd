"""The sums of the charges of some gangs in one pool. Amounts are in the pool's resource."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from operator import add, sub

from admission.model.recent_use import UseKey
from admission.planner.quota.charges import Charge
from admission.planner.state.nodes import Preemptibility, Scenario


@dataclass(eq=False)
class Account:
    """Of a queue with its descendants, or of one user there."""

    queue: str
    pool: str
    user: str | None = None
    limit: float = math.inf
    nominated: int = 0  # quota held for gangs that await preemption; it is part of `firm`
    backfilled: int = 0  # another part. It must not cost the gang that waits for it its turn.
    _charged: list[int] = field(default_factory=lambda: [0] * len(Preemptibility))

    # Kept ready, because every pass reads them for every queue.
    firm: int = 0  # the use with every elastic job at its minimum
    spare: int = 0
    _used: list[int] = field(default_factory=lambda: [0] * len(Scenario))

    @property
    def key(self) -> UseKey:
        return self.queue, self.pool, self.user

    def used(self, scenario: Scenario) -> int:
        return self._used[scenario]

    @property
    def in_use(self) -> int:
        """Grants, and pods that have not gone yet."""
        return self._used[Scenario.NOW] - self.nominated

    def left(self, scenario: Scenario) -> float:
        """Below this limit alone."""
        return self.limit - self._used[scenario]

    def add(self, charge: Charge, sign: int) -> None:
        self._charged = list(map(add if sign > 0 else sub, self._charged, charge.amounts))
        self._used = list(accumulate(self._charged))
        self.firm, self.spare = self._used[Scenario.AT_MINIMUM], self._charged[Preemptibility.SPARE]
        self.nominated += sign * charge.nominated
        self.backfilled += sign * charge.backfilled
