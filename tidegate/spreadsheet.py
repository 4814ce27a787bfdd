"""CSV in which a name stays text: a spreadsheet takes it for no formula, number or date."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from tidegate.terminal import safe

_WORDS = {True: "true", False: "false", None: None}
_PLAIN = re.compile(r"[a-z][-a-z0-9]*/[a-z][-a-z0-9./]*")  # most jobs' names
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_MISREAD = re.compile(
    rf"""\s*(['"=+@#-].*|true|false|[$(]?[\d\s.,:/-]+(e[-+]?\d+|[%)]|[ap]m)?"""
    rf"|{_MONTH}[\d\s.,/-]+|\d+[\s./-]*{_MONTH}[\d\s.,/-]*)",
    re.IGNORECASE | re.DOTALL,
)
_FORMULA_AFTER_SEPARATOR = re.compile(r"(?<=;)(?=[\s\"]*[=+@-])")  # Some locales split lines at semicolons.


def _is_misread(text: str) -> bool:
    return bool(_MISREAD.fullmatch(unicodedata.normalize("NFKC", text)))


def as_text(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    text = _FORMULA_AFTER_SEPARATOR.sub("'", safe(text))
    return f"'{text}" if _is_misread(text) else text


def without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_misread(cell[1:]) else cell


def _cells(column: list[Any]) -> Iterable[object]:
    first = next((each for each in column if each is not None), None)
    if not isinstance(first, str | bool):
        return column
    shown = {each: as_text(each) if isinstance(each, str) else _WORDS[each] for each in set(column)}
    return map(shown.__getitem__, column)


def to_csv(columns: Mapping[str, list[Any]]) -> str:
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return out.getvalue()
