"""Finds nodes for a gang: tightly packed, and in the smallest rack or block that holds it.

The search is greedy. It tries topology domains from the narrowest level to the widest, and at each level
prefers the smallest domain that leaves the gang room to grow. Inside a domain, workers fill the fullest
feasible nodes first (best fit), which keeps whole nodes free for large pods. Each auxiliary pod then goes
beside one of the workers. If the workers have left no place for one, the order is turned round: auxiliary
pods go first, where they displace the fewest workers. If that fails too, the next domain is tried.

In the NO_PODS and NO_GANGS scenarios the question is which nodes to wait for, so those that are nearest to
being free come first instead.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from admission.model.pods import FIRST_WORKER, Position
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.prefilter import feasible_nodes, might_fit, scope_of
from admission.planner.placement.requests import Request
from admission.planner.placement.transaction import Transaction, trial
from admission.planner.state.feasibility import ANYWHERE, Entry, FeasibilityIndex
from admission.planner.state.nodes import Assignment, Domain, NodeState, Preemptibility, Scenario

SPREAD_OVER = 128  # nodes that are compared for an auxiliary pod that cannot be with its workers

Area = list[Domain]  # Domains to fill in turn. The empty domain is the whole pool.


def place(transaction: Transaction, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """Adds assignments for the whole request to the transaction, or none."""
    if not might_fit(transaction.cluster, request.demand, request.pool, scenario):
        return None
    # Another rack is better than a node on which the gang has failed.
    if request.suspect and (assignments := place(transaction, request.without_suspects(), scenario)):
        return assignments
    search = _Search(transaction, request, scenario)
    for area in search.areas():
        if (assignments := search.place_all(area)) is not None:
            return assignments
    return None


def place_some(transaction: Transaction, request: Request, scenario: Scenario) -> list[Assignment]:
    """Adds as many of the requested workers as there is room for, nearest to the present ones first."""
    search = _Search(transaction, request, scenario)
    if request.workers > 0 and search.index(request.worker).total:
        return search.place_workers(search.around_present_workers())
    return []


def assume(cluster: ClusterState, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """As `place`, and committed. The caller must give the assignments to a gang."""
    with Transaction(cluster) as transaction:
        assignments = place(transaction, request, scenario)
        transaction.commit()
    return assignments


def would_place(cluster: ClusterState, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """As `place`, but nothing changes."""
    with trial(cluster) as transaction:
        return place(transaction, request, scenario)


def _is_empty(state: NodeState) -> bool:
    """Whether all of a pool's node is free. A small pod there could keep a whole-node worker off it."""
    offered = state.node.allocatable.get(state.resource) if state.node else None
    return offered is not None and state.free[Scenario.NOW][state.resource] == offered


