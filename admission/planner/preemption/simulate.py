"""Makes room for a gang: tries what is on offer until it fits, then hands back all that it does not need."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from admission.model.reasons import Cause
from admission.planner.cycle import Round
from admission.planner.decisions import Happening, Note
from admission.planner.placement.search import Ask, might_fit, place
from admission.planner.preemption.candidates import Offer, Rights, lost_work
from admission.planner.quota.usage import Account
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Horizon, Seat

RETRIES = 8  # searches after one that took more than the gang's rights allow
LONE_VICTIMS = 8  # gangs tried alone in place of several


class Deal(NamedTuple):
    seats: list[Seat]
    taken: list[Offer]


class Trial:
    """Tries offers on the ledger, and leaves it as it was."""

    def __init__(self, round: Round, ask: Ask, account: Account | None = None, charge: int = 0) -> None:
        self.view, self.ask, self.account = round.view, ask, account
        self.over_limit = charge - account.headroom(Horizon.SOON) if account else 0
        self.effort = 0

    def run(self, offers: Iterable[Offer]) -> Deal | None:
        with self.view.rooms.tentatively():
            return self._search(offers)

    def _search(self, offers: Iterable[Offer]) -> Deal | None:
        ledger, lifted, short, next_try = self.view.ledger, list[Offer](), self.over_limit, 0
        seats = self._place(short)
        for offer in offers if seats is None else ():
            self.effort += len(offer.seats)
            # An offer helps if it frees a node that the gang could use, or quota that it lacks.
            frees_quota = offer.account is self.account and short > 0
            if not frees_quota and not any(map(self._could_host, offer.seats)):
                continue
            ledger.unsit(offer.seats)
            lifted.append(offer)
            short -= offer.charge if offer.account is self.account else 0
            if (
                len(lifted) >= next_try
                and short <= 0
                and might_fit(self.view, self.ask.demand, self.ask.pool, Horizon.SOON)
            ):
                if (seats := self._place(short)) is not None:
                    break
                next_try = len(lifted) * 5 // 4 + 1
        if seats is None and lifted:
            seats = self._place(short)
        if seats is None:
            ledger.sit(seat for offer in lifted for seat in offer.seats)
            return None
        taken = self._hand_back(lifted, seats, short)
        ledger.unsit(seats)
        ledger.sit(seat for offer in taken for seat in offer.seats)
        return Deal(seats, taken)

    def _place(self, short: float) -> list[Seat] | None:
        return place(self.view, self.ask, Horizon.SOON) if short <= 0 else None

    def _could_host(self, seat: Seat) -> bool:
        ask, site = self.ask, self.view.ledger.site(seat.node)
        shapes = (member.shape for member in (ask.worker, ask.launcher) if member)
        barred = seat.node in ask.held or seat.node in ask.avoid
        return not barred and any(site.capacity_for(shape, Horizon.IDLE) for shape in shapes)

    def _hand_back(self, lifted: list[Offer], seats: list[Seat], short: float) -> list[Offer]:
        ledger, taken = self.view.ledger, list[Offer]()
        on_node: dict[str, list[Seat]] = {}
        for seat in seats:
            on_node.setdefault(seat.node, []).append(seat)
        evicted: set[Gang] = set()
        for offer in reversed(lifted):
            ledger.sit(offer.seats)
            own = offer.charge if offer.account is self.account else 0
            crowded = (ours for seat in offer.seats for ours in on_node.get(seat.node, ()))
            harmless = short + own <= 0 and all(ledger.sites[s.node].bears(s, Horizon.SOON) for s in crowded)
            if harmless and offer.gang not in evicted:
                short += own
                continue
            ledger.unsit(offer.seats)
            taken.append(offer)
            if offer.whole:
                evicted.add(offer.gang)
        return taken


def find_room(trial: Trial, rights: Rights, evicting: bool) -> Deal | None:
    """Shrinking comes first. Whole gangs are added only as far as that is not enough."""
    refused: set[Seat] = set()

    def search(gangs: Iterable[Offer]) -> Deal | None:
        offers = chain(rights.spare_offers(evicting), gangs)
        return trial.run(offer for offer in offers if refused.isdisjoint(offer.seats))

    for _ in range(RETRIES):
        deal = search(rights.victim_offers() if evicting else ())
        if deal is None:
            return None
        if excess := rights.excess(deal.taken):
            refused.update(excess.seats)
            continue
        for victim in _cheaper_alone(rights, deal):
            if (better := search([victim])) and not rights.excess(better.taken):
                return better
        return deal
    return None


def _cheaper_alone(rights: Rights, deal: Deal) -> list[Offer]:
    """Taking the cheapest first can add up to more lost work than one larger gang would lose."""
    round, evicted = rights.market.round, [offer for offer in deal.taken if offer.whole]
    if len(evicted) < 2:
        return []
    lost = sum(lost_work(round, offer.gang, offer.charge) for offer in evicted)
    largest = max(offer.charge for offer in evicted)
    peers = {(offer.account, offer.gang.priority) for offer in evicted}
    larger = (
        v for v in rights.victim_offers() if v.charge > largest and (v.account, v.gang.priority) in peers
    )
    return [victim for victim in larger if lost_work(round, victim.gang, victim.charge) < lost][:LONE_VICTIMS]


def shrink(round: Round, taken: list[Offer], cause: Cause, why: str, taker: Gang | None = None) -> None:
    donors: dict[Gang, list[Seat]] = {}
    for offer in taken:
        if offer.gang.admitted:
            donors.setdefault(offer.gang, []).extend(offer.seats)
    for donor, seats in donors.items():
        round.drop(donor, seats)
        round.resize(donor, cause, why, taker.key if taker else None)


def strike(round: Round, taker: Gang, deal: Deal) -> bool:
    """Evicts and shrinks as the deal says, and seats the taker; unless a donor is busy, and it must wait."""
    if any(offer.gang.busy for offer in deal.taken):
        return False
    for victim in (offer.gang for offer in deal.taken if offer.whole):
        if victim.job.queue == taker.job.queue:
            cause, right = Cause.PREEMPTED, f"has priority {taker.priority} against {victim.priority}"
        else:
            cause, right = Cause.RECLAIMED, f"reclaims the guarantee of queue {taker.job.queue}"
        taker.evicted_others_at = round.now
        round.requeue(victim, cause, f"{taker.name} {right}", leaving_for=taker.key)
        note = Note(
            taker.job, Happening.PREEMPTING, f"evicting {victim.name}, because this job {right}", cause
        )
        round.change(victim).notes.append(note)
    shrink(round, deal.taken, Cause.WAITING_GANG, f"to make room for {taker.name}", taker)
    round.ledger.sit(deal.seats)
    return True
