"""Shares what is left among elastic jobs, without resizing any for less than the pause is worth."""

import math
from dataclasses import dataclass, field

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.cycle import Cycle
from admission.planner.placement.search import feasible_nodes, place_some, request_for
from admission.planner.preemption.candidates import Candidate, spare_workers
from admission.planner.preemption.simulate import Simulation, shrink
from admission.planner.quota.fair_sharing import fair_extras
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario

WORTHWHILE = 1 / 3  # the growth, for a job's size, that is worth a pause at once, or shrinking another
SMALL_GROWTH_DELAYS = 5  # a smaller growth into free nodes waits this many times `growDelay`


def obey_limits(cycle: Cycle) -> None:
    """Shrinks the elastic jobs of a queue that is above its limit. Workers on cordoned nodes go first."""
    for usage in list(cycle.view.usages.values()):
        excess = -usage.available(Scenario.SOON)
        # While a pool shows no nodes, as when device plugins restart, a limit in nodes has no known worth.
        if excess > 0 and usage.spare and cycle.view.pools[usage.pool].nodes:
            candidates = list(spare_workers(cycle, [usage], lambda gang: True))
            candidates.sort(
                key=lambda candidate: (
                    not (
                        (node := cycle.cache.node_state(candidate.assignments[0].node).node) and node.cordoned
                    )
                )
            )
            taken: list[Candidate] = []
            while candidates and excess > 0:
                taken.append(candidates.pop(0))
                excess -= taken[-1].charge
            if not any(candidate.gang.write_in_flight for candidate in taken):
                shrink(cycle, taken, Cause.QUOTA_LOWERED, f"because queue {usage.queue} is above its limit")


@dataclass(eq=False, slots=True)
class _Taker:
    gang: Gang
    usage: QuotaUsage
    unit: int  # one worker's charge
    ceiling: int
    due_at: float
    size: int  # with the seats that have been dealt to it
    fair: float = 0.0  # in workers
    dealt: list[Assignment] = field(default_factory=list)


def share(cycle: Cycle) -> None:
    by_pool: dict[str, list[Gang]] = {}
    for gang in cycle.view.elastic.values():
        if gang.resizable and gang.assigned_workers >= gang.minimum:
            by_pool.setdefault(gang.pool, []).append(gang)
    for pool, gangs in by_pool.items():
        _Sharing(cycle, pool, gangs).run()


