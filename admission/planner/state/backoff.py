"""Searches for room that failed. Remembering them keeps a pass short, whatever the backlog."""

import math
from collections.abc import Hashable

# Effort is counted in seats tried.
FREE_EFFORT = 200  # So much of a pass's failures is simply tried again in the next.
EFFORT_PER_PASS = 600
RETRY_AFTER = 20.0
NEXT_PASS_AFTER = 0.1


class SearchBackoff:
    def __init__(self) -> None:
        self._failed_at: dict[Hashable, float] = {}  # the oldest first
        self._news_at = -math.inf
        self._now = 0.0
        self._effort = 0

    def tidy(self, now: float, *, news: bool) -> None:
        """Begins a pass. `news` is whether anything has happened since the last one."""
        self._now, self._effort = now, 0
        if news:
            self.note_news()

    def note_news(self) -> None:
        self._news_at = self._now
        while self._failed_at:
            search, moment = next(iter(self._failed_at.items()))
            if moment + RETRY_AFTER > self._now:
                break
            del self._failed_at[search]

    def retry_at(self, search: Hashable) -> float:
        """When a search is next worth making. With no news since it failed, that is never."""
        if (failed_at := self._failed_at.get(search)) is not None:
            if self._news_at < failed_at:
                return math.inf
            if self._now < failed_at + RETRY_AFTER:
                return failed_at + RETRY_AFTER
        return self._now + NEXT_PASS_AFTER if self._effort > EFFORT_PER_PASS else self._now

    def add(self, search: Hashable, effort: int) -> None:
        self._effort += effort
        self._failed_at.pop(search, None)
        if self._effort > FREE_EFFORT:
            self._failed_at[search] = self._now
