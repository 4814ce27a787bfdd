"""Frozen reports on the queues and pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from admission.model.policies import Problem, QueuePolicy
from admission.model.quantities import ONE
from admission.model.reasons import Reason, State
from admission.model.recent_use import RecentUse, UseKey
from admission.model.shapes import NOTHING
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.audit import pool_problems, queue_problems
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.quota.usage import QuotaFigures
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario

SAMPLE = 8  # of the shapes in a group of waiting gangs, for a gauge


class PoolUsage(NamedTuple):
    pool: str
    resource: str
    figures: QuotaFigures


class QueueReport(NamedTuple):
    policy: QueuePolicy
    problems: tuple[Problem, ...]
    waiting: int  # These count its descendants' too.
    admitted: int
    usage: tuple[PoolUsage, ...]  # in each pool in which it has quota, or still runs something
    recent_use: dict[UseKey, RecentUse]  # its own and its users', under fair share


class PoolReport(NamedTuple):
    """Amounts are in the pool's resource."""

    resource: str
    defined: bool  # by a CapacityPool; the default pool need not be
    problems: tuple[Problem, ...]
    nodes: int
    ready_nodes: int
    per_node: int
    capacity: int
    free: int
    guaranteed: int
    waiting: int  # jobs that could be admitted here
    max_nodes: int | None  # if it has an autoscaler
    requested_nodes: int
    requested_since: float | None  # for the oldest request


class FailingNode(NamedTuple):
    name: str
    pool: str
    until: float
    message: str


def queue_reports(cluster: ClusterState) -> dict[str, QueueReport]:
    of_pools = {name: list(pool_problems(cluster, pool)) for name, pool in cluster.pools.items()}
    jobs = Counter((gang.job.queue, gang.state) for gang in cluster.gangs.values() if not gang.gone)
    for (queue, state), number in list(jobs.items()):
        jobs.update({(each, state): number for each in cluster.policy_of(queue).ancestors})
    pools = defaultdict[str, set[str]](set)  # in which each queue or a descendant has quota or gangs
    for usage in cluster.quotas.with_branches():
        if usage.pool and (usage.gangs or usage.children):
            pools[usage.queue].add(usage.pool)
    recent = defaultdict[str, dict[UseKey, RecentUse]](dict)
    for key, meter in cluster.meters.items():
        if meter.use.held or meter.use.mean:
            recent[key[0]][key] = meter.use
    return {
        name: QueueReport(
            policy,
            tuple(queue_problems(cluster, policy, of_pools)),
            jobs[name, State.QUEUED],
            jobs[name, State.ADMITTED],
            tuple(_usage(cluster, policy, pools[name])),
            recent[name],
        )
        for name, policy in cluster.queues.items()
    }


def _usage(cluster: ClusterState, policy: QueuePolicy, in_use: set[str]) -> Iterator[PoolUsage]:
    for name in (*cluster.pools, *sorted(in_use - cluster.pools.keys())):
        if name in in_use or any(quota.pool == name for quota in policy.quotas):
            usage, pool = cluster.quotas.subtree(policy.name, name), cluster.pools.get(name)
            figures = usage.figures(pool.most_capacity if pool else usage.in_use)
            if policy.local_queue:  # Only Kueue knows what its queues borrow.
                figures = figures._replace(borrowed=0)
            shapes = (gang.worker.shape for leaf in usage.leaves() for gang in leaf.gangs.values())
            resource = pool.spec.resource if pool else cluster.pools.resource_for(name, next(shapes, NOTHING))
            yield PoolUsage(name, resource, figures)


def pool_reports(cluster: ClusterState) -> dict[str, PoolReport]:
    waiting = Counter[str]()
    for alike in _waiting_alike(cluster):
        waiting.update(dict.fromkeys(cluster.pools_for(alike[0]), len(alike)))
    requests = [each for wait in cluster.scaling.waits.values() if (each := wait.gang.status.node_request)]
    requests += (each.request for wishes in cluster.scaling.wishes.values() for each in wishes.values())
    reports = {}
    for name, pool in cluster.pools.items():
        nodes = (cluster.cache.nodes[node].node for node in pool.nodes)
        asked = [each for each in requests if each.pool == name]
        reports[name] = PoolReport(
            resource=pool.spec.resource,
            defined=name in cluster.pool_specs,
            problems=tuple(pool_problems(cluster, pool)),
            nodes=len(pool.nodes),
            ready_nodes=sum(
                bool(node and node.ready and node.closes_at and not (node.cordoned or node.failing))
                for node in nodes
            ),
            per_node=pool.per_node,
            capacity=pool.capacity,
            free=cluster.feasibility.free(pool.spec.resource, name, Scenario.NOW),
            guaranteed=cluster.quotas.guaranteed_in(name),
            waiting=waiting[name],
            max_nodes=pool.spec.autoscaling.max_nodes if pool.spec.autoscaling else None,
            requested_nodes=sum(each.nodes for each in asked),
            requested_since=min((each.since for each in asked), default=None),
        )
    return reports