class _Sharing:
    def __init__(self, cycle: Cycle, pool: str, gangs: list[Gang]) -> None:
        self.cycle, self.view, self.pool = cycle, cycle.view, pool
        self.resource = self.view.pools.resource(pool)
        self.free = self.view.feasibility.free(self.resource, pool, Scenario.SOON) if self.resource else 0
        self._open = {queue: self._may_grow_in(queue) for queue in {gang.job.queue for gang in gangs}}
        self.takers = {gang: self._taker(gang) for gang in gangs}
        self.dealt: dict[QuotaUsage, int] = {taker.usage: 0 for taker in self.takers.values()}

    def _may_grow_in(self, queue: str) -> bool:
        policy = self.view.policy_of(queue)
        has_quota = not self.pool or self.pool in [quota.pool for quota in self.view.quotas(policy)]
        return has_quota and bool(policy.name) and not policy.held

    def _taker(self, gang: Gang) -> _Taker:
        view, queue, grant, size = self.view, gang.job.queue, gang.grant, gang.assigned_workers
        policy, ceiling = view.policy_of(queue), gang.job.max_workers
        if grant.from_kueue:
            ceiling = min(
                ceiling,
                view.quota_reservations[gang.key].workers if gang.key in view.quota_reservations else 0,
            )
        if ceiling < size or not self._open[queue] or bool(policy.local_queue) != grant.from_kueue:
            ceiling = size
        due_at = 0 if gang.key in self.cycle.admitted else grant.resized_at + policy.grow_delay
        usage, unit = view.usage(queue, self.pool), gang.worker.shape.amount(self.resource)
        return _Taker(gang, usage, unit, ceiling, max(due_at, gang.resting_until), size)

    def run(self) -> None:
        hungry = [taker for taker in self.takers.values() if taker.size < taker.ceiling]
        if hungry:
            self._find_fair_sizes()
            hungry.sort(key=lambda taker: (taker.size / taker.fair, taker.gang.rank))
            self._deal_what_is_free([taker for taker in hungry if taker.unit <= self.free])
            waiting = [taker for taker in hungry if taker.size < taker.fair and self._rebalance(taker)]
            for taker in hungry:
                if taker.dealt and taker not in waiting:
                    self._grow(taker)
        self._ask_kueue()
        self.cycle.cache.remove(assignment for taker in hungry for assignment in taker.dealt)

    def _deal_what_is_free(self, takers: list[_Taker]) -> None:
        for rounding in (math.floor, math.ceil):
            for taker in takers:
                self._deal(taker, rounding(round(taker.fair, 6)))
        for taker in sorted(
            takers, key=lambda taker: (-taker.gang.priority, taker.size - taker.gang.minimum)
        ):
            self._deal(taker, taker.ceiling)

    def _set_aside(self, taker: _Taker, assignments: list[Assignment]) -> None:
        taker.dealt += assignments
        taker.size += len(assignments)
        self.dealt[taker.usage] += len(assignments) * taker.unit

    def _find_fair_sizes(self) -> None:
        appetites: dict[QuotaUsage, dict[Gang, int]] = {}
        budget, index = self.free, dict[Shape, int]()
        for gang, taker in self.takers.items():
            minimum = gang.minimum
            extras = taker.ceiling - minimum
            if taker.ceiling > taker.size:
                if (shape := gang.worker.shape) not in index:
                    index[shape] = feasible_nodes(self.view, shape, self.pool, Scenario.SHRUNK).total
                extras = min(extras, index[shape])
            appetites.setdefault(taker.usage, {})[gang] = extras * taker.unit
            budget += (taker.size - minimum) * taker.unit
        for gang, amount in fair_extras(budget, appetites).items():
            taker = self.takers[gang]
            taker.fair = gang.minimum + (amount / taker.unit if taker.unit else 0)

    def _affordable(self, taker: _Taker, scenario: Scenario) -> float:
        return (
            (taker.usage.available(scenario) - self.dealt[taker.usage]) / taker.unit
            if taker.unit
            else math.inf
        )

    def _deal(self, taker: _Taker, up_to: int) -> None:
        """Sets seats aside, also for a job that may not grow yet, and where pods are still leaving."""
        for scenario in (
            (Scenario.NOW, Scenario.SOON) if taker.size < up_to and taker.unit <= self.free else ()
        ):
            count = int(min(min(up_to, taker.ceiling) - taker.size, self._affordable(taker, Scenario.SOON)))
            if count > 0 and feasible_nodes(self.view, taker.gang.worker.shape, self.pool, scenario).total:
                assignments = place_some(
                    self.view, request_for(self.view, taker.gang, self.pool, count, launcher=False), scenario
                )
                self._set_aside(taker, assignments)
                self.free -= len(assignments) * taker.unit

    def _is_due(self, moment: float) -> bool:
        if moment > self.cycle.now:
            self.cycle.wake(moment)
        return moment <= self.cycle.now

    def _rebalance(self, taker: _Taker) -> bool:
        """Shrinks jobs above their fair size for one well below, which grows once their workers have left."""
        gang, lacking = taker.gang, math.floor(round(taker.fair, 6)) - taker.size
        worth = max(1, math.ceil(WORTHWHILE * taker.size))
        if lacking < worth or gang.write_in_flight or not self._is_due(taker.due_at):
            return False
        surplus = {
            each.gang: math.ceil(round(each.gang.assigned_workers - each.fair, 6))
            for each in self.takers.values()
        }

        def gives(donor: Gang) -> bool:
            return (
                surplus.get(donor, 0) > 0
                and not donor.write_in_flight
                and self._is_due(self.takers[donor].due_at)
            )

        candidates = []
        for candidate in spare_workers(self.cycle, list(self.dealt), gives):
            if surplus[candidate.gang] > 0:
                surplus[candidate.gang] -= 1
                candidates.append(candidate)
        count = (
            min(lacking, sum(candidate.charge for candidate in candidates) // taker.unit + 1)
            if candidates
            else 0
        )
        while count >= worth:
            request = request_for(self.view, gang, self.pool, count, launcher=False)
            charge = count * taker.unit + self.dealt[taker.usage]
            if (
                targets := Simulation(self.cycle, request, taker.usage, charge).run(candidates)
            ) and targets.taken:
                shrink(
                    self.cycle, targets.taken, Cause.REBALANCE, f"to share spare capacity with {gang.name}"
                )
                for candidate in targets.taken:
                    self.takers[candidate.gang].size -= len(candidate.assignments)
                self.cycle.cache.add(targets.assignments)
                self._set_aside(taker, targets.assignments)
                self.cycle.wake(self.cycle.now)
                return gang.key not in self.cycle.admitted
            count = min(count - 1, count * 3 // 4)
        return False

    def _grow(self, taker: _Taker) -> None:
        cycle, gang, usage = self.cycle, taker.gang, taker.usage
        if gang.write_in_flight or not self._is_due(taker.due_at):
            return
        assignments = [
            assignment
            for assignment in taker.dealt
            if cycle.cache.nodes[assignment.node].bears(assignment, Scenario.NOW)
        ]
        if taker.unit:
            assignments = assignments[
                : int(max(0, min(len(assignments), usage.available(Scenario.NOW) / taker.unit)))
            ]
        if gang.key not in cycle.admitted:
            if len(assignments) < len(taker.dealt) and len(assignments) <= len(taker.dealt) // 2:
                return  # Most of its growth is still leaving; one pause will do for all of it.
            small = (
                len(assignments) < WORTHWHILE * gang.assigned_workers
                and gang.assigned_workers + len(assignments) < taker.ceiling
            )
            patience = (SMALL_GROWTH_DELAYS - 1) * self.view.policy(gang).grow_delay
            if small and not self._is_due(taker.due_at + patience):
                return
        taken = set(assignments)
        taker.dealt = [assignment for assignment in taker.dealt if assignment not in taken]
        self.dealt[usage] -= len(assignments) * taker.unit
        cycle.take(gang, assignments)
        taker.size = gang.assigned_workers + len(taker.dealt)
        cycle.resize(gang, Cause.SPARE_CAPACITY, "into spare capacity")

    def _ask_kueue(self) -> None:
        """Says how many workers each of Kueue's jobs could use, given the quota."""
        assignments: list[Assignment] = []
        for gang, taker in self.takers.items():
            if gang.grant.from_kueue and not self.view.policy(gang).held:
                count = gang.job.max_workers - taker.size if self._is_due(taker.due_at) else 0
                more = place_some(
                    self.view, request_for(self.view, gang, self.pool, count, launcher=False), Scenario.NOW
                )
                self.cycle.wanted[gang.key] = taker.size + len(more)
                assignments += more
        self.cycle.cache.remove(assignments)
