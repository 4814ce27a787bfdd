"""Starts one waiting gang by the least disruptive means that works."""

from collections.abc import Callable, Hashable

from admission.planner.actions.reservations import Reservations
from admission.planner.cycle import Cycle
from admission.planner.placement.search import Request, feasible_nodes, might_fit, place, request_for
from admission.planner.preemption.candidates import PreemptionPolicy, ReclaimableTotals
from admission.planner.preemption.simulate import Simulation, commit_preemption, find_room
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.assignments import make_spare_for, mark_spare_workers
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Scenario


class Allocator:
    def __init__(self, cycle: Cycle) -> None:
        self.cycle, self.view = cycle, cycle.view
        self.reservations = Reservations(self.view)
        self._totals: dict[str, ReclaimableTotals] = {}
        self._has_room: dict[tuple[Demand, str], bool] = {}

    def starved(self, gang: Gang) -> bool:
        patience = self.view.policy(gang).reserve_after
        return not patience or self.cycle.now >= gang.status.queued_at + patience

    def charge(self, gang: Gang, usage: QuotaUsage) -> int:
        return gang.demand.charge(self.view.pools.resource(usage.pool))

    def totals(self, pool: str) -> ReclaimableTotals:
        totals = self._totals.get(pool)
        if totals is None or totals.as_of != self.cycle.moves:
            totals = self._totals[pool] = ReclaimableTotals(self.cycle, pool)
        return totals

    def policy(self, gang: Gang, usage: QuotaUsage, charge: int) -> PreemptionPolicy:
        return self.policy_in(usage, gang.priority, charge, self.starved(gang))

    def policy_in(
        self, usage: QuotaUsage, priority: int, charge: int = 0, starved: bool = False
    ) -> PreemptionPolicy:
        policy = self.view.policy_of(usage.queue)
        totals = self.totals(usage.pool)
        return PreemptionPolicy(
            totals, usage, charge, priority, starved, policy.preempts, not policy.local_queue
        )

    def has_room(self, demand: Demand, pool: str) -> bool:
        """Whether, when first asked in this pass, it might have fitted with no gang evicted."""
        if (demand, pool) not in self._has_room:
            scenario = Scenario.IDLE if self._is_choosy(demand, pool) else Scenario.SHRUNK
            self._has_room[demand, pool] = might_fit(self.view, demand, pool, scenario)
        return self._has_room[demand, pool]

    def _is_choosy(self, demand: Demand, pool: str) -> bool:
        """Whether its workers suit only some of the pool's nodes."""
        view = self.view
        if not (pool and demand.workers and view.pools[pool].may_suit_in_part(demand.worker)):
            return False
        return len(feasible_nodes(view, demand.worker, pool, Scenario.EMPTY)) < len(view.pools[pool].nodes)

    def start(self, gang: Gang, usages: list[QuotaUsage]) -> bool:
        """Admits the gang, or holds seats for it while others leave them."""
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
        return bool(gang.failures) and self.on_free_nodes(gang, usage, wary=True)

    def on_free_nodes(self, gang: Gang, usage: QuotaUsage, wary: bool = False) -> bool:
        charge = self.charge(gang, usage)
        if charge > usage.available(Scenario.NOW) or charge > self.totals(usage.pool).free:
            return False
        if not might_fit(self.view, gang.demand, usage.pool, Scenario.NOW):
            return False
        request = self._ask(gang, usage, charge)
        assignments = place(self.view, request.without_suspects() if wary else request, Scenario.NOW)
        if assignments is not None and (
            gang.write_in_flight or gang.stopping or gang.key in self.cycle.changes
        ):
            self.cycle.nomination(gang, usage.pool, assignments)
        elif assignments is not None:
            self.cycle.admit(gang, usage.pool, assignments)
        return assignments is not None

    def _ask(self, gang: Gang, usage: QuotaUsage, charge: int) -> Request:
        held = self.reservations.against(borrower=bool(charge) and not usage.within_guarantee(charge))
        return request_for(self.view, gang, usage.pool, gang.demand.workers, launcher=True, held=held)

    def _by_shrinking(self, gang: Gang, usage: QuotaUsage) -> bool:
        return self._make_room(gang, usage, evicting=False)

    def _by_shrinking_elsewhere(self, gang: Gang, usage: QuotaUsage) -> bool:
        """A gang that suits only some nodes may need those on which an elastic job has its minimum."""
        view, demand, pool, charge = self.view, gang.demand, usage.pool, self.charge(gang, usage)
        if not (self.totals(pool).spare and self._is_choosy(demand, pool) and self.has_room(demand, pool)):
            return False
        search = (usage.queue, pool, demand, gang.priority, self.starved(gang), "elsewhere")
        if charge > self.policy(gang, usage, charge).reach().by_shrinking or not self._is_due(search):
            return False
        donors = [
            each
            for each in view.elastic.values()
            if each.pool == pool and each.assigned_workers > each.minimum
        ]
        changed = [donor for donor in donors if make_spare_for(demand.worker, donor, view.cache)]
        found = bool(changed) and self._make_room(gang, usage, evicting=False, way="on other nodes")
        for donor in changed:
            mark_spare_workers(donor, view.cache)
        if not found:
            view.backoff.add(search, sum(donor.assigned_workers for donor in donors))
        return found

    def _is_due(self, search: Hashable) -> bool:
        retry_at = self.view.backoff.retry_at(search)
        if retry_at > self.cycle.now:
            self.cycle.wake(retry_at)
        return retry_at <= self.cycle.now

    def _by_evicting(self, gang: Gang, usage: QuotaUsage) -> bool:
        return self.cycle.now >= gang.no_evictions_until and self._make_room(gang, usage, evicting=True)

    def _make_room(self, gang: Gang, usage: QuotaUsage, *, evicting: bool, way: str = "") -> bool:
        cycle, view, charge = self.cycle, self.view, self.charge(gang, usage)
        policy = self.policy(gang, usage, charge)
        if charge > (policy.reach().by_evicting if evicting else policy.reach().by_shrinking):
            return False
        if not might_fit(view, gang.demand, usage.pool, Scenario.IDLE if evicting else Scenario.SHRUNK):
            return False
        search = (usage.queue, usage.pool, gang.demand, gang.priority, policy.starved, evicting, way)
        if not self._is_due(search):
            return False

        simulation = Simulation(cycle, self._ask(gang, usage, charge), usage, charge)
        targets = find_room(simulation, policy, evicting)
        if targets is None:
            view.backoff.add(search, simulation.effort)
            return False
        if commit_preemption(cycle, gang, targets):
            cycle.nomination(gang, usage.pool, targets.assignments)
            cycle.wake(cycle.now)  # Seats that were only planned are free at once.
        else:
            self.reservations.add(gang, usage, starved=True)
        return True
