"""Pods that belong to no managed job, and DRA devices that no pod holds."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from admission.model.keys import Key
from admission.model.pods import Pod
from admission.model.quantities import Amounts
from admission.model.shapes import NOBODY
from admission.planner.state.cache import NodeCache
from admission.planner.state.gang import STUCK_AFTER
from admission.planner.state.nodes import Assignment, Preemptibility
from admission.planner.state.pod_index import Groups
from admission.planner.state.tables import enter, put


@dataclass
class UnschedulablePod:
    """Somebody else's pod that the scheduler cannot place."""

    pod: Pod
    fits_since: float | None = None  # since when there seems to have been room for it

    def note_room(self, now: float) -> float:
        if self.fits_since is None:
            self.fits_since = now
        return self.fits_since

    def note_no_room(self) -> None:
        self.fits_since = None


class ForeignPods:
    def __init__(self) -> None:
        self.unschedulable: dict[Key, UnschedulablePod] = {}
        self._assignments: dict[Key, Assignment] = {}
        self._stuck_at: dict[Key, float] = {}  # of those that are terminating
        self._by_priority: Groups[int] = {}  # those on a node
        self._requests: dict[int, Counter[str]] = {}  # the sums of those
        self._devices: dict[str, list[Assignment]] = {}  # by node

    def assignments(self) -> Iterable[Assignment]:
        return (*self._assignments.values(), *(each for held in self._devices.values() for each in held))

    def put_unschedulable(self, key: Key, pod: Pod | None) -> bool:
        """Returns whether anything changed."""
        waiting = pod if pod and not pod.node and pod.live and pod.unschedulable_since is not None else None
        known = self.unschedulable.get(key)
        if (known.pod if known else None) == waiting:
            return False
        return put(self.unschedulable, key, UnschedulablePod(waiting) if waiting else None)

    def put_assignment(self, cache: NodeCache, key: Key, pod: Pod | None) -> bool:
        """Returns whether anything changed. A terminating pod is counted on to go, until it is overdue."""
        old, info = self._assignments.get(key), pod.info_with_devices if pod else None
        stuck_at = pod.deadline + STUCK_AFTER if pod and pod.deadline is not None else None
        moved = (old and (old.node, old.info)) != (pod and (pod.node or "", info))
        if not put(self._stuck_at, key, stuck_at) and not moved:
            return False
        new = None
        if pod and info:
            leaving = Preemptibility.LEAVING if pod.terminating else Preemptibility.FIXED
            new = Assignment(pod.node or "", info, leaving, foreign=pod.name)
        for sign, each in ((-1, old), (+1, new)):
            if each:
                (cache.add if sign > 0 else cache.remove)([each])
                self._count(each, sign)
        return put(self._assignments, key, new)

    def _count(self, assignment: Assignment, sign: int) -> None:
        if assignment.node:
            enter(self._by_priority, priority := assignment.info.priority, assignment, sign > 0)
            sums = self._requests.setdefault(priority, Counter())
            for resource, amount in assignment.info.shape.requests:
                sums[resource] += sign * amount
            if priority not in self._by_priority:
                del self._requests[priority]

    def put_devices(self, cache: NodeCache, node: str, staying: Amounts, leaving: Amounts) -> None:
        held = ((staying, Preemptibility.FIXED), (leaving, Preemptibility.LEAVING))
        cache.remove(self._devices.get(node, ()))
        new = [Assignment(node, NOBODY.plus(amounts), how) for amounts, how in held if amounts]
        cache.add(new)
        put(self._devices, node, new or None)

    def expire(self, cache: NodeCache, now: float) -> list[str]:
        """Stops counting on overdue pods to go. Returns their nodes."""
        overdue = [self._assignments[key] for key, moment in self._stuck_at.items() if moment <= now]
        overdue = [each for each in overdue if each.preemptibility is Preemptibility.LEAVING]
        for assignment in overdue:
            cache.set_preemptibility(assignment, Preemptibility.FIXED)
        return [each.node for each in overdue]

    def next_expiry(self, now: float) -> float:
        return min((moment for moment in self._stuck_at.values() if moment > now), default=math.inf)

    # What the scheduler would preempt.

    def any_below(self, priority: float) -> bool:
        return bool(self._by_priority) and min(self._by_priority) < priority

    def requests_below(self, priority: float, resource: str) -> int:
        return sum(sums[resource] for each, sums in self._requests.items() if each < priority)

    def below(self, priority: float, levels: Callable[[int], bool] = lambda _: True) -> Iterator[Assignment]:
        """The lowest priority first. Pods that are leaving anyway are left out."""
        for level in sorted(each for each in self._by_priority if each < priority and levels(each)):
            yield from (
                each for each in self._by_priority[level] if each.preemptibility is Preemptibility.FIXED
            )
