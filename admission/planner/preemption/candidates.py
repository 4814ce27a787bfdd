"""What can be taken for a preemptor: an elastic worker, a whole gang, or somebody else's pod."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from admission.model.keys import Key
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.cycle import Cycle
from admission.planner.quota.least_served import MARGIN, claim_of, need_of
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario
from admission.planner.state.spare_workers import most_needed_first


class Candidate(NamedTuple):
    assignments: list[Assignment]
    gang: Gang | None = None  # None for somebody else's pod, which the scheduler preempts
    usage: QuotaUsage | None = None
    charge: int = 0  # the quota that taking it frees
    evicts: bool = False  # These are the gang's minimum, so taking them stops the job.


def worker_of(cluster: ClusterState, gang: Gang, worker: Assignment) -> Candidate:
    charge = worker.info.shape.amount(cluster.pools.resource(gang.pool))
    return Candidate([worker], gang, cluster.quotas.usage(gang.job.queue, gang.pool), charge)


def _excess(cycle: Cycle, gang: Gang, workers: int) -> float:
    """With so many workers: its spare processes, or under LeastServed its level."""
    if not (policy := cycle.cluster.queue_policy(gang)).least_served:
        return (workers - gang.minimum) * gang.job.procs_per_worker
    amount = workers * gang.worker.shape.amount(cycle.cluster.pools.resource(gang.pool))
    pauses_anyway = workers < gang.assigned_workers or gang.grant.resized_at >= cycle.now
    return amount / claim_of(need_of(gang, policy, cycle.now)) * (MARGIN if pauses_anyway else 1)


def spare_workers(
    cycle: Cycle, usages: Iterable[QuotaUsage], may_shrink: Callable[[Gang], bool] = lambda gang: True
) -> Iterator[Candidate]:
    """Spare workers, one by one, in the order in which they give way.

    Each comes from the queue that borrows most for its weight, as if the earlier ones had gone already.
    Inside a queue it comes from the job of the lowest priority, and then from that with the most spare
    processes, or under LeastServed the highest level. Both orders are lazy merges, so a search that needs
    three workers sorts no more than that.
    """

    def from_queue(usage: QuotaUsage) -> Iterator[Candidate]:
        grown = (g for g in usage.elastic.values() if g.assigned_workers > g.minimum and g.pool == usage.pool)
        gangs = [gang for gang in grown if gang.write.retry_at <= cycle.now and may_shrink(gang)]
        heap = [(g.priority, -_excess(cycle, g, g.assigned_workers), n) for n, g in enumerate(gangs)]
        heapq.heapify(heap)
        cycle.cache.spend(3 + len(gangs) // 2)
        spare: dict[int, list[Assignment]] = {}
        left: dict[int, int] = {}
        while heap:
            priority, _, number = heapq.heappop(heap)
            gang = gangs[number]
            if number not in spare:
                workers = most_needed_first(gang, cycle.cache)
                spare[number] = [each for each in workers if each.preemptibility is Preemptibility.SPARE]
                cycle.cache.spend(4 + len(workers))
            if spare[number]:
                yield worker_of(cycle.cluster, gang, spare[number].pop())
                left[number] = left.get(number, gang.assigned_workers) - 1
                heapq.heappush(heap, (priority, -_excess(cycle, gang, left[number]), number))

    usages = [usage for usage in usages if usage.spare or not usage.pool]
    borrowed = [usage.borrowed(Scenario.VACATED) for usage in usages]
    queues: dict[int, Iterator[Candidate]] = {}
    heap = [(-usage.weighted(borrowed[number]), number) for number, usage in enumerate(usages)]
    heapq.heapify(heap)
    cycle.cache.spend(len(usages) // 4)
    while heap:
        _, number = heapq.heappop(heap)
        if candidate := next(queues.setdefault(number, from_queue(usages[number])), None):
            yield candidate
            borrowed[number] -= candidate.charge
            heapq.heappush(heap, (-usages[number].weighted(borrowed[number]), number))


def foreign_pods(
    cluster: ClusterState, preemptor: PodInfo, priorities: Callable[[int], bool]
) -> Iterator[Candidate]:
    """The lowest priority first; and node by node, the emptiest first, so that few nodes are disturbed."""
    nodes = cluster.cache.nodes

    def order(assignment: Assignment) -> tuple[int, str]:
        state = nodes[assignment.node]
        return -state.free[Scenario.VACATED].get(state.resource, 0), assignment.node

    lower = (
        each
        for each in cluster.foreign.below(preemptor.priority, priorities)
        if preemptor.displaces(each.info)
    )
    for _, level in groupby(lower, key=lambda each: each.info.priority):
        pods = sorted(level, key=order)
        cluster.cache.spend(len(pods) // 2)
        yield from (Candidate([each]) for each in pods)


def eviction_of(gang: Gang, usage: QuotaUsage, charge: int) -> Candidate:
    """Its spare workers are candidates of their own."""
    firm = [each for each in gang.assignments.members() if each.preemptibility < Preemptibility.SPARE]
    return Candidate(firm, gang, usage, charge, evicts=True)


def lost_work(cycle: Cycle, gang: Gang, charge: int) -> float:
    """What evicting a gang costs, if it has no checkpoint: its size times its time running."""
    return max(charge, 1) * (cycle.now - (gang.grant.running_at or cycle.now))


def within_budgets(cluster: ClusterState, candidate: Candidate, spent: Counter[Key]) -> bool:
    """Whether PodDisruptionBudgets let its pods stop, besides those in `spent`. If so, adds them to it."""
    pods = (
        candidate.gang.assignments.members() if candidate.gang and candidate.evicts else candidate.assignments
    )
    cluster.cache.spend(len(pods) // 2)
    return cluster.surroundings.budgets.spend((each.info for each in pods), spent)


def guarded_last(cluster: ClusterState, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Those that would exceed a PodDisruptionBudget come after all others."""
    spent, guarded = Counter[Key](), []
    for each in candidates:
        if within_budgets(cluster, each, spent):
            yield each
        else:
            guarded.append(each)
    yield from guarded
