"""Takes a gang off the nodes that are due for maintenance, so that its pods have gone when that starts."""

from admission.model.reasons import Cause
from admission.model.times import format_time
from admission.planner.cycle import Cycle
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment


def leave_closing_nodes(cycle: Cycle, gang: Gang) -> str | None:
    """Unassigns the pods that it can replace, and requeues it for any other. Returns why, if it did."""
    if not cycle.cluster.maintenance.windows:
        return None
    nodes, lead = cycle.cache.nodes, gang.schedule.stop_seconds
    doomed = (each for each in gang.assignments.members() if gang.outlasts(nodes[each.node]))
    due = [each for each in doomed if cycle.reached(gang, nodes[each.node].closes_at - lead)]
    if not due:
        return None
    start = nodes[due[0].node].closes_at
    why = f"node {due[0].node} is " + (
        f"due for maintenance at {format_time(start)}" if start else "in maintenance"
    )
    if all(_is_replaceable(gang, each) for each in due):
        cycle.unassign(gang, due)
    else:
        cycle.requeue(gang, Cause.MAINTENANCE, why)
    return why


def _is_replaceable(gang: Gang, member: Assignment) -> bool:
    pod_set = gang.job.pod_set_at(member.position)
    return member.pod is None or pod_set.independent or (member.worker and gang.resizable)
