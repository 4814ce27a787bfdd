"""Spare workers make way for other people's pods that the scheduler cannot place."""

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.planner.cycle import Round
from admission.planner.placement.search import Ask, fits, might_fit
from admission.planner.preemption.candidates import spare_workers
from admission.planner.preemption.simulate import Trial, shrink
from admission.planner.state.feasibility import ANYWHERE
from admission.planner.state.nodes import Horizon, Seat
from admission.planner.view import Neighbour

# A pod that has had room for this long and is still not bound is kept off by something that we cannot see.
PATIENCE = 60.0


def make_way(round: Round) -> list[Seat]:
    """Returns seats that keep the pods' places for the rest of the pass, so that nobody takes them back."""
    seats: list[Seat] = []
    hopeless: set[Shape] = set()
    waiting = round.view.neighbours.values() if round.view.elastic else ()
    for neighbour in sorted(waiting, key=lambda each: (-each.pod.priority, each.pod.key)):
        shape, since = neighbour.pod.member.shape, neighbour.fits_since
        if shape.unjudged or shape in hopeless or (since is not None and round.now >= since + PATIENCE):
            continue
        if found := _seat(round, neighbour):
            round.ledger.sit(found)
            round.moves += 1
            seats += found
        else:
            hopeless.add(shape)
    return seats


def _seat(round: Round, neighbour: Neighbour) -> list[Seat] | None:
    view, pod = round.view, neighbour.pod
    ask = Ask(ANYWHERE, pod.member, 1)
    if not might_fit(view, ask.demand, ANYWHERE, Horizon.SHRUNK):
        return None
    if seats := fits(view, ask, Horizon.NOW):
        neighbour.fits_since = round.now if neighbour.fits_since is None else neighbour.fits_since
        round.wake(neighbour.fits_since + PATIENCE)
        return seats
    neighbour.fits_since = None
    offers = spare_workers(round, list(view.accounts.values()), lambda gang: gang.priority <= pod.priority)
    deal = Trial(round, ask).run(offers)
    if deal is None or any(offer.gang.busy for offer in deal.taken):
        return None
    shrink(round, deal.taken, Cause.NEIGHBOUR, f"to make room for pod {pod.namespace}/{pod.name}")
    return deal.seats
