"""Who sits on which node. Events keep it current; it is never rebuilt or copied for a pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from admission.model.keys import Key
from admission.model.nodes import Node
from admission.model.pods import LAUNCHER, Pod
from admission.model.shapes import Member, Shape


class Preemptibility(IntEnum):
    """How hard a seat is to get back."""

    IMAGINED = 0  # stands only while a search asks what an empty cluster could hold
    FIXED = 1  # somebody else's pod, or one of ours that will not go
    FIRM = 2  # part of a gang's minimum
    SPARE = 3  # an elastic worker above the minimum
    LEAVING = 4


class Scenario(IntEnum):
    """A way to look at the cluster. Each counts the seats whose tier is at most its own number."""

    EMPTY = 0  # no pod at all, and every node well
    IDLE = 1  # once every gang has ended
    SHRUNK = 2  # with every elastic job at its minimum
    SOON = 3  # once the pods that are leaving have gone
    NOW = 4


@dataclass(slots=True, eq=False)
class Assignment:
    node: str
    member: Member
    preemptibility: Preemptibility
    gang: Key | None = None
    slot: int = 0
    pod: Pod | None = None  # None while the seat is only planned
    since: float = 0.0  # when its pod was first seen to have it


Domain = tuple[str, ...]  # a node's values for a pool's topology labels, widest first


@dataclass(slots=True, eq=False)
class NodeState:
    """A node and its seats. Pods can name a node before it is seen, and after it has gone."""

    node: Node | None = None
    pool: str = ""
    resource: str = ""
    domain: Domain = ()
    assignments: dict[Assignment, None] = field(default_factory=dict)
    free: list[dict[str, int]] = field(default_factory=lambda: [{} for _ in Scenario])
    repelling: int = 0
    launchers: int = 0

    def capacity_for(self, shape: Shape, scenario: Scenario) -> int:
        """How many more pods of this shape fit, anti-affinity to other pods aside."""
        free = self.free[scenario]
        count = 1 if shape.alone else None
        for resource, amount in shape.requests:
            fits = free.get(resource, 0) // amount
            if fits <= 0:
                return 0
            if count is None or fits < count:
                count = fits
        if self.node is None or self.node.objection(shape, ever=scenario is Scenario.EMPTY):
            return 0
        return 0 if shape.ports and self.ports_taken(shape, scenario) else count or 0

    def ports_taken(self, shape: Shape, scenario: Scenario, besides: Assignment | None = None) -> bool:
        return any(
            port.clashes(taken)
            for assignment in self.assignments
            if assignment.preemptibility <= scenario and assignment is not besides
            for taken in assignment.member.shape.ports
            for port in shape.ports
        )

    def repels(self, member: Member, scenario: Scenario, besides: Assignment | None = None) -> bool:
        return bool(member.repulsions or self.repelling) and any(
            member.repels(assignment.member) or assignment.member.repels(member)
            for assignment in self.assignments
            if assignment.preemptibility <= scenario and assignment is not besides
        )

    def bears(self, assignment: Assignment, scenario: Scenario) -> bool:
        """Whether a seat that is already counted here leaves the node within its means."""
        shape, free = assignment.member.shape, self.free[scenario]
        return (
            all(free.get(resource, 0) >= 0 for resource, _ in shape.requests)
            and not (shape.ports and self.ports_taken(shape, scenario, assignment))
            and not self.repels(assignment.member, scenario, assignment)
        )

    def suits(self, assignment: Assignment, scenario: Scenario) -> bool:
        """Whether a pod could still be sent to this seat."""
        return (
            self.node is not None
            and not self.node.objection(assignment.member.shape)
            and self.bears(assignment, scenario)
        )

    @property
    def alive(self) -> bool:
        return self.node is not None and self.node.ready

    def charge(self, assignment: Assignment, sign: int) -> None:
        for free in self.free[assignment.preemptibility :]:
            for resource, amount in assignment.member.shape.requests:
                free[resource] = free.get(resource, 0) - sign * amount


class NodeCache:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.journal: list[str] = []  # the nodes that changed, for indexes to catch up with
        self.lasting: list[str] = []  # those that changed in a way that outlasts today's gangs
        self.repelling = 0  # seats with anti-affinity

    def node_state(self, name: str) -> NodeState:
        return self.nodes.get(name) or NodeState()

    def put_node(self, name: str, node: Node | None) -> NodeState:
        node_state = self.nodes.setdefault(name, NodeState())
        node_state.node = node
        node_state.free = [dict(node.allocatable) if node else {} for _ in Scenario]
        for assignment in node_state.assignments:
            node_state.charge(assignment, +1)
        self.note(name)
        self._forget_if_empty(name, node_state)
        return node_state

    def add(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            node_state = self.nodes.get(assignment.node) or self.nodes.setdefault(
                assignment.node, NodeState()
            )
            node_state.assignments[assignment] = None
            node_state.launchers += assignment.slot == LAUNCHER
            if assignment.member.repulsions:
                node_state.repelling += 1
                self.repelling += 1
            node_state.charge(assignment, +1)
            self.note(assignment.node, assignment.preemptibility)

    def remove(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            node_state = self.nodes[assignment.node]
            del node_state.assignments[assignment]
            node_state.launchers -= assignment.slot == LAUNCHER
            if assignment.member.repulsions:
                node_state.repelling -= 1
                self.repelling -= 1
            node_state.charge(assignment, -1)
            self.note(assignment.node, assignment.preemptibility)
            self._forget_if_empty(assignment.node, node_state)

    def set_preemptibility(self, assignment: Assignment, preemptibility: Preemptibility) -> None:
        if assignment.preemptibility is not preemptibility:
            self.remove([assignment])
            assignment.preemptibility = preemptibility
            self.add([assignment])

    def note(self, name: str, preemptibility: Preemptibility = Preemptibility.FIXED) -> None:
        self.journal.append(name)
        if preemptibility <= Scenario.IDLE:
            self.lasting.append(name)

    def _forget_if_empty(self, name: str, node_state: NodeState) -> None:
        if node_state.node is None and not node_state.assignments:
            del self.nodes[name]
