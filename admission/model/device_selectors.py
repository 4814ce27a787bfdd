"""Evaluates the CEL expressions that select DRA devices, with Kubernetes's quantities and versions."""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson

from admission.model.keys import Json
from admission.model.quantities import ONE, clamped

_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_DOMAIN = re.compile(r"""\[\s*["']([-a-z0-9.]+)["']\s*]""")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(")
_KEY_TEST = re.compile(r"\bin\b(?!\s*\[)")
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([^+]+))?(?:\+.*)?")
_PARTS = ("major", "minor", "patch")
MOST_REMEMBERED = 1024
HIGHEST_COST = 128  # of one evaluation, against a plain one's


class DeviceSelector:
    """Raises ValueError for an expression that cannot be evaluated here, or not at a small cost."""

    def __init__(self, expression: str) -> None:
        loops, words = len(_LOOP.findall(expression)), set(_WORD.findall(expression))
        # A loop goes over a device's properties, or over a list that is written out or built.
        self.cost = (1 + len(expression) // 200) * max(10, expression.count(",") + 1) ** min(loops, 3)
        if self.cost > HIGHEST_COST or (loops and ("split" in words or "+" in expression)):
            raise ValueError("it would take too long")
        try:
            self._program = _environment().compile(expression)
        except RuntimeError as error:
            raise ValueError(str(error)) from error
        sees_all = loops or "size" in words or "+" in expression or _KEY_TEST.search(expression)
        self._named = None if sees_all else words
        self._domains = set(_DOMAIN.findall(expression))
        self._verdicts: dict[tuple[str, str], bool] = {}

    def selects(self, driver: str, properties: str) -> bool:
        """Devices differ in a UUID that few expressions read, so it sees only the properties it names."""
        *parts, shareable = orjson.loads(properties)
        if (named := self._named) is not None:
            parts = [{k: v for k, v in part.items() if k.rpartition("/")[2] in named} for part in parts]
        key = driver, orjson.dumps([parts, shareable]).decode()
        if key not in self._verdicts:
            if len(self._verdicts) >= MOST_REMEMBERED:
                self._verdicts.clear()
            self._verdicts[key] = self._evaluate(driver, shareable, *parts)
        return self._verdicts[key]

    def _evaluate(self, driver: str, shareable: bool, attributes: Json, capacity: Json) -> bool:
        """An error, such as a missing attribute, selects nothing."""
        device = {
            "driver": driver,
            "allowMultipleAllocations": shareable,
            "attributes": self._by_domain(driver, attributes, _attribute),
            "capacity": self._by_domain(driver, capacity, lambda each: _quantity(each["value"])),
        }
        try:
            return self._program.eval(data={"device": device}).value() is True
        except RuntimeError:
            return False

    def _by_domain(self, driver: str, values: Json, read: Callable[[Json], object]) -> Json:
        grouped: Json = {domain: {} for domain in self._domains}  # An unknown domain is an empty map.
        for qualified, value in values.items():
            domain, _, name = qualified.rpartition("/")
            grouped.setdefault(domain or driver, {})[name] = read(value)
        return grouped


def _attribute(value: Json) -> object:
    [(kind, plain)] = value.items()
    return _version(plain) if kind == "version" else plain


def _quantity(text: object) -> float:
    return clamped(text) / ONE


def _version(text: str) -> list[Any]:
    """A list that sorts as semantic versions do: a release comes after its pre-releases."""
    match = _VERSION.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a semantic version")
    parts = [[0, int(each)] if each.isdecimal() else [1, each] for each in (match[4] or "").split(".")]
    return [*map(int, match.groups()[:3]), int(match[4] is None), parts]


def _plain(value: Any) -> Any:
    """CEL hands over a list's items wrapped."""
    value = value.value() if hasattr(value, "value") else value
    return list(map(_plain, value)) if isinstance(value, list) else value


@cache
def _environment() -> Any:
    # Most clusters have no DRA devices, and so never load these.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    kind = cel.Type

    def declare(name: str, result: Any, function: Callable[..., Any], *signatures: list[Any]) -> Any:
        def call(*values: Any) -> Any:
            return function(*map(_plain, values))

        member = signatures != ([kind.STRING],)
        overloads = (
            cel.Overload(f"{name}{n}", result, each, member, call) for n, each in enumerate(signatures)
        )
        return cel.FunctionDecl(name, list(overloads))

    quantity, version = kind.DOUBLE, kind.LIST
    pairs = [quantity, quantity], [version, version]
    functions = [
        declare("quantity", quantity, _quantity, [kind.STRING]),
        declare("semver", version, _version, [kind.STRING]),
        declare("compareTo", kind.INT, lambda a, b: (a > b) - (a < b), *pairs),
        declare("isGreaterThan", kind.BOOL, operator.gt, *pairs),
        declare("isLessThan", kind.BOOL, operator.lt, *pairs),
        declare("asInteger", kind.INT, int, [quantity]),
        declare("asApproximateFloat", kind.DOUBLE, float, [quantity]),
        *(declare(name, kind.INT, operator.itemgetter(n), [version]) for n, name in enumerate(_PARTS)),
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"device": kind.DYN}, extensions=extensions, functions=functions)
