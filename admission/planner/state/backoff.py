"""Backs off from preemption searches that have failed, which keeps a pass short whatever the backlog.

Cheap failures are simply repeated in the next pass. Beyond FREE_EFFORT, a failed search is remembered: it is
not repeated until something has changed and RETRY_AFTER has passed. Beyond EFFORT_PER_PASS, new searches
wait for the next pass.
"""

import math
from collections.abc import Hashable

# Effort is the number of assignments that failed searches have considered.
FREE_EFFORT = 200
EFFORT_PER_PASS = 600
RETRY_AFTER = 20.0
NEXT_PASS_AFTER = 0.1


class SearchBackoff:
    def __init__(self) -> None:
        self._failed_at: dict[Hashable, float] = {}  # the oldest first
        self._changed_at = -math.inf
        self._now = 0.0
        self._effort = 0

    def begin_pass(self, now: float, *, changed: bool) -> None:
        self._now, self._effort = now, 0
        if changed:
            self.note_change()

    def note_change(self) -> None:
        self._changed_at = self._now
        while self._failed_at:
            search, moment = next(iter(self._failed_at.items()))
            if moment + RETRY_AFTER > self._now:
                break
            del self._failed_at[search]

    def retry_at(self, search: Hashable) -> float:
        """When a search is next worth making. With no change since it failed, that is never."""
        if (failed_at := self._failed_at.get(search)) is not None:
            if self._changed_at < failed_at:
                return math.inf
            if self._now < failed_at + RETRY_AFTER:
                return failed_at + RETRY_AFTER
        return self._now + NEXT_PASS_AFTER if self._effort > EFFORT_PER_PASS else self._now

    def add(self, search: Hashable, effort: int) -> None:
        self._effort += effort
        self._failed_at.pop(search, None)
        if self._effort > FREE_EFFORT:
            self._failed_at[search] = self._now
