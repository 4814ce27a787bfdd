"""Nodes that die or shut down, and pods that are slow to go."""

import pytest

from admission.planner.plan import plan
from tests.support.world import World


@pytest.mark.parametrize("dead", ["n0", "n1"], ids=["the launcher's", "a worker's"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_rigid_job_on_a_dead_node_runs_elsewhere_after_the_timeout(dead, restart):
    world = World(nodes=3)
    world.submit("train", 2)
    world.settle().node(dead, ready=False)
    world.wait(299)
    if restart:
        world.restart()
    assert (world.settle().sizes(), world.told("PodLost")) == ({}, [])
    assert f"on node {dead}, which is not ready; it is deleted by force at" in world.why("train").message
    assert sorted(world.wait(2).workers("train")) == sorted({"n0", "n1", "n2"} - {dead})
    assert world.told("Requeued") == ["train"]


def test_with_never_the_job_waits_for_its_node_and_says_so():
    world = World(nodes=3, lostNodeTimeout="Never")
    world.submit("train", 2)
    world.settle().node("n1", ready=False)
    assert "lostNodeTimeout is Never" in world.wait(86400).why("train").message
    world.node("n1")
    assert (world.settle().sizes(), world.told("PodLost")) == ({"train": 2}, [])


def test_a_short_timeout_restarts_a_rigid_gang_whole_since_mpirun_would_wait_for_ever():
    world = World(nodes=3, lostNodeTimeout="10s")
    world.submit("train", 2)
    launcher = world.settle().pods["train-launcher"].uid
    world.node("n1", ready=False)
    assert world.wait(11).workers("train") == ["n0", "n2"]
    assert world.pods["train-launcher"].uid != launcher


def test_an_elastic_job_keeps_its_launcher_and_gets_the_lost_workers_quota_back():
    world = World(nodes=4, guaranteed=3, limit=3)
    world.submit("train", 1, up_to=3)
    launcher = world.settle().pods["train-launcher"].uid
    world.node("n2", ready=False)
    assert world.wait(299).workers("train") == ["n0", "n1"]
    assert world.wait(300).workers("train") == ["n0", "n1", "n3"]
    assert world.pods["train-launcher"].uid == launcher


def test_a_node_that_comes_back_in_time_loses_nothing():
    world = World(nodes=2, recoveryTimeout="1h")
    world.submit("train", 2)
    pods = dict(world.settle().pods)
    for _ in range(3):
        world.node("n1", ready=False)
        world.wait(200).node("n1")
    assert world.wait(3600).pods == pods


def test_the_timeout_runs_on_when_a_node_that_shut_down_falls_silent():
    world = World(nodes=3)
    world.submit("train", 2)
    world.settle().node("n1", ready=False)
    world.wait(200).node("n1", ready=False)
    assert world.wait(101).workers("train") == ["n0", "n2"]


@pytest.mark.parametrize(("timeout", "left"), [("5m", 0), ("Never", 2)])
def test_a_deleted_jobs_pods_go_by_their_queues_timeout_after_a_restart(timeout, left):
    world = World(nodes=1, lostNodeTimeout=timeout)
    world.submit("train")
    world.settle().node("n0", ready=False)
    world.delete("train")
    world.restart()
    assert len(world.wait(3600).pods) == left


def test_a_pod_that_had_ended_but_not_gone_when_its_node_died_is_removed_too():
    world = World(nodes=3)
    world.submit("train", 2)
    world.lingering.add("train")
    world.settle().pause("train")
    world.put_pod(world.settle().pods["train-worker-1"], phase="Failed")
    world.wait(100).node("n1", ready=False)
    assert "train-worker-1" not in world.wait(400).pods


@pytest.mark.parametrize("mark", [{"disruption": "TerminationByKubelet"}, {"kubelet_reason": "Terminated"}])
def test_a_worker_that_exits_with_0_as_its_node_shuts_down_is_lost(mark):
    world = World(nodes=2)
    world.submit("train", 2)
    world.settle().node("n1", ready=False)
    world.put_pod(world.pods["train-worker-1"], phase="Succeeded", ready=False, **mark)
    assert world.settle().jobs["train"].status.reason == "Recovering"
    world.node("spare")
    assert (world.settle().workers("train"), world.jobs["train"].status.reason) == (
        ["n0", "spare"],
        "Running",
    )


def test_an_evicted_elastic_jobs_workers_are_given_their_own_grace_period_first():
    world = World(nodes=2, minRuntime="0s")
    world.submit("low", 2, up_to=3)
    world.settle().submit("high", 2, priority=5)
    assert world.settle().sizes() == {"high": 2}
    assert world.first_grace == {"low-worker-0": 30, "low-worker-1": 30, "low-launcher": 30}


def test_a_controller_that_dies_between_the_two_steps_of_an_eviction_still_suspends_the_job():
    world = World(nodes=2, minRuntime="0s")
    world.submit("low", 2, up_to=3)
    world.settle().submit("high", 2, priority=5)
    [change] = plan(world.view, world.now).changes
    change.deletions.clear()
    world.write(change)
    assert (world.jobs["low"].state, world.jobs["low"].suspended) == ("Queued", False)
    world.restart()
    assert world.settle().sizes() == {"high": 2}


def test_a_launcher_without_the_hook_is_stopped_before_its_workers():
    world = World(nodes=2, minRuntime="0s")
    world.unready.add("low-launcher")
    world.submit("low", 2, up_to=3)
    world.settle().submit("high", 2, priority=5)
    [change] = plan(world.view, world.now).changes
    assert change.update.writes_suspend and not change.deletions


@pytest.mark.parametrize("timeout", ["lostNodeTimeout", "recoveryTimeout"])
def test_workers_do_not_wait_to_be_drained_by_a_launcher_on_a_dead_node(timeout):
    world = World(nodes=3, **{timeout: "10s"})
    world.submit("train", 2, up_to=2)
    launcher = world.settle().pods["train-launcher"]
    world.node(launcher.node, ready=False)
    world.unready.add(launcher.name)
    world.put_pod(launcher, ready=False)
    assert world.wait(11).first_grace["train-worker-1"] == 30


def test_a_shrink_under_a_lowered_cap_deletes_the_worker_before_the_replicas_are_lowered():
    world = World(nodes=2, maxDrainTimeout="20s")
    world.submit("train", 1, up_to=2)
    world.settle().submit("rigid")
    [change] = plan(world.view, world.now).changes
    assert (change.update.replicas, [grace for _, grace in change.deletions]) == (2, [20])
    world.write(change)
    assert world.settle().jobs["train"].replicas == 1


def test_no_second_job_is_evicted_while_the_kubelet_keeps_to_a_long_grace_period():
    world = World(nodes=3, minRuntime="0s")
    names = [world.submit(name, 1, up_to=2) for name in "abc"]
    world.lingering.update(names)
    world.settle().submit("high", priority=5)
    assert len(world.wait(330).told("Preempted")) == 1
    world.lingering.clear()
    assert "high" in world.settle().sizes()


def test_patience_with_the_scheduler_counts_from_the_release():
    world = World(nodes=1)
    world.unready.add("train-worker-0")
    world.submit("train")
    world.wait(100).put_pod(world.pods["train-worker-0"], ready=True)
    world.scheduling = False
    assert world.wait(11).told("Requeued") == []
    assert [pod.gated for pod in world.pods_of("train") if pod.coordinator] == [False]
    assert world.wait(2).told("Requeued") == ["train"]
