"""Ends finished jobs' grants, and deletes pods. Operators leave some behind, and those hold their GPUs."""

from admission.model.endings import describe_ending, ending_of
from admission.model.jobs import Job
from admission.model.pods import NO_ORDINAL, Pod
from admission.model.reasons import Reason, State
from admission.model.words import counted
from admission.planner.actions.failures import what_ended
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.gang import STUCK_AFTER, Gang
from admission.planner.state.nodes import Preemptibility

LOOK_AGAIN_AFTER = 30.0


def finish(cycle: Cycle, gang: Gang) -> None:
    """Ends a finished job's grant. Pods that it keeps stay charged, and are reported."""
    job = gang.job
    if gang.state is not State.FINISHED:
        cycle.release(gang)
        gang.move_to(State.FINISHED, preemptors=())
    kept = [each for each in gang.assignments.former if each.pod and gang.keeps_running(each.pod)]
    for assignment in kept:
        cycle.cache.set_preemptibility(assignment, Preemptibility.FIXED)
    cycle.account_for(gang)
    if gang.status.reason is Reason.FINISHED and gang.status.ending is None:
        return  # An earlier release finished it.
    ending, ended = gang.status.ending, gang.pod_events.last_ended
    if ending is None or (ending.exit_code is None and ended):
        ending = ending_of(job, ended)
    outcome, log = describe_ending(job, ending), _where_its_log_is(gang)
    reason, message = Reason.FINISHED, f"{outcome}; {log}"
    if any(each.position != job.coordinator for each in kept):
        reason = Reason.PODS_REMAIN
        message = (
            f"{outcome}, but {job.keeps_pods} keeps {counted(len(kept), 'pod')} running, "
            f"still charged to queue {job.queue}; {log}; delete the job to free the nodes"
        )
        if gang.status.reason is not reason:
            cycle.post(gang, EventReason.PODS_REMAIN, message)
    gang.amend_status(reason=reason, message=message, ending=ending)


def _where_its_log_is(gang: Gang) -> str:
    job, pods = gang.job, gang.pods.values()
    ended = None if job.coordinator or job.succeeded else gang.pod_events.last_ended
    failed = (pod for pod in pods if ended and pod.uid == ended.uid and not pod.terminating)
    if last := next(failed, None) or job.lead_among(filter(job.may_own, pods)):
        return f"for its log, run `kubectl logs -n {last.namespace} {last.name}`"
    gone = f"the {job.pod_set_at(job.coordinator).noun}'s pod has" if job.coordinator else "its pods have"
    return f"`kubectl logs` has nothing to show, because {gone} been deleted"


def delete_pods(cycle: Cycle, gang: Gang) -> bool:
    """Deletes the pods that the gang no longer needs, as far as its operator does not.

    Returns whether the operator must not hear of the change yet. It would give an elastic worker its whole
    drain timeout, and a kubelet keeps to the first grace period that it is given. So a worker that must go
    sooner is deleted here first, and the job is suspended, or its replicas lowered, in the next pass.
    """
    job, stored = gang.job, gang.job.status.grant
    # A worker that went before its coordinator would fail it, and count against the job's backoffLimit.
    # So a stopped job's workers are left until that has gone, unless the job is resizable, and can do
    # without them. A coordinator on a dead node notices nothing.
    coordinators = [pod for pod in gang.pods.values() if pod.coordinator and pod.node and pod.live]
    stopped = gang.state is State.FINISHED or not (gang.admitted or coordinators)
    saves = _has_time_to_save(gang)
    workers_go_first = bool(stored and gang.state is State.QUEUED and job.elastic and not saves) and all(
        pod.ready or not cycle.cache.node_state(pod.node or "").alive for pod in coordinators
    )
    leaving = (each.pod for each in gang.assignments.former if each.preemptibility is Preemptibility.LEAVING)
    unassigned, completed = {pod.uid for pod in leaving if pod}, gang.completed()
    # One pod's success ends an elastic job without a coordinator. The others may have more to do.
    hurry = (stopped or workers_go_first) and bool(job.coordinator or not job.succeeded) and not saves
    for pod in gang.pods.values():
        grace = pod.own_grace if hurry and pod.own_grace is not None else pod.grace
        if is_lost(cycle, gang, pod):
            _delete_by_force(cycle, gang, pod)
        elif pod.terminating:
            _watch_terminating(cycle, gang, pod)
            if not pod.finished:
                cycle.delete(gang, pod, grace)
            if not (pod.coordinator or gang.gone) and (job.elastic or gang.state is State.QUEUED):
                cycle.untrack(gang, pod)  # For the job, a drained worker is a shrink or a requeue.
        elif pod.coordinator or gang.gone or not job.owns(pod):
            continue
        elif gang.admitted:
            # A pod can lose its ordinal for a moment, if the news of another's success overtakes its own.
            if pod.uid in unassigned and pod.position.ordinal != NO_ORDINAL:
                cycle.delete(gang, pod, _drain_grace(job, pod))
            elif _blocks_its_successor(pod) and not completed & {pod.position, job.coordinator}:
                what = f"{job.pod_set_at(pod.position).noun} {pod.name}"
                message = f"removing {what}, which has ended on node {pod.node} ({what_ended(pod)})"
                cycle.post(gang, EventReason.WORKER_REPLACED, message)
                cycle.delete(gang, pod)
        elif (workers_go_first and pod.bound) or (stopped and _is_left_behind(gang, pod)):
            cycle.delete(gang, pod, grace)
    shrinking = bool(stored and gang.admitted and gang.grant.max_np < stored.max_np)
    sooner = (pod.live and pod.bound and 0 < grace < pod.grace for pod, grace in cycle.change(gang).deletions)
    return (workers_go_first or shrinking) and any(sooner)


