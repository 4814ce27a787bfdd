"""Sends an admitted gang's pods to their nodes, and tells an elastic runtime which workers to use.

A gang that is starting is ungated all at once or not at all, except that a pod set which starts after
others waits until those are ready.
"""

from collections import Counter

from admission.model import keys
from admission.model.elastic import Membership
from admission.model.patches import Ungate
from admission.model.pods import WORKERS, Pod
from admission.model.reservations import FlavorConstraints
from admission.model.selectors import Requirement, Selector
from admission.planner.actions.progress import ready_pods
from admission.planner.cycle import Cycle
from admission.planner.placement.pod_rules import breaking_rules
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, NodeState, Scenario

STRAGGLER_PATIENCE = 10.0  # how long workers wait for others that are still starting, to save a resize


def ungate(cycle: Cycle, gang: Gang) -> None:
    membership = _membership(cycle, gang)
    if membership:
        for pod in gang.assignments.pods():
            if pod.position.pod_set == membership.pod_set and pod.membership != membership.text:
                cycle.publish(gang, pod, membership.text)

    for each in gang.assignments.members() if cycle.cluster.pools.autoscaled else ():
        if each.pod and not each.pod.protected and _needs_protection(cycle, gang, each):
            cycle.protect(gang, each.pod)

    gated = gang.gated_pods()
    planned = [each for each in gang.assignments.planned() if each.position in gated]
    blocked = set(breaking_rules(cycle.cluster, planned, Scenario.NOW))
    # One charge covers a pod and its successor, so they must not run together.
    vacating = {each.position for each in gang.assignments.former if each.pod and each.pod.member}
    blocked.update(each for each in planned if each.position in vacating)
    vacant = [
        each for each in planned if each not in blocked and _is_vacant(cycle.cache.nodes[each.node], each)
    ]
    if len(vacant) < len(planned):
        cycle.cluster.dirty.keep(gang.key)  # It waits for somebody else's pod to go.
    if not vacant or (gang.grant.running_at is None and not _can_start(gang, vacant)):
        return
    for number, pod_set in enumerate(gang.job.pod_sets):
        its_own = [each for each in vacant if each.position.pod_set == number]
        if its_own and all(_is_ready(cycle, gang, earlier) for earlier in pod_set.starts_after):
            text = membership.text if membership and membership.pod_set == number else None
            for each in its_own:
                cycle.ungate(gang, _ungate(cycle, gang, each, gated[each.position], text))


def _membership(cycle: Cycle, gang: Gang) -> Membership | None:
    runtime, training = gang.job.runtime, gang.elastic_state.training
    if runtime is None or (runtime.restarts_to_resize and gang.is_ending):
        return None
    workers = sorted(ready_pods(cycle, gang), key=lambda pod: pod.position)
    staying = [pod for pod in workers if pod.uid in training]
    if runtime.restarts_to_resize and len(training) == len(staying) < len(workers) < gang.size:
        first = min(pod.since for pod in workers if pod.uid not in training)
        workers = workers if cycle.reached(gang, first + STRAGGLER_PATIENCE) else staying
    return runtime.publish(gang.job, gang.elastic_state.min_np or gang.grant.min_np, workers)


def _is_vacant(state: NodeState, assignment: Assignment) -> bool:
    """Whether the pod would fit this moment. Other gangs' planned assignments do not count."""
    if state.has_room_for(assignment, Scenario.NOW):
        return True
    free, shape = Counter(state.node.allocatable if state.node else {}), assignment.info.shape
    for other in state.assignments:
        if (other.pod or other.gang in (None, assignment.gang)) and not assignment.displaces(other):
            free.subtract(dict(other.info.shape.requests))
            if other is not assignment and shape.clashes(other.info.shape):
                return False
    return all(free[resource] >= 0 for resource, _ in shape.requests)


def _can_start(gang: Gang, vacant: list[Assignment]) -> bool:
    """Whether the first pod sets have their minimum on vacant nodes, and the later ones have been created."""
    placed = Counter(pod.position.pod_set for pod in gang.assignments.pods())
    placed.update(position.pod_set for position in gang.completed())
    can_go = placed + Counter(each.position.pod_set for each in vacant)
    created = placed + Counter(position.pod_set for position in gang.gated_pods())
    for number, pod_set in enumerate(gang.job.pod_sets):
        have = created[number] if pod_set.starts_after else can_go[number]
        if have < (gang.minimum if number == WORKERS else pod_set.min) and not pod_set.created_late:
            return False
    return True


