"""Node objects as a kubelet registers them, and as the node controller marks them."""

from collections.abc import Mapping, Sequence

from sandbox.client import Json
from sandbox.reconciler import timestamp

# By the status of the Ready condition. None stands for Unknown: the kubelet is silent.
TAINTS = {False: "node.kubernetes.io/not-ready", None: "node.kubernetes.io/unreachable"}
CONDITIONS = {
    True: ("True", "KubeletReady", "kubelet is posting ready status"),
    False: ("False", "KubeletNotReady", "node is shutting down"),
    None: ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."),
}


def node(
    name: str,
    gpus: int = 8,
    *,
    labels: Mapping[str, str] | None = None,
    resources: Mapping[str, str | int] | None = None,
    taints: Sequence[Json] = (),
) -> Json:
    offered: Json = {"cpu": 64, "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": 110}
    offered |= ({"nvidia.com/gpu": gpus} if gpus else {}) | dict(resources or {})
    capacity = {resource: str(amount) for resource, amount in offered.items()}
    standard = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": standard | dict(labels or {})},
        "spec": {"taints": list(taints)},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready_condition(True)]},
    }


def ready_condition(ready: bool | None) -> Json:
    status, reason, message = CONDITIONS[ready]
    said = {"status": status, "reason": reason, "message": message}
    return {"type": "Ready", **said, "lastTransitionTime": timestamp()}


def taints_when(ready: bool | None, taints: Sequence[Json]) -> list[Json]:
    kept = [taint for taint in taints if taint["key"] not in TAINTS.values()]
    if ready:
        return kept
    taint = {"key": TAINTS[ready], "timeAdded": timestamp()}
    return kept + [taint | {"effect": effect} for effect in ("NoSchedule", "NoExecute")]
