"""How much of a pool's spare capacity each elastic job should have."""

from itertools import groupby
from typing import TypeVar

from admission.planner.quota.least_served import Claimant, steady_fill
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Scenario

_T = TypeVar("_T")


def water_fill(amount: float, requests: dict[_T, tuple[float, float]]) -> dict[_T, float]:
    """Max-min fairness: shares an amount by weight, and what one cannot use goes to the rest.

    Each request is the most that can be used, and a weight.
    """
    if amount <= 0 or amount >= sum(most for most, _ in requests.values()):
        return {key: most if amount > 0 else 0 for key, (most, _) in requests.items()}
    shares: dict[_T, float] = {}
    weights = sum(weight for _, weight in requests.values())
    for key, (most, weight) in sorted(requests.items(), key=lambda item: item[1][0] / item[1][1]):
        share = amount * weight / weights
        share = shares[key] = most if most < share else share
        amount, weights = amount - share, weights - weight
    return shares


def fair_extras(
    budget: float, requests: dict[QuotaUsage, dict[Gang, int]], claimants: dict[Gang, Claimant]
) -> dict[Gang, float]:
    """Shares `budget` among gangs, given the most that each could use above its minimum.

    Queues first get their unused guarantees. The rest goes by weight, up to each queue's limit, and what a
    queue's gangs already borrow counts toward its share. A queue that is above its share with that alone is
    left out, and the others are levelled again. Inside a queue, higher priorities are served first, and
    equal ones evenly, or by their claims if they are among `claimants`.
    """
    most = {
        q: max(0, min(sum(gangs.values()), q.available(Scenario.AT_MINIMUM))) for q, gangs in requests.items()
    }
    owed = water_fill(budget, {q: (min(most[q], max(0, q.unused_guarantee)), q.weight) for q in most})
    budget -= sum(owed.values())

    borrowed = {q: max(0, q.borrowed(Scenario.AT_MINIMUM)) for q in most}
    while True:
        levelled = water_fill(
            budget + sum(borrowed.values()),
            {q: (most[q] - owed[q] + has, q.weight) for q, has in borrowed.items()},
        )
        below = {q: has for q, has in borrowed.items() if levelled[q] >= has - 1e-6}
        if len(below) == len(borrowed):
            break
        borrowed = below

    shares: dict[Gang, float] = {}
    for usage, gangs in requests.items():
        left = owed[usage] + levelled.get(usage, 0) - borrowed.get(usage, 0)
        if len(gangs) == 1 or left <= 0 or left >= sum(gangs.values()):
            shares |= {gang: min(request, max(0, left)) for gang, request in gangs.items()}
            continue
        by_priority = sorted(gangs, key=lambda gang: -gang.priority)
        for _, peers in groupby(by_priority, key=lambda gang: gang.priority):
            if by_priority[0] in claimants:
                filled = steady_fill(left, {gang: claimants[gang] for gang in peers})
            else:
                filled = water_fill(left, {gang: (gangs[gang], 1) for gang in peers})
            left -= sum(filled.values())
            shares |= filled
    return shares
