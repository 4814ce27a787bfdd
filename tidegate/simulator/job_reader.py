"""Turns the cells of one row into a job, whichever format they came from."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterator

from admission.model.errors import InvalidField, quoted
from admission.model.jobs import MAX_WORKERS
from admission.model.words import counted
from tidegate.simulator.formats.rows import NO_VALUE, TABLE, Cause, Row, Source
from tidegate.simulator.formats.sacct import gpus_in
from tidegate.simulator.numerals import Numerals, is_number
from tidegate.simulator.times import Dates, duration, is_iso
from tidegate.simulator.trace import Curve, TraceJob
from tidegate.spreadsheet import without_guard

_TEXTS = ("name", "queue", "user", "namespace", "id")
_BETWEEN_PAIRS = re.compile(r"[\s,;|]+(?=\d+\s*:)")
_CLOCK = re.compile(r"0\d:\d\d|\d\d?:0\d")  # what a spreadsheet makes of a pair, or of a duration
_JOINERS = re.compile("[\u200c\u200d]")  # Not printable to Python, but part of Persian words and of emoji.
_RESOURCES = re.compile(r"[a-z]=\d|\bgpu:", re.IGNORECASE)
_NO_LIMIT = ("unlimited", "partition_limit", "infinite", "invalid", "inf", "never")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)


class JobReader:
    def __init__(self, source: Source, gpus_per_node: int | None) -> None:
        self.dated: bool | None = None  # whether arrivals are dates, once there has been one
        self.split = 0  # jobs whose nodes were larger than the cluster's
        self._source, self._gpus_per_node = source, gpus_per_node or sys.maxsize
        pairs = (pair for cell in self._samples() for pair in _BETWEEN_PAIRS.split(cell))
        self._numerals = Numerals((pair.rpartition(":")[2].strip() for pair in pairs), source.separator)
        self._dates = Dates(self._samples())
        self._row, self._cells = 0, dict[str, str]()

    def _samples(self) -> Iterator[str]:
        for row in self._source.rows():
            for column, cell in row.cells.items():
                if column not in _TEXTS and not is_iso(cell) and duration(cell) is None:
                    yield cell

    def read(self, row: Row) -> TraceJob | Cause:
        """Raises InvalidField, naming the row and the column."""
        self._row = row.number
        self._cells = cells = {
            column: cell
            for column, cell in row.cells.items()
            if (cell if column in _TEXTS else cell.lower() not in NO_VALUE)
        }
        written = cells.get("gpus", "0")
        if _RESOURCES.search(written):
            cells["gpus"] = written = str(gpus_in(written))
        if not self._whole("gpus", written):
            return Cause.NO_GPUS
        if isinstance(run := self._run_time(), Cause):
            return run
        if "submit_seconds" not in cells and self._source.format != TABLE:
            return Cause.NO_SUBMIT_TIME
        for column in ("name", "submit_seconds"):
            if column not in cells:
                raise self._error(column, "is empty; fill it in, or remove the row")
        gpus = self._size("gpus", 0)
        per_worker = self._size("gpus_per_worker", 1) if "gpus_per_worker" in cells else self._per_node(gpus)
        low, high = self._range(gpus, per_worker)
        if isinstance(run, str):
            curve = self._curve(run, low, high)
        else:
            curve = tuple((size, run * gpus / size) for size in sorted({low, gpus, high}))
        return TraceJob(
            row.number,
            self._text("name"),
            self._submit(),
            gpus,
            low,
            high,
            curve,
            unicodedata.normalize("NFKC", self._text("queue")),
            self._whole("priority", cells.get("priority", "0")),
            per_worker,
            self._time_limit(),
            self._restartable(),
            self._text("user"),
            self._text("namespace"),
        )

    def _text(self, column: str) -> str:
        text = without_guard(" ".join(self._cells.get(column, "").split()))
        if not text.isprintable() and not _JOINERS.sub("", text).isprintable():
            raise self._error(column, f"{quoted(self._cells[column])} has a control character; remove it")
        return text

    def _submit(self) -> float:
        submit, dated = self._moment("submit_seconds")
        if self.dated not in (None, dated):
            problem = "is a date, unlike those above" if dated else "is not a date like those above"
            raise self._error(
                "submit_seconds", f"{quoted(self._cells['submit_seconds'])} {problem}; write all alike"
            )
        if submit < 0 and not dated:
            raise self._error("submit_seconds", f"{submit:g} is negative; count from the start of the trace")
        self.dated = dated
        return submit

    def _moment(self, column: str) -> tuple[float, bool]:
        """Seconds, and whether they were written as a date."""
        text = self._cells[column]
        if not is_iso(text) and is_number(text):
            return self._number(column, text), False
        return self._parsed(column, self._dates.read, text), True

    def _run_time(self) -> float | str | Cause:
        """Seconds, or the text of SIZE:SECONDS pairs."""
        cells, headings = self._cells, self._source.headings
        if "start_time" in headings and "start_time" not in cells:
            return Cause.NEVER_STARTED
        if (text := cells.get("run_seconds")) is not None:
            if (seconds := duration(text)) is None and ":" in text:
                return text
            seconds = self._number("run_seconds", text) if seconds is None else seconds
            if not seconds or (seconds < 0 and self._source.format != TABLE):  # A clock was set back.
                return Cause.NO_RUN_TIME
            return self._at_least_a_tick(seconds, text)
        if "start_time" not in cells:
            return Cause.NO_RUN_TIME
        if "end_time" not in cells:
            return Cause.NO_END
        (start, dated), (end, end_dated) = self._moment("start_time"), self._moment("end_time")
        if dated != end_dated:
            raise self._error("end_time", "only one of the start and the end is a date; write both alike")
        return round(end - start, 6) if end - start >= 0.001 else Cause.NO_RUN_TIME

    def _per_node(self, gpus: int) -> int:
        """A worker for each node that the job had, if that divides evenly, or else for each GPU."""
        nodes = self._whole("nodes", self._cells.get("nodes", "0"))
        if nodes < 1 or gpus % nodes:
            return 1
        if (size := gpus // nodes) <= self._gpus_per_node:
            return size
        self.split += 1
        return next(part for part in range(self._gpus_per_node, 0, -1) if not size % part)

    def _range(self, gpus: int, per_worker: int) -> tuple[int, int]:
        """The elastic range in whole workers, as the webhook would round it."""
        low, high = self._size("min_gpus", gpus), self._size("max_gpus", gpus)
        if gpus % per_worker:
            raise self._error(
                "gpus", f"{gpus} is not a multiple of gpus_per_worker, {per_worker}; change one"
            )
        if low > gpus:
            raise self._error("min_gpus", f"{low} is above gpus, {gpus}; write at most that")
        if high < gpus:
            raise self._error("max_gpus", f"{high} is below gpus, {gpus}; write at least that")
        for column, size in (("gpus", gpus), ("max_gpus", high)):
            if size // per_worker > MAX_WORKERS:
                raise self._error(
                    column, f"{size} is more than the {MAX_WORKERS} workers that a job may have"
                )
        return low + -low % per_worker, high - high % per_worker

    def _curve(self, cell: str, low: int, high: int) -> Curve:
        foreign = self._source.headings.get("run_seconds") != "run_seconds"
        if _CLOCK.fullmatch(cell) or (foreign and re.fullmatch(r"\d\d?:[0-5]\d", cell)):
            fix = "write seconds, HH:MM:SS, or SIZE:SECONDS without leading zeros"
            raise self._error("run_seconds", f"{quoted(cell)} looks like a clock's time; {fix}")
        times: dict[int, float] = {}
        for pair in _BETWEEN_PAIRS.split(cell.rstrip(",;")):
            parts = [part.strip() for part in pair.split(":")]
            if len(parts) != 2 or not parts[0].isdecimal() or self._whole("run_seconds", parts[0]) < 1:
                fix = "write HH:MM:SS or pairs such as 2:900 4:500, and in a spreadsheet format them as text"
                raise self._error("run_seconds", f"{quoted(pair)} is not SIZE:SECONDS; {fix}")
            size, seconds = (
                int(parts[0]),
                self._at_least_a_tick(self._number("run_seconds", parts[1]), parts[1]),
            )
            if times.setdefault(size, seconds) != seconds:
                raise self._error("run_seconds", f"size {size} has two times; keep one")
        for size in (low, high):
            if not min(times) <= size <= max(times):
                fix = f"add {size}:SECONDS, or narrow the job's range"
                fix += "; for a clock's time, write HH:MM:SS" if len(times) == 1 else ""
                raise self._error("run_seconds", f"has no time for {counted(size, 'GPU')}; {fix}")
        return tuple(sorted(times.items()))

    def _at_least_a_tick(self, seconds: float, text: str) -> float:
        if seconds < 0.001:
            raise self._error("run_seconds", f"{quoted(text)} is not a run time; write 0.001 or more")
        return seconds

    def _time_limit(self) -> float | None:
        column = "time_limit_seconds"
        if (text := self._cells.get(column)) is None or text.lower() in _NO_LIMIT:
            return None
        if (seconds := duration(text)) is None and is_number(text):
            seconds = self._number(column, text)
        if seconds is None or seconds < 0:
            fix = "write seconds, HH:MM:SS or 1h30m, or leave it empty"
            raise self._error(column, f"{quoted(text)} is not a time limit; {fix}")
        return seconds or None

    def _restartable(self) -> bool:
        text = self._cells.get("restartable", "true")
        if (truth := _TRUTHS.get(text.lower())) is None:
            raise self._error("restartable", f"{quoted(text)} is neither true nor false; write one of those")
        return truth

    def _size(self, column: str, default: int) -> int:
        size = self._whole(column, self._cells[column]) if column in self._cells else default
        if size < 1:
            raise self._error(column, f"{size} is not a number of GPUs; write 1 or more")
        return size

    def _whole(self, column: str, text: str) -> int:
        number = self._number(column, text)
        if not number.is_integer():
            raise self._error(column, f"{quoted(text)} has a fraction; write a whole number")
        return int(number)

    def _number(self, column: str, text: str) -> float:
        return self._parsed(column, self._numerals.read, text)

    def _parsed(self, column: str, parse: Callable[[str], float], text: str) -> float:
        try:
            return parse(text)
        except InvalidField:  # about another row, met while learning the file's habits
            raise
        except ValueError as error:
            raise self._error(column, str(error)) from error

    def _error(self, column: str, problem: str) -> InvalidField:
        return InvalidField(f"row {self._row}, column {self._source.headings.get(column, column)}", problem)
