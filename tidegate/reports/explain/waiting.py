"""A queued job: what stands between it and a start."""

from collections.abc import Iterator

from admission.kinds.pods.group import POD_GROUP
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.reasons import Reason
from admission.model.times import format_duration
from admission.model.words import amount_of, counted, pool_or_cluster
from admission.planner import queries
from admission.planner.queries import Explainer, JobReport, PoolFit
from tidegate.reports.explain import capacity
from tidegate.reports.snapshot import FOR_ORDER, Snapshot

_SHORTAGES = (Reason.INSUFFICIENT_QUOTA, Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED, Reason.SCALE_UP_FAILED)
_RELABEL = f"`kubectl label {{objects}} -n {{namespace}} --overwrite {keys.QUEUE}=QUEUE`"
REMEDIES = {
    Reason.PENDING: "the controller has yet to look at it; after a minute, run `tidegate doctor`",
    Reason.INVALID: "create or mend what the job names, or correct the job",
    Reason.INCOMPLETE: "the rest of the job must be created",
    Reason.QUEUE_NOT_FOUND: f"have QueuePolicy {{queue}} created, or move the job with {_RELABEL}",
    Reason.NAMESPACE_NOT_ALLOWED: f"have the queue's namespaceSelector widened, or move it with {_RELABEL}",
    Reason.QUEUE_HELD: "an administrator must set the stopPolicy of queue {stopped} to None",
    Reason.QUEUE_HAS_CHILDREN: f"move the job to one of its children with {_RELABEL}",
    Reason.USER_LIMIT: "other jobs of its user must end or be paused, or the limit named must be raised",
    Reason.NEVER_FITS: "waiting will not help: the job, its queue's quota or the nodes must change",
    Reason.INSUFFICIENT_QUOTA: "other jobs of the queue named must end, or its quota must be raised",
    Reason.INSUFFICIENT_NODES: "other pods must end, or nodes must be added or brought back",
    Reason.FRAGMENTED: "pods must end so that enough is free in one place; smaller workers would fit sooner",
    Reason.BEHIND_STARVED_JOB: "the job that is owed the free nodes must start, or be paused",
    Reason.MAKING_ROOM: "nothing to do: the pods in its way are leaving",
    Reason.SCALING_UP: "nothing to do, unless the nodes are late: then see the autoscaler's log",
    Reason.SCALE_UP_FAILED: "the cloud must have capacity again, or other jobs end; it asks again by itself",
    Reason.STOPPING: "its old pods must go",
    Reason.BACKOFF: "mend what stopped its last start; pausing and resuming it skips the wait",
    Reason.WAITING_FOR_KUEUE: "Kueue must admit its Workload; see `kubectl get workloads -n {namespace}`",
}


def sections(snapshot: Snapshot, report: JobReport) -> dict[str, list[str]]:
    view, explainer = snapshot.view, Explainer(snapshot.view, snapshot.now)
    whole = snapshot.sees_capacity_for(report)
    pools = queries.pools_for(view, report.key) if whole and report.policy.name else []
    fits = [queries.fit(view, report.key, pool) for pool in pools]
    # For a job that never fits, what matters is what rules a node out even when it is empty.
    never = report.status.reason is Reason.NEVER_FITS
    free = [capacity.free(snapshot, report, fit) for fit in fits]
    return {
        "needs": list(capacity.needs(report)),
        "quota": list(capacity.quota(snapshot, report)),
        "free": free if whole else list(capacity.free_as_reported(snapshot, report)),
        "ruledOut": [line for pool in pools for line in capacity.ruled_out(explainer, report, pool, never)],
        "heldBy": [] if never else [line for fit in fits for line in capacity.holders(view, report, fit)],
        "ahead": _ahead(snapshot, report),
        "toStart": list(_to_start(snapshot, explainer, report, fits)),
    }


