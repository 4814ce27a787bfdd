"""Questions about a view, for reasons, gauges, commands and Kueue. Asking changes nothing.

Reports are frozen, and are as of the last pass or `view.sync`. `policies` and `namespaces` are read-only.
"""

from collections.abc import Container, Iterator, Mapping
from types import MappingProxyType

from admission.model.jobs import Job
from admission.model.keys import JobKey, Key
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import QueuePolicy
from admission.model.quantities import Amounts
from admission.model.reasons import Reason, State
from admission.model.reservations import QuotaReservation
from admission.model.selectors import Labels
from admission.model.status import Estimate
from admission.planner.actions.reservations import Reservations
from admission.planner.diagnostics import cluster_reports
from admission.planner.diagnostics import forecast as forecasting
from admission.planner.diagnostics.cluster_reports import FailingNode, PoolReport, QueueReport
from admission.planner.diagnostics.job_reports import JobReport, PoolFit, fit_in, report_on
from admission.planner.diagnostics.node_requests import ScalingReport, WantedNodes, scaling_report
from admission.planner.diagnostics.occupancy import NodeUse, Part, Use, node_uses
from admission.planner.diagnostics.reasons import Diagnoser, Diagnosis
from admission.planner.quota.growth import SMALL_GROWTH_DELAYS, WORTHWHILE
from admission.planner.state.demand import NO_DEMAND
from admission.planner.state.nodes import Scenario
from admission.planner.state.resolve import Resolved, predict
from admission.planner.view import View

__all__ = [
    "SMALL_GROWTH_DELAYS",
    "WORTHWHILE",
    "Diagnosis",
    "FailingNode",
    "JobReport",
    "NodeUse",
    "Part",
    "PoolFit",
    "PoolReport",
    "QueueReport",
    "Resolved",
    "ScalingReport",
    "Use",
    "WantedNodes",
]
FORECAST = "step forecast"  # as the subject of a fault

# Objects as last seen.


def job(view: View, key: JobKey) -> Job | None:
    """One that has been deleted is remembered until its pods have gone."""
    gang = view._cluster.gangs.get(key)
    return gang.job if gang else None


def managed_pod(view: View, key: Key) -> Pod | None:
    """A pod, if it belongs to a managed job."""
    gang = view._cluster.gangs.of_pod(key)
    return gang.pods[key[1]] if gang else None


def node(view: View, name: str) -> Node | None:
    return view._cluster.cache.node_state(name).node


def policies(view: View) -> Mapping[str, QueuePolicy]:
    return MappingProxyType(view._cluster.queues)


def namespaces(view: View) -> Mapping[str, Labels]:
    return MappingProxyType(view._cluster.surroundings.namespaces)


def default_requests(view: View, namespace: str) -> Amounts | None:
    """Those of its LimitRanges; None if it has none."""
    defaults = view._cluster.surroundings.defaults(namespace)
    return defaults.requests if defaults else None


# One job.


def report(view: View, key: JobKey) -> JobReport | None:
    gang = view._cluster.gangs.get(key)
    return report_on(view._cluster, gang) if gang else None


def settled_job(view: View, key: JobKey, now: float) -> Job | None:
    """The job, if the planner has seen this version of it, and has nothing to write for it."""
    cluster = view._cluster
    gang = cluster.gangs.get(key)
    if gang is None or gang.gone or gang.write.in_flight or gang.write.retry_at > now:
        return None
    return None if key in cluster.dirty.keys or cluster.dirty.behind else gang.job


def resolve(view: View, job: Job) -> Resolved:
    """The job as it is stored, whatever has been decided about it since, and in no flavor of Kueue's."""
    return predict(view._cluster.surroundings, job, job.status, view._cluster.policy_of(job.queue)).resolved


def resolved(view: View, job: Job) -> Resolved:
    """As the planner has it, if it has."""
    gang = view._cluster.gangs.get(job.key)
    seen = gang and gang.job.uid == job.uid and gang.demand is not NO_DEMAND
    return gang.resolved if gang and seen else resolve(view, job)


def starting_since(view: View, key: JobKey) -> float:
    """When an admitted job's startTimeout began."""
    return view._cluster.operators[key.kind].starting_since(view._cluster.gangs[key])


