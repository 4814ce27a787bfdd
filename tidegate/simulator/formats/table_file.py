"""Opens a table: finds its header, tells its format, and matches its headings to the simulator's columns."""

import difflib
from collections.abc import Iterator, Mapping

from admission.model.errors import InvalidField, quoted
from admission.model.words import counted, listed
from tidegate.simulator.formats.published import ACME, HELIOS, PAI
from tidegate.simulator.formats.rows import OPTIONAL, REQUIRED, SHAPING, SPAN, TABLE, Row, Source, TableFormat
from tidegate.simulator.formats.sacct import SACCT
from tidegate.simulator.table import Header, bare, possible_headers, records

_OWN = TableFormat(
    TABLE,
    lambda header: {*map(bare, REQUIRED)} <= {*header.names},
    {column: (column,) for column in (*REQUIRED, *OPTIONAL, *SPAN)}
    | {"time_limit_seconds": ("time_limit_seconds", "time_limit")},
)
_FORMATS = (_OWN, SACCT, HELIOS, ACME, PAI)
_FALSE_FRIENDS = ("queue", "priority")  # in a history: the seconds waited, and Slurm's score for a job


def is_own_table(text: str) -> bool:
    return any(map(_OWN.recognises, possible_headers(text)))


def open_table(text: str, mapping: Mapping[str, str]) -> Source:
    """`mapping` has the heading of each column that the user named; an empty one leaves the column out."""
    header, known = _recognise(possible_headers(text), mapping)
    names, written = header.names, dict(zip(header.names, header.headings, strict=True))
    mapped = _mapped(header, mapping)
    implied = {column: name for column, name in _implied(names, known).items() if column not in mapping}
    if "end_time" in mapped:
        implied.pop("run_seconds", None)
    elif known is _OWN and "run_seconds" in implied | mapped:
        implied = {column: name for column, name in implied.items() if column not in SPAN}
    used = implied | mapped
    _check(header, known, used, mapping)
    blanks = dict.fromkeys(names, "")

    def rows() -> Iterator[Row]:
        for number, cells in records(text, header, known.mender(header)):
            raw = blanks.copy()
            raw.update(zip(names, cells, strict=False))
            try:
                row = known.translate(
                    Row(number, {column: raw[name] for column, name in implied.items()}), raw
                )
            except ValueError as error:
                raise InvalidField(f"row {number}", str(error)) from error
            for column in mapping:
                row.cells[column] = raw[mapped[column]] if column in mapped else ""
            yield row

    ignored = [quoted(each) for each in header.headings if each and bare(each) not in used.values()]
    warning = f"ignoring {counted(len(ignored), 'unknown column')}: {listed(ignored, 10)}"
    headings = {column: column if name == bare(column) else written[name] for column, name in used.items()}
    return Source(
        known.name, rows, headings, header.separator, (warning,) if ignored and known is _OWN else ()
    )


def _recognise(headers: list[Header], mapping: Mapping[str, str]) -> tuple[Header, TableFormat]:
    """Of several lines that could be the header, it is the first of those that name most columns."""
    wanted = {bare(heading) for heading in (*_OWN.columns, *mapping.values()) if heading}

    def named(header: Header) -> int:
        return len(wanted.intersection(header.names))

    for known in _FORMATS:
        if matching := [header for header in headers if known.recognises(header)]:
            return max(matching, key=named), known
    if headers and named(best := max(headers, key=named)) >= 2:
        return best, _OWN
    widest = max(headers, key=lambda header: len(header.headings), default=None)
    if widest and not any(heading[:1].isdigit() for heading in widest.headings):
        return widest, _OWN
    fix = f"start the file with a line of headings, such as {','.join(REQUIRED)} (for sacct, leave out -n)"
    raise InvalidField("row 1", f"there is no header; {fix}")


def _implied(names: list[str], known: TableFormat) -> dict[str, str]:
    """The bare heading of each column that is found by itself. A history may have our columns added."""
    added = {column: (column,) for column in OPTIONAL if column not in _FALSE_FRIENDS}
    return {
        column: name
        for column, headings in (added | dict(known.columns)).items()
        if (name := next((each for each in map(bare, headings) if each in names), None))
    }


def _mapped(header: Header, mapping: Mapping[str, str]) -> dict[str, str]:
    for column, heading in mapping.items():
        if heading and bare(heading) not in header.names:
            problem = f"row {header.number} has no heading {quoted(heading)}; write one of {_offered(header)}"
            raise InvalidField(f"--column {column}", problem)
    return {column: bare(heading) for column, heading in mapping.items() if heading}


def _check(header: Header, known: TableFormat, used: dict[str, str], mapping: Mapping[str, str]) -> None:
    place, names = f"row {header.number}, column", header.names
    for column, name in used.items():
        if names.count(name) > 1:
            raise InvalidField(f"{place} {column}", "appears twice; remove one")
    has_span = all(column in used for column in SPAN)
    missing = [each for each in REQUIRED if each not in used and not (each == "run_seconds" and has_span)]
    if known is _OWN and len(missing) < 2:
        absent = {bare(each): each for each in (*REQUIRED, *SHAPING) if each not in (*used, *mapping)}
        for heading, name in zip(header.headings, names, strict=True):
            if name not in used.values() and (
                meant := difflib.get_close_matches(name, absent, 1, cutoff=0.8)
            ):
                problem = f"is not a known column; write {absent[meant[0]]}, or remove it"
                raise InvalidField(f"{place} {quoted(heading)}", problem)
    if missing:
        options = " ".join(f"--column {each}=HEADING" for each in missing)
        fix = f"add {options}, choosing from {_offered(header)}"
        if "run_seconds" in missing:
            fix += "; start_time and end_time can stand in for run_seconds"
        first = known.columns.get(missing[0], missing)[0]
        raise InvalidField(
            f"{place} {first}", f"is missing; {', or '.join(filter(None, (known.advice, fix)))}"
        )


def _offered(header: Header) -> str:
    return listed([quoted(heading) for heading in header.headings if heading], 20)
