"""The arithmetic of `order: LeastServed`.

A job's speed is taken to grow as GPUs ** 0.8, and a job that has had some GPU time to need about as much
again. The aim is the largest sum, over all jobs, of sqrt(speed / need). That gives each job GPUs in
proportion to its *claim*, so one number compares all uses of a GPU: a job's *level*, which is its GPUs over
its claim. GPUs go from high levels to low ones.
"""

import math
from array import array
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from admission.model.policies import QueuePolicy
from admission.planner.state.gang import Gang

_T = TypeVar("_T")
_GROWTH = 0.8 / 2  # the power of a job's GPUs in that sum
_WHOLE = math.pow(_GROWTH, 1 / (1 - _GROWTH))  # A job's first GPUs are worth more than its last.
_CLAIM = -0.5 / (1 - _GROWTH)  # the power of its need in its claim
STEADINESS = 1.15  # A job that need not pause counts this much more.
MARGIN = 2.0
HEAD_START = 3  # turns on one GPU, which every job is counted in advance; or a new one would claim everything
SHORTEST_TURN = 30.0
LONGEST_REVIEW = 120.0


def _turn(policy: QueuePolicy) -> float:
    return max(policy.min_runtime, SHORTEST_TURN)


def need_of(gang: Gang, policy: QueuePolicy, now: float) -> float:
    return gang.served(now) + least_need(policy)


class Ranking(NamedTuple):
    """By the gangs' numbers in a list."""

    priorities: NDArray[np.float64]
    levels: NDArray[np.float64]  # of their minimums
    needs: NDArray[np.float64]


def rank_all(rows: Iterable["array[float]"], policy: QueuePolicy, now: float) -> Ranking:
    """`need_of` and `level_of_minimum` for many gangs. A row is a priority, a charge and a Service."""
    priorities, charges, used, gpus, since, total, part = np.frombuffer(b"".join(rows)).reshape(-1, 7).T
    used = used + gpus * np.maximum(0.0, now - since)
    needs = np.maximum(total - used, part * used) + least_need(policy)
    return Ranking(priorities, _WHOLE * charges / needs**_CLAIM, needs)


def least_need(policy: QueuePolicy) -> float:
    return HEAD_START * _turn(policy)


def least_need_to_yield(need: float, policy: QueuePolicy) -> float:
    """To a job with this need: having had twice as much, and a turn. So two jobs take ever longer turns."""
    head_start = least_need(policy)
    return MARGIN * (need - head_start) + _turn(policy) + head_start


def claim_of(need: float) -> float:
    return math.pow(need, _CLAIM)


def worth(amount: float, claim: float) -> float:
    """A job's term in the sum."""
    return math.pow(amount, _GROWTH) * math.pow(claim, 1 - _GROWTH)


def level_of_minimum(charge: float, need: float) -> float:
    """The level below which a job is better stopped than left at its minimum."""
    return _WHOLE * charge / claim_of(need)


def next_review(policy: QueuePolicy, now: float) -> float:
    """Needs change as jobs run. All queues with one minRuntime are looked at again in the same pass."""
    period = min(LONGEST_REVIEW, _turn(policy) // 5)  # Whole seconds, so that the result is after `now`.
    return (now // period + 1) * period


class Claimant(NamedTuple):
    least: float
    most: float
    claim: float
    steady_at: float = 0.0  # its present amount, if a change would cost it a pause

    def at(self, level: float) -> float:
        return min(self.most, max(self.least, level * self.claim))

    def stays(self, level: float) -> bool:
        """Whether it does better without a pause, if a GPU costs what one is worth to a job at this level."""
        price, moved = _GROWTH * math.pow(level, _GROWTH - 1), self.at(level)
        steady = STEADINESS * worth(self.steady_at, self.claim) - price * self.steady_at
        return bool(self.steady_at) and steady >= worth(moved, self.claim) - price * moved


def extras_at(level: float, claimants: Iterable[Claimant]) -> float:
    return sum(each.at(level) - each.least for each in claimants)


def level_fill(amount: float, claimants: dict[_T, Claimant]) -> dict[_T, float]:
    """Shares an amount out above the minimums, so that all who can be are at one level."""
    steps = sorted(
        step
        for each in claimants.values()
        for step in ((each.least / each.claim, each.claim), (each.most / each.claim, -each.claim))
    )
    level = slope = 0.0
    for following, change in steps:
        if slope > 0 and slope * (following - level) >= amount:
            level += max(0.0, amount) / slope
            break
        amount -= slope * (following - level)
        level, slope = following, slope + change
    return {key: each.at(level) - each.least for key, each in claimants.items()}


def steady_fill(amount: float, claimants: dict[_T, Claimant]) -> dict[_T, float]:
    """As `level_fill`, but only among the jobs for which that is worth a pause."""

    def shared_at(level: float) -> tuple[float, dict[_T, float]]:
        kept = {key: each.steady_at - each.least for key, each in claimants.items() if each.stays(level)}
        left = amount - sum(kept.values())
        shares = kept | level_fill(left, {key: each for key, each in claimants.items() if key not in kept})
        terms = (
            worth(e.least + shares[key], e.claim) * STEADINESS ** (key in kept)
            for key, e in claimants.items()
        )
        return sum(terms) if left >= -1e-6 else -1.0, shares

    everyone = claimants.values()
    low = min(each.least / each.claim for each in everyone) / 1000 or 1.0
    high = max(each.most / each.claim for each in everyone) * 1000 or 1.0
    while high > 1.05 * low:
        level = math.sqrt(low * high)
        wanted = sum(
            (each.steady_at if each.stays(level) else each.at(level)) - each.least for each in everyone
        )
        low, high = (level, high) if wanted <= amount + 1e-6 else (low, level)
    return max(shared_at(low), shared_at(high), key=lambda each: each[0])[1]
