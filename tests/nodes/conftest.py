"""Tidegate and its workloads on real nodes. `hack/test nodes` runs these tests."""

import pytest

from admission.model import keys
from sandbox.builders import queue_policy
from sandbox.horovod.build import horovod_prefix
from sandbox.processes import output_of
from sandbox.real_nodes.install import DeployedTidegate
from sandbox.real_nodes.releases import Release
from tests.support.training import EXAMPLE, read_steps, script_arguments
from tests.support.workloads import Gangs, NodeTraining


@pytest.fixture
def install(real_box):
    """Whatever an earlier test has installed, if anything. A failure shows what it logged."""
    yield DeployedTidegate(real_box)
    everything = ["--selector=app.kubernetes.io/name=tidegate", "--prefix", "--tail=60"]
    for node in real_box.nodes.values():
        node.set_connected(True)
    print(real_box.kubectl("logs", "--namespace", keys.NAMESPACE, *everything, check=False).stdout)


@pytest.fixture
def tidegate(real_box, install):
    """The checkout, installed and ready, and a queue that is quick to act."""
    install.apply(Release())
    install.wait_ready()
    real_box.api.create(queue_policy(growDelay="0s"))
    return install


@pytest.fixture
def gangs(real_box, tmp_path):
    return Gangs(real_box, tmp_path)


@pytest.fixture(scope="session")
def undisturbed():
    """The example's steps when one process trains it."""
    python = ["env", "OMP_NUM_THREADS=1", "HOROVOD_GLOO_IFACE=lo", horovod_prefix() / "bin/python"]
    return read_steps(output_of(*python, EXAMPLE / "train.py", *script_arguments().split()))


@pytest.fixture
def training(real_box, undisturbed, tmp_path):
    """The example job, not yet submitted. A failure shows its launcher's log."""
    training = NodeTraining(real_box, tmp_path, undisturbed)
    yield training
    print(*(line for line in training.last_log.splitlines() if " loss " not in line), sep="\n")
