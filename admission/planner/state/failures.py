"""The nodes on which one gang's pods have failed, and so where it would rather not go."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from admission.model.words import listed

REMEMBER_FOR = 2 * 3600.0  # longer than any backoff
NO_EVICTIONS_FOR = 3600.0
NO_MOVES_FOR = 3600.0  # doubled by each further move that fails


class Mode(Enum):
    """How a pod failed, which says how far that speaks against its node."""

    REJECTED = auto()
    NOT_STARTED = auto()
    CRASHED = auto()
    OWN_FAULT = auto()


class Failure(NamedTuple):
    """The latest of a gang's failures on one node."""

    what: str
    mode: Mode
    pod_set: int
    at: float
    streak: int  # tries in a row that failed there
    pods: frozenset[str]  # the UIDs of the pods of that try
    worked_on: int = 0  # the most other nodes on which pods of that set have been ready since
    counted: bool = False  # against the node


class FailureHistory:
    __slots__ = (
        "_evicted_others_at",
        "_failed_moves",
        "_isolated_at",
        "_refusal",
        "avoid",
        "by_node",
        "has_evicted",
        "no_evictions_until",
        "no_moves_until",
        "victim_seen",
    )

    def __init__(self) -> None:
        self._evicted_others_at = -math.inf
        self.clear()

    def clear(self) -> None:
        self.by_node: dict[str, Failure] = {}  # The gang goes to these only as a last resort,
        self.avoid: dict[str, float] = {}  # and to these not at all, until the given time.
        self.no_evictions_until = self.no_moves_until = 0.0
        self._failed_moves = 0
        self.has_evicted = False  # since it last ran. Its status says so only from its admission on.
        self.victim_seen = False  # That eviction was not only decided, but written.
        self._isolated_at: float | None = None
        self._refusal = ""  # the scheduler's latest words

    def record(self, node: str, failure: Failure, avoid_for: float = 0) -> None:
        """A gang that fails on the nodes that it evicted others for evicts nobody more for a while."""
        self.by_node[node] = failure
        if avoid_for:
            self.avoid[node] = failure.at + avoid_for
            if failure.at < self._evicted_others_at + NO_EVICTIONS_FOR:
                self.no_evictions_until = failure.at + NO_EVICTIONS_FOR

    def avoid_until(self, node: str, moment: float, refusal: str) -> None:
        self.avoid[node], self._refusal = moment, refusal

    def note_eviction(self, now: float) -> None:
        self._evicted_others_at, self.has_evicted = now, True

    def note_victim(self, now: float) -> None:
        if not self.has_evicted:
            self.note_eviction(now)
        self.victim_seen = True

    def note_running(self) -> None:
        self.has_evicted = self.victim_seen = False

    def note_failed_move(self, now: float) -> None:
        self.no_moves_until = now + NO_MOVES_FOR * 2 ** min(self._failed_moves, 10)
        self._failed_moves += 1

    def isolated_since(self, now: float) -> float:
        """Notes that the job can reach none of its workers. Returns when that first happened."""
        self._isolated_at = self._isolated_at or now
        return self._isolated_at

    def forgive(self, node: str) -> bool:
        """Returns whether the gang had failed there."""
        if known := self.by_node.pop(node, None):
            self.avoid.pop(node, None)
        return known is not None

    def expire_avoidance(self, now: float) -> None:
        if self.avoid:
            self.avoid = {node: until for node, until in self.avoid.items() if until > now}

    def expire_failures(self, now: float) -> None:
        if self.by_node:
            self.by_node = {node: each for node, each in self.by_node.items() if each.at + REMEMBER_FOR > now}

    def describe(self, nodes: Iterable[str]) -> str:
        """Why the gang keeps off these nodes."""
        named = [
            f"{node} ({self.by_node[node].what})" if node in self.by_node else node for node in sorted(nodes)
        ]
        said = f" (the scheduler: {self._refusal})" if self._refusal else ""
        return f"its pods failed on {listed(named)}{said}"
