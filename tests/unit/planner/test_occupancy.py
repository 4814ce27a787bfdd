"""Where a pool's GPUs are, as a view that only follows the cluster works it out."""

from collections import Counter
from dataclasses import replace

import pytest

from admission.model.quantities import ONE
from admission.planner import queries
from tests.support.world import World


def uses(world):
    """After a restart, with the reasons that the controller would have stored."""
    for name, job in list(world.settle().jobs.items()):
        if not job.status.grant:
            world.put_job(job, status=replace(job.status, reason=world.why(name).reason))
    world.restart()
    world.view.sync(world.now)
    totals = Counter()
    for node in queries.occupancy(world.view, world.now)["default"]:
        assert sum(node.parts.values()) == node.size
        for part, amount in node.parts.items():
            totals[" ".join(filter(None, (part.use, part.job and part.job.name)))] += amount // ONE
    return totals


def half_used(**queue):
    world = World(2, **queue)
    world.submit("small", 2, gpus=5)
    return world.settle()


def test_gaps_are_free_while_nobody_waits():
    assert uses(half_used()) == {"queue small": 10, "free": 6}


def test_gaps_that_no_waiting_pod_fits_are_fragmented():
    world = half_used()
    world.submit("wide", 1, gpus=6)
    assert uses(world) == {"queue small": 10, "fragmented": 6}


@pytest.mark.parametrize(("guaranteed", "idle"), [(3, "held large"), (0, "free")])
def test_a_whole_node_is_held_only_for_a_gang_that_is_owed_it(guaranteed, idle):
    world = World(3)
    world.queue("other", guaranteed)
    world.submit("runs", 2)
    world.settle().submit("large", 2, queue="other")
    assert uses(world) == {"queue runs": 16, idle: 8}


def test_a_node_that_every_waiting_pod_is_kept_off_is_unsuitable():
    world = World(1)
    world.node("tainted", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    world.submit("runs", 1)
    world.settle().submit("waits", 1)
    assert uses(world) == {"queue runs": 8, "unsuitable": 8}


@pytest.mark.parametrize(("gpus", "idle"), [(6, "fragmented"), (16, "free")])
def test_somebody_elses_waiting_pod_counts_if_any_node_could_take_it(gpus, idle):
    world = half_used()
    world.foreign("pending", gpus)
    assert uses(world) == {"queue small": 10, idle: 6}
