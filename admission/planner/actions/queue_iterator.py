"""One queue's way down its line, in one pass."""

import math
from collections.abc import Iterator
from operator import itemgetter

from admission.planner.actions.allocator import Starter
from admission.planner.faults import working_on
from admission.planner.placement.search import might_fit
from admission.planner.quota.usage import Account
from admission.planner.state.gang import Demand, Gang, Rank
from admission.planner.state.nodes import Horizon
from admission.planner.state.pending import Band, Kind

Order = tuple[int, float, float, Rank]


def _standing(charges: list[tuple[Account, int]]) -> tuple[int, float]:
    """Gangs inside a guarantee come first. A queue below its guarantee may have such gangs further back."""
    if any(account.entitles(charge) for account, charge in charges):
        standing = 0
    else:
        standing = 1 if any(account.firm < account.guaranteed for account, _ in charges) else 2
    return standing, min((account.share(Horizon.SHRUNK) for account, _ in charges), default=0)


class Turn:
    """Each distinct demand is tried once, and most of a long line is ruled out by sums alone."""

    def __init__(self, starter: Starter, queue: str, stop_at: Rank | None = None) -> None:
        self.starter, self.view, self.round, self.queue = starter, starter.view, starter.round, queue
        self.line = self.view.lines[queue]
        self.blocked: set[str] = set()  # pools in which a starved gang is not to be overtaken
        self.holding = False
        self._stop_at = stop_at
        self._failed: set[Demand] = set()
        self._unfit: set[Demand] = set()  # would not start, however long it waited
        self._passed: Rank | None = None
        self._starved_if_before = self._watch_the_clock()
        self._chosen_at: int | None = None  # the move after which the gang was chosen
        self.gang: Gang
        self.accounts: list[Account]

    def _watch_the_clock(self) -> float:
        patience = self.view.queues[self.queue].reserve_after
        if not patience:
            return math.inf
        since, moment = self.line.waiting_since, self.round.now - patience
        if (next_to_starve := since.bisect_right(moment)) < len(since):
            self.round.wake(since[next_to_starve] + patience)
        return moment

    def step(self) -> Order | None:
        """Tries the chosen gang, unless others have moved since, and chooses the next. Returns its order."""
        if self._chosen_at == self.round.moves:
            with working_on(self.gang.key):
                self._take()
        while (rank := self._next()) and not (self._stop_at and rank > self._stop_at):
            self.gang, self._chosen_at = self.line.gangs[rank], self.round.moves
            self.accounts = [a for a in self.view.accounts_for(self.gang) if a.pool not in self.blocked]
            if self.accounts and not self.gang.seats:
                return self._order()
            self._passed = rank
        return None

    def best_order(self) -> Order:
        """No gang of this line comes earlier than this."""
        smallest = ((self.view.account(self.queue, b.pool), k[0].charge) for b, k in self.line.bands.items())
        return *_standing(list(smallest)), -math.inf, (0, 0, ("", self.queue))

    def _order(self) -> Order:
        gang, starter = self.gang, self.starter
        longest_starved = gang.status.queued_at if starter.starved(gang) else math.inf
        return *_standing([(a, starter.charge(gang, a)) for a in self.accounts]), longest_starved, gang.rank

    def _take(self) -> None:
        gang, starter = self.gang, self.starter
        self._passed = gang.rank
        if starter.start(gang, self.accounts):
            return
        # A gang that something of its own ruled out says nothing about others of its shape.
        rivals = gang.worker.repulsions or gang.launcher.repulsions or self.view.ledger.repelling
        pools = (account.pool for account in self.accounts)
        hampered = gang.avoid or gang.no_evictions_until > self.round.now
        if not (hampered or (rivals and any(starter.has_room(gang.demand, pool) for pool in pools))):
            self._failed.add(gang.demand)
        starved = starter.starved(gang)
        if starved or not self.holding:
            self._reserve(gang, starved)

    def _next(self) -> Rank | None:
        """The first gang not yet passed that is starved, could start, or could hold nodes."""
        bands = [(band, kinds) for band, kinds in self.line.bands.items() if band.pool not in self.blocked]
        starved = self._first_starved() if bands else None
        hopes = [hope for band, kinds in bands for hope in self._hopes(band, kinds)]
        for rank, demand, pool, needs_room in sorted(hopes, key=itemgetter(0)):
            if starved and starved < rank:
                break
            if not needs_room or self.starter.has_room(demand, pool):
                return rank
        return starved

    def _first_starved(self) -> Rank | None:
        if self.line.waiting_since[0] <= self._starved_if_before:
            for rank in self.line.gangs.irange(self._passed, inclusive=(False, True)):
                gang = self.line.gangs[rank]
                if gang.status.queued_at <= self._starved_if_before and gang.demand not in self._unfit:
                    return rank
        return None

    def _hopes(self, band: Band, kinds: list[Kind]) -> Iterator[tuple[Rank, Demand, str, bool]]:
        """The first gang of each kind that the sums allow, and whether it also needs room on actual nodes."""
        account = self.view.account(self.queue, band.pool)
        reach = self.starter.rights_in(account, band.priority).reach()
        owed = -1 if self.holding else account.guaranteed - account.firm
        whatever_the_nodes = max(owed, reach.by_evicting)
        most = max(whatever_the_nodes, reach.by_shrinking)
        for kind in kinds:
            if kind.charge > most:
                break
            if kind.demand not in self._failed and (rank := kind.first_after(self._passed)):
                yield rank, kind.demand, band.pool, kind.charge > whatever_the_nodes

    def _reserve(self, gang: Gang, starved: bool) -> None:
        view, starter = self.view, self.starter
        reachable = [
            a for a in self.accounts if (starved or self._is_owed(gang, a)) and self._reachable(gang, a)
        ]
        if starved and not reachable:
            self._unfit.add(gang.demand)
        for account in reachable if starved else ():
            self.blocked.add(account.pool)
            view.blockers[self.queue, account.pool] = gang.key
        affordable = (a for a in reachable if starter.charge(gang, a) <= a.headroom(Horizon.SHRUNK))
        if first := next(affordable, None):
            starter.holds.add(gang, first, starved=starved)
            self.holding = True

    def _is_owed(self, gang: Gang, account: Account) -> bool:
        return bool(account.pool) and account.entitles(self.starter.charge(gang, account))

    def _reachable(self, gang: Gang, account: Account) -> bool:
        """Whether waiting would help: it fits once today's gangs end, beside what others have by right."""
        view, charge = self.view, self.starter.charge(gang, account)
        if charge > account.headroom(Horizon.IDLE) or not might_fit(
            view, gang.demand, account.pool, Horizon.IDLE
        ):
            return False
        if charge > account.guaranteed:
            theirs = self.starter.market(account.pool).by_right - min(account.firm, account.guaranteed)
            if charge > view.pools[account.pool].capacity - theirs:
                return False
        return self.starter.holds.would_fit(gang, account.pool)
