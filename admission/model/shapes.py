"""What a pod asks of a node. Equal shapes are one object, so the planner can index by identity."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from admission.model.keys import Json
from admission.model.quantities import Amounts
from admission.model.selectors import Labels, Selector, matches


class Port(NamedTuple):
    number: int
    protocol: str
    address: str

    def clashes(self, other: "Port") -> bool:
        same_address = self.address == other.address or "0.0.0.0" in (self.address, other.address)
        return self[:2] == other[:2] and same_address


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )

    def to_json(self) -> Json:
        return {name: value for name, value in self._asdict().items() if value}


def parse_tolerations(tolerations: list[Json] | None) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(**{name: each[name] for name in Toleration._fields if each.get(name)})
        for each in tolerations or ()
    )


@dataclass(frozen=True, eq=False)
class Shape:
    """Make one with `NOTHING.having(...)`."""

    requests: Amounts = ()
    ports: tuple[Port, ...] = ()
    selector: Selector = ()  # the node meets all of these,
    terms: tuple[Selector, ...] | None = None  # and one of these, if there are any
    tolerations: tuple[Toleration, ...] = ()
    alone: bool = False  # two such pods cannot share a node
    unjudged: tuple[str, ...] = ()  # constraints that only the scheduler can judge

    def having(self, **changes: Any) -> "Shape":
        values = tuple(changes.get(name, getattr(self, name)) for name in _FIELDS)
        shape = _shapes.get(values)
        if shape is None:
            shape = _shapes[values] = Shape(*values)
        return shape

    def amount(self, resource: str) -> int:
        for name, amount in self.requests:
            if name == resource:
                return amount
        return 0


_FIELDS = tuple(field.name for field in fields(Shape))
_shapes: WeakValueDictionary[tuple[Any, ...], Shape] = WeakValueDictionary()
NOTHING = Shape().having()


def in_checking_order(requests: dict[str, int]) -> Amounts:
    """Devices first: they are the scarcest, so a node that is full is ruled out at the first comparison."""
    return tuple(sorted(((n, a) for n, a in requests.items() if a), key=lambda r: ("/" not in r[0], r[0])))


class Repulsion(NamedTuple):
    """A required anti-affinity term whose topology is the node."""

    selector: Selector
    namespaces: tuple[str, ...] | None  # None is every namespace


class PodInfo(NamedTuple):
    """All that bears on placing a pod: its shape, and what other pods' affinity terms can see of it."""

    shape: Shape
    namespace: str
    labels: Labels
    repulsions: tuple[Repulsion, ...] = ()

    def repels(self, other: "PodInfo") -> bool:
        return any(
            (namespaces is None or other.namespace in namespaces) and matches(selector, other.labels)
            for selector, namespaces in self.repulsions
        )


NOBODY = PodInfo(NOTHING, "", {})
