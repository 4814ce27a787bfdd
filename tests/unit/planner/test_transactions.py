"""Trial placements undo themselves."""

import pytest

from admission.model import keys
from admission.model.quantities import ONE
from admission.planner.placement.requests import Request
from admission.planner.placement.search import place
from admission.planner.placement.transaction import Transaction
from admission.planner.state.nodes import Scenario
from tests.support.world import World, job_key


@pytest.fixture
def cluster():
    """Four nodes, of which a job has one."""
    world = World(nodes=4)
    world.submit("train")
    return world.settle().view._cluster


def place_one(transaction):
    worker = transaction.cluster.gangs[job_key("train")].worker
    return place(transaction, Request("default", worker, 1), Scenario.NOW)


def free_nodes(cluster):
    return cluster.feasibility.free(keys.GPU, "default", Scenario.NOW) // (8 * ONE)


def test_additions_and_removals_count_at_once_and_are_undone_even_by_an_error(cluster):
    with pytest.raises(ZeroDivisionError), Transaction(cluster) as transaction:
        transaction.remove(cluster.gangs[job_key("train")].assignments.members())
        assert free_nodes(cluster) == 4
        place_one(transaction), place_one(transaction)
        assert free_nodes(cluster) == 2
        raise ZeroDivisionError
    assert free_nodes(cluster) == 3


def test_a_rollback_goes_as_far_as_its_checkpoint_and_a_commit_keeps_the_rest(cluster):
    with Transaction(cluster) as transaction:
        place_one(transaction)
        checkpoint = transaction.checkpoint()
        place_one(transaction)
        transaction.rollback(checkpoint)
        transaction.commit()
    assert free_nodes(cluster) == 2


def test_some_additions_can_be_kept(cluster):
    with Transaction(cluster) as transaction:
        place_one(transaction)
        transaction.keep(place_one(transaction))
    assert free_nodes(cluster) == 2
