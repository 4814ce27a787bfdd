"""Finds nodes for a gang: tightly packed, and in the smallest rack or block that holds it."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from admission.model.pods import LAUNCHER
from admission.model.shapes import Member, Shape
from admission.planner.state.feasibility import ANYWHERE, Entry, Room
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Domain, Horizon, Seat, Site, Tier
from admission.planner.view import View

SPREAD_OVER = 128  # nodes that are compared for a launcher that cannot be with its workers


@dataclass(frozen=True, slots=True)
class Ask:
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

    def without_suspects(self) -> "Ask":
        return replace(self, avoid={*self.avoid, *self.suspect}, suspect=())


def ask_for(
    view: View, gang: Gang, pool: str, workers: int, *, launcher: bool, held: Container[str] = ()
) -> Ask:
    job = gang.job
    sites = (view.ledger.site(seat.node) for seat in gang.workers()) if gang.admitted else ()
    near = tuple(dict.fromkeys(site.domain for site in sites if site.domain))
    firm = (
        (seat.node for seat in gang.workers() if seat.tier is Tier.FIRM) if launcher and gang.admitted else ()
    )
    return Ask(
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


def room_for(view: View, shape: Shape, pool: str, horizon: Horizon) -> Room:
    return view.rooms.of(shape, _scope(view, shape, pool), horizon)


def might_fit(view: View, demand: Demand, pool: str, horizon: Horizon) -> bool:
    """A quick test that never says no to a gang that fits."""
    return (
        not demand.workers or _room_for_at_least(view, demand.workers, demand.worker, pool, horizon)
    ) and (demand.launcher is None or _room_for_at_least(view, 1, demand.launcher, pool, horizon))


def _room_for_at_least(view: View, count: int, shape: Shape, pool: str, horizon: Horizon) -> bool:
    scope, sites, found = _scope(view, shape, pool), view.ledger.sites, 0
    if horizon <= Horizon.IDLE or scope == ANYWHERE:  # Most nodes will do, so a few can spare us an index.
        for name in islice(view.pools[scope].nodes if scope else sites, 2 * count + 8):
            found += sites[name].capacity_for(shape, horizon)
            if found >= count:
                return True
    return view.rooms.of(shape, scope, horizon).total >= count


def fits(view: View, ask: Ask, horizon: Horizon) -> list[Seat] | None:
    """The seats that `place` would take, without taking them."""
    with view.rooms.tentatively():
        seats = place(view, ask, horizon)
        view.ledger.unsit(seats or ())
    return seats


def place(view: View, ask: Ask, horizon: Horizon) -> list[Seat] | None:
    """Seats all that is asked for, and enters the seats in the ledger; or seats nothing."""
    if not might_fit(view, ask.demand, ask.pool, horizon):
        return None
    if ask.suspect and (seats := place(view, ask.without_suspects(), horizon)):  # if need be, in another rack
        return seats
    search = _Search(view, ask, horizon)
    return next((seats for area in search.areas() if (seats := search.whole_gang(area)) is not None), None)


def place_some(view: View, ask: Ask, horizon: Horizon) -> list[Seat]:
    """Seats as many more workers as there is room for, nearest to the present ones first."""
    search, seats = _Search(view, ask, horizon), list[Seat]()
    if ask.workers > 0 and search.room(ask.worker).total:
        seats = search.seat(ask.worker, ask.workers, search.around())
    return seats


Area = list[Domain]  # Domains to fill in turn. The empty domain is the whole pool.


def _is_whole(site: Site) -> bool:
    """Whether all of a pool's node is free. A launcher there could keep a whole-node worker off it."""
    offered = site.node.allocatable.get(site.resource) if site.node else None
    return offered is not None and site.free[Horizon.NOW][site.resource] == offered


