"""The cluster itself: its pods run, it is sealed off from the machine, and a node can be cut off."""

from sandbox import wait_for
from sandbox.builders import foreign_pod
from sandbox.standin_kubelet import is_ready


def test_a_pod_runs_on_through_a_cut_and_finds_the_api_by_name(real_box):
    real_box.api.create(foreign_pod("sleeper", node="node-1"))
    wait_for(lambda: is_ready(real_box.api.get("pods", "sleeper")))

    real_box.cut_off("node-1")
    wait_for(lambda: not is_ready(real_box.api.get("pods", "sleeper")))
    real_box.reconnect("node-1")

    dial = "import socket; print(socket.create_connection(('kubernetes', 443)).getpeername())"
    assert "10.96.0.1" in real_box.kubectl("exec", "sleeper", "--", "python", "-c", dial).stdout
    assert real_box.api.get("pods", "sleeper")["status"]["containerStatuses"][0]["restartCount"] == 0
