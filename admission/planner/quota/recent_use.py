"""What queues and users have held of late, for fair share.

Siblings are compared by their *load*: ten times their recent mean, and what they hold now. Without the last
part, the one that is behind would get everything that is free until its mean had caught up.
"""

import math

from admission.model.recent_use import PAST, RecentUse, UseKey

MOST_REVIEWS, FEWEST_REVIEWS = 256, 16  # in a half-life. Between these, there is one a minute.
NEGLIGIBLE = 1e-3  # in thousandths of the pool's resource


class Meter:
    __slots__ = ("half_life", "past", "use")

    def __init__(self, half_life: float, use: RecentUse, now: float) -> None:
        self.half_life, self.use = half_life, use
        self.review(now)

    def review(self, now: float) -> None:
        self.past = PAST * self.use.mean_at(now, self.half_life)  # its part of the load

    def hold(self, amount: int, now: float) -> None:
        if amount != self.use.held:
            self.use = RecentUse(self.use.mean_at(now, self.half_life), amount, now)
            self.past = PAST * self.use.mean


class Meters(dict[UseKey, Meter]):
    """They outlast the quota usage, which is made anew when a policy changes."""

    def __init__(self) -> None:
        self.recalled: dict[UseKey, RecentUse] = {}
        self._reviews: dict[float, float] = {}  # when each half-life's meters are next brought up to date

    def start(self, key: UseKey, half_life: float, now: float) -> Meter:
        """One that exists goes on from where it is."""
        meter = self.get(key)
        if meter is None or meter.half_life != half_life or key in self.recalled:
            use = RecentUse(meter.use.mean_at(now, meter.half_life) if meter else 0.0, 0, now)
            meter = self[key] = Meter(half_life, self.recalled.pop(key, use), now)
            self._reviews.setdefault(half_life, now)
        return meter

    def stop_all_but(self, kept: set[UseKey]) -> None:
        self.recalled = {}
        for key in self.keys() - kept:
            del self[key]
        half_lives = {meter.half_life for meter in self.values()}
        self._reviews = {each: moment for each, moment in self._reviews.items() if each in half_lives}

    def recall(self, uses: dict[UseKey, RecentUse]) -> None:
        self.recalled = dict(uses)

    @property
    def next_review(self) -> float:
        return min(self._reviews.values(), default=math.inf)

    def review(self, now: float) -> list[UseKey]:
        """Lets time pass. Returns the meters that it has changed."""
        if not self._reviews or self.next_review > now:
            return []
        due = {half_life for half_life, moment in self._reviews.items() if moment <= now}
        for half_life in due:
            period = max(1.0, half_life // MOST_REVIEWS, min(60.0, half_life // FEWEST_REVIEWS))
            self._reviews[half_life] = (now // period + 1) * period
        reviewed = [key for key, meter in self.items() if meter.half_life in due]
        for key in reviewed:
            (meter := self[key]).review(now)
            if key[2] is not None and not meter.use.held and meter.past < NEGLIGIBLE:
                del self[key]
        return reviewed
