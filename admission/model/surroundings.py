"""The objects that change a pod between its template and its creation, or that say what it is worth."""

from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import Amounts, stored_amounts
from admission.model.selectors import Selector, from_labels, parse_selector
from admission.model.shapes import Toleration, parse_tolerations


class RuntimeClass(NamedTuple):
    overhead: Amounts = ()
    selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()


class PriorityClass(NamedTuple):
    value: int
    global_default: bool = False
    preempts: bool = True


class LimitRange(NamedTuple):
    """What it gives to a container that states nothing."""

    requests: Amounts = ()
    limits: Amounts = ()


class DisruptionBudget(NamedTuple):
    selector: Selector
    allowed: int  # so many more of its pods may be disrupted


def parse_runtime_class(runtime: Json) -> RuntimeClass:
    scheduling = runtime.get("scheduling") or {}
    return RuntimeClass(
        tuple(stored_amounts((runtime.get("overhead") or {}).get("podFixed")).items()),
        from_labels(scheduling.get("nodeSelector")),
        parse_tolerations(scheduling.get("tolerations")),
    )


def parse_priority_class(priority: Json) -> PriorityClass:
    preempts = priority.get("preemptionPolicy") != "Never"
    return PriorityClass(priority.get("value", 0), bool(priority.get("globalDefault")), preempts)


def parse_limit_range(limit_range: Json) -> LimitRange:
    requests, limits = dict[str, int](), dict[str, int]()
    for limit in (limit_range.get("spec") or {}).get("limits") or ():
        if limit.get("type") == "Container":
            requests |= stored_amounts(limit.get("defaultRequest"))
            limits |= stored_amounts(limit.get("default"))
    return LimitRange(tuple(requests.items()), tuple(limits.items()))


def parse_disruption_budget(budget: Json) -> DisruptionBudget | None:
    """None for one that selects no pod."""
    selector = (budget.get("spec") or {}).get("selector")
    allowed = (budget.get("status") or {}).get("disruptionsAllowed", 0)
    return None if selector is None else DisruptionBudget(parse_selector(selector), allowed)
