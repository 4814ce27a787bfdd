"""Finds nodes for a gang: tightly packed, and in the smallest rack or block that holds it."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from admission.model.pods import LAUNCHER
from admission.model.shapes import Member, Shape
from admission.planner.state.feasibility import ANYWHERE, Entry, FeasibilityIndex
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Assignment, Domain, NodeState, Preemptibility, Scenario
from admission.planner.view import View

SPREAD_OVER = 128  # nodes that are compared for a launcher that cannot be with its workers


@dataclass(frozen=True, slots=True)
class Request:
    """A request for seats: a whole gang, or more members for one that already has some."""

    pool: str
    worker: Member
    workers: int
    launcher: Member | None = None
    topology: str | None = None  # a label on whose value all workers must agree
    wish: int = 0  # how many workers it may grow to
    near: tuple[Domain, ...] = ()  # where its present workers are
    avoid: Collection[str] = ()
    held: Container[str] = ()  # nodes that are kept for somebody else
    suspect: Collection[str] = ()  # nodes to use only if no other will do
    beside: tuple[str, ...] = ()  # the nodes of the present workers that it will keep

    @property
    def demand(self) -> Demand:
        return Demand(self.worker.shape, self.workers, self.launcher and self.launcher.shape, self.topology)

    def without_suspects(self) -> "Request":
        return replace(self, avoid={*self.avoid, *self.suspect}, suspect=())


def request_for(
    view: View, gang: Gang, pool: str, workers: int, *, launcher: bool, held: Container[str] = ()
) -> Request:
    job = gang.job
    nodes = (view.cache.node_state(assignment.node) for assignment in gang.workers()) if gang.admitted else ()
    near = tuple(dict.fromkeys(node_state.domain for node_state in nodes if node_state.domain))
    firm = (
        (assignment.node for assignment in gang.workers() if assignment.preemptibility is Preemptibility.FIRM)
        if launcher and gang.admitted
        else ()
    )
    return Request(
        pool,
        gang.worker,
        workers,
        gang.launcher if launcher else None,
        job.required_topology,
        wish=job.max_workers,
        near=near,
        avoid=gang.avoid,
        held=held,
        suspect=gang.failures,
        beside=tuple(firm),
    )


def _scope(view: View, shape: Shape, pool: str) -> str:
    """A pod that uses the pool's resource stays in the pool. Any other may go anywhere."""
    return pool if shape.amount(view.pools.resource(pool)) else ANYWHERE


def feasible_nodes(view: View, shape: Shape, pool: str, scenario: Scenario) -> FeasibilityIndex:
    return view.feasibility.of(shape, _scope(view, shape, pool), scenario)


def might_fit(view: View, demand: Demand, pool: str, scenario: Scenario) -> bool:
    """A quick test that never says no to a gang that fits."""
    return (
        not demand.workers or _room_for_at_least(view, demand.workers, demand.worker, pool, scenario)
    ) and (demand.launcher is None or _room_for_at_least(view, 1, demand.launcher, pool, scenario))


def _room_for_at_least(view: View, count: int, shape: Shape, pool: str, scenario: Scenario) -> bool:
    scope, nodes, found = _scope(view, shape, pool), view.cache.nodes, 0
    if scenario <= Scenario.IDLE or scope == ANYWHERE:  # Most nodes will do, so a few can spare us an index.
        for name in islice(view.pools[scope].nodes if scope else nodes, 2 * count + 8):
            found += nodes[name].capacity_for(shape, scenario)
            if found >= count:
                return True
    return view.feasibility.of(shape, scope, scenario).total >= count