def _ahead(snapshot: Snapshot, report: JobReport) -> list[str]:
    if (position := snapshot.position(report.key)) is None:
        return []
    if position > 1 and not snapshot.sees_all(FOR_ORDER):
        return [f"{counted(position - 1, 'job')} in its queue"]
    return capacity.at_most(
        [
            f"{other.key}: {counted(other.resolved.demand.workers, 'worker')}, "
            f"priority {other.resolved.priority}, "
            f"waiting for {format_duration(snapshot.now - other.status.queued_at)} ({other.status.reason})"
            for other in snapshot.lines.get(report.job.queue, [])[: position - 1]
        ]
    ) or ["nobody in its queue"]


def objects_of(report: JobReport) -> str:
    """The job, as kubectl names it."""
    kind, name = KINDS[report.key.kind], report.job.name
    return f"pods -l {keys.POD_GROUP}={name}" if kind is POD_GROUP else f"{kind.title.lower()} {name}"


def _to_start(
    snapshot: Snapshot, explainer: Explainer, report: JobReport, fits: list[PoolFit]
) -> Iterator[str]:
    job, reason, policy = report.job, report.status.reason, report.policy
    if reason is Reason.INSUFFICIENT_QUOTA and "; ResourceQuota " in report.status.message:
        yield f"other pods or claims of namespace {job.namespace} must go, or its ResourceQuota be raised"
    elif reason is Reason.QUEUE_HELD and policy.detached:
        yield f"an administrator must mend the queue's parents: {policy.detached.message}"
    elif reason in REMEDIES:
        names = {"namespace": job.namespace, "queue": job.queue, "stopped": policy.stopped_by or job.queue}
        yield REMEDIES[reason].format(objects=objects_of(report), **names)
    if reason is Reason.STOPPING and job.operator and job.operator in report.status.message:
        yield f"if that lasts, check {job.operator}"
    if reason in (*_SHORTAGES, Reason.NEVER_FITS):
        for fit in fits:
            yield from _gap(explainer, report, fit)
        pools = {"", *(fit.pool for fit in fits)}
        for node in [each for each in queries.failing_nodes(snapshot.view) if each.pool in pools][
            : capacity.MOST
        ]:
            yield f"{node.message}; it is avoided for another {format_duration(node.until - snapshot.now)}"
        if job.elastic and job.min_workers > 1:
            yield f"a lower {keys.MIN_NP} would let it start on fewer workers"
    if reason in _SHORTAGES and policy.name and not policy.local_queue:
        left = report.status.queued_at + policy.reserve_after - snapshot.now
        when = f"in {format_duration(left)} it reaches" if left > 0 else "it has passed"
        yield f"{when} the queue's reserveAfter; from then on, later jobs in its queue do not delay it"


def _gap(explainer: Explainer, report: JobReport, fit: PoolFit) -> Iterator[str]:
    """What is lacking in one pool at this moment. The job's own reason speaks only of the nearest pool."""
    place, diagnosis = pool_or_cluster(fit.pool), explainer.in_pool(report.key, fit.pool)
    if diagnosis.reason is Reason.PENDING:
        yield f"{place}: it seems to fit now, unless the controller has promised the room to another job"
    elif diagnosis.reason is Reason.NEVER_FITS:
        if diagnosis.message != report.status.message:
            yield f"{place}: {diagnosis.message}"
    else:
        lacks = []
        if (over := fit.charge - fit.quota_left) > 0:
            lacks.append(f"{amount_of(over, fit.resource)} of quota")
        if (missing := report.resolved.demand.workers - fit.room) > 0:
            lacks.append(f"room for {counted(missing, 'worker')}")
        if lacks:
            yield f"{place}: it lacks {' and '.join(lacks)}"
        if fit.pool and not report.policy.local_queue and over <= 0 and report.evicts:
            yield (
                f"{place}: it is within the guarantee, so borrowers past their minRuntime give way if that "
                "makes it fit"
                if fit.within_guarantee
                else f"{place}: it would borrow, so no other queue's job is evicted for it"
            )
