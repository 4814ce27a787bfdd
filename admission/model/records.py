"""Copies of frozen dataclasses, for where `dataclasses.replace` would be a twentieth of a pass."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

_T = TypeVar("_T")


@cache
def _layout(kind: Any) -> tuple[Callable[[object], tuple[object, ...]], dict[str, int]]:
    names = [field.name for field in fields(kind)]
    return attrgetter(*names), {name: index for index, name in enumerate(names)}


def amended(record: _T, **changes: object) -> _T:
    kind: Any = type(record)
    read, indexes = _layout(kind)
    values = list(read(record))
    for name, value in changes.items():
        values[indexes[name]] = value
    copy: _T = kind(*values)
    return copy
