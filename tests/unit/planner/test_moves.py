"""Elastic workers move when only fragmentation keeps a gang waiting."""

import pytest

from admission.model import keys
from tests.support.rules import apart, spread, workers_of
from tests.support.world import World


def fragmented(minimum, limit=16, worker=None):
    """An elastic job inside its guarantee has half of each of two nodes."""
    world = World(nodes=2)
    world.queue(
        "research", quotas=[{"pool": "default", "guaranteed": {keys.GPU: 8}, "limit": {keys.GPU: limit}}]
    )
    world.queue("other", 0)
    world.foreign("a", gpus=4, node="n0"), world.foreign("b", gpus=4, node="n1")
    world.submit("elastic", minimum, up_to=2, gpus=4, worker=worker)
    world.settle().remove("a"), world.remove("b")
    assert world.wait(600).workers("elastic") == ["n0", "n1"]
    return world


def smallest_while(world, seconds):
    """The fewest workers that the elastic job trains on."""
    sizes, step = [], world.react

    def react():
        sizes.append(world.pods["elastic-launcher"].membership.count("-worker-"))
        step()

    world.react = react
    world.wait(seconds)
    return min(sizes)


@pytest.mark.parametrize(
    ("minimum", "limit"), [(1, 8), (2, 16)], ids=["a spare worker", "one of its minimum"]
)
def test_the_job_keeps_its_size_and_never_goes_below_its_minimum(minimum, limit):
    world = fragmented(minimum, limit)
    world.submit("gang", queue="other")
    assert smallest_while(world, 60) >= minimum
    assert (world.sizes(), len(set(world.workers("elastic")))) == ({"elastic": 2, "gang": 1}, 1)
    assert world.wait(3600).told("Preempted") == world.told("Requeued") == []


def test_a_job_at_its_minimum_and_its_queues_limit_stays_where_it_is():
    world = fragmented(2, limit=8)
    world.submit("gang", queue="other")
    assert world.wait(600).why("gang").reason == "Fragmented"


def test_nothing_moves_unless_the_workers_have_somewhere_to_go():
    world = fragmented(2)
    world.node("n2", gpus=2)
    world.foreign("a", gpus=1, node="n0"), world.foreign("b", gpus=1, node="n1")
    world.submit("gang", gpus=7, queue="other")
    assert (world.wait(600).told("Grown"), world.sizes()) == ([], {"elastic": 2})


def test_a_move_obeys_grow_delay():
    world = fragmented(2)
    world.queue("research", 1, growDelay="15m")
    world.submit("gang", queue="other")
    assert "gang" not in world.wait(200).sizes() and "gang" in world.wait(200).sizes()


def test_a_move_whose_new_worker_does_not_start_is_called_off():
    world = fragmented(2)
    world.unready.add("elastic-worker-2")
    world.submit("gang", queue="other")
    old = {pod.uid for pod in world.pods_of("elastic")}
    assert world.wait(930).sizes() == {"elastic": 2} and old <= {pod.uid for pod in world.pods_of("elastic")}


def test_a_restart_in_the_middle_loses_nothing():
    world = fragmented(2)
    world.unready.add("elastic-worker-2")
    world.submit("gang", queue="other")
    world.settle().restart()
    world.unready.clear()
    assert smallest_while(world, 600) == 2 and world.sizes() == {"elastic": 2, "gang": 1}


@pytest.mark.parametrize("minimum", [1, 2])
@pytest.mark.parametrize("rule", [apart, spread])
def test_no_worker_moves_to_where_its_own_rules_would_not_let_it_stay(rule, minimum):
    world = fragmented(minimum, worker=rule(keys.HOSTNAME, workers_of("elastic")))
    world.submit("gang", queue="other")
    assert world.wait(1200).sizes() == {"elastic": 2} and world.workers("elastic") == ["n0", "n1"]


def test_a_move_that_fails_is_repeated_ever_more_seldom():
    world = fragmented(2)
    world.unready |= {f"elastic-worker-{ordinal}" for ordinal in range(2, 9)}
    world.submit("gang", queue="other")
    assert [len(world.wait(hours * 3600).told("Grown")) for hours in (1, 2, 3)] == [1, 2, 3]


def test_a_minimum_is_not_moved_onto_a_node_that_closes_before_the_job_ends():
    world = fragmented(2)

    world.foreign("a", gpus=4, node="n1")
    world.node("n2", gpus=4, labels={"rack": "r2"}), world.node("n3", gpus=4, labels={"rack": "r2"})
    world.maintenance(7200, 600, rack="r2")
    world.submit("gang", queue="other")
    assert (world.wait(300).told("Grown"), world.sizes()) == ([], {"elastic": 2})
