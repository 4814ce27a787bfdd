"""The nodes that an autoscaler could add to a pool, up to its maxNodes.

They are in the node cache like any other, so every search and diagnosis can count on them. But only a shape
that `awaits` their pool is let on, unless the question is what could ever fit.
"""

from collections.abc import Iterator
from dataclasses import replace

from admission.model import keys
from admission.model.nodes import PASSING, Node
from admission.model.quantities import LARGEST, ONE
from admission.model.selectors import NODE_NAME
from admission.planner.state.cache import NodeCache
from admission.planner.state.nodes import NodeState
from admission.planner.state.pools import Pool

_UNSTATED = {"pods": 110 * ONE} | dict.fromkeys(("cpu", "memory", "ephemeral-storage"), LARGEST)
_OF_DAEMON_SETS = "pod-template-generation"  # a label


def _empty_copy(state: NodeState, node: Node) -> Node:
    """Its DaemonSets' pods would be on a new one too."""
    allocatable = dict(node.allocatable)
    for each in state.assignments:
        if each.foreign and _OF_DAEMON_SETS in each.info.labels:
            allocatable |= {name: allocatable.get(name, 0) - n for name, n in each.info.shape.requests}
    taints = tuple(each for each in node.taints if not each.key.startswith(PASSING))
    return Node("", node.labels, allocatable | {state.resource: node.allocatable[state.resource]}, taints)


class ProspectiveNodes:
    def __init__(self) -> None:
        self.models: dict[str, Node] = {}  # by pool: what a new node will be like
        self._copies: dict[str, tuple[object, Node]] = {}  # of the last real one, with the pool's spec then
        self._samples: dict[str, tuple[int, str | None]] = {}  # that one's name, as of a version of the nodes
        self._counts: dict[str, int] = {}

    def changes(
        self, pools: dict[str, Pool], cache: NodeCache, version: int
    ) -> Iterator[tuple[str, Node | None]]:
        """To the nodes, so that each pool has as many as it may still be given."""
        for name in dict.fromkeys((*self.models, *(n for n, each in pools.items() if each.spec.autoscaling))):
            pool, old, had = pools.get(name), self.models.pop(name, None), self._counts.pop(name, 0)
            count = 0
            if pool and pool.spec.autoscaling and (model := self._model(pool, cache, version)):
                count = max(0, pool.spec.autoscaling.max_nodes - len(pool.nodes))
                self.models[name], self._counts[name] = model, count
            same = self.models.get(name) == old
            for number in range(min(had, count) if same else 0, max(had, count)):
                node = f"{name} {number:05}"  # No real name has a space.
                if number < count:
                    labels = {**self.models[name].labels, keys.HOSTNAME: node, NODE_NAME: node}
                    yield node, replace(self.models[name], name=node, labels=labels, prospective_in=name)
                else:
                    yield node, None

    def _model(self, pool: Pool, cache: NodeCache, version: int) -> Node | None:
        """A real node knows best how much it offers, so its word stands even once the pool is empty again."""
        assert pool.spec.autoscaling
        name, stated = pool.spec.name, pool.spec.autoscaling.node
        if self._samples.get(name, (None,))[0] != version:
            self._samples[name] = version, self._sample(pool, cache)
        spec, seen = self._copies.get(name, (None, None))
        model = seen if spec == pool.spec else None
        if (state := cache.node_state(sample := self._samples[name][1] or "")).node:
            size, expected = pool.nodes[sample], model or stated
            # One small node may only have lost a GPU.
            if not expected or size >= expected.allocatable[pool.spec.resource] or pool.sizes[size] > 1:
                model = _empty_copy(state, state.node)
                self._copies[name] = pool.spec, model
        if stated:
            selected = {key: values[0] for key, operator, values in pool.spec.selector if operator == "In"}
            labels = {
                "kubernetes.io/os": "linux",
                **selected,
                **(model.labels if model else {}),
                **stated.labels,
            }
            allocatable = model.allocatable if model else _UNSTATED | stated.allocatable
            model = Node("", labels, allocatable, stated.taints)
        if model is None:
            return None
        labels = {key: value for key, value in model.labels.items() if key not in (keys.HOSTNAME, NODE_NAME)}
        return replace(model, labels=labels)

    def _sample(self, pool: Pool, cache: NodeCache) -> str | None:
        """The largest healthy node. Among those, the one with the fewest taints, and then the oldest."""
        nodes = (cache.nodes[name].node for name in pool.nodes)
        healthy = [each for each in nodes if each and each.ready and not each.notice]
        best = min(
            healthy, key=lambda e: (-pool.nodes[e.name], len(e.taints), e.created, e.name), default=None
        )
        return best.name if best else None
