"""The maintenance windows that have not ended.

A node shows when its next window starts, and a pod's shape which is the last start that it may run past.
So a window rules nodes out as a taint does, in every search and every diagnosis.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable

from admission.model.nodes import Node
from admission.model.policies import CapacityPool, MaintenanceWindow
from admission.model.selectors import matches


class Maintenance:
    def __init__(self) -> None:
        self.windows: dict[str, list[MaintenanceWindow]] = {}  # by pool, the earliest first
        self.next_change = math.inf
        self._starts: list[float] = []  # of those that have not begun
        self._now = 0.0

    def put_pools(self, pools: Iterable[CapacityPool]) -> None:
        windows = {pool.name: sorted(pool.maintenance) for pool in pools if pool.maintenance}
        if windows or self.windows:
            self.windows, self.next_change = windows, 0.0

    def advance(self, now: float) -> bool:
        """Returns whether a window has begun, ended or been edited."""
        if now < self.next_change:
            return False
        left = ((pool, [each for each in own if each.end > now]) for pool, own in self.windows.items())
        self.windows, self._now = {pool: own for pool, own in left if own}, now
        windows = [each for own in self.windows.values() for each in own]
        self._starts = sorted(each.start for each in windows if each.start > now)
        self.next_change = min((*self._starts, *(each.end for each in windows)), default=math.inf)
        return True

    def closes_at(self, node: Node, pool: str) -> float:
        starts = (each.start for each in self.windows.get(pool, ()) if matches(each.selector, node.labels))
        start = next(starts, math.inf)
        return start if start > self._now else 0.0

    def starts_around(self, moment: float) -> tuple[float, float]:
        """The last start before a moment, or 0; and the next, or infinity."""
        index = bisect_left(self._starts, moment)
        return self._starts[index - 1] if index else 0.0, min(self._starts[index:], default=math.inf)
