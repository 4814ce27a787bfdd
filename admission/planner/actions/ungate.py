"""Lets an admitted gang's pods go to their seats, workers together and launcher last, and lists its hosts."""

from collections import Counter

from admission.model import keys
from admission.model.patches import Ungate
from admission.model.pods import LAUNCHER, Pod
from admission.model.selectors import Requirement, Selector
from admission.planner.actions.progress import ready_workers
from admission.planner.cycle import Cycle
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, NodeState, Scenario
from admission.runtimes.horovod.hosts import Host, launch_minimum, render_hosts

STRAGGLER_PATIENCE = 10.0  # how long a launcher waits for workers above the minimum, to save a resize


def ungate(cycle: Cycle, gang: Gang) -> None:
    gated = gang.gated_pods()
    planned = [
        assignment
        for assignment in gang.assignments.values()
        if assignment.pod is None and assignment.slot in gated
    ]
    vacant = [
        assignment for assignment in planned if _is_vacant(cycle.cache.nodes[assignment.node], assignment)
    ]
    if len(vacant) < len(planned):
        cycle.view.stale[gang.key] = None  # It waits for somebody else's pod to go.
    workers = [assignment for assignment in vacant if assignment.slot != LAUNCHER]
    placed = sum(assignment.pod is not None for assignment in gang.workers())
    has_launcher = LAUNCHER in gated or gang.launcher_pod or gang.job.launcher_waits
    if gang.grant.running_at is not None or (placed + len(workers) >= gang.minimum and has_launcher):
        cycle.change(gang).ungates += [
            _ungate(cycle, gang, assignment, gated[assignment.slot]) for assignment in workers
        ]

    if launcher := gang.launcher_pod:
        if gang.job.elastic and (hosts := _hosts(cycle, gang, launcher)) != launcher.hosts:
            cycle.change(gang).hosts = (launcher, hosts)
    elif gang.assignments.get(LAUNCHER) in vacant and _workers_are_ready(cycle, gang):
        hosts_at_start = _hosts(cycle, gang, None) if gang.job.elastic else None
        cycle.change(gang).ungates.append(
            _ungate(cycle, gang, gang.assignments[LAUNCHER], gated[LAUNCHER], hosts_at_start)
        )


def _is_vacant(node_state: NodeState, assignment: Assignment) -> bool:
    """Whether the pod would fit this moment. Seats that others are still waiting for do not count."""
    if node_state.bears(assignment, Scenario.NOW):
        return True
    present = [
        other for other in node_state.assignments if other.gang in (None, assignment.gang) or other.pod
    ]
    free = Counter(node_state.node.allocatable if node_state.node else {})
    for other in present:
        free.subtract(dict(other.member.shape.requests))
    shape = assignment.member.shape
    clash = node_state.ports_taken(shape, Scenario.NOW, assignment) or node_state.repels(
        assignment.member, Scenario.NOW, assignment
    )
    return not clash and all(free[resource] >= 0 for resource, _ in shape.requests)


def _workers_are_ready(cycle: Cycle, gang: Gang) -> bool:
    ready = sorted(pod.since for pod in ready_workers(cycle, gang))
    if len(ready) + len(gang.finished_slots()) >= gang.size:
        return True
    return len(ready) >= gang.minimum and cycle.reached(gang, ready[gang.minimum - 1] + STRAGGLER_PATIENCE)


def _hosts(cycle: Cycle, gang: Gang, launcher: Pod | None) -> str:
    job, pods = gang.job, sorted(ready_workers(cycle, gang), key=lambda pod: pod.slot)
    minimum = (launcher and launch_minimum(launcher.hosts)) or gang.grant.min_np
    return render_hosts(job.slots, minimum, (Host(job.host_name(pod.slot), pod.uid, pod.ip) for pod in pods))


def _ungate(cycle: Cycle, gang: Gang, assignment: Assignment, pod: Pod, hosts: str | None = None) -> Ungate:
    reservation = cycle.view.quota_reservations.get(gang.key)
    flavor, tolerations = reservation.flavor(assignment.slot == LAUNCHER) if reservation else ((), ())
    fence = (
        _fence(cycle, gang, assignment) + _shunned(cycle, gang) + flavor
        if pod.member.shape.unjudged
        else None
    )
    return Ungate(pod, assignment.node, (gang.job.queue, gang.pool), fence, tolerations, hosts)


def _fence(cycle: Cycle, gang: Gang, assignment: Assignment) -> Selector:
    """A pod whose constraints the planner cannot judge is not pinned, only kept in its pool and domain."""
    view, node, label = cycle.view, cycle.cache.nodes[assignment.node].node, gang.job.required_topology
    if not assignment.member.shape.amount(view.pools.resource(gang.pool)):
        return ()
    fence = view.pools[gang.pool].fence(cycle.cache)
    if node and label and label in node.labels:
        fence += (Requirement(label, "In", (node.labels[label],)),)
    return fence


def _shunned(cycle: Cycle, gang: Gang) -> Selector:
    """Left to itself, the scheduler would send such a pod back to the node that has just failed it."""
    nodes = (
        cycle.cache.node_state(name).node for name in sorted({*gang.avoid, *cycle.view.failing.verdicts})
    )
    names = tuple(node.labels.get(keys.HOSTNAME, node.name) for node in nodes if node)
    return (Requirement(keys.HOSTNAME, "NotIn", names),) if names else ()
