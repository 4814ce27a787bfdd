"""Keeps a bug that one job, queue or step sets off from stopping the others.

A pass that breaks off leaves the planner's state half changed. So the error is passed on with its subject,
and the caller has the view set that subject aside and rebuild its state.
"""

from admission.model.keys import JobKey

SET_ASIDE_FOR = 60.0

Subject = JobKey | str  # a job; or words, such as "queue research"


class PlanningFault(Exception):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject if isinstance(subject, str) else f"job {subject}")
        self.subject = subject


class working_on:
    """A class, because a pass enters it often, and contextlib's wrapper costs several times as much."""

    __slots__ = ("_subject",)

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, PlanningFault):
            raise PlanningFault(self._subject) from error
