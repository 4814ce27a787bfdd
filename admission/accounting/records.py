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
from itertools import accumulate, pairwise
from typing import Any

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


@dataclass
class Series:
    """Times in its tables are milliseconds after `begins`."""

    begins: float
    until: float
    tables: dict[str, Table] = field(
        default_factory=lambda: {name: {each: [] for each in columns} for name, columns in _TABLES.items()}
    )

    def add(self, spec: Json) -> None:
        """Raises ValueError, with what is wrong, and is then unchanged."""
        if spec["version"] != VERSION:
            raise ValueError(f"has format {spec['version']}; upgrade Tidegate")
        try:
            stored = orjson.loads(zlib.decompress(base64.b64decode(spec["data"])))
            page = {name: {c: stored[name][c] for c in columns} for name, columns in _TABLES.items()}
            for table in page.values():
                table |= {column: list(accumulate(table[column])) for column in table.keys() & _AS_STEPS}
            known = len(self.tables["holders"]["name"]) + len(page["holders"]["name"])
            even = all(len(set(map(len, table.values()))) == 1 for table in page.values())
            whole = even and max([-1, *page["changes"]["holder"], *page["endings"]["holder"]]) < known
        except (ValueError, LookupError, TypeError, zlib.error):
            whole = False
        if not whole:
            raise ValueError("is damaged; restore it from a backup")
        for name, table in page.items():
            for column, values in table.items():
                self.tables[name][column] += values
        self.until = max(self.until, parse_time(spec["until"]) or 0.0)


def read_series(records: Iterable[Json]) -> tuple[list[Series], list[str]]:
    """In order, each ending where the next begins at the latest. Also says what could not be read."""
    pages: dict[float, list[Json]] = {}
    for record in records:
        pages.setdefault(parse_time(record["spec"]["from"]) or 0.0, []).append(record)
    found, problems = [], []
    for begins in sorted(pages):
        series = Series(begins, begins)
        for number, record in enumerate(sorted(pages[begins], key=lambda each: each["spec"]["page"])):
            try:
                if record["spec"]["page"] != number:
                    raise ValueError("follows a page that is missing; restore that from a backup")
                series.add(record["spec"])
            except ValueError as error:
                lacking = f"left out from {format_time(series.until)}"
                problems.append(
                    f"that day's usage is {lacking}: UsageRecord {record['metadata']['name']} {error}"
                )
                break
        found += [series] if series.until > begins else []
    for earlier, later in pairwise(found):
        earlier.until = min(earlier.until, later.begins)
    return found, problems
