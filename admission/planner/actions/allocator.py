"""Finds room for one waiting gang, by the least disruptive means that works."""

import math
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from admission.model.status import Backfill
from admission.planner.actions.reservations import Reservations
from admission.planner.actions.scale_up import ScaleUp
from admission.planner.cycle import Cycle
from admission.planner.placement.prefilter import might_fit, workers_fit_outside
from admission.planner.placement.requests import Request, whole_gang
from admission.planner.placement.search import assume
from admission.planner.preemption.candidates import spare_workers
from admission.planner.preemption.commit import commit_preemption
from admission.planner.preemption.moves import MoveSearch, commit_moves
from admission.planner.preemption.policy import PreemptionPolicy, Preemptor
from admission.planner.preemption.simulate import Simulation
from admission.planner.preemption.targets import find_preemption
from admission.planner.preemption.totals import ReclaimableTotals
from admission.planner.preemption.yielding import Yielding
from admission.planner.quota.usage import QuotaUsage
from admission.planner.standing import is_at_user_limit, is_special, may_ask
from admission.planner.state.demand import Demand
from admission.planner.state.feasibility import exact_sum
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Assignment, Scenario
from admission.planner.state.parking import Reservation


class _Prospect(NamedTuple):
    """A pool in which the sums and the prefilter leave a gang some hope."""

    policy: PreemptionPolicy
    by_shrinking: bool
    by_evicting: bool
    by_yielding: bool


