"""What the planner has been told about Kueue, for the queues whose quota Kueue keeps."""

from collections.abc import Mapping, Sequence

from admission.model.keys import JobKey
from admission.model.policies import Problem
from admission.model.reservations import QuotaReservation
from admission.planner.state.tables import put


class KueueState:
    def __init__(self) -> None:
        self.reservations: dict[JobKey, QuotaReservation] = {}
        self.messages: dict[JobKey, str] = {}  # why a job has none; empty while an answer is expected
        self.problems: Mapping[str, Sequence[Problem]] = {}  # by queue

    def put_reservation(self, key: JobKey, reservation: QuotaReservation | None, message: str | None) -> bool:
        """Returns whether the reservation changed."""
        put(self.messages, key, message)
        return put(self.reservations, key, reservation)

    def put_problems(self, problems: Mapping[str, Sequence[Problem]]) -> bool:
        """Returns whether they changed."""
        before, self.problems = self.problems, problems
        return before != problems

    def clear(self) -> None:
        self.reservations, self.messages, self.problems = {}, {}, {}
