"""Spare workers make way for other people's pods that the scheduler cannot place."""

from admission.model.reasons import Cause
from admission.model.shapes import PodInfo, Shape
from admission.planner.cycle import Cycle
from admission.planner.placement.prefilter import is_plain, might_fit
from admission.planner.placement.requests import Request
from admission.planner.placement.search import would_place
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.candidates import spare_workers
from admission.planner.preemption.commit import has_write_in_flight, shrink
from admission.planner.preemption.simulate import Simulation
from admission.planner.state.foreign_pods import UnschedulablePod
from admission.planner.state.node_table import ANYWHERE
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.resolve import look_up_claims

# A pod that has had room for this long and is still not bound is kept off by something that we cannot see.
PATIENCE = 60.0
MOST_PODS = 128  # at a time


def make_way(cycle: Cycle, kept: Transaction) -> None:
    """Adds the pods' places to `kept`, so that no later step of the pass takes them back."""
    hopeless: set[Shape] = set()
    tried = 0
    waiting = cycle.cluster.foreign.unschedulable.values() if cycle.cluster.elastic else ()
    for neighbour in sorted(waiting, key=lambda each: (-each.pod.info.priority, each.pod.key)):
        pod, since, backoff = neighbour.pod, neighbour.fits_since, cycle.cluster.preemption_backoff
        if pod.info.shape in hopeless or (since is not None and cycle.now >= since + PATIENCE):
            continue
        if (tried := tried + 1) > MOST_PODS:
            return
        began, search = cycle.cache.effort, (pod.key, pod.uid)
        if not (cycle.is_due(backoff.retry_at(search)) and (info := _judged(cycle, pod.info))):
            continue
        if place := _find_place(cycle, neighbour, info):
            kept.add(place)
            cycle.count_move()
        else:
            backoff.add(search, 4 + cycle.cache.effort - began)
            if is_plain(cycle.cluster, [info]):
                hopeless.add(info.shape)


def _judged(cycle: Cycle, info: PodInfo) -> PodInfo | None:
    """None if the planner cannot tell where the pod fits, or if it fits nowhere for its claims."""
    [needs] = look_up_claims(cycle.cluster.surroundings, [info], [1])
    info = needs.applied_to(info) if needs else info
    return None if info.shape.unjudged or (needs and needs.blockers) else info


def _find_place(cycle: Cycle, neighbour: UnschedulablePod, info: PodInfo) -> list[Assignment] | None:
    cluster, pod = cycle.cluster, neighbour.pod
    request = Request(ANYWHERE, info, 1, metered=False)
    if not might_fit(cluster, request.demand, ANYWHERE, Scenario.AT_MINIMUM):
        return None
    if assignments := would_place(cluster, request, Scenario.NOW):
        cycle.wake(neighbour.note_room(cycle.now) + PATIENCE)
        return assignments
    neighbour.note_no_room()
    candidates = spare_workers(cycle, list(cluster.quotas), lambda gang: gang.priority <= info.priority)
    found = Simulation(cluster, request).run(candidates)
    if found is None or has_write_in_flight(found.targets):
        return None
    shrink(cycle, found.targets, Cause.NEIGHBOUR, f"to make room for pod {pod.namespace}/{pod.name}")
    return found.assignments
