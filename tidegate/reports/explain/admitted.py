"""An admitted job: its window, where its pods are, what it is waiting for, and why it is not larger."""

from collections import Counter
from collections.abc import Iterator

from admission.cluster.resources import QUEUE_POLICIES
from admission.model import keys
from admission.model.pods import NO_ORDINAL, WORKERS, Pod
from admission.model.reasons import Reason, State
from admission.model.times import format_duration
from admission.model.words import counted, listed, pool_or_cluster
from admission.planner import queries
from admission.planner.queries import SMALL_GROWTH_DELAYS, WORTHWHILE, Explainer, JobReport
from admission.planner.view import View
from tidegate.reports.explain import capacity
from tidegate.reports.snapshot import Snapshot


def sections(snapshot: Snapshot, report: JobReport) -> dict[str, list[str]]:
    grant = report.grant
    processes = f"{grant.min_np} to {grant.max_np} processes" if report.job.elastic else "fixed"
    size = counted(report.size, "worker") if grant.pods is None else counted(grant.pods, "pod")
    return {
        "window": [f"{processes}, on {size} in {pool_or_cluster(grant.pool)}"],
        "needs": list(capacity.needs(report)),
        "quota": list(capacity.quota(snapshot, report)),
        "pods": pods(snapshot.view, report),
        "deadline": list(_deadline(snapshot, report)),
        "growth": list(_growth(snapshot, report)) if report.job.elastic else [],
    }


def current(report: JobReport) -> list[Pod]:
    """Without the ended pods that a Job keeps as a record, unless the job itself has ended."""
    return [pod for pod in report.pods if report.job.finished or not (pod.finished and pod.member)]


def pods(view: View, report: JobReport) -> list[str]:
    """One line for all the pods of a set that are doing the same."""
    job, present = (
        report.job,
        sorted(current(report), key=lambda pod: (pod.worker, pod.position.pod_set, pod.rank)),
    )
    lines, by_doing = [], dict[tuple[str, str], list[Pod]]()
    for pod in present:
        pod_set = job.pod_set_at(pod.position)
        if pod.worker or pod.member:
            by_doing.setdefault((pod_set.noun, doing(report, pod)), []).append(pod)
        else:
            lines.append(f"{pod_set.noun} {doing(report, pod)}{_where(view, pod)}")
    if report.state is State.ADMITTED:
        made = Counter(pod.position.pod_set for pod in present)
        for number, pod_set in enumerate(job.pod_sets):
            if number != WORKERS and (missing := pod_set.min - made[number]) > 0:
                lines.append(
                    f"{counted(missing, pod_set.noun) if pod_set.called else pod_set.noun} not created yet"
                )
    for (noun, what), alike in by_doing.items():
        prefix = "" if job.workers.called else f"{job.name}-"
        names = [pod.name.removeprefix(prefix) + _where(view, pod) for pod in alike]
        lines.append(f"{counted(len(alike), noun)} {what}: {listed(names, capacity.MOST)}")
    return lines


def _where(view: View, pod: Pod) -> str:
    if not pod.node:
        return ""
    node = queries.node(view, pod.node)
    return f" on {pod.node} (a node that is not ready)" if node and not node.ready else f" on {pod.node}"


def doing(report: JobReport, pod: Pod) -> str:
    if pod.terminating:
        return "leaving"
    if pod.finished:
        return pod.phase.lower()
    if pod.gated and (earlier := report.job.pod_set_at(pod.position).starts_after):
        return f"held until the {' and '.join(f'{report.job.pod_sets[n].name}s' for n in earlier)} are ready"
    if pod.gated and pod.position.ordinal == NO_ORDINAL:
        return "held, because the job has no place for more such pods"
    if pod.gated:
        running = report.status.grant and report.status.grant.running_at
        return "held until there is room" if running else "held until the whole gang can be placed"
    if not pod.bound:
        return "waiting for the scheduler" if pod.unschedulable_since is None else "refused by the scheduler"
    if not pod.ready:
        return "not ready" if pod.phase == "Running" else "starting"
    if (
        pod.worker
        and (report.elastic_state.min_np or report.elastic_state.training)
        and pod.uid not in report.elastic_state.training
    ):
        return "ready, but not on the host list"
    return "ready"