def _is_ready(cycle: Cycle, gang: Gang, pod_set: int) -> bool:
    ready = sorted(pod.since for pod in ready_pods(cycle, gang, pod_set))
    done = len(ready) + sum(position.pod_set == pod_set for position in gang.completed())
    if pod_set != WORKERS:
        return done >= gang.job.pod_sets[pod_set].min
    if done >= gang.size:
        return True
    return len(ready) >= gang.minimum and cycle.reached(gang, ready[gang.minimum - 1] + STRAGGLER_PATIENCE)


def _ungate(cycle: Cycle, gang: Gang, assignment: Assignment, pod: Pod, membership: str | None) -> Ungate:
    reservation = cycle.cluster.kueue.reservations.get(gang.key)
    flavor = reservation.flavor(assignment.position.pod_set) if reservation else FlavorConstraints()
    fence = None
    # A pin cannot be taken back, so it would be the end of a lone pod whose node somebody else takes first.
    irreplaceable = not gang.job.operator and gang.job.min_pods == 1
    if irreplaceable or assignment.info.shape.unjudged or _pin_would_break_spread(cycle, assignment):
        fence = _fence(cycle, gang, assignment) + _not_on_avoided_nodes(cycle, gang) + flavor.selector
    pool, pools = gang.pool_of(assignment), cycle.cluster.pools
    its_pools = (pool, cycle.cache.nodes[assignment.node].pool)
    added = (each for name in its_pools if name in pools for each in pools[name].spec.tolerations)
    tolerations = tuple(dict.fromkeys((*flavor.tolerations, *added)))
    protects = _needs_protection(cycle, gang, assignment)
    return Ungate(pod, assignment.node, (gang.job.queue, pool), fence, tolerations, membership, protects)


def _needs_protection(cycle: Cycle, gang: Gang, member: Assignment) -> bool:
    """Spare workers too. An autoscaler would not wait for their drain, so Tidegate takes them off itself."""
    pools = gang.pool, gang.pool_of(member), cycle.cache.nodes[member.node].pool
    return any(each in cycle.cluster.pools.autoscaled for each in pools)


def _pin_would_break_spread(cycle: Cycle, assignment: Assignment) -> bool:
    """To the scheduler a pinned pod has one domain. Below `minDomains`, that may hold only `maxSkew`."""
    present = cycle.cache.nodes[assignment.node].assignments
    return any(
        sum(spread.term.selects(each.info.namespace, each.info.labels, {}) for each in present)
        > spread.max_skew
        for spread in assignment.info.rules.spread
        if spread.min_domains > 1 and spread.honors_affinity
    )


def _fence(cycle: Cycle, gang: Gang, assignment: Assignment) -> Selector:
    """A pod whose constraints the planner cannot judge is not pinned, only kept in its pool and domain."""
    pools, label = cycle.cluster.pools, gang.job.required_topology
    node = cycle.cache.nodes[assignment.node].node
    if not assignment.info.shape.amount(pools.resource(pool := gang.pool_of(assignment))):
        return ()
    fence = pools[pool].fence(cycle.cache)
    if node and label and label in node.labels:
        fence += (Requirement(label, "In", (node.labels[label],)),)
    return fence


def _not_on_avoided_nodes(cycle: Cycle, gang: Gang) -> Selector:
    """Left to itself, the scheduler could send such a pod to a node that has failed it, or is closing."""
    avoided = {*gang.failures.avoid, *cycle.cluster.failing.verdicts}
    if cycle.cluster.maintenance.windows:
        last = gang.worker.shape.runs_past
        avoided.update(name for name, state in cycle.cache.nodes.items() if state.closes_at <= last)
    nodes = (cycle.cache.node_state(name).node for name in sorted(avoided))
    names = tuple(e.labels.get(keys.HOSTNAME, e.name) for e in nodes if e and not e.prospective_in)
    return (Requirement(keys.HOSTNAME, "NotIn", names),) if names else ()
