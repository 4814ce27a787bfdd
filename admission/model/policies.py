"""What an administrator writes: QueuePolicy and CapacityPool."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from admission.model import keys
from admission.model.autoscaling import Autoscaling, parse_autoscaling
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.quantities import ONE, parse_quantity
from admission.model.selectors import Selector, parse_selector
from admission.model.shapes import Toleration, parse_tolerations
from admission.model.times import parse_duration, parse_moment

DEFAULT_POOL = "default"
NODES = "nodes"
DEFAULT_HALF_LIFE = "72h"


class Allotment(NamedTuple):
    unit: str  # NODES, or the pool's resource
    amount: int

    def worth(self, per_node: int) -> int:
        return self.amount * per_node // ONE if self.unit == NODES else self.amount


class Quota(NamedTuple):
    pool: str
    guaranteed: Allotment | None = None
    limit: Allotment | None = None
    per_user: Allotment | None = None
    spare_only: bool = False  # for the spare workers of jobs that are admitted in other pools

    @property
    def allotments(self) -> list[Allotment]:
        return [each for each in (self.guaranteed, self.limit, self.per_user) if each]


class Problem(NamedTuple):
    """What is wrong with a queue or a pool as the administrator has set it up."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class QueuePolicy:
    name: str
    quotas: tuple[Quota, ...] = ()
    local_queue: str | None = None  # set when Kueue owns the quota
    namespaces: Selector = ()
    weight: float = 1
    preempts: bool = True
    max_priority: int = 1_000_000_000
    min_runtime: float = 600
    max_drain_timeout: float = 600
    reserve_after: float = 3600
    grow_delay: float = 60
    start_timeout: float = 900
    recovery_timeout: float = 120
    lost_node_timeout: float = 300
    stop_policy: str = "None"
    least_served: bool = False  # its order; otherwise the oldest job goes first
    default_time_limit: float = math.inf
    max_time_limit: float = math.inf
    parent: str | None = None
    max_jobs_per_user: float = math.inf
    half_life: float | None = None  # of fair share among its children, or else among its users
    delegates: tuple[str, ...] = ()  # the accounts that may name a job's user

    # What follows from its place in the tree; see queue_tree.py.
    ancestors: tuple[str, ...] = ()  # its parent first
    children: tuple[str, ...] = ()
    stopped_by: str | None = None  # the ancestor whose stopPolicy it has
    detached: Problem | None = None  # why its place is not known
    by_user: bool = False  # Its jobs' users make a difference.

    @property
    def spare_pools(self) -> list[str]:
        return [quota.pool for quota in self.quotas if quota.spare_only]

    @property
    def held(self) -> bool:
        return self.stop_policy != "None" or self.detached is not None

    @property
    def why_held(self) -> str:
        if self.detached:
            return self.detached.message
        whose = f"the stopPolicy of queue {self.stopped_by}" if self.stopped_by else "its stopPolicy"
        return f"{whose} is {self.stop_policy}"


class MaintenanceWindow(NamedTuple):
    start: float
    end: float
    selector: Selector = ()  # among the pool's nodes


@dataclass(frozen=True, slots=True)
class CapacityPool:
    name: str
    selector: Selector = ()
    resource: str = keys.GPU
    per_node: int | None = None
    topology: tuple[str, ...] = ()
    device_class: str | None = None  # DRA devices of this class count as the resource
    maintenance: tuple[MaintenanceWindow, ...] = ()
    tolerations: tuple[Toleration, ...] = ()  # added to the pods that are sent here
    autoscaling: Autoscaling | None = None


_DURATIONS = {
    "minRuntime": "min_runtime",
    "maxDrainTimeout": "max_drain_timeout",
    "reserveAfter": "reserve_after",
    "growDelay": "grow_delay",
    "startTimeout": "start_timeout",
    "recoveryTimeout": "recovery_timeout",
    "defaultTimeLimit": "default_time_limit",
    "maxTimeLimit": "max_time_limit",
}
_PLAIN = {
    "weight": "weight",
    "maxPriority": "max_priority",
    "stopPolicy": "stop_policy",
    "parent": "parent",
    "maxJobsPerUser": "max_jobs_per_user",
}


def _allotment(value: Json | None, field: str) -> Allotment | None:
    if not value:
        return None
    if len(value) > 1:
        raise InvalidField(field, "has more than one unit; write either nodes or the pool's resource")
    [(unit, amount)] = value.items()
    return Allotment(unit, parse_quantity(amount, f"{field}[{unit}]"))


def _quota(quota: Json, field: str) -> Quota:
    guaranteed, limit, per_user = (
        _allotment(quota.get(name), f"{field}.{name}") for name in ("guaranteed", "limit", "perUser")
    )
    return Quota(quota.get("pool", DEFAULT_POOL), guaranteed, limit, per_user, bool(quota.get("spareOnly")))


def parse_queue_policy(policy: Json) -> QueuePolicy:
    spec = policy.get("spec") or {}
    settings: Json = {ours: spec[theirs] for theirs, ours in _PLAIN.items() if theirs in spec}
    for theirs, ours in _DURATIONS.items():
        if theirs in spec:
            settings[ours] = parse_duration(spec[theirs], f"spec.{theirs}")
    if (timeout := spec.get("lostNodeTimeout")) is not None:
        never = timeout == "Never"
        settings["lost_node_timeout"] = math.inf if never else parse_duration(timeout, "spec.lostNodeTimeout")
    if (fair_share := spec.get("fairShare")) is not None:
        half_life = parse_duration(fair_share.get("halfLife", DEFAULT_HALF_LIFE), "spec.fairShare.halfLife")
        if half_life < 1:
            raise InvalidField("spec.fairShare.halfLife", "is too short; write at least 1s, such as 72h")
        settings["half_life"] = half_life
    return QueuePolicy(
        name=policy["metadata"]["name"],
        quotas=tuple(_quota(each, f"spec.quotas[{i}]") for i, each in enumerate(spec.get("quotas") or ())),
        local_queue=(spec.get("kueue") or {}).get("localQueue"),
        namespaces=parse_selector(spec.get("namespaceSelector") or {}),
        preempts=spec.get("preemption") != "Never",
        least_served=spec.get("order") == "LeastServed",
        delegates=tuple(spec.get("delegates") or ()),
        **settings,
    )


def _window(window: Json, field: str) -> MaintenanceWindow:
    start, end = (parse_moment(window.get(name), f"{field}.{name}") for name in ("start", "end"))
    if end <= start:
        raise InvalidField(f"{field}.end", "is not after start; correct one of them")
    return MaintenanceWindow(start, end, parse_selector(window.get("nodeSelector") or {}))


def parse_capacity_pool(pool: Json) -> CapacityPool:
    spec = pool.get("spec") or {}
    resource, scaling = spec.get("resource") or keys.GPU, spec.get("autoscaling")
    return CapacityPool(
        name=pool["metadata"]["name"],
        selector=parse_selector(spec.get("nodeSelector") or {}),
        resource=resource,
        per_node=parse_quantity(spec["perNode"], "spec.perNode") if "perNode" in spec else None,
        topology=tuple(spec.get("topology") or ()),
        device_class=spec.get("deviceClass"),
        maintenance=tuple(
            _window(each, f"spec.maintenance[{i}]") for i, each in enumerate(spec.get("maintenance") or ())
        ),
        tolerations=parse_tolerations(spec.get("tolerations")),
        autoscaling=parse_autoscaling(scaling, resource) if scaling else None,
    )
