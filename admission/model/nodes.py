"""A Node, as far as it bears on placement."""

import math
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

from admission.model.keys import Json
from admission.model.quantities import rounded_up, stored_amounts
from admission.model.selectors import NODE_NAME, Labels
from admission.model.shapes import Taint
from admission.model.termination import termination_notice
from admission.model.times import parse_time

# Kubernetes puts taints with this prefix on a node while it is unwell, and takes them off again.
PASSING = "node.kubernetes.io/"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Labels  # with NODE_NAME among them
    allocatable: dict[str, int]
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True
    unready_since: float | None = None
    failing: bool = False  # set by the planner, while the node is avoided for having failed several jobs
    closes_at: float = math.inf  # set by the planner: when its next maintenance starts; 0 during one
    notice: str = ""  # the taint or condition which says that it is about to be terminated
    prospective_in: str = ""  # It does not exist, and stands for one that this pool could be given.
    created: float = field(default=0.0, compare=False)


class Verdict(NamedTuple):
    """That a node has failed several jobs, so that all avoid it for a while."""

    until: float
    message: str


def shared_labels(metadata: Json) -> dict[str, str]:
    """An object's labels. Thousands of objects repeat the same words, so each is kept once."""
    return {intern(key): intern(value) for key, value in (metadata.get("labels") or {}).items()}


def parse_taints(taints: list[Json] | None) -> tuple[Taint, ...]:
    hard = (each for each in taints or () if each["effect"] != "PreferNoSchedule")
    return tuple(Taint(each["key"], each.get("value") or "", each["effect"]) for each in hard)


def parse_node(node: Json) -> Node:
    metadata, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
    allocatable = stored_amounts(status.get("allocatable"))
    readiness: Json = next((c for c in status.get("conditions") or () if c["type"] == "Ready"), {})
    ready = readiness.get("status") == "True"
    since = readiness.get("lastTransitionTime") or metadata.get("creationTimestamp")
    return Node(
        name=metadata["name"],
        labels=shared_labels(metadata) | {NODE_NAME: metadata["name"]},
        allocatable={intern(name): rounded_up(name, amount) for name, amount in allocatable.items()},
        taints=parse_taints(spec.get("taints")),
        cordoned=bool(spec.get("unschedulable") or metadata.get("deletionTimestamp")),
        ready=ready,
        unready_since=None if ready else parse_time(since),
        notice=termination_notice(spec, status),
        created=parse_time(metadata.get("creationTimestamp")) or 0.0,
    )
