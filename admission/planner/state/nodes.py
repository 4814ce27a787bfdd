"""Which pods are assigned to which node. Events keep this current; it is never copied for a pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from admission.model.keys import JobKey
from admission.model.nodes import Node
from admission.model.pods import FIRST_WORKER, WORKERS, Pod, Position
from admission.model.shapes import PodInfo, Shape


class Preemptibility(IntEnum):
    """How easily an assignment's resources can be had for another pod, the hardest first."""

    HYPOTHETICAL = 0  # exists only while a search asks what an empty cluster could hold
    FIXED = 1  # somebody else's pod, or one of ours that will not terminate
    FIRM = 2  # part of a gang's minimum: the whole gang must be evicted
    SPARE = 3  # an elastic worker above the minimum: its job can shrink
    LEAVING = 4  # terminating, or about to be


class Scenario(IntEnum):
    """A capacity scenario. Each counts the assignments whose preemptibility is at most its own number."""

    NO_PODS = 0  # and every node healthy
    NO_GANGS = 1  # once every gang has ended
    AT_MINIMUM = 2  # as VACATED, and with every elastic job at its minimum
    VACATED = 3  # once the pods that are leaving have gone
    NOW = 4


@dataclass(slots=True, eq=False)
class Assignment:
    """One pod's share of a node. It is planned until the pod has been ungated."""

    node: str
    info: PodInfo
    preemptibility: Preemptibility
    gang: JobKey | None = None
    position: Position = FIRST_WORKER
    pod: Pod | None = None  # None while it is planned
    since: float = 0.0  # when its pod was first seen to have the node

    @property
    def worker(self) -> bool:
        return self.position.pod_set == WORKERS

    def give_to(self, gang: JobKey, position: Position) -> None:
        self.gang, self.position = gang, position

    def update_pod(self, pod: Pod) -> None:
        self.pod = pod


Domain = tuple[str, ...]  # a node's values for a pool's topology labels, widest first


@dataclass(slots=True, eq=False)
class NodeState:
    """A node and its assignments. Pods can name a node before it is seen, and after it has gone."""

    node: Node | None = None
    pool: str = ""
    resource: str = ""  # the one that its pool counts
    domain: Domain = ()
    assignments: dict[Assignment, None] = field(default_factory=dict)
    free: list[dict[str, int]] = field(default_factory=lambda: [{} for _ in Scenario])
    repelling: int = 0  # assignments with anti-affinity
    auxiliaries: int = 0  # assignments of gangs' pods that are not workers

    @property
    def alive(self) -> bool:
        return self.node is not None and self.node.ready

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
        if self.node is None or self.node.objection(shape, ever=scenario is Scenario.NO_PODS):
            return 0
        return 0 if shape.ports and self.ports_taken(shape, scenario) else count or 0

    def ports_taken(self, shape: Shape, scenario: Scenario, besides: Assignment | None = None) -> bool:
        return any(
            port.clashes(taken)
            for other in self.assignments
            if other.preemptibility <= scenario and other is not besides
            for taken in other.info.shape.ports
            for port in shape.ports
        )

    def repels(self, info: PodInfo, scenario: Scenario, besides: Assignment | None = None) -> bool:
        """Whether anti-affinity, in either direction, keeps such a pod off this node."""
        return bool(info.repulsions or self.repelling) and any(
            info.repels(other.info) or other.info.repels(info)
            for other in self.assignments
            if other.preemptibility <= scenario and other is not besides
        )

    def has_room_for(self, assignment: Assignment, scenario: Scenario) -> bool:
        """Whether an assignment that is already counted here fits beside the others."""
        shape, free = assignment.info.shape, self.free[scenario]
        return (
            all(free.get(resource, 0) >= 0 for resource, _ in shape.requests)
            and not (shape.ports and self.ports_taken(shape, scenario, assignment))
            and not self.repels(assignment.info, scenario, assignment)
        )

    def accepts(self, assignment: Assignment, scenario: Scenario) -> bool:
        """As `has_room_for`, and the node's labels, taints and health still let the pod on."""
        return (
            self.node is not None
            and not self.node.objection(assignment.info.shape)
            and self.has_room_for(assignment, scenario)
        )

    def join_pool(self, pool: str = "", resource: str = "", domain: Domain = ()) -> None:
        self.pool, self.resource, self.domain = pool, resource, domain


def _charge(scenarios: list[dict[str, int]], assignment: Assignment, sign: int) -> None:
    requests = assignment.info.shape.requests
    for free in scenarios:
        for resource, amount in requests:
            free[resource] = free.get(resource, 0) - sign * amount


class NodeCache:
    """Every change is also noted in a journal, which the feasibility indexes read and trim."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.journal: list[str] = []  # the names of the nodes that changed
        self.idle_journal: list[str] = []  # those that changed even in the NO_PODS or NO_GANGS scenario
        self.repelling = 0  # assignments with anti-affinity

    def node_state(self, name: str) -> NodeState:
        return self.nodes.get(name) or NodeState()

    def put_node(self, name: str, node: Node | None) -> NodeState:
        state = self.nodes.setdefault(name, NodeState())
        state.node = node
        state.free = [dict(node.allocatable) if node else {} for _ in Scenario]
        for assignment in state.assignments:
            _charge(state.free[assignment.preemptibility :], assignment, +1)
        self.note_change(name)
        self._forget_if_empty(name, state)
        return state

    def add(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            state = self.nodes.get(assignment.node) or self.nodes.setdefault(assignment.node, NodeState())
            state.assignments[assignment] = None
            self._count(state, assignment, +1)

    def remove(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            state = self.nodes[assignment.node]
            del state.assignments[assignment]
            self._count(state, assignment, -1)
            self._forget_if_empty(assignment.node, state)

    def set_preemptibility(self, assignment: Assignment, preemptibility: Preemptibility) -> None:
        """Only the scenarios between the old value and the new see a difference."""
        if (old := assignment.preemptibility) is not preemptibility:
            low, high = (old, preemptibility) if old < preemptibility else (preemptibility, old)
            _charge(self.nodes[assignment.node].free[low:high], assignment, -1 if old is low else +1)
            assignment.preemptibility = preemptibility
            self.note_change(assignment.node, low)

    def set_info(self, assignment: Assignment, info: PodInfo) -> None:
        self.remove([assignment])
        assignment.info = info
        self.add([assignment])

    def note_change(self, name: str, preemptibility: Preemptibility = Preemptibility.FIXED) -> None:
        self.journal.append(name)
        if preemptibility <= Scenario.NO_GANGS:
            self.idle_journal.append(name)

    def _count(self, state: NodeState, assignment: Assignment, sign: int) -> None:
        if assignment.position.pod_set != WORKERS:
            state.auxiliaries += sign
        if assignment.info.repulsions:
            state.repelling += sign
            self.repelling += sign
        _charge(state.free[assignment.preemptibility :], assignment, sign)
        self.note_change(assignment.node, assignment.preemptibility)

    def _forget_if_empty(self, name: str, state: NodeState) -> None:
        if state.node is None and not state.assignments:
            del self.nodes[name]
