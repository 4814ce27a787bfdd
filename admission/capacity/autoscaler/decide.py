"""Compares what asks for nodes with what should. Pure."""

from collections.abc import Callable
from typing import NamedTuple

from admission.capacity.autoscaler.objects import is_provisioned
from admission.model.keys import Json
from admission.planner.queries import WantedNodes


class NodeFacts(NamedTuple):
    """Of the node that a placeholder is bound to."""

    kept: bool
    has_gang_pods: bool
    created: float | None  # None if the view does not have it yet


def placeholders(
    wanted: WantedNodes, pods: list[Json], facts_of: Callable[[str], NodeFacts]
) -> tuple[list[Json], int]:
    """Which to delete, and how many to create, so that as many are outstanding as it lacks nodes.

    The scheduler binds one to any empty node that suits it. It stays there until a gang's pod is sent to that
    node, or the next would take its place. A new node counts as delivered only once a gang has it, so one
    that turns out to be of no use is not followed by another.
    """
    doomed, waiting, on_their_way = [], [], 0
    for pod in pods:
        if "deletionTimestamp" in pod["metadata"]:
            continue
        facts = facts_of(node) if (node := pod["spec"].get("nodeName")) else None
        if pod["status"].get("phase") in ("Succeeded", "Failed") or (facts and facts.has_gang_pods):
            doomed.append(pod)
        elif facts is None:
            waiting.append(pod)
        elif not facts.kept and (facts.created is None or facts.created + 1 > wanted.request.since):
            on_their_way += 1
    needed = max(0, wanted.request.nodes - on_their_way)
    waiting.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    return doomed + waiting[needed:], max(0, needed - len(waiting))


def standing_request(wanted: WantedNodes, requests: list[Json]) -> Json | None:
    """A ProvisioningRequest cannot be edited. One for too many nodes is replaced, unless it is too late."""
    for each in requests:
        if is_provisioned(each) or each["spec"]["podSets"][0]["count"] == wanted.request.nodes:
            return each
    return None