def fits(view: View, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """The seats that `place` would take, without taking them."""
    with view.feasibility.tentatively():
        assignments = place(view, request, scenario)
        view.cache.remove(assignments or ())
    return assignments


def place(view: View, request: Request, scenario: Scenario) -> list[Assignment] | None:
    """Seats all that is asked for, and enters the seats in the ledger; or seats nothing."""
    if not might_fit(view, request.demand, request.pool, scenario):
        return None
    if request.suspect and (
        assignments := place(view, request.without_suspects(), scenario)
    ):  # if need be, in another rack
        return assignments
    search = _Search(view, request, scenario)
    return next(
        (assignments for area in search.areas() if (assignments := search.whole_gang(area)) is not None), None
    )


def place_some(view: View, request: Request, scenario: Scenario) -> list[Assignment]:
    """Seats as many more workers as there is room for, nearest to the present ones first."""
    search, assignments = _Search(view, request, scenario), list[Assignment]()
    if request.workers > 0 and search.index(request.worker).total:
        assignments = search.assignment(request.worker, request.workers, search.around())
    return assignments


Area = list[Domain]  # Domains to fill in turn. The empty domain is the whole pool.


def _is_whole(node_state: NodeState) -> bool:
    """Whether all of a pool's node is free. A launcher there could keep a whole-node worker off it."""
    offered = node_state.node.allocatable.get(node_state.resource) if node_state.node else None
    return offered is not None and node_state.free[Scenario.NOW][node_state.resource] == offered


class _Search:
    def __init__(self, view: View, request: Request, scenario: Scenario) -> None:
        self.view, self.request, self.scenario = view, request, scenario
        self.pool = view.pools.get(request.pool)
        levels = self.pool.spec.topology if self.pool else ()
        self.depth = len(levels)
        # How many labels of a domain the workers must share. No domain is deep enough for an unknown label.
        self.required = 0 if not request.topology else (*levels, request.topology).index(request.topology) + 1

    def index(self, member: Member) -> FeasibilityIndex:
        return feasible_nodes(self.view, member.shape, self.request.pool, self.scenario)

    def around(self) -> Area:
        near = self.request.near or ((),)
        widening = (domain[:depth] for depth in range(self.depth, self.required - 1, -1) for domain in near)
        return [domain for domain in dict.fromkeys(widening) if len(domain) >= self.required]

    def areas(self) -> Iterator[Area]:
        request = self.request
        if request.near or not request.workers:
            yield self.around() if request.workers else [()]
            return
        for depth in range(self.depth, max(self.required, 1) - 1, -1):
            totals = self.index(request.worker).by_domain.items()
            holding = [(d, n) for d, n in totals if len(d) == depth and n >= request.workers and d[-1]]
            # The smallest that leaves room to grow, or else the largest.
            holding.sort(key=lambda each: (each[1] < request.wish, abs(each[1] - request.wish), each[0]))
            yield from ([domain] for domain, _ in holding)
        if not self.required:
            yield [()]

    def whole_gang(self, area: Area) -> list[Assignment] | None:
        request, cache = self.request, self.view.cache
        workers = self.assignment(request.worker, request.workers, area)
        if len(workers) < request.workers:
            cache.remove(workers)
            return None
        if request.launcher is None:
            return workers
        if node := self._launchers_node(request.launcher, workers, area):
            cache.add(launcher := [self._new_assignment(node, request.launcher, LAUNCHER)])
            return workers + launcher
        cache.remove(workers)
        return self._launcher_first(request.launcher, area)

    def _launchers_node(self, launcher: Member, workers: list[Assignment], area: Area) -> str | None:
        """One of its own workers' nodes, so that losing a node stops no job that has no worker there.

        Failing that, launchers are spread. A search that looks ahead only needs to know that there is a
        place, and must evict nobody for a better one: the gang is placed again when it starts.
        """
        request, nodes, for_real = self.request, self.view.cache.nodes, self.scenario is Scenario.NOW
        scope = _scope(self.view, launcher.shape, request.pool)
        for node in (
            dict.fromkeys(chain(request.beside, (assignment.node for assignment in workers)))
            if for_real
            else ()
        ):
            node_state = nodes[node]
            fits = scope in (ANYWHERE, node_state.pool) and node_state.capacity_for(
                launcher.shape, self.scenario
            )
            if fits and node not in request.suspect and self._is_open(node, launcher):
                return node
        names = (node for node, _ in self._candidates(launcher, self._launchers_area(launcher, area)))
        best = next(names, None)
        if best is None or not for_real or scope != ANYWHERE:
            return best
        for node in islice(names, SPREAD_OVER):
            if not nodes[best].launchers or node in request.suspect or _is_whole(nodes[node]):
                break
            if nodes[node].launchers < nodes[best].launchers:
                best = node
        return best

    def _launchers_area(self, launcher: Member, area: Area) -> Area:
        """A launcher that uses the pool's resource trains too, so it goes with the workers."""
        if self.index(launcher).pool == ANYWHERE:
            return [()]
        return area if self.required else [*area, ()]

    def _launcher_first(self, launcher: Member, area: Area) -> list[Assignment] | None:
        """The workers took all the places that suit the launcher: put it where it costs them least."""
        request, cache = self.request, self.view.cache

        def cost(node: str) -> int:
            node_state, assignment = cache.nodes[node], self._new_assignment(node, launcher, LAUNCHER)
            before = node_state.capacity_for(request.worker.shape, self.scenario)
            cache.add([assignment])
            after = (
                0
                if node_state.repels(request.worker, self.scenario)
                else node_state.capacity_for(request.worker.shape, self.scenario)
            )
            cache.remove([assignment])
            return before - after

        places = [node for node, _ in self._candidates(launcher, self._launchers_area(launcher, area))]
        if not places:
            return None
        assignments = [self._new_assignment(min(places, key=cost), launcher, LAUNCHER)]
        cache.add(assignments)
        assignments = self.assignment(request.worker, request.workers, area) + assignments
        if len(assignments) > request.workers:
            return assignments
        cache.remove(assignments)
        return None

    def assignment(self, member: Member, count: int, area: Area, slot: int = 0) -> list[Assignment]:
        assignments: list[Assignment] = []
        for node, fit in self._candidates(member, area) if count else ():
            assignments += [
                self._new_assignment(node, member, slot) for _ in range(min(fit, count - len(assignments)))
            ]
            if len(assignments) == count:
                break
        self.view.cache.add(assignments)
        return assignments

    def _new_assignment(self, node: str, member: Member, slot: int) -> Assignment:
        # A seat must count at the horizon at which it was found, or the next one would not see it.
        return Assignment(node, member, Preemptibility(min(self.scenario, Preemptibility.FIRM)), slot=slot)

    def _candidates(self, member: Member, area: Area) -> Iterator[tuple[str, int]]:
        index, seen, last_resorts = self.index(member), set[str](), []
        for domain in area:
            for node, fit in self._in_order(index, domain):
                if node not in seen and self._is_open(node, member):
                    seen.add(node)
                    if node in self.request.suspect:
                        last_resorts.append((node, fit))
                    else:
                        yield node, fit
        yield from last_resorts

    def _is_open(self, node: str, member: Member) -> bool:
        barred = node in self.request.held or node in self.request.avoid
        return not barred and not self.view.cache.nodes[node].repels(member, self.scenario)

    def _in_order(self, index: FeasibilityIndex, domain: Domain) -> Iterable[tuple[str, int]]:
        entries: Iterator[Entry]
        if domain and self.pool and index.pool != ANYWHERE:
            entries = filter(
                None, map(index.entry, self.pool.domains[domain] if index.by_domain[domain] else ())
            )
        else:
            domain, entries = (), index.fullest_first()
        if self.scenario <= Scenario.IDLE:  # Looking ahead, the nodes nearest to being free come first.
            ranking = self.view.feasibility.ranking(index.pool)
            ranked = ranking.emptiest_first()
            if domain or 8 * len(index) < len(ranking):
                ranked = iter(
                    sorted(filter(None, (ranking.entry(each[1]) for each in entries)), reverse=True)
                )
            entries = filter(None, (index.entry(node) for _, node, _, _ in ranked))
        elif index.pool != ANYWHERE and self.depth:
            entries = iter(sorted(entries, key=lambda entry: self._fewest_racks(index, len(domain), entry)))
        return ((node, fit) for _, node, fit, _ in entries)

    def _fewest_racks(self, index: FeasibilityIndex, depth: int, entry: Entry) -> tuple[object, ...]:
        slack, node, _, where = entry
        return [(-index.by_domain[where[: d + 1]], where[d]) for d in range(depth, self.depth)], slack, node