class _Search:
    def __init__(self, transaction: Transaction, request: Request, scenario: Scenario) -> None:
        self.transaction, self.request, self.scenario = transaction, request, scenario
        self.cluster = transaction.cluster
        self.nodes, self.pool = self.cluster.cache.nodes, self.cluster.pools.get(request.pool)
        levels = self.pool.spec.topology if self.pool else ()
        self.depth = len(levels)
        # How many labels of a domain the workers must share. No domain is deep enough for an unknown label.
        self.required = 0 if not request.topology else (*levels, request.topology).index(request.topology) + 1

    def index(self, info: PodInfo) -> FeasibilityIndex:
        return feasible_nodes(self.cluster, info.shape, self.request.pool, self.scenario)

    # Which domains to try.

    def areas(self) -> Iterator[Area]:
        request = self.request
        if request.near or not request.workers:
            yield self.around_present_workers() if request.workers else [()]
            return
        for depth in range(self.depth, max(self.required, 1) - 1, -1):
            totals = self.index(request.worker).by_domain.items()
            holding = [(d, n) for d, n in totals if len(d) == depth and n >= request.workers and d[-1]]
            most = request.max_workers  # The smallest that leaves room to grow, or else the largest.
            holding.sort(key=lambda each: (each[1] < most, abs(each[1] - most), each[0]))
            yield from ([domain] for domain, _ in holding)
        if not self.required:
            yield [()]

    def around_present_workers(self) -> Area:
        near = self.request.near or ((),)
        widening = (domain[:depth] for depth in range(self.depth, self.required - 1, -1) for domain in near)
        return [domain for domain in dict.fromkeys(widening) if len(domain) >= self.required]

    # Placing in one area.

    def place_all(self, area: Area) -> list[Assignment] | None:
        start = self.transaction.checkpoint()
        workers = self.place_workers(area)
        if len(workers) == self.request.workers:
            if (auxiliaries := self._place_auxiliaries(area, workers)) is not None:
                return workers + auxiliaries
            self.transaction.rollback(start)
            if (auxiliaries := self._place_auxiliaries(area, None)) is not None:
                workers = self.place_workers(area)
                if len(workers) == self.request.workers:
                    return workers + auxiliaries
        self.transaction.rollback(start)
        return None

    def place_workers(self, area: Area) -> list[Assignment]:
        """As many of them as fit."""
        info, count, assignments = self.request.worker, self.request.workers, list[Assignment]()
        for node, fit in self._candidates(info, area) if count else ():
            assignments += [self._assignment(node, info) for _ in range(min(fit, count - len(assignments)))]
            if len(assignments) == count:
                break
        self.transaction.add(assignments)
        return assignments

    def _place_auxiliaries(self, area: Area, workers: list[Assignment] | None) -> list[Assignment] | None:
        """After these workers, or with None ahead of them."""
        assignments = []
        for position, info in self.request.auxiliaries:
            node = self._least_costly(info, area) if workers is None else self._beside(info, workers, area)
            if node is None:
                return None
            assignments.append(self._assignment(node, info, position))
            self.transaction.add(assignments[-1:])
        return assignments

    def _beside(self, info: PodInfo, workers: list[Assignment], area: Area) -> str | None:
        """One of its own workers' nodes, so that losing a node stops no job that has no worker there.

        Failing that, auxiliary pods are spread. A search that looks ahead only needs to know that there is a
        place, and must evict nobody for a better one: the gang is placed again when it starts.
        """
        request, nodes, for_real = self.request, self.nodes, self.scenario is Scenario.NOW
        scope = scope_of(self.cluster, info.shape, request.pool)
        own_nodes = chain(request.beside, (each.node for each in workers))
        for node in dict.fromkeys(own_nodes) if for_real else ():
            fits = scope in (ANYWHERE, nodes[node].pool) and nodes[node].capacity_for(
                info.shape, self.scenario
            )
            if fits and node not in request.suspect and self._is_open(node, info):
                return node
        names = self._candidates_for_auxiliary(info, area)
        best = next(names, None)
        if best is None or not for_real or scope != ANYWHERE:
            return best
        for node in islice(names, SPREAD_OVER):
            if not nodes[best].auxiliaries or node in request.suspect or _is_empty(nodes[node]):
                break
            if nodes[node].auxiliaries < nodes[best].auxiliaries:
                best = node
        return best

    def _least_costly(self, info: PodInfo, area: Area) -> str | None:
        """The node on which this pod takes the place of the fewest workers."""
        worker, scenario, transaction = self.request.worker, self.scenario, self.transaction

        def cost(node: str) -> int:
            state, checkpoint = self.nodes[node], transaction.checkpoint()
            before = state.capacity_for(worker.shape, scenario)
            transaction.add([self._assignment(node, info)])
            after = 0 if state.repels(worker, scenario) else state.capacity_for(worker.shape, scenario)
            transaction.rollback(checkpoint)
            return before - after

        return min(list(self._candidates_for_auxiliary(info, area)), key=cost, default=None)

    def _assignment(self, node: str, info: PodInfo, position: Position = FIRST_WORKER) -> Assignment:
        # It must count in the scenario in which it was found, or the search would use its node twice.
        preemptibility = Preemptibility(min(self.scenario, Preemptibility.FIRM))
        return Assignment(node, info, preemptibility, position=position)

    # Nodes, best first.

    def _candidates_for_auxiliary(self, info: PodInfo, area: Area) -> Iterator[str]:
        """One that uses the pool's resource trains too, so it belongs in the workers' domain."""
        if self.index(info).pool == ANYWHERE:
            area = [()]
        elif not self.required:
            area = [*area, ()]
        return (node for node, _ in self._candidates(info, area))

    def _candidates(self, info: PodInfo, area: Area) -> Iterator[tuple[str, int]]:
        """Each node, with how many such pods fit on it."""
        index, seen, last_resorts = self.index(info), set[str](), []
        for domain in area:
            for node, fit in self._in_order(index, domain):
                if node not in seen and self._is_open(node, info):
                    seen.add(node)
                    if node in self.request.suspect:
                        last_resorts.append((node, fit))
                    else:
                        yield node, fit
        yield from last_resorts

    def _is_open(self, node: str, info: PodInfo) -> bool:
        return not self.request.bars(node) and not self.nodes[node].repels(info, self.scenario)

    def _in_order(self, index: FeasibilityIndex, domain: Domain) -> Iterable[tuple[str, int]]:
        entries: Iterator[Entry]
        if domain and self.pool and index.pool != ANYWHERE:
            names = self.pool.domains[domain] if index.by_domain[domain] else ()
            entries = filter(None, map(index.entry, names))
        else:
            domain, entries = (), index.fullest_first()
        if self.scenario <= Scenario.NO_GANGS:
            entries = self._nearest_to_free(index, entries, few=bool(domain))
        elif index.pool != ANYWHERE and self.depth:
            entries = iter(sorted(entries, key=lambda entry: self._fewest_racks(index, len(domain), entry)))
        return ((node, fit) for _, node, fit, _ in entries)

    def _nearest_to_free(
        self, index: FeasibilityIndex, entries: Iterator[Entry], few: bool
    ) -> Iterator[Entry]:
        """A few entries are sorted. For many, it is cheaper to walk the pool's ranking and skip the rest."""
        ranking = self.cluster.feasibility.ranking(index.pool)
        ranked = ranking.emptiest_first()
        if few or 8 * len(index) < len(ranking):
            ranked = iter(sorted(filter(None, (ranking.entry(each[1]) for each in entries)), reverse=True))
        return filter(None, (index.entry(node) for _, node, _, _ in ranked))

    def _fewest_racks(self, index: FeasibilityIndex, depth: int, entry: Entry) -> tuple[object, ...]:
        """The subdomains with the most room come first, so that the gang spans few of them."""
        slack, node, _, where = entry
        return [(-index.by_domain[where[: d + 1]], where[d]) for d in range(depth, self.depth)], slack, node
