"""Nodes that are ready, and yet fail the pods that are sent to them."""

import pytest

from admission.model import keys
from admission.model.pods import Exit
from admission.model.reasons import State
from admission.model.selectors import matches
from admission.runtimes.horovod.hosts import COMPLAINTS
from tests.support.world import NS, World


def rejecting(nodes, *names, **queue):
    world = World(nodes, **queue)
    world.rejecting.update(names)
    return world


def crash(world, name, word="Error"):
    world.put_pod(world.pods[name], phase="Failed", ready=False, exit=Exit(137, word))
    return world.settle()


def complain(world, job, trouble, *indexes):
    launcher = world.pods[f"{job}-launcher"]
    workers = {world.pods[f"{job}-worker-{index}"].uid: COMPLAINTS[trouble] for index in indexes}
    world.view.put_complaints((NS, launcher.name), launcher.uid, workers)
    return world.settle()


def test_a_rejected_worker_moves_at_once_and_its_launcher_with_it():
    world = rejecting(4, "n0")
    world.submit("train", 2)
    assert sorted(world.settle().workers("train")) == ["n1", "n2"]
    assert (world.rejected, world.told("Requeued")) == (["n0"], [])
    assert world.pods["train-launcher"].node in ("n1", "n2")


def test_a_rejected_launcher_moves_too():
    world = World(nodes=0)
    world.node("gpus", taints=[{"key": "gpus", "effect": "NoSchedule"}])
    world.node("head-a", gpus=0), world.node("head-b", gpus=0)
    world.queue("research", 1)
    world.rejecting.add("head-a")
    world.submit("train", worker={"tolerations": [{"operator": "Exists"}]})
    assert (world.settle().pods["train-launcher"].node, world.rejected) == ("head-b", ["head-a"])


def test_with_no_other_node_it_tries_twice_and_then_waits_longer_each_time():
    world = rejecting(2, "n0")
    world.submit("train", 2)
    assert (world.wait(299).rejected, world.pods) == (["n0"] * 2, {})
    assert "its pods failed on n0 (UnexpectedAdmissionError); it tries again at" in world.why("train").message
    assert len(world.wait(3600).rejected) == 5
    world.rejecting.clear()
    assert world.wait(3600).sizes() == {"train": 2}


def test_many_small_workers_that_are_rejected_together_count_as_one_try():
    world = World(nodes=1)
    world.submit("train", 8, gpus=1)
    world.settle()
    for index in range(8):
        world.put_pod(world.pods[f"train-worker-{index}"], phase="Failed", kubelet_reason="OutOfcpu")
    assert (world.settle().workers("train"), world.told("Requeued")) == (["n0"] * 8, [])


def test_an_elastic_job_does_not_keep_growing_onto_a_rejecting_node():
    world = rejecting(3, "n2", growDelay="0s")
    world.submit("train", 1, up_to=3)
    assert (world.wait(3600).workers("train"), len(world.rejected)) == (["n0", "n1"], 5)


def test_a_node_that_fails_three_jobs_is_avoided_by_all_and_then_tried_again():
    world = rejecting(8, "n0")
    for name in "abcd":
        world.submit(name)
        world.settle()
    assert (len(world.sizes()), world.rejected, world.told("NodeFailing")) == (4, ["n0"] * 3, ["n0"])
    world.submit("large", 4)
    assert "1 node avoided for failing several jobs" in world.settle().why("large").message
    assert (world.wait(601).rejected, world.told("NodeFailing")) == (["n0"] * 4, ["n0"] * 2)
    world.rejecting.clear()
    assert "large" in world.wait(601).sizes()


@pytest.mark.parametrize("repair", [{"unschedulable": True}, {"ready": False}], ids=["drain", "reboot"])
def test_a_node_that_has_been_seen_to_is_used_again_at_once(repair):
    world = rejecting(4, "n0")
    for name in "abc":
        world.submit(name)
        world.settle()
    world.submit("next")
    assert "next" not in world.settle().sizes()
    world.rejecting.clear()
    world.node("n0", **repair), world.node("n0")
    assert world.settle().workers("next") == ["n0"]


@pytest.mark.parametrize(("word", "failing"), [("StartError", ["n0"]), ("OOMKilled", [])])
def test_crashes_count_against_a_node_once_the_jobs_work_elsewhere(word, failing):
    world = World(nodes=4)
    for name in "abc":
        world.submit(name)
        assert crash(world.settle(), f"{name}-worker-0", word).workers(name) != ["n0"]
    assert world.failing_nodes() == failing


@pytest.mark.parametrize("nodes", [1, 4])
def test_jobs_that_crash_wherever_they_run_close_no_node(nodes):
    world = World(nodes)
    names = [world.submit(name, gpus=1) for name in "abcde"]
    world.settle()
    for _ in range(2):
        for name in names:
            crash(world, f"{name}-worker-0")
    assert not world.failing_nodes()


def test_crashes_alone_close_no_more_than_a_tenth_of_the_cluster():
    world = World(nodes=10)
    for name in "abcdef":
        world.submit(name)
        crash(world.settle(), f"{name}-worker-0")
        world.delete(name)
    assert world.failing_nodes() == ["n0"]


def test_after_a_start_timeout_the_next_start_tries_other_nodes():
    world = World(nodes=3)
    world.unready.add("train-worker-0")
    world.submit("train", 2)
    assert world.wait(901).told("Requeued") == ["train"]
    assert sorted(world.wait(60).workers("train")) == ["n1", "n2"]


