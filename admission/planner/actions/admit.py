"""Decides whose turn it is: gangs that room is being made for, then guarantees, then borrowers by weight."""

import heapq

from admission.planner.actions.allocator import Starter
from admission.planner.actions.queue_iterator import Turn
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Horizon

# Admissions, evictions and shrinks. Their writes are on the way while the rest are planned.
MOVES_PER_PASS = 128


def serve_claims(starter: Starter, just_read: list[Gang]) -> None:
    view = starter.view
    for gang in sorted(view.claimants.values(), key=lambda gang: gang.rank):
        with working_on(gang.key):
            _serve_claim(starter, gang)

    # After a restart, the gangs that pods are leaving for get their seats back before anybody else looks.
    awaited = {key for gang in just_read if gang.departed for key in gang.status.leaving_for}
    for gang in sorted((view.gangs[key] for key in awaited & view.gangs.keys()), key=lambda gang: gang.rank):
        if gang.in_line and gang.claim is None:
            with working_on(gang.key):
                starter.start(gang, view.accounts_for(gang))


def _serve_claim(starter: Starter, gang: Gang) -> None:
    round, view = starter.round, starter.view
    account, seats = view.account(gang.job.queue, gang.pool), list(gang.seats.values())
    sound = all(round.ledger.sites[seat.node].suits(seat, Horizon.SOON) for seat in seats)
    sound = sound and account.headroom(Horizon.SOON) >= 0 and account in view.accounts_for(gang)
    round.claim(gang, None, [])
    if not sound:
        starter.start(gang, view.accounts_for(gang))
    elif not starter.on_free_nodes(gang, account):
        round.ledger.sit(seats)
        round.claim(gang, account.pool, seats)


def admit_waiting(starter: Starter) -> bool:
    """Returns whether every waiting gang was considered."""
    round, view = starter.round, starter.view
    view.blockers, enough = {}, round.moves + MOVES_PER_PASS
    stops: dict[str, Rank] = {}  # A gang is not overtaken in the moment that its dry run takes.
    for gang in view.unpreviewed.values():
        stops[gang.job.queue] = min(gang.rank, stops.get(gang.job.queue, gang.rank))
    turns = []
    for queue in view.lines:
        if (subject := f"queue {queue}") not in view.set_aside:
            with working_on(subject):
                turns.append(((turn := Turn(starter, queue, stops.get(queue))).best_order(), turn))
    heapq.heapify(turns)
    while turns:
        if round.moves >= enough:
            round.wake(round.now)
            return False
        _, turn = heapq.heappop(turns)
        with working_on(f"queue {turn.queue}"):
            if order := turn.step():
                heapq.heappush(turns, (order, turn))
    return True
