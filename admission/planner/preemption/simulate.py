"""Tries a request on the cluster without some of its pods. Nothing here outlasts the search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import add, sub
from typing import NamedTuple

from admission.model.rules import NO_RULES
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.fit import all_fit
from admission.planner.placement.pod_rules import bears_on, breaking_rules
from admission.planner.placement.prefilter import feasible_nodes, might_fit, workers_fit_outside
from admission.planner.placement.requests import Request
from admission.planner.placement.search import place
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.candidates import Candidate
from admission.planner.quota.accounts import Account
from admission.planner.standing import is_repelled
from admission.planner.state.gang import Gang
from admission.planner.state.node_table import Mask
from admission.planner.state.nodes import Assignment, Preemptibility, Scenario

MOST_RECONSIDERED = 12  # targets, each of which costs another placement
SMALL_CLUSTER = 64  # nodes

Lack = tuple[float, ...]  # of the pool's resource, and then of quota below each limit that is exceeded


class Preemption(NamedTuple):
    targets: list[Candidate]
    assignments: list[Assignment]  # the preemptor's, once the targets have gone; not yet in the cache

    @property
    def evictions(self) -> list[Candidate]:
        return [each for each in self.targets if each.evicts]


class Simulation:
    """Remove until it fits, then fill back.

    Candidates are removed from the cache in the order given, skipping those that cannot matter, until the
    preemptor can be placed. A placement costs far more than a removal, so after one fails the next waits
    until a quarter more has been removed. Then the candidates are put back, the last first, and each one
    that fits beside the preemptor stays. If few are left, each is also tried with the preemptor placed anew.
    Those that cannot stay are the targets.
    """

    def __init__(self, cluster: ClusterState, request: Request, excess: Mapping[Account, float] = {}) -> None:
        """`excess` says which limits the preemptor would exceed, and by how much."""
        self.cluster, self.request, self._exceeded = cluster, request, tuple(excess)
        self._infos, self._demand = [info for info, _ in request.pods], request.demand
        self.lacks_resource_quota = request.shortage(cluster, Scenario.VACATED) is not None
        self._has_rules = any(
            info.rules is not NO_RULES or is_repelled(cluster, info) for info in self._infos
        )
        resource = self._resource = cluster.pools.resource(request.pool)
        free = cluster.feasibility.free(resource, request.pool, Scenario.VACATED) if resource else 0
        cluster.cache.spend(30)
        self._lacking: Lack = (self._demand.charge(resource) - free, *excess.values())

    @cached_property
    def useful_nodes(self) -> Mask:
        cluster, request = self.cluster, self.request
        useful, closed = cluster.table.mask(0), request.closed_nodes(cluster)
        for info in self._infos:
            ceiling = Scenario.NO_PODS if cluster.foreign.any_below(info.priority) else Scenario.NO_GANGS
            useful[feasible_nodes(cluster, info.shape, request.pool, ceiling).rows] = True
        return useful if closed is None else useful & ~closed

    @cached_property
    def held_nodes(self) -> set[str]:
        return self.cluster.scaling.held_nodes()

    @cached_property
    def queues_in_the_way(self) -> set[str] | None:
        """No other queue has a candidate that matters. None unless that is quick to find out."""
        return self._queues_on(self.useful_nodes, Preemptibility.FIXED)

    @cached_property
    def queues_with_spare_in_the_way(self) -> set[str] | None:
        """The same for spare workers, most of which may be on reserved nodes."""
        free = partial(self.cluster.table.free, "pods")
        has_spare = free(Scenario.AT_MINIMUM) > free(Scenario.VACATED)
        return self._queues_on(self.useful_nodes & has_spare, Preemptibility.SPARE)

    def _queues_on(self, nodes: Mask, least: Preemptibility) -> set[str] | None:
        cluster, rows = self.cluster, nodes.nonzero()[0]
        too_many = 4 * len(rows) > len(cluster.cache.nodes) - SMALL_CLUSTER
        if self.lacks_resource_quota or self._has_rules or self._exceeded or too_many:
            return None
        cluster.cache.spend(len(rows) // 2)
        states = (cluster.cache.nodes[cluster.table.names[row]] for row in rows.tolist())
        gangs = {each.gang for node in states for each in node.assignments if each.preemptibility >= least}
        return {cluster.gangs[key].job.queue for key in gangs if key}

    def matters(self, candidate: Candidate) -> bool:
        """Whether it is on a node that the preemptor could use, or is in its way by a quota or a rule."""
        useful, rows, first = self.useful_nodes, self.cluster.table.rows, self._infos[0]
        return any(self._quota_freed(candidate)) or any(
            (each.node in rows and useful[rows[each.node]])
            or (self.lacks_resource_quota and each.info.namespace == first.namespace)
            or (self._has_rules and any(bears_on(self.cluster, info, each.info) for info in self._infos))
            for each in candidate.assignments
        )

    def fits_without(self, candidates: Sequence[Candidate]) -> bool:
        with Transaction(self.cluster) as transaction:
            return self._place(transaction, self._remove(transaction, candidates)) is not None

    def might_fit_without(self, candidates: Sequence[Candidate], scenario: Scenario, more: float) -> bool:
        """A prefilter. At most `more` of the pool's resource can be had besides."""
        if self._lacking[0] - sum(map(self._amount, candidates)) > more:
            return False
        with Transaction(self.cluster) as transaction:
            self._remove(transaction, candidates)
            self.cluster.cache.spend(16)
            return self._might_fit(scenario)

    def _might_fit(self, scenario: Scenario) -> bool:
        cluster, demand, pool = self.cluster, self._demand, self.request.pool
        return might_fit(cluster, demand, pool, scenario) and workers_fit_outside(
            cluster, demand, pool, scenario, self.request.closed_nodes(cluster)
        )

    def run(self, candidates: Iterable[Candidate], evicted: Sequence[Candidate] = ()) -> Preemption | None:
        """Those in `evicted` are targets in any case."""
        with Transaction(self.cluster) as transaction:
            lacking = self._remove(transaction, evicted)
            removed, assignments = self._remove_until_it_fits(transaction, candidates, lacking)
            if assignments is None:
                return None
            targets = self._fill_back(transaction, removed, assignments, lacking)
            if len(targets) + len(evicted) > 1 and len(targets) <= MOST_RECONSIDERED:
                targets, assignments = self._reconsider(transaction, targets, assignments, lacking)
            if foreign := [each for target in targets if not target.gang for each in target.assignments]:
                assignments = self._displacing(transaction, foreign, assignments)
            return None if assignments is None else Preemption([*evicted, *targets], assignments)

    def _displacing(
        self, transaction: Transaction, foreign: list[Assignment], found: list[Assignment]
    ) -> list[Assignment] | None:
        """These pods stay until the gang's are pinned, so it is not placed again when it starts.

        The scheduler preempts only on a pod's own node, and by its priority.
        """
        transaction.remove(found)
        final = place(transaction, replace(self.request, final=True), Scenario.VACATED)
        transaction.add(foreign)
        if final and all_fit(self.cluster, final, Scenario.VACATED):
            return final
        transaction.remove(final or ())
        transaction.add(found)
        return found if all_fit(self.cluster, found, Scenario.VACATED) else None

    def _remove(self, transaction: Transaction, candidates: Sequence[Candidate]) -> Lack:
        transaction.remove(each for candidate in candidates for each in candidate.assignments)
        return self._still_lacking(candidates, self._lacking)

    def _still_lacking(self, freed: Sequence[Candidate], lacking: Lack) -> Lack:
        for each in freed:
            lacking = (lacking[0] - self._amount(each), *map(sub, lacking[1:], self._quota_freed(each)))
        return lacking

    def _place(self, transaction: Transaction, lacking: Lack) -> list[Assignment] | None:
        if max(lacking) > 0:
            return None
        self.cluster.cache.spend(20)
        return (
            place(transaction, self.request, Scenario.VACATED) if self._might_fit(Scenario.VACATED) else None
        )

    def _remove_until_it_fits(
        self, transaction: Transaction, candidates: Iterable[Candidate], lacking: Lack
    ) -> tuple[list[Candidate], list[Assignment] | None]:
        removed, tried_at = list[Candidate](), 0
        if (assignments := self._place(transaction, lacking)) is not None:
            return removed, assignments
        for candidate in candidates:
            self.cluster.cache.spend(2)
            if not self.matters(candidate):
                continue
            transaction.remove(candidate.assignments)
            removed.append(candidate)
            lacking = self._still_lacking([candidate], lacking)
            if len(removed) > tried_at * 5 // 4 and max(lacking) <= 0:
                if (assignments := self._place(transaction, lacking)) is not None:
                    return removed, assignments
                tried_at = len(removed)
        return removed, self._place(transaction, lacking) if len(removed) > tried_at else None

    def _fill_back(
        self,
        transaction: Transaction,
        removed: list[Candidate],
        assignments: list[Assignment],
        lacking: Lack,
    ) -> list[Candidate]:
        nodes, targets, evicted = self.cluster.cache.nodes, list[Candidate](), set[Gang | None]()
        excess = self._still_lacking(removed, lacking)[1:] if self._exceeded else ()
        ours_on: dict[str, list[Assignment]] = {}
        for assignment in assignments:
            ours_on.setdefault(assignment.node, []).append(assignment)
        for candidate in reversed(removed):
            with_it = tuple(map(add, excess, self._quota_freed(candidate)))
            # Spare workers go with their gang.
            may_stay = max(with_it, default=0) <= 0 and candidate.gang not in evicted
            if may_stay and not any(self._is_crowded_out(e, ours_on) for e in candidate.assignments):
                transaction.add(candidate.assignments)
                rivals = (ours for theirs in candidate.assignments for ours in ours_on.get(theirs.node, ()))
                has_room = all(
                    nodes[a.node].has_room_for(a, Scenario.VACATED, displacing=False) for a in rivals
                )
                if has_room and self._is_allowed_beside(candidate, assignments):
                    excess = with_it
                    continue
                transaction.remove(candidate.assignments)
            targets.append(candidate)
            if candidate.evicts:
                evicted.add(candidate.gang)
        return targets

    def _is_crowded_out(self, theirs: Assignment, ours_on: Mapping[str, list[Assignment]]) -> bool:
        """By the pool's resource alone. That settles most, and is cheaper than putting them back to see."""
        if theirs.node not in ours_on or theirs.preemptibility is Preemptibility.LEAVING:
            return False
        resource, free = self._resource, self.cluster.cache.nodes[theirs.node].free[Scenario.VACATED]
        too_little = free.get(resource, 0) < theirs.info.shape.amount(resource)
        return too_little and any(each.info.shape.amount(resource) for each in ours_on[theirs.node])

    def _is_allowed_beside(self, candidate: Candidate, assignments: list[Assignment]) -> bool:
        cluster = self.cluster
        if self.lacks_resource_quota and cluster.cache.resource_quotas.is_exceeded(
            self._infos, Scenario.VACATED
        ):
            return False
        theirs = (each.info for each in candidate.assignments) if self._has_rules else ()
        if any(bears_on(cluster, info, other) for other in theirs for info in self._infos):
            return not any(breaking_rules(cluster, assignments, Scenario.VACATED, displacing=False))
        return True

    def _reconsider(
        self,
        transaction: Transaction,
        targets: list[Candidate],
        assignments: list[Assignment],
        lacking: Lack,
    ) -> tuple[list[Candidate], list[Assignment]]:
        """Whole gangs are left to the caller, which also knows what else could be shrunk in their place."""
        evicted = {each.gang for each in targets if each.evicts}
        for target in [each for each in targets if each.gang not in evicted]:
            rest, checkpoint = [each for each in targets if each is not target], transaction.checkpoint()
            short = self._still_lacking(rest, lacking)
            if max(short) <= 0:
                transaction.remove(assignments)
                transaction.add(target.assignments)
                if (others := self._place(transaction, short)) is None:
                    transaction.rollback(checkpoint)
                else:
                    targets, assignments = rest, others
        return targets, assignments

    def _amount(self, candidate: Candidate) -> int:
        return sum(each.info.shape.amount(self._resource) for each in candidate.assignments)

    def _quota_freed(self, candidate: Candidate) -> Sequence[int]:
        """Below each of the limits that are exceeded."""
        if not (self._exceeded and candidate.usage and candidate.gang):
            return (0,) * len(self._exceeded)
        amount = max(candidate.charge, self._amount(candidate)) if candidate.evicts else candidate.charge
        theirs = candidate.usage.limits(candidate.gang.job.user)
        return [amount * (each in theirs) for each in self._exceeded]
