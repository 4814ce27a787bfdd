"""Reads a trace or a history into jobs, and keeps account of what it skipped and assumed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from admission.model.errors import InvalidField, quoted
from admission.model.times import format_time
from admission.model.words import counted, listed
from tidegate.simulator.formats.json_file import is_json, open_json
from tidegate.simulator.formats.rows import TABLE, Cause, Source
from tidegate.simulator.formats.table_file import is_own_table, open_table
from tidegate.simulator.job_reader import JobReader
from tidegate.simulator.numerals import is_number
from tidegate.simulator.table import decode
from tidegate.simulator.times import duration
from tidegate.simulator.trace import Trace, TraceJob

_DAY_NUMBERS = range(36526, 54789)  # the years 2000 to 2049
_CAUSES: dict[str, str] = {
    Cause.JOB_STEP: "with a job's step",
    Cause.NO_GPUS: "without GPUs",
    Cause.NEVER_STARTED: "never started",
    Cause.NO_END: "without an end",
    Cause.NO_RUN_TIME: "without run time",
    Cause.NO_SUBMIT_TIME: "without a submit time",
    Cause.DUPLICATE: "listed before",
}


def read_trace(
    data: bytes, columns: Mapping[str, str] | None = None, gpus_per_node: int | None = None
) -> Trace:
    """`columns` is what --column says. Raises InvalidField, naming the row and the column."""
    source = _open(decode(data), columns or {})
    reader, jobs, runs = JobReader(source, gpus_per_node), list[TraceJob](), dict[tuple[str, float], int]()
    skipped, taken_for_granted, first_skipped = Counter[str](), list[str](), 0
    for row in source.rows():
        job = row.skip or reader.read(row)
        if isinstance(job, TraceJob) and row.cells.get("id"):
            # Slurm gives a requeued job a new submit time, so only exports that overlap repeat both.
            index = runs.setdefault((row.cells["id"], job.submit), len(jobs))
            if index < len(jobs):
                if job.curve > jobs[index].curve:  # It still ran at the earlier export.
                    jobs[index], taken_for_granted[index] = job, row.assumption
                job = Cause.DUPLICATE
        if isinstance(job, Cause):
            skipped[job.value] += 1
            first_skipped = first_skipped or row.number
        else:
            jobs.append(job)
            taken_for_granted.append(row.assumption)
    causes = dict(skipped.most_common())
    if not jobs:
        raise InvalidField("the file", _why_empty(source, causes))
    if not reader.dated:
        _refuse_day_numbers(jobs, source)

    origin = min(job.submit for job in jobs) if reader.dated else 0
    assumed = Counter(taken_for_granted)
    assumed["had larger nodes than these, so their workers are split"] = reader.split
    assumed["repeat a name, and have a number added to it"] = _unify(jobs, origin)
    if source.format != TABLE:
        assumed["ran past their time limit, which is raised to match"] = _raise_limits(jobs)
    assumptions = [f"Jobs that {what}: {count:,}." for what, count in assumed.items() if what and count]
    if reader.dated:
        assumptions.insert(0, f"Second 0 is the first arrival, {_date(origin)}.")
    warnings = [*source.warnings, *([] if "queue" in (columns or {}) else _doubts_about_queues(jobs, source))]
    if causes and source.format == TABLE:  # In a history such rows are usual; here they may be a slip.
        warnings.append(f"skipping {describe_skipped(causes)}; the first is row {first_skipped}")
    return Trace(jobs, source.format, causes, assumptions, warnings, origin)


def describe_skipped(skipped: Mapping[str, int]) -> str:
    total, causes = sum(skipped.values()), (f"{count:,} {_CAUSES[cause]}" for cause, count in skipped.items())
    return f"{total:,} {'row' if total == 1 else 'rows'} ({', '.join(causes)})"


def _open(text: str, columns: Mapping[str, str]) -> Source:
    if not is_json(text) or is_own_table(text):
        return open_table(text, columns)
    source = open_json(text)
    if mapped := [column for column, heading in columns.items() if heading]:
        raise InvalidField(f"--column {mapped[0]}", "JSON has no headings; leave the option out")
    blanks = dict.fromkeys(columns, "")
    return source._replace(rows=lambda: (row._replace(cells=row.cells | blanks) for row in source.rows()))


def _refuse_day_numbers(jobs: list[TraceJob], source: Source) -> None:
    """A spreadsheet may save a date as the days since 1900. As seconds, a month would pass in 30."""
    heading, arrivals = source.headings.get("submit_seconds", "submit_seconds"), [job.submit for job in jobs]
    if heading == "submit_seconds" or not all(each in _DAY_NUMBERS for each in map(int, arrivals)):
        return
    if any(round(each, 3) != each for each in arrivals):
        fix = "format the column as YYYY-MM-DD hh:mm:ss, or name it submit_seconds if it has seconds"
        raise InvalidField(f"column {heading}", f"looks like a spreadsheet's numbers for days; {fix}")


def _unify(jobs: list[TraceJob], origin: float) -> int:
    """Gives the jobs one origin, one spelling of each queue and distinct names. Counts the renamed."""
    taken, uses, queues, renamed = {job.name for job in jobs}, Counter[str](), dict[str, str](), 0
    for index, job in enumerate(jobs):
        name = job.name
        uses[name] += 1
        if uses[name] > 1:
            while (name := f"{job.name} ({uses[job.name]})") in taken:
                uses[job.name] += 1
            renamed += 1
        submit = round(job.submit - origin, 6) if origin else job.submit
        jobs[index] = replace(
            job, name=name, submit=submit, queue=queues.setdefault(job.queue.lower(), job.queue)
        )
    return renamed


def _raise_limits(jobs: list[TraceJob]) -> int:
    """Slurm ends a job a little after its limit. Returns how many are raised."""
    late = [index for index, job in enumerate(jobs) if job.time_limit and job.time_limit < job.run_seconds]
    for index in late:
        jobs[index] = replace(jobs[index], time_limit=jobs[index].run_seconds)
    return len(late)


def _date(moment: float) -> str:
    try:
        return f"{format_time(moment)}. A date without an offset is taken as UTC"
    except (ValueError, OverflowError):  # Its offset takes it out of the years 1 to 9999.
        return f"Unix time {moment:.0f}"


def _doubts_about_queues(jobs: list[TraceJob], source: Source) -> list[str]:
    queues = list(dict.fromkeys(job.queue for job in jobs if job.queue))
    if source.format != TABLE or not queues or not all(is_number(each) or duration(each) for each in queues):
        return []
    return [
        f"column queue has only numbers, which make {counted(len(queues), 'queue')}: "
        f"{listed([*map(quoted, queues)])}. If they are waiting times, as in Helios and Acme, add "
        "--column queue=HEADING for the teams, or --column queue= for none; if not, --column queue=queue"
    ]


def _why_empty(source: Source, skipped: Mapping[str, int]) -> str:
    if not skipped:
        return "has a header but no jobs; add a row for each job"
    fix = "export a period in which GPU jobs ran"
    if Cause.NO_GPUS in skipped:
        fix = f"check that column {source.headings.get('gpus', 'gpus')} counts GPUs"
        fix += ", which needs gres/gpu in AccountingStorageTRES" if source.format == "sacct" else ""
    return f"has no GPU job that ran, only {describe_skipped(skipped)}; {fix}"
