"""Keeps an admitted gang whole: replaces what it has lost, or returns it to the queue."""

from dataclasses import replace
from itertools import chain

from admission.model.pods import LAUNCHER
from admission.model.reasons import Cause
from admission.model.status import Measured
from admission.model.words import listed
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.cleanup import is_lost
from admission.planner.actions.failures import AVOID_FOR, react_to_failures, record_hang
from admission.planner.actions.progress import backoff
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.placement.search import place, place_some, request_for
from admission.planner.preemption.simulate import Simulation, commit_preemption, find_room
from admission.planner.state.assignments import last_to_go_first
from admission.planner.state.gang import Gang, avoided_nodes
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario

# The scheduler may not yet have seen a pod go that the planner has. It retries within this time.
UNSCHEDULABLE_PATIENCE = 12.0


def repair(allocator: Allocator, gang: Gang) -> None:
    cycle = allocator.cycle
    if stop := _reason_to_stop(cycle, gang):
        cycle.requeue(gang, *stop)
        return
    if LAUNCHER in gang.finished_slots():
        return
    react_to_failures(cycle, gang)
    _follow_pool(cycle, gang)
    _follow_range(cycle, gang)
    refused = [
        assignment
        for assignment in gang.assignments.values()
        if assignment.pod and _is_refused(cycle, gang, assignment)
    ]
    if any(
        assignment.slot == LAUNCHER for assignment in refused
    ):  # Deleting it would count against backoffLimit.
        why = "the scheduler refused its launcher's node"
        cycle.requeue(gang, Cause.PLACEMENT_LOST, why, backoff=backoff(gang, 1) - 1)
        return
    for assignment in refused:
        cycle.note(
            gang,
            EventReason.WORKER_REPLACED,
            f"the scheduler refused node {assignment.node} for worker {assignment.slot}",
        )
    cycle.drop(gang, refused)
    _check_plans(cycle, gang)
    cycle.book(gang)

    whole = _restore_minimum(allocator, gang)
    if not whole and gang.grant.running_at is None:
        _start_over(cycle, gang)
        return
    if gang.job.elastic:
        _settle_extras(cycle, gang)
    if not whole:
        cycle.view.stale[gang.key] = None  # Any pass may be the one that finds room.
    gang.lost = 0


def _reason_to_stop(cycle: Cycle, gang: Gang) -> tuple[Cause, str] | None:
    if cycle.view.policy(gang).stop_policy == "HoldAndDrain":
        return Cause.QUEUE_DRAINED, f"queue {gang.job.queue} has stopPolicy HoldAndDrain"
    if gang.grant.from_kueue and gang.key not in cycle.view.quota_reservations:
        said = cycle.view.kueue_says.get(gang.key)
        return Cause.KUEUE, "Kueue took back its quota" + (f" ({said})" if said else "")
    if gang.evicted:
        return Cause.POD_EVICTED, f"pod {gang.evicted} was evicted"
    for pod in gang.pods.values():  # mpirun would go on waiting for it, whatever took its place.
        if (pod.slot == LAUNCHER or not gang.job.elastic) and not pod.finished and is_lost(cycle, gang, pod):
            return Cause.WORKER_LOST, f"pod {pod.name} was lost with node {pod.node}"
    return None


def _follow_pool(cycle: Cycle, gang: Gang) -> None:
    """A grant whose nodes have all left its pool follows them, if its queue has quota where they are."""
    if not gang.pool:
        return
    nodes = (
        (cycle.cache.node_state(assignment.node), assignment)
        for assignment in gang.assignments.values()
        if assignment.pod
    )
    pools = {
        node_state.pool
        for node_state, assignment in nodes
        if assignment.member.shape.amount(node_state.resource)
    }
    if pools and gang.pool not in pools:
        open_to_it = [a.pool for a in cycle.view.usages_for(gang) if a.pool in pools]
        if len(open_to_it) == 1:
            cycle.amend_grant(gang, pool=open_to_it[0])
            cycle.book(gang)


