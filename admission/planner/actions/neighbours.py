"""Spare workers make way for other people's pods that the scheduler cannot place."""

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.cycle import Cycle
from admission.planner.placement.search import Request, fits, might_fit
from admission.planner.preemption.candidates import spare_workers
from admission.planner.preemption.simulate import Simulation, shrink
from admission.planner.state.feasibility import ANYWHERE
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.view import Neighbour

# A pod that has had room for this long and is still not bound is kept off by something that we cannot see.
PATIENCE = 60.0


def make_way(cycle: Cycle) -> list[Assignment]:
    """Returns seats that keep the pods' places for the rest of the pass, so that nobody takes them back."""
    assignments: list[Assignment] = []
    hopeless: set[Shape] = set()
    waiting = cycle.view.neighbours.values() if cycle.view.elastic else ()
    for neighbour in sorted(waiting, key=lambda each: (-each.pod.priority, each.pod.key)):
        shape, since = neighbour.pod.member.shape, neighbour.fits_since
        if shape.unjudged or shape in hopeless or (since is not None and cycle.now >= since + PATIENCE):
            continue
        if found := _assign(cycle, neighbour):
            cycle.cache.add(found)
            cycle.moves += 1
            assignments += found
        else:
            hopeless.add(shape)
    return assignments


def _assign(cycle: Cycle, neighbour: Neighbour) -> list[Assignment] | None:
    view, pod = cycle.view, neighbour.pod
    request = Request(ANYWHERE, pod.member, 1)
    if not might_fit(view, request.demand, ANYWHERE, Scenario.SHRUNK):
        return None
    if assignments := fits(view, request, Scenario.NOW):
        neighbour.fits_since = cycle.now if neighbour.fits_since is None else neighbour.fits_since
        cycle.wake(neighbour.fits_since + PATIENCE)
        return assignments
    neighbour.fits_since = None
    candidates = spare_workers(cycle, list(view.usages.values()), lambda gang: gang.priority <= pod.priority)
    targets = Simulation(cycle, request).run(candidates)
    if targets is None or any(candidate.gang.write_in_flight for candidate in targets.taken):
        return None
    shrink(cycle, targets.taken, Cause.NEIGHBOUR, f"to make room for pod {pod.namespace}/{pod.name}")
    return targets.assignments
