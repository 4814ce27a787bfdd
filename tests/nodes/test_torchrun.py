"""Real PyTorch, two ranks to a node, each with a DataLoader worker. Every step's loss is checked."""

import pytest

from admission.model import keys
from sandbox.kinds import plain_pod, replicas_of
from tests.support.torchrun_training import SAVE_EVERY, TorchrunTraining, undisturbed_steps


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return undisturbed_steps(tmp_path_factory.mktemp("alone"))


@pytest.fixture
def example(real_box, tidegate, alone, tmp_path):
    made = []

    def make(name):
        made.append(TorchrunTraining(real_box, tmp_path, alone, name))
        return made[0]

    yield make
    print("stalls, and the script's own share:", made[0].stalls())
    print(*(line for line in made[0].log.splitlines() if " loss " not in line), sep="\n")
    for pod in made[0].job.pods():
        print(real_box.kubectl("logs", "--prefix", "--tail=40", pod["metadata"]["name"], check=False).stdout)


def test_a_job_loses_no_step_to_growth_a_neighbour_a_slow_save_or_a_drain(real_box, example):
    training, server = example("job.yaml"), replicas_of("Deployment", "server", 1, plain_pod(""))
    server["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
    real_box.cordon("node-2")
    training.submit().wait_nodes(2)
    real_box.cordon("node-2", False)
    training.wait_nodes(3)

    slow = training.switch("slow-save")
    saves = training.log.count("saving on notice")
    real_box.api.create(server)
    training.wait(lambda: training.log.count("saving on notice") > saves, "a save")
    [waiting] = real_box.api.list("pods", labels="app=server")
    assert "nodeName" not in waiting["spec"]
    slow.unlink()
    training.wait_nodes(2)
    training.wait(lambda: real_box.api.list("pods", labels="app=server", fields="status.phase=Running"), "it")
    real_box.api.delete("deployments", "server")
    training.wait_nodes(3)

    real_box.kubectl("drain", training.first_node, "--delete-emptydir-data")
    training.wait_nodes(2)
    training.finish()
    assert training.sizes == [4, 6, 4, 6, 4]


def test_a_pytorchjob_is_shrunk_as_it_grows_and_outlives_rank_0s_node(real_box, example):
    training = example("pytorchjob.yaml")
    real_box.cordon("node-2")
    training.submit().wait_nodes(2)
    real_box.cordon("node-2", False)
    training.wait(lambda: "rank 5 starts" in training.log, "the growth")
    training.job.annotate(keys.MAX_NP, "4")
    training.wait(lambda: len(training.job.nodes) == 2, "the shrink")
    training.wait_nodes(2)
    assert len({step.number for step in training.steps}) == len(training.steps)

    lost = training.first_node
    real_box.cut_off(lost)
    training.wait(lambda: training.log.count("rank 0 starts") == 4, "a start without that node")
    training.wait_nodes(2)
    assert training.first_node != lost
    training.finish(repeated=SAVE_EVERY)


def test_a_script_that_ignores_the_notice_resumes_from_its_checkpoint_and_its_user_is_told(real_box, example):
    training = example("job.yaml")
    training.switch("deaf")
    real_box.cordon("node-2")
    training.submit(**{keys.DRAIN_TIMEOUT: "2s", keys.MIN_NP: "2"}).wait_nodes(2, steps=SAVE_EVERY + 1)
    training.job.annotate(keys.MAX_NP, "2")
    training.wait_nodes(1)
    assert "TIDEGATE_NOTICE" in training.job.wait_event("NoticeIgnored")["message"]
    training.finish(repeated=SAVE_EVERY)