def _deadline(snapshot: Snapshot, report: JobReport) -> Iterator[str]:
    job, grant, policy = report.job, report.grant, report.policy
    if grant.running_at is None:
        since = queries.starting_since(snapshot.view, report.key)
        due, unless, limit = since + policy.start_timeout, "it is running", "startTimeout"
    elif grant.degraded_at is not None:
        due, unless, limit = grant.degraded_at + policy.recovery_timeout, "it is whole", "recoveryTimeout"
    else:
        return
    if QUEUE_POLICIES in snapshot.denied:
        yield f"requeued unless {unless} within its queue's {limit}"
    elif job.operator and len(current(report)) < grant.min_np // job.procs_per_worker + len(
        list(job.auxiliaries())
    ):
        yield f"requeued unless {unless} within its queue's {limit}, once {job.operator} has got to it"
    elif due > snapshot.now:
        yield f"requeued in {format_duration(due - snapshot.now)} unless {unless} by then ({limit})"
    else:
        yield f"its {limit} ran out {format_duration(snapshot.now - due)} ago; run `tidegate doctor`"


def _growth(snapshot: Snapshot, report: JobReport) -> Iterator[str]:
    policy, queue = report.policy, report.job.queue
    if report.size >= report.job.max_workers:
        yield f"it has the most workers that its range allows; to go on, raise {keys.MAX_NP}"
    elif report.size >= report.most_workers:
        yield "none, because by its own reports more workers do not speed it up"
    elif report.status.reason is Reason.NOT_RESIZABLE:
        yield f"none until its {report.job.pod_set_at(report.job.lead).noun} is ready"
    elif report.status.reason is Reason.RECOVERING:
        yield "none until it has its minimum again"
    elif policy.held:
        yield f"none while queue {queue} is held: {policy.why_held}"
    elif not policy.name and QUEUE_POLICIES not in snapshot.denied:
        yield f"none, because there is no QueuePolicy {queue} any more"
    elif not snapshot.sees_capacity_for(report):
        yield f"up to {counted(report.job.max_workers, 'worker')}, as quota and nodes come free"
    else:
        yield from _limits_to_growth(snapshot, report)
        for pool in policy.spare_pools:
            fit = queries.fit(snapshot.view, report.key, pool)
            if unit := report.resolved.demand.worker.amount(fit.resource):
                more = int(max(0, min(fit.room, fit.quota_left / unit)))
                yield f"pool {pool}, which is for spare workers, has room and quota for {more} more"


def _limits_to_growth(snapshot: Snapshot, report: JobReport) -> Iterator[str]:
    view, policy, pool = snapshot.view, report.policy, report.grant.pool
    fit = queries.fit(view, report.key, pool)
    place, room = pool_or_cluster(pool), fit.room
    if pool not in queries.pools_for(view, report.key):
        yield f"none, because its queue has no quota in {place} any more"
    elif fit.quota_left < report.resolved.demand.worker.amount(fit.resource):
        yield f"none for now: one more worker would take its queue above its limit in {place}"
    elif not room:
        yield f"none for now: {place} has no room for another worker"
        yield from capacity.ruled_out(Explainer(view, snapshot.now), report, pool)
    elif (left := report.grant.resized_at + policy.grow_delay - snapshot.now) > 0:
        yield f"{place} has room for {room} more, but growDelay holds it for another {format_duration(left)}"
    else:
        yield f"{place} has room for {room} more, which it shares with waiting jobs and other elastic ones"
        if pool and snapshot.pools[pool].max_nodes is not None:
            yield "nodes that no gang needs are left to the autoscaler after spareWorkers.keepNodesFor"
        if report.grant.from_kueue:
            yield "each further worker also needs quota from Kueue"
        if label := report.job.required_topology:
            yield f"it grows only within its present {label}"
        if room < WORTHWHILE * report.size:
            yield f"so small a growth waits {SMALL_GROWTH_DELAYS} times growDelay after the last resize"