def _has_time_to_save(gang: Gang) -> bool:
    """Whether a stop gives its pods the notice, and their whole drain timeout."""
    fitted = all(pod.own_grace is not None for pod in gang.pods.values() if pod.coordinator)
    return gang.job.timing.notice and fitted and gang.state is not State.FINISHED


def is_lost(cycle: Cycle, gang: Gang, pod: Pod) -> bool:
    """Whether a pod's node has been away for `lostNodeTimeout`. One that had ended stays, as a record."""
    if not pod.bound or (pod.finished and not pod.terminating):
        return False
    moment = cycle.cluster.lost_at(gang, pod)
    return moment is not None and cycle.reached(gang, moment)


def _delete_by_force(cycle: Cycle, gang: Gang, pod: Pod) -> None:
    if pod.terminating and not pod.grace and not pod.tracked:
        _watch_terminating(cycle, gang, pod)  # Somebody's finalizer keeps it.
        return
    message = (
        f"deleted pod {pod.name} by force, because node {pod.node} has not been ready for the queue's "
        "lostNodeTimeout; if the node is only cut off, the pod's processes run on until it is back"
    )
    cycle.delete_by_force(gang, pod)
    cycle.post(gang, EventReason.POD_LOST, message, about=pod if gang.gone else None)


def _drain_grace(job: Job, pod: Pod) -> int:
    return pod.grace if pod.own_grace is None else min(pod.grace, int(job.drain_timeout) + pod.own_grace)


def _blocks_its_successor(pod: Pod) -> bool:
    """An operator that tracks a pod's end decides what follows. Any other waits for the name to be free."""
    return pod.finished and not (pod.tracked or pod.member)


def _is_left_behind(gang: Gang, pod: Pod) -> bool:
    """Whether a stopped job's pod is for Tidegate to delete. As a rule the operator has its turn first."""
    job = gang.job
    if gang.state is State.FINISHED:
        return not pod.finished and (pod.gated or bool(job.coordinator and not job.keeps_pods))
    if gang.is_no_obstacle(pod):
        return False
    # A pod that crashed because its peers were deleted first would count against the job's backoffLimit.
    at_once = (job.pods_first or pod.member is not None) and not pod.gated
    return at_once or (job.suspended and job.shown_suspended)


def _watch_terminating(cycle: Cycle, gang: Gang, pod: Pod) -> None:
    if pod.finished:  # It has no assignment, so a change of its node does not make its gang dirty.
        cycle.look_again(gang, cycle.now + LOOK_AGAIN_AFTER)
    stuck = pod.deadline and cycle.reached(gang, pod.deadline + STUCK_AFTER)
    if stuck and gang.pod_events.first_report_of(pod, gang.pods.values()):
        message = (
            f"pod {pod.name} is still terminating after its grace period, and keeps its place on node "
            f"{pod.node}; check that node's kubelet and the pod's finalizers"
        )
        cycle.post(gang, EventReason.POD_STUCK, message, about=pod if gang.gone else None)
