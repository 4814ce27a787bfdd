"""Follows an admitted gang from starting to running, enforces its timeouts, and says how it is doing."""

from collections import Counter
from collections.abc import Iterator

from admission.model.jobs import PodSet
from admission.model.pods import WORKERS, Pod
from admission.model.progress import NO_PROGRESS
from admission.model.reasons import Cause, Reason
from admission.model.time_used import gpu_seconds
from admission.model.times import FIRST_BACKOFF, backoff, format_duration
from admission.model.words import counted
from admission.planner.actions.failures import blame_nodes, record_hang, refusal_of
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.gang import Gang

RUNTIME_PATIENCE = 20.0  # how long a running job may take to become resizable before its status says so


def ready_pods(cycle: Cycle, gang: Gang, pod_set: int = WORKERS) -> list[Pod]:
    return [pod for pod in _on_live_nodes(cycle, gang) if pod.ready and pod.position.pod_set == pod_set]


def _on_live_nodes(cycle: Cycle, gang: Gang) -> Iterator[Pod]:
    members = gang.assignments.members()
    return (each.pod for each in members if each.pod and cycle.cache.node_state(each.node).alive)


def _working(cycle: Cycle, gang: Gang) -> Counter[int]:
    """By pod set, the pods that do their part or have done it.

    Readiness matters only where a coordinator or an elastic runtime goes by it. Elsewhere a probe is the
    user's own affair, and a container that keeps crashing is left to the job's backoffLimit.
    """
    by_readiness = gang.job.coordinator or gang.resizable
    up = (
        pod for pod in _on_live_nodes(cycle, gang) if (pod.ready if by_readiness else pod.phase == "Running")
    )
    return Counter(position.pod_set for position in (*(pod.position for pod in up), *gang.completed()))


def _lacking(cycle: Cycle, gang: Gang) -> Iterator[PodSet]:
    """The pod sets that should be at work and are not."""
    job, working, running_at = gang.job, _working(cycle, gang), gang.grant.running_at
    members = gang.assignments.members()
    placed = Counter(each.position.pod_set for each in members if cycle.cache.node_state(each.node).alive)
    placed.update(position.pod_set for position in gang.completed())
    for number, pod_set in enumerate(job.pod_sets):
        have, least = working[number], gang.minimum if number == WORKERS else pod_set.min
        if pod_set.independent:  # One task may end before the last has begun.
            have, least = have if running_at is None else placed[number], min(1, least)
        elif running_at is not None and job.coordinator and number != WORKERS:
            have = placed[number]
        if pod_set.due_at > (running_at or cycle.now):  # A later stage has a startTimeout of its own.
            due = pod_set.due_at + cycle.cluster.queue_policy(gang).start_timeout
            have = have if cycle.reached(gang, due) else least
        if have < least:
            yield pod_set


def check_progress(cycle: Cycle, gang: Gang) -> None:
    if gang.is_ending:
        return
    if report := gang.pod_events.take_report():
        used = gpu_seconds(gang.job, gang.status, cycle.now)
        gang.amend_status(progress=(gang.status.progress or NO_PROGRESS).after(report, used))
    if gang.grant.running_at is None:
        if not _has_started(cycle, gang):
            _enforce_start_timeout(cycle, gang)
            return
        cycle.amend_grant(gang, running_at=cycle.now)
        gang.amend_status(failed_starts=0, has_evicted=False)
        gang.failures.note_running()
    if any(_lacking(cycle, gang)):
        _enforce_recovery_timeout(cycle, gang)
    elif gang.grant.degraded_at is not None:
        cycle.amend_grant(gang, degraded_at=None)


def _has_started(cycle: Cycle, gang: Gang) -> bool:
    """A job with a coordinator runs when that does. Any other, once no pod set is lacking."""
    if gang.job.coordinator:
        assignment = gang.assignments.by_position.get(gang.job.coordinator)
        return bool(assignment and assignment.pod and assignment.pod.phase == "Running")
    if any(_lacking(cycle, gang)):
        return False
    # Its runtime may only be slow to take effect. If it never does, the job runs as it is.
    return gang.elastic_state.obstacle is None or cycle.reached(gang, _start_deadline(cycle, gang))


def _start_deadline(cycle: Cycle, gang: Gang) -> float:
    operator = cycle.cluster.operators[gang.key.kind]
    began = max(operator.starting_since(gang), _served_at(cycle, gang, gang.grant.admitted_at))
    return began + cycle.cluster.queue_policy(gang).start_timeout


