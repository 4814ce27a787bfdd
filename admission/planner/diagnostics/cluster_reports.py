"""Frozen reports on the queues and pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from admission.model.policies import Problem, QueuePolicy
from admission.model.quantities import ONE
from admission.model.reasons import Reason, State
from admission.planner.cluster_state import ClusterState
from admission.planner.diagnostics.audit import pool_problems, queue_problems
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.quota.usage import QuotaFigures, guaranteed_in
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario


class PoolUsage(NamedTuple):
    pool: str
    resource: str
    figures: QuotaFigures


class QueueReport(NamedTuple):
    policy: QueuePolicy
    problems: tuple[Problem, ...]
    waiting: int
    admitted: int
    usage: tuple[PoolUsage, ...]  # in each pool in which it has quota, or still runs something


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


class FailingNode(NamedTuple):
    name: str
    pool: str
    until: float
    message: str


def queue_reports(cluster: ClusterState) -> dict[str, QueueReport]:
    of_pools = {name: list(pool_problems(cluster, pool)) for name, pool in cluster.pools.items()}
    jobs = Counter((gang.job.queue, gang.state) for gang in cluster.gangs.values() if not gang.gone)
    return {
        name: QueueReport(
            policy,
            tuple(queue_problems(cluster, policy, of_pools)),
            jobs[name, State.QUEUED],
            jobs[name, State.ADMITTED],
            tuple(_usage(cluster, policy)),
        )
        for name, policy in cluster.queues.items()
    }


def _usage(cluster: ClusterState, policy: QueuePolicy) -> Iterator[PoolUsage]:
    for name, pool in cluster.pools.items():
        usage = cluster.quotas.peek(policy.name, name)
        if usage.gangs or any(quota.pool == name for quota in policy.quotas):
            figures = usage.figures(pool.capacity)  # Only Kueue knows what its queues borrow.
            yield PoolUsage(
                name, pool.spec.resource, figures._replace(borrowed=0) if policy.local_queue else figures
            )


def pool_reports(cluster: ClusterState) -> dict[str, PoolReport]:
    waiting = Counter[str]()
    for alike in _waiting_alike(cluster):
        waiting.update(dict.fromkeys(cluster.pools_for(alike[0]), len(alike)))
    reports = {}
    for name, pool in cluster.pools.items():
        nodes = (cluster.cache.nodes[node].node for node in pool.nodes)
        reports[name] = PoolReport(
            resource=pool.spec.resource,
            defined=name in cluster.pool_specs,
            problems=tuple(pool_problems(cluster, pool)),
            nodes=len(pool.nodes),
            ready_nodes=sum(
                bool(node and node.ready and not (node.cordoned or node.failing)) for node in nodes
            ),
            per_node=pool.per_node,
            capacity=pool.capacity,
            free=cluster.feasibility.free(pool.spec.resource, name, Scenario.NOW),
            guaranteed=guaranteed_in(name, cluster.queues.values(), cluster.pools),
            waiting=waiting[name],
        )
    return reports


def awaited_pools(cluster: ClusterState, reasons: Container[Reason]) -> set[str]:
    return {pool for alike in _waiting_alike(cluster, reasons) for pool in cluster.pools_for(alike[0])}


def nodes_lacking(cluster: ClusterState, reasons: Container[Reason]) -> dict[str, int]:
    """A gang with several pools counts in its first. What is free counts as far as one gang can use it."""
    wanted, usable = Counter[str](), Counter[str]()
    for alike in _waiting_alike(cluster, reasons):
        demand = alike[0].demand
        for pool in cluster.pools_for(alike[0])[:1]:
            resource = cluster.pools.resource(pool)
            wanted[pool] += len(alike) * demand.charge(resource)
            room = min(feasible_nodes(cluster, demand.worker, pool, Scenario.NOW).total, demand.workers - 1)
            usable[pool] = max(usable[pool], room * demand.worker.amount(resource))
    return {
        name: math.ceil((wanted[name] - usable[name]) / (pool.per_node or ONE))
        for name, pool in cluster.pools.items()
    }


def _waiting_alike(cluster: ClusterState, reasons: Container[Reason] | None = None) -> Iterable[list[Gang]]:
    """The waiting gangs, grouped so that the same pools are open to all in a group."""
    groups: dict[tuple[str, Demand], list[Gang]] = defaultdict(list)
    for gang in cluster.gangs.values():
        if (
            gang.state is State.QUEUED
            and not gang.gone
            and (reasons is None or gang.status.reason in reasons)
        ):
            groups[gang.job.queue, gang.demand].append(gang)
    return groups.values()


def failing_nodes(cluster: ClusterState) -> list[FailingNode]:
    verdicts = sorted(cluster.failing.verdicts.items())
    return [FailingNode(name, cluster.cache.node_state(name).pool, *verdict) for name, verdict in verdicts]
