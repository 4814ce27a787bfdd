"""What the planner and an elastic runtime tell each other."""

from typing import NamedTuple


class ElasticState(NamedTuple):
    """The defaults describe a job whose training has not started."""

    min_np: int = 0  # what the framework was started with, and cannot go below
    training: frozenset[str] = frozenset()  # the UIDs of the workers that it has been told to use
    obstacle: str | None = None  # why it cannot be resized, and what to check
    obstacle_since: float = 0.0


NOT_STARTED = ElasticState()


class Membership(NamedTuple):
    """The workers that should train, in the runtime's own format, as an annotation on one set's pods."""

    pod_set: int
    text: str


class Complaint(NamedTuple):
    """Why a running job cannot use one of its workers."""

    what: str
    about_all: bool = False  # It can use no other worker either, so the job may be at fault.
