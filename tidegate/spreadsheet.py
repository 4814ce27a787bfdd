"""CSV in which a name stays text: a spreadsheet takes it for no formula, number or date."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tidegate.terminal import safe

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
    text = _FORMULA_AFTER_SEPARATOR.sub("'", safe(text))
    return f"'{text}" if _is_misread(text) else text


def without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_misread(cell[1:]) else cell


def to_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, bool):
            return str(value).lower()
        return as_text(value) if isinstance(value, str) else value

    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow(headers)
    writer.writerows(map(cell, row) for row in rows)
    return out.getvalue()
