"""The controller's gauges, read off the view at each scrape, so that a series ends with what it counts."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from admission.cluster.watch import Watch
from admission.controller.reporting.conditions import usage_by_pool
from admission.controller.reporting.metrics import start_at_zero
from admission.model.quantities import ONE
from admission.model.reasons import Reason, State
from admission.planner.diagnostics.audit import audit
from admission.planner.placement.search import feasible_nodes
from admission.planner.state.assignments import is_stuck
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Scenario
from admission.planner.view import View

GAUGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "leader": ("1 on the replica that decides.", ()),
    "view_fresh": ("1 while every watch is loaded and current.", ()),
    "watch_age_seconds": ("Time since a watch was last known to be current.", ("resource",)),
    "waiting_jobs": ("Jobs that wait.", ("queue", "reason")),
    "admitted_jobs": ("Jobs that hold a grant.", ("queue", "reason")),
    "oldest_wait_seconds": ("The longest present wait.", ("queue",)),
    "starved_jobs": ("Jobs that could fit, and have waited past reserveAfter.", ("queue",)),
    "stuck_gangs": ("Gangs that are slow to start, or keep failing to.", ("queue",)),
    "stuck_pods": ("Pods that are still terminating after their grace period.", ("queue",)),
    "queue_misconfigured": ("1 for each problem of a queue.", ("queue", "reason")),
    "quota_guaranteed": ("A queue's guarantee, in the pool's resource.", ("queue", "pool")),
    "quota_limit": ("A queue's limit, in the pool's resource.", ("queue", "pool")),
    "quota_used": ("What a queue uses of the pool's resource.", ("queue", "pool")),
    "quota_borrowed": ("What a queue uses above its guarantee.", ("queue", "pool")),
    "granted_min_np": ("The sum of the lower ends of the granted windows.", ("queue", "pool")),
    "granted_max_np": ("The sum of the upper ends of the granted windows.", ("queue", "pool")),
    "pool_capacity": ("What a pool's nodes offer of its resource.", ("pool",)),
    "pool_free": ("What is free on a pool's ready, uncordoned nodes.", ("pool",)),
    "idle_while_waiting": ("What is free in a pool while a job waits for capacity there.", ("pool",)),
    "node_failing": ("1 for each node that is avoided for having failed several jobs.", ("node", "pool")),
    "nodes_lacking": ("Nodes that a pool lacks for the gangs that wait for nodes.", ("pool",)),
}
FAILED_STARTS = 3
_FOR_NODES = {Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED}
_FOR_CAPACITY = _FOR_NODES | {Reason.INSUFFICIENT_QUOTA, Reason.BEHIND_STARVED_JOB, Reason.MAKING_ROOM}
Samples = defaultdict[str, defaultdict[tuple[str, ...], float]]


class Gauges(Collector):
    def __init__(self, view: View, watches: list[Watch], leading: Callable[[], bool]) -> None:
        self._view, self._watches, self._leading = view, watches, leading

    def collect(self) -> Iterator[Metric]:
        samples: Samples = defaultdict(lambda: defaultdict(float))
        samples["leader"][()] = self._leading()
        samples["view_fresh"][()] = all(watch.fresh for watch in self._watches)
        for watch in self._watches:
            samples["watch_age_seconds"][watch.resource.plural,] = watch.age
        if self._leading():
            _sample_queues(self._view, samples)
            _sample_gangs(self._view, samples, time.time())
            _sample_pools(self._view, samples)
        for name, (text, labels) in GAUGES.items():
            family = GaugeMetricFamily(f"tidegate_{name}", text, labels=labels)
            for values, number in samples[name].items():
                family.add_metric(values, number)
            yield family


def _sample_queues(view: View, samples: Samples) -> None:
    problems, _ = audit(view)
    for queue, policy in view.queues.items():
        start_at_zero(queue)
        for name in ("oldest_wait_seconds", "starved_jobs", "stuck_gangs", "stuck_pods"):
            samples[name][queue,] = 0
        for problem in problems[queue]:
            samples["queue_misconfigured"][queue, problem.reason] = 1
        for pool, amounts in usage_by_pool(view, policy):
            for name, amount in amounts.items():
                samples[f"quota_{name}"][queue, pool] = amount / ONE


def _sample_gangs(view: View, samples: Samples, now: float) -> None:
    for gang in view.gangs.values():
        policy, status = view.policy(gang), gang.status
        queue = policy.name  # A name that only a user has written makes no series of its own.
        if stuck := sum(is_stuck(pod, now) for pod in gang.pods.values()):
            samples["stuck_pods"][queue,] += stuck
        if gang.gone:
            continue
        grant, failing = status.grant, status.failed_starts >= FAILED_STARTS
        if grant:
            samples["admitted_jobs"][queue, status.reason] += 1
            samples["granted_min_np"][queue, grant.pool] += grant.min_np
            samples["granted_max_np"][queue, grant.pool] += grant.max_np
            slow = grant.running_at is None and now > grant.admitted_at + policy.start_timeout / 2
            samples["stuck_gangs"][queue,] += slow or failing
        elif gang.state is State.QUEUED:
            waited = now - status.queued_at
            samples["waiting_jobs"][queue, status.reason] += 1
            samples["oldest_wait_seconds"][queue,] = max(waited, samples["oldest_wait_seconds"][queue,])
            samples["starved_jobs"][queue,] += (
                status.reason in _FOR_CAPACITY and waited > policy.reserve_after
            )
            samples["stuck_gangs"][queue,] += failing


def _sample_pools(view: View, samples: Samples) -> None:
    kinds: defaultdict[tuple[str, Demand, Reason], list[Gang]] = defaultdict(list)
    for gang in view.gangs.values():
        if gang.state is State.QUEUED and not gang.gone and gang.status.reason in _FOR_CAPACITY:
            kinds[gang.job.queue, gang.demand, gang.status.reason].append(gang)
    wanted, usable, awaited = defaultdict[str, int](int), defaultdict[str, int](int), set[str]()
    for (_, demand, reason), gangs in kinds.items():
        pools = [account.pool for account in view.usages_for(gangs[0])]
        awaited.update(pools)
        if pools and reason in _FOR_NODES:  # A gang that has several pools counts in its first.
            name, resource = pools[0], view.pools.resource(pools[0])
            wanted[name] += len(gangs) * demand.charge(resource)
            room = min(feasible_nodes(view, demand.worker, name, Scenario.NOW).total, demand.workers - 1)
            usable[name] = max(usable[name], room * demand.worker.amount(resource))
    for name in view.failing.verdicts:
        samples["node_failing"][name, view.cache.node_state(name).pool] = 1
    for name, pool in view.pools.items():
        free = view.feasibility.free(pool.spec.resource, name, Scenario.NOW) / ONE
        samples["pool_capacity"][name,] = pool.capacity / ONE
        samples["pool_free"][name,] = free
        samples["idle_while_waiting"][name,] = free if name in awaited else 0
        samples["nodes_lacking"][name,] = math.ceil((wanted[name] - usable[name]) / (pool.per_node or ONE))
