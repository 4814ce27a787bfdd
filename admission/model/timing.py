"""What a job says about time: how long it may run, and how it is to be stopped."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json
from admission.model.metadata import annotations_of, value_at
from admission.model.times import parse_duration

_T = TypeVar("_T")
# As Linux numbers them, whatever machine reads the job. Not INT: shells and Python catch that unasked.
SIGNALS = {"USR1": 10, "USR2": 12, "HUP": 1, "QUIT": 3, "ALRM": 14, "TERM": 15, "URG": 23}


class Timing(NamedTuple):
    time_limit: float | None = None  # summed over its starts
    active_deadline: float | None = None  # of each start; its operator enforces this
    notice: bool = False  # It is to be told before it is stopped.
    signal: int | None = None  # that comes with the notice
    restartable: bool = False


NO_TIMING = Timing()


def parse_time_limit(value: object, field: str) -> float:
    if (seconds := parse_duration(value, field)) < 1:
        raise InvalidField(field, f"{quoted(value)} leaves no time to run; write at least 1s, or remove it")
    return seconds


def _signal(text: str, field: str) -> int:
    for name, number in SIGNALS.items():
        if text.upper() in (name, f"SIG{name}", str(number)):
            return number
    raise InvalidField(field, f"{quoted(text)} cannot be sent; write one of {', '.join(SIGNALS)}")


def parse_flag(text: str, field: str) -> bool:
    if text not in ("true", "false"):
        raise InvalidField(field, f'is {quoted(text)}; write "true" or "false"')
    return text == "true"


def check_timing(job: Json, old: Json | None) -> None:
    """Raises InvalidField for a value that this write brings in."""
    before = annotations_of(old) if old else {}
    parsers = {keys.TIME_LIMIT: parse_time_limit, keys.NOTICE_SIGNAL: _signal, keys.RESTARTABLE: parse_flag}
    for key, parse in parsers.items():
        if (text := annotations_of(job).get(key)) not in (None, before.get(key)):
            parse(str(text), f"metadata.annotations[{key}]")


def timing_of(job: Json) -> Timing:
    """A bad value counts as none: the first release stored these annotations unread."""
    annotations = annotations_of(job)

    def read(key: str, parse: Callable[[str, str], _T]) -> _T | None:
        if key in annotations:
            with suppress(InvalidField):
                return parse(str(annotations[key]), key)
        return None

    spec, signal = job.get("spec"), read(keys.NOTICE_SIGNAL, _signal)
    deadline = value_at(spec, "activeDeadlineSeconds") or value_at(spec, "runPolicy", "activeDeadlineSeconds")
    timing = Timing(
        read(keys.TIME_LIMIT, parse_time_limit),
        deadline if type(deadline) is int and deadline > 0 else None,
        keys.DRAIN_TIMEOUT in annotations or signal is not None,
        signal,
        bool(read(keys.RESTARTABLE, parse_flag)),
    )
    return NO_TIMING if timing == NO_TIMING else timing
