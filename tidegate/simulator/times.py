"""Reads dates and durations as schedulers and spreadsheets spell them, and never guesses at 03/04/2026."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property

from dateutil import parser

from admission.model.errors import InvalidField, quoted
from admission.model.times import parse_duration
from tidegate.simulator.numerals import LARGEST

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_WHOLE_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d|(?=.*\b\d{4}\b)(?=.*(?<![:\d])\d\d?(?![:\d])).*[A-Za-z]{3}")
_CLOCK = re.compile(r"(?:(\d{1,5})(?:-| days?,? ))?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)


def duration(text: str) -> float | None:
    """The seconds in `[D-]HH:MM:SS`, `2 days, 1:00:00` or `1h30m`. None for anything else."""
    if match := _CLOCK.fullmatch(text):
        return int(match[1] or 0) * 86400 + int(match[2]) * 3600 + int(match[3]) * 60 + float(match[4])
    if not text.endswith(("h", "m", "s")):
        return None
    try:
        return min(LARGEST, parse_duration(text, ""))
    except InvalidField:
        return None


def is_iso(text: str) -> bool:
    return bool(_ISO.match(text))


class Dates:
    """One file's way to write dates, learnt from those of them that can be read in one way only."""

    def __init__(self, samples: Iterable[str]) -> None:
        """The samples are read only if a date is ambiguous."""
        self._samples = samples

    @cached_property
    def _orders(self) -> set[bool]:
        """Whether the day comes first, as far as the samples tell."""
        pairs = ((int(each[1]), int(each[3])) for each in map(_YEAR_LAST.match, self._samples) if each)
        return {first > 12 for first, second in pairs if max(first, second) > 12}

    def read(self, text: str) -> float:
        """Unix time. A date without an offset is taken as UTC. Raises ValueError, with what is wrong."""
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = self._spelled_otherwise(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _spelled_otherwise(self, text: str) -> datetime:
        problem = f"{quoted(text)} is not a number or a date; write seconds, or 2026-03-01 09:00:00"
        day_first = False
        if match := _YEAR_LAST.match(text):
            orders = {True} if match[2] == "." else self._orders
            if len(orders) != 1:
                raise ValueError(
                    f"{quoted(text)} may start with its day or its month; write dates as YYYY-MM-DD"
                )
            [day_first] = orders
        elif not _WHOLE_DATE.match(text):  # The parser would fill in what is missing from today's date.
            raise ValueError(problem)
        try:
            moment = parser.parse(text, dayfirst=day_first, tzinfos=lambda _name, offset: offset)
            moment.utcoffset()  # refuses an offset of a day or more
        except (ValueError, OverflowError) as error:
            raise ValueError(problem) from error
        return moment
