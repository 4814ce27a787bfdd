"""Asks for nodes for elastic gangs that run: for spare workers where a pool allows it, and for a minimum."""

import math
from collections import Counter

from admission.model.autoscaling import NodeRequest
from admission.model.keys import JobKey
from admission.model.times import backoff, format_time
from admission.model.words import counted
from admission.planner.actions.awaiting import FIRST_BACKOFF
from admission.planner.cycle import Cycle
from admission.planner.decisions import Event, EventReason
from admission.planner.placement.requests import more_members
from admission.planner.placement.search import place, place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.quota.accounts import Account
from admission.planner.quota.growth import SMALL_GROWTH_DELAYS, WORTHWHILE, Growth
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.scaling import SpareWish

LEAD = 300.0  # Nodes are asked for this long before a gang may grow onto them.


class _Wishing:
    def __init__(self, cycle: Cycle, transaction: Transaction) -> None:
        self._cycle, self._cluster, self._transaction = cycle, cycle.cluster, transaction
        self._asked = {each.node for wait in cycle.cluster.scaling.waits.values() for each in wait.asked}
        self._charged = Counter[Account]()
        self.wishes: dict[str, dict[JobKey, SpareWish]] = {}

    def add(self, gang: Gang, open_pools: set[str]) -> None:
        """What it could still have on the present nodes of any of its pools is not asked for."""
        growths = [each for each in self._cluster.growth(gang) if each.shares]
        lacking = max((each.ceiling - each.size for each in growths), default=0)
        for growth in growths:
            lacking -= len(self._place(gang, growth, lacking, new=False))
        for growth in (each for each in growths if each.usage.pool in open_pools):
            holds = self._place(gang, growth, lacking, new=True)
            lacking -= len(holds)
            small = lacking > 0 and len(holds) < WORTHWHILE * growth.size
            later = (SMALL_GROWTH_DELAYS - 1) * growth.policy.grow_delay * small
            if holds and self._cycle.is_due(growth.due_at + later - LEAD):
                self._wish(gang, growth.usage.pool, holds)

    def add_minimum(self, gang: Gang, workers: int) -> None:
        """Its grant pays for these already."""
        request = more_members(self._cluster, gang, workers, metered=False).with_new_nodes(self._cluster)
        self._wish(gang, gang.pool, place(self._transaction, request, Scenario.VACATED) or [])

    def _wish(self, gang: Gang, pool: str, holds: list[Assignment]) -> None:
        new = self._cluster.pools[pool].prospective
        if holds := [each for each in holds if each.node in new and each.node not in self._asked]:
            self._asked.update(nodes := {each.node for each in holds})
            self.wishes.setdefault(pool, {})[gang.key] = SpareWish(
                self._request(gang, pool, len(nodes)), holds
            )

    def _place(self, gang: Gang, growth: Growth, workers: int, new: bool) -> list[Assignment]:
        limits = growth.usage.limits(gang.job.user)
        quota = min([each.left(Scenario.VACATED) - self._charged[each] for each in limits], default=math.inf)
        workers = int(min(workers, growth.ceiling - growth.size, quota / (growth.unit or 1)))
        request = more_members(self._cluster, gang, workers, pool=growth.usage.pool)
        request = request.with_new_nodes(self._cluster) if new else request
        holds = place_some(self._transaction, request, Scenario.VACATED)
        self._charged.update(dict.fromkeys(limits, len(holds) * growth.unit))
        return holds

    def _request(self, gang: Gang, pool: str, nodes: int) -> NodeRequest:
        """One that comes to lack more is a new one."""
        known = self._cluster.scaling.wishes.get(pool, {}).get(gang.key)
        if known and nodes <= known.request.nodes:
            return known.request._replace(nodes=nodes)
        return NodeRequest(pool, self._cycle.now, nodes)


def ask_for_spare_nodes(cycle: Cycle) -> None:
    """After spare capacity has been shared. When a request is not met in time, the whole pool backs off."""
    cluster, scaling = cycle.cluster, cycle.cluster.scaling
    pools = cluster.pools.autoscaled
    open_pools = {name for name in pools if cycle.is_due(scaling.spare_backoff.get(name, (0, 0))[0])}
    with Transaction(cluster) as transaction:
        wishing = _Wishing(cycle, transaction)
        for gang in (each for each in cluster.elastic.values() if each.away and each.pool in open_pools):
            # Its workers on spot nodes stand in for these, so it is not requeued to ask as a whole.
            if (lacking := gang.minimum - gang.assigned_workers + len(gang.away)) > 0:
                wishing.add_minimum(gang, lacking)
        buying = {name for name in open_pools if pools[name].spare_add_nodes}
        for gang in sorted(cluster.elastic.values(), key=lambda each: each.rank) if buying else ():
            if any(each.usage.pool in buying and each.size < each.ceiling for each in cluster.growth(gang)):
                wishing.add(gang, buying)
    for pool in {*pools, *scaling.wishes}:
        wishes = wishing.wishes.get(pool, {})
        if wishes and cycle.is_due(min(each.request.since for each in wishes.values()) + pools[pool].timeout):
            times = scaling.spare_backoff.get(pool, (0, 0))[1]
            until = cycle.now + backoff(min(pools[pool].timeout, FIRST_BACKOFF), times)
            scaling.put_spare_backoff(pool, (until, times + 1))
            _report(cycle, pool, wishes, until)
            wishes = {}
        elif pool in open_pools and not wishes:
            scaling.put_spare_backoff(pool, None)
        scaling.put_wishes(pool, wishes)


def _report(cycle: Cycle, pool: str, wishes: dict[JobKey, SpareWish], until: float) -> None:
    cycle.wake(until)
    for key, wish in wishes.items():
        if not (gang := cycle.cluster.gangs[key]).write.in_flight:
            what = f"{counted(wish.request.nodes, 'node')} for more workers did not come in time"
            message = f"gave up on pool {pool} until {format_time(until)}: {what}"
            cycle.change(gang).events.append(Event(gang.job, EventReason.SCALE_UP_FAILED, message, pool=pool))
