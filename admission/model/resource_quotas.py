"""A namespace's ResourceQuota, and what one pod counts for in it."""

from functools import lru_cache
from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import ONE, Amounts, stored_amounts
from admission.model.rules import required_terms
from admission.model.selectors import Requirement

COMPUTE = ("cpu", "memory")  # A quota on one of these refuses a pod that does not state it.
_DEVICES = ".deviceclass.resource.k8s.io/devices"
DEVICE_CLAIMS = "count/resourceclaims.resource.k8s.io"
ALL_PODS = "count/pods"  # Unlike "pods", this counts those that have finished too.


class Footprint(NamedTuple):
    """What a quota looks at, besides a pod's requests."""

    limits: Amounts = ()
    priority_class: str | None = None
    scopes: frozenset[str] = frozenset()


class ClaimLimit(NamedTuple):
    entry: str
    hard: int
    used: int


class ResourceQuota(NamedTuple):
    hard: Amounts  # only of what pods use
    scopes: tuple[Requirement, ...] = ()
    on_claims: tuple[ClaimLimit, ...] = ()

    def covers(self, requests: Amounts, footprint: Footprint) -> bool:
        if not self.scopes:
            return True
        best_effort = not any(name in COMPUTE for name, _ in (*requests, *footprint.limits))
        has = {
            "BestEffort" if best_effort else "NotBestEffort",
            "Terminating" if "Terminating" in footprint.scopes else "NotTerminating",
            *footprint.scopes,
        }
        return all(
            each.holds(footprint.priority_class) if each.key == "PriorityClass" else each.key in has
            for each in self.scopes
        )


@lru_cache(maxsize=1024)
def counted_as(name: str) -> tuple[str, str] | None:
    """Whether a quota's entry counts pods' requests or their limits, and of which resource."""
    if name in ("pods", ALL_PODS):
        return "requests", "pods"
    if name.endswith(_DEVICES):
        return "requests", f"{name.removesuffix(_DEVICES)} devices"
    if name in (*COMPUTE, "ephemeral-storage") or name.startswith("hugepages-"):
        return "requests", name
    side, _, resource = name.partition(".")
    if side == "limits":
        return (side, resource) if resource in (*COMPUTE, "ephemeral-storage") else None
    return (side, resource) if side == "requests" and resource != "storage" else None


@lru_cache(maxsize=4096)
def usage_of(quota: ResourceQuota, requests: Amounts, footprint: Footprint) -> tuple[int, ...]:
    """For each of the quota's entries."""
    if not quota.covers(requests, footprint):
        return (0,) * len(quota.hard)
    sides = {"requests": {"pods": ONE} | dict(requests), "limits": dict(footprint.limits)}
    return tuple(sides[at[0]].get(at[1], 0) if (at := counted_as(name)) else 0 for name, _ in quota.hard)


def _counts_claims(name: str) -> bool:
    return name == DEVICE_CLAIMS or name.rpartition("/")[2] in ("persistentvolumeclaims", "requests.storage")


def usage_of_volume(storage_class: str, size: int) -> dict[str, int]:
    """By quota entry."""
    usage = {"persistentvolumeclaims": ONE, "requests.storage": size}
    of_class = {f"{storage_class}.storageclass.storage.k8s.io/{name}": n for name, n in usage.items()}
    return usage | of_class | {"count/persistentvolumeclaims": ONE}


def parse_resource_quota(quota: Json) -> ResourceQuota:
    spec = quota.get("spec") or {}
    scopes = [Requirement(name, "Exists") for name in spec.get("scopes") or ()]
    for each in (spec.get("scopeSelector") or {}).get("matchExpressions") or ():
        scopes.append(Requirement(each["scopeName"], each["operator"], tuple(each.get("values") or ())))
    hard = sorted(stored_amounts(spec.get("hard")).items())
    used = stored_amounts((quota.get("status") or {}).get("used"))
    on_claims = (
        ClaimLimit(name, n, used.get(name, 0)) for name, n in hard if not scopes and _counts_claims(name)
    )
    return ResourceQuota(tuple(each for each in hard if counted_as(each[0])), tuple(scopes), tuple(on_claims))


def parse_footprint(spec: Json, limits: Amounts = ()) -> Footprint:
    scopes = ["Terminating"] if spec.get("activeDeadlineSeconds") is not None else []
    if spec.get("affinity"):
        terms = (*required_terms(spec, "podAffinity"), *required_terms(spec, "podAntiAffinity"))
        if any(each.get("namespaces") or each.get("namespaceSelector") is not None for each in terms):
            scopes.append("CrossNamespacePodAffinity")
    return _footprint(limits, spec.get("priorityClassName") or None, frozenset(scopes))


_footprint = lru_cache(maxsize=1024)(Footprint)  # Thousands of pods share one.
