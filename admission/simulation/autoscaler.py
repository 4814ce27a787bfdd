"""An autoscaler for the in-memory cluster: it adds the nodes that are asked for, and removes idle ones."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import count

from admission.model.nodes import Node
from admission.planner import queries
from admission.simulation.cluster import InMemoryCluster


class NodeGroup:
    """The nodes of one pool."""

    def __init__(
        self, pool: str, make: Callable[[str], Node], stock: float = math.inf, least: int = 0
    ) -> None:
        """`stock` is the most nodes that the cloud will give."""
        self.pool, self.make, self.stock, self.least = pool, make, stock, least
        self.booting: list[float] = []  # when each was ordered
        self.ordered_at: dict[str, float] = {}  # of those that have joined
        self.idle_since: dict[str, float] = {}
        self.paid: list[tuple[float, float]] = []  # from and until when, for each that has been removed
        self._serial = count()

    def join(self, cluster: InMemoryCluster, ordered_at: float) -> None:
        self.ordered_at[name := f"{self.pool}-{next(self._serial):05}"] = ordered_at
        cluster.put_node(self.make(name))

    def spans(self) -> list[tuple[float, float]]:
        """A node is paid for from when it is ordered."""
        return [*self.paid, *((each, math.inf) for each in (*self.ordered_at.values(), *self.booting))]


class Autoscaler:
    def __init__(self, cluster: InMemoryCluster, startup: float, idle_removal: float) -> None:
        self._cluster, self.startup, self.idle_removal = cluster, startup, idle_removal
        self.groups: dict[str, NodeGroup] = {}
        self._wake_at = math.inf

    def add(self, group: NodeGroup) -> None:
        self.groups[group.pool], self._cluster.autoscale = group, self._act
        for _ in range(group.least):
            group.join(self._cluster, self._cluster.now)

    def _act(self) -> float:
        """Only on requests that are up to date."""
        self._wake_at = math.inf
        if self._cluster.view.changed or (report := queries.scaling(self._cluster.view)) is None:
            return self._wake_at
        wanted = Counter[str]()
        for each in report.wanted:
            wanted[each.request.pool] += each.request.nodes
        for group in self.groups.values():
            self._remove_nodes(group, report.kept)
            self._add_nodes(group, wanted[group.pool])
        return self._wake_at

    def _is_due(self, moment: float) -> bool:
        if moment > self._cluster.now:
            self._wake_at = min(self._wake_at, moment)
        return moment <= self._cluster.now

    def _add_nodes(self, group: NodeGroup, wanted: int) -> None:
        """Nodes that are booting count toward what is wanted, and come even if it no longer is."""
        more = min(wanted, group.stock - len(group.ordered_at)) - len(group.booting)
        group.booting += [self._cluster.now] * int(more)
        while group.booting and self._is_due(group.booting[0] + self.startup):
            group.join(self._cluster, group.booting.pop(0))

    def _remove_nodes(self, group: NodeGroup, kept: set[str]) -> None:
        cluster, known = self._cluster, group.idle_since
        idle = (name for name in queries.idle_nodes(cluster.view, group.pool) if name in group.ordered_at)
        group.idle_since = {name: known.get(name, cluster.now) for name in idle if name not in kept}
        for name, since in list(group.idle_since.items()):
            if len(group.ordered_at) > group.least and self._is_due(since + self.idle_removal):
                group.paid.append((group.ordered_at.pop(name), cluster.now))
                cluster.remove_node(name)
