"""Indexes of where each pod shape fits. Each catches up with the ledger's journal only when it is asked."""

from collections import Counter
from collections.abc import Iterator, KeysView
from contextlib import contextmanager

from sortedcontainers import SortedList

from admission.model.quantities import ONE
from admission.model.shapes import NOTHING, Shape, Toleration
from admission.planner.state.nodes import Domain, Horizon, Ledger, Site

ANYWHERE = ""  # in place of a pool's name
TOLERATE_ALL = Toleration(operator="Exists")
_ANY_POD = NOTHING.having(requests=(("pods", ONE),), tolerations=(TOLERATE_ALL,))
Entry = tuple[int, str, int, Domain]  # slack, node, how many fit, the node's domain


class Room:
    """The nodes of one pool on which one shape fits, at one horizon."""

    def __init__(
        self, shape: Shape, pool: str, horizon: Horizon, journal: list[str], slack_at: Horizon
    ) -> None:
        self.shape, self.pool, self.horizon = shape, pool, horizon
        self.total = 0
        self.by_domain: Counter[Domain] = Counter()
        self.journal, self.read_to = journal, len(journal)
        self.unread: set[str] = set()  # nodes to look at again, besides those in the journal
        self._entries: dict[str, Entry] = {}
        self._ordered: SortedList[Entry] | None = None  # Most rooms are only ever asked for their total.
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

    def update(self, name: str, site: Site | None) -> None:
        new = None
        if (
            site
            and self.pool in (ANYWHERE, site.pool)
            and (fit := site.capacity_for(self.shape, self.horizon))
        ):
            new = (site.free[self._slack_at].get(site.resource, -1), name, fit, site.domain)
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


class Rooms:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rooms: dict[tuple[Shape, str, Horizon, Horizon], Room] = {}
        self._units: dict[str, Shape] = {}
        self._just_read: list[Room] = []

    def of(self, shape: Shape, pool: str, horizon: Horizon) -> Room:
        return self._current(shape, pool, horizon, horizon)

    def ranking(self, pool: str) -> Room:
        """A pool's nodes by how much of each is free once spare workers have left."""
        return self._current(_ANY_POD, pool, Horizon.EMPTY, Horizon.SHRUNK)

    def free(self, resource: str, pool: str, horizon: Horizon) -> int:
        """How much of a resource is free on the pool's ready, uncordoned nodes."""
        return self.of(self._unit(resource), pool, horizon).total

    def _unit(self, resource: str) -> Shape:
        if resource not in self._units:
            self._units[resource] = NOTHING.having(requests=((resource, 1),), tolerations=(TOLERATE_ALL,))
        return self._units[resource]

    def _current(self, shape: Shape, pool: str, horizon: Horizon, slack_at: Horizon) -> Room:
        ledger, key = self._ledger, (shape, pool, horizon, slack_at)
        room = self._rooms.get(key)
        if room is None:
            journal = ledger.lasting if slack_at <= Horizon.IDLE else ledger.journal
            room = self._rooms[key] = Room(shape, pool, horizon, journal, slack_at)
            room.unread.update(ledger.sites)
            self._just_read.append(room)
        elif room.read_to < len(room.journal):
            room.unread.update(room.journal[room.read_to :])
            room.read_to = len(room.journal)
        if len(room.unread) > 4 and horizon > Horizon.IDLE and pool != ANYWHERE:
            self._pass_over_full_nodes(room)
        if room.unread:
            self._just_read.append(room)
            for name in room.unread:
                room.update(name, ledger.sites.get(name))
            room.unread = set()
        return room

    def _pass_over_full_nodes(self, room: Room) -> None:
        """On a busy cluster, most nodes have none free of what the shape needs first."""
        if room.shape.requests and (unit := self._unit(room.shape.requests[0][0])) is not room.shape:
            open_nodes, doubtful = self.of(unit, room.pool, room.horizon), room.nodes & room.unread
            if len(doubtful) > len(open_nodes):
                room.clear()
                room.unread = set(open_nodes.nodes)
            else:
                room.unread = doubtful | (open_nodes.nodes & room.unread)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """For a search that leaves the ledger as it was. Only the rooms that it asks need to know of it."""
        journal, lasting = self._ledger.journal, self._ledger.lasting
        journal_mark, lasting_mark, first = len(journal), len(lasting), len(self._just_read)
        yield
        for room in self._just_read[first:]:
            mark = journal_mark if room.journal is journal else lasting_mark
            if room.read_to > mark:
                room.unread.update(room.journal[mark : room.read_to])
                room.read_to = mark
        del journal[journal_mark:], lasting[lasting_mark:]

    def tidy(self) -> None:
        """Bounds the journals. An index that has not been asked for half of one is cheaper to make anew."""
        self._just_read = []
        for journal in (self._ledger.journal, self._ledger.lasting):
            if len(journal) > 16 * len(self._ledger.sites) + 1000:
                cut = len(journal) // 2
                del journal[:cut]
                for key, room in list(self._rooms.items()):
                    if room.journal is journal:
                        room.read_to -= cut
                        if room.read_to < 0:
                            del self._rooms[key]