def _follow_range(cycle: Cycle, gang: Gang) -> None:
    """A new minimum applies once the job is that large, and as far down as its launcher allows."""
    wanted = max(gang.job.min_workers, gang.launched_with)
    if gang.job.elastic and wanted != gang.minimum and wanted <= gang.size:
        cycle.amend_grant(gang, min_np=wanted * gang.job.slots)


def _is_refused(cycle: Cycle, gang: Gang, assignment: Assignment) -> bool:
    """Whether a released pod can no longer get the node that it is pinned to."""
    pod = assignment.pod
    if pod is None or pod.bound or pod.loose or pod.unschedulable_since is None:
        return False
    if not cycle.cache.nodes[assignment.node].suits(assignment, Scenario.SOON):
        return True
    # The pod's own condition dates from its creation, since it was not scheduled while gated either.
    if cycle.reached(gang, max(assignment.since, pod.unschedulable_since) + UNSCHEDULABLE_PATIENCE):
        gang.avoid[assignment.node] = cycle.now + AVOID_FOR
        return True
    return False


def _check_plans(cycle: Cycle, gang: Gang) -> None:
    """Resizes each planned seat to the pod as it really is, and frees those that then do not fit."""
    cache, gated = cycle.cache, gang.gated_pods()
    planned = [assignment for assignment in gang.assignments.values() if assignment.pod is None]
    for assignment in planned:
        member = gang.launcher if assignment.slot == LAUNCHER else gang.worker
        if assignment.slot in gated and gated[assignment.slot].member.shape.requests != member.shape.requests:
            member = member._replace(
                shape=member.shape.having(requests=gated[assignment.slot].member.shape.requests)
            )
        if assignment.member.shape is not member.shape:
            cache.remove([assignment])
            assignment.member = member
            cache.add([assignment])
    for assignment in reversed(planned):
        node_state = cache.nodes[assignment.node]
        strayed = node_state.pool != gang.pool and assignment.member.shape.amount(
            cycle.view.pools.resource(gang.pool)
        )
        if strayed or not node_state.suits(assignment, Scenario.SOON):
            cycle.drop(gang, [assignment])


def _restore_minimum(allocator: Allocator, gang: Gang) -> bool:
    """Seats what the gang lacks of its minimum. Its grant already pays for that."""
    cycle, view = allocator.cycle, allocator.view
    elastic = gang.job.elastic
    ailing = (
        sum(not view.cache.node_state(assignment.node).alive for assignment in gang.workers())
        if elastic
        else 0
    )
    workers = max(0, gang.minimum - (gang.assigned_workers - ailing) - len(gang.finished_slots()))
    usage = view.usage(gang.job.queue, gang.pool)
    if not workers and LAUNCHER in gang.assignments:
        return not _outgrew_quota(cycle, gang)
    launcher = gang.assignments.get(LAUNCHER)
    if (
        launcher
        and not launcher.pod
        and all(assignment.node != launcher.node for assignment in gang.workers())
    ):
        cycle.drop(gang, [launcher])  # It follows the workers.
    request = request_for(view, gang, gang.pool, workers, launcher=LAUNCHER not in gang.assignments)
    assignments = place(view, request, Scenario.NOW)
    if assignments is None:
        policy = replace(allocator.policy(gang, usage, 0), starved=True, evicts=False)
        targets = find_room(Simulation(cycle, request), policy, evicting=False)
        if targets is None:
            return False
        if not commit_preemption(cycle, gang, targets):
            view.stale[gang.key] = None
            return True
        assignments = targets.assignments
    # At its queue's limit, a replacement waits to take the place of the worker that is leaving.
    unpaid = workers * gang.worker.shape.amount(view.pools.resource(gang.pool)) > usage.available(
        Scenario.NOW
    )
    vacated = [
        s.slot
        for s in gang.departed
        if unpaid and s.preemptibility is Preemptibility.LEAVING and view.cache.node_state(s.node).alive
    ]
    vacated = (
        [slot for slot in vacated if slot != LAUNCHER and slot not in gang.assignments] if elastic else []
    )
    cycle.take(gang, assignments, chain(vacated, cycle.open_slots(gang)))
    cycle.book(gang)
    return not _outgrew_quota(cycle, gang)


