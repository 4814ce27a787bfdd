"""Label selectors and node selector terms, matched as the scheduler matches them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from admission.model.keys import Json

Labels = Mapping[str, str]

# A term's matchFields can only name this. No label has a space in its key, so the two cannot be confused.
NODE_NAME = "field metadata.name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_INTEGER = re.compile(r"[+-]?\d{1,18}", re.ASCII)


def as_integer(value: str) -> int | None:
    return int(value) if _INTEGER.fullmatch(value) else None


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                number, bound = as_integer(value), as_integer(self.values[0])
                if number is not None and bound is not None:
                    return number > bound if self.operator == "Gt" else number < bound
        return False

    def to_json(self) -> Json:
        expression: Json = {"key": self.key, "operator": self.operator}
        return expression | ({"values": list(self.values)} if self.values else {})


Selector = tuple[Requirement, ...]


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.holds(labels.get(requirement.key)) for requirement in selector)


def from_labels(labels: Labels | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def _expressions(expressions: list[Json] | None, key: str = "") -> Selector:
    return tuple(
        Requirement(key or each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in expressions or ()
    )


def parse_selector(selector: Json) -> Selector:
    return from_labels(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def parse_node_term(term: Json) -> Selector:
    return _expressions(term.get("matchExpressions")) + _expressions(term.get("matchFields"), NODE_NAME)


def parse_node_terms(node_selector: Json | None) -> tuple[Selector, ...] | None:
    """A node must match one of these, unless they are None. An empty term matches no node."""
    if node_selector is None:
        return None
    return tuple(filter(None, map(parse_node_term, node_selector.get("nodeSelectorTerms") or ())))