def pools_for(view: View, key: JobKey) -> list[str]:
    """Where it could be admitted, best first."""
    return view._cluster.pools_for(view._cluster.gangs[key])


def fit(view: View, key: JobKey, pool: str) -> PoolFit:
    return fit_in(view._cluster, view._cluster.gangs[key], pool)


class Explainer:
    """Says why jobs wait. It remembers its sums, so make a new one when the view has moved on."""

    def __init__(self, view: View, now: float) -> None:
        self._cluster, self._diagnoser = view._cluster, Diagnoser(view._cluster, now)

    def diagnose(self, key: JobKey) -> Diagnosis:
        return self._diagnoser.diagnose(self._cluster.gangs[key])

    def in_pool(self, key: JobKey, pool: str) -> Diagnosis:
        return self._diagnoser.in_pool(self._cluster.gangs[key], pool)

    def has_room(self, key: JobKey, pod_set: int, pool: str, when_empty: bool = False) -> bool:
        """For one pod of the set."""
        info = self._cluster.gangs[key].resolved.pod_infos[pod_set]
        return self._diagnoser.nodes.room(info, pool, _scenario(when_empty)) > 0

    def ruled_out(
        self, key: JobKey, pod_set: int, pool: str, when_empty: bool = False
    ) -> list[tuple[str, int]]:
        """Why nodes cannot take a pod of the set, with how many nodes, the commonest cause first."""
        info = self._cluster.gangs[key].resolved.pod_infos[pod_set]
        return self._diagnoser.nodes.ruled_out(info, pool, _scenario(when_empty))


def _scenario(when_empty: bool) -> Scenario:
    return Scenario.NO_PODS if when_empty else Scenario.NOW


# All jobs. A report on each of thousands takes tens of milliseconds, so frequent sweeps ask for keys.


def reports(view: View) -> list[JobReport]:
    return [report_on(view._cluster, gang) for gang in view._cluster.gangs.values()]


def all_keys(view: View) -> list[JobKey]:
    return list(view._cluster.gangs)


def dirty_keys(view: View) -> list[JobKey]:
    """The jobs that the next pass will look at."""
    return [key for key in view._cluster.dirty.keys if not is_set_aside(view, key)]


def is_set_aside(view: View, key: JobKey) -> bool:
    return key in view._cluster.set_aside


def waiting(view: View) -> dict[JobKey, Reason]:
    """The queued jobs, with the reasons in their status."""
    return {
        key: gang.status.reason for key, gang in view._cluster.gangs.items() if gang.state is State.QUEUED
    }


def forecast(view: View, now: float) -> Iterator[tuple[JobKey, Estimate] | None]:
    """When the first waiting jobs will start. The view may move on between items; None is a pause."""
    return iter(()) if FORECAST in view._cluster.set_aside else forecasting.forecast(view._cluster, now)


def estimate(view: View, key: JobKey, now: float) -> Estimate | None:
    """What the forecast says of one job."""
    if not any(gang.key == key for gangs in forecasting.first_in_line(view._cluster) for _, gang in gangs):
        return None
    return next((step[1] for step in forecast(view, now) if step and step[0] == key), None)


def estimates(view: View) -> dict[JobKey, Estimate]:
    """Those that are stored."""
    gangs = view._cluster.gangs.items()
    return {key: estimate for key, gang in gangs if (estimate := gang.status.estimate) and not gang.gone}


def awaiting_dry_run(view: View) -> list[JobKey]:
    """The jobs that wait for a dry run of their pods."""
    return list(view._cluster.awaiting_dry_run)


def misfits(view: View) -> list[JobKey]:
    """The jobs that seem never to fit, or whose dry run has failed."""
    return [
        key
        for key, gang in view._cluster.gangs.items()
        if (gang.status.reason is Reason.NEVER_FITS and not gang.job.pods_first)
        or (gang.dry_run and gang.dry_run.error)
    ]


def any_elastic(view: View) -> bool:
    """Whether an elastic job is admitted."""
    return bool(view._cluster.elastic)


