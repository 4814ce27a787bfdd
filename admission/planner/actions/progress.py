"""Follows an admitted gang from starting to running, enforces its timeouts, and says how it is doing."""

from admission.model.pods import WORKERS, Pod, Position
from admission.model.reasons import Cause, Reason
from admission.model.times import FIRST_BACKOFF, backoff, format_duration
from admission.model.words import counted
from admission.planner.actions.failures import blame_nodes, record_hang, refusal_of
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.state.gang import Gang

RUNTIME_PATIENCE = 20.0  # how long a running job may take to become resizable before its status says so


def ready_pods(cycle: Cycle, gang: Gang, pod_set: int = WORKERS) -> list[Pod]:
    return [
        each.pod
        for position, each in gang.assignments.by_position.items()
        if position.pod_set == pod_set
        and each.pod
        and each.pod.ready
        and cycle.cache.node_state(each.node).alive
    ]


def check_progress(cycle: Cycle, gang: Gang) -> None:
    completed = gang.completed()
    if gang.job.coordinator in completed:
        return
    if gang.grant.running_at is None:
        if not _has_started(cycle, gang):
            _enforce_start_timeout(cycle, gang)
            return
        cycle.amend_grant(gang, running_at=cycle.now)
        gang.amend_status(failed_starts=0, has_evicted=False)
        gang.failures.note_running()
    if not _is_whole(cycle, gang, completed):
        _enforce_recovery_timeout(cycle, gang)
    elif gang.grant.degraded_at is not None:
        cycle.amend_grant(gang, degraded_at=None)


def _has_started(cycle: Cycle, gang: Gang) -> bool:
    """A job with a coordinator runs when that does. Any other, once each pod set has its minimum ready."""
    job = gang.job
    if job.coordinator:
        return _is_running(gang, job.coordinator)
    minimums = (gang.minimum, *(each.min for each in job.pod_sets[WORKERS + 1 :]))
    return all(len(ready_pods(cycle, gang, number)) >= least for number, least in enumerate(minimums))


def _is_running(gang: Gang, position: Position) -> bool:
    assignment = gang.assignments.by_position.get(position)
    return bool(assignment and assignment.pod and assignment.pod.phase == "Running")


def _is_whole(cycle: Cycle, gang: Gang, completed: set[Position]) -> bool:
    """Enough workers are ready, and every other pod has a node that is alive."""
    alive = {
        each.position for each in gang.assignments.auxiliaries() if cycle.cache.node_state(each.node).alive
    }
    enough = len(ready_pods(cycle, gang)) + gang.count_workers(completed) >= gang.minimum
    return enough and (alive | completed).issuperset(gang.job.auxiliaries())


def _enforce_start_timeout(cycle: Cycle, gang: Gang) -> None:
    timeout, operator = cycle.cluster.queue_policy(gang).start_timeout, cycle.cluster.operators[gang.key.kind]
    began = max(operator.starting_since(gang), _served_at(cycle, gang, gang.grant.admitted_at))
    if cycle.reached(gang, began + timeout):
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
        if pod.bound and (pod.phase == "Pending" or not (pod.ready or pod.coordinator)):
            record_hang(cycle, gang, pod, avoid=False)
    blame_nodes(cycle, gang)


def _what_is_lacking(cycle: Cycle, gang: Gang) -> str:
    made = sum(pod.live and pod.worker for pod in gang.pods.values())
    bound = [each for each in gang.assignments.workers() if each.pod and each.pod.bound]
    said = next(filter(None, map(refusal_of, gang.assignments.pods())), "")
    for have, what in (
        (made, "were created"),
        (sum(cycle.cache.node_state(each.node).alive for each in bound), "had a node"),
        (len(ready_pods(cycle, gang)), "were ready"),
    ):
        if have < gang.minimum:
            return f"only {have} of its {counted(gang.minimum, 'worker pod')} {what}{said}"
    job = gang.job
    short = (each for n, each in enumerate(job.pod_sets) if n and len(ready_pods(cycle, gang, n)) < each.min)
    return f"its {next(short, job.pod_set_at(job.lead)).name} was not running{said}"


def update_message(cycle: Cycle, gang: Gang) -> None:
    """Words an admitted gang's status. The words follow the grant, so they cost no writes of their own."""
    grant, job, runtime = gang.grant, gang.job, gang.elastic_state
    size = counted(gang.size, "worker") + (f" in pool {grant.pool}" if grant.pool else "")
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
