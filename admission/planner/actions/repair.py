"""Keeps an admitted gang whole: replaces what it has lost, or returns it to the queue."""

from itertools import chain

from admission.model.reasons import Cause
from admission.model.status import Measured
from admission.model.times import backoff
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.cleanup import is_lost
from admission.planner.actions.extras import reconcile_extras
from admission.planner.actions.failures import AVOID_FOR, react_to_failures, refusal_of
from admission.planner.actions.maintenance import leave_closing_nodes
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.placement.fit import barred, lets_on
from admission.planner.placement.requests import more_members
from admission.planner.placement.search import assume
from admission.planner.preemption.commit import commit_preemption
from admission.planner.preemption.simulate import Simulation
from admission.planner.preemption.targets import find_preemption
from admission.planner.standing import quota_left
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario

# The scheduler may not yet have seen a pod go that the planner has. It retries within this time.
UNSCHEDULABLE_PATIENCE = 12.0


def repair(allocator: Allocator, gang: Gang) -> None:
    cycle = allocator.cycle
    if stop := _reason_to_stop(cycle, gang):
        cycle.requeue(gang, *stop)
        return
    if gang.is_ending:
        return
    react_to_failures(cycle, gang)
    _follow_pool(cycle, gang)
    _follow_range(cycle, gang)
    _follow_need(cycle, gang)
    _unassign_refused(cycle, gang)
    closing = leave_closing_nodes(cycle, gang) if gang.admitted else None
    if not gang.admitted:
        return
    _check_plans(cycle, gang)
    cycle.account_for(gang)

    whole = _restore_minimum(allocator, gang)
    if not whole and closing:
        cycle.requeue(gang, *closing)
        return
    if not whole and gang.grant.running_at is None:
        _start_over(cycle, gang)
        return
    if gang.job.elastic:
        reconcile_extras(cycle, gang)
    if not whole:
        cycle.cluster.dirty.keep(gang.key)  # Any pass may be the one that finds room.
    gang.assignments.forget_losses()


def _reason_to_stop(cycle: Cycle, gang: Gang) -> tuple[Cause, str] | None:
    kueue = cycle.cluster.kueue
    if (policy := cycle.cluster.queue_policy(gang)).stop_policy == "HoldAndDrain":
        return Cause.QUEUE_DRAINED, f"queue {policy.stopped_by or policy.name} has stopPolicy HoldAndDrain"
    if gang.grant.from_kueue and gang.key not in kueue.reservations:
        said = kueue.messages.get(gang.key)
        return Cause.KUEUE, "Kueue took back its quota" + (f" ({said})" if said else "")
    if gang.grant.pods is not None and (
        gang.job.min_pods > gang.grant.pods or gang.job.min_workers > gang.size
    ):
        return (
            Cause.PLACEMENT_LOST,
            "it has been restarted or scaled up, and needs more pods than it holds room for",
        )
    if gang.pod_events.disrupted:
        return Cause.POD_EVICTED, f"pod {gang.pod_events.disrupted} was evicted"
    for pod in filter(gang.job.may_own, gang.pods.values()):
        if not gang.job.replaces(pod.position) and not pod.finished and is_lost(cycle, gang, pod):
            return Cause.WORKER_LOST, f"pod {pod.name} was lost with node {pod.node}"
    return None


def _follow_pool(cycle: Cycle, gang: Gang) -> None:
    """A grant follows its nodes to another pool, if its queue has quota there or its own has been deleted."""
    if not gang.pool:
        return
    members = (each for each in gang.assignments.members() if each.pod and each not in gang.away)
    placed = ((cycle.cache.node_state(each.node), each) for each in members)
    pools = {state.pool for state, each in placed if each.info.shape.amount(state.resource)}
    if pools and gang.pool not in pools:
        open_to_it = [pool for pool in cycle.cluster.pools_for(gang) if pool in pools]
        if not open_to_it and gang.pool not in cycle.cluster.pools:
            open_to_it = [min(pools)]
        if len(open_to_it) == 1:
            cycle.amend_grant(gang, pool=open_to_it[0])
            cycle.account_for(gang)


