"""Kueue's queues and flavors, and what about them keeps a Tidegate queue from working."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.model.keys import Json, Key
from admission.model.policies import Problem, QueuePolicy
from admission.model.selectors import Labels, matches
from admission.model.shapes import Toleration, parse_tolerations
from admission.model.words import listed

NOT_INSTALLED = "Kueue is not installed, or does not serve kueue.x-k8s.io/v1beta2; install 0.15 or later"
UNREADABLE = "Tidegate cannot read Kueue's objects; see the controller's log"
LEAVE_ALONE = (
    "turn off manageJobsWithoutQueueName, or leave the namespace out of managedJobsNamespaceSelector"
)


class Flavor(NamedTuple):
    labels: dict[str, str]
    tolerations: tuple[Toleration, ...] = ()
    topology_aware: bool = False


class ClusterQueue(NamedTuple):
    flavors: tuple[str, ...]
    preempts: bool
    inactive: str | None = None  # why


def parse_flavor(item: Json) -> Flavor:
    spec = item.get("spec") or {}
    return Flavor(
        spec.get("nodeLabels") or {}, parse_tolerations(spec.get("tolerations")), "topologyName" in spec
    )


def parse_local_queue(item: Json) -> str:
    """The name of its ClusterQueue."""
    return str((item.get("spec") or {}).get("clusterQueue", ""))


def parse_cluster_queue(item: Json) -> ClusterQueue:
    spec, conditions = item.get("spec") or {}, (item.get("status") or {}).get("conditions") or ()
    groups = spec.get("resourceGroups") or ()
    # A queue that was stopped on purpose is not set up wrongly.
    faults = (
        c for c in conditions if (c["type"], c["status"]) == ("Active", "False") and c["reason"] != "Stopped"
    )
    return ClusterQueue(
        tuple(flavor["name"] for group in groups for flavor in group.get("flavors") or ()),
        (spec.get("preemption") or {}).get("withinClusterQueue", "Never") != "Never",
        next((fault["message"] for fault in faults), None),
    )


@dataclass
class Setup:
    """Cluster-scoped objects have an empty namespace in their keys."""

    local_queues: dict[Key, str] = field(default_factory=dict)
    cluster_queues: dict[Key, ClusterQueue] = field(default_factory=dict)
    flavors: dict[Key, Flavor] = field(default_factory=dict)

    def blend(self, names: Iterable[str]) -> Flavor | None:
        """A pod gets one flavor for each resource, and must suit them all. None if one is not known."""
        labels, tolerations = dict[str, str](), tuple[Toleration, ...]()
        for name in sorted(set(names)):
            if (flavor := self.flavors.get(("", name))) is None:
                return None
            labels, tolerations = labels | flavor.labels, tolerations + flavor.tolerations
        return Flavor(labels, tolerations)

    def problems(
        self, policy: QueuePolicy, namespaces: Mapping[str, Labels], in_use: set[str]
    ) -> Iterator[Problem]:
        """`in_use` are the namespaces that have jobs in the queue."""
        name = policy.local_queue

        def selected(namespace: str) -> bool:
            return matches(policy.namespaces, namespaces.get(namespace, {}))

        served = {key[0]: to for key, to in self.local_queues.items() if key[1] == name and selected(key[0])}
        in_use = set(filter(selected, in_use))
        lacking = sorted(in_use - served.keys())
        if lacking or not served:
            where = f"namespace {listed(lacking)}" if lacking else "any namespace that the queue selects"
            message = f"there is no LocalQueue {name} in {where}; create it, or correct kueue.localQueue"
            yield Problem("LocalQueueNotFound", message)
        if defaulted := sorted(each for each in {*in_use, *served} if (each, "default") in self.local_queues):
            message = (
                f"namespace {listed(defaulted)} has a LocalQueue named default, so Kueue's own integration "
                "takes every new job there; give that LocalQueue another name"
            )
            yield Problem("KueueManagesJobs", message)
        for cluster_queue in sorted(set(served.values())):
            yield from self._problems_of(cluster_queue)

    def _problems_of(self, name: str) -> Iterator[Problem]:
        queue = self.cluster_queues.get(("", name))
        if queue is None:
            message = f"there is no ClusterQueue {name}; create it, or point the LocalQueue at another"
            yield Problem("ClusterQueueNotFound", message)
            return
        if queue.inactive:
            message = (
                f"ClusterQueue {name} is not active ({queue.inactive}); "
                f"mend that, and check with `kubectl describe clusterqueue {name}`"
            )
            yield Problem("ClusterQueueInactive", message)
        if not queue.preempts:
            message = (
                f"ClusterQueue {name} never preempts, so elastic jobs would not shrink for others; "
                "set its preemption.withinClusterQueue to LowerPriority"
            )
            yield Problem("NoPreemption", message)
        if aware := [
            each for each in queue.flavors if self.flavors.get(("", each), Flavor({})).topology_aware
        ]:
            message = (
                f"flavor {listed(aware)} of ClusterQueue {name} is topology-aware, so Kueue and Tidegate "
                "would both choose nodes; use flavors without topologyName, and a CapacityPool's topology"
            )
            yield Problem("TopologyAwareFlavor", message)
