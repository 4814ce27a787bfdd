"""Elastic torchrun as the controller and the operators see it. Nothing trains here."""

import pytest

from admission.model import keys
from admission.runtimes.torchrun.runtime import members_in
from sandbox import wait_for
from sandbox.kinds import batch_job, jobset, plain_pod, pytorchjob, torchrun, training_runtime, trainjob
from tests.support.steps import add_queue, uid, window
from tests.support.training import is_deleting

pytestmark = pytest.mark.usefixtures("tidegate")


@pytest.fixture(params=["Job", "PyTorchJob"])
def elastic(request, box):
    def submit(least, most):
        if request.param == "Job":
            return box.submit(batch_job("train", least, command=torchrun(least, most)))
        policy = {"minReplicas": least, "maxReplicas": most}
        return box.submit(
            pytorchjob("train", least, master=False, command=["torchrun", "a.py"], elasticPolicy=policy)
        )

    return submit


def wait_training(job, pods):
    def training():
        ready = job.ready_workers
        told = {members_in(pod["metadata"]["annotations"].get(keys.HOSTS)) for pod in ready}
        bound = [pod for pod in job.workers if "nodeName" in pod["spec"] and not is_deleting(pod)]
        return len(ready) == len(bound) == pods and told == {frozenset(map(uid, ready))}

    job.wait(lambda: training() and window(job)[1] == 8 * pods and job.reason == "Running", f"on {pods} pods")
    assert "Failed" not in job.conditions
    return set(map(uid, job.ready_workers))


def test_it_grows_shrinks_for_a_gang_and_grows_again_with_no_failure_counted(box, elastic):
    box.add_nodes(2)
    add_queue(box)
    job = elastic(1, 3)
    first = wait_training(job, 2)
    box.add_nodes(1)
    assert first < wait_training(job, 3)
    rigid = box.submit(batch_job("rigid")).wait_running(2)
    assert wait_training(job, 1) < first
    box.finish(rigid)
    wait_training(job, 3)
    box.finish(job)
    assert {"outcome": "Succeeded", "starts": 1}.items() <= job.wait_state("Finished").status.items()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["drain", "silent", "deleted"])
def test_it_outlives_its_first_pods_node_and_ends_with_a_hole(box, elastic, how):
    box.add_nodes(3)
    add_queue(box)
    job = elastic(2, 3)
    before = wait_training(job, 3)
    name, node = min((pod["metadata"]["name"], pod["spec"]["nodeName"]) for pod in job.workers)
    if how == "drain":
        box.cordon(node)
        box.api.evict(name)
    elif how == "silent":
        box.kubelet.set_node_ready(node, False)
    else:
        box.kubelet.lose_node(node)
    assert wait_training(job, 2) < before
    box.add_node("spare")
    wait_training(job, 3)
    box.kubelet.set_node_ready("spare", False)
    wait_training(job, 2)
    box.finish(job)
    assert {"outcome": "Succeeded", "starts": 1}.items() <= job.wait_state("Finished").status.items()


@pytest.mark.slow
def test_a_crash_fails_it_and_a_pause_does_not(box, elastic):
    box.add_nodes(2)
    add_queue(box)
    job = elastic(1, 2)
    wait_training(job, 2)
    job.annotate(keys.PAUSED, "true")
    wait_for(lambda: not job.nodes)
    job.annotate(keys.PAUSED, None)
    wait_training(job, 2)
    box.finish(job, exit_code=1)
    assert job.wait_state("Finished").status["outcome"] == "Failed"


def test_a_kind_that_cannot_be_resized_is_told_so_and_runs_rigid(box):
    box.add_nodes(3)
    add_queue(box)
    box.api.create(training_runtime())
    ranged = {"annotations": {keys.MIN_NP: "8", keys.MAX_NP: "24"}}
    for manifest in (
        batch_job("unindexed", command=torchrun(1, 3), completionMode="NonIndexed"),
        pytorchjob("mastered", command=torchrun(1, 3)),
        trainjob("trainjob", **ranged),
        plain_pod("pod", **ranged),
        jobset("set", **ranged),
    ):
        box.api.create(manifest, dryRun="All")
        assert any("will keep its size" in warning for warning in box.api.warnings), manifest
    box.submit(manifest).wait_running(2)
