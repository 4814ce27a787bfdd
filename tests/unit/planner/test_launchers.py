"""Where a launcher goes, so that losing a node stops as few jobs as can be."""

from collections import Counter

from admission.model import keys
from sandbox.builders import container
from tests.support.world import World

ALL_THE_CPU = {"containers": [container(resources={"limits": {keys.GPU: 8, "cpu": 64}})]}
ONE_CPU = {"containers": [container(command=["mpirun", "train"], resources={"limits": {"cpu": 1}})]}


def launcher_of(world, name):
    return world.pods[f"{name}-launcher"].node


def test_each_launcher_sits_with_one_of_its_own_workers():
    world = World(nodes=6)
    world.node("head", gpus=0)
    names = [world.submit(name, 2) for name in "abc"]
    world.settle()
    assert all(launcher_of(world, name) in world.workers(name) for name in names)


def test_the_launchers_worker_is_the_last_to_be_shrunk_away():
    world = World(nodes=4)
    world.submit("train", 2, up_to=4, launcher={"nodeSelector": {keys.HOSTNAME: "n3"}})
    world.settle().submit("rigid", 2)
    assert world.settle().workers("train") == ["n0", "n3"]


def test_a_launcher_follows_a_worker_whose_planned_node_is_taken():
    world = World(nodes=2)
    world.submit("train")
    world.pass_alone()
    world.foreign("other", 8, "n0")
    assert world.settle().workers("train") == [launcher_of(world, "train")] == ["n1"]


def test_a_launcher_is_planned_beside_its_worker_again_after_a_restart():
    world = World(nodes=3)
    world.unready.add("train-worker-0")
    world.submit("other"), world.submit("train")
    world.settle().restart()
    world.put_pod(world.pods["train-worker-0"], ready=True)
    assert world.settle().workers("train") == [launcher_of(world, "train")]


def test_launchers_that_do_not_fit_beside_their_workers_are_spread():
    world = World(nodes=6)
    for name in ("head-a", "head-b", "head-c"):
        world.node(name, gpus=0)
    names = [world.submit(name, worker=ALL_THE_CPU, launcher=ONE_CPU) for name in "abcdef"]
    world.settle()
    assert Counter(launcher_of(world, name) for name in names) == {"head-a": 2, "head-b": 2, "head-c": 2}


def test_spreading_launchers_keeps_no_whole_node_from_a_worker():
    world = World(nodes=4)
    for name in "abc":
        world.submit(name, worker=ALL_THE_CPU, launcher=ONE_CPU)
    assert world.settle().sizes() == {"a": 1, "b": 1, "c": 1}
