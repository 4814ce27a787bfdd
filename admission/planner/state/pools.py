"""Which nodes make up each pool, and so what a quota in nodes is worth."""

import math
from collections import Counter
from dataclasses import dataclass, field

from admission.model import keys
from admission.model.devices import is_device_set
from admission.model.nodes import PASSING, Node
from admission.model.policies import DEFAULT_POOL, NODES, Allotment, CapacityPool
from admission.model.selectors import Requirement, Selector, matches
from admission.model.shapes import Shape, Taint
from admission.planner.state.cache import NodeCache
from admission.planner.state.nodes import NodeState
from admission.planner.state.tables import Memo


@dataclass
class Pool:
    spec: CapacityPool
    nodes: dict[str, int] = field(default_factory=dict)  # with how much of the resource each offers
    capacity: int = 0
    sizes: Counter[int] = field(default_factory=Counter)
    tainted: dict[str, tuple[Taint, ...]] = field(default_factory=dict)  # nodes that are otherwise usable
    taints: Counter[Taint] = field(default_factory=Counter)  # theirs, except those of a passing trouble
    ceded: set[str] = field(default_factory=set)  # nodes that it matches, but that count in another pool
    prospective: dict[str, int] = field(default_factory=dict)  # as `nodes`: those that it could be given

    @property
    def per_node(self) -> int:
        return self.spec.per_node or max(self.sizes, default=0) or next(iter(self.prospective.values()), 0)

    @property
    def most_capacity(self) -> int:
        """With all the nodes that it could be given."""
        return self.capacity + len(self.prospective) * next(iter(self.prospective.values()), 0)

    def worth(self, allotment: Allotment | None, otherwise: float = math.inf) -> float:
        """An allotment in the pool's resource. One in the wrong unit is worth nothing."""
        if allotment is None:
            return otherwise
        return allotment.worth(self.per_node) if allotment.unit in (NODES, self.spec.resource) else 0

    def matches(self, node: Node) -> bool:
        if node.prospective_in not in ("", self.spec.name):
            return False
        return node.allocatable.get(self.spec.resource, 0) > 0 and matches(self.spec.selector, node.labels)

    def add(self, node: Node, node_state: NodeState) -> None:
        node_state.join_pool(self.spec.name, self.spec.resource)
        size = node.allocatable[self.spec.resource]
        if node.prospective_in:
            self.prospective[node.name] = size
        else:
            self.nodes[node.name] = size
            self.capacity += size
            self.sizes[size] += 1
        if node.taints and node.ready and not node.cordoned:
            self.tainted[node.name] = tuple(each for each in node.taints if not each.key.startswith(PASSING))
            self.taints.update(self.tainted[node.name])

    def remove(self, name: str) -> None:
        self.prospective.pop(name, None)
        if size := self.nodes.pop(name, 0):
            self.capacity -= size
            self.sizes -= Counter([size])
        self.taints -= Counter(self.tainted.pop(name, ()))

    def fence(self, cache: NodeCache) -> Selector:
        """Requirements that keep a pod off other pools' nodes."""
        nodes = (cache.nodes[name].node for name in sorted(self.ceded))
        others = tuple(node.labels.get(keys.HOSTNAME, node.name) for node in nodes if node)
        return self.spec.selector + ((Requirement(keys.HOSTNAME, "NotIn", others),) if others else ())


class Pools(dict[str, Pool]):
    """Pools by name. A node that several match counts in the first by name, and in the default pool last."""

    def __init__(self, specs: dict[str, CapacityPool], cache: NodeCache) -> None:
        specs = {DEFAULT_POOL: CapacityPool(DEFAULT_POOL)} | specs
        in_order = sorted(specs, key=lambda name: (name == DEFAULT_POOL, name))
        super().__init__({name: Pool(specs[name]) for name in in_order})
        self.autoscaled = {
            name: each.spec.autoscaling for name, each in self.items() if each.spec.autoscaling
        }
        self.for_spare: tuple[str, ...] = ()  # those that some queue has as spareOnly
        self._tolerating = {name for name, each in self.items() if each.spec.tolerations}
        self._shapes = Memo[tuple[Shape, str], Shape](512)
        for name, node_state in cache.nodes.items():
            self.assign(name, node_state)
            cache.note_replaced(name)

    def assign(self, name: str, node_state: NodeState) -> None:
        for pool in self.values():
            pool.ceded.discard(name)
            if name in pool.nodes or name in pool.prospective:
                pool.remove(name)
        node_state.join_pool()
        for pool in self.values():
            if node_state.node and pool.matches(node_state.node):
                if node_state.pool:
                    pool.ceded.add(name)
                else:
                    pool.add(node_state.node, node_state)

    def put_spare_pools(self, names: tuple[str, ...]) -> None:
        self.for_spare = names
        self._shapes.clear()

    def shape_in(self, shape: Shape, pool: str) -> Shape:
        """For a pod of a gang in this pool: with its tolerations, and off the others that are for spares."""
        if not (pool in self._tolerating or (pool and self.for_spare)):
            return shape
        if (known := self._shapes.get((shape, pool))) is None:
            added = self[pool].spec.tolerations if pool in self else ()
            shuns = tuple(each for each in self.for_spare if each != pool)
            known = self._shapes.keep(
                (shape, pool), shape.having(tolerations=shape.tolerations + added, shuns=shuns)
            )
        return known

    def of(self, node: Node) -> str:
        """The pool in which a node counts, or would."""
        return next((name for name, pool in self.items() if pool.matches(node)), "")

    def resource(self, name: str) -> str:
        """What the pool's quota counts; nothing, for no pool."""
        return self[name].spec.resource if name in self else ""

    def resource_for(self, name: str, shape: Shape) -> str:
        """Also for a pool that has been deleted under a running job: that most likely counted its devices."""
        resource, asked = self.resource(name), (each for each, _ in shape.requests if each != "pods")
        if not name or shape.amount(resource):
            return resource
        if name not in self:
            return next(asked, "")
        lost_its_class = name == DEFAULT_POOL and not self[name].spec.device_class
        return next(filter(is_device_set, asked), resource) if lost_its_class else resource
