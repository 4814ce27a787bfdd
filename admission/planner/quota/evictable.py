"""The gangs of one queue and pool that may be evicted, with their firm charges."""

import math
from array import array
from collections import Counter

from admission.model.time_used import service
from admission.planner.state.gang import Gang


class EvictableGangs:
    def __init__(self) -> None:
        self.gangs: dict[Gang, int] = {}
        self.by_priority: dict[int, int] = {}  # the sums of their charges
        self.total = 0
        self.restartable: dict[Gang, array[float]] = {}  # each with its row for `rank_all`
        self.restartable_by_priority = Counter[int]()
        self.valid_until = math.inf  # when one more will have had its `minRuntime`
        self.unseen: dict[Gang, None] = {}  # whose charges are new or have changed
        self._protected: dict[Gang, float] = {}
        self._priorities: dict[Gang, int] = {}
        self._counts = Counter[int]()

    def note(self, gang: Gang) -> None:
        self.unseen[gang] = None

    def add(self, gang: Gang, charge: int) -> None:
        self.gangs[gang], self._priorities[gang] = charge, gang.priority
        self.by_priority[gang.priority] = self.by_priority.get(gang.priority, 0) + charge
        self._counts[gang.priority] += 1
        self.total += charge
        if gang.job.timing.restartable:
            self.restartable[gang] = array("d", (gang.priority, charge, *service(gang.job, gang.status)))
            self.restartable_by_priority[gang.priority] += charge

    def protect(self, gang: Gang, until: float) -> None:
        self._protected[gang], self.valid_until = until, min(self.valid_until, until)

    def forget(self, gang: Gang) -> None:
        self.unseen.pop(gang, None)
        self._protected.pop(gang, None)
        if gang in self.gangs:
            charge, priority = self.gangs.pop(gang), self._priorities.pop(gang)
            self.total -= charge
            self.by_priority[priority] -= charge
            if self.restartable.pop(gang, None):
                self.restartable_by_priority[priority] -= charge
            self._counts[priority] -= 1
            if not self._counts[priority]:
                del self.by_priority[priority], self.restartable_by_priority[priority]

    def expire(self, now: float) -> None:
        self.unseen.update((gang, None) for gang, until in self._protected.items() if until <= now)
        self._protected = {gang: until for gang, until in self._protected.items() if until > now}
        self.valid_until = min(self._protected.values(), default=math.inf)
