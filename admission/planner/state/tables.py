"""Events say that an object has been deleted by giving None in its place."""

from typing import TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")


def put(table: dict[_K, _T], key: _K, value: _T | None) -> bool:
    """Sets an entry, or for None removes it. Returns whether that changed anything."""
    changed = table.get(key) != value
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return changed
