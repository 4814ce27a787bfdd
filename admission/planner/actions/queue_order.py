"""Which queue's turn it is: at each level of the trees, the sibling whose next gang comes first."""

import heapq
import math
from collections.abc import Iterable

from admission.planner.cluster_state import ClusterState
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.parking import Order

WITHIN_GUARANTEE, QUEUE_BELOW_GUARANTEE, BORROWING = range(3)
_TOP = ""

_Entry = tuple[int, float, float, Rank, tuple[tuple[str, int], ...], str]  # an Order and its queue, flat


def standing_and_share(charges: Iterable[tuple[QuotaUsage, int]]) -> tuple[int, float]:
    """Among a queue's siblings, for a gang with these charges: the best in any of its pools."""
    standing, share = BORROWING, math.inf
    for usage, charge in charges:
        unused = usage.unused_guarantee + usage.backfilled
        if charge <= unused:
            standing = WITHIN_GUARANTEE
        elif unused > 0:  # A gang further back may be within it.
            standing = min(standing, QUEUE_BELOW_GUARANTEE)
        share = min(share, usage.share(Scenario.AT_MINIMUM, less=usage.backfilled))
    return standing, share if share < math.inf else 0


class QueueOrder:
    """A heap for each parent, so that an admission moves only the queues on its own path."""

    def __init__(self, cluster: ClusterState, orders: Iterable[tuple[Order, str]]) -> None:
        self._cluster = cluster
        self._heaps: dict[str, list[_Entry]] = {_TOP: []}
        depths: dict[str, int] = {}
        for order, queue in orders:
            above = cluster.queues[queue].ancestors
            self._heaps.setdefault(above[0] if above else _TOP, []).append((*order, queue))
            if above and above[0] not in depths:
                depths |= {name: len(above) - steps for steps, name in enumerate(above)}
        for queue in sorted(depths, key=depths.__getitem__, reverse=True):
            heapq.heapify(self._heaps[queue])
            above = cluster.queues[queue].ancestors
            self._heaps.setdefault(above[0] if above else _TOP, []).append(self._entry_of(queue))
        heapq.heapify(self._heaps[_TOP])

    def __bool__(self) -> bool:
        return bool(self._heaps[_TOP])

    @property
    def first(self) -> str:
        queue = _TOP
        while queue in self._heaps:
            queue = self._heaps[queue][0][-1]
        return queue

    def move_first(self, order: Order | None) -> None:
        """To the place of its next gang. None ends its turn."""
        queue = self.first
        entry = (*order, queue) if order else None
        for parent in (*self._cluster.queues[queue].ancestors, _TOP):
            heap = self._heaps[parent]
            heapq.heapreplace(heap, entry) if entry else heapq.heappop(heap)
            entry = self._entry_of(parent) if heap and parent else None

    def _entry_of(self, parent: str) -> _Entry:
        """It stands as well as its first child does, unless it has promised more than it has."""
        below, _, starved_since, rank, charges, _ = self._heaps[parent][0]
        usages = [(self._cluster.quotas.subtree(parent, pool), charge) for pool, charge in charges]
        standing, share = standing_and_share(usages)
        if not any(usage.overpromised for usage, _ in usages):
            standing = min(standing, below)
        return standing, share, starved_since, rank, charges, parent