def awaited_pools(cluster: ClusterState, reasons: Container[Reason]) -> set[str]:
    awaited = set[str]()
    for alike in _waiting_alike(cluster, reasons):
        for pool in cluster.pools_for(alike[0]):
            if pool not in awaited and _could_use(cluster, alike, pool):
                awaited.add(pool)
    return awaited


def _could_use(cluster: ClusterState, alike: list[Gang], pool: str) -> bool:
    """Whether one of them would fit the empty pool, and its queue's limit there."""
    usage = cluster.quotas.peek(alike[0].job.queue, pool)
    return cluster.charge(alike[0], pool) <= usage.available(Scenario.NO_PODS) and any(
        might_fit(cluster, demand, pool, Scenario.NO_PODS) for demand in _sample(alike)
    )


def _sample(alike: list[Gang]) -> Iterable[Demand]:
    return dict.fromkeys(gang.demand for gang in alike[:: len(alike) // SAMPLE + 1])


def nodes_lacking(cluster: ClusterState, reasons: Container[Reason]) -> dict[str, int]:
    """A gang with several pools counts in its first. What is free counts as far as one gang can use it."""
    wanted, usable, looked_at = Counter[str](), Counter[str](), 0
    for alike in sorted(_waiting_alike(cluster, reasons), key=lambda each: -each[0].demand.workers):
        for pool in cluster.pools_for(alike[0])[:1]:
            resource = cluster.pools.resource(pool)
            wanted[pool] += len(alike) * alike[0].demand.charge(resource)
            for demand in _sample(alike) if (looked_at := looked_at + 1) <= 16 * SAMPLE else ():
                room = min(
                    feasible_nodes(cluster, demand.worker, pool, Scenario.NOW).total, demand.workers - 1
                )
                usable[pool] = max(usable[pool], room * demand.worker.amount(resource))
    return {
        name: math.ceil((wanted[name] - usable[name]) / (pool.per_node or ONE))
        for name, pool in cluster.pools.items()
    }


def _waiting_alike(cluster: ClusterState, reasons: Container[Reason] | None = None) -> Iterable[list[Gang]]:
    """The waiting gangs, grouped so that all in a group have the same pools and the same charges there."""
    resources = list({pool.spec.resource for pool in cluster.pools.values()})
    keys: dict[Demand, tuple[int, ...]] = {}
    groups: dict[tuple[str, tuple[int, ...]], list[Gang]] = defaultdict(list)
    for gang in cluster.gangs.values():
        if (
            gang.state is State.QUEUED
            and not gang.gone
            and (reasons is None or gang.status.reason in reasons)
        ):
            if (key := keys.get(demand := gang.demand)) is None:
                amounts = [shape.amount(resource) for shape in demand.shapes for resource in resources]
                key = keys[demand] = (demand.workers, *amounts)
            groups[gang.job.queue, key].append(gang)
    return groups.values()


def foreign_holders(cluster: ClusterState, pool: str) -> list[tuple[str, str, int]]:
    resource = cluster.pools.resource(pool)
    nodes = cluster.pools[pool].nodes if pool in cluster.pools else ()
    others = (each for node in nodes for each in cluster.cache.nodes[node].assignments if each.foreign)
    return [
        (f"{each.info.namespace}/{each.foreign}", each.node, amount)
        for each in others
        if (amount := each.info.shape.amount(resource))
    ]


def failing_nodes(cluster: ClusterState) -> list[FailingNode]:
    verdicts = sorted(cluster.failing.verdicts.items())
    return [FailingNode(name, cluster.cache.node_state(name).pool, *verdict) for name, verdict in verdicts]
