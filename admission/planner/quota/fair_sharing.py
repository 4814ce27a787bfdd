"""How much of a pool's spare capacity each elastic job should have."""

from itertools import groupby
from typing import TypeVar

from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang

_T = TypeVar("_T")


def water_fill(amount: float, appetites: dict[_T, tuple[float, float]]) -> dict[_T, float]:
    """Shares an amount by weight, given each taker's (most, weight). What one cannot use goes to the rest."""
    shares: dict[_T, float] = {}
    weights = sum(weight for _, weight in appetites.values())
    for taker, (most, weight) in sorted(appetites.items(), key=lambda item: item[1][0] / item[1][1]):
        shares[taker] = min(most, max(0, amount) * weight / weights)
        amount -= shares[taker]
        weights -= weight
    return shares


def fair_extras(budget: float, appetites: dict[QuotaUsage, dict[Gang, int]]) -> dict[Gang, float]:
    """Among queues: guarantees first, then by weight, up to limits. Inside one: by priority, then evenly."""
    most = {a: max(0, min(sum(gangs.values()), a.limit - a.firm)) for a, gangs in appetites.items()}
    owed = water_fill(budget, {a: (min(most[a], max(0, a.guaranteed - a.firm)), a.weight) for a in most})
    budget -= sum(owed.values())

    # What a queue's gangs borrow already counts toward its share, so a queue that is above the rest sits out.
    borrowed = {a: max(0, a.firm - a.guaranteed) for a in most}
    while True:
        levelled = water_fill(
            budget + sum(borrowed.values()),
            {a: (most[a] - owed[a] + has, a.weight) for a, has in borrowed.items()},
        )
        below = {a: has for a, has in borrowed.items() if levelled[a] >= has - 1e-6}
        if len(below) == len(borrowed):
            break
        borrowed = below

    shares: dict[Gang, float] = {}
    for usage, gangs in appetites.items():
        left = owed[usage] + levelled.get(usage, 0) - borrowed.get(usage, 0)
        if len(gangs) == 1 or left <= 0:
            shares |= {gang: min(appetite, max(0, left)) for gang, appetite in gangs.items()}
            continue
        by_priority = sorted(gangs, key=lambda gang: -gang.priority)
        for _, peers in groupby(by_priority, key=lambda gang: gang.priority):
            filled = water_fill(left, {gang: (gangs[gang], 1) for gang in peers})
            left -= sum(filled.values())
            shares |= filled
    return shares
