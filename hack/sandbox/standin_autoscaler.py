"""A stand-in for Cluster Autoscaler 1.37 and its cloud, or with `karpenter=True` for Karpenter 1.14.

Each loop works on a snapshot of the nodes, with those that are still booting. Provisioned requests are booked
into it. Unschedulable pods, and the pods of new requests, that fit it cause nothing; the rest are packed onto
new nodes. A node that has been underused for a while, and that nothing protects, is tainted and then removed.
"""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from kubernetes.utils import parse_quantity

from sandbox import nodes
from sandbox.box import Sandbox
from sandbox.client import ApiError, Json
from sandbox.operators.crds import PROVISIONING_REQUEST
from sandbox.reconciler import Key, Reconciler, key_of, timestamp

UPSTREAM_CRD = os.environ.get("PROVISIONING_REQUEST_CRD")
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
GPU = "nvidia.com/gpu"
SCAN_INTERVAL = 0.2
EXPENDABLE_BELOW = -10
UNDERUSED_BELOW = 0.5
_OPERATORS: dict[str, Callable[[str | None, Sequence[str]], bool]] = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
}


@dataclass
class Cloud:
    """One node group. A test may change any of this at any time."""

    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Json] = ()
    stock: int = 100  # the most nodes that it has at one time
    takes_orders_beyond_stock: bool = False  # as AWS and GCE do, which makes an atomic scale-up partial
    boot_seconds: float = 0.5
    plugin_seconds: float = 0.3  # from when a node is ready until it advertises its GPUs
    unneeded_seconds: float = 3600


def _requests(spec: Json) -> Counter[str]:
    amounts = Counter[str]()
    for container in spec["containers"]:
        resources = container.get("resources", {})
        stated = resources.get("limits", {}) | resources.get("requests", {})
        amounts.update({name: int(1000 * parse_quantity(each)) for name, each in stated.items()})
    return amounts


def _tolerates(spec: Json, taint: Json) -> bool:
    return any(
        each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
        for each in spec.get("tolerations", ())
    )


def _selects(spec: Json, node: Json) -> bool:
    labels, affinity = node["metadata"]["labels"], spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return spec.get("nodeSelector", {}).items() <= labels.items() and any(
        all(
            _OPERATORS[e["operator"]](labels.get(e["key"]), e.get("values", ()))
            for e in term.get("matchExpressions", ())
        )
        and all(node["metadata"]["name"] in each["values"] for each in term.get("matchFields", ()))
        for term in terms
    )


class _Simulated:
    def __init__(self, node: Json) -> None:
        self.node, self.used = node, Counter[str]()

    def take(self, spec: Json) -> bool:
        offered, requests = self.node["status"]["allocatable"], _requests(spec)
        fits = (
            not self.node["spec"].get("unschedulable")
            and all(_tolerates(spec, taint) for taint in self.node["spec"].get("taints", ()))
            and _selects(spec, self.node)
            and all(
                self.used[name] + n <= 1000 * parse_quantity(offered.get(name, 0))
                for name, n in requests.items()
            )
        )
        self.used += requests if fits else Counter()
        return fits


def _left_over(specs: Iterable[Json], snapshot: Iterable[_Simulated]) -> list[Json]:
    return [spec for spec in specs if not any(node.take(spec) for node in snapshot)]


def _is_true(item: Json, kind: str) -> bool:
    return any(
        (c["type"], c["status"]) == (kind, "True") for c in item.get("status", {}).get("conditions", ())
    )


