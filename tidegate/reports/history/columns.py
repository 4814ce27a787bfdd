"""Long columns in which values repeat. Each value is looked at once, and the rows are only numbers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Coded:
    codes: Numbers
    values: NDArray[np.object_]  # by code

    @staticmethod
    def of(rows: Iterable[Hashable]) -> "Coded":
        known = defaultdict[Hashable, int](count().__next__)
        codes = np.fromiter(map(known.__getitem__, rows), np.int64)
        return Coded(codes, np.fromiter(known, object, len(known)))

    def __getitem__(self, rows: NDArray[Any]) -> "Coded":
        return Coded(self.codes[rows], self.values)

    def tolist(self) -> list[Any]:
        return list(self.values[self.codes].tolist())

    def map(self, function: Callable[[Any], Hashable]) -> "Coded":
        return Coded.of(map(function, self.values))[self.codes]

    def test(self, predicate: Callable[[Any], bool]) -> Mask:
        return np.fromiter(map(predicate, self.values), bool, len(self.values))[self.codes]

    def equals(self, text: str) -> Mask:
        return np.asarray(self.values == text)[self.codes]


def _codes(column: Coded | NDArray[Any]) -> NDArray[Any]:
    if isinstance(column, Coded):
        return column.codes
    return np.unique(column, return_inverse=True)[1] if column.dtype == float else column


def numbered(*columns: Coded | NDArray[Any]) -> Numbers:
    """From 0, in the order of their first appearance. Rows that are equal in these get the same number.

    A column of whole numbers must be small ones, such as codes.
    """
    keys: Numbers | int = 0
    for column in columns:
        codes = _codes(column)
        size = int(codes.max(initial=0)) + 1
        if int(np.max(keys, initial=0)) * size > 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + codes
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(firsts.argsort().argsort()[numbers], np.int64)


def last_of_each(numbers: Numbers) -> Numbers:
    rows = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    np.maximum.at(rows, numbers, np.arange(len(numbers)))
    return rows
