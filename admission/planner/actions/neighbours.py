"""Spare workers make way for other people's pods that the scheduler cannot place."""

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.cycle import Cycle
from admission.planner.placement.prefilter import might_fit
from admission.planner.placement.requests import Request
from admission.planner.placement.search import would_place
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.candidates import spare_workers
from admission.planner.preemption.commit import has_write_in_flight, shrink
from admission.planner.preemption.simulate import Simulation
from admission.planner.state.feasibility import ANYWHERE
from admission.planner.state.foreign_pods import UnschedulablePod
from admission.planner.state.nodes import Assignment, Scenario

# A pod that has had room for this long and is still not bound is kept off by something that we cannot see.
PATIENCE = 60.0


def make_way(cycle: Cycle, kept: Transaction) -> None:
    """Adds the pods' places to `kept`, so that no later step of the pass takes them back."""
    hopeless: set[Shape] = set()
    waiting = cycle.cluster.foreign.unschedulable.values() if cycle.cluster.elastic else ()
    for neighbour in sorted(waiting, key=lambda each: (-each.pod.priority, each.pod.key)):
        shape, since = neighbour.pod.info.shape, neighbour.fits_since
        if shape.unjudged or shape in hopeless or (since is not None and cycle.now >= since + PATIENCE):
            continue
        if place := _find_place(cycle, neighbour):
            kept.add(place)
            cycle.count_move()
        else:
            hopeless.add(shape)


def _find_place(cycle: Cycle, neighbour: UnschedulablePod) -> list[Assignment] | None:
    cluster, pod = cycle.cluster, neighbour.pod
    request = Request(ANYWHERE, pod.info, 1)
    if not might_fit(cluster, request.demand, ANYWHERE, Scenario.AT_MINIMUM):
        return None
    if assignments := would_place(cluster, request, Scenario.NOW):
        cycle.wake(neighbour.note_room(cycle.now) + PATIENCE)
        return assignments
    neighbour.note_no_room()
    candidates = spare_workers(cycle, list(cluster.quotas), lambda gang: gang.priority <= pod.priority)
    found = Simulation(cluster, request).run(candidates)
    if found is None or has_write_in_flight(found.targets):
        return None
    shrink(cycle, found.targets, Cause.NEIGHBOUR, f"to make room for pod {pod.namespace}/{pod.name}")
    return found.assignments
