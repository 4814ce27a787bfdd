"""A pool whose nodes an autoscaler adds and removes, and what a job stores about asking for more."""

import math
from typing import NamedTuple

from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.nodes import Node, parse_taints
from admission.model.quantities import parse_quantity
from admission.model.times import parse_duration


class Autoscaling(NamedTuple):
    max_nodes: int
    min_nodes: int = 0  # the autoscaler's own minimum
    node: Node | None = None  # what a new one will be like
    provisioning_class: str | None = None  # Without one, placeholder pods ask.
    timeout: float = 900
    spare_add_nodes: bool = False
    spare_keep_nodes_for: float = 600


class NodeRequest(NamedTuple):
    """A waiting job has asked for the nodes that it lacks in a pool."""

    pool: str
    since: float
    nodes: int  # that have yet to come
    number: int = 0  # rises when it comes to lack more than it did, which takes a new request


class Shortfall(NamedTuple):
    """A job has given up on a request, and does not ask in that pool for a while."""

    pool: str
    until: float
    times: int  # in a row
    why: str


class Answer(NamedTuple):
    """What an autoscaler, or the API server, has said of a request."""

    request: tuple[str, float]  # its pool and `since`
    message: str
    final: bool = False


def _template(node: Json, resource: str) -> Node:
    field = "spec.autoscaling.node.allocatable"
    amounts = (node.get("allocatable") or {}).items()
    allocatable = {name: parse_quantity(amount, f"{field}[{name}]") for name, amount in amounts}
    if not allocatable.get(resource):
        raise InvalidField(field, f"has no {resource}, which the pool counts; say how much a new node has")
    return Node("", node.get("labels") or {}, allocatable, parse_taints(node.get("taints")))


def parse_autoscaling(spec: Json, resource: str) -> Autoscaling:
    spare, field = spec.get("spareWorkers") or {}, "spec.autoscaling"
    keep, add = spare.get("keepNodesFor", "10m"), bool(spare.get("addNodes"))
    forever = add or keep == "Forever"
    parsed = Autoscaling(
        spec["maxNodes"],
        spec.get("minNodes", 0),
        _template(spec["node"], resource) if "node" in spec else None,
        spec.get("provisioningClass"),
        parse_duration(spec.get("timeout", "15m"), f"{field}.timeout"),
        add,
        math.inf if forever else parse_duration(keep, f"{field}.spareWorkers.keepNodesFor"),
    )
    if parsed.min_nodes > parsed.max_nodes:
        raise InvalidField(f"{field}.minNodes", "is above maxNodes; lower it, or raise that")
    if parsed.timeout < 1:
        raise InvalidField(f"{field}.timeout", "no node can come in no time; write one such as 15m")
    return parsed
