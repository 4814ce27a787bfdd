"""An elastic range, as a job's annotations or its command give it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from admission.model import keys
from admission.model.errors import InvalidField, quoted

COMMAND = "containers[0].command"  # The adapter adds where its kind keeps that pod spec.
ANNOTATE = f"set the annotations {keys.MIN_NP} and {keys.MAX_NP}"


class Range(NamedTuple):
    """The fewest and the most processes that a job may train with."""

    min_np: int
    max_np: int


class Bound(NamedTuple):
    value: int
    field: str


def annotated_bound(annotations: Mapping[str, str], key: str) -> Bound | None:
    field = f"metadata.annotations[{key}]"
    return Bound(whole_count(annotations[key], field, "the value"), field) if key in annotations else None


def whole_count(text: str, field: str, what: str, unit: str = "processes") -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text) == 0:
        problem = f"{what} is {quoted(text)}; write a whole number of {unit} from 1 to 999999999"
        raise InvalidField(field, problem)
    return int(text)


def in_whole_workers(processes: int, slots: int) -> int:
    """Rounded up."""
    return -(-processes // slots) * slots


def checked_range(low: Bound, high: Bound, slots: int) -> Range:
    field = low.field if low.field.startswith("metadata") else high.field
    if low.value > high.value:
        raise InvalidField(
            field, f"min-np {low.value} is above max-np {high.value}; lower the first or raise the second"
        )
    if (least := in_whole_workers(low.value, slots)) > high.value:
        raise InvalidField(
            field,
            f"{low.value} to {high.value} processes is no whole number of workers of {slots} slots; "
            f"raise max-np to {least}",
        )
    return Range(low.value, high.value)
