"""Slurm's accounting records, as `sacct` prints them: parsable, aligned or JSON."""

import csv
import re
from functools import lru_cache

from admission.model.errors import quoted
from admission.model.keys import Json
from tidegate.simulator.formats.rows import Cause, Cells, JsonFormat, Row, TableFormat, given
from tidegate.simulator.table import Header, Mender

_ADVICE = (
    "export with sacct -a -X -P -S START -o JobID,User,Account,Submit,Start,End,Elapsed,Timelimit,AllocTRES"
)
_RESOURCES = ("alloctres", "allocgres", "reqtres", "reqgres")  # the most telling first
_ONLY_SLURM = {*_RESOURCES, "jobidraw", "elapsedraw", "alloccpus", "nnodes"}
_FREE_TEXT = {"jobname", "constraints", "comment", "admincomment", "submitline", "workdir", "extra"}
_WITH_COMMAS = {*_RESOURCES, "nodelist"}
_GPU = re.compile(
    r"(?:gres[/:])?(?:gpu|7696487)"  # Some releases print the number of the GPU plugin.
    r"(?::(?P<type>(?!\d+$)[^=:]+))?(?:[=:](?P<count>\d{1,9}))?"
)
_STEP = re.compile(r"\d[\d_+]*\.")
_MINUTES_AND_SECONDS = re.compile(r"\d\d?:\d\d(\.\d+)?")
_RUNNING = "still ran at the export, and run for as long as they had by then"


@lru_cache(maxsize=4096)
def gpus_in(resources: str) -> int:
    """Counts the GPUs in a TRES or GRES list. An entry without a type is the total of those with one."""
    entries = (_GPU.fullmatch(each.strip()) for each in re.sub(r"\(.*?\)", "", resources).lower().split(","))
    counts = [(each["type"], int(each["count"] or 1)) for each in entries if each]
    return next((count for kind, count in counts if not kind), sum(count for _, count in counts))


def _recognises(header: Header) -> bool:
    names = {*header.names}
    looks_right = not _ONLY_SLURM.isdisjoint(names) or (
        header.separator == "|" and "JobID" in header.headings
    )
    return looks_right and not names.isdisjoint(("jobid", "jobidraw", "alloctres", "reqtres"))


def _translate(row: Row, raw: Cells) -> Row:
    cells = row.cells
    if _STEP.match(cells.get("id", "")):
        return row._replace(skip=Cause.JOB_STEP)
    if "start" in raw and not given(raw["start"]):
        return row._replace(skip=Cause.NEVER_STARTED)
    nodes = re.search(r"\bnode=(\d+)", raw.get("alloctres") or raw.get("reqtres", ""))
    count = nodes[1] if nodes else cells.get("nodes", "")
    cells["nodes"] = count if count.isdecimal() else ""  # NNodes may be rounded, as in 1.50K
    cells["gpus"] = str(_gpus(raw, int(cells["nodes"] or 1)))
    for column in ("run_seconds", "time_limit_seconds"):
        if _MINUTES_AND_SECONDS.fullmatch(cells.get(column, "")):
            cells[column] = f"00:{cells[column]}"
    if "timelimit" not in raw and raw.get("timelimitraw", "").isdecimal():
        cells["time_limit_seconds"] = f"{raw['timelimitraw']}m"
    running = raw.get("end") == "Unknown" or raw.get("state") == "RUNNING"
    return row._replace(assumption=_RUNNING) if running else row


def _gpus(raw: Cells, nodes: int) -> int:
    """A site that does not account for GPUs as TRES has them in the GRES columns only."""
    for name in _RESOURCES:
        if (resources := raw.get(name, "")).endswith("+"):
            raise ValueError(f"sacct has cut {quoted(resources)} short; export with -P")
        if gpus := gpus_in(resources):
            return gpus * nodes if name == "reqgres" else gpus
    return 0


def _mender(header: Header) -> Mender | None:
    """sacct quotes nothing, so a value that holds the delimiter spills into the next columns."""
    if header.spans or '"' in header.line:
        return None
    separator, width = header.separator, header.line.count(header.separator) + 1
    suspects = _WITH_COMMAS if separator == "," else _FREE_TEXT
    spillers = [index for index, name in enumerate(header.names) if name in suspects]

    def mend(cells: list[str]) -> list[str]:
        if separator != "|" and any(cell.lstrip().startswith('"') for cell in cells):  # from a spreadsheet
            line = separator.join(cells).rstrip("\n")
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if len(header.headings) <= len(cells) <= width:
            return cells
        if len(cells) < width or len(spillers) != 1:
            raise ValueError(f"has {len(cells)} fields, but the header has {width}; {_ADVICE}")
        start, end = spillers[0], spillers[0] + len(cells) - width + 1
        return [*cells[:start], separator.join(cells[start:end]), *cells[end:]]

    return mend


def _number(value: Json | int | None) -> int:
    """Slurm 23.02 and later wrap a number that may be unset or infinite. Both are 0 here."""
    if isinstance(value, dict):
        return int(value["number"]) if value.get("set", True) and not value.get("infinite") else 0
    return int(value or 0)


def _translate_json(number: int, job: Json) -> Row:
    times = {
        name: _number(job["time"].get(name)) for name in ("submission", "start", "end", "elapsed", "limit")
    }
    entries = job["tres"].get("allocated") or job["tres"].get("requested") or ()
    resources = ",".join(f"{each['name']}={each['count']}" for each in entries if each["type"] == "gres")
    cells = {
        "name": str(job["job_id"]),
        "id": str(job["job_id"]),
        "queue": job.get("account") or "",
        "user": job.get("user") or "",
        "submit_seconds": str(times["submission"] or ""),
        "gpus": str(gpus_in(resources)),
        "nodes": given(job.get("allocation_nodes")),
        "run_seconds": str(times["elapsed"]),
        "time_limit_seconds": str(times["limit"] * 60 if times["limit"] < 2**24 else 0),
    }
    return Row(
        number, cells, None if times["start"] else Cause.NEVER_STARTED, "" if times["end"] else _RUNNING
    )


SACCT = TableFormat(
    "sacct",
    _recognises,
    {
        "name": ("JobID", "JobIDRaw"),
        "id": ("JobID", "JobIDRaw"),
        "queue": ("Account", "Partition"),
        "submit_seconds": ("Submit", "Eligible"),
        "gpus": ("AllocTRES", "AllocGRES", "ReqTRES", "ReqGRES"),
        "nodes": ("NNodes", "AllocNodes"),
        "run_seconds": ("ElapsedRaw", "Elapsed"),
        "start_time": ("Start",),
        "end_time": ("End",),
        "time_limit_seconds": ("Timelimit", "TimelimitRaw"),
    },
    _ADVICE,
    _translate,
    _mender,
)
SACCT_JSON = JsonFormat("sacct", lambda each: "job_id" in each and "tres" in each, _translate_json)
