"""Sees pods off. mpi-operator leaves some behind, and a pod that stays holds its GPUs."""

from dataclasses import replace

from admission.model.endings import describe_ending, ending_of
from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import Reason, State
from admission.model.words import counted
from admission.planner.actions.failures import what_ended
from admission.planner.cycle import Cycle
from admission.planner.decisions import Deletion, Event, EventReason
from admission.planner.state.assignments import STUCK_AFTER, is_kept
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Preemptibility

LOOK_AGAIN_AFTER = 30.0


def finish(cycle: Cycle, gang: Gang) -> None:
    """Ends a finished job's grant. Pods that it keeps stay charged, and are reported."""
    if gang.state is not State.FINISHED:
        cycle.drop(gang, gang.assignments.values())
        gang.state, gang.nomination, gang.status = (
            State.FINISHED,
            None,
            replace(gang.status, grant=None, leaving_for=()),
        )
    kept = [assignment for assignment in gang.departed if assignment.pod and is_kept(gang, assignment.pod)]
    for assignment in kept:
        cycle.cache.set_preemptibility(assignment, Preemptibility.FIXED)
    cycle.book(gang)
    if gang.status.reason is Reason.FINISHED and gang.status.ending is None:
        return  # An earlier release finished it.
    ending = gang.status.ending
    if ending is None or (ending.exit_code is None and gang.ended_launcher):
        ending = ending_of(gang.job, gang.ended_launcher)
    reason, message = Reason.FINISHED, f"{describe_ending(ending)}; {_where_its_log_is(gang)}"
    if any(assignment.slot != LAUNCHER for assignment in kept):
        reason = Reason.PODS_REMAIN
        message = (
            f"{describe_ending(ending)}, but cleanPodPolicy None keeps {counted(len(kept), 'pod')} running, "
            f"still charged to queue {gang.job.queue}; {_where_its_log_is(gang)}; "
            "delete the job to free the nodes"
        )
    if reason is Reason.PODS_REMAIN and gang.status.reason is not reason:
        cycle.note(gang, EventReason.PODS_REMAIN, message)
    gang.status = replace(gang.status, reason=reason, message=message, ending=ending)


def _where_its_log_is(gang: Gang) -> str:
    launchers = (pod for pod in gang.pods.values() if pod.slot == LAUNCHER and pod.deadline is None)
    if last := max(launchers, key=lambda pod: (pod.created, pod.name), default=None):
        return f"for its log, run `kubectl logs -n {last.namespace} {last.name}`"
    return "`kubectl logs` has nothing to show, because the launcher's pod has been deleted"


def see_off(cycle: Cycle, gang: Gang) -> bool:
    """Returns whether mpi-operator must not hear of the change until these deletions have been made.

    A kubelet keeps to the first grace period that it is given. mpi-operator would give a worker its whole
    drain timeout, so one that must go sooner has to be deleted here first.
    """
    dismissed = {
        assignment.pod.uid
        for assignment in gang.departed
        if assignment.pod and assignment.preemptibility is Preemptibility.LEAVING
    }
    finished, stored = gang.finished_slots(), gang.job.status.grant
    # A worker that went before its launcher would fail it, and count against the job's backoffLimit.
    # Only a launcher with Tidegate's hook waits for others instead. One on a dead node will release nobody.
    launchers = [pod for pod in gang.pods.values() if pod.slot == LAUNCHER and pod.node and pod.live]
    stopped = gang.state is State.FINISHED or not (gang.admitted or launchers)
    stopping = bool(stored and gang.state is State.QUEUED and gang.job.elastic)
    stopping = stopping and all(
        pod.ready or not cycle.cache.node_state(pod.node or "").alive for pod in launchers
    )
    for pod in gang.pods.values():
        grace = pod.own_grace if (stopped or stopping) and pod.own_grace is not None else pod.grace
        if is_lost(cycle, gang, pod):
            _remove_by_force(cycle, gang, pod)
        elif pod.deadline is not None:
            _watch_leave(cycle, gang, pod)
            if not pod.finished:
                cycle.delete(gang, pod, grace)
        elif pod.slot == LAUNCHER or gang.gone or pod.owner != gang.job.uid:
            continue
        elif gang.admitted:
            if pod.uid in dismissed:
                cycle.delete(gang, pod, _drain_grace(gang, pod))
            elif pod.finished and not finished & {pod.slot, LAUNCHER}:
                message = (
                    f"removing worker {pod.name}, which has ended on node {pod.node} ({what_ended(pod)})"
                )
                cycle.note(gang, EventReason.WORKER_REPLACED, message)
                cycle.delete(gang, pod)
        elif (stopping and pod.bound) or (stopped and _is_left_behind(gang, pod)):
            cycle.delete(gang, pod, grace)
    shrinking = bool(stored and gang.admitted and gang.grant.max_np < stored.max_np)
    early = (pod.live and pod.bound and 0 < grace < pod.grace for pod, grace in cycle.change(gang).deletions)
    return (stopping or shrinking) and any(early)


def is_lost(cycle: Cycle, gang: Gang, pod: Pod) -> bool:
    """Whether a pod's node has been away for `lostNodeTimeout`. One that had ended stays, as a record."""
    if not pod.bound or (pod.finished and pod.deadline is None):
        return False
    moment = cycle.view.lost_at(gang, pod)
    return moment is not None and cycle.reached(gang, moment)


def _remove_by_force(cycle: Cycle, gang: Gang, pod: Pod) -> None:
    if pod.deadline is not None and not pod.grace and not pod.tracked:
        _watch_leave(cycle, gang, pod)  # Somebody's finalizer keeps it.
        return
    message = (
        f"deleted pod {pod.name} by force, because node {pod.node} has not been ready for the queue's "
        "lostNodeTimeout; if the node is only cut off, the pod's processes run on until it is back"
    )
    cycle.change(gang).deletions.append(Deletion(pod, 0))
    cycle.change(gang).notes.append(Event(pod if gang.gone else gang.job, EventReason.POD_LOST, message))


def _drain_grace(gang: Gang, pod: Pod) -> int:
    return pod.grace if pod.own_grace is None else min(pod.grace, int(gang.job.drain_timeout) + pod.own_grace)


def _is_left_behind(gang: Gang, pod: Pod) -> bool:
    if gang.state is State.FINISHED:
        return not pod.finished and (pod.gated or not gang.job.keeps_pods)
    return gang.job.suspended and gang.job.shown_suspended


def _watch_leave(cycle: Cycle, gang: Gang, pod: Pod) -> None:
    if pod.finished:  # It has no seat, so news of its node does not reach its gang.
        cycle.look_again(gang, cycle.now + LOOK_AGAIN_AFTER)
    if pod.deadline and cycle.reached(gang, pod.deadline + STUCK_AFTER) and pod.uid not in gang.reported:
        gang.reported = frozenset(gang.reported & {each.uid for each in gang.pods.values()} | {pod.uid})
        message = (
            f"pod {pod.name} is still terminating after its grace period, and keeps its place on node "
            f"{pod.node}; check that node's kubelet and the pod's finalizers"
        )
        cycle.change(gang).notes.append(Event(pod if gang.gone else gang.job, EventReason.POD_STUCK, message))
