"""Kubernetes quantities, held exactly as whole thousandths, the finest unit that the API server keeps."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json

ONE = 1000
Amounts = tuple[tuple[str, int], ...]

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,3}))?", re.ASCII)
_BINARY = {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGTPE")}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
LARGEST = (2**63 - 1) * ONE


def _exact(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text) if len(text) <= 64 else None
    if not match:
        return None
    number, suffix, exponent = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** _DECIMAL.get(suffix, int(exponent or 0))
    return Fraction(number) * scale * ONE


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int | str:
    """The amount, or what is wrong with it."""
    exact = _exact(text.strip())
    if exact is None:
        return "is not a quantity; write a number with an optional suffix, such as 8, 500m or 16Gi"
    if exact < 0:
        return "is negative; write zero or more"
    if exact > LARGEST:
        return "is larger than Kubernetes can count; write less than 8Ei"
    return math.ceil(exact)


def parse_quantity(value: object, field: str) -> int:
    amount = _thousandths(str(value))
    if isinstance(amount, str):
        raise InvalidField(field, f"{quoted(value)} {amount}")
    return amount


def parse_amounts(resources: Json | None, field: str) -> dict[str, int]:
    return {name: parse_quantity(value, f"{field}[{name}]") for name, value in (resources or {}).items()}


def clamped(value: object) -> int:
    """A quantity that the API server has stored. One that is out of range counts as the nearest in range."""
    amount = _thousandths(str(value))
    if isinstance(amount, int):
        return amount
    return 0 if str(value).startswith("-") else LARGEST


def stored_amounts(resources: Json | None, _field: str = "") -> dict[str, int]:
    return {name: clamped(value) for name, value in (resources or {}).items()}


def rounded_up(resource: str, amount: int) -> int:
    """The scheduler counts CPU in thousandths, and everything else in whole units."""
    return amount if resource == "cpu" else -(-amount // ONE) * ONE


def format_amount(amount: int, resource: str = "") -> str:
    """An amount as a person would write it. The result is a quantity that reads back exactly."""
    whole, rest = divmod(amount, ONE)
    if rest:
        return f"{whole}.{rest:03d}".rstrip("0")
    if whole and (
        resource in ("memory", "ephemeral-storage", "storage") or resource.startswith("hugepages-")
    ):
        for suffix, size in reversed(_BINARY.items()):
            if whole % size == 0:
                return f"{whole // size}{suffix}"
    return str(whole)
