"""A gang goes into the smallest rack or block that holds it, and grows nearby."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import capacity_pool, foreign_pod, mpijob
from tests.support.steps import ON_HEAD, add_queue, catch_up, elastic, wait_training, window

BLOCK, RACK = "example.com/block", "example.com/rack"
RACKS = {"a1": 3, "a2": 1, "b1": 2, "b2": 3}  # and their nodes. The letter is the block.
IN_ONE_RACK = {keys.REQUIRED_TOPOLOGY: RACK}


@pytest.fixture(autouse=True)
def racked(box, tidegate):
    for rack, size in RACKS.items():
        for index in range(size):
            box.add_node(f"{rack}-{index}", labels={BLOCK: rack[0], RACK: rack})
    box.add_node("head", gpus=0)
    box.api.create(capacity_pool("racked", {"kubernetes.io/os": "linux"}, topology=[BLOCK, RACK]))
    add_queue(box, guaranteed=9, pool="racked")
    wait_for(lambda: box.api.get("capacitypools", "racked").get("status", {}).get("nodes") == 9)


def racks(job):
    return [node.partition("-")[0] for node in job.nodes]


def test_a_gang_takes_the_smallest_block_or_rack_that_holds_it(box):
    assert racks(box.submit(mpijob("four", 4)).wait_running()) == ["a1", "a1", "a1", "a2"]
    assert racks(box.submit(mpijob("two", 2)).wait_running()) == ["b1", "b1"]


def test_growth_fills_the_jobs_rack_and_then_its_block(box):
    job = wait_training(box.submit(elastic("train", 2, 2)), 2)
    assert racks(job) == ["b1", "b1"]
    box.add_node("b1-2", labels={BLOCK: "b", RACK: "b1"})
    catch_up(box)
    job.annotate(keys.MAX_NP, "4")
    assert racks(wait_training(job, 4)) == ["b1", "b1", "b1", "b2"]


def test_a_required_rack_is_waited_for_while_other_nodes_are_free(box):
    for node in ("a1-0", "b2-0"):
        box.api.create(foreign_pod(node, node=node))
    catch_up(box)
    assert RACK in box.submit(mpijob("four", 4, annotations=IN_ONE_RACK)).wait_reason("NeverFits")["message"]
    job = box.submit(mpijob("three", 3, annotations=IN_ONE_RACK))
    assert RACK in job.wait_reason("Fragmented", "InsufficientNodes")["message"]
    box.api.delete("pods", "b2-0")
    assert racks(job.wait_running()) == ["b2"] * 3


def test_neither_growth_nor_a_replacement_leaves_a_required_rack(box):
    job = wait_training(box.submit(elastic("train", 2, 6, annotations=IN_ONE_RACK, launcher=ON_HEAD)), 3)
    [rack] = set(racks(job))
    box.kubelet.lose_node(job.nodes[0])
    wait_training(job, 2)
    box.kubelet.lose_node(job.nodes[0])
    job.wait_reason("Recovering")
    assert (racks(job), window(job)) == ([rack], (2, 2))
    box.add_node(f"{rack}-9", labels={BLOCK: rack[0], RACK: rack})
    assert racks(wait_training(job, 2)) == [rack] * 2
