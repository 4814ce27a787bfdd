"""Shares what is left among elastic jobs, without resizing any for less than the pause is worth."""

import math
from dataclasses import dataclass, field

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.cycle import Round
from admission.planner.placement.search import ask_for, place_some, room_for
from admission.planner.preemption.candidates import Offer, spare_workers
from admission.planner.preemption.simulate import Trial, shrink
from admission.planner.quota.fair_sharing import fair_extras
from admission.planner.quota.usage import Account
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Horizon, Seat

WORTHWHILE = 1 / 3  # the growth, for a job's size, that is worth a pause at once, or shrinking another
SMALL_GROWTH_DELAYS = 5  # a smaller growth into free nodes waits this many times `growDelay`


def obey_limits(round: Round) -> None:
    """Shrinks the elastic jobs of a queue that is above its limit. Workers on cordoned nodes go first."""
    for account in list(round.view.accounts.values()):
        excess = -account.headroom(Horizon.SOON)
        # While a pool shows no nodes, as when device plugins restart, a limit in nodes has no known worth.
        if excess > 0 and account.spare and round.view.pools[account.pool].nodes:
            offers = list(spare_workers(round, [account], lambda gang: True))
            offers.sort(
                key=lambda offer: (
                    not ((node := round.ledger.site(offer.seats[0].node).node) and node.cordoned)
                )
            )
            taken: list[Offer] = []
            while offers and excess > 0:
                taken.append(offers.pop(0))
                excess -= taken[-1].charge
            if not any(offer.gang.busy for offer in taken):
                shrink(round, taken, Cause.QUOTA_LOWERED, f"because queue {account.queue} is above its limit")


@dataclass(eq=False, slots=True)
class _Taker:
    gang: Gang
    account: Account
    unit: int  # one worker's charge
    ceiling: int
    due_at: float
    size: int  # with the seats that have been dealt to it
    fair: float = 0.0  # in workers
    dealt: list[Seat] = field(default_factory=list)


def share(round: Round) -> None:
    by_pool: dict[str, list[Gang]] = {}
    for gang in round.view.elastic.values():
        if gang.resizable and gang.seated >= gang.minimum:
            by_pool.setdefault(gang.pool, []).append(gang)
    for pool, gangs in by_pool.items():
        _Sharing(round, pool, gangs).run()


