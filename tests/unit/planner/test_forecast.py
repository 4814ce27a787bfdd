"""`startsBy`: when a waiting job starts, if all run to their limits."""

import random

import pytest

from admission.controller.reporting.estimates import is_news
from admission.model import keys
from admission.model.status import Estimate
from admission.planner import queries
from admission.planner.diagnostics import forecast
from tests.support.rules import ZONE
from tests.support.world import World, zoned

STOP = 32


def waits(world):
    """To the minute."""
    estimates = world.settle().estimates().items()
    return {name: each.starts_by and round((each.starts_by - world.now) / 60) for name, each in estimates}


def test_each_job_starts_when_those_ahead_have_had_their_limits_and_drains():
    world = World(2, reserveAfter="0s")
    world.submit("running", 2, limit=3600 - STOP)
    world.submit("a", limit=600 - STOP)
    world.submit("b", 2, limit=1200 - STOP)
    world.submit("unlimited")
    world.submit("c", 2, limit=60)
    world.submit("never", 3, limit=60)
    assert waits(world) == {"a": 60, "b": 70, "unlimited": 90, "c": None}
    assert {name: each.note for name, each in world.estimates().items() if name in "ac"} == {
        "a": forecast.BY_LIMITS,
        "c": forecast.NO_LIMIT,
    }


@pytest.mark.parametrize(
    ("reserve_after", "expected"), [("1h", {"big": 35, "small": 5}), ("0s", {"big": 10, "small": 11})]
)
def test_a_gang_is_overtaken_until_it_is_starved(reserve_after, expected):
    world = World(2, reserveAfter=reserve_after)
    world.submit("five", limit=300 - STOP)
    world.submit("ten", limit=600 - STOP)
    world.settle().submit("big", 2, limit=60 - STOP)
    world.submit("small", limit=1800 - STOP)
    assert waits(world) == expected


def test_quota_topology_and_other_peoples_pods_count():
    world = zoned(a=2, b=2, c=1)
    world.pool("default", topology=[ZONE])
    world.queue("small", 1, limit=1)
    world.foreign("server", node="c0")
    for node, minutes in (("a0", 10), ("b0", 20), ("b1", 30), ("a1", 40)):
        on_node = {"nodeSelector": {keys.HOSTNAME: node}}
        world.submit(
            f"on-{node}",
            limit=60 * minutes - STOP,
            worker=on_node,
            queue="small" if node == "a1" else "research",
        )
    world.settle().submit("one-zone", 2, limit=60, annotations={keys.REQUIRED_TOPOLOGY: ZONE})
    world.submit("over-quota", limit=60, queue="small")
    world.submit("all", 5, limit=60)
    assert waits(world) == {"one-zone": 30, "over-quota": 40, "all": None}


def test_a_job_that_would_run_into_maintenance_starts_after_it_and_needs_no_limits():
    world = World(1)
    world.maintenance(600, 1200)
    world.submit("train")
    assert waits(world) == {"train": 30}


def test_a_job_that_will_evict_starts_when_min_runtime_allows():
    world = World(1)
    world.submit("low")
    world.wait(STOP).submit("urgent", priority=1, limit=60)
    assert waits(world) == {"urgent": 10} and world.estimates()["urgent"].note == forecast.BY_EVICTING


def test_without_limits_or_windows_there_is_nothing_to_write():
    world = World(1)
    world.submit("first")
    world.submit("second")
    assert waits(world) == {}


def test_a_forecast_goes_on_when_the_cluster_changes_between_its_steps():
    world = World(2)
    for index in range(12):
        world.submit(f"j{index}", limit=600)
    world.settle()
    for number, _ in enumerate(queries.forecast(world.view, world.now)):
        if number in (1, 15):
            world.node(f"more{number}")
        if number % 7 == 3:
            world.delete(max(world.jobs))
        world.settle()
    assert 20 < number < 200


@pytest.mark.parametrize("seed", range(20))
def test_in_a_first_in_first_out_queue_every_job_starts_by_its_estimate(seed):
    pick, nodes = (rng := random.Random(seed)).choice, rng.randint(2, 6)
    world, gpus = World(nodes, reserveAfter="0s", limit=pick([None, nodes])), pick([2, 8])
    for index in range(25):
        world.submit(f"j{index}", rng.randint(1, nodes), gpus=gpus, limit=rng.randint(60, 3000))
    estimates = world.settle().estimates()
    world.wait(25 * 3100)
    assert len(estimates) > 10
    assert [
        name for name, each in estimates.items() if world.started[name].admitted_at > each.starts_by
    ] == []


@pytest.mark.parametrize(
    ("found", "news"),
    [(10_000, False), (10_050, False), (10_200, True), (9200, False), (8900, True), (None, True)],
)
def test_small_changes_are_not_written(found, news):
    assert is_news(Estimate(10_000, "note"), Estimate(found, "note"), now=0) == news


def test_a_node_that_is_deleted_while_its_pod_leaves_does_not_break_the_forecast():
    world = World(16)
    world.submit("running", 16, limit=600)
    world.settle().submit("waiting", 2, limit=60)
    world.lingering = {"running"}
    world.terminate(next(pod for pod in world.pods.values() if pod.worker and pod.node == "n9"))
    world.settle().estimates()
    world.lose_node("n9")
    assert waits(world)["waiting"] == 11
