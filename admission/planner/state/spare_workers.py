"""Which of an elastic gang's workers make up its minimum, and which are spare."""

from admission.model.shapes import Shape
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, NodeCache, Preemptibility, Scenario


def most_needed_first(gang: Gang, cache: NodeCache) -> list[Assignment]:
    """A gang's workers, in an order from whose end a shrink takes.

    Last come those on dead nodes, before them the planned ones, those that do not train yet, and those on
    cordoned nodes. Of the rest, those on the coordinator's node come first, and then the lowest ordinals.
    Workers that share a node stay together, so that a shrink frees whole nodes.
    """
    training = gang.elastic_state.training
    workers = sorted(gang.assignments.workers(), key=lambda each: each.position)
    lowest_on = {each.node: each.position.ordinal for each in reversed(workers)}
    if lead := gang.assignments.by_position.get(gang.job.lead):
        lowest_on[lead.node] = -1

    def dispensability(assignment: Assignment) -> tuple[bool, bool, bool, bool, int]:
        state, pod = cache.node_state(assignment.node), assignment.pod
        cordoned = state.node is None or state.node.cordoned
        idle = pod is None or pod.uid not in training
        return not state.alive, pod is None, idle, cordoned, lowest_on[assignment.node]

    return sorted(workers, key=dispensability)


def mark_spare_workers(gang: Gang, cache: NodeCache) -> None:
    if gang.job.elastic and gang.admitted:
        firm = gang.minimum if gang.resizable else gang.assigned_workers
        for index, assignment in enumerate(most_needed_first(gang, cache)):
            cache.set_preemptibility(
                assignment, Preemptibility.FIRM if index < firm else Preemptibility.SPARE
            )


def make_spare_for(shape: Shape, gang: Gang, cache: NodeCache) -> bool:
    """Moves a gang's minimum to workers on nodes that `shape` cannot use, until `mark_spare_workers`."""
    training = gang.elastic_state.training
    wanted, substitutes = [], []
    for assignment in most_needed_first(gang, cache):
        state, pod = cache.node_state(assignment.node), assignment.pod
        if state.capacity_for(shape, Scenario.NO_GANGS):
            if assignment.preemptibility is Preemptibility.FIRM:
                wanted.append(assignment)
        elif (
            assignment.preemptibility is Preemptibility.SPARE and state.alive and pod and pod.uid in training
        ):
            substitutes.append(assignment)
    for firm, spare in zip(reversed(wanted), substitutes, strict=False):
        cache.set_preemptibility(firm, Preemptibility.SPARE)
        cache.set_preemptibility(spare, Preemptibility.FIRM)
    return bool(wanted and substitutes)
