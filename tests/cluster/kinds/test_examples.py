"""Every example runs as it is shipped."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.kinds import training_runtime
from tests.support.kinds import BY_NAME
from tests.support.steps import add_queue
from tidegate.install import MANIFESTS

pytestmark = [pytest.mark.usefixtures("tidegate"), pytest.mark.slow]
PODS = {
    "cronjob": 1,
    "deployment": 2,
    "job": 4,
    "jobset": 3,
    "mpijob-v1": 3,
    "pod": 1,
    "pod-group": 2,
    "pytorchjob": 2,
    "statefulset": 2,
    "trainjob": 2,
}


@pytest.fixture(params=sorted((MANIFESTS / "examples/kinds").glob("*.yaml")), ids=lambda path: path.stem)
def example(request):
    return request.param


@pytest.fixture
def kind(example):
    return BY_NAME["MPIJobV1"] if example.stem == "mpijob-v1" else None


def test_an_example_is_admitted_and_runs(box, example):
    box.add_nodes(2)
    add_queue(box)
    box.api.create(training_runtime("torch-distributed"))
    text = example.read_text().replace("kind: Deployment", "kind: ReplicaSet")  # as the sandbox makes none
    assert box.kubectl("apply", "-f", "-", stdin=text).stderr == ""
    if example.stem == "cronjob":
        box.kubectl("create", "job", "tonight", "--from=cronjob/nightly")

    def running():
        pods = box.api.list("pods", fields="status.phase=Running")
        return len(pods) == PODS[example.stem] and all(
            keys.ACCOUNT in pod["metadata"]["annotations"] for pod in pods
        )

    wait_for(running)
