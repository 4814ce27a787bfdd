"""The objects that change a pod between its template and its creation, or that say what it is worth."""

from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import Amounts, stored_amounts
from admission.model.selectors import Selector, from_labels
from admission.model.shapes import Toleration, parse_tolerations


class RuntimeClass(NamedTuple):
    overhead: Amounts = ()
    selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()


class PriorityClass(NamedTuple):
    value: int
    global_default: bool = False


def parse_runtime_class(runtime: Json) -> RuntimeClass:
    scheduling = runtime.get("scheduling") or {}
    return RuntimeClass(
        tuple(stored_amounts((runtime.get("overhead") or {}).get("podFixed")).items()),
        from_labels(scheduling.get("nodeSelector")),
        parse_tolerations(scheduling.get("tolerations")),
    )


def parse_priority_class(priority: Json) -> PriorityClass:
    return PriorityClass(priority.get("value", 0), bool(priority.get("globalDefault")))


def parse_limit_range(limit_range: Json) -> Amounts:
    """The requests that it gives to a container that states neither a request nor a limit."""
    defaults: dict[str, int] = {}
    for limit in (limit_range.get("spec") or {}).get("limits") or ():
        if limit.get("type") == "Container":
            defaults |= stored_amounts(limit.get("defaultRequest"))
    return tuple(defaults.items())
