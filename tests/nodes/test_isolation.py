"""The cluster is sealed off from the machine, and ends with its owner."""

import glob
import socket
import subprocess
import sys
from pathlib import Path

from sandbox import wait_for
from sandbox.real_nodes import network

ISOLATED = (sys.executable, "-m", "sandbox.real_nodes")


def test_a_node_can_change_no_kernel_setting_or_cgroup_and_has_no_way_out(real_box):
    node = real_box.nodes["node-0"]
    for path in ("/proc/sys/kernel", "/proc/sys/vm", *glob.glob("/sys/fs/cgroup/*")):
        assert node.run("findmnt", "--noheadings", "--output=VFS-OPTIONS", "--target", path).startswith("ro")
    assert {name for _, name in socket.if_nameindex()} == {"lo", network.BRIDGE, *real_box.nodes}


def test_everything_ends_with_an_owner_that_is_killed():
    script = 'setsid sleep 600 & echo "$TMPDIR"; sleep 600'
    owner = subprocess.Popen([*ISOLATED, "sh", "-c", script], stdout=subprocess.PIPE, text=True)
    files = Path(owner.stdout.readline().strip())
    assert files.name.startswith("tidegate-sandbox-") and files.exists()

    owner.kill()
    owner.communicate(timeout=60)  # each process inside holds the pipe open
    wait_for(lambda: not files.exists())


def test_without_root_it_says_why_it_is_skipped():
    done = subprocess.run(["unshare", "--map-user=1000", *ISOLATED, "false"], capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stdout.startswith("Skipped: real nodes need root")
