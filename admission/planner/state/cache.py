"""Which pods are assigned to which node. Events keep this current; it is never copied for a pass."""

from collections.abc import Iterable

from admission.model.nodes import Node
from admission.model.shapes import PodInfo
from admission.planner.state.nodes import Assignment, NodeState, Preemptibility
from admission.planner.state.pod_index import PodIndex
from admission.planner.state.resource_quotas import ResourceQuotas


class NodeCache:
    """Notes which nodes have changed, so that the node table can catch up when it is next read."""

    def __init__(self, resource_quotas: ResourceQuotas) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.pods = PodIndex(self.nodes)
        self.resource_quotas = resource_quotas
        self._replaced: set[str] = set()
        self._recounted: set[str] = set()
        self.stale = False  # whether there is anything for `take_changes`
        self.effort = 0  # The planner has no clock, so it measures its work in this: about 5 µs each.

    def node_state(self, name: str) -> NodeState:
        return self.nodes.get(name) or NodeState()

    def spend(self, effort: int) -> None:
        self.effort += effort

    def put_node(self, name: str, node: Node | None) -> NodeState:
        state = self.nodes.setdefault(name, NodeState())
        state.put_node(node)
        self.note_replaced(name)
        if node is None and not state.assignments:
            del self.nodes[name]
        return state

    def note_replaced(self, name: str) -> None:
        """The node itself has changed, or its pool."""
        self._replaced.add(name)
        self.stale = True

    def take_changes(self) -> tuple[set[str], set[str]]:
        """The nodes that have been replaced, and those whose assignments have changed."""
        taken = self._replaced, self._recounted
        self._replaced, self._recounted, self.stale = set(), set(), False
        return taken

    def add(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            state = self.nodes.get(assignment.node) or self.nodes.setdefault(assignment.node, NodeState())
            self._count(state, assignment, +1)

    def remove(self, assignments: Iterable[Assignment]) -> None:
        for assignment in assignments:
            state = self.nodes[assignment.node]
            self._count(state, assignment, -1)
            if state.node is None and not state.assignments:
                del self.nodes[assignment.node]

    def set_preemptibility(self, assignment: Assignment, preemptibility: Preemptibility) -> None:
        if assignment.preemptibility is not preemptibility:
            metered = assignment.info.namespace in self.resource_quotas.namespaces
            if metered:
                self.resource_quotas.count(assignment, -1)
            self.nodes[assignment.node].set_preemptibility(assignment, preemptibility)
            if metered:
                self.resource_quotas.count(assignment, +1)
            if assignment.info.shape.ports:
                self.pods.note_ports_changed()
            self._recounted.add(assignment.node)
            self.stale = True

    def set_info(self, assignment: Assignment, info: PodInfo) -> None:
        self.remove([assignment])
        assignment.update_info(info)
        self.add([assignment])

    def _count(self, state: NodeState, assignment: Assignment, sign: int) -> None:
        state.count(assignment, sign)
        self.pods.count(assignment, sign)
        if assignment.info.namespace in self.resource_quotas.namespaces:
            self.resource_quotas.count(assignment, sign)
        self._recounted.add(assignment.node)
        self.stale = True
        self.effort += 2
