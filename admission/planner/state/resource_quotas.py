"""Namespaces' ResourceQuotas. Use is counted from assignments, so it covers planned pods and scenarios."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from admission.model.keys import Key
from admission.model.quantities import ONE, Amounts, format_amount
from admission.model.reasons import Reason
from admission.model.resource_quotas import ALL_PODS, Footprint, ResourceQuota, usage_of
from admission.model.shapes import PodInfo
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario
from admission.planner.state.tables import enter, put

MOST_UNCOUNTED = 16
_Alike = tuple[Amounts, Footprint, Preemptibility]
_NONE = Counter[_Alike]()


def _alike(assignment: Assignment) -> _Alike:
    return assignment.info.shape.requests, assignment.info.footprint, assignment.preemptibility


class Shortage(NamedTuple):
    quota: str
    entry: str
    needed: int
    used: int
    hard: int

    def explain(self, namespace: str) -> tuple[Reason, str]:
        needed, used, hard = (format_amount(n, self.entry.rpartition(".")[2]) for n in self[2:])
        needs = f"needs {needed} {self.entry}; ResourceQuota {self.quota} of namespace {namespace}"
        if self.needed > self.hard:
            return Reason.NEVER_FITS, f"{needs} allows only {hard}; ask for less, or have it raised"
        return Reason.INSUFFICIENT_QUOTA, f"{needs} has {used} of {hard} in use"


class _Metered(NamedTuple):
    quota: ResourceQuota
    used: list[list[int]]  # by entry, then preemptibility

    def add(self, alike: _Alike, pods: int) -> None:
        requests, footprint, preemptibility = alike
        for used, amount in zip(self.used, usage_of(self.quota, requests, footprint), strict=True):
            used[preemptibility] += pods * amount


class ResourceQuotas:
    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, _Metered]] = {}
        self._uncounted: dict[str, Counter[_Alike]] = {}  # A gang's pods are added to each quota in one step.
        self._finished: dict[str, dict[str, None]] = {}  # pods, by namespace

    def get(self, key: Key) -> ResourceQuota | None:
        metered = self.namespaces.get(key[0], {}).get(key[1])
        return metered.quota if metered else None

    def of(self, namespace: str) -> Iterator[tuple[str, ResourceQuota]]:
        return ((name, each.quota) for name, each in sorted(self.namespaces.get(namespace, {}).items()))

    def put(self, key: Key, quota: ResourceQuota | None, present: Iterable[Assignment] = ()) -> None:
        """`present` are the namespace's assignments."""
        quotas = self._current(key[0])
        metered = _Metered(quota, [[0] * len(Preemptibility) for _ in quota.hard]) if quota else None
        if metered:
            for alike, pods in Counter(map(_alike, present)).items():
                metered.add(alike, pods)
        put(quotas, key[1], metered)
        put(self.namespaces, key[0], quotas or None)

    def reset(self) -> None:
        for namespace, quotas in self.namespaces.items():
            for name, each in quotas.items():
                self.put((namespace, name), each.quota)

    def put_finished(self, pod: Key, finished: bool) -> bool:
        """Returns whether that bears on a quota."""
        changed = finished != (pod[1] in self._finished.get(pod[0], ()))
        if changed:
            enter(self._finished, *pod, finished)
        return changed and pod[0] in self.namespaces

    def count(self, assignment: Assignment, sign: int) -> None:
        namespace = assignment.info.namespace
        if namespace not in self._uncounted:
            self._uncounted[namespace] = Counter()
        self._uncounted[namespace][_alike(assignment)] += sign
        if len(self._uncounted[namespace]) > MOST_UNCOUNTED:
            self._current(namespace)

    def _current(self, namespace: str) -> dict[str, _Metered]:
        quotas = self.namespaces.get(namespace, {})
        for alike, pods in self._uncounted.pop(namespace, _NONE).items():
            for metered in quotas.values() if pods else ():
                metered.add(alike, pods)
        return quotas

    def _entries(
        self, pods: Sequence[tuple[PodInfo, int]], scenario: Scenario, scoped: bool = True
    ) -> Iterator[Shortage]:
        """Each entry that these pods use, whether it is short or not."""
        namespace = pods[0][0].namespace
        finished = len(self._finished.get(namespace, ())) * ONE if scenario > Scenario.NO_PODS else 0
        for name, (quota, used) in self._current(namespace).items():
            if quota.scopes and not scoped:
                continue
            usages = [(usage_of(quota, info.shape.requests, info.footprint), count) for info, count in pods]
            for number, (entry, hard) in enumerate(quota.hard):
                if needed := sum(usage[number] * count for usage, count in usages):
                    more = finished if entry == ALL_PODS and not quota.scopes else 0
                    yield Shortage(name, entry, needed, sum(used[number][: scenario + 1]) + more, hard)

    def shortage(
        self, pods: Sequence[tuple[PodInfo, int]], scenario: Scenario, scoped: bool = True
    ) -> Shortage | None:
        """For so many more of each of these pods, of one namespace. Quotas with scopes can be left out."""
        return next(
            (each for each in self._entries(pods, scenario, scoped) if each.used + each.needed > each.hard),
            None,
        )

    def is_exceeded(self, infos: Iterable[PodInfo], scenario: Scenario) -> bool:
        """By what is counted already, in an entry that these pods use."""
        return any(each.used > each.hard for each in self._entries([(info, 1) for info in infos], scenario))

    def room_for(self, info: PodInfo, most: int, scenario: Scenario) -> int:
        rooms = ((each.hard - each.used) // each.needed for each in self._entries([(info, 1)], scenario))
        return max(0, min((most, *rooms)))
