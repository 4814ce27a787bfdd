"""What any raw Kubernetes object has."""

from collections.abc import Sequence
from typing import Any

from admission.model.keys import Json


def labels_of(item: Json) -> Json:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Json) -> Json:
    return item["metadata"].get("annotations") or {}


def owner_of(metadata: Json, kind: str | None = None) -> Json:
    """The reference to its owner of this kind, or without one to its controller. Empty if there is none."""
    owners = metadata.get("ownerReferences") or ()
    return next((each for each in owners if (each["kind"] == kind if kind else each.get("controller"))), {})


def true_conditions(item: Json) -> dict[str, Json]:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return {each["type"]: each for each in conditions if each["status"] == "True"}


def value_at(item: Json | None, *path: str) -> Any:
    """None if anything on the way is missing."""
    value: Any = item
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def section(parent: Json, *path: str) -> Json:
    """The map at this path, which is made if it is missing."""
    for name in path:
        parent[name] = parent.get(name) or {}
        parent = parent[name]
    return parent


def nested(path: Sequence[str], value: object) -> Json:
    """A merge patch that sets one value."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}
