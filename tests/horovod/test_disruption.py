"""Drains, crashes and outages: a planned exit loses no step, and an abrupt one only those since a commit."""

from admission.model import keys
from sandbox import wait_for
from tests.support.training import KILL_RANKS


def drain(box, worker):
    """Returns when the pod has gone."""
    box.kubectl("drain", worker["spec"]["nodeName"])


def test_a_drain_loses_no_step_with_the_controller_down_or_at_the_minimum(box, tidegate, training, stopwatch):
    box.add_nodes(3, gpus=1)
    training.submit().wait_ranks(3)
    tidegate.stop_controllers()
    training.wait_ranks(3, steps=3)

    with stopwatch("kubectl drain, to a step at 2 ranks of 3"):
        drain(box, training.worker_pod(training.first_rank))
        training.wait_ranks(2)

    tidegate.start()
    drain(box, training.job.ready_workers[0])
    training.job.wait_reason("Recovering")
    box.add_node("spare", gpus=1)
    training.wait_ranks(2)
    training.finish()
    assert training.sizes == [3, 2]


def test_the_node_of_rank_0_falls_silent_and_is_replaced(box, training, stopwatch):
    box.add_nodes(3, gpus=1)
    training.submit().wait_ranks(3, steps=3)

    with stopwatch("a node lost, to a step at 2 ranks of 3"):
        box.kubelet.lose_node(training.worker_pod(training.first_rank)["spec"]["nodeName"])
        training.wait_ranks(2)
    box.add_node("spare", gpus=1)
    training.wait_ranks(3)
    training.finish(repeated=2)
    assert training.sizes == [3, 2, 3]


def test_a_rank_that_crashes_under_a_live_sshd_rejoins_even_if_it_dies_again_while_joining(box, training):
    training.launcher["command"][1:5] = ["-np", "1", "--min-np", "1"]
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2, steps=3)
    pods = training.job.uids

    held = training.hold(1)
    box.kubelet.exec(training.worker_pod(1), *KILL_RANKS)
    training.wait(lambda: training.log.count("starting on elastic-pytorch-worker-1") == 2, "a second start")
    paused_at = len(training.steps)
    box.kubelet.exec(training.worker_pod(1), *KILL_RANKS)
    training.wait_ranks(1, after=paused_at)
    held.unlink()

    training.wait_ranks(2)
    assert training.job.uids == pods
    training.finish(repeated=2)


def test_a_worker_whose_ranks_keep_crashing_is_replaced_on_another_node(box, training):
    training.launcher["command"][1:7] = ["-np", "1", "--min-np", "1", "--max-np", "2"]
    box.add_nodes(3, gpus=1)
    training.submit().wait_ranks(2, steps=3)
    worker = training.worker_pod(1)

    training.hold(1)
    for starts in (1, 2, 3):
        started = "starting on elastic-pytorch-worker-1"
        training.wait(lambda: training.log.count(started) == starts, f"start {starts}")  # noqa: B023
        box.kubelet.exec(worker, *KILL_RANKS)
    assert "its ranks kept crashing" in training.job.wait_event("WorkerReplaced")["message"]
    training.hold(1).unlink()

    training.wait_ranks(2)
    training.wait(lambda: worker["spec"]["nodeName"] not in training.job.nodes, "its node to be free")
    training.finish(repeated=2)


def test_pausing_frees_the_nodes_without_waiting_for_a_commit(box, training):
    training.launcher["command"] += ["--commit-every", "100000"]
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2)

    training.job.annotate(keys.PAUSED, "true")
    wait_for(lambda: not training.job.pods(), "the pods to go")
    workers = [r for r in box.kubelet.history if r.pod["metadata"]["labels"][keys.JOB_ROLE] == "worker"]
    assert [worker.exit_code for worker in workers] == [0, 0], "sshd was killed when the grace period ran out"
