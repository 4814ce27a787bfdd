"""Durations and moments. Inside Tidegate both are seconds, and a moment counts from the Unix epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from admission.model.errors import InvalidField, quoted

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(ms|us|µs|ns|h|m|s)", re.ASCII)
_DURATION = re.compile(f"(?:{_PART.pattern})+|0", re.ASCII)
_LONGEST = 2**63 / 1e9

HORIZON = 10 * 365 * 86400.0  # What is further off is as good as never.
_LAST_MOMENT = datetime.max.replace(tzinfo=UTC, microsecond=0).timestamp()

FIRST_BACKOFF = 60.0
LONGEST_BACKOFF = 3600.0


def backoff(first: float, failures: int) -> float:
    """How long a job waits before it tries again, after so many earlier failures in a row."""
    return min(LONGEST_BACKOFF, first * 2.0 ** min(failures, 20))


def parse_duration(value: object, field: str) -> float:
    text = str(value)
    if len(text) > 64 or not _DURATION.fullmatch(text):
        raise InvalidField(field, f"{quoted(value)} is not a duration; write one such as 90s, 5m or 1h30m")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if seconds > _LONGEST:
        raise InvalidField(field, f"{quoted(value)} is too long; write less than 290 years")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as 1h30m."""
    hours, rest = divmod(max(0, round(seconds)), 3600)
    minutes, whole = divmod(rest, 60)
    parts = [(hours, "h"), (minutes, "m")] if hours else [(minutes, "m"), (whole, "s")]
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def parse_time(text: str | None) -> float | None:
    """The API server also stores the year 0, which Python cannot read."""
    return datetime.fromisoformat("0001" + text[4:] if text < "0001" else text).timestamp() if text else None


def parse_moment(value: object, field: str) -> float:
    """One that a person has written."""
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(str(value).upper())).tzinfo:
            return min(_LAST_MOMENT, max(1.0, moment.timestamp()))
    raise InvalidField(field, f"{quoted(value)} is not a time; write one such as 2027-01-12T08:00:00Z")


def format_time(moment: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")
