"""The shape of a whole gang."""

from collections.abc import Hashable
from typing import NamedTuple

from admission.model.shapes import NOTHING, Shape


class Demand(NamedTuple):
    """A gang at its minimum. Gangs with equal demands fit, or fail to, alike."""

    worker: Shape
    workers: int
    auxiliaries: tuple[Shape, ...] = ()  # one for each pod that is not a worker
    topology: str | None = None  # a label on whose value all workers must agree
    context: tuple[Hashable, ...] = ()  # all else that decides: its rules about other pods, a ResourceQuota

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.worker, *self.auxiliaries

    def charge(self, resource: str) -> int:
        total = self.workers * self.worker.amount(resource)
        for shape in self.auxiliaries:
            total += shape.amount(resource)
        return total


NO_DEMAND = Demand(NOTHING, 0)
