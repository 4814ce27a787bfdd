"""Derives a gang's seats from its pods, and its charges from its seats. A restart recovers both this way."""

from collections import defaultdict

from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import State
from admission.model.shapes import Shape
from admission.planner.quota.usage import NOMINATED, no_charges
from admission.planner.state.gang import Charges, Gang
from admission.planner.state.nodes import Assignment, NodeCache, Preemptibility, Scenario
from admission.planner.state.pools import Pools
from admission.runtimes.horovod.hosts import listed_uids

STUCK_AFTER = 15.0  # A pod that outlives its grace period by this long is no longer counted on to go.


def is_stuck(pod: Pod, now: float) -> bool:
    return pod.deadline is not None and now >= pod.deadline + STUCK_AFTER


def is_kept(gang: Gang, pod: Pod) -> bool:
    """A finished job's launcher is never deleted here, since its log would go with it."""
    return gang.state is State.FINISHED and pod.live and (gang.job.keeps_pods or pod.slot == LAUNCHER)


def _departure_preemptibility(gang: Gang, pod: Pod, now: float) -> Preemptibility:
    if pod.deadline is not None:
        return Preemptibility.FIXED if is_stuck(pod, now) else Preemptibility.LEAVING
    abandoned = gang.gone or pod.owner not in ("", gang.job.uid)
    return Preemptibility.FIXED if abandoned or is_kept(gang, pod) else Preemptibility.LEAVING


def read_assignments(gang: Gang, cache: NodeCache, now: float) -> None:
    """Gives a seat to each pod that holds a node, and keeps the planned seats that still wait for theirs."""
    before = gang.assignments
    known = {
        assignment.pod.uid: assignment for assignment in (*before.values(), *gang.departed) if assignment.pod
    }
    gang.assignments, gang.departed = {}, []
    for pod in gang.pods.values():
        if pod.node is None or pod.finished:
            continue
        assignment = known.get(pod.uid)
        if assignment and assignment.node == pod.node and assignment.member == pod.member:
            del known[pod.uid]
            assignment.pod = pod
        else:
            assignment = Assignment(pod.node, pod.member, Preemptibility.FIRM, gang.key, pod.slot, pod, now)
            cache.add([assignment])
        belongs = gang.admitted and pod.slot < gang.replicas and pod.owner in ("", gang.job.uid)
        if belongs and pod.live and pod.slot not in gang.assignments:
            gang.assignments[pod.slot] = assignment
            if (
                assignment.preemptibility is not Preemptibility.SPARE
            ):  # A write that would have dismissed it may have failed.
                cache.set_preemptibility(assignment, Preemptibility.FIRM)
        else:
            cache.set_preemptibility(assignment, _departure_preemptibility(gang, pod, now))
            gang.departed.append(assignment)
    cache.remove(known.values())

    for slot, assignment in before.items():
        if assignment.pod:
            gang.lost += gang.admitted and slot != LAUNCHER and slot not in gang.assignments
        elif slot not in gang.assignments and (
            gang.nomination is not None or (gang.admitted and slot < gang.replicas)
        ):
            gang.assignments[slot] = assignment
        else:
            cache.remove([assignment])


def last_to_go_first(gang: Gang, cache: NodeCache) -> list[Assignment]:
    """A gang's workers: those that train before those that do not, and cordoned ones late.

    Then come those on the launcher's node, and the rest by index. Workers that share a node stay together
    in this order, so that a shrink frees whole nodes.
    """
    launcher = gang.launcher_pod
    listed = listed_uids(launcher.hosts if launcher else None)
    first_on = {
        assignment.node: assignment.slot
        for assignment in sorted(gang.workers(), key=lambda assignment: -assignment.slot)
    }
    if LAUNCHER in gang.assignments:
        first_on[gang.assignments[LAUNCHER].node] = LAUNCHER

    def dispensability(assignment: Assignment) -> tuple[bool, bool, bool, bool, int, int]:
        node_state, pod = cache.node_state(assignment.node), assignment.pod
        cordoned = node_state.node is None or node_state.node.cordoned
        idle = pod is None or pod.uid not in listed
        return not node_state.alive, pod is None, idle, cordoned, first_on[assignment.node], assignment.slot

    return sorted(gang.workers(), key=dispensability)


def mark_spare_workers(gang: Gang, cache: NodeCache) -> None:
    if gang.job.elastic and gang.admitted:
        firm = gang.minimum if gang.resizable else gang.assigned_workers
        for position, assignment in enumerate(last_to_go_first(gang, cache)):
            cache.set_preemptibility(
                assignment, Preemptibility.FIRM if position < firm else Preemptibility.SPARE
            )


def make_spare_for(shape: Shape, gang: Gang, cache: NodeCache) -> bool:
    """Until `set_tiers`, a gang's minimum is made of training workers on nodes that `shape` cannot use."""
    listed = listed_uids(gang.launcher_pod.hosts if gang.launcher_pod else None)
    wanted, stand_ins = [], []
    for assignment in last_to_go_first(gang, cache):
        node_state = cache.node_state(assignment.node)
        useful = node_state.capacity_for(shape, Scenario.IDLE)
        if assignment.preemptibility is Preemptibility.FIRM and useful:
            wanted.append(assignment)
        elif (
            assignment.preemptibility is Preemptibility.SPARE
            and not useful
            and node_state.alive
            and assignment.pod
            and assignment.pod.uid in listed
        ):
            stand_ins.append(assignment)
    for firm, spare in zip(reversed(wanted), stand_ins, strict=False):
        cache.set_preemptibility(firm, Preemptibility.SPARE)
        cache.set_preemptibility(spare, Preemptibility.FIRM)
    return bool(wanted and stand_ins)


def charges_of(gang: Gang, pools: Pools) -> Charges:
    """A gang pays for its grant or for its pods, whichever is more."""
    charges: Charges = defaultdict(no_charges)
    own = (gang.job.queue, gang.pool)
    unassigned = 0
    if gang.admitted or gang.nomination is not None:
        resource, charged = pools.resource(gang.pool), charges[own]
        for assignment in gang.assignments.values():
            charged[assignment.preemptibility] += assignment.member.shape.amount(resource)
        if gang.admitted:
            unassigned = max(0, gang.size - gang.assigned_workers) * gang.worker.shape.amount(resource)
            unassigned += 0 if LAUNCHER in gang.assignments else gang.launcher.shape.amount(resource)
            charged[Preemptibility.FIRM] += unassigned
    for assignment in gang.departed:
        if assignment.pod and (key := assignment.pod.account):
            amount = assignment.member.shape.amount(pools.resource(key[1]))
            if key == own and gang.admitted:  # Its successor cannot exist until it has gone.
                covered = amount if assignment.slot in gang.assignments else min(amount, unassigned)
                unassigned -= 0 if assignment.slot in gang.assignments else covered
                amount -= covered
            charges[key][assignment.preemptibility] += amount
    stored = gang.job.status.grant
    if stored and stored is not gang.status.grant and not (gang.gone or gang.job.finished):
        # The write that lowers or ends a grant may fail, so until it is answered the old grant is paid for.
        resource, charged = pools.resource(stored.pool), charges[gang.job.queue, stored.pool]
        owed = stored.max_np // gang.job.slots * gang.worker.shape.amount(resource)
        charged[Preemptibility.LEAVING] += max(0, owed + gang.launcher.shape.amount(resource) - sum(charged))
    if gang.nomination is not None:
        charges[own][NOMINATED] = charges[own][Preemptibility.FIRM]
    return dict(charges)
