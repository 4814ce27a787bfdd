"""Starts one waiting gang by the least disruptive means that works."""

from collections.abc import Callable, Hashable

from admission.planner.actions.reservations import Holds
from admission.planner.cycle import Round
from admission.planner.placement.search import Ask, ask_for, might_fit, place, room_for
from admission.planner.preemption.candidates import Market, Rights
from admission.planner.preemption.simulate import Trial, find_room, strike
from admission.planner.quota.usage import Account
from admission.planner.state.assignments import make_spare_for, set_tiers
from admission.planner.state.gang import Demand, Gang
from admission.planner.state.nodes import Horizon


class Starter:
    def __init__(self, round: Round) -> None:
        self.round, self.view = round, round.view
        self.holds = Holds(self.view)
        self._markets: dict[str, Market] = {}
        self._has_room: dict[tuple[Demand, str], bool] = {}

    def starved(self, gang: Gang) -> bool:
        patience = self.view.policy(gang).reserve_after
        return not patience or self.round.now >= gang.status.queued_at + patience

    def charge(self, gang: Gang, account: Account) -> int:
        return gang.demand.charge(self.view.pools.resource(account.pool))

    def market(self, pool: str) -> Market:
        market = self._markets.get(pool)
        if market is None or market.as_of != self.round.moves:
            market = self._markets[pool] = Market(self.round, pool)
        return market

    def rights(self, gang: Gang, account: Account, charge: int) -> Rights:
        return self.rights_in(account, gang.priority, charge, self.starved(gang))

    def rights_in(self, account: Account, priority: int, charge: int = 0, starved: bool = False) -> Rights:
        policy = self.view.policy_of(account.queue)
        market = self.market(account.pool)
        return Rights(market, account, charge, priority, starved, policy.preempts, not policy.local_queue)

    def has_room(self, demand: Demand, pool: str) -> bool:
        """Whether, when first asked in this pass, it might have fitted with no gang evicted."""
        if (demand, pool) not in self._has_room:
            horizon = Horizon.IDLE if self._is_choosy(demand, pool) else Horizon.SHRUNK
            self._has_room[demand, pool] = might_fit(self.view, demand, pool, horizon)
        return self._has_room[demand, pool]

    def _is_choosy(self, demand: Demand, pool: str) -> bool:
        """Whether its workers suit only some of the pool's nodes."""
        view = self.view
        if not (pool and demand.workers and view.pools[pool].may_suit_in_part(demand.worker)):
            return False
        return len(room_for(view, demand.worker, pool, Horizon.EMPTY)) < len(view.pools[pool].nodes)

    def start(self, gang: Gang, accounts: list[Account]) -> bool:
        """Admits the gang, or holds seats for it while others leave them."""
        means: tuple[Callable[[Gang, Account], bool], ...] = (
            self._on_trusted_nodes,
            self.on_free_nodes,
            self._by_shrinking,
            self._by_shrinking_elsewhere,
            self._by_evicting,
        )
        return any(attempt(gang, account) for attempt in means for account in accounts)

    def _on_trusted_nodes(self, gang: Gang, account: Account) -> bool:
        """Its queue's next pool comes before a node on which it has failed."""
        return bool(gang.failures) and self.on_free_nodes(gang, account, wary=True)

    def on_free_nodes(self, gang: Gang, account: Account, wary: bool = False) -> bool:
        charge = self.charge(gang, account)
        if charge > account.headroom(Horizon.NOW) or charge > self.market(account.pool).free:
            return False
        if not might_fit(self.view, gang.demand, account.pool, Horizon.NOW):
            return False
        ask = self._ask(gang, account, charge)
        seats = place(self.view, ask.without_suspects() if wary else ask, Horizon.NOW)
        if seats is not None and (gang.busy or gang.stopping or gang.key in self.round.changes):
            self.round.claim(gang, account.pool, seats)
        elif seats is not None:
            self.round.admit(gang, account.pool, seats)
        return seats is not None

    def _ask(self, gang: Gang, account: Account, charge: int) -> Ask:
        held = self.holds.against(borrower=bool(charge) and not account.entitles(charge))
        return ask_for(self.view, gang, account.pool, gang.demand.workers, launcher=True, held=held)

    def _by_shrinking(self, gang: Gang, account: Account) -> bool:
        return self._make_room(gang, account, evicting=False)

    def _by_shrinking_elsewhere(self, gang: Gang, account: Account) -> bool:
        """A gang that suits only some nodes may need those on which an elastic job has its minimum."""
        view, demand, pool, charge = self.view, gang.demand, account.pool, self.charge(gang, account)
        if not (self.market(pool).spare and self._is_choosy(demand, pool) and self.has_room(demand, pool)):
            return False
        search = (account.queue, pool, demand, gang.priority, self.starved(gang), "elsewhere")
        if charge > self.rights(gang, account, charge).reach().by_shrinking or not self._is_due(search):
            return False
        donors = [each for each in view.elastic.values() if each.pool == pool and each.seated > each.minimum]
        changed = [donor for donor in donors if make_spare_for(demand.worker, donor, view.ledger)]
        found = bool(changed) and self._make_room(gang, account, evicting=False, way="on other nodes")
        for donor in changed:
            set_tiers(donor, view.ledger)
        if not found:
            view.dead_ends.add(search, sum(donor.seated for donor in donors))
        return found

    def _is_due(self, search: Hashable) -> bool:
        retry_at = self.view.dead_ends.retry_at(search)
        if retry_at > self.round.now:
            self.round.wake(retry_at)
        return retry_at <= self.round.now

    def _by_evicting(self, gang: Gang, account: Account) -> bool:
        return self.round.now >= gang.no_evictions_until and self._make_room(gang, account, evicting=True)

    def _make_room(self, gang: Gang, account: Account, *, evicting: bool, way: str = "") -> bool:
        round, view, charge = self.round, self.view, self.charge(gang, account)
        rights = self.rights(gang, account, charge)
        if charge > (rights.reach().by_evicting if evicting else rights.reach().by_shrinking):
            return False
        if not might_fit(view, gang.demand, account.pool, Horizon.IDLE if evicting else Horizon.SHRUNK):
            return False
        search = (account.queue, account.pool, gang.demand, gang.priority, rights.starved, evicting, way)
        if not self._is_due(search):
            return False

        trial = Trial(round, self._ask(gang, account, charge), account, charge)
        deal = find_room(trial, rights, evicting)
        if deal is None:
            view.dead_ends.add(search, trial.effort)
            return False
        if strike(round, gang, deal):
            round.claim(gang, account.pool, deal.seats)
            round.wake(round.now)  # Seats that were only planned are free at once.
        else:
            self.holds.add(gang, account, starved=True)
        return True
