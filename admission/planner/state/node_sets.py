"""Which nodes pass a selector, a taint or a pool, without looking at each.

A set of nodes is an integer with one bit for each row of the node table. There is one for every label value,
so a selector costs one operation for each value that it names, however many nodes there are.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import TypeVar

from admission.model.nodes import PASSING, Node
from admission.model.selectors import Requirement, Selector, as_integer
from admission.model.shapes import Shape, Taint, Toleration
from admission.model.times import format_time

_K = TypeVar("_K")
TAINTED = "with the untolerated taint"


def _flip(sets: dict[_K, int], key: _K, bit: int) -> None:
    if nodes := sets.get(key, 0) ^ bit:
        sets[key] = nodes
    else:
        del sets[key]


class NodeSets:
    def __init__(self) -> None:
        self.everything = 0
        self._by_value: dict[str, dict[str, int]] = {}  # by label, then value
        self._by_label: dict[str, int] = {}
        self._by_pool: dict[str, int] = {}
        self._by_taints: dict[tuple[Taint, ...], int] = {}
        self._by_trouble: dict[str, int] = {}
        self._by_closing: dict[float, int] = {}
        self._prospective: dict[str, int] = {}  # by pool
        self._ascending: dict[str, tuple[list[int], list[int]]] = {}  # a label's numbers, and the nodes below

    def flip(self, row: int, node: Node, pool: str) -> None:
        """Enters a node, or takes it out again."""
        bit = 1 << row
        self.everything ^= bit
        for key, value in node.labels.items():
            _flip(self._by_label, key, bit)
            _flip(values := self._by_value.setdefault(key, {}), value, bit)
            if not values:
                del self._by_value[key]
        _flip(self._by_pool, pool, bit)
        if node.taints:
            _flip(self._by_taints, node.taints, bit)
        if node.prospective_in:
            _flip(self._prospective, pool, bit)
        elif node.notice:
            _flip(self._by_trouble, "about to be terminated", bit)
        elif not node.ready or node.cordoned or node.failing:
            trouble = "cordoned" if node.cordoned else "avoided for failing several jobs"
            _flip(self._by_trouble, trouble if node.ready else "not ready", bit)
        if node.closes_at < math.inf:
            _flip(self._by_closing, node.closes_at, bit)
        self._ascending = {}

    @property
    def troubled(self) -> int:
        """Those that are cordoned, failing, not ready, about to go or only prospective."""
        return reduce(or_, (*self._by_trouble.values(), *self._prospective.values()), 0)

    def in_pool(self, pool: str) -> int:
        return self._by_pool.get(pool, 0)

    def present_in_pool(self, pool: str) -> int:
        return self.in_pool(pool) & ~self._prospective.get(pool, 0)

    def with_label(self, key: str) -> int:
        return self._by_label.get(key, 0)

    def matching(self, selector: Selector) -> int:
        nodes = self.everything
        for requirement in selector:
            nodes &= self._meeting(requirement)
        return nodes

    def matching_any(self, terms: Iterable[Selector]) -> int:
        return reduce(or_, map(self.matching, terms), 0)

    def _meeting(self, requirement: Requirement) -> int:
        key, operator, values = requirement
        if operator in ("In", "NotIn"):
            by_value = self._by_value.get(key, {})
            nodes = reduce(or_, (by_value[value] for value in values if value in by_value), 0)
            return nodes if operator == "In" else ~nodes
        if operator in ("Exists", "DoesNotExist"):
            return self.with_label(key) if operator == "Exists" else ~self.with_label(key)
        if operator in ("Gt", "Lt") and len(values) == 1 and (bound := as_integer(values[0])) is not None:
            numbers, below = self._in_order(key)
            return (
                below[bisect_left(numbers, bound)]
                if operator == "Lt"
                else below[-1] ^ below[bisect_right(numbers, bound)]
            )
        return 0

    def _in_order(self, key: str) -> tuple[list[int], list[int]]:
        if key not in self._by_value:
            return [], [0]
        if key not in self._ascending:
            parsed = ((as_integer(value), nodes) for value, nodes in self._by_value[key].items())
            pairs = sorted((number, nodes) for number, nodes in parsed if number is not None)
            self._ascending[key] = [n for n, _ in pairs], [0, *accumulate((nodes for _, nodes in pairs), or_)]
        return self._ascending[key]

    def with_affinity_of(self, shape: Shape) -> int:
        return self.matching(shape.selector) & (-1 if shape.terms is None else self.matching_any(shape.terms))

    def untolerated(
        self, tolerations: tuple[Toleration, ...], ever: bool = False
    ) -> Iterator[tuple[str, int]]:
        """The key of each taint that is the first to keep such a pod off some nodes, with those nodes."""
        by_key: dict[str, list[Toleration]] = {}
        for toleration in tolerations:
            by_key.setdefault(toleration.key, []).append(toleration)
        for taints, nodes in self._by_taints.items():
            for taint in taints:
                fitting = (*by_key.get("", ()), *by_key.get(taint.key, ()))
                if not (ever and taint.key.startswith(PASSING)) and not any(
                    t.tolerates(taint) for t in fitting
                ):
                    yield taint.key, nodes
                    break

    def objections(self, shape: Shape, ever: bool) -> Iterator[tuple[str, int]]:
        """What keeps the shape off nodes, whatever is free. With `ever`, passing troubles do not count."""
        if shape.selector:
            yield "not matching the node selector", ~self.matching(shape.selector)
        if shape.terms is not None:
            yield "not matching the node affinity", ~self.matching_any(shape.terms)
        for cause, terms in shape.confinements:
            yield cause, ~self.matching_any(terms)
        for pool in shape.shuns:
            yield f"in pool {pool}, which is for spare workers", self.in_pool(pool)
        if not ever:
            yield from (
                ("yet to be added", e) for pool, e in self._prospective.items() if pool != shape.awaits
            )
            yield from sorted(self._by_trouble.items())
            yield from self._closing(shape)
        yield from ((f"{TAINTED} {key}", nodes) for key, nodes in self.untolerated(shape.tolerations, ever))

    def sift(self, nodes: int, shape: Shape, ever: bool) -> tuple[int, Counter[str]]:
        """Those of the nodes that let the shape on, and how many of the others have each first objection."""
        counts = Counter[str]()
        for cause, ruled_out in self.objections(shape, ever):
            counts[cause] += (nodes & ruled_out).bit_count()
            nodes &= ~ruled_out
        return nodes, +counts

    def _closing(self, shape: Shape) -> Iterator[tuple[str, int]]:
        for moment, nodes in sorted(self._by_closing.items()):
            if moment <= shape.runs_past:
                due = f"due for maintenance at {format_time(moment)}, before it is sure to end"
                yield due if moment else "in maintenance", nodes

    def allowing(self, shape: Shape, ever: bool) -> int:
        return self.everything & ~reduce(or_, (nodes for _, nodes in self.objections(shape, ever)), 0)