class StandInAutoscaler(Reconciler):
    resources = ()

    def __init__(self, box: Sandbox, cloud: Cloud, karpenter: bool = False) -> None:
        super().__init__(box.api)
        self.box, self.cloud, self.karpenter = box, cloud, karpenter
        self.ordered: list[str] = []  # every node so far
        self.removed: list[str] = []
        self._booting: dict[str, float] = {}  # until their GPUs are advertised: when each was ordered
        self._unneeded_since: dict[str, float] = {}
        self._names = (f"cloud-{id(self) % 997}-{serial}" for serial in itertools.count())

    def __enter__(self) -> Self:
        if "provisioningrequests" not in self.api.resources():
            self.box.install_crds(UPSTREAM_CRD) if UPSTREAM_CRD else self.api.apply(PROVISIONING_REQUEST)
            self.api.path("provisioningrequests")
        self.start()
        self.enqueue(("", "loop"))
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def nodes(self) -> list[str]:
        """Those that have joined, and are still there."""
        return [name for node in self.api.list("nodes") if (name := key_of(node)[1]) in self.ordered]

    def reconcile(self, key: Key) -> None:
        self.enqueue(key, SCAN_INTERVAL)
        self._boot()
        pods = [each for each in self.api.list("pods") if each["status"]["phase"] in ("Pending", "Running")]
        snapshot = {key_of(node)[1]: _Simulated(node) for node in self.api.list("nodes")}
        snapshot |= {name: _Simulated(self._template(name)) for name in self._booting}
        for pod in pods:
            if node := snapshot.get(pod["spec"].get("nodeName")):
                node.used += _requests(pod["spec"])
        for request in () if self.karpenter else self._open_requests():
            self._provision(request, snapshot)
        self._scale_up(
            _left_over((pod["spec"] for pod in pods if self._asks(pod)), snapshot.values()), snapshot
        )
        self._scale_down(snapshot, pods)

    # Scaling up.

    def _asks(self, pod: Json) -> bool:
        refused = any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))
        expendable = not self.karpenter and pod["spec"].get("priority", 0) < EXPENDABLE_BELOW
        waits = not (pod["spec"].get("nodeName") or pod["metadata"].get("deletionTimestamp"))
        return refused and waits and not expendable

    def _open_requests(self) -> list[Json]:
        """The provisioned ones first, since they are booked before anything else is looked at."""
        requests = (
            e for e in self.api.list("provisioningrequests") if e["spec"]["provisioningClassName"] == ATOMIC
        )
        live = [
            each for each in requests if not (_is_true(each, "Failed") or _is_true(each, "BookingExpired"))
        ]
        return sorted(live, key=lambda each: not _is_true(each, "Provisioned"))

    def _provision(self, request: Json, snapshot: dict[str, _Simulated]) -> None:
        namespace, specs = key_of(request)[0], []
        for pod_set in request["spec"]["podSets"]:
            if (
                template := self.api.find("podtemplates", pod_set["podTemplateRef"]["name"], namespace)
            ) is None:
                return
            specs += [template["template"]["spec"]] * pod_set["count"]
        lacking = _left_over(specs, snapshot.values())
        if not _is_true(request, "Provisioned"):
            provisioned = not lacking or self._scale_up(lacking, snapshot, all_or_nothing=True)
            reason = "CapacityIsProvisioned" if provisioned else "CapacityIsNotFound"
            self.set_condition(request, "Provisioned", provisioned, reason)

    def set_condition(self, request: Json, kind: str, true: bool, reason: str) -> None:
        known = {each["type"]: each for each in request.get("status", {}).get("conditions", ())}
        if known.get(kind, {}).get("reason") != reason:
            said = {"status": str(true), "reason": reason, "message": f"stand-in: {reason}"}
            known[kind] = {"type": kind, "lastTransitionTime": timestamp(), **said}
            namespace, name = key_of(request)
            status = {"status": {"conditions": list(known.values())}}
            with suppress(ApiError):  # It has just been deleted.
                self.api.patch("provisioningrequests", name, status, namespace, subresource="status")

    def _template(self, name: str, gpus: int = 8) -> Json:
        return nodes.node(name, gpus, labels=self.cloud.labels, taints=self.cloud.taints)

    def _scale_up(
        self, specs: list[Json], snapshot: dict[str, _Simulated], all_or_nothing: bool = False
    ) -> bool:
        new: list[_Simulated] = []
        for spec in specs:
            if not any(node.take(spec) for node in new):
                if (node := _Simulated(self._template(next(self._names)))).take(spec):
                    new.append(node)
                elif all_or_nothing:
                    return False
        available = max(0, self.cloud.stock - len(snapshot.keys() & self.ordered))
        if all_or_nothing and len(new) > available and not self.cloud.takes_orders_beyond_stock:
            return False
        for node in new[:available]:
            self.ordered.append(name := key_of(node.node)[1])
            snapshot[name], self._booting[name] = node, time.monotonic()
        return True

    def _boot(self) -> None:
        for name, ordered_at in list(self._booting.items()):
            age = time.monotonic() - ordered_at - self.cloud.boot_seconds
            if age >= 0 and not self.api.find("nodes", name):
                self.api.create(self._template(name, gpus=0))
            if age >= self.cloud.plugin_seconds:
                offer = {"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}}
                self.api.patch("nodes", name, offer, subresource="status")
                del self._booting[name]

    # Scaling down.

    def _is_protected(self, node: Json, pods: list[Json]) -> bool:
        def says(item: Json, key: str) -> str:
            return str(item["metadata"].get("annotations", {}).get(key))

        if self.karpenter:
            return any(says(each, "karpenter.sh/do-not-disrupt") == "true" for each in (node, *pods))
        return says(node, "cluster-autoscaler.kubernetes.io/scale-down-disabled") == "true" or any(
            says(pod, "cluster-autoscaler.kubernetes.io/safe-to-evict") == "false" for pod in pods
        )

    def _scale_down(self, snapshot: dict[str, _Simulated], pods: list[Json]) -> None:
        """Upstream also spares a node whose pods fit nowhere else. Without that, only annotations protect."""
        known, now, self._unneeded_since = self._unneeded_since, time.monotonic(), {}
        for name in snapshot.keys() & self.ordered - self._booting.keys():
            node, own = snapshot[name], [pod for pod in pods if pod["spec"].get("nodeName") == name]
            underused = self.karpenter or node.used[GPU] < UNDERUSED_BELOW * 8000
            if underused and not self._is_protected(node.node, own):
                self._unneeded_since[name] = since = known.get(name, now)
                if now >= since + self.cloud.unneeded_seconds:
                    self._remove(name)

    def _remove(self, name: str) -> None:
        key = "karpenter.sh/disrupted" if self.karpenter else "ToBeDeletedByClusterAutoscaler"
        taints = [*self.cloud.taints, {"key": key, "effect": "NoSchedule"}]
        self.api.patch("nodes", name, {"spec": {"taints": taints}})
        self.removed.append(name)
        self.box.kubelet.lose_node(name)