def _outgrew_quota(cycle: Cycle, gang: Gang) -> bool:
    """Whether pods that have not been released turn out larger than the queue can pay for."""
    resource = cycle.view.pools.resource(gang.pool)
    if any(assignment.pod for assignment in gang.assignments.values()) or gang.demand.charge(
        resource
    ) <= gang.foreseen.charge(resource):
        return False
    return cycle.view.usage(gang.job.queue, gang.pool).available(Scenario.SHRUNK) < 0


def _start_over(cycle: Cycle, gang: Gang) -> None:
    """Requeues a gang that lost its place before it ran, and remembers how large its pods really are."""
    gated = gang.gated_pods()
    if gated.keys() - {LAUNCHER}:
        gang.status = replace(gang.status, measured_worker=Measured.of(gated[max(gated)].member.shape))
    if LAUNCHER in gated:
        gang.status = replace(gang.status, measured_launcher=Measured.of(gated[LAUNCHER].member.shape))
    why = "its pods, as they really are, no longer fit where they were planned"
    if shunned := gang.avoid.keys() | (gang.failures.keys() & cycle.view.failing.verdicts.keys()):
        why = f"{avoided_nodes(gang, shunned)}, and no other node has room"
    cycle.requeue(gang, Cause.PLACEMENT_LOST, why, backoff=backoff(gang, 1) - 1)


def _settle_extras(cycle: Cycle, gang: Gang) -> None:
    """Brings an elastic gang's workers above the minimum into line with its grant, or its grant with them."""
    view = cycle.view
    useless = [
        assignment
        for assignment in last_to_go_first(gang, cycle.cache)[gang.minimum :]
        if _is_useless(cycle, gang, assignment)
    ]
    cycle.drop(gang, useless)
    for assignment in useless:
        if assignment.pod:
            record_hang(cycle, gang, assignment.pod, strikes=2)
    # Seats that were only planned are found again. Workers that were lost come back as any growth does.
    if (unplanned := gang.size - gang.lost - len(useless) - gang.assigned_workers) > 0:
        cycle.take(
            gang,
            place_some(view, request_for(view, gang, gang.pool, unplanned, launcher=False), Scenario.NOW),
        )
    cycle.drop(gang, last_to_go_first(gang, cycle.cache)[gang.size :])
    cycle.resize(gang, *_cause_of_loss(cycle, gang))

    reservation = view.quota_reservations.get(gang.key) if gang.grant.from_kueue else None
    ceilings = [(gang.job.max_workers, Cause.RANGE_EDITED, "because its max-np was lowered")]
    if reservation:
        ceilings.append((reservation.workers, Cause.KUEUE, "because Kueue took back quota"))
    for ceiling, cause, why in ceilings:
        if gang.resizable and gang.assigned_workers > max(ceiling, gang.minimum):
            cycle.drop(gang, last_to_go_first(gang, cycle.cache)[max(ceiling, gang.minimum) :])
            cycle.resize(gang, cause, why)


def _cause_of_loss(cycle: Cycle, gang: Gang) -> tuple[Cause, str]:
    nodes = (cycle.cache.node_state(assignment.node).node for assignment in gang.departed)
    if drained := sorted({node.name for node in nodes if node and node.ready and node.cordoned}):
        return Cause.NODE_CORDONED, f"to leave cordoned node {listed(drained)}"
    return Cause.WORKER_LOST, "because workers or their nodes were lost"


def _is_useless(cycle: Cycle, gang: Gang, assignment: Assignment) -> bool:
    """No worker holds GPUs for long without training."""
    if not cycle.cache.node_state(assignment.node).alive:
        return True
    if assignment.pod and assignment.pod.ready:
        return False
    if assignment.pod is None:
        since = max(gang.grant.resized_at, cycle.view.operator.last_served(gang.grant.resized_at))
    else:
        since = max(
            assignment.pod.since if assignment.pod.bound else assignment.since, gang.grant.admitted_at
        )
    return cycle.reached(gang, since + cycle.view.policy(gang).start_timeout)
