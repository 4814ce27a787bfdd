"""Counts the nodes that cannot take a pod, by the first thing that rules each out."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from admission.model.shapes import PodInfo, Shape
from admission.planner.cluster_state import ClusterState
from admission.planner.placement.pod_rules import PodRules
from admission.planner.placement.prefilter import feasible_nodes, is_plain, scope_of
from admission.planner.state.node_table import HUGE, Mask
from admission.planner.state.nodes import Scenario
from admission.planner.state.tables import Memo


def _stages(scenario: Scenario) -> Iterator[tuple[Scenario, str]]:
    yield Scenario.NO_PODS, "with too little {}"
    if scenario > Scenario.NO_PODS:
        yield Scenario.NO_GANGS, "with {} taken by other pods"
        yield scenario, "with {} in use"


class NodeCensus:
    """Remembers its counts, so make a new one when the cluster has moved on."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._amounts: dict[tuple[str, Scenario], list[int]] = {}  # the different ones that nodes have free
        self._counts = Memo[object, list[tuple[str, int]]](1024)

    def room(self, info: PodInfo, pool: str, scenario: Scenario) -> int:
        """For so many such pods, leaving aside their rules about one another."""
        nodes = feasible_nodes(self._cluster, info.shape, pool, scenario)
        if not is_plain(self._cluster, [info]):
            open_nodes = PodRules(self._cluster, info, scenario).open_nodes()
            nodes = nodes if open_nodes is None else nodes.within(open_nodes)
        return nodes.total

    def ruled_out(self, info: PodInfo, pool: str, scenario: Scenario) -> list[tuple[str, int]]:
        """The commonest cause first."""
        shape, scope = (
            self._cluster.pools.shape_in(info.shape, pool),
            scope_of(self._cluster, info.shape, pool),
        )
        if not is_plain(self._cluster, [info]):
            return self._count(shape, scope, scenario, PodRules(self._cluster, info, scenario))
        # Requests that lie between the same two nodes' free amounts rule out the same nodes.
        ranks = (
            (r, self._rank(r, amount, at)) for at, _ in _stages(scenario) for r, amount in shape.requests
        )
        key = (shape.constraints, scope, scenario, *ranks)
        if (counts := self._counts.get(key)) is None:
            counts = self._counts.keep(key, self._count(shape, scope, scenario))
        return counts

    def _rank(self, resource: str, amount: int, scenario: Scenario) -> int:
        if (amounts := self._amounts.get((resource, scenario))) is None:
            amounts = np.unique(self._cluster.table.free(resource, scenario)).tolist()
            self._amounts[resource, scenario] = amounts
        return bisect_left(amounts, amount)

    def _count(
        self, shape: Shape, scope: str, scenario: Scenario, rules: PodRules | None = None
    ) -> list[tuple[str, int]]:
        table = self._cluster.table
        nodes = table.sets.in_pool(scope) if scope else table.sets.everything
        nodes, counts = table.sets.sift(nodes, shape, ever=scenario is Scenario.NO_PODS)
        left = table.mask(nodes)
        for cause, mask in self._lacks(shape, scenario, rules):
            counts[cause] += int(np.count_nonzero(left & mask))
            left &= ~mask
            if not left.any():
                break
        return sorted((+counts).items(), key=lambda each: (-each[1], each[0]))

    def _lacks(self, shape: Shape, scenario: Scenario, rules: PodRules | None) -> Iterator[tuple[str, Mask]]:
        yield from rules.exclusions if rules else ()
        for at, words in _stages(scenario):
            for resource, amount in shape.requests:
                lacking = self._cluster.table.free(resource, at) < min(amount, HUGE)
                yield words.format("pod capacity" if resource == "pods" else resource), lacking
        if shape.ports:
            yield "with a host port taken", self._cluster.feasibility.ports_taken(shape, scenario)
