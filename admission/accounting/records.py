"""The UsageRecord format. Later releases must read it; docs/accounting.md describes it.

A *series* is what one leader has recorded on one day, in numbered pages. It opens with all that was held at
its beginning, and then has only changes, so a job that just runs adds nothing. Pages refer to holders by
their number in the series.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from admission.accounting.entries import Change, Ending, Guarantee, Holder
from admission.model.keys import Json
from admission.model.times import format_time, parse_time

VERSION = 1
DAY = 86400
DAY_LABEL = "tidegate.io/day"
_TABLES = {
    "holders": (
        "namespace", "pool", "resource", "name", "kind", "submitted", "start", "queue", "user", "saves",
        "least", "most", "perWorker", "priority", "timeLimit",
    ),
    "changes": ("at", "holder", "by"),
    "endings": ("at", "holder", "stop"),
    "guarantees": ("at", "queue", "pool", "amount", "parent"),
}  # fmt: skip
_AS_STEPS = ("at", "holder", "submitted")  # Each is stored as its difference from the one before.

Entry = Holder | Change | Ending | Guarantee
Table = dict[str, list[Any]]  # by column


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y%m%d")


def days_between(since: float, until: float) -> str:
    """A label selector."""
    return f"{DAY_LABEL}>{day_of(since - DAY)},{DAY_LABEL}<{day_of(until + DAY)}"


def encode(entries: Iterable[Entry], numbers: Mapping[Holder, int], begins: float) -> str:
    rows: dict[str, list[Sequence[Any]]] = {name: [] for name in _TABLES}
    for each in entries:
        if isinstance(each, Holder):
            rows["holders"].append(each)
        elif isinstance(each, Guarantee):
            rows["guarantees"].append((round(1000 * (each.at - begins)), *each[1:]))
        else:
            table = "changes" if isinstance(each, Change) else "endings"
            rows[table].append((round(1000 * (each.at - begins)), numbers[each.holder], each[2]))
    tables: dict[str, Table] = {}
    for name, columns in _TABLES.items():
        table_rows = rows[name]
        tables[name] = {column: [row[index] for row in table_rows] for index, column in enumerate(columns)}
        for column in tables[name].keys() & _AS_STEPS:
            tables[name][column] = [after - before for before, after in pairwise((0, *tables[name][column]))]
    return base64.b64encode(zlib.compress(orjson.dumps(tables))).decode()


def render(begins: float, page: int, until: float, data: str) -> Json:
    begin, end = (format_time(each, "milliseconds") for each in (begins, until))
    name = "".join(filter(str.isdigit, begin))
    return {
        "metadata": {"name": f"{name[:8]}-{name[8:]}-{page:04}", "labels": {DAY_LABEL: day_of(begins)}},
        "spec": {"version": VERSION, "from": begin, "until": end, "page": page, "data": data},
    }


class Page(NamedTuple):
    name: str
    begins: float
    number: int
    until: float
    version: int
    tables: dict[str, Table] | None  # None if they cannot be read


def read_page(record: Json) -> Page:
    spec = record["spec"]
    begins, until = (parse_time(spec[each]) or 0.0 for each in ("from", "until"))
    tables = _decode(spec["data"]) if spec["version"] == VERSION else None
    return Page(record["metadata"]["name"], begins, spec["page"], until, spec["version"], tables)


def _decode(data: str) -> dict[str, Table] | None:
    try:
        stored = orjson.loads(zlib.decompress(base64.b64decode(data)))
        tables = {name: {c: stored[name][c] for c in columns} for name, columns in _TABLES.items()}
        for table in tables.values():
            table |= {
                column: list(accumulate(table[column], initial=0))[1:] for column in table.keys() & _AS_STEPS
            }
        even = all(len(set(map(len, each.values()))) == 1 for each in tables.values())
        return tables if even else None
    except (ValueError, LookupError, TypeError, zlib.error):
        return None


@dataclass
class Series:
    """Times in its tables are milliseconds after `begins`."""

    begins: float
    until: float
    tables: dict[str, Table] = field(
        default_factory=lambda: {name: {each: [] for each in columns} for name, columns in _TABLES.items()}
    )

    def add(self, page: Page) -> None:
        """Raises ValueError, with what is wrong, and is then unchanged."""
        if page.version != VERSION:
            raise ValueError(f"has format {page.version}; upgrade Tidegate")
        if page.tables is None or not self._knows_holders(page.tables):
            raise ValueError("is damaged; restore it from a backup")
        for name, table in page.tables.items():
            for column, values in table.items():
                self.tables[name][column] += values
        self.until = max(self.until, page.until)

    def _knows_holders(self, more: dict[str, Table]) -> bool:
        known = len(self.tables["holders"]["name"]) + len(more["holders"]["name"])
        return all(max(more[each]["holder"], default=-1) < known for each in ("changes", "endings"))


def read_series(records: Iterable[Json]) -> tuple[list[Series], list[str]]:
    return join_pages(map(read_page, records))


def join_pages(pages: Iterable[Page]) -> tuple[list[Series], list[str]]:
    """In order, each ending where the next begins at the latest. Also says what could not be read."""
    found, problems = [], []
    for begins, own in groupby(sorted(pages, key=attrgetter("begins", "number")), attrgetter("begins")):
        series = Series(begins, begins)
        for number, page in enumerate(own):
            try:
                if page.number != number:
                    raise ValueError("follows a page that is missing; restore that from a backup")
                series.add(page)
            except ValueError as error:
                lacking = f"left out from {format_time(series.until)}"
                problems.append(f"that day's usage is {lacking}: UsageRecord {page.name} {error}")
                break
        found += [series] if series.until > begins else []
    for earlier, later in pairwise(found):
        earlier.until = min(earlier.until, later.begins)
    return found, problems
