"""Frozen reports on one job."""

from typing import NamedTuple

from admission.model.elastic import ElasticState
from admission.model.jobs import DryRun, Job
from admission.model.keys import JobKey
from admission.model.pods import Pod
from admission.model.policies import QueuePolicy
from admission.model.reasons import State
from admission.model.status import Grant, Status
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.state.gang import Gang, Rank, is_stuck
from admission.planner.state.nodes import Scenario
from admission.planner.state.resolve import Resolved


class JobReport(NamedTuple):
    job: Job  # as last seen
    gone: bool  # Only its pods are left.
    pods: tuple[Pod, ...]
    policy: QueuePolicy  # without a name, if there is no such queue
    resolved: Resolved
    rank: Rank

    # As decided. These run ahead of `job` while a write is in flight.
    state: State
    status: Status
    writing: bool
    retry_at: float  # after a write that failed

    evicts: bool  # whether it may, where its queue's policy does
    resizable: bool
    most_workers: int
    elastic_state: ElasticState
    dry_run: DryRun | None
    last_ended: Pod | None

    @property
    def key(self) -> JobKey:
        return self.job.key

    @property
    def grant(self) -> Grant:
        assert self.status.grant, f"{self.key} is not admitted"
        return self.status.grant

    @property
    def size(self) -> int:
        """The workers that it is granted."""
        return self.job.workers_in(self.grant)

    @property
    def waiting(self) -> bool:
        return self.state is State.QUEUED and not self.gone

    def stuck_pods(self, now: float) -> int:
        return sum(is_stuck(pod, now) for pod in self.pods)


def report_on(cluster: ClusterState, gang: Gang) -> JobReport:
    return JobReport(
        gang.job,
        gang.gone,
        tuple(gang.pods.values()),
        cluster.queue_policy(gang),
        gang.resolved,
        gang.rank,
        gang.state,
        gang.status,
        gang.write.in_flight,
        gang.write.retry_at,
        gang.resolved.preempts and not gang.has_evicted_in_vain,
        gang.resizable,
        gang.most_workers,
        gang.elastic_state,
        gang.dry_run,
        gang.pod_events.last_ended,
    )


class PoolFit(NamedTuple):
    """What one pool has for a job. Amounts are in the pool's resource."""

    pool: str  # empty for a job that uses no pool's resource
    resource: str
    charge: int  # of the job at its minimum
    quota_left: float  # below its queues' and its user's limits
    within_guarantee: bool
    room: int  # for so many more of its workers
    room_if_shrunk: int  # with every elastic job at its minimum, and the terminating pods gone


def fit_in(cluster: ClusterState, gang: Gang, pool: str) -> PoolFit:
    usage, charge = cluster.quotas.peek(gang.job.queue, pool), cluster.charge(gang, pool)
    return PoolFit(
        pool,
        cluster.pools.resource(pool),
        charge,
        usage.available(Scenario.NOW, gang.job.user),
        usage.within_guarantee(charge),
        feasible_nodes(cluster, gang.worker.shape, pool, Scenario.NOW).total,
        feasible_nodes(cluster, gang.worker.shape, pool, Scenario.AT_MINIMUM).total,
    )
