"""What a pod asks of a node. Equal shapes are one object, so the planner can index by identity."""

from dataclasses import dataclass, fields
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from admission.model.claims import NO_CLAIMS, Claims
from admission.model.keys import Json
from admission.model.quantities import Amounts
from admission.model.resource_quotas import Footprint
from admission.model.rules import NO_RULES, Rules
from admission.model.selectors import Labels, Selector


class Port(NamedTuple):
    number: int
    protocol: str
    address: str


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


class Confinement(NamedTuple):
    """A claim keeps its pod on the nodes that match one of these terms."""

    cause: str  # completes "3 nodes ..."
    terms: tuple[Selector, ...]


@dataclass(frozen=True, eq=False)
class Shape:
    """Make one with `NOTHING.having(...)`."""

    requests: Amounts = ()
    ports: tuple[Port, ...] = ()
    selector: Selector = ()  # the node meets all of these,
    terms: tuple[Selector, ...] | None = None  # and one of these, if there are any
    confinements: tuple[Confinement, ...] = ()
    preferred: tuple[tuple[int, Selector], ...] = ()  # with their weights
    tolerations: tuple[Toleration, ...] = ()
    attachments: tuple[tuple[str, str], ...] = ()  # CSI driver and claim; no claim for a volume of its own
    alone: bool = False  # two such pods cannot share a node
    unjudged: tuple[str, ...] = ()  # constraints that only the scheduler can judge
    runs_past: float = 0.0  # the last start of a maintenance that it may run into; below 0, not even today's
    awaits: str = ""  # the pool whose prospective nodes it may count on
    shuns: tuple[str, ...] = ()  # pools whose nodes it must keep off

    def having(self, **changes: Any) -> "Shape":
        values = _values_of(self.__dict__ | changes)
        shape = _shapes.get(values)
        if shape is None:
            shape = _shapes[values] = Shape(*values)
        return shape

    def amount(self, resource: str) -> int:
        for name, amount in self.requests:
            if name == resource:
                return amount
        return 0

    @property
    def constraints(self) -> "Shape":
        """The part that rules a node in or out, however much is free on it."""
        return self._constraints or self

    @cached_property
    def _constraints(self) -> "Shape | None":
        bare = self.having(requests=(), preferred=(), attachments=(), unjudged=())
        return None if bare is self else bare  # A cycle would outlive its job.

    @cached_property
    def _addresses(self) -> dict[tuple[int, str], set[str]]:
        addresses: dict[tuple[int, str], set[str]] = {}
        for number, protocol, address in self.ports:
            addresses.setdefault((number, protocol), set()).add(address)
        return addresses

    def clashes(self, other: "Shape") -> bool:
        """Whether the two ask for the same host port."""
        ours, theirs = self._addresses, other._addresses
        return any(
            "0.0.0.0" in ours[port] or "0.0.0.0" in theirs[port] or not ours[port].isdisjoint(theirs[port])
            for port in ours.keys() & theirs.keys()
        )


_values_of = itemgetter(*(field.name for field in fields(Shape)))
_shapes: WeakValueDictionary[tuple[Any, ...], Shape] = WeakValueDictionary()
NOTHING = Shape().having()


def in_checking_order(requests: dict[str, int]) -> Amounts:
    """Devices first: they are the scarcest, so a node that is full is ruled out at the first comparison."""
    return tuple(sorted(((n, a) for n, a in requests.items() if a), key=_scarcest_first))


def _scarcest_first(request: tuple[str, int]) -> tuple[bool, bool, str]:
    return "/" not in request[0], " " not in request[0], request[0]


class PodInfo(NamedTuple):
    """All that bears on placing a pod, and on placing others near it."""

    shape: Shape
    namespace: str
    labels: Labels
    rules: Rules = NO_RULES
    claims: Claims = NO_CLAIMS
    footprint: Footprint = Footprint()
    priority: int = 0
    preempts: bool = True  # whether the scheduler would preempt pods of a lower priority for it

    def having(self, **changes: Any) -> "PodInfo":
        """With a changed shape."""
        return self._replace(shape=self.shape.having(**changes))

    def plus(self, amounts: Amounts) -> "PodInfo":
        if not amounts:
            return self
        requests = dict(self.shape.requests)
        for resource, amount in amounts:
            requests[resource] = requests.get(resource, 0) + amount
        return self.having(requests=in_checking_order(requests))

    def displaces(self, foreign: "PodInfo") -> bool:
        """Whether the scheduler would preempt that pod for this one. It frees no DRA devices that way."""
        has_devices = foreign.claims.devices or foreign.claims.device_templates
        return self.preempts and foreign.priority < self.priority and not has_devices


NOBODY = PodInfo(NOTHING, "", {})
