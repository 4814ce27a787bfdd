"""The control plane as real nodes need it: on the bridge, with every controller, and with cluster DNS."""

from sandbox import binaries
from sandbox.client import Json
from sandbox.control_plane import ControlPlane
from sandbox.processes import Process, Workspace
from sandbox.real_nodes import network

COREFILE = """\
. {{
    bind {address}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} sandbox
    }}
    cache 30
}}
"""


class BridgedControlPlane(ControlPlane):
    addresses = (network.GATEWAY, network.API_SERVICE)

    def __init__(self, workspace: Workspace, audit: bool) -> None:
        network.create()
        super().__init__(workspace, audit)

    def api_server_overrides(self) -> Json:
        return {
            "authorization-mode": "Node,RBAC",
            "disable-admission-plugins": "",
            "endpoint-reconciler-type": "lease",
            "service-cluster-ip-range": network.SERVICES,
            "kubelet-preferred-address-types": "InternalIP",
            # No kube-proxy runs beside it, so it picks one of a Service's endpoints itself.
            "enable-aggregator-routing": "true",
        }

    def controller_manager_overrides(self) -> Json:
        return {
            "controllers": "*",
            "root-ca-file": self.ca_file,
            # A silent node is noticed in 15 s, not 50, and tainted at once.
            "node-monitor-grace-period": "15s",
            "node-monitor-period": "1s",
            "node-eviction-rate": 10,
        }

    def start_dns(self) -> Process:
        settings = COREFILE.format(address=network.GATEWAY, kubeconfig=self.superuser_kubeconfig("coredns"))
        corefile = self._workspace.write("Corefile", settings)
        return self._workspace.spawn("coredns", [binaries.coredns(), "-conf", corefile])
