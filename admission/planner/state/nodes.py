"""One node, the pods that are assigned to it, and what is free on it in each scenario."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

from admission.model.keys import JobKey
from admission.model.nodes import Node
from admission.model.pods import FIRST_WORKER, WORKERS, Pod, Position
from admission.model.shapes import PodInfo


class Preemptibility(IntEnum):
    """How easily an assignment's resources can be had for another pod, the hardest first."""

    HYPOTHETICAL = 0  # exists only while a search asks what an empty cluster could hold
    FIXED = 1  # somebody else's pod, or one that will not terminate
    FIRM = 2  # part of a gang's minimum: the whole gang must be evicted
    MOVABLE = 3  # part of an elastic gang's minimum: another worker can take its place there
    SPARE = 4  # an elastic worker above the minimum: its job can shrink
    LEAVING = 5  # terminating, or about to be


class Scenario(IntEnum):
    """A capacity scenario. Each counts the assignments whose preemptibility is at most its own number."""

    NO_PODS = 0  # and every node healthy
    NO_GANGS = 1  # once every gang has ended
    NO_ELASTIC_WORKERS = 2  # an upper bound for what shrinking and moving them can free
    AT_MINIMUM = 3  # as VACATED, and with every elastic job at its minimum
    VACATED = 4  # once the pods that are leaving have gone
    NOW = 5


@dataclass(slots=True, eq=False)
class Assignment:
    """One pod's share of a node. It is planned until the pod has been ungated."""

    node: str  # empty for somebody else's pod that has none yet, which only a ResourceQuota counts
    info: PodInfo
    preemptibility: Preemptibility
    gang: JobKey | None = None
    position: Position = FIRST_WORKER
    pod: Pod | None = None  # None while it is planned, and for somebody else's pod
    since: float = 0.0  # since when the scheduler has had no known reason not to bind its pod
    delayed: bool = False  # whether it had such a reason when last looked at
    foreign: str | None = None  # the name of somebody else's pod

    @property
    def worker(self) -> bool:
        return self.position.pod_set == WORKERS

    def give_to(self, gang: JobKey, position: Position) -> None:
        self.gang, self.position = gang, position

    def update_info(self, info: PodInfo) -> None:
        """Only while it is not in the cache."""
        self.info = info

    def update_pod(self, pod: Pod) -> None:
        self.pod = pod

    def note_delay(self, delayed: bool, now: float) -> None:
        if delayed or self.delayed:
            self.since = now
        self.delayed = delayed

    def displaces(self, other: "Assignment") -> bool:
        """Whether the scheduler would preempt that pod, once this one is pinned to its node."""
        return other.foreign is not None and other.node == self.node and self.info.displaces(other.info)


@dataclass(slots=True, eq=False)
class NodeState:
    """A node and its assignments. Pods can name a node before it is seen, and after it has gone."""

    node: Node | None = None
    pool: str = ""
    resource: str = ""  # the one that its pool counts
    assignments: dict[Assignment, None] = field(default_factory=dict)
    free: list[dict[str, int]] = field(default_factory=lambda: [{} for _ in Scenario])
    auxiliaries: int = 0  # assignments of gangs' pods that are not workers

    @property
    def alive(self) -> bool:
        return self.node is not None and self.node.ready

    @property
    def closes_at(self) -> float:
        return self.node.closes_at if self.node else math.inf

    def has_room_for(self, assignment: Assignment, scenario: Scenario, *, displacing: bool = True) -> bool:
        """Whether an assignment that is already counted here has its resources and its host ports."""
        shape, free = assignment.info.shape, self.free[scenario]
        if not shape.ports and all(free.get(resource, 0) >= 0 for resource, _ in shape.requests):
            return True
        lacking = {resource: -free.get(resource, 0) for resource, _ in shape.requests}
        for other in self.assignments:
            if other.preemptibility > scenario or other is assignment:
                continue
            if displacing and assignment.displaces(other):
                for resource, amount in other.info.shape.requests:
                    lacking[resource] = lacking.get(resource, 0) - amount
            elif shape.ports and shape.clashes(other.info.shape):
                return False
        return all(amount <= 0 for amount in lacking.values())

    def put_node(self, node: Node | None) -> None:
        self.node, self.free = node, [dict(node.allocatable) if node else {} for _ in Scenario]
        for assignment in self.assignments:
            _charge(self.free[assignment.preemptibility :], assignment, +1)

    def join_pool(self, pool: str = "", resource: str = "") -> None:
        self.pool, self.resource = pool, resource

    def count(self, assignment: Assignment, sign: int) -> None:
        """Adds an assignment, or for -1 removes it."""
        if sign > 0:
            self.assignments[assignment] = None
        else:
            del self.assignments[assignment]
        if assignment.position.pod_set != WORKERS:
            self.auxiliaries += sign
        _charge(self.free[assignment.preemptibility :], assignment, sign)

    def set_preemptibility(self, assignment: Assignment, new: Preemptibility) -> None:
        """Only the scenarios between the old value and the new see a difference."""
        old, assignment.preemptibility = assignment.preemptibility, new
        _charge(self.free[old:new] or self.free[new:old], assignment, -1 if old < new else +1)


def _charge(scenarios: list[dict[str, int]], assignment: Assignment, sign: int) -> None:
    for resource, amount in assignment.info.shape.requests:
        amount *= sign
        for free in scenarios:
            try:
                free[resource] -= amount
            except KeyError:
                free[resource] = -amount
