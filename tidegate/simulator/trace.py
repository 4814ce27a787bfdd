"""A trace: the jobs to replay, when each arrives, and how long it takes at each size."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from admission.model.errors import InvalidField, quoted
from admission.model.jobs import MAX_WORKERS
from admission.model.words import counted
from tidegate.simulator.numerals import Numerals
from tidegate.simulator.table import Row, read_table

REQUIRED = ("name", "submit_seconds", "gpus", "run_seconds")
OPTIONAL = ("min_gpus", "max_gpus", "queue", "priority", "gpus_per_worker")
_BETWEEN_PAIRS = re.compile(r"[\s,;|]+(?=\d+\s*:)")
_CLOCK = re.compile(r"0\d:\d\d|\d\d?:0\d")  # what a spreadsheet makes of a pair, or of a duration
_JOINERS = re.compile("[\u200c\u200d]")  # Not printable to Python, but part of Persian words and of emoji.
_NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-")  # as R, pandas and databases export it

Curve = tuple[tuple[int, float], ...]  # whole run time by GPUs, smallest size first


@dataclass(frozen=True)
class TraceJob:
    row: int
    name: str
    submit: float
    gpus: int
    min_gpus: int
    max_gpus: int
    curve: Curve
    queue: str = ""
    priority: int = 0
    gpus_per_worker: int = 1

    def speed(self, gpus: int) -> float:
        """The part of the job that is done in a second."""
        index = bisect_left(self.curve, (gpus, 0.0))
        above, seconds_above = self.curve[index]
        if above == gpus:
            return 1 / seconds_above
        below, seconds_below = self.curve[index - 1]
        return ((above - gpus) / seconds_below + (gpus - below) / seconds_above) / (above - below)

    def rigid(self) -> "TraceJob":
        return replace(self, min_gpus=self.gpus, max_gpus=self.gpus)


class Trace(NamedTuple):
    jobs: list[TraceJob]  # in the file's order
    ignored_columns: list[str]


def read_trace(data: bytes) -> Trace:
    """Raises InvalidField, naming the row and the column."""
    table = read_table(data, REQUIRED, OPTIONAL)
    numerals = Numerals((text for row in table.rows for text in _numbers_in(row)), table.separator)
    jobs: dict[str, TraceJob] = {}
    queues: dict[str, str] = {}  # each one's first spelling
    for row in table.rows:
        job = _RowReader(row, numerals).job()
        job = replace(job, queue=queues.setdefault(job.queue.lower(), job.queue))
        if job.name in jobs:
            raise row.error("name", f"{quoted(job.name)} is in row {jobs[job.name].row} too; rename one")
        jobs[job.name] = job
    if not jobs:
        raise InvalidField("the file", "has a header but no jobs; add a row for each job")
    return Trace(list(jobs.values()), table.ignored)


def _numbers_in(row: Row) -> Iterator[str]:
    for column, cell in row.cells.items():
        if column not in ("name", "queue"):
            yield from (pair.rpartition(":")[2].strip() for pair in _BETWEEN_PAIRS.split(cell))


class _RowReader:
    def __init__(self, row: Row, numerals: Numerals) -> None:
        self.row, self.numerals = row, numerals
        self.cells = {
            column: cell
            for column, cell in row.cells.items()
            if column in (*REQUIRED, "queue") or cell.lower() not in _NO_VALUE
        }

    def job(self) -> TraceJob:
        row, cells = self.row, self.cells
        for column in REQUIRED:
            if column not in cells:
                raise row.error(column, "is empty; fill it in, or remove the row")
        for column in ("name", "queue"):
            if not " ".join(_JOINERS.sub("", cells.get(column, "")).split()).isprintable():
                raise row.error(column, f"{quoted(cells[column])} has a control character; remove it")
        submit = self._number("submit_seconds", cells["submit_seconds"])
        if submit < 0:
            raise row.error("submit_seconds", f"{submit:g} is negative; count from the start of the trace")
        gpus, per_worker = self._size("gpus", 0), self._size("gpus_per_worker", 1)
        low, high = self._range(gpus, per_worker)
        return TraceJob(
            row.number,
            " ".join(cells["name"].split()),
            submit,
            gpus,
            low,
            high,
            self._curve(gpus, low, high),
            unicodedata.normalize("NFKC", " ".join(cells.get("queue", "").split())),
            self._whole("priority", cells.get("priority", "0")),
            per_worker,
        )

    def _range(self, gpus: int, per_worker: int) -> tuple[int, int]:
        """The elastic range in whole workers, as the webhook would round it."""
        row, low, high = self.row, self._size("min_gpus", gpus), self._size("max_gpus", gpus)
        if gpus % per_worker:
            raise row.error("gpus", f"{gpus} is not a multiple of gpus_per_worker, {per_worker}; change one")
        if low > gpus:
            raise row.error("min_gpus", f"{low} is above gpus, {gpus}; write at most that")
        if high < gpus:
            raise row.error("max_gpus", f"{high} is below gpus, {gpus}; write at least that")
        for column, size in (("gpus", gpus), ("max_gpus", high)):
            if size // per_worker > MAX_WORKERS:
                raise row.error(column, f"{size} is more than the {MAX_WORKERS} workers that a job may have")
        return low + -low % per_worker, high - high % per_worker

    def _curve(self, gpus: int, low: int, high: int) -> Curve:
        row, cell = self.row, self.cells["run_seconds"]
        if ":" not in cell:
            seconds = self._seconds(cell)
            return tuple((size, seconds * gpus / size) for size in sorted({low, gpus, high}))
        if _CLOCK.fullmatch(cell):
            fix = "write the run time in seconds, or SIZE:SECONDS without leading zeros"
            raise row.error("run_seconds", f"{quoted(cell)} looks like a clock's time; {fix}")
        times: dict[int, float] = {}
        for pair in _BETWEEN_PAIRS.split(cell.rstrip(",;")):
            parts = [part.strip() for part in pair.split(":")]
            if len(parts) != 2 or not parts[0].isdecimal() or self._whole("run_seconds", parts[0]) < 1:
                fix = "write pairs such as 2:900 4:500, and in a spreadsheet format the column as text"
                raise row.error("run_seconds", f"{quoted(pair)} is not SIZE:SECONDS; {fix}")
            size, seconds = int(parts[0]), self._seconds(parts[1])
            if times.setdefault(size, seconds) != seconds:
                raise row.error("run_seconds", f"size {size} has two times; keep one")
        for size in (low, high):
            if not min(times) <= size <= max(times):
                fix = f"add {size}:SECONDS, or narrow the job's range"
                raise row.error("run_seconds", f"has no time for {counted(size, 'GPU')}; {fix}")
        return tuple(sorted(times.items()))

    def _seconds(self, text: str) -> float:
        seconds = self._number("run_seconds", text)
        if seconds < 0.001:
            raise self.row.error("run_seconds", f"{quoted(text)} is not a run time; write 0.001 or more")
        return seconds

    def _size(self, column: str, default: int) -> int:
        size = self._whole(column, self.cells[column]) if column in self.cells else default
        if size < 1:
            raise self.row.error(column, f"{size} is not a number of GPUs; write 1 or more")
        return size

    def _whole(self, column: str, text: str) -> int:
        number = self._number(column, text)
        if not number.is_integer():
            raise self.row.error(column, f"{quoted(text)} has a fraction; write a whole number")
        return int(number)

    def _number(self, column: str, text: str) -> float:
        try:
            return self.numerals.read(text)
        except ValueError as error:
            raise self.row.error(column, str(error)) from error
