"""The rules of sharing: whose workers and gangs may be taken for a waiting gang, and in what order."""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from admission.planner.cycle import Round
from admission.planner.quota.usage import Account, Victims
from admission.planner.state.assignments import last_to_go_first
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Horizon, Seat, Tier


class Offer(NamedTuple):
    gang: Gang
    account: Account
    seats: list[Seat]
    charge: int
    whole: bool = False  # the gang itself, not one spare worker


def spare_workers(
    round: Round, accounts: Iterable[Account], gives: Callable[[Gang], bool]
) -> Iterator[Offer]:
    """Spare workers in turn: of the queue that borrows most, its lowest priority, its largest surplus."""

    def from_queue(account: Account) -> Iterator[tuple[float, Offer]]:
        resource, used = round.view.pools.resource(account.pool), account.used(Horizon.SOON)
        donors = (
            gang for gang in account.gangs.values() if gang.admitted and gang.job.elastic and gives(gang)
        )
        for _, gang, seat in heapq.merge(*map(from_gang, donors), key=lambda each: each[0]):
            charge = seat.member.shape.amount(resource)
            yield (account.guaranteed - used) / account.weight, Offer(gang, account, [seat], charge)
            used -= charge

    def from_gang(gang: Gang) -> Iterator[tuple[tuple[int, int], Gang, Seat]]:
        if gang.seated > gang.minimum and gang.resting_until <= round.now:
            spare = [seat for seat in last_to_go_first(gang, round.ledger) if seat.tier is Tier.SPARE]
            while spare:
                yield (gang.priority, -len(spare) * gang.job.slots), gang, spare.pop()

    for _, offer in heapq.merge(
        *(from_queue(a) for a in accounts if a.spare or not a.pool), key=lambda each: each[0]
    ):
        yield offer


def lost_work(round: Round, gang: Gang, charge: int) -> float:
    return max(charge, 1) * (round.now - (gang.grant.running_at or round.now))


class Market:
    """What one pool's queues hold that others might take. Worked out once, until the next move."""

    def __init__(self, round: Round, pool: str) -> None:
        self.round, self.pool, self.as_of = round, pool, round.moves
        view = round.view
        self.free = (
            view.rooms.free(view.pools.resource(pool), pool, Horizon.SOON) if pool in view.pools else 0
        )
        self.accounts = [account for account in view.accounts.values() if account.pool == pool]
        self.with_spare = [(a, a.share(Horizon.SOON)) for a in self.accounts if a.spare]
        self.with_spare.sort(key=lambda each: -each[1])
        self._spare_of_first = [0, *accumulate(account.spare for account, _ in self.with_spare)]
        self.spare = self._spare_of_first[-1]

    def spare_above(self, share: float) -> int:
        """The spare workers' charge in the queues that borrow more than this."""
        return self._spare_of_first[bisect_left(self.with_spare, -share, key=lambda each: -each[1])]

    def victims(self, account: Account) -> Victims:
        """A queue's gangs that have had their `minRuntime`. Kueue's and a deleted queue's are spared."""
        if account.victims and account.victims.next_ripe <= self.round.now:
            self.round.view.dead_ends.note_news()
            account.victims = None
        account.victims = account.victims or self._find_victims(account)
        self.round.wake(account.victims.next_ripe)
        return account.victims

    def _find_victims(self, account: Account) -> Victims:
        round, policy = self.round, self.round.view.queues.get(account.queue)
        gangs, by_priority, next_ripe = dict[Gang, int](), Counter[int](), math.inf
        for gang in account.gangs.values():
            if policy and gang.admitted and gang.pool == self.pool and not gang.grant.from_kueue:
                ripe = max(gang.grant.admitted_at + policy.min_runtime, gang.resting_until)
                if ripe > round.now or gang.key in round.admitted:
                    next_ripe = min(next_ripe, ripe)
                else:
                    gangs[gang] = gang.charges[account.queue, self.pool][Tier.FIRM]
                    by_priority[gang.priority] += gangs[gang]
        return Victims(gangs, by_priority, next_ripe)

    @cached_property
    def borrowers(self) -> list[Account]:
        return [account for account in self.accounts if account.firm > account.guaranteed]

    @cached_property
    def reclaimable(self) -> int:
        return sum(sum(self.victims(account).by_priority.values()) for account in self.borrowers)

    @cached_property
    def by_right(self) -> float:
        """What all queues' gangs hold inside their guarantees."""
        return sum(min(account.firm, account.guaranteed) for account in self.accounts)


