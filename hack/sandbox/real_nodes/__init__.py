"""The sandbox with real kubelets, containerd, kube-proxy and CoreDNS. See docs/real-nodes.md."""

from sandbox.real_nodes.cluster import RealNodeSandbox

__all__ = ["RealNodeSandbox"]
