"""How an elastic job's window follows capacity."""

from admission.model.pods import EVICTED
from admission.planner.plan import plan
from tests.support.world import World


def listed(world, name="train"):
    lines = world.pods[f"{name}-launcher"].membership.splitlines()[1:]
    return [int(line.split(".")[0].rpartition("-")[2]) for line in lines]


def running(nodes, low, high, **queue):
    world = World(nodes=nodes, **queue)
    world.submit("train", low, up_to=high)
    return world.settle()


def test_it_starts_with_all_that_is_free_and_grows_only_after_the_delay():
    world = running(3, 2, 8)
    assert (listed(world), world.told("Grown")) == ([0, 1, 2], [])
    world.node("new")
    assert world.wait(59).sizes() == {"train": 3}
    assert listed(world.wait(2)) == [0, 1, 2, 3]


def test_a_worker_is_delisted_before_it_is_deleted_and_its_node_is_not_given_away_early():
    world = running(4, 2, 4)
    world.lingering.add("train")
    world.submit("rigid", 2)
    [change] = plan(world.view, world.now).changes
    assert change.memberships[0][1].count("worker") == 2 and change.update.replicas == 2
    assert sorted(deletion.pod.position.ordinal for deletion in change.deletions) == [2, 3]
    world.write(change)
    assert (world.wait(300).sizes(), world.why("rigid").reason) == ({"train": 2}, "MakingRoom")
    world.lingering.clear()
    assert world.settle().sizes() == {"train": 2, "rigid": 2}


def test_nothing_is_shrunk_for_a_gang_that_would_still_not_fit():
    world = running(4, 2, 4)
    world.submit("rigid", 3)
    assert (world.wait(7200).sizes(), world.told("Shrunk")) == ({"train": 4}, [])


def test_a_lowered_limit_takes_the_worker_on_a_cordoned_node_and_leaves_a_hole():
    world = running(4, 1, 4)
    world.node("n1", unschedulable=True)
    assert world.settle().sizes() == {"train": 4}
    world.queue("research", 3, limit=3)
    assert listed(world.settle()) == [0, 2, 3]
    assert world.pods["train-worker-1"].gated and world.jobs["train"].replicas == 4


def test_a_lost_worker_comes_back_under_its_index_when_there_is_room():
    world = running(4, 2, 4)
    world.lose_node("n1")
    assert (listed(world.settle()), world.sizes()) == ([0, 2, 3], {"train": 3})
    world.node("n1")
    assert listed(world.wait(61)) == [0, 1, 2, 3]


def test_an_evicted_worker_drains_and_the_job_goes_on():
    world = running(4, 2, 4)
    world.lingering.add("train")
    world.node("n0", unschedulable=True)
    world.terminate(world.pods["train-worker-0"], 330, disruption=EVICTED)
    assert (listed(world.settle()), world.told("Requeued")) == ([1, 2, 3], [])
    assert (world.events[-1].cause, "cordoned node n0" in world.events[-1].message) == ("NodeCordoned", True)


def test_at_its_minimum_a_worker_on_a_dead_node_is_replaced_under_a_new_index():
    world = running(3, 2, 2)
    world.lingering.add("train")
    world.node("n0", ready=False)
    assert (listed(world.settle()), world.workers("train")) == ([1, 2], ["n1", "n2"])


def test_below_its_minimum_it_is_requeued_whole():
    world = running(3, 2, 3)
    world.lose_node("n1"), world.lose_node("n2")
    assert (world.wait(121).told("Requeued"), world.pods_of("train")) == (["train"], [])


def test_a_flapping_node_resizes_it_no_faster_than_the_delay():
    world = running(4, 1, 4)
    for flap in range(30):
        world.node("n3", ready=bool(flap % 2))
        world.wait(10)
    assert 1 <= len(world.told("Grown")) <= 300 / 60


def test_a_worker_that_never_becomes_ready_does_not_keep_its_gpus():
    world = World(nodes=3)
    world.unready.add("train-worker-2")
    world.submit("train", 2, up_to=3)
    assert listed(world.wait(11)) == [0, 1]
    assert world.wait(900).sizes() == {"train": 2}


def test_spare_capacity_is_shared_evenly_and_a_higher_priority_comes_first():
    world = running(10, 1, 10)
    world.submit("peer", 1, up_to=10)
    assert world.wait(600).sizes() == {"train": 5, "peer": 5}
    world.submit("urgent", 1, up_to=8, priority=1)
    assert world.wait(600).sizes() == {"train": 1, "peer": 1, "urgent": 8}


def test_a_rebalance_that_is_not_worth_its_pause_is_not_made():
    world = running(11, 1, 20)
    for index in range(9):
        world.node(f"new{index}")
    world.submit("peer", 1, up_to=20)
    assert world.wait(3600).sizes() == {"train": 11, "peer": 9}


def test_a_new_range_applies_live_as_far_as_horovod_allows():
    world = running(6, 2, 4)
    world.declare("train", 2, 6)
    assert world.wait(61).sizes() == {"train": 6}
    world.declare("train", 3, 3)
    assert (world.settle().sizes(), world.jobs["train"].status.grant.min_np) == ({"train": 3}, 3)
    world.declare("train", 1, 1)
    assert world.settle().sizes() == {"train": 2}
    assert world.jobs["train"].status.message.endswith("the new min-np applies at the next start")


def test_without_the_hook_it_is_not_resized_and_says_why():
    world = World(nodes=3)
    world.unready.add("train-launcher")
    world.submit("train", 1, up_to=4)
    world.settle().node("new")
    world.submit("rigid", 2)
    assert world.wait(600).sizes() == {"train": 3}
    assert (world.jobs["train"].status.reason, world.told("NotResizable")) == ("NotResizable", ["train"])


def test_a_paused_job_does_not_wait_out_its_drain_timeout():
    world = running(2, 1, 2)
    world.lingering.add("train")
    world.pause("train")
    assert {pod.grace for pod in world.settle().pods_of("train")} == {30}


def test_a_drain_is_capped_by_the_queue():
    world = running(2, 1, 2, maxDrainTimeout="20s")
    world.lingering.add("train")
    world.submit("rigid")
    assert world.settle().pods["train-worker-1"].grace == 20


def test_a_gang_can_have_the_node_of_the_first_worker():
    world = running(3, 1, 3)
    node = world.pods["train-worker-0"].node
    world.submit("rigid", 1, worker={"nodeSelector": {"kubernetes.io/hostname": node}})
    assert (world.settle().sizes(), listed(world)) == ({"train": 2, "rigid": 1}, [1, 2])


def test_a_minimum_of_small_workers_stays_on_one_node_so_that_another_can_be_freed():
    world = World(2)
    world.submit("early", 1, gpus=7)
    world.settle().submit("train", 2, up_to=16, gpus=1)
    world.settle().finish("early")
    assert world.wait(1000).sizes() == {"train": 16}
    world.submit("whole-node")
    assert world.settle().sizes() == {"train": 8, "whole-node": 1}


def test_nothing_shrinks_while_every_node_briefly_reports_no_gpus():
    world = World(2, limit=2)
    world.submit("train", 1, up_to=2)
    world.settle().node("n0", gpus=0), world.node("n1", gpus=0)
    assert world.settle().sizes() == {"train": 2}
