"""Finds room for one waiting gang, by the least disruptive means that works."""

from collections.abc import Callable

from admission.planner.actions.reservations import Reservations
from admission.planner.cycle import Cycle
from admission.planner.placement.prefilter import feasible_nodes, might_fit
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import assume
from admission.planner.preemption.commit import commit_preemption
from admission.planner.preemption.policy import PreemptionPolicy
from admission.planner.preemption.simulate import Simulation, find_preemption
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario
from admission.planner.state.spare_workers import make_spare_for, mark_spare_workers


class Allocator:
    def __init__(self, cycle: Cycle) -> None:
        self.cycle, self.cluster = cycle, cycle.cluster
        self.reservations = Reservations(self.cluster)
        self._totals: dict[str, ReclaimableTotals] = {}
        self._might_fit: dict[tuple[Demand, str], bool] = {}

    def allocate(self, gang: Gang, usages: list[QuotaUsage]) -> bool:
        """Admits the gang, or nominates it for nodes that others must leave first. False if there is no room.

        Each means is tried in all of the queue's pools before the next. While a job that must give way has a
        write in flight, the nodes are only reserved, and the next pass preempts.
        """
        means: tuple[Callable[[Gang, QuotaUsage], bool], ...] = (
            self._on_trusted_nodes,
            self.on_free_nodes,
            self._by_shrinking,
            self._by_shrinking_elsewhere,
            self._by_evicting,
        )
        return any(attempt(gang, usage) for attempt in means for usage in usages)

    def _on_trusted_nodes(self, gang: Gang, usage: QuotaUsage) -> bool:
        """Its queue's next pool comes before a node on which it has failed."""
        return bool(gang.failures.by_node) and self.on_free_nodes(gang, usage, trusted_only=True)

    def on_free_nodes(self, gang: Gang, usage: QuotaUsage, trusted_only: bool = False) -> bool:
        cycle, charge = self.cycle, self.cluster.charge(gang, usage.pool)
        if charge > usage.available(Scenario.NOW) or charge > self.totals(usage.pool).free:
            return False
        if not might_fit(self.cluster, gang.demand, usage.pool, Scenario.NOW):
            return False
        request = self._request(gang, usage, charge)
        assignments = assume(
            self.cluster, request.without_suspects() if trusted_only else request, Scenario.NOW
        )
        if assignments is None:
            return False
        if gang.write.in_flight or gang.previous_run_remains or gang.key in cycle.changes:
            cycle.nominate(gang, usage.pool, assignments)  # until its last write or run is over
        else:
            cycle.admit(gang, usage.pool, assignments)
        return True

    def _by_shrinking(self, gang: Gang, usage: QuotaUsage) -> bool:
        return self._preempt(gang, usage, evicting=False)

    def _by_shrinking_elsewhere(self, gang: Gang, usage: QuotaUsage) -> bool:
        """A gang that suits only some nodes may need those on which an elastic job has its minimum."""
        cluster, demand, pool = self.cluster, gang.demand, usage.pool
        if not (
            self.totals(pool).spare
            and self._suits_only_some(demand, pool)
            and self.might_fit_without_evicting(demand, pool)
        ):
            return False
        search = (usage.queue, pool, demand, gang.priority, self.starved(gang), "elsewhere")
        charge = cluster.charge(gang, pool)
        if charge > self.preemption_policy(gang, usage, charge).max_charge().by_shrinking:
            return False
        if not self.cycle.is_due(cluster.backoff.retry_at(search)):
            return False
        grown = [g for g in cluster.elastic.values() if g.pool == pool and g.assigned_workers > g.minimum]
        changed = [each for each in grown if make_spare_for(demand.worker, each, cluster.cache)]
        found = bool(changed) and self._preempt(gang, usage, evicting=False, variant="on other nodes")
        for each in changed:
            mark_spare_workers(each, cluster.cache)
        if not found:
            cluster.backoff.add(search, sum(each.assigned_workers for each in grown))
        return found

    def _by_evicting(self, gang: Gang, usage: QuotaUsage) -> bool:
        return self.cycle.now >= gang.failures.no_evictions_until and self._preempt(
            gang, usage, evicting=True
        )

    def _preempt(self, gang: Gang, usage: QuotaUsage, *, evicting: bool, variant: str = "") -> bool:
        cycle, cluster, charge = self.cycle, self.cluster, self.cluster.charge(gang, usage.pool)
        policy = self.preemption_policy(gang, usage, charge)
        most = policy.max_charge()
        if charge > (most.by_evicting if evicting else most.by_shrinking):
            return False
        if not might_fit(
            cluster, gang.demand, usage.pool, Scenario.NO_GANGS if evicting else Scenario.AT_MINIMUM
        ):
            return False
        search = (usage.queue, usage.pool, gang.demand, gang.priority, policy.starved, evicting, variant)
        if not cycle.is_due(cluster.backoff.retry_at(search)):
            return False

        simulation = Simulation(cluster, self._request(gang, usage, charge), usage, charge)
        preemption = find_preemption(simulation, policy, evicting)
        if preemption is None:
            cluster.backoff.add(search, simulation.effort)
            return False
        if commit_preemption(cycle, gang, preemption):
            cycle.nominate(gang, usage.pool, preemption.assignments)
            cycle.wake(cycle.now)  # Targets that had no pods yet are gone at once.
        else:  # The answer to that write brings another pass. Until then nobody overtakes it.
            self.reservations.add(gang, usage, against_all=True)
        return True

    def _request(self, gang: Gang, usage: QuotaUsage, charge: int) -> Request:
        reserved = self.reservations.against(borrower=bool(charge) and not usage.within_guarantee(charge))
        return whole_gang(self.cluster, gang, usage.pool, reserved)

    # Questions that the queue iterators and repair ask too.

    def starved(self, gang: Gang) -> bool:
        """Whether it has waited for its queue's reserveAfter."""
        patience = self.cluster.queue_policy(gang).reserve_after
        return not patience or self.cycle.now >= gang.status.queued_at + patience

    def totals(self, pool: str) -> ReclaimableTotals:
        totals = self._totals.get(pool)
        if totals is None or totals.as_of != self.cycle.moves:
            totals = self._totals[pool] = ReclaimableTotals(self.cycle, pool)
        return totals

    def preemption_policy(self, gang: Gang, usage: QuotaUsage, charge: int) -> PreemptionPolicy:
        return self.policy_in(usage, gang.priority, charge, self.starved(gang))

    def policy_in(
        self, usage: QuotaUsage, priority: int, charge: int = 0, starved: bool = False
    ) -> PreemptionPolicy:
        """Where Kueue keeps the quota, Kueue does the evicting."""
        queue, totals = self.cluster.policy_of(usage.queue), self.totals(usage.pool)
        return PreemptionPolicy(
            totals, usage, charge, priority, starved, queue.preempts, not queue.local_queue
        )

    def might_fit_without_evicting(self, demand: Demand, pool: str) -> bool:
        """A prefilter. The first answer in a pass stands for the rest of it."""
        if (demand, pool) not in self._might_fit:
            scenario = Scenario.NO_GANGS if self._suits_only_some(demand, pool) else Scenario.AT_MINIMUM
            self._might_fit[demand, pool] = might_fit(self.cluster, demand, pool, scenario)
        return self._might_fit[demand, pool]

    def _suits_only_some(self, demand: Demand, pool: str) -> bool:
        """Whether some of the pool's nodes could never take one of its workers."""
        pools = self.cluster.pools
        if not (pool and demand.workers and pools[pool].may_suit_in_part(demand.worker)):
            return False
        return len(feasible_nodes(self.cluster, demand.worker, pool, Scenario.NO_PODS)) < len(
            pools[pool].nodes
        )
