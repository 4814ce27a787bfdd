"""Asks for the nodes that a gang lacks, and holds its places on them and on those that it has.

The holds are in the cache only while gangs are admitted, so spare workers can use those nodes meanwhile.
"""

from dataclasses import replace

from admission.model.autoscaling import NodeRequest
from admission.model.words import counted
from admission.planner.cycle import Cycle
from admission.planner.decisions import Event, EventReason
from admission.planner.placement.prefilter import might_fit
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import place, place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.policy import PreemptionPolicy
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import may_ask
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario
from admission.planner.state.scaling import Wait

MOST_WAITS = 256  # gangs whose nodes are on their way at one time


class ScaleUp:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle, self._cluster, self._scaling = cycle, cycle.cluster, cycle.cluster.scaling
        self._holds = Transaction(cycle.cluster)

    def most_charge(self, usage: QuotaUsage) -> float:
        """An upper bound for a gang that could ask; -1 if none can."""
        pool = self._cluster.pools.get(usage.pool)
        if not (pool and pool.prospective) or len(self._scaling.waits) >= MOST_WAITS:
            return -1
        slack = self._cluster.table.slack(Scenario.AT_MINIMUM)[self._cluster.table.in_pool(usage.pool)]
        return min(usage.available(Scenario.AT_MINIMUM), float(slack.clip(0).sum(dtype=float)))

    def ask(self, gang: Gang, policy: PreemptionPolicy, reserved: Mask | None) -> bool:
        """False if new nodes would not let it start, or it may not ask."""
        cycle, cluster, pool = self._cycle, self._cluster, policy.usage.pool
        if not may_ask(cluster, gang, pool, cycle.now) or policy.charge > self.most_charge(policy.usage):
            return False
        request = self._request(gang, policy, reserved, self._taken_from(policy))
        if not might_fit(cluster, request.demand, pool, Scenario.AT_MINIMUM):
            return False
        start = self._holds.checkpoint()
        holds = place(self._holds, request, Scenario.AT_MINIMUM)
        if not (holds and (new := {each.node for each in self.on_new_nodes(holds)})):
            self._holds.rollback(start)
            return False
        self._scaling.begin(gang, pool).hold(holds, whole=True)
        gang.keep_off(reserved)
        if not (gang.write.in_flight or ((asked := gang.status.node_request) and asked.pool == pool)):
            gang.amend_status(node_request=NodeRequest(pool, cycle.now, len(new)), estimate=None)
            message = f"asking for {counted(len(new), 'more node')} in pool {pool}"
            cycle.change(gang).events.append(Event(gang.job, EventReason.SCALING_UP, message, pool=pool))
        cycle.account_for(gang)
        return True

    def restore(self, wait: Wait) -> None:
        self._holds.add(wait.holds or ())

    def drop(self, wait: Wait) -> None:
        self._holds.remove(wait.holds or ())

    def choose_again(self, wait: Wait, policy: PreemptionPolicy) -> None:
        """While its last nodes boot, a pool at its maxNodes has too few. Then those that it has are held."""
        gang, reserved = wait.gang, wait.gang.kept_off
        if reserved is not None and len(reserved) != len(self._cluster.table.refresh().names):
            reserved = None
        # A restart forgets which nodes were its own, and must not give those up to the spare workers there.
        taken = set() if wait.holds is None else self._taken_from(policy) - {each.node for each in wait.holds}
        request = self._request(gang, policy, reserved, taken)
        self.drop(wait)
        holds = place(self._holds, request, Scenario.AT_MINIMUM)
        some = request.topology is None
        wait.hold(
            holds or (place_some(self._holds, request, Scenario.AT_MINIMUM) if some else []), bool(holds)
        )

    def on_new_nodes(self, holds: list[Assignment]) -> list[Assignment]:
        state_of = self._cluster.cache.node_state
        return [each for each in holds if (node := state_of(each.node).node) and node.prospective_in]

    def store_requests(self, waits: list[Wait]) -> None:
        """A new node that several gangs will share is asked for by the first."""
        askers: dict[str, Wait] = {}
        asked: dict[Wait, list[Assignment]] = {wait: [] for wait in waits}
        for wait in waits:
            for each in self.on_new_nodes(wait.holds or []):
                asked[askers.setdefault(each.node, wait)].append(each)
        for wait, holds in asked.items():
            wait.ask_for(holds)
            gang, nodes = wait.gang, len({each.node for each in holds})
            if (request := gang.status.node_request) and request.nodes != nodes and not gang.write.in_flight:
                new = gang.job.status.node_request is None
                number = request.number + (nodes > request.nodes and not new)
                gang.amend_status(node_request=request._replace(nodes=nodes, number=number))
                self._cycle.change(gang)

    def lend_present_nodes(self) -> None:
        """To spare workers, who must still leave the new ones to the gangs that have asked for them."""
        for wait in self._scaling.waits.values():
            self._holds.remove({*(wait.holds or ())} - {*self.on_new_nodes(wait.holds or [])})

    def end_pass(self) -> None:
        self._holds.rollback()

    def _request(
        self, gang: Gang, policy: PreemptionPolicy, reserved: Mask | None, taken: set[str]
    ) -> Request:
        request = whole_gang(self._cluster, gang, policy.usage.pool, reserved).with_new_nodes(self._cluster)
        return replace(request, avoid={*request.avoid, *taken})

    def _taken_from(self, policy: PreemptionPolicy) -> set[str]:
        """The nodes of the spare workers that need not make way for it."""
        entitlement = policy.entitlement(())
        return {
            worker.node
            for usage in policy.totals.with_spare
            if not policy.may_shrink(usage, entitlement)
            for gang in usage.elastic.values()
            for worker in gang.assignments.workers()
            if worker.preemptibility is Preemptibility.SPARE
        }
