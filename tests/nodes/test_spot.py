"""A spot node gets its termination notice, and is cut off soon after."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import capacity_pool
from tests.support.training import PATIENCE
from tests.support.workloads import node_of

SPOT = {"example.com/spot": "true"}
TAINT = {"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NoSchedule"}


def give_notice(box, node, key):
    taints = [*box.api.get("nodes", node)["spec"].get("taints", ()), {"key": key, "effect": "NoSchedule"}]
    box.api.patch("nodes", node, {"spec": {"taints": taints}})


@pytest.fixture
def spot_node(real_box, tidegate):
    real_box.api.patch("nodes", "node-0", {"metadata": {"labels": SPOT}, "spec": {"taints": [TAINT]}})
    real_box.api.create(capacity_pool("spot", SPOT, tolerations=[TAINT]))
    quotas = [{"pool": "default"}, {"pool": "spot", "spareOnly": True}]
    real_box.api.patch("queuepolicies", "research", {"spec": {"quotas": quotas}})
    yield "node-0"
    real_box.api.patch("nodes", "node-0", {"metadata": {"labels": dict.fromkeys(SPOT)}})


def test_horovod_grows_onto_spot_and_loses_no_step_when_that_goes(real_box, spot_node, training):
    training.limit(2, 3)
    training.submit().wait_ranks(3, steps=3)
    [on_spot] = [pod for pod in training.job.pods() if node_of(pod) == spot_node]
    assert on_spot["metadata"]["annotations"][keys.ACCOUNT] == "research/spot"

    give_notice(real_box, spot_node, "cloud.google.com/impending-node-termination")
    training.wait(lambda: spot_node not in map(node_of, training.job.pods()), "the drain")
    real_box.nodes[spot_node].set_connected(False)
    training.wait_ranks(2, steps=3)
    training.finish(repeated=0)


def test_an_mpirun_job_saves_and_resumes_elsewhere_without_failing(real_box, tidegate, gangs):
    job = gangs.start_saver()
    doomed = job.nodes[-1]

    give_notice(real_box, doomed, "aws-node-termination-handler/spot-itn")
    wait_for(lambda: doomed not in map(node_of, job.pods()), "its pods to leave", PATIENCE)
    real_box.nodes[doomed].set_connected(False)
    saved = int((gangs.control / "checkpoint").read_text())
    gangs.finish_saver(job, saved)
