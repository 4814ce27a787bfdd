"""Keeps a bug that one job, queue or step sets off from stopping the others.

A pass that breaks off leaves the planner's state half changed. So the error is passed on with its subject,
and the caller has the view set that subject aside and rebuild its state.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from admission.model.keys import JobKey

SET_ASIDE_FOR = 60.0

Subject = JobKey | str  # a job; or words, such as "queue research"


class PlanningFault(Exception):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject if isinstance(subject, str) else f"job {subject}")
        self.subject = subject


@contextmanager
def working_on(subject: Subject) -> Iterator[None]:
    try:
        yield
    except PlanningFault:
        raise
    except Exception as error:
        raise PlanningFault(subject) from error
