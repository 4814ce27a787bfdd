"""What a job needs, and what there is for it: quota, free nodes, and who has the rest."""

from collections.abc import Iterator

from admission.cluster.resources import CAPACITY_POOLS, QUEUE_POLICIES
from admission.model.pods import WORKERS
from admission.model.quantities import format_amount
from admission.model.selectors import Selector
from admission.model.shapes import Shape
from admission.model.words import amount_of, counted, describe_rules, describe_shape, pool_or_cluster
from admission.planner import queries
from admission.planner.queries import Explainer, JobReport, PoolFit
from admission.planner.view import View
from tidegate.reports.snapshot import Snapshot

MOST = 8  # lines in a list


def at_most(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST + 1 else [*lines[:MOST], f"and {len(lines) - MOST} more"]


def needs(report: JobReport) -> Iterator[str]:
    job, demand = report.job, report.resolved.demand
    if demand.workers:
        each = "each " if demand.workers > 1 else ""
        yield f"{counted(demand.workers, job.workers.noun)}, {each}with {_wants(demand.worker)}"
    for pod_set, info in list(zip(job.pod_sets, report.resolved.pod_infos, strict=True))[WORKERS + 1 :]:
        pods = f"a {pod_set.noun}" if pod_set.min == 1 else f"{counted(pod_set.min, pod_set.noun)}, each"
        if pod_set.min:
            yield f"{pods} with {_wants(info.shape)}"
    if job.status.declared:
        low, high = job.status.declared
        yield f"it is elastic: {low} to {high} processes, on {job.min_workers} to {job.max_workers} workers"
    if job.required_topology:
        yield f"all workers within one {job.required_topology}"
    yield from dict.fromkeys(rule for info in report.resolved.pod_infos for rule in describe_rules(info))
    if unjudged := dict.fromkeys(name for shape in demand.shapes for name in shape.unjudged):
        yield f"{', '.join(unjudged)}, which only the scheduler judges"


def _wants(shape: Shape) -> str:
    places = [_selects(shape.selector)] if shape.selector else []
    if shape.terms:
        places.append(" or ".join(map(_selects, shape.terms)))
    return describe_shape(shape) + (f", on a node with {' and '.join(places)}" if places else "")


def _selects(selector: Selector) -> str:
    return ", ".join(
        f"{key}={values[0]}"
        if operator == "In" and len(values) == 1
        else f"{key} {operator} {','.join(values)}".rstrip()
        for key, operator, values in selector
    )


def quota(snapshot: Snapshot, report: JobReport) -> Iterator[str]:
    """As the controller last reported it, which a user who sees only the policies can read too."""
    if local_queue := report.policy.local_queue:
        yield f"kept by Kueue, in LocalQueue {local_queue}"
        return
    admitted_in = report.status.grant.pool if report.status.grant else ""
    for queue in (report.job.queue, *report.policy.ancestors):
        who = "the queue" if queue == report.job.queue else f"queue {queue}, with its descendants,"
        for usage in snapshot.status_of(QUEUE_POLICIES, queue).get("pools") or ():
            if report.resolved.demand.charge(usage["resource"]) and admitted_in in ("", usage["pool"]):
                yield (
                    "pool {pool}: {who} uses {used} {resource}; "
                    "its guarantee is {guaranteed} and its limit {limit}"
                ).format(who=who, **usage)


def free_as_reported(snapshot: Snapshot, report: JobReport) -> Iterator[str]:
    for pool in (each.pool for each in report.policy.quotas if not each.spare_only):
        status = snapshot.status_of(CAPACITY_POOLS, pool)
        resource = snapshot.pools[pool].resource if pool in snapshot.pools else ""
        if "free" in status and report.resolved.demand.charge(resource):
            yield f"pool {pool}: {status['free']} of {status['capacity']} {resource}"


def free(snapshot: Snapshot, report: JobReport, fit: PoolFit) -> str:
    figures = []
    if fit.resource:
        pool = snapshot.pools[fit.pool]
        amounts = f"{format_amount(pool.free, fit.resource)} of {amount_of(pool.capacity, fit.resource)}"
        figures.append(f"{amounts} on {counted(pool.nodes, 'node')}")
        if pool.max_nodes is not None:
            figures.append(f"it may grow to {pool.max_nodes}, and {pool.requested_nodes} more are asked for")
    if report.resolved.demand.workers:
        more = fit.room_if_shrunk > fit.room
        later = f" ({fit.room_if_shrunk} if elastic jobs shrink and leaving pods go)" if more else ""
        figures.append(f"room for {counted(fit.room, 'such worker')}{later}")
    anywhere = f"any node may take the {report.job.pod_set_at(report.job.lead).noun}"
    return f"{pool_or_cluster(fit.pool)}: {'; '.join(figures) or anywhere}"


def ruled_out(explainer: Explainer, report: JobReport, pool: str, when_empty: bool = False) -> Iterator[str]:
    """For the workers; and of a waiting job, for each other pod set that has no room at all."""
    for number, pod_set in enumerate(report.job.pod_sets):
        if number == WORKERS:
            shown, role = pod_set.min > 0, ""
        else:
            shown = (
                report.waiting
                and pod_set.min > 0
                and not explainer.has_room(report.key, number, pool, when_empty)
            )
            role = f", for the {pod_set.noun}"
        for why, nodes in explainer.ruled_out(report.key, number, pool, when_empty) if shown else ():
            yield f"{pool_or_cluster(pool)}{role}: {counted(nodes, 'node')} {why}"


def holders(view: View, report: JobReport, fit: PoolFit) -> list[str]:
    """The other jobs that are charged in the pool, and then the pods of no queue; the largest first."""
    jobs = [
        (f"{key} (queue {queue})", n)
        for key, queue, n in queries.holders(view, fit.pool)
        if key != report.key
    ]
    pods = [
        (f"pod {pod} (in no queue, on node {node})", n)
        for pod, node, n in queries.foreign_holders(view, fit.pool)
    ]
    return [
        line
        for held in (jobs, pods)
        for line in at_most(
            [
                f"{name}: {amount_of(amount, fit.resource)} in pool {fit.pool}"
                for name, amount in sorted(held, key=lambda each: (-each[1], each[0]))
            ]
        )
    ]
