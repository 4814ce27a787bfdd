"""Chooses what to preempt: no gang if shrinking will do, and no gang that could be spared.

Each question is asked first in a cheap, greedy way, and then, for as long as the effort lasts, of every
choice. So the answer is exact on a small cluster, and bounded on a large one.

For shrinking, the workers that are marked spare are tried, then the workers of whole nodes, then every choice
of each gang's workers. For evicting, gangs are taken in the policy's order until the preemptor fits; if the
policy forbids the result, every largest set of gangs that it allows is tried. Then each victim, the dearest
first, is spared if shrinking can make up for it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice

from admission.planner.preemption.candidates import (
    Candidate,
    foreign_pods,
    guarded_last,
    lost_work,
    within_budgets,
)
from admission.planner.preemption.policy import PreemptionPolicy
from admission.planner.preemption.simulate import SMALL_CLUSTER, Preemption, Simulation
from admission.planner.preemption.workers import (
    is_on_reserved_nodes,
    node_by_node,
    spare_count,
    ways_to_shrink,
)
from admission.planner.quota.usage import Entitlement
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario

RETRIES = 8  # searches after one whose targets the policy forbade
LONE_VICTIMS = 8  # gangs tried alone in place of several
FEW_GANGS = 10  # Every choice is tried only among so many.
MOST_FOREIGN_PODS = 2000  # that are tried, besides 16 for each of the preemptor's workers
THOROUGH_EFFORT = 20_000  # on a small cluster. A larger one gets a tenth of that.


def find_preemption(simulation: Simulation, policy: PreemptionPolicy, evicting: bool) -> Preemption | None:
    search = _TargetSearch(simulation, policy)
    if not evicting:
        return search.by_shrinking()
    found = search.by_evicting_in_order() or search.by_evicting_any()
    return found and search.with_one_victim(search.sparing_victims(found))


class _TargetSearch:
    def __init__(self, simulation: Simulation, policy: PreemptionPolicy) -> None:
        self._simulation, self._policy, self._cluster = simulation, policy, simulation.cluster
        self._cycle, self._info = policy.totals.cycle, simulation.request.pods[0][0]
        self._displacing = self._cluster.foreign.any_below(policy.preemptor.displaces_below)
        self._renew_effort()

    def _renew_effort(self) -> None:
        cache = self._cluster.cache
        self._until = cache.effort + THOROUGH_EFFORT // (1 if len(cache.nodes) <= SMALL_CLUSTER else 10)

    @property
    def _has_time(self) -> bool:
        return self._cluster.cache.effort < self._until

    def _allowed(
        self, candidates: Callable[[], Iterable[Candidate]], evicted: Sequence[Candidate] = ()
    ) -> Preemption | None:
        """Simulates, and again without each target that the policy forbids.

        A large queue can have too many of those. The last try offers only what is allowed in any case.
        """
        simulation, policy = self._simulation, self._policy
        gone, forbidden = {each.gang for each in evicted}, set[Assignment]()
        for _ in range(RETRIES):
            offered = (c for c in candidates() if c.gang not in gone and forbidden.isdisjoint(c.assignments))
            found = simulation.run(offered, evicted)
            if found is None or (violation := policy.violation(found.targets)) is None:
                return found
            forbidden.update(violation.assignments)
            if not self._has_time:
                break
        offered = (each for each in candidates() if each.gang not in gone and simulation.matters(each))
        return simulation.run(policy.allowed_in_order(offered, evicted), evicted)

    def _and_own(self, queues: set[str] | None) -> set[str] | None:
        """Its own queue's gangs can free its guarantee, wherever they are."""
        return None if queues is None else {self._policy.usage.queue, *queues}

    def _spare(self, entitlement: Entitlement) -> Iterator[Candidate]:
        queues = self._and_own(self._simulation.queues_with_spare_in_the_way)
        return self._policy.spare_candidates(entitlement, queues)

    def _evictable(self) -> Iterator[Candidate]:
        return self._policy.eviction_candidates(self._and_own(self._simulation.queues_in_the_way))

    def _with_foreign_pods(self, workers: Iterable[Candidate]) -> Iterable[Candidate]:
        """A pod of a negative priority is there only to fill idle nodes. Any other outranks spare workers."""
        if not self._displacing:
            return workers
        fillers, others = (
            self._foreign(lambda priority: priority < 0),
            self._foreign(lambda priority: priority >= 0),
        )
        return chain(fillers, workers, others)

    def _foreign(self, priorities: Callable[[int], bool]) -> Iterator[Candidate]:
        simulation = self._simulation
        pods: Iterable[Candidate] = filter(
            simulation.matters, foreign_pods(self._cluster, self._info, priorities)
        )
        if (
            simulation.lacks_resource_quota
        ):  # A pod must pass that before the scheduler preempts anything for it.
            pods = (each for each in pods if each.assignments[0].info.namespace != self._info.namespace)
        return guarded_last(self._cluster, islice(pods, MOST_FOREIGN_PODS + 16 * simulation.request.workers))

    # Shrinking.

    def by_shrinking(self, evictions: Sequence[Candidate] = ()) -> Preemption | None:
        """With these gangs evicted."""
        simulation, policy, totals = self._simulation, self._policy, self._policy.totals
        evicted, entitled = [_whole(each) for each in evictions], policy.entitlement(evictions)
        more = totals.spare + totals.displaceable(policy.preemptor.displaces_below)
        ceiling = Scenario.NO_PODS if self._displacing else Scenario.NO_ELASTIC_WORKERS
        if not simulation.might_fit_without(evicted, ceiling, more):
            return None

        def allowance(gang: Gang) -> int | None:
            usage = self._cluster.quotas.usage(gang.job.queue, gang.pool)
            grown = gang.assigned_workers > gang.minimum and gang.write.retry_at <= self._cycle.now
            shrinks = (
                grown and policy.may_shrink(usage, entitled) and all(e.gang is not gang for e in evicted)
            )
            swaps = shrinks and not is_on_reserved_nodes(simulation, gang)
            return spare_count(self._cluster, gang) if swaps else None

        found = None
        if self._displacing or simulation.might_fit_without(evicted, Scenario.AT_MINIMUM, more):
            found = self._allowed(lambda: self._with_foreign_pods(self._spare(entitled)), evicted)
        if found or not self._cluster.elastic:
            return found
        few = len(self._cluster.elastic) <= FEW_GANGS
        gangs = (
            [each for each in self._cluster.elastic.values() if allowance(each) is not None] if few else []
        )
        if few and not gangs:
            return None
        found = self._allowed(lambda: self._with_foreign_pods(node_by_node(simulation, allowance)), evicted)
        if found or not gangs:
            return found
        foreign = list(islice(self._with_foreign_pods(()), 4 * SMALL_CLUSTER))
        return self._by_any_workers(evicted, foreign, gangs)

    def _by_any_workers(
        self, evicted: list[Candidate], chosen: list[Candidate], gangs: list[Gang]
    ) -> Preemption | None:
        """Branches on one gang's choices at a time, unless not even all the undecided workers would do."""
        ways = [ways_to_shrink(self._simulation, gang) for gang in gangs]
        undecided = [each for workers, _ in ways for each in workers]
        if not (self._has_time and self._simulation.fits_without([*evicted, *chosen, *undecided])):
            return None
        if not gangs:
            return self._allowed(lambda: chosen, evicted)
        for choice in ways[0][1]:
            if (found := self._by_any_workers(evicted, chosen + choice, gangs[1:])) or not self._has_time:
                return found
        return None

    # Evicting.

    def by_evicting_in_order(self) -> Preemption | None:
        """Borrowers give way only inside the guarantee, so first come the evictions that get it there."""
        policy = self._policy
        if any(unentitled := policy.entitlement(())):
            return self._reclaiming([])
        own = list(policy.eviction_candidates([policy.usage.queue]))
        found = self._allowed(lambda: chain(self._with_foreign_pods(self._spare(unentitled)), own))
        in_the_way = {each.gang for each in found.evictions} if found else None
        first = policy.to_reach_guarantee(each for each in own if not in_the_way or each.gang in in_the_way)
        return (self._reclaiming(first) if first else None) or found

    def _reclaiming(self, evictions: list[Candidate]) -> Preemption | None:
        entitlement = self._policy.entitlement(evictions)
        return self._allowed(
            lambda: chain(self._with_foreign_pods(self._spare(entitlement)), self._evictable()),
            [_whole(each) for each in evictions],
        )

    def by_evicting_any(self) -> Preemption | None:
        for evictions in self._largest_allowed_sets():
            if not self._has_time:
                break
            if evictions and (found := self.by_shrinking(evictions)):
                return found
        return None

    def _largest_allowed_sets(self) -> Iterator[list[Candidate]]:
        """All its own queue's gangs are in each: even one that is not in the way can free the guarantee."""
        if not self._has_time:
            return
        policy, own, others = self._policy, list[Candidate](), list[Candidate]()
        for each in self._evictable():
            if each.usage and each.usage.queue == policy.usage.queue:
                own.append(each)
            elif len(others) < FEW_GANGS and self._simulation.matters(_whole(each)):
                others.append(each)
        own = sorted(own, key=lambda each: not self._simulation.matters(_whole(each)))[:FEW_GANGS]
        allowed: list[set[int]] = []
        for size in range(len(others) if any(policy.entitlement(own)) else 0, -1, -1):
            for numbers in combinations(range(len(others)), size):
                if not any(each.issuperset(numbers) for each in allowed):
                    self._cluster.cache.spend(2)
                    if not policy.violation(evictions := [*(others[n] for n in numbers), *own]):
                        allowed.append(set(numbers))
                        yield evictions

    def sparing_victims(self, found: Preemption) -> Preemption:
        if not 1 < len(found.evictions) <= 2 * FEW_GANGS:
            return found
        victims = {each.gang for each in found.evictions}
        ranked = (each.gang for each in self._evictable() if each.gang in victims)
        order = {gang: number for number, gang in enumerate(islice(ranked, len(victims)))}
        for victim in sorted(found.evictions, key=lambda each: -order.get(each.gang, 0)):
            self._renew_effort()
            rest = [each for each in found.evictions if each.gang is not victim.gang]
            if rest and not self._policy.violation(rest):
                found = self.by_shrinking(rest) or found
        return found

    def with_one_victim(self, found: Preemption) -> Preemption:
        """Evicting the cheapest first can add up to more lost work than one larger gang would lose."""
        if not 1 < len(evictions := found.evictions) <= 2 * FEW_GANGS:
            return found
        lost, classes = sum(map(self._lost_work, evictions)), set(map(_class_of, evictions))
        largest = max(each.charge for each in evictions)
        cheaper = (
            each
            for each in self._policy.eviction_candidates({e.usage.queue for e in evictions if e.usage})
            if each.charge >= largest and _class_of(each) in classes and self._lost_work(each) < lost
            if within_budgets(self._cluster, each, Counter()) and not self._policy.violation([each])
        )
        self._renew_effort()
        alone = (self.by_shrinking([victim]) for victim in islice(cheaper, LONE_VICTIMS) if self._has_time)
        return next(filter(None, alone), found)

    def _lost_work(self, eviction: Candidate) -> float:
        return lost_work(self._cycle, eviction.gang, eviction.charge) if eviction.gang else 0


def _class_of(eviction: Candidate) -> tuple[object, int]:
    return eviction.usage, eviction.gang.priority if eviction.gang else 0


def _whole(eviction: Candidate) -> Candidate:
    """With its spare workers."""
    members = eviction.gang.assignments.members() if eviction.gang else ()
    return eviction._replace(
        assignments=[each for each in members if each.preemptibility < Preemptibility.LEAVING]
    )
