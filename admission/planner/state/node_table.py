"""The node cache as arrays with a row for each node, so that a question about all nodes takes microseconds.

A column is made when it is first asked for, and catches up with the nodes that changed whenever it is read.
Nothing is kept for a pod shape beyond a few bounded memos, so many different jobs cost no more memory than
one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from admission.model.nodes import Node
from admission.model.shapes import Shape
from admission.planner.state.cache import NodeCache
from admission.planner.state.node_sets import NodeSets
from admission.planner.state.nodes import NodeState, Scenario
from admission.planner.state.tables import Memo

ANYWHERE = ""  # in place of a pool's name
HUGE = 2**62  # Larger amounts count as this much, so that they fit a column.
_OWN = ""  # in place of a resource: the one that each node's pool counts
_VACANT = NodeState()

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]


class Domains(NamedTuple):
    """The nodes, grouped by their values for some labels. Numbers follow the order of the values."""

    of_row: Numbers
    number: int
    labelled: Mask  # by row: whether it has the last of those labels


def _amounts(free: list[dict[str, int]], states: list[NodeState], resource: str) -> list[int]:
    if resource:
        amounts = [each.get(resource, 0) for each in free]
    else:
        amounts = [each.get(state.resource, -1) for each, state in zip(free, states, strict=True)]
    if amounts and not -HUGE < min(amounts) <= max(amounts) < HUGE:
        return [max(-HUGE, min(HUGE, each)) for each in amounts]
    return amounts


class NodeTable:
    def __init__(self, cache: NodeCache) -> None:
        self._cache, self._sets = cache, NodeSets()
        self.names: list[str] = []  # by row; empty for a row that is not in use
        self.rows: dict[str, int] = {}
        self._states: list[NodeState] = []
        self._entered: dict[int, tuple[Node, str]] = {}
        self._unused: list[int] = []
        self._offered: dict[str, int] = {}  # by how many nodes each resource is
        self._columns: list[dict[str, Numbers]] = [{} for _ in Scenario]
        self._outdated: list[set[str]] = [set() for _ in Scenario]
        self._versions = [0] * len(Scenario)
        self.nodes_version = 0
        self._by_name: Numbers | None = None
        self._masks = Memo[object, Mask](512)
        self._domains = Memo[tuple[str, ...], Domains](64)

    # Catching up.

    def _catch_up(self) -> None:
        replaced, recounted = self._cache.take_changes()
        if replaced:
            size = len(self.names)
            for name in sorted(replaced):
                self._replace(name)
            self.nodes_version += 1
            self._masks.clear()
            self._domains.clear()
            self._versions = [each + 1 for each in self._versions]
            if len(self.names) != size or len(replaced) > size // 8:
                self._columns = [{} for _ in Scenario]
        for outdated, columns in zip(self._outdated, self._columns, strict=True):
            if columns:
                outdated |= recounted
                outdated |= replaced

    def _replace(self, name: str) -> None:
        state, row = self._cache.node_state(name), self.rows.get(name)
        if row is not None:
            self._flip(row, *self._entered.pop(row), -1)
        if state.node is None:
            if row is not None:
                del self.rows[name]
                self.names[row], self._states[row], self._by_name = "", _VACANT, None
                self._unused.append(row)
            return
        if row is None:
            if not self._unused:
                self._unused.append(len(self.names))
                self.names.append("")
                self._states.append(_VACANT)
            row = self.rows[name] = self._unused.pop()
            self.names[row], self._by_name = name, None
        self._states[row], self._entered[row] = state, (state.node, state.pool)
        self._flip(row, state.node, state.pool, +1)

    def _flip(self, row: int, node: Node, pool: str, sign: int) -> None:
        self._sets.flip(row, node, pool)
        for resource in node.allocatable:
            self._offered[resource] = self._offered.get(resource, 0) + sign

    def refresh(self) -> "NodeTable":
        """Call before reading `names`, `rows` or `nodes_version`. The methods below do so themselves."""
        if self._cache.stale:
            self._catch_up()
        return self

    def version(self, scenario: Scenario) -> int:
        """Changes when a column that has been read in this scenario does. A rolled back trial leaves it."""
        if self._cache.stale:
            self._catch_up()
        if outdated := self._outdated[scenario]:
            rows, changed = [row for row in map(self.rows.get, outdated) if row is not None], False
            states = [self._states[row] for row in rows]
            free = [state.free[scenario] for state in states]
            for resource, column in self._columns[scenario].items():
                amounts = _amounts(free, states, resource)
                if amounts != list(map(column.item, rows)):
                    for row, amount in zip(rows, amounts, strict=True):
                        column[row] = amount
                    changed = True
            self._versions[scenario] += changed
            outdated.clear()
        return self._versions[scenario]

    # Columns.

    def free(self, resource: str, scenario: Scenario) -> Numbers:
        """Do not keep it, or change it."""
        self.version(scenario)
        columns = self._columns[scenario]
        if resource not in columns:
            if resource and not self._offered.get(resource):
                return np.zeros(len(self.names), np.int64)
            free = [state.free[scenario] for state in self._states]
            columns[resource] = np.array(_amounts(free, self._states, resource), np.int64)
        return columns[resource]

    def slack(self, scenario: Scenario) -> Numbers:
        """How much of its pool's resource each node has free; -1 outside every pool."""
        return self.free(_OWN, scenario)

    def by_name(self) -> Numbers:
        """The rows that are in use, in the order of their nodes' names."""
        self.refresh()
        if self._by_name is None:
            self._by_name = np.array([self.rows[name] for name in sorted(self.rows)], np.int64)
        return self._by_name

    def domains(self, keys: tuple[str, ...]) -> Domains:
        """A missing label counts as a value of its own."""
        self.refresh()
        return self._domains.get(keys) or self._domains.keep(keys, self._group_by(keys))

    def _group_by(self, keys: tuple[str, ...]) -> Domains:
        size, known = len(self.names), [key for key in keys if self._sets.with_label(key)]
        labelled = self.mask(self._sets.with_label(keys[-1]))
        if not known:
            return Domains(np.zeros(size, np.int64), 1, labelled)
        labels = [state.node.labels if state.node else {} for state in self._states]
        values = list(zip(*([each.get(key, " ") for each in labels] for key in known), strict=True))
        numbers = {value: number for number, value in enumerate(sorted(set(values)))}
        return Domains(np.fromiter(map(numbers.__getitem__, values), np.int64, size), len(numbers), labelled)

    def sharing(self, key: str, rows: Numbers | list[int]) -> Mask:
        """The nodes that have the same value for a label as one of these."""
        of_row, number, _ = self.domains((key,))
        used = np.zeros(number, np.bool_)
        used[of_row[rows]] = True
        return used[of_row]

    # Sets of rows.

    @property
    def sets(self) -> NodeSets:
        return self.refresh()._sets

    def mask(self, nodes: int) -> Mask:
        size = len(self.refresh().names)
        if not nodes:
            return np.zeros(size, np.bool_)
        packed = (nodes & self._sets.everything).to_bytes(size // 8 + 1, "little")
        return np.unpackbits(np.frombuffer(packed, np.uint8), count=size, bitorder="little").view(np.bool_)

    def as_set(self, rows: Numbers) -> int:
        mask = self.mask(0)
        mask[rows] = True
        return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")

    def mask_of(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.refresh().names), np.bool_)
        mask[self.rows_of(names)] = True
        return mask

    def rows_of(self, names: Iterable[str]) -> list[int]:
        rows = self.refresh().rows
        return [rows[name] for name in names if name in rows]

    def in_pool(self, pool: str) -> Mask:
        sets = self.sets
        if (mask := self._masks.get(pool)) is None:
            mask = self._masks.keep(pool, self.mask(sets.in_pool(pool) if pool else sets.everything))
        return mask

    def allowing(self, shape: Shape, *, ever: bool = False) -> Mask:
        """The nodes whose labels, taints and health let such a pod on."""
        sets, key = self.sets, (shape.constraints, ever)
        if (mask := self._masks.get(key)) is None:
            mask = self._masks.keep(key, self.mask(sets.allowing(shape, ever)))
        return mask

    def allows(self, shape: Shape, node: str) -> bool:
        allowed = self.allowing(shape)
        return node in self.rows and bool(allowed[self.rows[node]])
