"""One node: a kubelet, containerd and kube-proxy, with their own network, mounts and host name."""

import json
from collections.abc import Mapping
from pathlib import Path

from sandbox import binaries
from sandbox.builders import IMAGE
from sandbox.client import Json
from sandbox.control_plane import ControlPlane
from sandbox.processes import Process, Workspace, output_of
from sandbox.real_nodes import network, tools

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [network.GATEWAY],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # A heartbeat every two seconds.
    "nodeLeaseDurationSeconds": 8,
    "nodeStatusUpdateFrequency": "2s",
    # The machine's cgroups, memory and disk are not the kubelet's to manage.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "oomScoreAdj": 0,
}
CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.monitor.v1.cgroups"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}", conf_dir = "{networks}"}}
"""
# After a cut, dead connections to the API server are given up in 10 s, not 45.
IMPATIENT = {"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "5", "HTTP2_PING_TIMEOUT_SECONDS": "5"}


class Node:
    """`kubelet`, `containerd` and `proxy` are its processes."""

    def __init__(self, index: int, workspace: Workspace, control_plane: ControlPlane) -> None:
        self.name = f"node-{index}"
        self.address = network.node_address(index)
        self._pod_subnet = network.pod_subnet(index)
        self._workspace = workspace
        holder = workspace.spawn(self.name, ["unshare", "--net", "--mount", "--uts", "sleep", "infinity"])
        holder.wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts"]
        self.run("hostname", self.name)
        self._mount()
        self._plug_in(holder.pid)
        self.containerd = self._start_containerd()
        self.proxy = self._start_proxy(control_plane.superuser_kubeconfig("kube-proxy"))
        self.kubelet = self._start_kubelet(
            control_plane.user_kubeconfig(f"system:node:{self.name}", ["system:nodes"])
        )

    def run(self, *argv: str | Path) -> str:
        """A command on this node."""
        return output_of(*self._enter, *argv)

    def load(self, archive: Path) -> None:
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    def set_connected(self, connected: bool) -> None:
        """A node that is cut off runs on, with its pods, and all their packets are dropped."""
        port = ["master", network.BRIDGE] if connected else ["nomaster"]
        output_of("ip", "link", "set", self.name, *port)

    def _mount(self) -> None:
        self.run("mount", "-t", "tmpfs", "run", "/run")
        for path in ("var/lib", "var/log"):
            (own := self._workspace.dir / self.name / path).mkdir(parents=True)
            self.run("mount", "--bind", own, f"/{path}")
        self.run("mount", "--make-rshared", "/")

    def _plug_in(self, pid: int) -> None:
        output_of("ip", "link", "add", self.name, "up", "type", "veth", "peer", "eth0", "netns", str(pid))
        self.set_connected(True)
        output_of("ip", "route", "add", self._pod_subnet, "via", self.address)
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self.run("ip", "link", "set", device, "up")
        self.run("ip", "route", "add", "default", "via", network.GATEWAY)
        self.run("sh", "-c", f"echo 1 >{network.FORWARDING}")

    def _start_containerd(self) -> Process:
        addresses = {"type": "host-local", "subnet": self._pod_subnet, "routes": [{"dst": "0.0.0.0/0"}]}
        pods = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        networks = self._write("networks/pods.conflist", pods).parent
        settings = CONTAINERD.format(image=IMAGE, plugins=tools.network_plugins(), networks=networks)
        config = self._workspace.write(f"{self.name}/containerd.toml", settings)
        containerd = self._spawn("containerd", {"config": config})
        containerd.wait_until(lambda: "containerd successfully booted" in containerd.logs())
        return containerd

    def _start_proxy(self, kubeconfig: Path) -> Process:
        # Zero leaves each of these kernel settings alone.
        conntrack = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
        flags = {"kubeconfig": kubeconfig, "proxy-mode": "nftables", "oom-score-adj": 0}
        return self._spawn(
            binaries.kubernetes("kube-proxy"), flags | {f"conntrack-{name}": 0 for name in conntrack}
        )

    def _start_kubelet(self, kubeconfig: Path) -> Process:
        flags = {
            "config": self._write("kubelet.json", KUBELET),
            "kubeconfig": kubeconfig,
            "node-ip": self.address,
        }
        return self._spawn(binaries.kubernetes("kubelet"), flags)

    def _write(self, name: str, document: Json) -> Path:
        return self._workspace.write(f"{self.name}/{name}", json.dumps(document))

    def _spawn(self, program: str | Path, flags: Mapping[str, object]) -> Process:
        argv = [*self._enter, program, *(f"--{flag}={value}" for flag, value in flags.items())]
        return self._workspace.spawn(f"{self.name}-{Path(program).name}", argv, IMPATIENT)
