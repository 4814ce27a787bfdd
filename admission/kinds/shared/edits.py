"""Compares a job with what it was, as its author means it."""

from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import value_at
from admission.model.quantities import parse_amounts

PAUSE_FIRST = "cannot change while the job is admitted; pause the job, edit it, and resume it"


def _meaning(value: object, name: str = "") -> object:
    """A value without what clients add or respell in passing: empty fields, and the form of quantities."""
    if isinstance(value, list):
        return [_meaning(item) for item in value] or None
    if not isinstance(value, dict):
        return value
    if name in ("requests", "limits"):
        return parse_amounts(value, name) or None
    return {key: meant for key, item in value.items() if (meant := _meaning(item, key)) is not None} or None


def differs(job: Json, old: Json, *path: str) -> bool:
    new_value, old_value = value_at(job, *path), value_at(old, *path)
    return new_value != old_value and _meaning(new_value) != _meaning(old_value)


def refuse_change(job: Json, old: Json, path: str, problem: str = PAUSE_FIRST) -> None:
    if differs(job, old, *path.split(".")):
        raise InvalidField(path, problem)