class _Search:
    def __init__(self, view: View, ask: Ask, horizon: Horizon) -> None:
        self.view, self.ask, self.horizon = view, ask, horizon
        self.pool = view.pools.get(ask.pool)
        levels = self.pool.spec.topology if self.pool else ()
        self.depth = len(levels)
        # How many labels of a domain the workers must share. No domain is deep enough for an unknown label.
        self.required = 0 if not ask.topology else (*levels, ask.topology).index(ask.topology) + 1

    def room(self, member: Member) -> Room:
        return room_for(self.view, member.shape, self.ask.pool, self.horizon)

    def around(self) -> Area:
        near = self.ask.near or ((),)
        widening = (domain[:depth] for depth in range(self.depth, self.required - 1, -1) for domain in near)
        return [domain for domain in dict.fromkeys(widening) if len(domain) >= self.required]

    def areas(self) -> Iterator[Area]:
        ask = self.ask
        if ask.near or not ask.workers:
            yield self.around() if ask.workers else [()]
            return
        for depth in range(self.depth, max(self.required, 1) - 1, -1):
            totals = self.room(ask.worker).by_domain.items()
            holding = [(d, n) for d, n in totals if len(d) == depth and n >= ask.workers and d[-1]]
            # The smallest that leaves room to grow, or else the largest.
            holding.sort(key=lambda each: (each[1] < ask.wish, abs(each[1] - ask.wish), each[0]))
            yield from ([domain] for domain, _ in holding)
        if not self.required:
            yield [()]

    def whole_gang(self, area: Area) -> list[Seat] | None:
        ask, ledger = self.ask, self.view.ledger
        workers = self.seat(ask.worker, ask.workers, area)
        if len(workers) < ask.workers:
            ledger.unsit(workers)
            return None
        if ask.launcher is None:
            return workers
        if node := self._launchers_node(ask.launcher, workers, area):
            ledger.sit(launcher := [self._new_seat(node, ask.launcher, LAUNCHER)])
            return workers + launcher
        ledger.unsit(workers)
        return self._launcher_first(ask.launcher, area)

    def _launchers_node(self, launcher: Member, workers: list[Seat], area: Area) -> str | None:
        """One of its own workers' nodes, so that losing a node stops no job that has no worker there.

        Failing that, launchers are spread. A search that looks ahead only needs to know that there is a
        place, and must evict nobody for a better one: the gang is placed again when it starts.
        """
        ask, sites, for_real = self.ask, self.view.ledger.sites, self.horizon is Horizon.NOW
        scope = _scope(self.view, launcher.shape, ask.pool)
        for node in dict.fromkeys(chain(ask.beside, (seat.node for seat in workers))) if for_real else ():
            site = sites[node]
            fits = scope in (ANYWHERE, site.pool) and site.capacity_for(launcher.shape, self.horizon)
            if fits and node not in ask.suspect and self._is_open(node, launcher):
                return node
        nodes = (node for node, _ in self._candidates(launcher, self._launchers_area(launcher, area)))
        best = next(nodes, None)
        if best is None or not for_real or scope != ANYWHERE:
            return best
        for node in islice(nodes, SPREAD_OVER):
            if not sites[best].launchers or node in ask.suspect or _is_whole(sites[node]):
                break
            if sites[node].launchers < sites[best].launchers:
                best = node
        return best

    def _launchers_area(self, launcher: Member, area: Area) -> Area:
        """A launcher that uses the pool's resource trains too, so it goes with the workers."""
        if self.room(launcher).pool == ANYWHERE:
            return [()]
        return area if self.required else [*area, ()]

    def _launcher_first(self, launcher: Member, area: Area) -> list[Seat] | None:
        """The workers took all the places that suit the launcher: put it where it costs them least."""
        ask, ledger = self.ask, self.view.ledger

        def cost(node: str) -> int:
            site, seat = ledger.sites[node], self._new_seat(node, launcher, LAUNCHER)
            before = site.capacity_for(ask.worker.shape, self.horizon)
            ledger.sit([seat])
            after = (
                0
                if site.repels(ask.worker, self.horizon)
                else site.capacity_for(ask.worker.shape, self.horizon)
            )
            ledger.unsit([seat])
            return before - after

        places = [node for node, _ in self._candidates(launcher, self._launchers_area(launcher, area))]
        if not places:
            return None
        seats = [self._new_seat(min(places, key=cost), launcher, LAUNCHER)]
        ledger.sit(seats)
        seats = self.seat(ask.worker, ask.workers, area) + seats
        if len(seats) > ask.workers:
            return seats
        ledger.unsit(seats)
        return None

    def seat(self, member: Member, count: int, area: Area, slot: int = 0) -> list[Seat]:
        seats: list[Seat] = []
        for node, fit in self._candidates(member, area) if count else ():
            seats += [self._new_seat(node, member, slot) for _ in range(min(fit, count - len(seats)))]
            if len(seats) == count:
                break
        self.view.ledger.sit(seats)
        return seats

    def _new_seat(self, node: str, member: Member, slot: int) -> Seat:
        # A seat must count at the horizon at which it was found, or the next one would not see it.
        return Seat(node, member, Tier(min(self.horizon, Tier.FIRM)), slot=slot)

    def _candidates(self, member: Member, area: Area) -> Iterator[tuple[str, int]]:
        room, seen, last_resorts = self.room(member), set[str](), []
        for domain in area:
            for node, fit in self._in_order(room, domain):
                if node not in seen and self._is_open(node, member):
                    seen.add(node)
                    if node in self.ask.suspect:
                        last_resorts.append((node, fit))
                    else:
                        yield node, fit
        yield from last_resorts

    def _is_open(self, node: str, member: Member) -> bool:
        barred = node in self.ask.held or node in self.ask.avoid
        return not barred and not self.view.ledger.sites[node].repels(member, self.horizon)

    def _in_order(self, room: Room, domain: Domain) -> Iterable[tuple[str, int]]:
        entries: Iterator[Entry]
        if domain and self.pool and room.pool != ANYWHERE:
            entries = filter(
                None, map(room.entry, self.pool.domains[domain] if room.by_domain[domain] else ())
            )
        else:
            domain, entries = (), room.fullest_first()
        if self.horizon <= Horizon.IDLE:  # Looking ahead, the nodes nearest to being free come first.
            ranking = self.view.rooms.ranking(room.pool)
            ranked = ranking.emptiest_first()
            if domain or 8 * len(room) < len(ranking):
                ranked = iter(
                    sorted(filter(None, (ranking.entry(each[1]) for each in entries)), reverse=True)
                )
            entries = filter(None, (room.entry(node) for _, node, _, _ in ranked))
        elif room.pool != ANYWHERE and self.depth:
            entries = iter(sorted(entries, key=lambda entry: self._fewest_racks(room, len(domain), entry)))
        return ((node, fit) for _, node, fit, _ in entries)

    def _fewest_racks(self, room: Room, depth: int, entry: Entry) -> tuple[object, ...]:
        slack, node, _, where = entry
        return [(-room.by_domain[where[: d + 1]], where[d]) for d in range(depth, self.depth)], slack, node
