"""Reads numbers as spreadsheets spell them, and never guesses what 1,234 means."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from admission.model.errors import quoted

LARGEST = 1e10  # leaves room for Unix times, and keeps the clock exact to well under a millisecond


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '\u2019]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_PLAIN = re.compile(r"\d{1,10}(\.\d\d?)?", re.ASCII)  # has one reading, which is below LARGEST


def _readings(text: str) -> dict[str, float]:
    """What the text is worth under each decimal mark that it could have been written with."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").lstrip("'=").strip('"')
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text) or _readings(text))


class Numerals:
    """One file's way to write numbers, learnt from those of them that can be read in one way only."""

    def __init__(self, samples: Iterable[str], separator: str) -> None:
        """The samples are read only if a number is ambiguous."""
        self._samples, self._point_is_usual = samples, separator != ";"

    @cached_property
    def _marks(self) -> set[str]:
        readings = (_readings(text) for text in self._samples if not text.isdigit())
        return {mark for each in readings if len(each) == 1 for mark in each}

    def read(self, text: str) -> float:
        """Raises ValueError, with what is wrong."""
        if _PLAIN.fullmatch(text):
            return float(text)
        readings = _readings(text)
        if not readings:
            raise ValueError(f"{quoted(text)} is not a number; write one such as 12, without a unit")
        if len(set(readings.values())) > 1:
            marks = self._marks or ({"."} if self._point_is_usual and "." in text else set())
            if len(marks) != 1:
                small, large = sorted(readings.values())
                raise ValueError(f"{quoted(text)} is ambiguous; write {large:.0f} or {small:.4f}")
            readings = {mark: readings[mark] for mark in marks}
        number = next(iter(readings.values()))
        if abs(number) > LARGEST:
            raise ValueError(f"{quoted(text)} is too large; write at most {LARGEST:.0f}")
        return number
