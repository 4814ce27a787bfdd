"""Finds what to preempt so that a gang fits. Nothing here outlasts the search."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import might_fit
from admission.planner.placement.requests import Request
from admission.planner.placement.search import place
from admission.planner.placement.transaction import Transaction, trial
from admission.planner.preemption.candidates import Candidate, lost_work
from admission.planner.preemption.policy import PreemptionPolicy
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario

RETRIES = 8  # searches after one whose targets the policy forbade
LONE_VICTIMS = 8  # gangs tried alone in place of several


class Preemption(NamedTuple):
    targets: list[Candidate]
    assignments: list[Assignment]  # the preemptor's, once the targets have gone; not yet in the cache


class Simulation:
    """Remove until it fits, then fill back.

    Candidates are removed from the cache in the order given, skipping those that free neither a node that
    the preemptor could use nor quota that it lacks, until the preemptor can be placed. A placement costs far
    more than a removal, so after one fails the next waits until a quarter more has been removed. Then the
    candidates are put back, the last first, and each one that fits beside the preemptor stays. Those that
    do not are the targets.
    """

    def __init__(
        self, cluster: ClusterState, request: Request, usage: QuotaUsage | None = None, charge: int = 0
    ) -> None:
        """With a `usage`, the preemptor's `charge` must also fit below that queue's limit."""
        self._cluster, self._request, self._usage = cluster, request, usage
        self._over_limit = charge - usage.available(Scenario.VACATED) if usage else 0
        self.effort = 0  # assignments considered, over all runs

    def run(self, candidates: Iterable[Candidate]) -> Preemption | None:
        with trial(self._cluster) as transaction:
            removed, assignments = self._remove_until_it_fits(transaction, candidates)
            if assignments is None:
                return None
            return Preemption(self._fill_back(transaction, removed, assignments), assignments)

    def _remove_until_it_fits(
        self, transaction: Transaction, candidates: Iterable[Candidate]
    ) -> tuple[list[Candidate], list[Assignment] | None]:
        request, removed, over_limit, next_try = self._request, list[Candidate](), self._over_limit, 0

        def try_to_place() -> list[Assignment] | None:
            return place(transaction, request, Scenario.VACATED) if over_limit <= 0 else None

        if (assignments := try_to_place()) is not None:
            return removed, assignments
        demand = request.demand
        for candidate in candidates:
            self.effort += len(candidate.assignments)
            frees_quota = candidate.usage is self._usage and over_limit > 0
            if not frees_quota and not any(map(self._is_on_a_useful_node, candidate.assignments)):
                continue
            transaction.remove(candidate.assignments)
            removed.append(candidate)
            over_limit -= self._quota_freed(candidate)
            due = len(removed) >= next_try and over_limit <= 0
            if due and might_fit(self._cluster, demand, request.pool, Scenario.VACATED):
                if (assignments := try_to_place()) is not None:
                    return removed, assignments
                next_try = len(removed) * 5 // 4 + 1
        return removed, try_to_place() if removed else None

    def _fill_back(
        self, transaction: Transaction, removed: list[Candidate], assignments: list[Assignment]
    ) -> list[Candidate]:
        nodes, targets, evicted = self._cluster.cache.nodes, list[Candidate](), set[Gang]()
        over_limit = self._over_limit - sum(map(self._quota_freed, removed))
        ours_on: dict[str, list[Assignment]] = {}
        for assignment in assignments:
            ours_on.setdefault(assignment.node, []).append(assignment)
        for candidate in reversed(removed):
            transaction.add(candidate.assignments)
            quota = self._quota_freed(candidate)
            rivals = (ours for theirs in candidate.assignments for ours in ours_on.get(theirs.node, ()))
            fits = over_limit + quota <= 0 and all(
                nodes[a.node].has_room_for(a, Scenario.VACATED) for a in rivals
            )
            if fits and candidate.gang not in evicted:  # An evicted gang's spare workers go with it.
                over_limit += quota
                continue
            transaction.remove(candidate.assignments)
            targets.append(candidate)
            if candidate.evicts:
                evicted.add(candidate.gang)
        return targets

    def _quota_freed(self, candidate: Candidate) -> int:
        return candidate.charge if candidate.usage is self._usage else 0

    def _is_on_a_useful_node(self, assignment: Assignment) -> bool:
        request, state = self._request, self._cluster.cache.node_state(assignment.node)
        members = (request.worker, *(info for _, info in request.auxiliaries))
        return not request.bars(assignment.node) and any(
            state.capacity_for(info.shape, Scenario.NO_GANGS) for info in members
        )


def find_preemption(simulation: Simulation, policy: PreemptionPolicy, evicting: bool) -> Preemption | None:
    """Simulates with spare workers first, so that gangs are evicted only as far as those do not suffice.

    If the policy forbids one of the targets, the search is repeated without that one. If several gangs
    would be evicted, a few single ones that would lose less work are tried in their place.
    """
    forbidden: set[Assignment] = set()

    def simulate(evictions: Iterable[Candidate]) -> Preemption | None:
        candidates = chain(policy.spare_candidates(evicting), evictions)
        return simulation.run(each for each in candidates if forbidden.isdisjoint(each.assignments))

    for _ in range(RETRIES):
        found = simulate(policy.eviction_candidates() if evicting else ())
        if found is None:
            return None
        if violation := policy.violation(found.targets):
            forbidden.update(violation.assignments)
            continue
        for victim in _cheaper_alone(policy, found.targets):
            if (better := simulate([victim])) and not policy.violation(better.targets):
                return better
        return found
    return None


def _cheaper_alone(policy: PreemptionPolicy, targets: list[Candidate]) -> list[Candidate]:
    """Evicting the cheapest first can add up to more lost work than one larger gang would lose."""
    cycle, evictions = policy.totals.cycle, [each for each in targets if each.evicts]
    if len(evictions) < 2:
        return []
    lost = sum(lost_work(cycle, each.gang, each.charge) for each in evictions)
    largest = max(each.charge for each in evictions)
    classes = {(each.usage, each.gang.priority) for each in evictions}
    return [
        each
        for each in policy.eviction_candidates()
        if each.charge > largest
        and (each.usage, each.gang.priority) in classes
        and lost_work(cycle, each.gang, each.charge) < lost
    ][:LONE_VICTIMS]