def holders(view: View, pool: str) -> list[tuple[JobKey, str, int]]:
    """The jobs that are charged in a pool, each with the queue that pays and the amount."""
    quotas = view._cluster.quotas
    charged = ((key, usage.queue) for usage in quotas if usage.pool == pool for key in usage.gangs)
    return [
        (key, queue, amount) for key, queue in charged if (amount := quotas.charges(key)[queue, pool].total)
    ]


def foreign_holders(view: View, pool: str) -> list[tuple[str, str, int]]:
    """The pods of no managed job that hold some of a pool's resource, each with its node and the amount."""
    return cluster_reports.foreign_holders(view._cluster, pool)


def holding(view: View, pod: Pod) -> tuple[str, str, int]:
    """The pool and its resource, and how much of that a bound pod holds."""
    cluster = view._cluster
    shape = cluster.surroundings.devices.with_devices(pod).info_with_devices.shape
    pool = pod.charged_to[1] if pod.charged_to else cluster.cache.node_state(pod.node or "").pool
    resource = cluster.pools.resource_for(pool, shape)
    return pool, resource, shape.amount(resource)


def nodes_stamp(view: View) -> object:
    """It changes when `holding` may."""
    return view._cluster.table.refresh().nodes_version


# Queues and pools.


def guarantee(view: View, queue: str, pool: str) -> int:
    return int(view._cluster.quotas.subtree(queue, pool).guaranteed)


def queues(view: View) -> dict[str, QueueReport]:
    return cluster_reports.queue_reports(view._cluster)


def pools(view: View) -> dict[str, PoolReport]:
    return cluster_reports.pool_reports(view._cluster)


def occupancy(view: View, now: float) -> dict[str, list[NodeUse]]:
    """Of each pool's nodes, in a view that is only synced."""
    return node_uses(view._cluster, now, Reservations(view._cluster, now).rows_for)


def topology(view: View, pool: str) -> tuple[str, ...]:
    return view._cluster.pools[pool].spec.topology


def failing_nodes(view: View) -> list[FailingNode]:
    """The nodes that all jobs avoid at present, by name."""
    return cluster_reports.failing_nodes(view._cluster)


def awaited_pools(view: View, reasons: Container[Reason]) -> set[str]:
    """Those that a job could use which waits for one of these reasons."""
    return cluster_reports.awaited_pools(view._cluster, reasons)


def nodes_lacking(view: View, reasons: Container[Reason]) -> dict[str, int]:
    """How many more nodes each pool would need for all the jobs that wait for one of these reasons."""
    return cluster_reports.nodes_lacking(view._cluster, reasons)


# Autoscalers.


def scaling(view: View) -> ScalingReport | None:
    """None until a pass has worked it out."""
    return scaling_report(view._cluster)


def pool_nodes(view: View, pool: str) -> list[Node]:
    """All that it matches, with those that count in another."""
    nodes, known = view._cluster.cache.nodes, view._cluster.pools.get(pool)
    names = (*known.nodes, *known.ceded) if known else ()
    return [node for name in sorted(names) if (node := nodes[name].node)]


def idle_nodes(view: View, pool: str) -> list[str]:
    """Those with no pod on them, and none sent to them."""
    table, nodes = view._cluster.table, view._cluster.cache.nodes
    empty = table.in_pool(pool) & (table.slack(Scenario.NOW) == table.slack(Scenario.NO_PODS))
    names = map(table.names.__getitem__, (empty & ~table.mask(table.sets.troubled)).nonzero()[0].tolist())
    return [name for name in names if not nodes[name].assignments]


def has_gang_pods(view: View, node: str) -> bool:
    """Whether any are on a node, or have been sent to it."""
    return any(each.pod for each in view._cluster.cache.node_state(node).assignments)


# Kueue.


def quota_reservation(view: View, key: JobKey) -> QuotaReservation | None:
    return view._cluster.kueue.reservations.get(key)


def involves_kueue(view: View, key: JobKey) -> bool:
    """Whether the job's queue or grant is Kueue's, or the view still holds Kueue's answer about it."""
    cluster = view._cluster
    if key in cluster.kueue.reservations or key in cluster.kueue.messages:
        return True
    gang = cluster.gangs.get(key)
    grant = gang.job.status.grant if gang else None
    return bool(gang and (cluster.queue_policy(gang).local_queue or (grant and grant.from_kueue)))
