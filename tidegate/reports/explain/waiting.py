"""A queued job: what stands between it and a start."""

from collections.abc import Iterator

from admission.model import keys
from admission.model.reasons import Reason
from admission.model.times import format_duration
from admission.model.words import amount_of, counted
from admission.planner.diagnostics.reasons import Diagnoser
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from tidegate.reports.explain import capacity
from tidegate.reports.snapshot import FOR_CAPACITY, FOR_ORDER, Snapshot

_SHORTAGES = (Reason.INSUFFICIENT_QUOTA, Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED)
_RELABEL = f"`kubectl label mpijob {{name}} -n {{namespace}} --overwrite {keys.QUEUE}=QUEUE`"
REMEDIES = {
    Reason.PENDING: "the controller has yet to look at it; after a minute, run `tidegate doctor`",
    Reason.INVALID: "create what the job names, or correct the job",
    Reason.QUEUE_NOT_FOUND: f"have QueuePolicy {{queue}} created, or move the job with {_RELABEL}",
    Reason.NAMESPACE_NOT_ALLOWED: f"have the queue's namespaceSelector widened, or move it with {_RELABEL}",
    Reason.QUEUE_HELD: "an administrator must set the stopPolicy of queue {queue} to None",
    Reason.NEVER_FITS: "waiting will not help: the job, its queue's quota or the nodes must change",
    Reason.INSUFFICIENT_QUOTA: "other jobs of queue {queue} must end, or its limit must be raised",
    Reason.INSUFFICIENT_NODES: "other pods must end, or nodes must be added or brought back",
    Reason.FRAGMENTED: "pods must end so that enough is free in one place; smaller workers would fit sooner",
    Reason.BEHIND_STARVED_JOB: "the job that is owed the free nodes must start, or be paused",
    Reason.MAKING_ROOM: "nothing to do: the pods in its way are leaving",
    Reason.STOPPING: "its old pods must go; unless the reason says when they will, check mpi-operator",
    Reason.BACKOFF: "mend what stopped its last start; pausing and resuming it skips the wait",
    Reason.WAITING_FOR_KUEUE: "Kueue must admit its Workload; see `kubectl get workloads -n {namespace}`",
}


def sections(snapshot: Snapshot, gang: Gang) -> dict[str, list[str]]:
    view, diagnoser = snapshot.view, Diagnoser(snapshot.view, snapshot.now)
    whole = snapshot.sees_all(FOR_CAPACITY)
    accounts = view.usages_for(gang) if whole and gang.job.queue in view.queues else []
    pools = [account.pool for account in accounts]
    # For a job that never fits, what matters is what rules a node out even when it is empty.
    never = gang.status.reason is Reason.NEVER_FITS
    scenario = Scenario.EMPTY if never else Scenario.NOW
    free = [capacity.free(view, gang, pool) for pool in pools]
    return {
        "needs": list(capacity.needs(gang)),
        "quota": list(capacity.quota(snapshot, gang)),
        "free": free if whole else list(capacity.free_as_reported(snapshot, gang)),
        "ruledOut": [line for pool in pools for line in capacity.ruled_out(diagnoser, gang, pool, scenario)],
        "heldBy": [] if never else [line for pool in pools for line in capacity.holders(view, gang, pool)],
        "ahead": _ahead(snapshot, gang),
        "toStart": list(_to_start(diagnoser, gang, accounts)),
    }


def _ahead(snapshot: Snapshot, gang: Gang) -> list[str]:
    line = snapshot.lines.get(gang.job.queue, [])
    if gang not in line or not snapshot.sees_all(FOR_ORDER):
        return []
    return capacity.at_most(
        [
            f"{other.name}: {counted(other.demand.workers, 'worker')}, priority {other.priority}, "
            f"waiting for {format_duration(snapshot.now - other.status.queued_at)} ({other.status.reason})"
            for other in line[: line.index(gang)]
        ]
    ) or ["nobody in its queue"]


def _to_start(diagnoser: Diagnoser, gang: Gang, accounts: list[QuotaUsage]) -> Iterator[str]:
    job, reason, policy = gang.job, gang.status.reason, diagnoser.view.policy(gang)
    if reason in REMEDIES:
        yield REMEDIES[reason].format(name=job.name, namespace=job.namespace, queue=job.queue)
    if reason in (*_SHORTAGES, Reason.NEVER_FITS):
        for account in accounts:
            yield from _gap(diagnoser, gang, account)
        for until, message in capacity.failing(diagnoser.view, [each.pool for each in accounts]):
            yield f"{message}; it is avoided for another {format_duration(until - diagnoser.now)}"
        if job.elastic and job.min_workers > 1:
            yield f"a lower {keys.MIN_NP} would let it start on fewer workers"
    if reason in _SHORTAGES and policy.name and not policy.local_queue:
        left = gang.status.queued_at + policy.reserve_after - diagnoser.now
        when = f"in {format_duration(left)} it reaches" if left > 0 else "it has passed"
        yield f"{when} the queue's reserveAfter; from then on, later jobs in its queue do not overtake it"


def _gap(diagnoser: Diagnoser, gang: Gang, account: QuotaUsage) -> Iterator[str]:
    """What is lacking in one pool at this moment. The job's own reason speaks only of the nearest pool."""
    view, pool = diagnoser.view, account.pool
    resource, place = view.pools.resource(pool), capacity.where(pool)
    charge, diagnosis = gang.demand.charge(resource), diagnoser.in_pool(gang, account)
    if diagnosis.reason is Reason.PENDING:
        yield f"{place}: it seems to fit now, unless the controller has promised the room to another job"
    elif diagnosis.reason is Reason.NEVER_FITS:
        if diagnosis.message != gang.status.message:
            yield f"{place}: {diagnosis.message}"
    else:
        lacks = []
        if (over := charge - account.available(Scenario.NOW)) > 0:
            lacks.append(f"{amount_of(over, resource)} of quota")
        if (missing := gang.demand.workers - capacity.room(view, gang, pool)) > 0:
            lacks.append(f"room for {counted(missing, 'worker')}")
        if lacks:
            yield f"{place}: it lacks {' and '.join(lacks)}"
        if pool and not view.policy(gang).local_queue and over <= 0:
            yield (
                f"{place}: it is within the guarantee, so borrowers past their minRuntime give way if that "
                "makes it fit"
                if account.within_guarantee(charge)
                else f"{place}: it would borrow, so no other queue's job is evicted for it"
            )
