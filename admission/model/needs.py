"""A pod's effective resource requests, by the scheduler's own arithmetic."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import ONE, Amounts, clamped, parse_amounts, rounded_up, stored_amounts
from admission.model.shapes import in_checking_order

_LIMITED = ("cpu", "memory", "ephemeral-storage")


class Needs(NamedTuple):
    """Requests as written. A namespace's defaults and a runtime's overhead may still add to them."""

    containers: tuple[Amounts, ...]
    init_containers: tuple[tuple[Amounts, bool], ...]  # with whether each is a sidecar
    pod_requests: Amounts = ()
    pod_limits: Amounts = ()
    overhead: Amounts = ()


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def parse_needs(spec: Json, field: str, statuses: Iterable[Json] | None = None) -> Needs:
    """Of a template, which nobody has validated. Raises InvalidField."""
    return _needs(spec, field, parse_amounts, statuses or (), infeasible=False)


def pod_needs(pod: Json) -> Needs:
    """During an in-place resize the larger size is held, unless the kubelet has ruled the new one out."""
    status = pod.get("status") or {}
    statuses = (*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ()))
    infeasible = status.get("resize") == "Infeasible" or any(
        (each["type"], each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions") or ()
    )
    return _needs(pod["spec"], "spec", stored_amounts, statuses, infeasible)


def _needs(
    spec: Json,
    field: str,
    read: Callable[[Json | None, str], dict[str, int]],
    statuses: Iterable[Json],
    infeasible: bool,
) -> Needs:
    status_of = {status["name"]: status for status in statuses}

    def requests(container: Json, where: str) -> Amounts:
        resources, status = container.get("resources") or {}, status_of.get(container.get("name"), {})
        amounts = read(resources.get("limits"), f"{where}.resources.limits")
        amounts |= read(resources.get("requests"), f"{where}.resources.requests")
        if infeasible and status.get("resources") is not None:
            amounts = {}
        for held in (status.get("allocatedResources"), (status.get("resources") or {}).get("requests")):
            for name, amount in stored_amounts(held).items():
                amounts[name] = max(amount, amounts.get(name, 0))
        return tuple(amounts.items())

    whole_pod = spec.get("resources") or {}
    return Needs(
        containers=tuple(
            requests(each, f"{field}.containers[{i}]") for i, each in enumerate(spec.get("containers") or ())
        ),
        init_containers=tuple(
            (requests(each, f"{field}.initContainers[{i}]"), is_sidecar(each))
            for i, each in enumerate(spec.get("initContainers") or ())
        ),
        pod_requests=tuple(read(whole_pod.get("requests"), f"{field}.resources.requests").items()),
        pod_limits=tuple(read(whole_pod.get("limits"), f"{field}.resources.limits").items()),
        overhead=tuple(read(spec.get("overhead"), f"{field}.overhead").items()),
    )


def parse_limits(spec: Json) -> Needs:
    """The limits that a ResourceQuota counts. They add up as requests do."""

    def limits(holder: Json) -> Amounts:
        stated = (holder.get("resources") or {}).get("limits") or {}
        return tuple((name, clamped(stated[name])) for name in _LIMITED if name in stated)

    inits = tuple((limits(each), is_sidecar(each)) for each in spec.get("initContainers") or ())
    return Needs(tuple(map(limits, spec.get("containers") or ())), inits, pod_requests=limits(spec))


@lru_cache(maxsize=4096)
def effective_requests(needs: Needs, defaults: Amounts = (), overhead: Amounts = ()) -> Amounts:
    """The most that the pod needs at any moment of its life, and one of the node's pod slots."""

    def defaulted(requests: Amounts) -> Counter[str]:
        return Counter(dict(defaults) | dict(requests))

    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for requests, sidecar in needs.init_containers:
        if sidecar:
            running += defaulted(requests)
        else:
            peak |= running + defaulted(requests)
    for requests in needs.containers:
        running += defaulted(requests)
    # The pod's own limit is its request, unless a container names the resource. For huge pages, even then.
    written = (*needs.containers, *(requests for requests, _ in needs.init_containers))
    named = {name for requests in written for name, _ in requests if not name.startswith("hugepages-")}
    limits = {name: amount for name, amount in needs.pod_limits if name not in named}
    total = Counter(dict(running | peak) | limits | dict(needs.pod_requests))
    total += Counter(dict(needs.overhead or overhead))
    total["pods"] = ONE
    return in_checking_order({name: rounded_up(name, amount) for name, amount in total.items()})
