"""Which rented nodes spare workers buy and keep, and which pods protect theirs."""

import pytest

from tests.support.rented import rented
from tests.support.world import World


@pytest.mark.parametrize(
    ("spare", "minimum", "after_5m", "after_1h"),
    [({}, 0, 4, 1), ({}, 3, 4, 3), ({"keepNodesFor": "0s"}, 0, 1, 1), ({"keepNodesFor": "Forever"}, 0, 4, 4)],
)
def test_spare_workers_buy_no_nodes_and_keep_them_as_long_as_the_pool_says(
    spare, minimum, after_5m, after_1h
):
    world, _ = rented(4 - minimum, spareWorkers=spare, minNodes=minimum)
    world.submit("elastic", 1, up_to=8)
    assert world.wait(300).sizes() == {"elastic": after_5m} and world.requested() == {}
    assert world.wait(3300).sizes() == {"elastic": after_1h} and len(world.nodes) == after_1h
    assert len(world.told("Shrunk")) == (after_1h < after_5m)


def test_a_pool_can_let_spare_workers_add_nodes_within_the_quota():
    world, _ = rented(spareWorkers={"addNodes": True}, queue={"guaranteed": 1, "limit": 5})
    world.submit("elastic", 1, up_to=8)
    assert world.wait(3600).sizes() == {"elastic": 5} and len(world.nodes) == 5 and world.requested() == {}


def test_requests_for_spare_workers_are_given_up_too():
    world, _ = rented(1, stock=1, spareWorkers={"addNodes": True})
    world.submit("elastic", 1, up_to=3)
    assert world.wait(800).requested() == {"elastic": ("cloud", 2)}
    assert world.wait(200).requested() == {} and world.told("ScaleUpFailed") == ["elastic"]
    assert world.wait(300).requested() == {"elastic": ("cloud", 2)}


def test_pods_that_ran_before_the_pool_had_an_autoscaler_are_protected_too():
    world = World(2)
    world.submit("train", 2)
    assert not any(pod.protected for pod in world.settle().pods_of("train"))
    world.pool("default", autoscaling={"maxNodes": 2})
    assert all(pod.protected for pod in world.settle().pods_of("train"))
