"""The Deployments' listen addresses, in a private network of each kind that a pod can have."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[3]


def answering(address, network):
    if subprocess.run(["unshare", "-Urn", "test", "-e", "/proc/net/if_inet6"]).returncode:
        pytest.skip("needs unprivileged user namespaces and a kernel with IPv6")
    script = [sys.executable, Path(__file__).with_name("listen_and_dial.py"), address, network]
    command = ["unshare", "-Urn", sys.executable, "-m", "sandbox.private_network", "--inside", *script]
    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'hack'}"}
    return subprocess.check_output(command, env=env, text=True, timeout=60).split()


def deployed_hosts():
    for name in ("controller", "webhooks"):
        for obj in yaml.safe_load_all((ROOT / f"manifests/base/{name}.yaml").read_text()):
            if obj["kind"] == "Deployment":
                words = itertools.pairwise(obj["spec"]["template"]["spec"]["containers"][0]["args"])
                yield from (word.rpartition(":")[0] for flag, word in words if flag.endswith("listen"))


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ("dual-stack", ["127.0.0.1", "::1"]),
        ("ipv4-only", ["127.0.0.1"]),
        ("ipv6-only", ["::1"]),
        ("kernel-without-ipv6", ["127.0.0.1"]),
    ],
)
def test_the_deployments_answer_on_every_address_of_the_pod(network, expected):
    (host,) = set(deployed_hosts())
    assert answering(f"{host}:8080", network) == expected


@pytest.mark.parametrize(("address", "expected"), [("0.0.0.0:8080", "127.0.0.1"), ("[::1]:8080", "::1")])
def test_any_other_address_means_itself(address, expected):
    assert answering(address, "dual-stack") == [expected]
