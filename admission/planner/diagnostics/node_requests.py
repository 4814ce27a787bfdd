"""What autoscalers are to be asked for, and which nodes they must leave alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from admission.model import keys
from admission.model.autoscaling import Autoscaling, NodeRequest
from admission.model.jobs import Job
from admission.model.quantities import Amounts
from admission.model.selectors import NODE_NAME, Requirement, Selector, matches
from admission.model.shapes import Toleration
from admission.planner.cluster_state import ClusterState
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment


class WantedNodes(NamedTuple):
    """So many equal pods, each of which needs a new node to itself."""

    job: Job
    request: NodeRequest
    autoscaling: Autoscaling
    requests: Amounts
    selector: Selector
    tolerations: tuple[Toleration, ...]


class ScalingReport(NamedTuple):
    wanted: list[WantedNodes]
    kept: set[str]  # the nodes that are held for gangs, whose pods are not on them yet


def scaling_report(cluster: ClusterState) -> ScalingReport | None:
    """None until a pass has worked it out."""
    scaling = cluster.scaling
    if scaling.reserved is None or any(wait.holds is None for wait in scaling.waits.values()):
        return None
    wanted = [
        _wanted(cluster, gang, request, holds)
        for gang, request, holds in _requests(cluster)
        if holds and request.pool in cluster.prospective.models and request.pool in cluster.pools.autoscaled
    ]
    return ScalingReport(wanted, _kept(cluster))


def _requests(cluster: ClusterState) -> Iterator[tuple[Gang, NodeRequest, list[Assignment]]]:
    """A waiting gang's counts only once it is stored, so that no request is unknown after a crash."""
    for wait in cluster.scaling.waits.values():
        if (request := wait.gang.job.status.node_request) and request.pool == wait.pool and request.nodes:
            nodes = min(request.nodes, len({each.node for each in wait.asked}))
            yield wait.gang, request._replace(nodes=nodes), wait.asked
    for key, wish in (each for wishes in cluster.scaling.wishes.values() for each in wishes.items()):
        if key in cluster.elastic:
            yield cluster.elastic[key], *wish


def _wanted(cluster: ClusterState, gang: Gang, request: NodeRequest, holds: list[Assignment]) -> WantedNodes:
    pool, model = cluster.pools[request.pool].spec, cluster.prospective.models[request.pool]
    by_node, most = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for each in holds:
        by_node[each.node].update(dict(each.info.shape.requests))
    for sums in by_node.values():
        most |= sums
    del most["pods"]
    # DaemonSets take some of any CPU and memory, and over half is enough to keep two such pods apart.
    whole = model.allocatable[pool.resource]
    most[pool.resource] = whole if "/" in pool.resource else max(most[pool.resource], whole // 2 + 1)

    shapes, selector = dict.fromkeys(each.info.shape for each in holds), list(pool.selector)
    for shape in shapes:
        selector += shape.selector
        for terms in filter(None, (shape.terms, *(each.terms for each in shape.confinements))):
            selector += next((term for term in terms if matches(term, model.labels)), ())
    if (label := gang.job.required_topology) and label in model.labels:
        selector.append(Requirement(label, "In", (model.labels[label],)))
    return WantedNodes(
        gang.job,
        request,
        cluster.pools.autoscaled[request.pool],
        tuple(sorted(most.items())),
        tuple(dict.fromkeys(each for each in selector if each.key not in (keys.HOSTNAME, NODE_NAME))),
        tuple(dict.fromkeys((*pool.tolerations, *(each for shape in shapes for each in shape.tolerations)))),
    )


def _kept(cluster: ClusterState) -> set[str]:
    """A pod that is bound protects its node itself."""
    if not cluster.pools.autoscaled:
        return set()
    usages = (usage for pool in cluster.pools.autoscaled for usage in cluster.quotas.in_pool(pool))
    members = (
        each for usage in usages for gang in usage.gangs.values() for each in gang.assignments.members()
    )
    names = cluster.scaling.held_nodes() | {
        each.node for each in members if not (each.pod and each.pod.bound)
    }
    return {
        name for name in names if any(name in cluster.pools[pool].nodes for pool in cluster.pools.autoscaled)
    }
