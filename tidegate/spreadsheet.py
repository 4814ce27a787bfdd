"""CSV in which a name stays text: a spreadsheet takes it for no formula, number or date."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from tidegate.terminal import safe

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


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _cells(column: list[Any]) -> Iterable[str]:
    if not isinstance(next((each for each in column if each is not None), None), str):
        return orjson.dumps(column).decode()[1:-1].replace("null", "").split(",")[: len(column)]
    if all(column) and all(map(_PLAIN.fullmatch, column)):
        return column
    shown = {each: _quoted(as_text(each)) if each else "" for each in set(column)}
    return map(shown.__getitem__, column)


def to_csv(columns: Mapping[str, list[Any]]) -> str:
    """A column at a time. For a month of jobs, the csv module takes three times as long."""
    rows = zip(*map(_cells, columns.values()), strict=True)
    return "\n".join((",".join(columns), *map(",".join, rows), ""))
