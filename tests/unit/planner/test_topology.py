"""Gangs go into the smallest rack or block that holds them, and grow nearby."""

from itertools import groupby

import pytest

from admission.model import keys
from sandbox.builders import container
from tests.support.world import World


def racks(**sizes):
    """`a1=2` is a rack of two nodes in block a."""
    world = World()
    world.pool("default", topology=["block", "rack"])
    world.queue("research", growDelay="0s")
    for rack, size in sizes.items():
        add(world, rack, range(size))
    return world


def add(world, rack, indexes):
    for index in indexes:
        world.node(f"{rack}-{index}", labels={"block": rack[0], "rack": rack})


def racks_of(world, name):
    return [node[:2] for node in world.settle().workers(name)]


def test_a_gang_takes_the_smallest_rack_that_holds_it():
    world = racks(a1=1, a2=4, b1=3)
    world.submit("train", 2)
    assert racks_of(world, "train") == ["b1", "b1"]


def test_a_gang_that_no_rack_holds_takes_the_fewest_racks_of_one_block():
    world = racks(a1=3, b1=1, b2=3, b3=2)
    world.submit("train", 5)
    assert racks_of(world, "train") == ["b2"] * 3 + ["b3"] * 2


def test_an_elastic_gang_starts_where_it_can_grow_and_grows_nearest_first():
    world = racks(a1=1, b1=2)
    world.submit("train", 1, up_to=2)
    assert racks_of(world, "train") == ["b1", "b1"]
    add(world, "b2", [0]), add(world, "b1", [2])
    world.declare("train", 1, 4)
    assert racks_of(world, "train") == ["b1", "b1", "b1", "b2"]


def test_a_required_topology_is_strict_for_admission_and_for_growth():
    world = racks(a1=2, a2=3)
    world.foreign("other", 8, "a2-0")
    world.submit("train", 3, up_to=5, annotations={keys.REQUIRED_TOPOLOGY: "rack"})
    assert "within one rack" in world.settle().why("train").message
    world.remove("other")
    assert racks_of(world.wait(3600), "train") == ["a2"] * 3


def two_racks(nodes, **queue):
    world = World()
    for index in range(2 * nodes):
        world.node(f"n{index:02}", labels={"rack": "ab"[index // nodes]})
    world.pool("default", topology=["rack"])
    world.queue("research", 2 * nodes, **queue)
    return world


@pytest.mark.parametrize("required", [{}, {keys.REQUIRED_TOPOLOGY: "rack"}], ids=["preferred", "required"])
def test_the_rack_nearest_to_free_is_held_for_a_starved_gang(required):
    world = two_racks(8)
    world.queue("other", 0, reserveAfter="1m")
    world.queue("research", 8)
    world.submit("eight", 8), world.submit("four", 4)
    world.settle().submit("starved", 8, queue="other", annotations=required)
    world.wait(61).submit("small")
    assert world.settle().why("small").reason == "BehindStarvedJob"


@pytest.mark.parametrize("workers", [2, 4, 5])
def test_ranks_follow_the_racks_when_the_launcher_trains(workers):
    world = two_racks(3)
    world.submit("train", workers, launcher={"containers": [container(8)]})
    nodes = [world.settle().pods["train-launcher"].node, *world.workers("train")]
    racks = [rack for rack, _ in groupby(world.nodes[node].labels["rack"] for node in nodes)]
    assert len(racks) == 1 + (workers > 2)
