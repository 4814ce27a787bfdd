"""A sandbox whose pods really run."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from admission.model import keys
from sandbox.box import Sandbox
from sandbox.client import Json
from sandbox.real_nodes import images, isolation
from sandbox.real_nodes.control_plane import BridgedControlPlane
from sandbox.real_nodes.node import Node
from sandbox.standin_kubelet import is_ready
from sandbox.waiting import wait_for

GPUS = 8
# Owners come before what they own.
SWEPT = (
    *("deployments", "replicasets", "pytorchjobs", "mpijobs", "jobs", "pods"),
    *("configmaps", "secrets", "queuepolicies", "capacitypools", "events"),
)


class RealNodeSandbox(Sandbox):
    """Nodes node-0, node-1 and so on, each with eight made-up GPUs and the builders' image.

    There is no `kubelet` to steer. A command under `python -m sandbox.real_nodes` can start one of these.
    """

    control_plane_class = BridgedControlPlane
    control_plane: BridgedControlPlane

    def __init__(self, nodes: int = 3) -> None:
        isolation.require()
        super().__init__(kubelet=None, other_operators=["training-operator"])
        self._images: set[Path] = set()
        with self._stack as stack:
            self.control_plane.start_dns()
            started = (Node(index, self.workspace, self.control_plane) for index in range(nodes))
            self.nodes = {node.name: node for node in started}
            self.load(images.trainer())
            self.reset()
            self._stack = stack.pop_all()

    def load(self, archive: Path) -> None:
        """Every node gets this image."""
        if archive not in self._images:
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda node: node.load(archive), self.nodes.values()))
            self._images.add(archive)

    def logs(self, pod: Json) -> str:
        """Of its first container."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        return str(self.api.request("GET", self.api.path("pods", name, namespace, "log"))["message"])

    def cut_off(self, node: str) -> None:
        """Returns when the node controller has found it silent, and has tainted it."""
        self.nodes[node].set_connected(False)
        wait_for(lambda: any(t["effect"] == "NoExecute" for t in self._taints(node)), f"{node} to be tainted")

    def reconnect(self, node: str) -> None:
        """Returns when it is ready."""
        self.nodes[node].set_connected(True)
        self.nodes[node].kubelet.wait_until(lambda: self._is_healthy(node))

    def reset(self) -> None:
        """Leaves ready, untainted nodes, no policy, and nothing in `default`. An installed Tidegate stays."""
        for name, node in self.nodes.items():
            if not node.kubelet.running:
                node.kubelet.start()
            node.kubelet.thaw()
            self.reconnect(name)
            offer = {"status": {"capacity": {keys.GPU: str(GPUS)}}}
            self.api.patch("nodes", name, offer, subresource="status")
            self.api.patch("nodes", name, {"spec": {"unschedulable": False, "taints": None}})
        served = self.api.resources()
        wait_for(lambda: not self._sweep([resource for resource in SWEPT if resource in served]), "no pods")
        wait_for(lambda: all(map(self._is_vacant, self.nodes)), "every node to offer its GPUs")

    def _sweep(self, resources: list[str]) -> bool:
        found = False
        for resource in resources:
            for obj in self.api.list(resource, "default", fields="metadata.name!=kube-root-ca.crt"):
                self.api.delete(resource, obj["metadata"]["name"], grace=0)
                found |= resource != "events"
        return found

    def _taints(self, node: str) -> list[Json]:
        return list(self.api.get("nodes", node)["spec"].get("taints", []))

    def _is_healthy(self, name: str) -> bool:
        node = self.api.find("nodes", name)
        lost = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
        return node is not None and is_ready(node) and not any(t["key"] in lost for t in self._taints(name))

    def _is_vacant(self, name: str) -> bool:
        offered = self.api.get("nodes", name)["status"]["allocatable"].get(keys.GPU)
        return offered == str(GPUS) and not self._taints(name)
