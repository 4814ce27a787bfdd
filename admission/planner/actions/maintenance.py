"""Takes a gang off the nodes that are due for maintenance or termination, in time for its pods to go."""

from admission.model.nodes import Node
from admission.model.reasons import Cause
from admission.model.times import format_time
from admission.planner.cycle import Cycle
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment


def leave_closing_nodes(cycle: Cycle, gang: Gang) -> tuple[Cause, str] | None:
    """Unassigns the pods that it can replace, and requeues it for any other. Returns why, if it did."""
    nodes, lead = cycle.cache.nodes, gang.schedule.stop_seconds
    doomed = (each for each in gang.assignments.members() if gang.outlasts(nodes[each.node]))
    due = [each for each in doomed if cycle.reached(gang, nodes[each.node].closes_at - lead)]
    if not due:
        return None
    needed = next((each for each in due if not _is_replaceable(gang, each)), None)
    why = _why(nodes[(needed or due[0]).node].node)
    if needed:
        cycle.requeue(gang, *why)
    else:
        cycle.unassign(gang, due)
    return why


def _why(node: Node | None) -> tuple[Cause, str]:
    assert node
    if node.notice:  # This needs no setting, so its cause must be one that the first release can read.
        return Cause.POD_EVICTED, f"node {node.name} is about to be terminated ({node.notice})"
    when = f"due for maintenance at {format_time(node.closes_at)}" if node.closes_at else "in maintenance"
    return Cause.MAINTENANCE, f"node {node.name} is {when}"


def _is_replaceable(gang: Gang, member: Assignment) -> bool:
    pod_set = gang.job.pod_set_at(member.position)
    return member.pod is None or pod_set.independent or (member.worker and gang.resizable)
