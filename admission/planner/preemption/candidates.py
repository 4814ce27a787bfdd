"""What can be taken from a running job: one spare worker, or the whole gang."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from admission.planner.cycle import Cycle
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario
from admission.planner.state.spare_workers import most_needed_first


class Candidate(NamedTuple):
    gang: Gang
    usage: QuotaUsage
    assignments: list[Assignment]
    charge: int  # the quota that taking it frees
    evicts: bool = False  # These are the gang's minimum, so taking them stops the job.


def spare_workers(
    cycle: Cycle, usages: Iterable[QuotaUsage], may_shrink: Callable[[Gang], bool] = lambda gang: True
) -> Iterator[Candidate]:
    """Spare workers, one by one, in the order in which they give way.

    Each comes from the queue that borrows most for its weight, as if the earlier ones had gone already.
    Inside a queue it comes from the job of the lowest priority, and then from that with the most spare
    processes. Both orders are lazy merges, so a search that needs three workers sorts no more than that.
    """

    def from_queue(usage: QuotaUsage) -> Iterator[tuple[float, Candidate]]:
        resource, borrowed = cycle.cluster.pools.resource(usage.pool), usage.borrowed(Scenario.VACATED)
        gangs = (
            gang for gang in usage.gangs.values() if gang.admitted and gang.job.elastic and may_shrink(gang)
        )
        for _, gang, assignment in heapq.merge(*map(from_gang, gangs), key=itemgetter(0)):
            charge = assignment.info.shape.amount(resource)
            yield -usage.weighted(borrowed), Candidate(gang, usage, [assignment], charge)
            borrowed -= charge

    def from_gang(gang: Gang) -> Iterator[tuple[tuple[int, int], Gang, Assignment]]:
        if gang.assigned_workers > gang.minimum and gang.write.retry_at <= cycle.now:
            workers = most_needed_first(gang, cycle.cache)
            spare = [each for each in workers if each.preemptibility is Preemptibility.SPARE]
            while spare:
                yield (gang.priority, -len(spare) * gang.job.procs_per_worker), gang, spare.pop()

    queues = (from_queue(usage) for usage in usages if usage.spare or not usage.pool)
    for _, candidate in heapq.merge(*queues, key=itemgetter(0)):
        yield candidate


def eviction_of(gang: Gang, usage: QuotaUsage, charge: int) -> Candidate:
    """Its spare workers are candidates of their own."""
    firm = [each for each in gang.assignments.members() if each.preemptibility is Preemptibility.FIRM]
    return Candidate(gang, usage, firm, charge, evicts=True)


def lost_work(cycle: Cycle, gang: Gang, charge: int) -> float:
    """What evicting a gang costs, if it has no checkpoint: its size times its time running."""
    return max(charge, 1) * (cycle.now - (gang.grant.running_at or cycle.now))