def _enforce_start_timeout(cycle: Cycle, gang: Gang) -> None:
    timeout = cycle.cluster.queue_policy(gang).start_timeout
    if cycle.reached(gang, _start_deadline(cycle, gang)):
        why = f"it was not running within {format_duration(timeout)}: {_what_is_lacking(cycle, gang)}"
        _suspect_slow_nodes(cycle, gang)
        wait = backoff(min(timeout, FIRST_BACKOFF), gang.status.failed_starts)
        cycle.requeue(gang, Cause.START_TIMEOUT, why, backoff=wait)


def _enforce_recovery_timeout(cycle: Cycle, gang: Gang) -> None:
    timeout, since = cycle.cluster.queue_policy(gang).recovery_timeout, gang.grant.degraded_at
    if since is None:
        cycle.amend_grant(gang, degraded_at=(since := cycle.now))
    if cycle.reached(gang, _served_at(cycle, gang, since) + timeout):
        why = f"it was below its minimum for {format_duration(timeout)}: {_what_is_lacking(cycle, gang)}"
        _suspect_slow_nodes(cycle, gang)
        cycle.requeue(gang, Cause.RECOVERY_TIMEOUT, why)


def _served_at(cycle: Cycle, gang: Gang, asked: float) -> float:
    """When the operator made the pods that the gang asked for; or until then, when it last came nearer."""
    served = cycle.cluster.operators[gang.key.kind].last_served(asked)
    if not gang.assignments.by_position.keys() - {pod.position for pod in gang.pods.values()}:
        served = min(served, max((pod.created for pod in gang.pods.values()), default=0))
    return max(asked, served)


def _suspect_slow_nodes(cycle: Cycle, gang: Gang) -> None:
    """The next start tries other nodes first, in case a pull or a mount hangs only there."""
    for pod in gang.assignments.pods():
        if pod.bound and (
            pod.phase == "Pending" or (gang.job.coordinator and not (pod.ready or pod.coordinator))
        ):
            record_hang(cycle, gang, pod, avoid=False)
    blame_nodes(cycle, gang)


def _what_is_lacking(cycle: Cycle, gang: Gang) -> str:
    job, said = gang.job, next(filter(None, map(refusal_of, gang.assignments.pods())), "")
    short = next(_lacking(cycle, gang), job.pod_set_at(job.lead))
    if short is job.workers:
        made = sum(pod.live and pod.worker for pod in gang.pods.values())
        bound = sum(pod.bound and pod.worker for pod in _on_live_nodes(cycle, gang))
        for have, what in (
            (made, "were created"),
            (bound, "had a node"),
            (_working(cycle, gang)[WORKERS], "were ready" if job.coordinator else "were running"),
        ):
            if have < gang.minimum:
                pods = counted(gang.minimum, short.called or f"{short.name} pod")
                return f"only {have} of its {pods} {what}{said}"
    return f"its {short.noun}{' was' if short.min == 1 else 's were'} not running{said}"


def update_message(cycle: Cycle, gang: Gang) -> None:
    """Words an admitted gang's status. The words follow the grant, so they cost no writes of their own."""
    grant, job, runtime = gang.grant, gang.job, gang.elastic_state
    size = counted(gang.size, "worker") if grant.pods is None else counted(grant.pods, "pod")
    size += f" in pool {grant.pool}" if grant.pool else ""
    if grant.elsewhere:
        size = f"{counted(gang.size, 'worker')}, of which " + " and ".join(
            f"{workers} in pool {pool}" for pool, workers in grant.elsewhere
        )
        size += f" and the rest in pool {grant.pool}"
    if job.elastic:
        size += f", for {grant.min_np} to {grant.max_np} processes"
    if grant.running_at is None:
        reason, message = Reason.STARTING, f"admitted with {size}"
    elif grant.degraded_at is not None:
        limit = format_duration(cycle.cluster.queue_policy(gang).recovery_timeout)
        reason = Reason.RECOVERING
        message = f"lost part of its minimum gang; requeued unless whole within {limit}"
    elif runtime.obstacle and cycle.reached(
        gang, max(grant.running_at, runtime.obstacle_since) + RUNTIME_PATIENCE
    ):
        reason = Reason.NOT_RESIZABLE
        message = f"running with {size}, but not resized, because {runtime.obstacle}"
    else:
        reason, message = Reason.RUNNING, f"running with {size}"
    if job.elastic and job.min_workers != gang.minimum:
        sooner = ", or when it has grown that far" if job.min_workers > gang.minimum else ""
        message += f"; the new min-np applies at the next start{sooner}"
    if gang.key in cycle.admitted:
        cycle.post(gang, EventReason.ADMITTED, message)
    elif reason is Reason.NOT_RESIZABLE and gang.status.reason is not reason:
        cycle.post(gang, EventReason.NOT_RESIZABLE, message)
    if (reason, message) != (gang.status.reason, gang.status.message):
        gang.amend_status(reason=reason, message=message)
