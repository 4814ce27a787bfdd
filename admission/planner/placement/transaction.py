"""Changes to the node cache that undo themselves, unless they are committed."""

from collections.abc import Iterable
from typing import Self

from admission.planner.cluster_state import ClusterState
from admission.planner.state.nodes import Assignment


class Transaction:
    """Changes count at once, so that the rest of a search sees them. Leaving `with` rolls them back."""

    def __init__(self, cluster: ClusterState) -> None:
        self.cluster = cluster
        self._log: list[tuple[list[Assignment], int]] = []  # what was added (+1) or removed (-1)
        self._kept: set[Assignment] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rollback()

    def add(self, assignments: Iterable[Assignment]) -> None:
        self._log.append((assignments := list(assignments), +1))
        self.cluster.cache.add(assignments)

    def remove(self, assignments: Iterable[Assignment]) -> None:
        self._log.append((assignments := list(assignments), -1))
        self.cluster.cache.remove(assignments)

    def checkpoint(self) -> int:
        return len(self._log)

    def rollback(self, checkpoint: int = 0) -> None:
        """Undoes only the net effect, since a search removes and restores the same pods many times."""
        net: dict[Assignment, int] = {}
        for assignments, sign in self._log[checkpoint:]:
            for each in assignments:
                net[each] = net.get(each, 0) + sign
        del self._log[checkpoint:]
        self.cluster.cache.remove(each for each, sign in net.items() if sign > 0 and each not in self._kept)
        self.cluster.cache.add(each for each, sign in net.items() if sign < 0)

    def commit(self) -> None:
        self._log.clear()

    def keep(self, assignments: Iterable[Assignment]) -> None:
        """Commits just these additions."""
        self._kept.update(assignments)