class Allocator:
    def __init__(self, cycle: Cycle) -> None:
        self.cycle, self.cluster = cycle, cycle.cluster
        self.reservations = Reservations(self.cluster, cycle.now)
        self.scale_up = ScaleUp(cycle)
        self._totals: dict[str, ReclaimableTotals] = {}
        self._yielding: dict[QuotaUsage, Yielding] = {}
        self._no_room: set[tuple[Demand, str, Scenario, bool]] = set()
        self._crowded = False  # whether a gang has lacked a clear way in this pass
        self._retry_at = math.inf  # when the search in progress would go better, even if nothing changed

    def allocate(self, gang: Gang, usages: list[QuotaUsage]) -> bool:
        """Admits the gang, or nominates it for nodes that others must leave first. False if there is no room.

        Each means is tried in all of the queue's pools before the next. While a job that must give way has a
        write in flight, the nodes are only reserved, and the next pass preempts. Asking for more nodes counts
        as finding room. It comes after shrinking and moving workers, and before evicting anybody, unless it
        has failed in every pool.
        """
        if self.cluster.lane_of(gang):
            usages = [each for each in usages if not is_at_user_limit(self.cluster, gang, each.pool)]
        first = usages[0] if usages and self.has_clear_way(gang, usages[0]) else None
        if first and self.on_free_nodes(gang, first):
            return True
        self._crowded, preemptor = True, self.preemptor(gang)
        prospects = [each for usage in usages if (each := self._prospect(gang, usage, preemptor))]
        growable = [each for each in usages if may_ask(self.cluster, gang, each.pool, self.cycle.now)]
        if not (prospects or growable):
            return False
        usages = [each.policy.usage for each in prospects if each.by_shrinking]
        # Its queue's next pool comes before a node on which it has failed.
        for trusted_only in (True, False) if gang.failures.by_node else (False,):
            if any(self.on_free_nodes(gang, usage, trusted_only) for usage in usages if usage is not first):
                return True
        if not growable:
            return self._by_preempting(gang, prospects, preemptor)
        gently = [e._replace(by_evicting=False, by_yielding=False) for e in prospects if e.by_shrinking]
        harshly = [e._replace(by_shrinking=False) for e in prospects if e.by_evicting or e.by_yielding]
        has_asked = {each.pool for each in gang.status.shortfalls} >= {each.pool for each in growable}
        return (
            self._by_preempting(gang, gently, preemptor)
            or (has_asked and self._by_preempting(gang, harshly, preemptor))
            or any(self._by_asking(gang, usage, preemptor) for usage in growable)
            or (not has_asked and self._by_preempting(gang, harshly, preemptor))
        )

    def _by_asking(self, gang: Gang, usage: QuotaUsage, preemptor: Preemptor) -> bool:
        charge = self.cluster.charge(gang, usage.pool)
        policy = self.preemption_policy(usage, charge, preemptor)
        return self.scale_up.ask(gang, policy, self.reservations.closed_to(usage, charge))

    def on_its_own_nodes(self, gang: Gang, usage: QuotaUsage, charge: int, nodes: set[str]) -> bool:
        """Those have been held for it, so any spare worker on them makes way."""
        cluster = self.cluster
        if self.on_free_nodes(gang, usage, closed=gang.kept_off):
            return True
        request = whole_gang(cluster, gang, usage.pool)
        request = replace(request, reserved=cluster.table.in_pool(usage.pool) & ~cluster.table.mask_of(nodes))
        spare = spare_workers(self.cycle, cluster.quotas.in_pool(usage.pool))
        if (found := Simulation(cluster, request, usage.excess(charge, gang.job.user)).run(spare)) is None:
            return False
        if committed := commit_preemption(self.cycle, gang, found):
            self._nominate(gang, usage, found.assignments, committed)
        return committed

    def has_clear_way(self, gang: Gang, usage: QuotaUsage) -> bool:
        """Whether free nodes are worth a try at once, without any sums about preemption."""
        cluster = self.cluster
        if self._crowded or cluster.pending.any_blocked:
            return False
        if gang.failures.by_node or cluster.queue_policy(gang).least_served:
            return False
        return cluster.charge(gang, usage.pool) <= min(usage.available(Scenario.NOW), self.free(usage.pool))

    def free(self, pool: str) -> int:
        pools = self.cluster.pools
        return (
            self.cluster.feasibility.free(pools.resource(pool), pool, Scenario.VACATED)
            if pool in pools
            else 0
        )

    def _prospect(self, gang: Gang, usage: QuotaUsage, preemptor: Preemptor) -> _Prospect | None:
        charge = self.cluster.charge(gang, usage.pool)
        policy = self.preemption_policy(usage, charge, preemptor)
        most, borrower = policy.max_charge(), self.reservations.borrows(usage, charge)
        shrunk, evicted = self.ceilings(preemptor.displaces_below)
        by_shrinking = charge <= most.by_shrinking and self.might_fit(
            gang.demand, usage.pool, shrunk, borrower
        )
        by_shrinking = by_shrinking and (
            shrunk is Scenario.NO_PODS or charge <= self._unreserved(usage.pool, borrower)
        )
        by_evicting = charge <= most.by_evicting and self.might_fit(
            gang.demand, usage.pool, evicted, borrower
        )
        by_shrinking = by_shrinking and self.is_due_room(gang, usage)
        by_yielding = (
            preemptor.may_evict
            and charge <= self.max_by_yielding(policy)
            and self.might_fit(gang.demand, usage.pool, Scenario.NO_GANGS, borrower)
        )
        means = by_shrinking, by_evicting, by_yielding
        return _Prospect(policy, *means) if any(means) else None

    def is_due_room(self, gang: Gang, usage: QuotaUsage) -> bool:
        """Under LeastServed, a job waits rather than take what running jobs that have had less can use."""
        if not usage.elastic or (yielding := self.yielding(usage)) is None or self.starved(gang):
            return True
        if usage.pool in self.cluster.pools.autoscaled:  # Spare workers must not make it buy nodes.
            return True
        charge = self.cluster.charge(gang, usage.pool)
        most = self.preemption_policy(usage, charge, self.preemptor(gang)).max_charge()
        return not (kept := yielding.kept_from(gang, charge)) or charge + kept <= most.by_shrinking

    def _unreserved(self, pool: str, borrower: bool) -> float:
        """How much of the pool's resource is free or spare outside the reserved nodes."""
        if not pool or (reserved := self.reservations.against(borrower=borrower)) is None:
            return math.inf
        slack = self.cluster.table.slack(Scenario.AT_MINIMUM)
        return exact_sum(slack[(slack > 0) & ~reserved & self.cluster.table.in_pool(pool)])

    def on_free_nodes(
        self, gang: Gang, usage: QuotaUsage, trusted_only: bool = False, closed: Mask | None = None
    ) -> bool:
        """`closed` stands in for the reservations before this pass has made them."""
        cycle, cluster, charge = self.cycle, self.cluster, self.cluster.charge(gang, usage.pool)
        if charge > usage.available(Scenario.NOW, gang.job.user) or charge > self.free(usage.pool):
            return False
        if not might_fit(cluster, gang.demand, usage.pool, Scenario.NOW):
            return False
        search, began = (gang.key, usage.pool, trusted_only), cluster.cache.effort
        if not cycle.is_due(cluster.placement_backoff.retry_at(search)):
            return False
        request = self._request(gang, usage, charge)
        if closed is not None and len(closed) == len(cluster.table.names):
            request = replace(request, reserved=closed)
        assignments = assume(cluster, request.without_suspects() if trusted_only else request, Scenario.NOW)
        if assignments is None:
            cluster.placement_backoff.add(search, cluster.cache.effort - began)
            return False
        self.admit(gang, usage.pool, assignments)
        return True

    def admit(
        self, gang: Gang, pool: str, assignments: list[Assignment], backfill: Backfill | None = None
    ) -> None:
        if gang.write.in_flight or gang.previous_run_remains or gang.key in self.cycle.changes:
            self.cycle.nominate(gang, pool, assignments, backfill)  # until its last write or run is over
        else:
            self.cycle.admit(gang, pool, assignments, backfill)

    def _by_preempting(self, gang: Gang, prospects: list[_Prospect], preemptor: Preemptor) -> bool:
        if not prospects:
            return False
        cluster, began = self.cluster, self.cluster.cache.effort
        yielding = [each.policy for each in prospects if each.by_yielding]
        own = gang.key if yielding or is_special(cluster, gang, self.cycle.now) else None
        search = (
            gang.job.queue,
            gang.demand,
            preemptor,
            own,
            *((each.policy.usage.pool, each.by_shrinking) for each in prospects),
        )
        if not self.cycle.is_due(cluster.preemption_backoff.retry_at(search)):
            return False
        self._retry_at = math.inf
        shrinking = [each.policy for each in prospects if each.by_shrinking]
        found = (
            any(self._preempt(gang, policy, evicting=False) for policy in shrinking)
            or any(self._by_moving(gang, policy) for policy in shrinking)
            or any(self._preempt(gang, each.policy, evicting=True) for each in prospects if each.by_evicting)
            or any(self._by_yielding(gang, policy) for policy in yielding)
        )
        if not found:
            cluster.preemption_backoff.add(search, cluster.cache.effort - began, self._retry_at)
        return found

    def _preempt(self, gang: Gang, policy: PreemptionPolicy, *, evicting: bool) -> bool:
        usage, preemption = policy.usage, find_preemption(self._simulation(gang, policy), policy, evicting)
        if preemption is None:
            return False
        self._nominate(gang, usage, preemption.assignments, commit_preemption(self.cycle, gang, preemption))
        return True

    def _by_yielding(self, gang: Gang, policy: PreemptionPolicy) -> bool:
        """Kept apart from other evictions, so that the order stops no job that is not restartable."""
        usage, charge, starved = policy.usage, policy.charge, policy.preemptor.starved
        yielding = self.yielding(usage)
        assert yielding
        self._retry_at = min(self._retry_at, yielding.review_later())
        victims = yielding.victims_for(gang, charge, starved)
        if (first := next(victims, None)) is None:
            return False
        spare = policy.marked_spare()
        candidates = chain(spare if starved else yielding.spare_for(gang, charge, spare), [first], victims)
        found = self._simulation(gang, policy).run(candidates)
        if found is None or not found.evictions:
            return False
        self._nominate(gang, usage, found.assignments, commit_preemption(self.cycle, gang, found))
        return True

    def _by_moving(self, gang: Gang, policy: PreemptionPolicy) -> bool:
        """Only for a gang that lacks neither quota nor free capacity."""
        usage, charge = policy.usage, policy.charge
        available = usage.available(Scenario.VACATED, gang.job.user)
        if not (self.cluster.elastic and 0 < charge <= min(policy.totals.free, available)):
            return False
        search = MoveSearch(self.cycle, self._request(gang, usage, charge))
        found, self._retry_at = search.find(), min(self._retry_at, search.next_due)
        if found is None:
            return False
        moves, assignments = found
        if committed := not any(each.gang.write.in_flight for each in moves):
            commit_moves(self.cycle, gang, moves)
            self.cycle.cache.add(assignments)
        self._nominate(gang, usage, assignments, committed)
        return True

    def _nominate(
        self, gang: Gang, usage: QuotaUsage, assignments: list[Assignment], committed: bool
    ) -> None:
        if committed:
            gang.keep_off(self.reservations.closed_to(usage, self.cluster.charge(gang, usage.pool)))
            self.cycle.nominate(gang, usage.pool, assignments)
            self.cycle.wake(self.cycle.now)  # Targets that had no pods yet are gone at once.
            self._no_room.clear()  # A victim can leave more than the preemptor takes.
        else:  # The answer to that write brings another pass. Until then nobody overtakes it.
            self.reservations.add(Reservation(gang, usage.pool, against_all=True))

    def _request(self, gang: Gang, usage: QuotaUsage, charge: int) -> Request:
        return whole_gang(self.cluster, gang, usage.pool, self.reservations.closed_to(usage, charge))

    def _simulation(self, gang: Gang, policy: PreemptionPolicy) -> Simulation:
        usage, charge = policy.usage, policy.charge
        return Simulation(
            self.cluster, self._request(gang, usage, charge), usage.excess(charge, gang.job.user)
        )

    # Questions that the queue iterators and repair ask too.

    def starved(self, gang: Gang) -> bool:
        """Whether it has waited for its queue's reserveAfter."""
        patience = self.cluster.queue_policy(gang).reserve_after
        return not patience or self.cycle.now >= gang.status.queued_at + patience

    def preemptor(self, gang: Gang) -> Preemptor:
        may_evict = gang.may_evict(self.cycle.now)
        return Preemptor(
            gang.priority, gang.displaces_below if may_evict else -math.inf, self.starved(gang), may_evict
        )

    def totals(self, pool: str) -> ReclaimableTotals:
        totals = self._totals.get(pool)
        if totals is None or totals.as_of != self.cycle.moves:
            totals = self._totals[pool] = ReclaimableTotals(self.cycle, pool)
        return totals

    def preemption_policy(self, usage: QuotaUsage, charge: int, preemptor: Preemptor) -> PreemptionPolicy:
        return PreemptionPolicy(self.totals(usage.pool), usage, charge, preemptor)

    def yielding(self, usage: QuotaUsage) -> Yielding | None:
        """None unless the queue's order is LeastServed."""
        if not (usage.pool and self.cluster.policy_of(usage.queue).least_served):
            return None
        totals, known = self.totals(usage.pool), self._yielding.get(usage)
        if known is None or known.totals is not totals:
            known = self._yielding[usage] = Yielding(totals, usage)
        return known

    def max_by_yielding(self, policy: PreemptionPolicy) -> float:
        """As in MaxCharge."""
        yielding, preemptor = self.yielding(policy.usage), policy.preemptor
        if not (yielding and (yielded := yielding.most_yielded(preemptor.priority))):
            return -1
        most = yielded + policy.max_charge().by_shrinking
        return most if preemptor.starved else min(most, yielding.largest_heir(preemptor.priority))

    def ceilings(self, displaces_below: float) -> tuple[Scenario, Scenario]:
        """The scenarios that bound what can be had without evicting a gang, and with."""
        if self.cluster.foreign.any_below(displaces_below):
            return Scenario.NO_PODS, Scenario.NO_PODS
        return Scenario.NO_ELASTIC_WORKERS, Scenario.NO_GANGS

    def might_fit(self, demand: Demand, pool: str, scenario: Scenario, borrower: bool) -> bool:
        """The prefilter, on the nodes that are not reserved."""
        if (key := (demand, pool, scenario, borrower)) in self._no_room:
            return False
        self.cluster.cache.spend(12)
        fits = might_fit(self.cluster, demand, pool, scenario) and workers_fit_outside(
            self.cluster, demand, pool, scenario, self.reservations.against(borrower=borrower)
        )
        if not fits:
            self._no_room.add(key)
        return fits
