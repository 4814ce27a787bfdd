"""What a trace is replayed on: the nodes, the pools that they form, and the queues."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from admission.model import keys
from admission.model.autoscaling import Autoscaling
from admission.model.errors import InvalidField, quoted
from admission.model.nodes import Node
from admission.model.policies import DEFAULT_POOL, NODES, Allotment, CapacityPool, QueuePolicy, Quota
from admission.model.quantities import ONE
from admission.model.selectors import from_labels, matches
from admission.model.words import listed
from admission.planner import queries
from admission.simulation.autoscaler import Autoscaler, NodeGroup
from admission.simulation.cluster import InMemoryCluster
from tidegate.simulator.policy import Policy
from tidegate.simulator.trace import TraceJob

DEFAULT_QUEUE = "default"
EPOCH = 1000.0  # the planner's time at second 0 of a trace; to the planner, a moment of 0 is no moment
NODE_STARTUP, IDLE_REMOVAL = 300.0, 600.0
_POOL_LABEL = "pool"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


@dataclass(frozen=True)
class Setting:
    gpus_per_node: int
    pool_sizes: dict[str, int]  # in nodes
    policy: Policy
    resource: str = keys.GPU  # what the trace calls a GPU
    origin: float = 0.0  # second 0 of the trace, among the dates of maintenance windows
    reports: bool = False  # whether jobs report their progress
    estimates: bool = True  # whether start estimates are sampled
    node_startup: float = NODE_STARTUP
    idle_removal: float = IDLE_REMOVAL

    @property
    def nodes(self) -> int:
        return sum(self.pool_sizes.values())

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    def queue_for(self, job: TraceJob) -> str:
        """Where a job waits. Without a policy there is one queue, whatever the trace calls the job's."""
        return job.queue if job.queue in self.policy.queues else DEFAULT_QUEUE

    def as_baseline(self) -> "Setting":
        return replace(
            self.with_queues(reserve_after=math.inf, least_served=False, half_life=None), estimates=False
        )

    def with_queues(self, **changes: Any) -> "Setting":
        queues = {name: replace(queue, **changes) for name, queue in self.policy.queues.items()}
        return replace(self, policy=self.policy._replace(queues=queues))

    @property
    def autoscaled(self) -> list[str]:
        return [
            name for name, pool in self.policy.pools.items() if pool.autoscaling and name in self.pool_sizes
        ]

    def with_autoscalers(self) -> "Setting":
        """Each pool grows from nothing up to its size."""
        pools = {
            name: replace(self.policy.pools.get(name, CapacityPool(name)), autoscaling=Autoscaling(size))
            for name, size in self.pool_sizes.items()
        }
        return replace(self, policy=self.policy._replace(pools=pools))

    def set_up(self, cluster: InMemoryCluster) -> Autoscaler:
        """A trace has no namespaces, and its nodes only a host name, so other selectors are set aside."""
        autoscaler = Autoscaler(cluster, self.node_startup, self.idle_removal)
        for pool, size in self.pool_sizes.items():
            spec, make = self.policy.pools.get(pool, CapacityPool(pool)), partial(self._node, pool)
            shift = EPOCH - self.origin
            windows = tuple(
                each._replace(start=each.start + shift, end=each.end + shift) for each in spec.maintenance
            )
            if scaling := spec.autoscaling:
                scaling = scaling._replace(max_nodes=min(size, scaling.max_nodes), node=make(""))
                autoscaler.add(NodeGroup(pool, make, least=min(size, scaling.min_nodes)))
            for index in range(0 if scaling else size):
                cluster.put_node(make(f"{pool}-{index:05}"))
            selector = from_labels({_POOL_LABEL: pool})
            cluster.put_pool(
                CapacityPool(
                    pool, selector, self.resource, spec.per_node, maintenance=windows, autoscaling=scaling
                )
            )
        for queue in self.policy.queues.values():
            cluster.put_queue(replace(queue, namespaces=()))
        return autoscaler

    def _node(self, pool: str, name: str) -> Node:
        offers = {self.resource: self.gpus_per_node * ONE, "pods": 10**6 * ONE}
        return Node(name, {_POOL_LABEL: pool, keys.HOSTNAME: name}, offers)

    def problems(self) -> list[str]:
        """What the controller would report in the conditions of these queues and pools."""
        cluster = InMemoryCluster()
        self.set_up(cluster)
        cluster.view.sync(0)
        found: dict[str, str] = {}  # A pool's problem is also that of each of its queues; it is said once.
        # The planner always has a pool `default`, which is no concern of a policy that does not use it.
        pools = {name: each for name, each in queries.pools(cluster.view).items() if name in self.pool_sizes}
        for kind, reports in (("pool", pools), ("queue", queries.queues(cluster.view))):
            for name in reports:
                for problem in reports[name].problems:
                    found.setdefault(problem.message, f"{kind} {name}: {problem.message}")
        for name in self.autoscaled:
            node = (scaling := self.policy.pools[name].autoscaling) and scaling.node
            if node and (size := node.allocatable[self.resource] // ONE) != self.gpus_per_node:
                found[name] = (
                    f"pool {name}: its new nodes get --gpus-per-node, and not the {size} that it states"
                )
        return list(found.values())


def one_queue(nodes: int) -> Policy:
    """Default settings, and a guarantee of the whole cluster."""
    quota = Quota(DEFAULT_POOL, Allotment(NODES, nodes * ONE))
    return Policy({DEFAULT_QUEUE: QueuePolicy(DEFAULT_QUEUE, (quota,))}, {})


def arrange(policy: Policy, nodes: int, gpus_per_node: int, sizes: dict[str, int]) -> Setting:
    """Deals the nodes to the pools that the queues name. The one pool without a size gets the rest."""
    used = list(dict.fromkeys(quota.pool for queue in policy.queues.values() for quota in queue.quotas))
    if undefined := [pool for pool in used if pool not in (DEFAULT_POOL, *policy.pools)]:
        raise InvalidField("--policy", f"has a quota in pool {quoted(undefined[0])}; add that CapacityPool")
    if unused := [pool for pool in sizes if pool not in used]:
        raise InvalidField("--pool", f"no queue has quota in {quoted(unused[0])}; name one of {listed(used)}")
    unsized, rest = [pool for pool in used if pool not in sizes], nodes - sum(sizes.values())
    if len(unsized) > 1:
        fix = f"say how many of the nodes each has, such as --pool {unsized[0]}={max(1, rest // 2)}"
        raise InvalidField("--pool", f"the policy uses pools {listed(used)}; {fix}")
    if rest < 0 or (rest and not unsized):
        raise InvalidField("--pool", f"the sizes add up to {nodes - rest}; make that --nodes, {nodes}")
    resources = sorted({policy.pools.get(pool, CapacityPool(pool)).resource for pool in used})
    if len(resources) > 1:
        problem = f"its pools count {listed(resources)}, but a trace has one kind of GPU; replay each alone"
        raise InvalidField("--policy", problem)
    return Setting(gpus_per_node, {pool: sizes.get(pool, rest) for pool in used}, policy, resources[0])


def enqueue(job: TraceJob, policy: Policy) -> TraceJob:
    """Matches a job's queue to the policy's."""
    if job.queue in policy.queues:
        return job
    parents = {queue.parent for queue in policy.queues.values()}
    names = [name for name in policy.queues if name not in parents] or list(policy.queues)
    wanted = job.queue or _queue_of_namespace(job.namespace, [policy.queues[each] for each in names])
    for name in (wanted, wanted.lower(), re.sub("[ _]", "-", wanted.lower())):
        if name in policy.queues:
            return replace(job, queue=name)
    problem = f"{quoted(job.queue)} is not in the policy" if job.queue else "is empty"
    fix = f"write one of {listed(names, 10)}, or take queues from another column with --column queue=HEADING"
    if job.namespace and not job.queue:
        problem = f"is empty, and no one queue is for namespace {quoted(job.namespace)}"
        fix = (
            f"add a queue of that name, one that selects its {_NAMESPACE_NAME}, or one named {DEFAULT_QUEUE}"
        )
    raise InvalidField(f"row {job.row}, column queue", f"{problem}; {fix}")


def _queue_of_namespace(namespace: str, leaves: list[QueuePolicy]) -> str:
    named = [each for each in leaves if each.name == namespace]
    allowing = [each for each in leaves if matches(each.namespaces, {_NAMESPACE_NAME: namespace})]
    selecting = [each for each in allowing if each.namespaces]
    choices = (named, selecting, allowing, leaves) if namespace else (leaves,)
    return next((each[0].name for each in choices if len(each) == 1), DEFAULT_QUEUE)
