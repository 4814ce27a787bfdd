"""Indexes of the nodes on which each pod shape fits.

There is one for each shape, pool and scenario that has been asked about. An index is lazy: when it is read,
it looks again at just the nodes that the cache's journal names since its last read. So a pass costs what has
changed, times the shapes that it asks about, and not the size of the cluster.
"""

from collections import Counter
from collections.abc import Iterator, KeysView
from contextlib import contextmanager

from sortedcontainers import SortedList

from admission.model.quantities import ONE
from admission.model.shapes import NOTHING, Shape, Toleration
from admission.planner.state.nodes import Domain, NodeCache, NodeState, Scenario

ANYWHERE = ""  # in place of a pool's name
TOLERATE_ALL = Toleration(operator="Exists")
_ANY_POD = NOTHING.having(requests=(("pods", ONE),), tolerations=(TOLERATE_ALL,))
# A node's slack (how much of its pool's resource is free), its name, how many pods fit, and its domain.
Entry = tuple[int, str, int, Domain]


class FeasibilityIndex:
    """The nodes of one pool on which one shape fits, in one scenario."""

    def __init__(
        self, shape: Shape, pool: str, scenario: Scenario, journal: list[str], slack_at: Scenario
    ) -> None:
        self.shape, self.pool, self.scenario = shape, pool, scenario
        self.total = 0
        self.by_domain: Counter[Domain] = Counter()
        self.journal, self.read_to = journal, len(journal)
        self.unread: set[str] = set()  # nodes to look at again, besides those in the journal
        self._entries: dict[str, Entry] = {}
        self._ordered: SortedList[Entry] | None = None  # Most are only asked for their total.
        self._slack_at = slack_at

    def __len__(self) -> int:
        return len(self._entries)

    def fullest_first(self) -> Iterator[Entry]:
        """Best fit: nodes outside every pool, then those with the least of their pool's resource free."""
        return iter(self._in_order())

    def emptiest_first(self) -> Iterator[Entry]:
        return reversed(self._in_order())

    def _in_order(self) -> "SortedList[Entry]":
        if self._ordered is None:
            self._ordered = SortedList(self._entries.values())
        return self._ordered

    @property
    def nodes(self) -> KeysView[str]:
        return self._entries.keys()

    def clear(self) -> None:
        self.total, self.by_domain, self._entries, self._ordered = 0, Counter(), {}, None

    def entry(self, node: str) -> Entry | None:
        return self._entries.get(node)

    def update(self, name: str, node_state: NodeState | None) -> None:
        new = None
        if (
            node_state
            and self.pool in (ANYWHERE, node_state.pool)
            and (fit := node_state.capacity_for(self.shape, self.scenario))
        ):
            new = (node_state.free[self._slack_at].get(node_state.resource, -1), name, fit, node_state.domain)
        old = self._entries.get(name)
        if old == new:
            return
        if old:
            del self._entries[name]
            self._count(old, -old[2])
        if new:
            self._entries[name] = new
            self._count(new, new[2])

    def _count(self, entry: Entry, fit: int) -> None:
        self.total += fit
        if self._ordered is not None:
            (self._ordered.add if fit > 0 else self._ordered.remove)(entry)
        if domain := entry[3]:
            for depth in range(1, len(domain) + 1):
                self.by_domain[domain[:depth]] += fit


class FeasibilityIndexes:
    def __init__(self, cache: NodeCache) -> None:
        self._cache = cache
        self._indexes: dict[tuple[Shape, str, Scenario, Scenario], FeasibilityIndex] = {}
        self._units: dict[str, Shape] = {}
        self._recently_read: list[FeasibilityIndex] = []

    def of(self, shape: Shape, pool: str, scenario: Scenario) -> FeasibilityIndex:
        return self._current(shape, pool, scenario, scenario)

    def ranking(self, pool: str) -> FeasibilityIndex:
        """A pool's nodes by how much of each is free once spare workers have left."""
        return self._current(_ANY_POD, pool, Scenario.NO_PODS, Scenario.AT_MINIMUM)

    def free(self, resource: str, pool: str, scenario: Scenario) -> int:
        """How much of a resource is free on the pool's ready, uncordoned nodes."""
        return self.of(self._unit(resource), pool, scenario).total

    def _unit(self, resource: str) -> Shape:
        if resource not in self._units:
            self._units[resource] = NOTHING.having(requests=((resource, 1),), tolerations=(TOLERATE_ALL,))
        return self._units[resource]

    def _current(self, shape: Shape, pool: str, scenario: Scenario, slack_at: Scenario) -> FeasibilityIndex:
        cache, key = self._cache, (shape, pool, scenario, slack_at)
        index = self._indexes.get(key)
        if index is None:
            journal = cache.idle_journal if slack_at <= Scenario.NO_GANGS else cache.journal
            index = self._indexes[key] = FeasibilityIndex(shape, pool, scenario, journal, slack_at)
            index.unread.update(cache.nodes)
            self._recently_read.append(index)
        elif index.read_to < len(index.journal):
            index.unread.update(index.journal[index.read_to :])
            index.read_to = len(index.journal)
        if len(index.unread) > 4 and scenario > Scenario.NO_GANGS and pool != ANYWHERE:
            self._pass_over_full_nodes(index)
        if index.unread:
            self._recently_read.append(index)
            for name in index.unread:
                index.update(name, cache.nodes.get(name))
            index.unread = set()
        return index

    def _pass_over_full_nodes(self, index: FeasibilityIndex) -> None:
        """On a busy cluster, most nodes have none of the shape's first resource free, and need no check."""
        if index.shape.requests and (unit := self._unit(index.shape.requests[0][0])) is not index.shape:
            open_nodes, doubtful = self.of(unit, index.pool, index.scenario), index.nodes & index.unread
            if len(doubtful) > len(open_nodes):
                index.clear()
                index.unread = set(open_nodes.nodes)
            else:
                index.unread = doubtful | (open_nodes.nodes & index.unread)

    @contextmanager
    def unjournaled(self) -> Iterator[None]:
        """Around changes that cancel out. Only the indexes that are read meanwhile need to hear of them."""
        journal, idle_journal = self._cache.journal, self._cache.idle_journal
        journal_mark, idle_mark, first = len(journal), len(idle_journal), len(self._recently_read)
        yield
        for index in self._recently_read[first:]:
            mark = journal_mark if index.journal is journal else idle_mark
            if index.read_to > mark:
                index.unread.update(index.journal[mark : index.read_to])
                index.read_to = mark
        del journal[journal_mark:], idle_journal[idle_mark:]

    def trim_journals(self) -> None:
        """An index that has not been read for half of a long journal is cheaper to build anew."""
        self._recently_read = []
        for journal in (self._cache.journal, self._cache.idle_journal):
            if len(journal) > 16 * len(self._cache.nodes) + 1000:
                cut = len(journal) // 2
                del journal[:cut]
                for key, index in list(self._indexes.items()):
                    if index.journal is journal:
                        index.read_to -= cut
                        if index.read_to < 0:
                            del self._indexes[key]
