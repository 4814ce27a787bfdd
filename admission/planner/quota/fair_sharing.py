"""How much of a pool's spare capacity each elastic job should have."""

from itertools import groupby
from typing import TypeVar

from admission.planner.quota.accounts import Account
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


def _level(amount: float, requests: dict[_T, tuple[float, float, float]]) -> dict[_T, float]:
    """As `water_fill`, on top of what each has already, which is the third part of its request.

    One that is above its share with that alone is left out, and the others are levelled again.
    """
    if amount <= 0:
        return {}
    while True:
        total = amount + sum(has for _, _, has in requests.values())
        levelled = water_fill(total, {key: (most + has, by) for key, (most, by, has) in requests.items()})
        below = {key: each for key, each in requests.items() if levelled[key] >= each[2] - 1e-6}
        if len(below) == len(requests):
            return {key: levelled[key] - has for key, (_, _, has) in requests.items()}
        requests = below


def fair_extras(
    budget: float, requests: dict[QuotaUsage, dict[Gang, float]], claimants: dict[Gang, Claimant]
) -> dict[Gang, float]:
    """Shares `budget` among gangs, given the most that each could use above its minimum.

    From the top of the trees down, siblings first get their unused guarantees, or those of their descendants
    if that is more. The rest goes by weight, up to each one's limit, and its load counts toward its share.
    """
    requests = _within_user_limits(requests)
    below: dict[QuotaUsage | None, dict[QuotaUsage, None]] = {}  # by parent
    for usage in (each for leaf in requests for each in leaf.path):
        below.setdefault(usage.parent, {})[usage] = None
    top_first = list(below.get(None, ()))
    for usage in top_first:
        top_first += below.get(usage, ())

    most, due = dict[QuotaUsage, float](), dict[QuotaUsage, float]()
    for usage in reversed(top_first):
        children = below.get(usage, ())
        wanted = sum(most[each] for each in children) if children else sum(requests[usage].values())
        most[usage] = max(0, min(wanted, usage.left(Scenario.AT_MINIMUM)))
        theirs = sum(due[each] for each in children) if children and not usage.overpromised else 0
        due[usage] = min(most[usage], max(usage.unused_guarantee, theirs))

    given: dict[QuotaUsage | None, float] = {None: budget}
    for parent in (None, *(each for each in top_first if each in below)):
        siblings = below.get(parent, ())
        owed = water_fill(given[parent], {q: (due[q], q.weight) for q in siblings})
        rest = {
            q: (most[q] - has, q.weight, max(0, q.load(Scenario.AT_MINIMUM) + has)) for q, has in owed.items()
        }
        levelled = _level(given[parent] - sum(owed.values()), rest)
        given |= {q: has + levelled.get(q, 0) for q, has in owed.items()}

    shares: dict[Gang, float] = {}
    for usage, gangs in requests.items():
        shares |= _among_gangs(given[usage], gangs, claimants, usage)
    return shares


def _within_user_limits(requests: dict[QuotaUsage, dict[Gang, float]]) -> dict[QuotaUsage, dict[Gang, float]]:
    limited: dict[Account, dict[Gang, QuotaUsage]] = {}
    for usage, gangs in requests.items():
        for gang in gangs if usage.limits_users else ():
            for account in usage.user_limits(gang.job.user):
                limited.setdefault(account, {})[gang] = usage
    if limited:
        requests = {usage: dict(gangs) for usage, gangs in requests.items()}
    for account, usages in limited.items():
        wanted = {gang: requests[usage][gang] for gang, usage in usages.items()}
        left = account.left(Scenario.AT_MINIMUM)
        for gang, amount in _among_gangs(left, wanted, {}).items() if sum(wanted.values()) > left else ():
            requests[usages[gang]][gang] = amount
    return requests


def _among_gangs(
    amount: float, gangs: dict[Gang, float], claimants: dict[Gang, Claimant], usage: QuotaUsage | None = None
) -> dict[Gang, float]:
    """Higher priorities are served first. Equal ones share by user if their queue has fair share."""
    if len(gangs) == 1 or amount <= 0 or amount >= sum(gangs.values()):
        return {gang: min(request, max(0, amount)) for gang, request in gangs.items()}
    shares: dict[Gang, float] = {}
    by_user = bool(usage and usage.users_half_life)
    for _, peers in groupby(sorted(gangs, key=lambda gang: -gang.priority), key=lambda gang: gang.priority):
        users: dict[str, dict[Gang, float]] = {}
        for gang in peers:
            users.setdefault(gang.job.user if by_user else "", {})[gang] = gangs[gang]
        amounts = dict.fromkeys(users, amount)
        if usage and len(users) > 1:
            loads = {user: usage.load_of(user, Scenario.AT_MINIMUM) for user in users}
            amounts = _level(
                amount, {user: (sum(own.values()), 1, loads[user]) for user, own in users.items()}
            )
        for user, own in users.items():
            if next(iter(own)) in claimants:
                filled = steady_fill(amounts.get(user, 0), {gang: claimants[gang] for gang in own})
            else:
                filled = water_fill(amounts.get(user, 0), {gang: (most, 1) for gang, most in own.items()})
            amount -= sum(filled.values())
            shares |= filled
    return shares
