"""Pools that count different resources, and pools that change under running jobs."""

from sandbox.builders import container
from tests.support.world import World


def labelled(count, **queue):
    world = World()
    for index in range(count):
        world.node(f"n{index}", labels={"kind": "h100"})
    world.queue("research", count, **queue)
    return world


def test_a_pool_of_cpu_is_no_way_round_a_limit_on_gpus():
    world = labelled(4)
    world.node("plain", 0, {"kind": "cpu"})
    world.pool("cpu", {"kind": "cpu"}, resource="cpu")
    world.queue("research", quotas=[{"pool": "default", "limit": {"nodes": 1}}, {"pool": "cpu"}])
    launcher = container(command=["mpirun"], resources={"requests": {"cpu": "1"}})
    world.submit("train", 4, launcher={"containers": [launcher]})
    assert (world.settle().sizes(), world.why("train").reason) == ({}, "NeverFits")


def test_a_job_counts_against_the_limit_of_the_pool_that_its_nodes_have_moved_to():
    world = labelled(4)
    world.submit("first", 2)
    world.settle().pool("h100", {"kind": "h100"})
    world.queue("research", 2, limit=2, pool="h100")
    world.submit("second", 2)
    assert (world.settle().sizes(), world.why("second").reason) == ({"first": 2}, "InsufficientQuota")


def test_an_elastic_job_gives_way_in_the_pool_that_its_nodes_have_moved_to():
    world = labelled(4)
    world.submit("elastic", 1, up_to=4)
    world.settle().pool("h100", {"kind": "h100"})
    world.queue("research", 4, pool="h100")
    world.submit("rigid", 2)
    assert world.settle().sizes() == {"elastic": 2, "rigid": 2}
