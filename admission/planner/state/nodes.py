"""Who sits on which node. Events keep it current; it is never rebuilt or copied for a pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from admission.model.keys import Key
from admission.model.nodes import Node
from admission.model.pods import LAUNCHER, Pod
from admission.model.shapes import Member, Shape


class Tier(IntEnum):
    """How hard a seat is to get back."""

    IMAGINED = 0  # stands only while a search asks what an empty cluster could hold
    FIXED = 1  # somebody else's pod, or one of ours that will not go
    FIRM = 2  # part of a gang's minimum
    SPARE = 3  # an elastic worker above the minimum
    LEAVING = 4


class Horizon(IntEnum):
    """A way to look at the cluster. Each counts the seats whose tier is at most its own number."""

    EMPTY = 0  # no pod at all, and every node well
    IDLE = 1  # once every gang has ended
    SHRUNK = 2  # with every elastic job at its minimum
    SOON = 3  # once the pods that are leaving have gone
    NOW = 4


@dataclass(slots=True, eq=False)
class Seat:
    node: str
    member: Member
    tier: Tier
    gang: Key | None = None
    slot: int = 0
    pod: Pod | None = None  # None while the seat is only planned
    since: float = 0.0  # when its pod was first seen to have it


Domain = tuple[str, ...]  # a node's values for a pool's topology labels, widest first


@dataclass(slots=True, eq=False)
class Site:
    """A node and its seats. Pods can name a node before it is seen, and after it has gone."""

    node: Node | None = None
    pool: str = ""
    resource: str = ""
    domain: Domain = ()
    seats: dict[Seat, None] = field(default_factory=dict)
    free: list[dict[str, int]] = field(default_factory=lambda: [{} for _ in Horizon])
    repelling: int = 0
    launchers: int = 0

    def capacity_for(self, shape: Shape, horizon: Horizon) -> int:
        """How many more pods of this shape fit, anti-affinity to other pods aside."""
        free = self.free[horizon]
        count = 1 if shape.alone else None
        for resource, amount in shape.requests:
            fits = free.get(resource, 0) // amount
            if fits <= 0:
                return 0
            if count is None or fits < count:
                count = fits
        if self.node is None or self.node.objection(shape, ever=horizon is Horizon.EMPTY):
            return 0
        return 0 if shape.ports and self.ports_taken(shape, horizon) else count or 0

    def ports_taken(self, shape: Shape, horizon: Horizon, besides: Seat | None = None) -> bool:
        return any(
            port.clashes(taken)
            for seat in self.seats
            if seat.tier <= horizon and seat is not besides
            for taken in seat.member.shape.ports
            for port in shape.ports
        )

    def repels(self, member: Member, horizon: Horizon, besides: Seat | None = None) -> bool:
        return bool(member.repulsions or self.repelling) and any(
            member.repels(seat.member) or seat.member.repels(member)
            for seat in self.seats
            if seat.tier <= horizon and seat is not besides
        )

    def bears(self, seat: Seat, horizon: Horizon) -> bool:
        """Whether a seat that is already counted here leaves the node within its means."""
        shape, free = seat.member.shape, self.free[horizon]
        return (
            all(free.get(resource, 0) >= 0 for resource, _ in shape.requests)
            and not (shape.ports and self.ports_taken(shape, horizon, seat))
            and not self.repels(seat.member, horizon, seat)
        )

    def suits(self, seat: Seat, horizon: Horizon) -> bool:
        """Whether a pod could still be sent to this seat."""
        return (
            self.node is not None and not self.node.objection(seat.member.shape) and self.bears(seat, horizon)
        )

    @property
    def alive(self) -> bool:
        return self.node is not None and self.node.ready

    def charge(self, seat: Seat, sign: int) -> None:
        for free in self.free[seat.tier :]:
            for resource, amount in seat.member.shape.requests:
                free[resource] = free.get(resource, 0) - sign * amount


class Ledger:
    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}
        self.journal: list[str] = []  # the nodes that changed, for indexes to catch up with
        self.lasting: list[str] = []  # those that changed in a way that outlasts today's gangs
        self.repelling = 0  # seats with anti-affinity

    def site(self, name: str) -> Site:
        return self.sites.get(name) or Site()

    def put_node(self, name: str, node: Node | None) -> Site:
        site = self.sites.setdefault(name, Site())
        site.node = node
        site.free = [dict(node.allocatable) if node else {} for _ in Horizon]
        for seat in site.seats:
            site.charge(seat, +1)
        self.note(name)
        self._forget_if_empty(name, site)
        return site

    def sit(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            site = self.sites.get(seat.node) or self.sites.setdefault(seat.node, Site())
            site.seats[seat] = None
            site.launchers += seat.slot == LAUNCHER
            if seat.member.repulsions:
                site.repelling += 1
                self.repelling += 1
            site.charge(seat, +1)
            self.note(seat.node, seat.tier)

    def unsit(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            site = self.sites[seat.node]
            del site.seats[seat]
            site.launchers -= seat.slot == LAUNCHER
            if seat.member.repulsions:
                site.repelling -= 1
                self.repelling -= 1
            site.charge(seat, -1)
            self.note(seat.node, seat.tier)
            self._forget_if_empty(seat.node, site)

    def retier(self, seat: Seat, tier: Tier) -> None:
        if seat.tier is not tier:
            self.unsit([seat])
            seat.tier = tier
            self.sit([seat])

    def note(self, name: str, tier: Tier = Tier.FIXED) -> None:
        self.journal.append(name)
        if tier <= Horizon.IDLE:
            self.lasting.append(name)

    def _forget_if_empty(self, name: str, site: Site) -> None:
        if site.node is None and not site.seats:
            del self.sites[name]