def _follow_range(cycle: Cycle, gang: Gang) -> None:
    """A new minimum applies once the job is that large, and only as far down as its runtime allows."""
    job = gang.job
    wanted = max(job.min_workers, gang.elastic_state.min_np // job.procs_per_worker)
    if job.elastic and wanted != gang.minimum and wanted <= gang.size:
        cycle.amend_grant(gang, min_np=wanted * job.procs_per_worker)


def _follow_need(cycle: Cycle, gang: Gang) -> None:
    """A rigid job whose work is running out holds only what it still needs."""
    job = gang.job
    if gang.grant.pods not in (None, job.min_pods):
        processes = job.min_workers * job.procs_per_worker
        cycle.amend_grant(gang, min_np=processes, max_np=processes, pods=job.min_pods)


def _unassign_refused(cycle: Cycle, gang: Gang) -> None:
    """A refused pod is replaced. But deleting a coordinator could count against the job's backoffLimit."""
    refused = [each for each in gang.assignments.members() if _is_refused(cycle, gang, each)]
    if coordinator := next((each for each in refused if each.position == gang.job.coordinator), None):
        name = gang.job.pod_set_at(coordinator.position).noun
        _requeue_unplaced(
            cycle, gang, f"the scheduler refused its {name}'s node{refusal_of(coordinator.pod)}"
        )
        return
    for each in refused:
        what = f"{gang.job.pod_set_at(each.position).noun} {each.position.ordinal}"
        message = f"the scheduler refused node {each.node} for {what}{refusal_of(each.pod)}"
        cycle.post(gang, EventReason.WORKER_REPLACED, message)
    cycle.unassign(gang, refused)


def _is_refused(cycle: Cycle, gang: Gang, assignment: Assignment) -> bool:
    """Whether an ungated pod can no longer get the node that it is pinned to."""
    pod = assignment.pod
    if pod is None or pod.bound or pod.unpinned or pod.unschedulable_since is None:
        return False
    if not gang.job.operator:  # Nobody would make another, so it has until startTimeout.
        return False
    state, shape, resolved = cycle.cache.nodes[assignment.node], pod.info.shape, gang.resolved
    if resolved.unbound and not resolved.blocker:  # Another claim may have taken the node's last volume.
        shape = shape.having(confinements=gang.info_at(assignment.position).shape.confinements)
    if not (
        state.has_room_for(assignment, Scenario.VACATED) and lets_on(cycle.cluster, shape, assignment.node)
    ):
        return True
    # The scheduler may be waiting for a volume, or for the pods that it preempts.
    delayed = resolved.unbound or not state.has_room_for(assignment, Scenario.NOW, displacing=False)
    assignment.note_delay(delayed, cycle.now)
    if delayed:
        cycle.cluster.dirty.keep(gang.key)
        return False
    # The pod's own condition dates from its creation, since it was not scheduled while gated either.
    if cycle.reached(gang, max(assignment.since, pod.unschedulable_since) + UNSCHEDULABLE_PATIENCE):
        gang.failures.avoid_until(assignment.node, cycle.now + AVOID_FOR, pod.refusal)
        return True
    return False


def _check_plans(cycle: Cycle, gang: Gang) -> None:
    """Resizes each planned assignment to the pod as it really is, and drops those that then do not fit."""
    cache, gated, planned = cycle.cache, gang.gated_pods(), gang.assignments.planned()
    for assignment in planned:
        info, pod = gang.info_at(assignment.position), gated.get(assignment.position)
        if pod:
            requests = pod.info.plus(gang.resolved.devices[assignment.position.pod_set]).shape.requests
            info = info if requests == info.shape.requests else info.having(requests=requests)
        if assignment.info.shape is not info.shape or assignment.info.rules != info.rules:
            cache.set_info(assignment, info)
    resource = cycle.cluster.pools.resource(gang.pool)
    refused = barred(cycle.cluster, planned, Scenario.VACATED)
    for assignment in reversed(planned):
        state = cache.nodes[assignment.node]
        left_the_pool = state.pool != gang.pool_of(assignment) and assignment.info.shape.amount(resource)
        if left_the_pool or assignment in refused or not state.has_room_for(assignment, Scenario.VACATED):
            cycle.unassign(gang, [assignment])


def _restore_minimum(allocator: Allocator, gang: Gang) -> bool:
    """Finds nodes for what the gang lacks of its minimum. Returns False if there are none.

    Its grant already pays for these pods, so quota is not checked. They may displace no gang.
    """
    cycle, cluster, completed = allocator.cycle, allocator.cluster, gang.completed()
    healthy = gang.assigned_workers
    if gang.job.elastic:
        at_home = (each for each in gang.assignments.workers() if each not in gang.away)
        healthy = sum(cycle.cache.node_state(each.node).alive for each in at_home)
    workers = max(0, gang.minimum - healthy - gang.count_workers(completed))
    usage = cluster.quotas.usage(gang.job.queue, gang.pool)
    if not workers and completed.issuperset(gang.unassigned_auxiliaries()):
        return not _outgrew_quota(cycle, gang)

    # An auxiliary pod that is only planned, and has no worker beside it, follows the workers.
    nodes = {each.node for each in gang.assignments.workers()}
    cycle.unassign(gang, (a for a in gang.assignments.auxiliaries() if not a.pod and a.node not in nodes))
    auxiliaries = (each for each in gang.unassigned_auxiliaries() if each not in completed)
    request = more_members(cluster, gang, workers, auxiliaries, metered=False)
    assignments = assume(cluster, request, Scenario.NOW)
    if assignments is None:
        policy = allocator.preemption_policy(
            usage, 0, allocator.preemptor(gang)._replace(starved=True, may_evict=False)
        )
        preemption = find_preemption(Simulation(cluster, request), policy, evicting=False)
        if preemption is None:
            return False
        if not commit_preemption(cycle, gang, preemption):
            cluster.dirty.keep(gang.key)
            return True
        assignments = preemption.assignments

    # At its queue's limit, a replacement takes the ordinal of a terminating worker, and so waits for it.
    charge = workers * gang.worker.shape.amount(cluster.pools.resource(gang.pool))
    at_limit = gang.job.elastic and charge > usage.available(Scenario.NOW, gang.job.user)
    cycle.assign(
        gang, assignments, chain(_vacating(cycle, gang) if at_limit else (), cycle.free_ordinals(gang))
    )
    cycle.account_for(gang)
    return not _outgrew_quota(cycle, gang)


def _vacating(cycle: Cycle, gang: Gang) -> list[int]:
    """The ordinals of the workers that are on their way out, and have no successor yet."""
    return [
        each.position.ordinal
        for each in gang.assignments.former
        if each.worker
        and each.preemptibility is Preemptibility.LEAVING
        and each.position not in gang.assignments.by_position
        and cycle.cache.node_state(each.node).alive
    ]


def _outgrew_quota(cycle: Cycle, gang: Gang) -> bool:
    """Whether pods that are all still gated turn out larger than the queue's limit allows."""
    resource = cycle.cluster.pools.resource(gang.pool)
    if gang.demand.charge(resource) <= gang.resolved.predicted.charge(resource) or gang.assignments.pods():
        return False
    return quota_left(cycle.cluster, gang, gang.pool, Scenario.AT_MINIMUM) < 0


def _start_over(cycle: Cycle, gang: Gang) -> None:
    """Requeues a gang that lost its nodes before it ran, and stores how large its pods really are."""
    gated, failures = sorted(gang.gated_pods().items()), gang.failures
    measured = {gang.job.pod_set_at(position).name: Measured.of(pod.info.shape) for position, pod in gated}
    gang.amend_status(measured={**gang.status.measured, **measured})
    why = "its pods, as they really are, no longer fit where they were planned"
    if gang.resolved.blocker:
        why = gang.resolved.blocker[1]
    elif avoided := failures.avoid.keys() | (failures.by_node.keys() & cycle.cluster.failing.verdicts.keys()):
        why = f"{failures.describe(avoided)}, and no other node has room"
    _requeue_unplaced(cycle, gang, why)


def _requeue_unplaced(cycle: Cycle, gang: Gang, why: str) -> None:
    """The first time, it may try again at once."""
    cycle.requeue(gang, Cause.PLACEMENT_LOST, why, backoff=backoff(1, gang.status.failed_starts) - 1)
