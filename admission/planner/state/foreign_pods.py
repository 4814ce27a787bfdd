"""Pods that belong to no managed job."""

from collections.abc import Iterable
from dataclasses import dataclass

from admission.model.keys import Key
from admission.model.pods import Pod
from admission.planner.state.nodes import Assignment, NodeCache, Preemptibility
from admission.planner.state.tables import put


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

    def assignments(self) -> Iterable[Assignment]:
        return self._assignments.values()

    def put_unschedulable(self, key: Key, pod: Pod | None) -> bool:
        """Returns whether anything changed."""
        waiting = pod if pod and not pod.node and pod.live and pod.unschedulable_since is not None else None
        known = self.unschedulable.get(key)
        if (known.pod if known else None) == waiting:
            return False
        return put(self.unschedulable, key, UnschedulablePod(waiting) if waiting else None)

    def put_assignment(self, cache: NodeCache, key: Key, pod: Pod | None) -> bool:
        """Returns whether anything changed."""
        old = self._assignments.get(key)
        new = Assignment(pod.node, pod.info, Preemptibility.FIXED) if pod and pod.node else None
        if (old and (old.node, old.info)) == (new and (new.node, new.info)):
            return False
        cache.remove([old] if old else ())
        cache.add([new] if new else ())
        return put(self._assignments, key, new)
