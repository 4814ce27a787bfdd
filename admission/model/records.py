"""Frozen dataclasses that are quick to make and to copy. A pass makes thousands."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(kind: type[_T]) -> type[_T]:
    """Only the type checker holds it frozen. `frozen=True` would make each take four times as long."""
    return dataclass(slots=True, unsafe_hash=True)(kind)


@cache
def _layout(kind: Any) -> tuple[Callable[[object], tuple[object, ...]], dict[str, int]]:
    names = [each.name for each in fields(kind)]
    return attrgetter(*names), {name: index for index, name in enumerate(names)}


def amended(original: _T, **changes: object) -> _T:
    kind: Any = type(original)
    read, indexes = _layout(kind)
    values = list(read(original))
    for name, value in changes.items():
        values[indexes[name]] = value
    copy: _T = kind(*values)
    return copy
