"""The objects that complete a job's templates, and which gangs have looked at which."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from admission.model.keys import JobKey, Key
from admission.model.quantities import Amounts
from admission.model.selectors import Labels
from admission.model.surroundings import LimitRange, PriorityClass, RuntimeClass
from admission.planner.state.budgets import Budgets
from admission.planner.state.claim_quotas import ClaimQuotas
from admission.planner.state.devices import Devices
from admission.planner.state.resource_quotas import ResourceQuotas
from admission.planner.state.tables import enter, put
from admission.planner.state.volumes import Volumes


@dataclass
class Surroundings:
    namespaces: dict[str, Labels] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    budgets: Budgets = field(default_factory=Budgets)
    _limit_ranges: dict[str, dict[str, LimitRange]] = field(default_factory=dict)
    volumes: Volumes = field(default_factory=Volumes)
    devices: Devices = field(default_factory=Devices)
    resource_quotas: ResourceQuotas = field(default_factory=ResourceQuotas)
    claim_quotas: ClaimQuotas = field(default_factory=ClaimQuotas)
    version: int = 0  # changes with whatever bears on a job that has no claims

    def note_change(self, changed: bool = True) -> bool:
        self.version += changed
        return changed

    # Each of these returns whether anything changed.

    def put_namespace(self, name: str, labels: Labels | None) -> bool:
        return self.note_change(put(self.namespaces, name, labels))

    def put_runtime_class(self, name: str, runtime: RuntimeClass | None) -> bool:
        return self.note_change(put(self.runtime_classes, name, runtime))

    def put_priority_class(self, name: str, priority: PriorityClass | None) -> bool:
        return self.note_change(put(self.priority_classes, name, priority))

    def put_limit_range(self, key: Key, limit_range: LimitRange | None) -> bool:
        ranges = self._limit_ranges.get(key[0], {})
        changed = put(ranges, key[1], limit_range)
        put(self._limit_ranges, key[0], ranges or None)
        return self.note_change(changed)

    def defaults(self, namespace: str) -> LimitRange | None:
        """None without a LimitRange. Which of several wins is not defined, so the largest counts."""
        ranges = self._limit_ranges.get(namespace)
        return LimitRange(*map(_largest, zip(*ranges.values(), strict=True))) if ranges else None

    def priority_class(self, name: str | None) -> PriorityClass:
        if name in self.priority_classes:
            return self.priority_classes[name]
        return min(
            (each for each in self.priority_classes.values() if each.global_default), default=PriorityClass(0)
        )


def _largest(defaults: Iterable[Amounts]) -> Amounts:
    return tuple(dict(sorted(default for each in defaults for default in each)).items())


class Readers:
    """For each thing that has been looked up, the gangs that must be resolved again when it changes."""

    def __init__(self) -> None:
        self._readers: dict[Hashable, dict[JobKey, None]] = {}
        self._reads: dict[JobKey, frozenset[Hashable]] = {}

    def __contains__(self, read: object) -> bool:
        return read in self._readers

    def of(self, reads: Iterable[Hashable]) -> list[JobKey]:
        return sorted(key for read in reads for key in self._readers.get(read, ()))

    def put(self, key: JobKey, reads: frozenset[Hashable]) -> None:
        if not (reads or key in self._reads):
            return
        old = self._reads.get(key, frozenset())
        for read in old - reads:
            enter(self._readers, read, key, False)
        for read in reads - old:
            enter(self._readers, read, key, True)
        put(self._reads, key, reads or None)