class Reach(NamedTuple):
    """The largest charges for which a gang with certain rights might get room."""

    by_shrinking: float
    by_evicting: float


@dataclass
class Rights:
    """What one gang may take.

    Its own queue's spare workers always give way. Inside its guarantee it may take anybody's spare workers,
    and evict gangs of queues that are above theirs. As a borrower it may take only spare workers that are
    borrowed too, from a queue with a larger share, or from any once it is starved. The spare workers of jobs
    that are charged to no pool give way to every gang that is.
    """

    market: Market
    account: Account
    charge: int
    priority: int
    starved: bool
    preempts: bool
    evicts: bool = True

    def __post_init__(self) -> None:
        own = self.market.victims(self.account).by_priority if self.preempts and self.evicts else {}
        lower = [charge for priority, charge in own.items() if priority < self.priority]
        self.has_juniors, self.preemptible = bool(lower), sum(lower)
        self._own_share = self.account.share(Horizon.SOON)
        self._share = 0 if self.starved else self._own_share

    @property
    def entitled(self) -> bool:
        return self.account.entitles(self.charge)

    @property
    def reclaims(self) -> bool:
        return self.evicts and self.account.entitles(self.charge - self.preemptible)

    def lenders(self, entitled: bool) -> list[Account]:
        with_spare = self.market.with_spare
        return [a for a, theirs in with_spare if entitled or a is self.account or theirs > self._share]

    def reach(self) -> Reach:
        market, account, gain = self.market, self.account, self.preemptible
        owed, headroom = account.guaranteed - account.firm, account.limit - account.firm
        own_spare = account.spare if self._own_share <= self._share else 0
        as_borrower = market.free + market.spare_above(self._share) + own_spare
        by_shrinking = min(headroom, max(as_borrower, min(owed, market.free + market.spare)))
        reclaimable = market.reclaimable if self.evicts and owed + gain >= 0 else 0
        if not (self.has_juniors or reclaimable):
            return Reach(by_shrinking, -1)
        as_owed = min(owed, market.free + market.spare + reclaimable)
        return Reach(
            by_shrinking, gain + min(headroom, max(as_owed, as_borrower if self.has_juniors else -1))
        )

    def spare_offers(self, evicting: bool) -> Iterator[Offer]:
        round, lenders = self.market.round, self.lenders(self.reclaims if evicting else self.entitled)
        uncharged = (account for account in round.view.accounts.values() if not account.pool)
        for accounts in (uncharged, lenders) if self.account.pool else ([self.account],):
            yield from spare_workers(round, accounts, lambda gang: True)

    def victim_offers(self) -> Iterator[Offer]:
        """Borrowers before its own queue's; in each queue the lowest priority; then the least work lost."""
        market, ranked = self.market, []
        borrowers = [a for a in market.borrowers if a is not self.account] if self.reclaims else []
        for account in (*borrowers, *([self.account] if self.has_juniors else ())):
            victims, own = market.victims(account), account is self.account
            levels, borrowed = sorted(victims.by_priority), account.firm - account.guaranteed
            in_order = sorted(
                (levels.index(gang.priority), lost_work(market.round, gang, charge), gang.key, gang, charge)
                for gang, charge in victims.gangs.items()
                if not own or gang.priority < self.priority
            )
            for *order, gang, charge in in_order:
                # Past what a queue has borrowed, a gang can go only in place of an earlier one.
                ranked.append(((own, borrowed <= 0, *order), gang, account, charge))
                borrowed -= charge
        for _, gang, account, charge in sorted(ranked, key=lambda each: each[0]):
            firm = [seat for seat in gang.seats.values() if seat.tier is Tier.FIRM]
            yield Offer(gang, account, firm, charge, whole=True)

    def excess(self, taken: list[Offer]) -> Offer | None:
        """An offer that goes beyond these rights, now that all the rest of what is taken is known."""
        own = sum(offer.charge for offer in taken if offer.whole and offer.account is self.account)
        entitled = self.account.entitles(self.charge - own)
        firm, spare = Counter[Account](), Counter[Account]()
        for offer in sorted(taken, key=lambda offer: offer.charge):
            account = offer.account
            if account is self.account or not account.pool:
                continue
            if offer.whole:
                allowed = entitled and account.firm - firm[account] > account.guaranteed
            else:
                above = account.used(Horizon.SOON) - spare[account] > account.guaranteed
                allowed = entitled or (above and account in self.lenders(entitled=False))
            if not allowed:
                return offer
            (firm if offer.whole else spare)[account] += offer.charge
        return None
