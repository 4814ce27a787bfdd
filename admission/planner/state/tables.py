"""The kinds of dictionary that the planner's state is made of."""

from typing import TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")


def put(table: dict[_K, _T], key: _K, value: _T | None) -> bool:
    """Sets an entry, or for None removes it. Returns whether it changed."""
    changed = table.get(key) != value
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return changed


def enter(table: dict[_K, dict[_T, None]], group: _K, member: _T, present: bool) -> bool:
    """Adds a member to a group, or takes it out. Returns whether that began or ended the group."""
    members = table.get(group)
    if members is None:
        if present:
            table[group] = {member: None}
        return present
    if present:
        members[member] = None
    else:
        members.pop(member, None)
    if not members:
        del table[group]
    return not members


class Memo(dict[_K, _T]):
    """Starts again when it is full."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: _K, value: _T) -> _T:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