def test_pausing_a_job_gives_it_a_fresh_start():
    world = rejecting(1, "n0")
    world.submit("train")
    world.settle().pause("train")
    world.settle().rejecting.clear()
    world.put_job(world.jobs["train"], state=State.QUEUED)
    assert world.settle().workers("train") == ["n0"]


@pytest.mark.parametrize("trouble", ["crashing", "unreachable"])
@pytest.mark.parametrize("minimum", [1, 2], ids=["spare", "needed"])
def test_a_worker_that_its_launcher_cannot_use_is_replaced_on_another_node(trouble, minimum):
    world = World(nodes=3, guaranteed=2, limit=2)
    world.submit("train", minimum, up_to=2, annotations={keys.MAX_NP: "2"})
    launcher = world.settle().pods["train-launcher"].uid
    assert complain(world, "train", trouble, 1).wait(61).workers("train") == ["n0", "n2"]
    assert (world.pods["train-launcher"].uid, world.told("WorkerReplaced")) == (launcher, ["train"])


def test_a_job_that_reaches_no_worker_anywhere_is_moved_only_once():
    world = World(nodes=4)
    world.submit("train", 1, up_to=1)
    assert complain(world.wait(60), "train", "isolated", 0).workers("train") == ["n1"]
    [index] = [pod.position.ordinal for pod in world.pods_of("train") if pod.node == "n1"]
    assert complain(world.wait(60), "train", "isolated", index).workers("train") == ["n1"]


def test_only_the_jobs_present_launcher_is_heard():
    world = World(nodes=3)
    world.submit("train", 2, up_to=2)
    worker = world.settle().pods["train-worker-1"]
    world.view.put_complaints((NS, "train-launcher"), "an earlier one", {worker.uid: COMPLAINTS["crashing"]})
    world.view.put_complaints(worker.key, worker.uid, {worker.uid: COMPLAINTS["crashing"]})
    assert world.settle().told("WorkerReplaced") == []


@pytest.mark.parametrize("word", ["Error", "OOMKilled"])
def test_a_broken_job_of_high_priority_does_not_evict_its_way_through_the_cluster(word):
    world = World(nodes=8)
    for index in range(8):
        world.submit(f"low-{index}")
    world.wait(700).unready.add("high-worker-0")
    world.submit("high", priority=5)
    for _ in range(300):
        if (pod := world.wait(10).pods.get("high-worker-0")) and pod.bound and pod.live:
            crash(world, pod.name, word)
    assert len(world.told("Preempted")) == 1


def test_a_gang_that_finds_only_bad_nodes_free_still_evicts_for_a_good_one():
    world = World(nodes=3, minRuntime="0s")
    world.submit("low")
    world.settle().rejecting.update({"n1", "n2"})
    world.submit("high", priority=5)
    assert world.wait(30).workers("high") == ["n0"]


def test_jobs_that_every_node_rejects_close_none():
    world = rejecting(12, *(f"n{index}" for index in range(12)))
    for name in "abc":
        world.submit(name, gpus=2)
    assert world.wait(60).rejected and not world.failing_nodes()


@pytest.mark.parametrize("how", ["rejecting", "hanging"])
def test_two_bad_nodes_do_not_shield_each_other(how):
    world = World(nodes=20)
    getattr(world, how).update({"n0", "n1"})
    for name in "abc":
        world.submit(name, 4)
        world.wait(901).delete(name)
    assert sorted(world.told("NodeFailing")) == ["n0", "n1"]


def test_launchers_that_never_start_do_not_close_the_one_node_that_they_can_use():
    world = World(nodes=20)
    world.node("head", gpus=0)
    world.hanging.add("head")
    for name in "abc":
        world.submit(name, launcher={"nodeSelector": {keys.HOSTNAME: "head"}})
    assert world.wait(4 * 3600).told("Requeued") and not world.told("NodeFailing")


def test_a_gang_leaves_the_rack_or_the_pool_in_which_its_pod_hung():
    racks, pools = World(), World()
    racks.pool("default", topology=["place"])
    racks.queue("research", 6)
    pools.pool("a", {"place": "a"}), pools.pool("b", {"place": "b"})
    pools.queue("research", quotas=[{"pool": "a"}, {"pool": "b"}])
    for world in (racks, pools):
        for index in range(6):
            world.node(f"n{index}", labels={"place": "a" if index < 2 else "b"})
        world.hanging.add("n0")
        world.submit("train", 2)
        assert world.wait(1000).workers("train") == ["n2", "n3"]


def test_an_elastic_job_grows_elsewhere_after_a_worker_hung():
    world = World(nodes=3, growDelay="10m")
    world.hanging.add("n1")
    world.submit("train", 1, up_to=2)
    assert (world.wait(86400).workers("train"), world.told("Shrunk")) == (["n0", "n2"], ["train"])


def test_a_pod_that_cannot_be_pinned_is_fenced_off_the_node_that_keeps_rejecting_it():
    world = rejecting(2, "n0")
    world.node("n1", unschedulable=True)
    world.submit("train", worker=world.unjudged())
    world.settle().node("n1")
    fence = [each.fence for each in world.wait(5).ungates if each.pod.worker][-1]
    assert [matches(fence, world.nodes[name].labels) for name in ("n0", "n1")] == [False, True]


def test_a_job_that_waits_for_a_bad_node_starts_as_soon_as_that_is_uncordoned():
    world = rejecting(1, "n0")
    world.submit("train")
    world.wait(2200).rejecting.clear()
    world.node("n0", unschedulable=True), world.node("n0")
    assert world.wait(60).workers("train") == ["n0"]
