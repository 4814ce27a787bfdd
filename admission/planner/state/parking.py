"""Parks queues in which nothing could start, so that a pass costs what has changed and not every queue.

A parked queue keeps its place in the order and the nodes that it reserves. It is looked at again when one of
its own gangs changes, when one of its timers is due, or when a node has gained room and is still unreserved
at its turn. Anything else that could help it, such as another queue beginning to borrow, is noticed within
LONGEST. Few queues are cheap, and are never parked.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from admission.model.keys import JobKey
from admission.planner.state.feasibility import ANY_POD
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.node_table import Mask, NodeTable, Numbers
from admission.planner.state.nodes import Scenario
from admission.planner.state.pending import Scope

FEW_QUEUES = 32
SHORTEST, LONGEST = 20.0, 60.0
GOING_ON = 6  # times as many turns, in a pass that goes on from another


class Order(NamedTuple):
    """Compares the next gangs of different queues. The lowest goes first."""

    standing: int
    share: float
    starved_since: float
    rank: Rank
    charges: tuple[tuple[str, int], ...]  # by pool. Ranks differ, so this is never compared.


@dataclass(slots=True)
class Reservation:
    gang: Gang
    pool: str
    against_all: bool  # or else only against borrowers
    lacks_quota: bool = False  # Then it holds nodes only for a start that time limits tell.
    rows: Numbers | None = None  # They are chosen only when somebody might take them.
    start: float | None = None  # when those will be free, if time limits tell

    def choose(self, rows: Numbers, start: float | None) -> None:
        self.rows, self.start = rows, start


class Turn(NamedTuple):
    """What a queue's turn came to, if nothing started."""

    order: Order
    reservations: list[Reservation]
    blockers: list[tuple[JobKey, Scope]]
    void_at: float
    borrows: bool = False  # None of its gangs can be inside a guarantee.


class Parked(NamedTuple):
    turn: Turn
    number: int  # of the pass
    at: float
    retry_at: float  # if anything has changed


class Parking:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.queues: dict[str, Parked] = {}
        self._number, self._parked, self._nodes_version = 0, 0, -1
        self._gained_in = np.zeros(0, np.int64)  # by row: the pass in which the node last gained room
        self._room: list[Numbers] = []
        self._unfinished = self._most_parked = 0  # passes in a row that ended early, and parked no more
        self._ended_early = False

    def park(self, queue: str, turn: Turn, now: float) -> None:
        self._parked += 1
        wait = SHORTEST + (LONGEST - SHORTEST) * (self._parked * 0.618 % 1)  # so that few are due at once
        self.queues[queue] = Parked(turn, self._number, now, math.ceil(now + wait))  # One pass serves many.

    def unpark(self, queue: str) -> None:
        self.queues.pop(queue, None)

    def _measure(self) -> list[Numbers]:
        table = self._table
        return [table.slack(Scenario.NOW), table.slack(Scenario.AT_MINIMUM), table.free("pods", Scenario.NOW)]

    def begin_pass(self) -> None:
        room, self._number = self._measure(), self._number + 1
        if self._nodes_version != self._table.nodes_version:
            self._nodes_version = self._table.nodes_version
            self._gained_in = np.full(len(room[0]), self._number)
        else:
            for now, before in zip(room, self._room, strict=True):
                self._gained_in[now > before] = self._number
        self._room = [each.copy() for each in room]

    @property
    def urgency(self) -> int:
        """A pass that goes on from another does more, since each pays for keeping all queues' places.

        It grows further if the queues that are unparked again and again use up every pass.
        """
        return (GOING_ON if self._ended_early else 1) << (self._unfinished // 16)

    def end_pass(self, finished: bool) -> None:
        self._ended_early = not finished
        gained = finished or len(self.queues) > self._most_parked
        self._unfinished = 0 if gained else self._unfinished + 1
        self._most_parked = 0 if finished else max(self._most_parked, len(self.queues))
        self._room = list(map(np.minimum, self._room, self._measure()))

    def latest_gain(self, reserved: Mask | None) -> int:
        """The last pass in which a node gained room that it still has, and that is not reserved."""
        table = self._table
        usable = (table.slack(Scenario.AT_MINIMUM) > 0) & table.allowing(ANY_POD)
        return int(self._gained_in[usable if reserved is None else usable & ~reserved].max(initial=0))
