"""What a queue or a user has held of late, and how a QueuePolicy's status stores that."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import ONE
from admission.model.times import format_time, parse_time

PAST = 10.0  # A load is this many times the mean, and the amount held.
MOST_STORED = 500  # for one queue. Those who have had least are left out, and start again from nothing.

UseKey = tuple[str, str, str | None]  # queue and pool, and the user if it is not the whole queue's


class RecentUse(NamedTuple):
    """It changes only with the amount held, so a stored one never needs refreshing."""

    mean: float  # of the amount held, in which the past counts half as much with every half-life
    held: int
    at: float

    def mean_at(self, now: float, half_life: float) -> float:
        return self.held + (self.mean - self.held) * math.pow(0.5, max(0.0, now - self.at) / half_life)

    def load_at(self, now: float, half_life: float) -> float:
        return PAST * self.mean_at(now, half_life) + self.held


def render_recent_use(uses: Mapping[UseKey, RecentUse]) -> list[Json]:
    largest = sorted(uses, key=lambda key: (key[2] is not None, -uses[key].held, -uses[key].mean))
    return [
        {
            "pool": key[1],
            **({} if key[2] is None else {"user": key[2]}),
            "mean": float(f"{uses[key].mean / ONE:.6g}"),
            "held": uses[key].held / ONE,
            "at": format_time(uses[key].at, "microseconds"),
        }
        for key in largest[:MOST_STORED]
    ]


def parse_recent_use(queue: str, status: Json) -> dict[UseKey, RecentUse]:
    return {
        (queue, each["pool"], each.get("user")): RecentUse(
            each["mean"] * ONE, round(each["held"] * ONE), parse_time(each["at"]) or 0.0
        )
        for each in status.get("recentUse") or ()
    }
