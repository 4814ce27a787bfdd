"""What can be taken for a preemptor: an elastic worker, a whole gang, or somebody else's pod."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count, groupby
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
    charge = worker.info.shape.amount(cluster.pools.resource(pool := gang.pool_of(worker)))
    return Candidate([worker], gang, cluster.quotas.usage(gang.job.queue, pool), charge)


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

    Each comes from the queue with the largest share, as if the earlier ones had gone already, and in a tree
    from its child with the largest. Those that are inside some guarantee come last. Inside a queue it comes
    from the job of the lowest priority, under fair share from the user with the highest load, and then from
    the job with the most spare processes, or under LeastServed the highest level. All these orders are lazy
    merges, so a search that needs three workers sorts no more than that.
    """
    leaves = [usage for usage in usages if usage.spare or not usage.pool]
    # A heap for each parent, of: whether inside a guarantee, the share negated, and the child's number.
    heaps: dict[QuotaUsage | None, list[tuple[bool, float, int]]] = {}
    parents = dict.fromkeys(filter(None, [leaf.parent for leaf in leaves]))
    parents = dict.fromkeys([each for parent in parents for each in parent.path])
    queues = [*leaves, *sorted(parents, key=lambda each: -len(each.path))]
    numbers, taken = dict(zip(queues, count())), dict.fromkeys(queues, 0)
    cycle.cache.spend(len(leaves) // 4 + len(parents))
    streams: dict[QuotaUsage, Iterator[Candidate]] = {}

    def enter(usage: QuotaUsage) -> None:
        less = taken[usage]
        guaranteed = usage.borrowed(Scenario.VACATED) <= less or (usage in heaps and heaps[usage][0][0])
        order = guaranteed, -usage.weighted(usage.load(Scenario.VACATED) - less), numbers[usage]
        heapq.heappush(heaps.setdefault(usage.parent, []), order)

    for usage in queues:
        enter(usage)
    while heaps.get(None):
        leaf = queues[heapq.heappop(heaps[None])[-1]]
        while leaf in heaps:
            leaf = queues[heapq.heappop(heaps[leaf])[-1]]
        if leaf not in streams:
            streams[leaf] = _from_queue(cycle, leaf, may_shrink)
        if candidate := next(streams[leaf], None):
            yield candidate
        cycle.cache.spend(len(leaf.path) - 1)
        for usage in leaf.path:
            taken[usage] += candidate.charge if candidate else 0
            if candidate or heaps.get(usage):
                enter(usage)


def _from_queue(cycle: Cycle, usage: QuotaUsage, may_shrink: Callable[[Gang], bool]) -> Iterator[Candidate]:
    grown = (g for g in usage.elastic.values() if g.assigned_workers > g.minimum)
    gangs = [gang for gang in grown if gang.write.retry_at <= cycle.now and may_shrink(gang)]
    spare: dict[int, list[Assignment]] = {}
    left, taken = [gang.assigned_workers for gang in gangs], Counter[str]()

    def order(number: int) -> tuple[int, float, float, int]:
        gang, user = gangs[number], gangs[number].job.user
        load = usage.load_of(user, Scenario.VACATED) - taken[user] if usage.users_half_life else 0
        return gang.priority, -load, -_excess(cycle, gang, left[number]), number

    heap = list(map(order, range(len(gangs))))
    heapq.heapify(heap)
    cycle.cache.spend(3 + len(gangs) // 2)
    while heap:
        _, load, _, number = heapq.heappop(heap)
        gang = gangs[number]
        if usage.users_half_life and (now := order(number))[1] != load:
            heapq.heappush(heap, now)
            continue
        if number not in spare:
            workers = [e for e in most_needed_first(gang, cycle.cache) if gang.pool_of(e) == usage.pool]
            spare[number] = [each for each in workers if each.preemptibility is Preemptibility.SPARE]
            cycle.cache.spend(4 + len(workers))
        if spare[number]:
            yield (worker := worker_of(cycle.cluster, gang, spare[number].pop()))
            left[number] -= 1
            taken[gang.job.user] += worker.charge
            heapq.heappush(heap, order(number))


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
