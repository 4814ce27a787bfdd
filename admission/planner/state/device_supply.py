"""The DRA devices on each node, and which of them belong to each device set that somebody asks for.

Selectors are evaluated for a few nodes in each pass. A new set is not ready until all nodes have been seen.
"""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.model.device_selectors import DeviceSelector
from admission.model.devices import Device, DeviceId, DeviceSet, ResourceSlice
from admission.planner.state.tables import put

MOST_SELECTIONS = 64
NOT_ON_A_NODE = ""


class SetFacts(NamedTuple):
    ready: bool
    largest: int  # the most such devices on one node
    remote: bool  # Some are not part of one node, so they cannot be counted by node.
    overlapping: bool
    within: frozenset[DeviceSet]  # the sets that have all of its devices,
    meets: frozenset[DeviceSet]  # and those that have any


@dataclass
class _Set:
    devices: DeviceSet
    selectors: list[DeviceSelector]
    members: dict[str, frozenset[DeviceId]] = field(default_factory=dict)  # by node
    sizes: Counter[int] = field(default_factory=Counter)
    overlapping: set[str] = field(default_factory=set)  # nodes
    shared: Counter[DeviceSet] = field(default_factory=Counter)  # its devices that are in each set
    unseen: dict[str, None] = field(default_factory=dict)  # nodes


class DeviceSupply:
    def __init__(self) -> None:
        self.classes: dict[str, tuple[str, ...]] = {}
        self._slices: dict[str, ResourceSlice] = {}
        self._pools: dict[tuple[str, str], dict[str, ResourceSlice]] = {}  # by driver and pool, then name
        self._on_node: dict[str, dict[str, ResourceSlice]] = {}
        self._sets: dict[DeviceSet, _Set | None] = {}  # None if its selectors cannot be evaluated
        self.changed: dict[str, None] = {}  # nodes whose slices have

    def put_class(self, name: str, selectors: tuple[str, ...] | None) -> bool:
        if not put(self.classes, name, selectors):
            return False
        for each in [each for each in self._sets if each.device_class == name]:
            self._forget(each)
            self.ask_for(each)
        self.changed |= dict.fromkeys(self._on_node)
        return True

    def put_slice(self, name: str, new: ResourceSlice | None) -> None:
        old = self._slices.get(name)
        if put(self._slices, name, new):
            for each in filter(None, (old, new)):
                pool, on_node = self._pools.get(each[:2], {}), self._on_node.get(each.node, {})
                for table in (pool, on_node):
                    put(table, name, each if each is new else None)
                put(self._pools, each[:2], pool or None)
                put(self._on_node, each.node, on_node or None)
                self.changed |= dict.fromkeys((each.node, *(other.node for other in pool.values())))

    def ask_for(self, devices: DeviceSet) -> SetFacts | None:
        """None if it cannot be counted."""
        if devices not in self._sets:
            if devices.device_class not in self.classes:
                return None
            if devices.selectors and sum(bool(each.selectors) for each in self._sets) >= MOST_SELECTIONS:
                return None
            try:
                selectors = list(map(DeviceSelector, self.classes[devices.device_class] + devices.selectors))
                self._sets[devices] = _Set(devices, selectors, unseen=dict.fromkeys(self._on_node))
            except ValueError:
                self._sets[devices] = None
        known = self._sets[devices]
        return self._facts(known) if known else None

    def facts(self) -> dict[DeviceSet, SetFacts]:
        return {devices: self._facts(known) for devices, known in self._sets.items() if known}

    def forget_selections(self, but: Container[object]) -> None:
        for each in [each for each in self._sets if each.selectors and each not in but]:
            self._forget(each)

    def _forget(self, devices: DeviceSet) -> None:
        del self._sets[devices]
        for known in filter(None, self._sets.values()):
            del known.shared[devices]

    def _facts(self, known: _Set) -> SetFacts:
        ready = {each.devices for each in filter(None, self._sets.values()) if not each.unseen}
        meets = frozenset(ready & (+known.shared).keys() if not known.unseen else ())
        within = frozenset(each for each in meets if known.shared[each] == known.shared[known.devices])
        largest, remote = max(+known.sizes, default=0), NOT_ON_A_NODE in known.members
        return SetFacts(not known.unseen, largest, remote, bool(known.overlapping), within, meets)

    @property
    def busy(self) -> bool:
        return bool(self.changed) or any(known and known.unseen for known in self._sets.values())

    def evaluate(self, effort: int) -> Iterator[str]:
        """Yields the nodes that it looks at: first those that changed, then for the cheapest new sets."""
        sets = sorted(
            filter(None, self._sets.values()), key=lambda known: sum(s.cost for s in known.selectors)
        )
        while self.changed and effort > 0:
            node, _ = self.changed.popitem()
            for known in sets:
                if sum(each.cost for each in known.selectors) <= 8:
                    effort -= self._evaluate(known, node)
                else:
                    known.unseen[node] = None
            effort -= 40
            yield node
        for known in sets:
            while known.unseen and effort > 0:
                node = next(reversed(known.unseen))
                effort -= 40 + self._evaluate(known, node)
                yield node

    def _evaluate(self, known: _Set, node: str) -> int:
        """Returns the effort."""
        offered = list(self._devices(node))
        selected = [
            (s, d) for s, d in offered if all(e.selects(s.driver, d.properties) for e in known.selectors)
        ]
        known.unseen.pop(node, None)
        if node != NOT_ON_A_NODE:
            known.sizes.update({len(known.members.get(node, ())): -1})
            known.sizes.update({len(selected): +1})
        self._put_members(known, node, frozenset((s.driver, s.pool, d.name) for s, d in selected))
        (known.overlapping.add if any(d.overlaps for _, d in selected) else known.overlapping.discard)(node)
        return 3 * len(offered) * sum(each.cost for each in known.selectors)

    def _put_members(self, known: _Set, node: str, new: frozenset[DeviceId]) -> None:
        old = known.members.get(node, frozenset())
        known.shared[known.devices] += len(new) - len(old)
        for other in filter(None, self._sets.values()):
            if other is not known and (theirs := other.members.get(node)):
                more = len(new & theirs) - len(old & theirs)
                known.shared[other.devices] += more
                other.shared[known.devices] += more
        put(known.members, node, new or None)

    def _devices(self, node: str) -> Iterator[tuple[ResourceSlice, Device]]:
        for each in self._on_node.get(node, {}).values():
            if all(other.generation <= each.generation for other in self._pools[each[:2]].values()):
                yield from ((each, device) for device in each.devices)

    def on_node(self, node: str) -> Iterator[tuple[DeviceSet, frozenset[DeviceId]]]:
        return (
            (each, known.members[node])
            for each, known in self._sets.items()
            if known and node in known.members
        )

    def nodes_of(self, device: DeviceId) -> set[str]:
        return {each.node for each in self._pools.get(device[:2], {}).values()} - {NOT_ON_A_NODE}

    def pools_on(self, node: str) -> set[tuple[str, str]]:
        return {each[:2] for each in self._on_node.get(node, {}).values()}
