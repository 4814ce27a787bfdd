"""Which queue's turn it is: at each level of the trees, the sibling whose next gang comes first."""

import heapq
import math
from collections.abc import Callable, Mapping
from itertools import zip_longest

from admission.planner.cycle import Cycle
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.parking import Order

WITHIN_GUARANTEE, QUEUE_BELOW_GUARANTEE, BORROWING = range(3)

_Entry = tuple[int, float, float, Rank, tuple[tuple[str, int], ...], str]  # an Order and its queue, flat


def _figures_of(usage: QuotaUsage) -> tuple[float, float, float]:
    """Its unused guarantee and its share, once the backfilled gangs have gone; and what a charge adds."""
    share = usage.share(Scenario.AT_MINIMUM, less=usage.backfilled)
    return usage.unused_guarantee + usage.backfilled, share, usage.share_of_next


def _standing(charge: int, unused: float) -> int:
    """In a queue that is below its guarantee, a gang further back may be within it."""
    return WITHIN_GUARANTEE if charge <= unused else QUEUE_BELOW_GUARANTEE if unused > 0 else BORROWING


def standing_and_share(charges: list[tuple[QuotaUsage, int]]) -> tuple[int, float]:
    """Among a queue's siblings, for a gang with these charges: the best in any of its pools."""
    standing, share = BORROWING, math.inf if charges else 0
    for usage, charge in charges:
        unused, its_share, slope = _figures_of(usage)
        standing, share = min(standing, _standing(charge, unused)), min(share, its_share + slope * charge)
    return standing, share


class QueueOrder:
    """A heap for each parent, so that an admission moves only the queues on its own path."""

    def __init__(self, cycle: Cycle, orders: Mapping[str, Order]) -> None:
        self._cycle, self._policies = cycle, cycle.cluster.queues
        self._top: list[_Entry] = []
        self._heaps: dict[str, list[_Entry]] = {}
        self._figures: dict[tuple[str, str], tuple[float, float, float, bool]] = {}  # of parents, by pool
        self._figures_at = cycle.moves
        for queue, order in orders.items():
            above = self._policies[queue].ancestors
            (self._heaps.setdefault(above[0], []) if above else self._top).append((*order, queue))
        parents = {each for name in self._heaps for each in (name, *self._policies[name].ancestors)}
        for queue in sorted(parents, key=lambda name: (-len(self._policies[name].ancestors), name)):
            heapq.heapify(self._heaps[queue])
            above = self._policies[queue].ancestors
            (self._heaps.setdefault(above[0], []) if above else self._top).append(self._entry_of(queue))
        heapq.heapify(self._top)

    def _first(self) -> str | None:
        queue = self._top[0][-1] if self._top else None
        while queue in self._heaps:
            queue = self._heaps[queue][0][-1]
        return queue

    def next_awake(self, sleeps: Callable[[str], bool]) -> str | None:
        """Ends the turns of the first queues while they sleep. Siblings of one standing go together."""
        while (queue := self._first()) and sleeps(queue):
            if above := self._policies[queue].ancestors:
                heap = self._heaps[above[0]]
                entry = heapq.heappop(heap)
                while heap and heap[0][0] == entry[0] and sleeps(heap[0][-1]):
                    heapq.heappop(heap)
                self._update(above)
            else:
                heapq.heappop(self._top)
        return queue

    def move(self, first: str, order: Order | None) -> None:
        """To the place of its next gang. None ends its turn."""
        above = self._policies[first].ancestors
        heap = self._heaps[above[0]] if above else self._top
        heapq.heapreplace(heap, (*order, first)) if order else heapq.heappop(heap)
        self._update(above)

    def _update(self, ancestors: tuple[str, ...]) -> None:
        """Each is first among its siblings, and its own first child has changed."""
        if self._figures_at != self._cycle.moves:
            self._figures, self._figures_at = {}, self._cycle.moves
        for parent, above in zip_longest(ancestors, ancestors[1:]):
            heap = self._heaps[above] if above else self._top
            heapq.heapreplace(heap, self._entry_of(parent)) if self._heaps[parent] else heapq.heappop(heap)

    def _entry_of(self, parent: str) -> _Entry:
        """It stands as well as its first child does, unless it has promised more than it has."""
        below, _, starved_since, rank, charges, _ = self._heaps[parent][0]
        standing, share = BORROWING, math.inf if charges else 0
        for pool, charge in charges:
            if (figures := self._figures.get((parent, pool))) is None:
                usage = self._cycle.cluster.quotas.subtree(parent, pool)
                figures = self._figures[parent, pool] = (*_figures_of(usage), usage.overpromised)
            unused, its_share, slope, overpromised = figures
            its_share += slope * charge
            standing = min(standing, _standing(charge, unused), BORROWING if overpromised else below)
            share = its_share if its_share < share else share
        return standing, share, starved_since, rank, charges, parent
