"""One control plane, one Tidegate and one process kubelet for all tests; the cluster is emptied for each."""

import os
import time
from contextlib import contextmanager

import pytest

from sandbox import Sandbox, wait_for
from sandbox.builders import queue_policy
from sandbox.horovod.build import horovod_prefix
from sandbox.horovod.kubelet import IMAGE, ProcessKubelet
from sandbox.install import Tidegate
from sandbox.reset import reset
from tests.support.steps import ON_HEAD
from tests.support.training import EXAMPLE, PATIENCE, Training, read_steps, script_arguments


@pytest.fixture(scope="session")
def box():
    horovod_prefix()
    with Sandbox(kubelet=ProcessKubelet) as box:
        yield box


@pytest.fixture(scope="session")
def tidegate(box):
    return Tidegate(box)


@pytest.fixture(scope="session")
def undisturbed(box):
    """The example's steps when one process trains it, with no launcher and no Tidegate."""
    main = {
        "name": "main",
        "image": IMAGE,
        "command": ["python", "/app/train.py", *script_arguments().split()],
        "env": [{"name": "OMP_NUM_THREADS", "value": "1"}, {"name": "HOROVOD_GLOO_IFACE", "value": "eth0"}],
        "volumeMounts": [{"name": "app", "mountPath": "/app"}],
    }
    volume = {"name": "app", "hostPath": {"path": str(EXAMPLE)}}
    spec = {"containers": [main], "volumes": [volume], "nodeName": "alone"}
    box.add_node("alone")
    pod = box.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "alone"}, "spec": spec})
    wait_for(
        lambda: box.api.get("pods", "alone")["status"]["phase"] in ("Succeeded", "Failed"), timeout=PATIENCE
    )
    log = box.kubelet.logs(pod)
    steps = read_steps(log)
    assert steps and steps[-1].loss < steps[0].loss / 4, log
    return steps


@pytest.fixture
def training(box, tidegate, undisturbed, tmp_path):
    """The example job, not yet submitted, and its queue. Prints all logs, which a failure shows."""
    reset(box)
    box.kubelet.history.clear()
    tidegate.start()
    since = len(tidegate.controller.logs())
    box.add_node("head", gpus=0)
    box.api.create(queue_policy(guaranteed=8, growDelay="0s"))
    training = Training(box, tmp_path, undisturbed)
    # So that a test can take any worker's node away.
    training.manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"] |= ON_HEAD
    yield training
    for running in box.kubelet.history:
        print(f"--- {running.pod['metadata']['name']}, exit code {running.exit_code}")
        print(
            *(line for line in box.kubelet.logs(running.pod).splitlines() if " loss " not in line), sep="\n"
        )
    for controller in tidegate.controllers:
        print(f"--- {controller.name}\n{controller.logs()[since:]}")
    reset(box)


@pytest.fixture
def stopwatch(record_property):
    """Times a block for the summary, which gives docs/elastic.md its figures. No test depends on a time."""

    @contextmanager
    def timing(what):
        started = time.monotonic()
        yield
        record_property(what, f"{time.monotonic() - started:5.1f} s (load {os.getloadavg()[0]:4.1f})")

    return timing


def pytest_terminal_summary(terminalreporter):
    times = [each for report in terminalreporter.getreports("passed") for each in report.user_properties]
    if times:
        terminalreporter.section("from a change of capacity to training at the new size")
    for what, measured in times:
        terminalreporter.line(f"{measured}  {what}")
