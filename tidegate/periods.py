"""The options that choose a period."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from admission.model.errors import InvalidField, quoted
from admission.model.times import format_time, parse_duration

_F = TypeVar("_F", bound=Callable[..., Any])
_DAYS = re.compile(r"(?:(\d{1,4})w)?(?:(\d{1,5}(?:\.\d+)?)d)?(.*)", re.ASCII | re.DOTALL)
_MONTHS = re.compile(r"[\d.]+M")  # or minutes: nobody can tell
EARLIEST = 86400.0


def parse_period_end(text: str, now: float) -> float:
    """A time ago, or a date. Raises ValueError, with the fix."""
    written = text.strip()
    if re.match(r"\d{4}-\d\d", written):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(f"{written}-01" if len(written) == 7 else written.upper())
            return max(EARLIEST, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    elif written and not _MONTHS.fullmatch(written) and (match := _DAYS.fullmatch(written.lower())):
        with suppress(InvalidField):
            days = 7 * int(match[1] or 0) + float(match[2] or 0)
            return max(EARLIEST, now - days * 86400 - parse_duration(match[3] or "0", ""))
    examples = "how long ago, as 7d or 12h, or a date in UTC, as 2027-01-12 or 2027-01-12T08:00:00+01:00"
    raise ValueError(f"{quoted(text)} is not a time; write {examples}")


def period(since: str, until: str | None) -> tuple[float, float]:
    now, ends = time.time(), []
    for option, text in (("--since", since), ("--until", until or "0")):
        try:
            ends.append(min(now, parse_period_end(text, now)))
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=option) from error
    if ends[0] >= ends[1]:
        raise click.UsageError(f"the period ends at {format_time(ends[1])}; write a --since before that")
    return ends[0], ends[1]


def period_options(default: str) -> Callable[[_F], _F]:
    since = click.option(
        "--since", default=default, show_default=True, metavar="WHEN", help="How long ago, or a date in UTC."
    )
    until = click.option("--until", metavar="WHEN", help="The period's end. Default: now.")
    return lambda command: since(until(command))
