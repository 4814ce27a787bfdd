"""Tidegate as an administrator installs it: Deployments that run its image, behind the real Service."""

import sys

from admission.model import keys
from sandbox.client import Json
from sandbox.install import reviews_jobs
from sandbox.processes import output_of
from sandbox.real_nodes.cluster import RealNodeSandbox
from sandbox.real_nodes.releases import Release
from sandbox.standin_kubelet import is_ready
from sandbox.waiting import wait_for

COMPONENTS = ("controller", "webhooks")
PATIENCE = 180


class DeployedTidegate:
    def __init__(self, box: RealNodeSandbox) -> None:
        self.box = box

    def apply(self, release: Release) -> None:
        """Starts an install, or an upgrade."""
        self.box.load(release.archive())
        self.box.kubectl("apply", "--server-side", "-f", "-", stdin=release.manifests())

    def rolled_out(self) -> bool:
        """Whether every replica is new and ready, and the old ones have gone."""
        for component in COMPONENTS:
            deployment = self.box.api.get("deployments", f"tidegate-{component}", keys.NAMESPACE)
            status, pods = deployment["status"], self.pods(component)
            counts = {len(pods), sum(map(is_ready, pods)), status.get("updatedReplicas")}
            if status.get("observedGeneration") != deployment["metadata"]["generation"]:
                return False
            if counts != {deployment["spec"]["replicas"]}:
                return False
        return True

    def wait_ready(self) -> None:
        wait_for(self.rolled_out, "the Deployments to roll out", PATIENCE)
        wait_for(lambda: reviews_jobs(self.box.api), "the webhooks to review a job")

    def pods(self, component: str) -> list[Json]:
        return self.box.api.list("pods", keys.NAMESPACE, f"app.kubernetes.io/component={component}")

    def nodes(self, component: str) -> set[str]:
        """Those with a ready replica."""
        return {pod["spec"]["nodeName"] for pod in self.pods(component) if is_ready(pod)}

    def leader(self) -> Json | None:
        """The controller pod that holds the Lease."""
        lease = self.box.api.find("leases", "tidegate-controller", keys.NAMESPACE)
        holder = (lease and lease["spec"].get("holderIdentity")) or ""
        return next(
            (pod for pod in self.pods("controller") if holder.startswith(pod["metadata"]["name"])), None
        )

    def cli(self, *args: str) -> str:
        return output_of("env", f"KUBECONFIG={self.box.kubeconfig}", sys.executable, "-m", "tidegate", *args)
