"""Under LeastServed, evicts a restartable job whose GPUs are worth more to younger ones that run."""

from collections import Counter
from itertools import islice

from admission.planner.cycle import Cycle
from admission.planner.placement.requests import more_members
from admission.planner.preemption.candidates import eviction_of, within_budgets
from admission.planner.preemption.commit import evict
from admission.planner.preemption.simulate import Simulation
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.preemption.yielding import Restartable, Yielding
from admission.planner.quota.least_served import STEADINESS, Claimant, claim_of, level_fill, worth
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario

MOST_TRIED = 4  # of a queue's restartable jobs, in one pass


def yield_to_growth(cycle: Cycle, pool: str, unsated: list[Gang]) -> None:
    """`unsated` are the elastic gangs that would grow if there were room. One job yields in a pass."""
    by_queue: dict[str, list[Gang]] = {}
    # In an autoscaled pool the job would only ask for new nodes.
    for gang in unsated if pool and pool not in cycle.cluster.pools.autoscaled else ():
        by_queue.setdefault(gang.job.queue, []).append(gang)
    totals = None
    for queue, gangs in by_queue.items():
        usage = cycle.cluster.quotas.usage(queue, pool)
        if len(usage.gangs) < 2 or not cycle.is_due(usage.settled_until):
            continue
        if cycle.has_done_enough:
            return
        totals = totals or ReclaimableTotals(cycle, pool)
        yielding = Yielding(totals, usage)
        for victim in islice(yielding.restartable(), MOST_TRIED):
            if heir := _heir(cycle, yielding, victim, gangs):
                evict(cycle, victim.gang, heir)
                cycle.wake(cycle.now)
                return
        usage.settle(min(yielding.review_later(), usage.evictable.valid_until))


def _heir(cycle: Cycle, yielding: Yielding, victim: Restartable, gangs: list[Gang]) -> Gang | None:
    """The gang that would gain most, if the victim's GPUs are worth more to the others than to itself."""
    cluster, usage, resource = (
        cycle.cluster,
        yielding.usage,
        cycle.cluster.pools.resource(yielding.usage.pool),
    )
    if victim.gang.write.in_flight or victim.gang.assigned_workers > victim.gang.minimum:
        return None
    heirs = {}
    for gang in gangs:
        need, unit = yielding.need(gang), gang.worker.shape.amount(resource)
        if (
            gang.priority >= victim.gang.priority
            and yielding.least_need_to_yield(need) <= victim.need
            and gang.resolved.preempts
            and unit <= usage.available_to(gang.job.user, Scenario.VACATED)
        ):
            heirs[gang] = Claimant(gang.assigned_workers * unit, gang.most_workers * unit, claim_of(need))
    cluster.cache.spend(4 * len(gangs))
    free = max(0.0, min(yielding.totals.free, usage.available(Scenario.VACATED)))
    before, after = level_fill(free, heirs), level_fill(free + victim.charge, heirs)
    gains = (
        worth(e.least + after[g], e.claim) - worth(e.least + before[g], e.claim) for g, e in heirs.items()
    )
    if sum(gains) <= STEADINESS * worth(victim.charge, claim_of(victim.need)):
        return None
    heir, eviction = max(after, key=after.__getitem__), eviction_of(victim.gang, usage, victim.charge)
    unit = heir.worker.shape.amount(resource)
    workers = max(1, int(after[heir] // unit))
    simulation = Simulation(
        cluster, more_members(cluster, heir, workers), usage.excess(workers * unit, heir.job.user)
    )
    usable = simulation.matters(eviction) and simulation.fits_without([eviction])
    return heir if usable and within_budgets(cluster, eviction, Counter()) else None
