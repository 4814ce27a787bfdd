"""On which nodes a pod shape fits, and how many times, leaving its rules about other pods aside.

An answer starts from the nodes that let the shape on, and is narrowed by one request after another. Each
step is remembered until the scenario changes. A request that is binding nowhere returns the answer that it
was given, so the jobs of a sweep over memory or CPU mostly share one.
"""

import numpy as np

from admission.model.shapes import NOTHING, Shape, Toleration
from admission.planner.state.cache import NodeCache
from admission.planner.state.node_table import HUGE, Mask, NodeTable, Numbers
from admission.planner.state.nodes import Scenario
from admission.planner.state.tables import Memo

TOLERATE_ALL = Toleration(operator="Exists")
ANY_POD = NOTHING.having(tolerations=(TOLERATE_ALL,))
UNBOUNDED = 2**20  # pods on one node


class Feasible:
    """Rows of the node table, in the order of their nodes' names, with how many pods fit on each."""

    __slots__ = ("_harmless", "_lasting", "_most", "fits", "rows", "total")

    def __init__(self, rows: Numbers, fits: Numbers, lasting: bool = False) -> None:
        """A `lasting` one serves every scenario, so it may not remember what is free."""
        self._lasting = lasting
        self.rows, self.fits, self.total = rows, fits, int(np.add.reduce(fits))
        self._most: int | None = None
        self._harmless: dict[str, int] = {}  # by resource: the largest request that would change nothing

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def most(self) -> int:
        """On one node."""
        if self._most is None:
            self._most = int(self.fits.max(initial=0))
        return self._most

    def within(self, mask: Mask) -> "Feasible":
        kept = mask[self.rows]
        return Feasible(self.rows[kept], self.fits[kept])

    def total_outside(self, mask: Mask) -> int:
        return int(self.fits[~mask[self.rows]].sum())

    def by_row(self, size: int) -> Numbers:
        fits = np.zeros(size, np.int64)
        fits[self.rows] = self.fits
        return fits

    def is_harmless(self, resource: str, amount: int) -> bool:
        return amount <= self._harmless.get(resource, 0)

    def narrowed(self, resource: str, amount: int, column: Numbers) -> "Feasible":
        free = column[self.rows]
        if self._lasting and len(kept := (free >= min(amount, HUGE)).nonzero()[0]) < len(free):
            # On a busy cluster few are left, and comparing is much quicker than dividing.
            return Feasible(self.rows[kept], np.minimum(self.fits[kept], free[kept] // min(amount, HUGE)))
        most = free // min(amount, HUGE)
        if not (self._lasting or np.count_nonzero(most < self.fits)):
            # The exact bound costs more, and pays only if a second amount is asked about.
            known = resource in self._harmless
            self._harmless[resource] = int((free // self.fits).min()) if known else amount
            return self
        fits = np.minimum(self.fits, most)
        kept = (fits > 0).nonzero()[0]
        return Feasible(self.rows, fits) if len(kept) == len(fits) else Feasible(self.rows[kept], fits[kept])


class Feasibility:
    def __init__(self, cache: NodeCache, table: NodeTable) -> None:
        self._cache, self._table = cache, table
        self._versions = [-1] * len(Scenario)
        self._answers = [Memo[object, Feasible](128) for _ in Scenario]
        self._sums: list[dict[tuple[str, str], int]] = [{} for _ in Scenario]
        self._roots, self._roots_version = Memo[object, Feasible](128), -1

    def _current(self, scenario: Scenario) -> "Memo[object, Feasible]":
        if (version := self._table.version(scenario)) != self._versions[scenario]:
            self._versions[scenario], self._sums[scenario] = version, {}
            self._answers[scenario].clear()
        return self._answers[scenario]

    def of(self, shape: Shape, pool: str, scenario: Scenario) -> Feasible:
        answers = self._current(scenario)
        found = self._root(shape.constraints, pool, scenario is Scenario.NO_PODS)
        if shape.ports:
            key = (found, scenario, self._cache.pods.ports_version)
            if (known := answers.get(key)) is None:
                known = answers.keep(key, found.within(~self.ports_taken(shape, scenario)))
            found = known
        for resource, amount in shape.requests:
            if not found.total:
                break
            if not found.is_harmless(resource, amount):
                step = (found, resource, amount)
                if (known := answers.get(step)) is None:
                    known = answers.keep(
                        step, found.narrowed(resource, amount, self._table.free(resource, scenario))
                    )
                found = known
        return found

    def fits_anywhere(self, shape: Shape, pool: str, scenario: Scenario) -> bool:
        """A small pod fits on most nodes, so a look at a few is likely to settle it."""
        rows = self._root(shape.constraints, pool, scenario is Scenario.NO_PODS).rows
        nodes = self._cache.nodes
        for row in rows[:: len(rows) // 4 + 1].tolist() if not shape.ports else ():
            free = nodes[self._table.names[row]].free[scenario]
            if all(free.get(resource, 0) >= amount for resource, amount in shape.requests):
                return True
        return self.of(shape, pool, scenario).total > 0

    def allowed(self, shape: Shape, pool: str) -> Numbers:
        """The rows of the nodes that would take it now, if enough were free."""
        return self._root(shape.constraints, pool, ever=False).rows

    def _root(self, constraints: Shape, pool: str, ever: bool) -> Feasible:
        table, key = self._table.refresh(), (constraints, pool, ever)
        if self._roots_version != table.nodes_version:
            self._roots_version = table.nodes_version
            self._roots.clear()
        if (root := self._roots.get(key)) is None:
            mask, rows = table.allowing(constraints, ever=ever) & table.in_pool(pool), table.by_name()
            rows = rows[mask[rows]]
            root = self._roots.keep(
                key, Feasible(rows, np.full(len(rows), 1 if constraints.alone else UNBOUNDED), lasting=True)
            )
        return root

    def ports_taken(self, shape: Shape, scenario: Scenario) -> Mask:
        by_ports = self._cache.pods.by_ports
        rivals = [each for theirs, group in by_ports.items() if shape.clashes(theirs) for each in group]
        return self._table.mask_of(each.node for each in rivals if each.preemptibility <= scenario)

    def free(self, resource: str, pool: str, scenario: Scenario) -> int:
        """How much of a resource is free on the pool's ready, uncordoned nodes."""
        self._current(scenario)
        sums = self._sums[scenario]
        if (resource, pool) not in sums:
            free = self._table.free(resource, scenario)[self._root(ANY_POD, pool, False).rows]
            sums[resource, pool] = exact_sum(free[free > 0])
        return sums[resource, pool]


def exact_sum(amounts: Numbers) -> int:
    """Thousandths of bytes, over a large pool, would overflow."""
    if len(amounts) > 64 and int(amounts.max()) * len(amounts) < HUGE:
        return int(amounts.sum())
    return sum(amounts.tolist())
