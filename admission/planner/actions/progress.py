"""Follows an admitted gang from starting to running, enforces its time limits, and says how it is doing."""

from dataclasses import replace

from admission.model.pods import LAUNCHER, Pod
from admission.model.reasons import Cause, Reason
from admission.model.times import format_duration
from admission.model.words import counted
from admission.planner.actions.failures import blame_nodes, record_hang
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.gang import Gang

LONGEST_BACKOFF = 3600.0
FIRST_BACKOFF = 60.0
HOOK_PATIENCE = 20.0  # how long a running launcher may take to reach horovodrun before its status says so


def backoff(gang: Gang, first: float) -> float:
    return min(LONGEST_BACKOFF, first * 2.0 ** min(gang.status.failed_starts, 20))


def ready_workers(cycle: Cycle, gang: Gang) -> list[Pod]:
    return [s.pod for s in gang.workers() if s.pod and s.pod.ready and cycle.cache.node_state(s.node).alive]


def check_progress(cycle: Cycle, gang: Gang) -> None:
    finished = gang.finished_slots()
    if LAUNCHER in finished:
        return
    policy, launcher = cycle.view.policy(gang), gang.launcher_pod
    enough = len(ready_workers(cycle, gang)) + len(finished) >= gang.minimum
    if gang.grant.running_at is None:
        began = max(starting_since(gang), _served_at(cycle, gang, gang.grant.admitted_at))
        if launcher and launcher.phase == "Running":
            cycle.amend_grant(gang, running_at=cycle.now)
            gang.status = replace(gang.status, failed_starts=0)
        elif cycle.reached(gang, began + policy.start_timeout):
            why = f"it was not running within {format_duration(policy.start_timeout)}: {_lack(cycle, gang)}"
            _suspect_slow_nodes(cycle, gang)
            cycle.requeue(
                gang,
                Cause.START_TIMEOUT,
                why,
                backoff=backoff(gang, min(policy.start_timeout, FIRST_BACKOFF)),
            )
            return
        else:
            return
    assignment = gang.assignments.get(LAUNCHER)
    if enough and assignment and cycle.cache.node_state(assignment.node).alive:
        if gang.grant.degraded_at is not None:
            cycle.amend_grant(gang, degraded_at=None)
        return
    since = gang.grant.degraded_at
    if since is None:
        cycle.amend_grant(gang, degraded_at=(since := cycle.now))
    if cycle.reached(gang, _served_at(cycle, gang, since) + policy.recovery_timeout):
        why = f"it was below its minimum for {format_duration(policy.recovery_timeout)}: {_lack(cycle, gang)}"
        _suspect_slow_nodes(cycle, gang)
        cycle.requeue(gang, Cause.RECOVERY_TIMEOUT, why)


def starting_since(gang: Gang) -> float:
    return max(gang.grant.admitted_at, gang.pods_made_at)


def _served_at(cycle: Cycle, gang: Gang, asked: float) -> float:
    """When mpi-operator made the pods that the gang asked for; or until then, when it last came nearer."""
    served = cycle.view.operator.last_served(asked)
    if not gang.assignments.keys() - {pod.slot for pod in gang.pods.values()}:
        served = min(served, max((pod.created for pod in gang.pods.values()), default=0))
    return max(asked, served)


def _suspect_slow_nodes(cycle: Cycle, gang: Gang) -> None:
    """The next start tries other nodes first, in case a pull or a mount hangs only there."""
    for pod in [
        assignment.pod for assignment in gang.assignments.values() if assignment.pod and assignment.pod.bound
    ]:
        if pod.phase == "Pending" or not (pod.ready or pod.slot == LAUNCHER):
            record_hang(cycle, gang, pod, strikes=0)
    blame_nodes(cycle, gang)


def _lack(cycle: Cycle, gang: Gang) -> str:
    need = gang.minimum
    made = sum(pod.live and pod.slot != LAUNCHER for pod in gang.pods.values())
    bound = sum(bool(s.pod and s.pod.bound and cycle.cache.node_state(s.node).alive) for s in gang.workers())
    for have, what in (
        (made, "were created"),
        (bound, "had a node"),
        (len(ready_workers(cycle, gang)), "were ready"),
    ):
        if have < need:
            return f"only {have} of its {counted(need, 'worker pod')} {what}"
    return "its launcher was not running"


def describe(cycle: Cycle, gang: Gang) -> None:
    """Words an admitted gang's status. The words follow the grant, so they cost no writes of their own."""
    grant, job, launcher = gang.grant, gang.job, gang.launcher_pod
    size = counted(gang.size, "worker") + (f" in pool {grant.pool}" if grant.pool else "")
    if job.elastic:
        size += f", for {grant.min_np} to {grant.max_np} processes"
    if grant.running_at is None:
        reason, message = Reason.STARTING, f"admitted with {size}"
    elif grant.degraded_at is not None:
        limit = format_duration(cycle.view.policy(gang).recovery_timeout)
        reason, message = (
            Reason.RECOVERING,
            f"lost part of its minimum gang; requeued unless whole within {limit}",
        )
    elif (
        job.elastic
        and launcher
        and not launcher.ready
        and cycle.reached(gang, _since(gang, launcher) + HOOK_PATIENCE)
    ):
        reason = Reason.NOT_RESIZABLE
        message = (
            f"running with {size}, but not resized, because the launcher is not ready: Tidegate's hook "
            "has not taken effect in it; check that it runs an elastic horovodrun and keeps PYTHONPATH"
        )
    else:
        reason, message = Reason.RUNNING, f"running with {size}"
    if job.elastic and job.min_workers != gang.minimum:
        sooner = ", or when it has grown that far" if job.min_workers > gang.minimum else ""
        message += f"; the new min-np applies at the next start{sooner}"
    if gang.key in cycle.admitted:
        cycle.note(gang, EventReason.ADMITTED, message)
    elif reason is Reason.NOT_RESIZABLE and gang.status.reason is not reason:
        cycle.note(gang, EventReason.NOT_RESIZABLE, message)
    if (reason, message) != (gang.status.reason, gang.status.message):
        gang.status = replace(gang.status, reason=reason, message=message)


def _since(gang: Gang, launcher: Pod) -> float:
    return max(gang.grant.running_at or 0, launcher.since)
