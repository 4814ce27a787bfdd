"""Splits a table as people and spreadsheets save it: any common encoding and separator, and stray lines."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from admission.model.errors import InvalidField, quoted

_SEPARATORS = ",;\t|"
_ALIGNED = " "  # in place of a separator: the columns are those of a line of dashes below the header
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 100_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
_PUNCTUATION = re.compile(r"[\W_]")
_LINE = re.compile(r".*\n|.+")
_RULE = re.compile(r" *-+( +-+)+\s*")

# Mends a line's cells in a format that has no quoting. Raises ValueError, with what is wrong.
Mender = Callable[[list[str]], list[str]]


class Header(NamedTuple):
    number: int  # its line in the file
    separator: str
    headings: list[str]
    line: str
    spans: tuple[slice, ...] = ()  # of aligned columns

    @property
    def names(self) -> list[str]:
        return [bare(heading) for heading in self.headings]


def decode(data: bytes) -> str:
    """The text of a file, with plain line ends."""
    try:
        text = data.decode(next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8"))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        fix = "unpack it if it is compressed, or save it as UTF-8 (from a spreadsheet, as CSV)"
        raise InvalidField("the file", f"is not plain text; {fix}")
    return re.sub(r"\r+\n?", "\n", _INVISIBLE.sub("", text))


def bare(heading: str) -> str:
    """What is left to compare when letter case, spacing and punctuation are set aside."""
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", heading)).lower()


def possible_headers(text: str) -> list[Header]:
    """Each of the first lines, split in each way that gives several columns."""
    lines = [line[:_LONGEST_HEADER] for line in islice(_lines(text), _LINES_ABOVE_HEADER + 1)]
    found = []
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found.append(Header(number, separator, _trimmed(cells), line))
        if number < len(lines) and _RULE.fullmatch(lines[number]):
            spans = tuple(slice(*dashes.span()) for dashes in re.finditer("-+", lines[number]))
            found.append(Header(number, _ALIGNED, _trimmed([line[span] for span in spans]), line, spans))
    return [header for header in found if len(header.headings) > 1]


def records(text: str, header: Header, mend: Mender | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, each with the line on which it starts. One is in memory at a time."""
    names, first = header.names, next((index for index, name in enumerate(header.names) if name), 0)
    for number, record in _split(text, header, quoting=not mend):
        cells = _trimmed(record)
        if not cells or _is_stray(cells):
            continue
        if len(cells) > first and bare(cells[first]) == names[first] and [*map(bare, cells)] == names:
            continue
        try:
            cells = _trimmed(mended) if mend and (mended := mend(record)) is not record else cells
        except (ValueError, csv.Error) as error:
            raise InvalidField(f"row {number}", str(error)) from error
        if len(cells) > len(names):
            fix = f"put a value that holds {header.separator!r} in quotes"
            raise InvalidField(
                f"row {number}, column {len(cells)}", f"{quoted(cells[-1])} has no heading; {fix}"
            )
        yield number, cells


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _split(text: str, header: Header, quoting: bool) -> Iterator[tuple[int, list[str]]]:
    lines, separator = islice(_lines(text), header.number - 1, None), header.separator
    if header.spans or not quoting:
        for number, line in enumerate(islice(lines, 1, None), header.number + 1):
            yield number, [line[span] for span in header.spans] or line.split(separator)
        return
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True), header.number
    try:
        for record in reader:
            for column, cell in enumerate(record, 1):
                if (
                    "\n" in cell and cell.partition("\n")[2].count(separator) >= 3
                ):  # It swallowed the next row.
                    raise InvalidField(f"row {number}, column {column}", "a quote is left open; close it")
            if number > header.number:
                yield number, record
            number = header.number + reader.line_num
    except csv.Error as error:
        raise InvalidField(f"row {number}", f"is not CSV ({error}); look for a quote left open") from error


def _trimmed(record: list[str]) -> list[str]:
    cells = [*map(str.strip, record)]
    if not "".join(cells).isascii():
        cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_stray(cells: list[str]) -> bool:
    """A comment, a Markdown fence or a line of dashes."""
    if cells[0].startswith(("#", "```")):
        return not any(cell[:1].isdigit() for cell in cells[1:])
    return cells[-1].endswith("-") and not "".join(cells).strip("-: ")
