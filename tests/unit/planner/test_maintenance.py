"""Nodes work until their maintenance starts, and are empty when it does."""

import random

import pytest

from admission.model import keys
from admission.model.reasons import Cause, Reason
from admission.planner import queries
from tests.support.rules import ZONE
from tests.support.world import zoned


def in_zone(world, zone):
    return sorted({pod.job.name for pod in world.pods.values() if (pod.node or "").startswith(zone)})


def causes(world):
    return [(each.about.name, each.reason) for each in world.events if each.cause is Cause.MAINTENANCE]


def test_only_jobs_that_end_in_time_start_there_and_the_others_start_afterwards():
    world = zoned(a=2)
    start = world.maintenance(3600, 600)
    world.submit("unlimited")
    world.submit("too-long", limit=3590)
    world.submit("short", limit=3500)
    assert world.settle().sizes() == {"short": 1}
    reason, message = world.why("unlimited")
    assert reason is Reason.INSUFFICIENT_NODES and "2 nodes due for maintenance at" in message
    world.wait(start - world.now + 1).submit("tiny", limit=1)
    assert not world.settle().pods and "2 nodes in maintenance" in world.why("tiny").message
    assert queries.pools(world.view)["default"].ready_nodes == 0
    assert world.wait(600).sizes().keys() == {"unlimited", "too-long"} and not causes(world)


def test_a_waiting_job_loses_the_nodes_once_it_would_no_longer_end_in_time():
    world = zoned(a=1)
    world.maintenance(3600, 600)
    world.submit("first", limit=2000)
    world.submit("second", limit=2000)
    world.submit("third", limit=1000)
    assert world.wait(2500).sizes() == {"third": 1}


def test_a_starved_job_that_must_wait_for_the_window_holds_up_nobody():
    world = zoned(a=2)
    world.queue("research", 2, reserveAfter="0s")
    world.maintenance(3600, 600)
    world.submit("big", 2)
    world.submit("short", limit=60)
    assert world.settle().sizes() == {"short": 1}


def test_spare_workers_use_the_nodes_and_leave_in_time_without_a_restart():
    world = zoned(a=1, b=2)
    start = world.maintenance(3600, 600, **{ZONE: "b"})
    world.submit("train", 1, up_to=3)
    assert world.wait(start - world.now - 340).workers("train") == ["a0", "b0", "b1"]
    assert world.wait(10).workers("train") == ["a0"] and causes(world) == [("train", "Shrunk")]
    assert world.wait(900).sizes() == {"train": 1}
    assert world.wait(40).sizes() == {"train": 3} and world.jobs["train"].status.starts == 1


def test_a_preemptor_does_not_leave_an_elastic_job_only_workers_that_must_go():
    world = zoned(a=1, b=1)
    world.maintenance(3600, 600, **{ZONE: "b"})
    world.submit("train", 1, up_to=2)
    world.wait(100).submit("other")
    assert world.settle().sizes() == {"train": 2}


def test_a_job_that_is_still_there_is_requeued_with_its_whole_drain_timeout():
    world = zoned(a=1, b=1)
    world.submit("train", annotations={keys.DRAIN_TIMEOUT: "2m"})
    start = world.settle().maintenance(3600, 600, **{ZONE: "a"})
    assert world.wait(start - world.now - 153).workers("train") == ["a0"]
    assert world.wait(2).workers("train") == ["b0"] and causes(world) == [("train", "Requeued")]


@pytest.mark.parametrize(("spare_nodes", "starts"), [(1, 1), (0, 2)])
def test_an_elastic_job_at_its_minimum_replaces_the_worker_or_else_is_requeued(spare_nodes, starts):
    world = zoned(a=1, b=1)
    world.submit("train", 2, up_to=3)
    world.settle().declare("train", 2, 2)
    for index in range(spare_nodes):
        world.node(f"c{index}")
    world.maintenance(3600, 600, **{ZONE: "b"})
    assert in_zone(world.wait(3600), "b") == []
    assert world.wait(700).jobs["train"].status.starts == starts and world.sizes() == {"train": 2}


def test_removing_a_window_opens_its_nodes_and_one_that_selects_none_is_reported():
    world = zoned(a=1)
    world.maintenance(-10, 600)
    world.submit("train")
    assert not world.settle().sizes()
    world.maintenance(-10, 600, rack="typo")
    assert world.settle().sizes() == {"train": 1}
    assert [each.reason for each in queries.pools(world.view)["default"].problems] == [
        "MaintenanceSelectsNothing"
    ]


@pytest.mark.parametrize("seed", range(15))
def test_the_nodes_are_empty_throughout_and_no_job_that_began_in_time_is_stopped(seed):
    pick, world = (rng := random.Random(seed)).choice, zoned(a=3, b=3)
    world.queue("research", 6, reserveAfter=pick(["0s", "1h"]), order=pick(["Age", "LeastServed"]))
    start = world.maintenance(2000, 1000, **{ZONE: "b"})
    for index in range(60):
        workers, limit = pick([1, 1, 2, 3]), pick([None, 100, 500, 1500])
        world.submit(f"j{index}", workers, pick([None, workers + 3]), gpus=pick([2, 8]), limit=limit)
        if not rng.randrange(8):
            world.restart()
        if world.settle().sizes() and not rng.randrange(3):
            world.finish(pick(list(world.sizes())))
        if start <= world.wait(rng.randint(0, 100)).now < start + 1000:
            assert [
                pod.name
                for pod in world.pods.values()
                if not pod.finished and pod.node and pod.node[0] == "b"
            ] == []
    assert world.now > start and "Requeued" not in dict(causes(world)).values()


def test_a_job_whose_operator_is_late_with_its_deadline_leaves_in_time():
    world = zoned(a=1)
    world.maintenance(3600, 600)
    world.submit("train", run_policy={"activeDeadlineSeconds": 3000})
    assert world.wait(3500).pods and not world.wait(80).pods


def test_pods_keep_the_drain_timeout_that_they_were_made_with():
    world = zoned(a=1, b=1)
    world.maintenance(3600, 600, **{ZONE: "b"})
    world.submit("train", 1, up_to=2)
    world.wait(100).put_job(world.jobs["train"], drain_timeout=1)
    assert world.wait(3180).workers("train") == ["a0"]
