"""What the planner remembers between passes about the nodes that it has asked for, keeps, or would let go."""

from dataclasses import dataclass, field
from typing import NamedTuple

from admission.model.autoscaling import Answer, NodeRequest
from admission.model.keys import JobKey
from admission.planner.state.demand import Demand
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment
from admission.planner.state.tables import put


@dataclass(eq=False, slots=True)
class Wait:
    """A gang whose nodes are on their way."""

    gang: Gang
    pool: str
    demand: Demand
    # Its places, on real nodes and prospective ones. They are in the cache only while gangs are admitted.
    holds: list[Assignment] | None = None  # None until they have been chosen
    whole: bool = False  # whether all of its pods have one
    asked: list[Assignment] = field(default_factory=list)  # anybody's, on the new nodes that it asks for

    def hold(self, holds: list[Assignment], whole: bool) -> None:
        self.holds, self.whole = holds, whole

    def ask_for(self, asked: list[Assignment]) -> None:
        self.asked = asked


class SpareWish(NamedTuple):
    """The new nodes that an elastic gang would grow onto."""

    request: NodeRequest
    holds: list[Assignment]


class Scaling:
    def __init__(self) -> None:
        self.waits: dict[JobKey, Wait] = {}
        self.loose = False  # One has ended, so the others may fit on fewer nodes.
        self.answers: dict[JobKey, Answer] = {}
        self.wishes: dict[str, dict[JobKey, SpareWish]] = {}  # by pool
        self.spare_backoff: dict[str, tuple[float, int]] = {}  # by pool: until when, and how often in a row
        self.reserved: set[str] | None = None  # for gangs that wait for others to end; None until known
        self.unneeded: dict[str, dict[str, float]] = {}  # by pool and node: since when no gang has needed it

    def begin(self, gang: Gang, pool: str) -> Wait:
        wait = self.waits[gang.key] = Wait(gang, pool, gang.demand)
        return wait

    def end(self, gang: Gang) -> None:
        if gang.key in self.waits:
            del self.waits[gang.key]
            self.answers.pop(gang.key, None)
            self.loose = True

    def take_loose(self) -> bool:
        loose, self.loose = self.loose, False
        return loose

    def put_answer(self, key: JobKey, answer: Answer | None) -> bool:
        return key in self.waits and put(self.answers, key, answer)

    def answer_to(self, gang: Gang) -> Answer | None:
        answer, request = self.answers.get(gang.key), gang.status.node_request
        return answer if answer and request and answer.request == request[:2] else None

    def put_wishes(self, pool: str, wishes: dict[JobKey, SpareWish]) -> None:
        put(self.wishes, pool, wishes or None)

    def put_spare_backoff(self, pool: str, backoff: tuple[float, int] | None) -> None:
        put(self.spare_backoff, pool, backoff)

    def put_reserved(self, nodes: set[str] | None) -> None:
        self.reserved = nodes

    def put_unneeded(self, pool: str, nodes: list[str], now: float) -> dict[str, float]:
        known = self.unneeded.get(pool, {})
        self.unneeded[pool] = {name: known.get(name, now) for name in nodes}
        return self.unneeded[pool]

    def held_nodes(self) -> set[str]:
        return {each.node for wait in self.waits.values() for each in wait.holds or ()} | (
            self.reserved or set()
        )
