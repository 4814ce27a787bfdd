"""A gang that waits for nodes has no pods to lose, so it gives way first to one with a better claim."""

import math
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from functools import partial

from admission.planner.actions.allocator import Allocator
from admission.planner.actions.awaiting import end_wait, in_order, suspend_wait, wait_on
from admission.planner.faults import working_on
from admission.planner.placement.prefilter import might_fit
from admission.planner.placement.requests import whole_gang
from admission.planner.placement.search import would_place
from admission.planner.placement.transaction import Transaction
from admission.planner.quota.accounts import Account
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import is_at_user_limit, may_ask, place_of, usages_for
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.state.scaling import Wait

EFFORT = 3000  # for one pass


class _Way(IntEnum):
    PRESENT_NODES = 0
    NEW_NODES = 1
    NONE = 2


def overtake_waits(allocator: Allocator) -> None:
    """For the first gang of each queue."""
    cluster, until = allocator.cluster, allocator.cluster.cache.effort + EFFORT
    if not cluster.scaling.waits:
        return
    firsts = (
        min((next(iter(lane.gangs.values())) for lane in lanes.values()), key=partial(place_of, cluster))
        for lanes in cluster.pending.queues.values()
    )
    for gang in sorted(firsts, key=lambda each: each.rank):
        with working_on(gang.key):
            for usage in usages_for(cluster, gang):
                if cluster.cache.effort > until:
                    return
                if (waits := _in_its_way(allocator, gang, usage)) and _overtake(
                    allocator, gang, usage, waits
                ):
                    break


def _outranked(allocator: Allocator, gang: Gang, usage: QuotaUsage) -> Iterator[Wait]:
    """The latest first: lower priorities in its queue, and other queues' borrowing."""
    cluster, taken = allocator.cluster, Counter[QuotaUsage]()
    entitlement = usage.entitlement(cluster.charge(gang, usage.pool))
    cluster.cache.spend(len(cluster.scaling.waits))
    for wait in reversed(in_order(allocator.cycle)):
        if wait.pool != usage.pool or wait.gang.write.in_flight or wait.gang.key in allocator.cycle.changes:
            continue
        other = cluster.quotas.usage(wait.gang.job.queue, wait.pool)
        if other is usage:
            if wait.gang.priority < gang.priority:
                yield wait
        elif entitlement[len(usage.apart_from(other)) - 1]:
            theirs = other.apart_from(usage)
            if all(each.borrowed(Scenario.AT_MINIMUM) > taken[each] for each in theirs):
                taken.update(dict.fromkeys(theirs, cluster.charge(wait.gang, wait.pool)))
                yield wait


def _in_its_way(allocator: Allocator, gang: Gang, usage: QuotaUsage) -> list[Wait]:
    """As few as give it the best way to start that it can have."""
    cluster, pool, freed = allocator.cluster, usage.pool, Counter[Account]()
    if not (outranked := list(_outranked(allocator, gang, usage))) or is_at_user_limit(cluster, gang, pool):
        return []

    def way() -> _Way:
        limits = usage.limits(gang.job.user)
        left = min((each.left(Scenario.AT_MINIMUM) + freed[each] for each in limits), default=math.inf)
        if cluster.charge(gang, pool) > left:
            return _Way.NONE
        request = whole_gang(cluster, gang, pool)
        if might_fit(cluster, gang.demand, pool, Scenario.AT_MINIMUM) and would_place(
            cluster, request, Scenario.AT_MINIMUM
        ):
            return _Way.PRESENT_NODES
        growable = may_ask(cluster, gang, pool, allocator.cycle.now)
        fits = growable and would_place(cluster, request.with_new_nodes(cluster), Scenario.AT_MINIMUM)
        return _Way.NEW_NODES if fits else _Way.NONE

    best, needed = way(), 0
    with Transaction(cluster) as transaction:
        for number, wait in enumerate(outranked, 1):
            if best is _Way.PRESENT_NODES:
                break
            transaction.remove(wait.holds or ())
            limits = cluster.quotas.usage(wait.gang.job.queue, pool).limits(wait.gang.job.user)
            freed.update(dict.fromkeys(limits, cluster.charge(wait.gang, pool)))
            if (found := way()) < best:
                best, needed = found, number
    return outranked[:needed]


def _overtake(allocator: Allocator, gang: Gang, usage: QuotaUsage, waits: list[Wait]) -> bool:
    """Those gangs ask again, for what is left."""
    for wait in waits:
        suspend_wait(allocator, wait)
    found = allocator.allocate(gang, [usage])
    for wait in waits:
        if found:
            end_wait(allocator.cycle, wait.gang)
        else:
            wait_on(allocator, wait)
    return found