class _Sharing:
    def __init__(self, round: Round, pool: str, gangs: list[Gang]) -> None:
        self.round, self.view, self.pool = round, round.view, pool
        self.resource = self.view.pools.resource(pool)
        self.free = self.view.rooms.free(self.resource, pool, Horizon.SOON) if self.resource else 0
        self._open = {queue: self._may_grow_in(queue) for queue in {gang.job.queue for gang in gangs}}
        self.takers = {gang: self._taker(gang) for gang in gangs}
        self.dealt: dict[Account, int] = {taker.account: 0 for taker in self.takers.values()}

    def _may_grow_in(self, queue: str) -> bool:
        policy = self.view.policy_of(queue)
        has_quota = not self.pool or self.pool in [quota.pool for quota in self.view.quotas(policy)]
        return has_quota and bool(policy.name) and not policy.held

    def _taker(self, gang: Gang) -> _Taker:
        view, queue, grant, size = self.view, gang.job.queue, gang.grant, gang.seated
        policy, ceiling = view.policy_of(queue), gang.job.max_workers
        if grant.from_kueue:
            ceiling = min(ceiling, view.allowances[gang.key].workers if gang.key in view.allowances else 0)
        if ceiling < size or not self._open[queue] or bool(policy.local_queue) != grant.from_kueue:
            ceiling = size
        due_at = 0 if gang.key in self.round.admitted else grant.resized_at + policy.grow_delay
        account, unit = view.account(queue, self.pool), gang.worker.shape.amount(self.resource)
        return _Taker(gang, account, unit, ceiling, max(due_at, gang.resting_until), size)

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
        self.round.ledger.unsit(seat for taker in hungry for seat in taker.dealt)

    def _deal_what_is_free(self, takers: list[_Taker]) -> None:
        for rounding in (math.floor, math.ceil):
            for taker in takers:
                self._deal(taker, rounding(round(taker.fair, 6)))
        for taker in sorted(
            takers, key=lambda taker: (-taker.gang.priority, taker.size - taker.gang.minimum)
        ):
            self._deal(taker, taker.ceiling)

    def _set_aside(self, taker: _Taker, seats: list[Seat]) -> None:
        taker.dealt += seats
        taker.size += len(seats)
        self.dealt[taker.account] += len(seats) * taker.unit

    def _find_fair_sizes(self) -> None:
        appetites: dict[Account, dict[Gang, int]] = {}
        budget, room = self.free, dict[Shape, int]()
        for gang, taker in self.takers.items():
            minimum = gang.minimum
            extras = taker.ceiling - minimum
            if taker.ceiling > taker.size:
                if (shape := gang.worker.shape) not in room:
                    room[shape] = room_for(self.view, shape, self.pool, Horizon.SHRUNK).total
                extras = min(extras, room[shape])
            appetites.setdefault(taker.account, {})[gang] = extras * taker.unit
            budget += (taker.size - minimum) * taker.unit
        for gang, amount in fair_extras(budget, appetites).items():
            taker = self.takers[gang]
            taker.fair = gang.minimum + (amount / taker.unit if taker.unit else 0)

    def _affordable(self, taker: _Taker, horizon: Horizon) -> float:
        return (
            (taker.account.headroom(horizon) - self.dealt[taker.account]) / taker.unit
            if taker.unit
            else math.inf
        )

    def _deal(self, taker: _Taker, up_to: int) -> None:
        """Sets seats aside, also for a job that may not grow yet, and where pods are still leaving."""
        for horizon in (Horizon.NOW, Horizon.SOON) if taker.size < up_to and taker.unit <= self.free else ():
            count = int(min(min(up_to, taker.ceiling) - taker.size, self._affordable(taker, Horizon.SOON)))
            if count > 0 and room_for(self.view, taker.gang.worker.shape, self.pool, horizon).total:
                seats = place_some(
                    self.view, ask_for(self.view, taker.gang, self.pool, count, launcher=False), horizon
                )
                self._set_aside(taker, seats)
                self.free -= len(seats) * taker.unit

    def _is_due(self, moment: float) -> bool:
        if moment > self.round.now:
            self.round.wake(moment)
        return moment <= self.round.now

    def _rebalance(self, taker: _Taker) -> bool:
        """Shrinks jobs above their fair size for one well below, which grows once their workers have left."""
        gang, lacking = taker.gang, math.floor(round(taker.fair, 6)) - taker.size
        worth = max(1, math.ceil(WORTHWHILE * taker.size))
        if lacking < worth or gang.busy or not self._is_due(taker.due_at):
            return False
        surplus = {
            each.gang: math.ceil(round(each.gang.seated - each.fair, 6)) for each in self.takers.values()
        }

        def gives(donor: Gang) -> bool:
            return surplus.get(donor, 0) > 0 and not donor.busy and self._is_due(self.takers[donor].due_at)

        offers = []
        for offer in spare_workers(self.round, list(self.dealt), gives):
            if surplus[offer.gang] > 0:
                surplus[offer.gang] -= 1
                offers.append(offer)
        count = min(lacking, sum(offer.charge for offer in offers) // taker.unit + 1) if offers else 0
        while count >= worth:
            ask = ask_for(self.view, gang, self.pool, count, launcher=False)
            charge = count * taker.unit + self.dealt[taker.account]
            if (deal := Trial(self.round, ask, taker.account, charge).run(offers)) and deal.taken:
                shrink(self.round, deal.taken, Cause.REBALANCE, f"to share spare capacity with {gang.name}")
                for offer in deal.taken:
                    self.takers[offer.gang].size -= len(offer.seats)
                self.round.ledger.sit(deal.seats)
                self._set_aside(taker, deal.seats)
                self.round.wake(self.round.now)
                return gang.key not in self.round.admitted
            count = min(count - 1, count * 3 // 4)
        return False

    def _grow(self, taker: _Taker) -> None:
        round, gang, account = self.round, taker.gang, taker.account
        if gang.busy or not self._is_due(taker.due_at):
            return
        seats = [seat for seat in taker.dealt if round.ledger.sites[seat.node].bears(seat, Horizon.NOW)]
        if taker.unit:
            seats = seats[: int(max(0, min(len(seats), account.headroom(Horizon.NOW) / taker.unit)))]
        if gang.key not in round.admitted:
            if len(seats) < len(taker.dealt) and len(seats) <= len(taker.dealt) // 2:
                return  # Most of its growth is still leaving; one pause will do for all of it.
            small = len(seats) < WORTHWHILE * gang.seated and gang.seated + len(seats) < taker.ceiling
            patience = (SMALL_GROWTH_DELAYS - 1) * self.view.policy(gang).grow_delay
            if small and not self._is_due(taker.due_at + patience):
                return
        taken = set(seats)
        taker.dealt = [seat for seat in taker.dealt if seat not in taken]
        self.dealt[account] -= len(seats) * taker.unit
        round.take(gang, seats)
        taker.size = gang.seated + len(taker.dealt)
        round.resize(gang, Cause.SPARE_CAPACITY, "into spare capacity")

    def _ask_kueue(self) -> None:
        """Says how many workers each of Kueue's jobs could use, given the quota."""
        seats: list[Seat] = []
        for gang, taker in self.takers.items():
            if gang.grant.from_kueue and not self.view.policy(gang).held:
                count = gang.job.max_workers - taker.size if self._is_due(taker.due_at) else 0
                more = place_some(
                    self.view, ask_for(self.view, gang, self.pool, count, launcher=False), Horizon.NOW
                )
                self.round.wanted[gang.key] = taker.size + len(more)
                seats += more
        self.round.ledger.unsit(seats)
