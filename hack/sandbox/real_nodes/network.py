"""The private network: a bridge that joins the control plane and the nodes, and a subnet of pods on each."""

from pathlib import Path

from sandbox.processes import output_of

BRIDGE = "cluster"
GATEWAY = "10.200.0.1"  # also the address of the API server and of CoreDNS
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")


def node_address(index: int) -> str:
    return f"10.200.0.{10 + index}"


def pod_subnet(index: int) -> str:
    return f"10.201.{index}.0/24"


def create() -> None:
    # Without an address of its own, a bridge takes a port's, and changes it when that node is cut off.
    output_of("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    output_of("ip", "address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
    output_of("ip", "link", "set", BRIDGE, "up")
    FORWARDING.write_text("1")
