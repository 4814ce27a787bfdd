"""Backs off from searches that have failed, which keeps a pass short whatever the backlog.

Cheap failures are simply repeated in the next pass. Beyond FREE_EFFORT, a failed search is remembered: it is
not repeated until something has changed, nor sooner than keeps all remembered searches to a small share of
the time. Beyond EFFORT_PER_PASS, new searches wait for the next pass.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

FREE_EFFORT = 600
EFFORT_PER_PASS = 1200
SECONDS_PER_EFFORT = 5e-6 / 0.02  # so that repeated searches take a fiftieth of the time
LONGEST_BACKOFF = 20.0
NEXT_PASS_AFTER = 0.1
COSTLY_STEP = 800


class _Failure(NamedTuple):
    at: float
    effort: int
    retry_at: float  # if something has changed
    void_at: float  # even if nothing has


class SearchBackoff:
    def __init__(self) -> None:
        self._failures: dict[Hashable, _Failure] = {}  # the oldest first
        self._remembered = 0  # their effort
        self.changed_at = -math.inf
        self._now = 0.0
        self._effort = 0

    def begin_pass(self, now: float, *, changed: bool) -> None:
        self._now, self._effort = now, 0
        if changed:
            self.note_change()

    def note_change(self) -> None:
        self.changed_at = self._now
        while self._failures:
            search, failure = next(iter(self._failures.items()))
            if failure.at + LONGEST_BACKOFF > self._now:
                break
            self._forget(search)

    def retry_at(self, search: Hashable) -> float:
        """When a search is next worth making."""
        if failure := self._failures.get(search):
            moment = (
                failure.retry_at if self.changed_at >= failure.at else max(failure.retry_at, failure.void_at)
            )
            if self._now < moment:
                return moment
        return self._now + NEXT_PASS_AFTER if self._effort > EFFORT_PER_PASS else self._now

    def add(self, search: Hashable, effort: int, void_at: float = math.inf) -> None:
        self._effort += effort
        self._forget(search)
        if self._effort > FREE_EFFORT:
            self._remembered += effort
            wait = min(LONGEST_BACKOFF, max(FREE_EFFORT, self._remembered) * SECONDS_PER_EFFORT)
            self._failures[search] = _Failure(self._now, effort, self._now + wait, void_at)

    def _forget(self, search: Hashable) -> None:
        if failure := self._failures.pop(search, None):
            self._remembered -= failure.effort


class Pace:
    """Puts a step that was costly the last time off to the next whole second, for one run to serve many."""

    def __init__(self) -> None:
        self.effort = 0  # of its last run
        self._due_at, self._is_put_off = math.inf, False

    def due_at(self, now: float) -> float:
        self._due_at = min(self._due_at, math.floor(now) + 1 if self.effort > COSTLY_STEP else now)
        return self._due_at

    def put_off(self) -> bool:
        """False if it has been since its last run."""
        was, self._is_put_off = self._is_put_off, True
        return not was

    def note_run(self, effort: int, unfinished: bool) -> None:
        self.effort, self._is_put_off = effort, False
        self._due_at = self._due_at if unfinished else math.inf
