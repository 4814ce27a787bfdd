"""What every format is translated into: rows with the simulator's own columns, still as text."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from admission.model.keys import Json
from tidegate.simulator.table import Header, Mender

REQUIRED = ("name", "submit_seconds", "gpus", "run_seconds")
SHAPING = ("min_gpus", "max_gpus", "queue", "priority", "gpus_per_worker")
OPTIONAL = (*SHAPING, "time_limit_seconds", "restartable", "user", "namespace")
SPAN = ("start_time", "end_time")  # in place of run_seconds
COLUMNS = (*REQUIRED, *OPTIONAL, *SPAN, "nodes")
TABLE = "table"  # the name of the format of a file that is no recognised history

# As R, pandas, databases and Slurm export a missing value.
NO_VALUE = frozenset(("", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)", "none", "\\n", "-", "unknown"))

Cells = dict[str, str]


class Cause(StrEnum):
    """Why a row is skipped."""

    JOB_STEP = "job_step"
    NO_GPUS = "no_gpus"
    NEVER_STARTED = "never_started"
    NO_END = "no_end"
    NO_RUN_TIME = "no_run_time"
    NO_SUBMIT_TIME = "no_submit_time"
    DUPLICATE = "duplicate"


class Row(NamedTuple):
    number: int  # the line on which it starts; in JSON, its place among the jobs
    cells: Cells  # by column. `id`, if there is one, is the same in two records of one run.
    skip: Cause | None = None
    assumption: str = ""  # what the translation took for granted about this job, completing "Jobs that ..."


class Source(NamedTuple):
    """An opened file."""

    format: str
    rows: Callable[[], Iterator[Row]]  # from the start, at each call
    headings: Mapping[str, str]  # by column, what the file calls it
    separator: str = ","
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableFormat:
    name: str
    recognises: Callable[[Header], bool]
    columns: Mapping[str, tuple[str, ...]]  # The first of a column's headings that the file has is read.
    advice: str = ""  # for a file that lacks a column
    # Gets the row so far, and all of its cells by bare heading. Raises ValueError, with what is wrong.
    translate: Callable[[Row, Cells], Row] = field(default=lambda row, _: row)
    mender: Callable[[Header], Mender | None] = field(default=lambda _: None)


class JsonFormat(NamedTuple):
    name: str
    recognises: Callable[[Json], bool]  # an object that is one job
    translate: Callable[[int, Json], Row]


def given(value: object) -> str:
    """A value's text, which is empty if it is missing."""
    text = str(value)
    return "" if text.lower() in NO_VALUE else text
