"""The controller's gauges, read off the view at each scrape, so that a series ends with what it counts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from admission.cluster.watch import Watch
from admission.controller.reporting.metrics import start_at_zero, start_scaling_at_zero, start_usage_at_zero
from admission.model.keys import JobKey
from admission.model.quantities import ONE
from admission.model.reasons import Reason
from admission.planner import queries
from admission.planner.view import View

GAUGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "leader": ("1 on the replica that decides.", ()),
    "observing": ("1 on a controller that only records.", ()),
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
    "nodes_requested": ("Nodes that have been asked for, and have not come yet.", ("pool",)),
    "node_request_age_seconds": ("For how long the oldest present request has stood.", ("pool",)),
    "max_nodes": ("The maxNodes of a pool that has an autoscaler.", ("pool",)),
}
FAILED_STARTS = 3
SLICE = 500  # jobs
_FOR_NODES = {Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED, Reason.SCALING_UP, Reason.SCALE_UP_FAILED}
_FOR_CAPACITY = _FOR_NODES | {Reason.INSUFFICIENT_QUOTA, Reason.BEHIND_STARVED_JOB, Reason.MAKING_ROOM}
Samples = defaultdict[str, defaultdict[tuple[str, ...], float]]


class Gauges(Collector):
    def __init__(
        self, view: View, watches: list[Watch], leading: Callable[[], bool], observing: bool = False
    ) -> None:
        self._observing = observing
        self._view, self._watches, self._leading = view, watches, leading
        self._samples: dict[str, defaultdict[tuple[str, ...], float]] = {}

    async def sample(self) -> None:
        """In slices, so that a large cluster does not hold the event loop. Passes may run in between."""
        samples: Samples = defaultdict(lambda: defaultdict(float))
        samples["leader"][()] = self._leading()
        samples["observing"][()] = self._observing
        samples["view_fresh"][()] = all(watch.fresh for watch in self._watches)
        for watch in self._watches:
            samples["watch_age_seconds"][watch.resource.plural,] = watch.age
        if self._leading():
            _sample_queues(self._view, samples)
            keys = queries.all_keys(self._view)
            for start in range(0, len(keys), SLICE):
                await asyncio.sleep(0)
                _sample_jobs(self._view, keys[start : start + SLICE], samples, time.time())
            await _sample_pools(self._view, samples)
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        """It runs in another thread, and so must not read the view."""
        samples = self._samples
        for name, (text, labels) in GAUGES.items():
            family = GaugeMetricFamily(f"tidegate_{name}", text, labels=labels)
            for values, number in samples.get(name, {}).items():
                family.add_metric(values, number)
            yield family


def _sample_queues(view: View, samples: Samples) -> None:
    for queue, report in queries.queues(view).items():
        start_at_zero(queue)
        for name in ("oldest_wait_seconds", "starved_jobs", "stuck_gangs", "stuck_pods"):
            samples[name][queue,] = 0
        for problem in report.problems:
            samples["queue_misconfigured"][queue, problem.reason] = 1
        for pool, _, figures in report.usage:
            if not report.policy.children:
                start_usage_at_zero(queue, pool)
            for name, amount in figures._asdict().items():
                samples[f"quota_{name}"][queue, pool] = amount / ONE


def _sample_jobs(view: View, keys: list[JobKey], samples: Samples, now: float) -> None:
    for report in filter(None, (queries.report(view, key) for key in keys)):
        policy, status = report.policy, report.status
        queue = policy.name  # A name that only a user has written makes no series of its own.
        if stuck := report.stuck_pods(now):
            samples["stuck_pods"][queue,] += stuck
        if report.gone:
            continue
        grant, failing = status.grant, status.failed_starts >= FAILED_STARTS
        if grant:
            samples["admitted_jobs"][queue, status.reason] += 1
            samples["granted_min_np"][queue, grant.pool] += grant.min_np
            samples["granted_max_np"][queue, grant.pool] += grant.max_np
            slow = grant.running_at is None and now > grant.admitted_at + policy.start_timeout / 2
            samples["stuck_gangs"][queue,] += slow or failing
        elif report.waiting:
            waited = now - status.queued_at
            samples["waiting_jobs"][queue, status.reason] += 1
            samples["oldest_wait_seconds"][queue,] = max(waited, samples["oldest_wait_seconds"][queue,])
            samples["starved_jobs"][queue,] += (
                status.reason in _FOR_CAPACITY and waited > policy.reserve_after
            )
            samples["stuck_gangs"][queue,] += failing


async def _sample_pools(view: View, samples: Samples) -> None:
    awaited = queries.awaited_pools(view, _FOR_CAPACITY)
    await asyncio.sleep(0)
    lacking = queries.nodes_lacking(view, _FOR_NODES)
    await asyncio.sleep(0)
    for node in queries.failing_nodes(view):
        samples["node_failing"][node.name, node.pool] = 1
    for name, pool in queries.pools(view).items():
        samples["pool_capacity"][name,] = pool.capacity / ONE
        samples["pool_free"][name,] = pool.free / ONE
        samples["idle_while_waiting"][name,] = pool.free / ONE if name in awaited else 0
        samples["nodes_lacking"][name,] = lacking.get(name, 0)
        if pool.max_nodes is not None:
            start_scaling_at_zero(name)
            since = pool.requested_since
            samples["max_nodes"][name,], samples["nodes_requested"][name,] = (
                pool.max_nodes,
                pool.requested_nodes,
            )
            samples["node_request_age_seconds"][name,] = time.time() - since if since else 0
