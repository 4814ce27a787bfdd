"""A job may use a waiting gang's nodes if it will have gone by that gang's reserved start."""

import os
import random

import pytest

from admission.model import keys
from admission.model.reasons import Cause, State
from admission.planner import plan
from admission.planner.placement.earliest import _first
from sandbox.claims import resource_quota
from tests.support.rules import apart
from tests.support.world import World

STOP = 32  # the default grace period, and the time to react


def blocked(limit=3600, **queue):
    """`big` needs both nodes, and `long` has one of them."""
    world = World(2, **{"reserveAfter": "0s"} | queue)
    world.submit("long", limit=limit)
    world.settle().submit("big", 2)
    return world.settle()


def test_a_short_job_uses_a_held_node_and_a_long_or_unlimited_one_does_not():
    world = blocked()
    world.submit("unlimited")
    world.submit("too-long", limit=3700)
    world.submit("slow-to-save", limit=3400, annotations={keys.DRAIN_TIMEOUT: "5m"})
    world.submit("short", limit=3400)
    assert world.settle().sizes().keys() == {"long", "short"}
    assert world.started["short"].backfill == (
        world.started["long"].admitted_at + 3600 + STOP,
        world.jobs["big"].key,
    )
    assert "if its time limit and drain end before" in world.wait(3450).why("too-long").message
    assert world.wait(150).sizes() == {"big": 2}


def test_nothing_is_backfilled_while_the_start_depends_on_a_job_without_a_limit():
    world = blocked(limit=None)
    world.submit("short", limit=60)
    assert world.wait(600).sizes() == {"long": 1}


def test_active_deadline_seconds_counts_for_both_jobs():
    world = World(2, reserveAfter="0s")
    world.submit("long", run_policy={"activeDeadlineSeconds": 3600})
    world.settle().submit("big", 2)
    world.submit("short", run_policy={"activeDeadlineSeconds": 60})
    assert world.settle().sizes().keys() == {"long", "short"}


def test_another_queues_starved_job_is_backfilled_and_so_is_one_behind_it():
    world = blocked()
    world.queue("other", reserveAfter="0s")
    world.submit("first", gpus=4, limit=60, queue="other")
    world.submit("long-second", gpus=4, queue="other")
    world.submit("third", gpus=4, limit=60, queue="other")
    assert world.settle().sizes().keys() == {"long", "first", "third"}


def test_a_gang_that_waits_for_quota_lets_by_only_what_returns_it_in_time():
    world = World(4, guaranteed=2, limit=2, reserveAfter="0s")
    world.submit("long", limit=3600)
    world.settle().submit("big", 2)
    world.submit("too-long", limit=4000)
    world.submit("short", limit=3000)
    assert world.settle().sizes().keys() == {"long", "short"}


def test_the_reserved_start_counts_an_eviction_that_will_be_allowed():
    world = World(2, minRuntime="10m")
    world.queue("guest", minRuntime="10m")
    world.submit("borrower", queue="guest")
    world.settle().submit("owner", 2)
    world.settle().submit("too-long", limit=900, queue="guest")
    world.submit("short", limit=300, queue="guest")
    assert world.settle().sizes().keys() == {"borrower", "short"}
    assert world.wait(600).sizes() == {"owner": 2}


def test_a_backfilled_job_shrinks_spare_workers_only_if_their_drain_fits_too():
    world = World(3, reserveAfter="0s", growDelay="0s")
    world.submit("long", 1, up_to=3, limit=3600)
    world.settle().submit("big", 3)
    world.submit("tight", limit=3700)
    world.submit("short", limit=600)
    assert world.settle().sizes() == {"long": 2, "short": 1}
    assert world.started["short"].backfill


@pytest.mark.parametrize("waits", [True, False])
def test_raising_a_backfilled_jobs_limit_does_not_delay_the_gang(waits):
    world = blocked()
    world.submit("short", limit=60)
    world.settle().set_limit("short", 10**5)
    if not waits:
        world.delete("big")
    world.wait(100).restart()
    assert world.wait(3540).sizes() == ({"big": 2} if waits else {"short": 1})
    assert [each.cause for each in world.events if each.reason == "Requeued"] == [Cause.WAITING_GANG] * waits


def random_world(seed):
    """Jobs fill the cluster, `big` is first in line, and more jobs follow. All run to their limits."""
    pick, nodes = (rng := random.Random(seed)).choice, rng.randint(3, 8)
    world = World()
    world.pool("default", topology=["rack"])
    for index in range(nodes):
        world.node(f"n{index}", labels={"rack": f"r{index // 3}"})
    world.queue(
        "research", nodes, limit=pick([None, nodes - 1]), reserveAfter="0s", minRuntime=pick(["10m", "9999h"])
    )
    world.queue("guest", reserveAfter=pick(["0s", "1h"]), minRuntime=pick(["20m", "9999h"]))

    def submit(name, longest):
        workers, queue = pick([1, 1, 2, 3]), pick(["research", "guest"])
        up_to, limit = pick([None, None, workers + 2]), rng.randint(30, longest)
        world.submit(name, workers, up_to, gpus=pick([1, 2, 4, 8]), limit=limit, queue=queue)

    for index in range(2 * nodes):
        submit(f"early{index}", 6000)
        if f"early{index}" not in world.settle().sizes():
            world.delete(f"early{index}")
    rules = [
        {},
        {},
        {"annotations": {keys.REQUIRED_TOPOLOGY: "rack"}},
        {"worker": apart(keys.HOSTNAME, {keys.JOB_NAME: "big"})},
    ]
    rule = pick(rules)
    world.submit(
        "big", 2 if "annotations" in rule else rng.randint(2, nodes - 1), gpus=pick([4, 8, 8]), **rule
    )
    for index in range(30):
        world.wait(rng.randint(0, 200))
        submit(f"late{index}", pick([200, 1000, 6000]))
        if not rng.randrange(10):
            world.restart()
    return world.wait(7000)


def test_backfill_never_delays_the_reserved_start():
    backfilled = 0
    for seed in range(int(os.environ.get("TIDEGATE_SEEDS", 15))):
        world = random_world(seed)
        promises = [each.backfill for each in world.started.values() if each.backfill]
        promised = [each.until for each in promises if each.ahead_of.name == "big"]
        assert world.started["big"].admitted_at <= min(promised, default=world.now), seed
        assert promised == sorted(promised, reverse=True), seed
        assert not any(each.cause is Cause.WAITING_GANG for each in world.events if each.reason == "Requeued")
        backfilled += len(promised)
    assert backfilled > 40


@pytest.mark.parametrize("seed", range(6))
def test_the_gang_starts_as_early_as_without_backfill_but_for_a_drain(seed, monkeypatch):
    world = random_world(seed)
    monkeypatch.setattr(plan, "backfill", lambda _: None)
    without = random_world(seed)
    assert not any(each.backfill for each in without.started.values())
    assert world.started["big"].admitted_at <= without.started["big"].admitted_at + 300 + STOP
    assert world.jobs["big"].state is State.ADMITTED


def test_the_galloping_search_agrees_with_a_scan():
    for size in range(24):
        for answer in range(size + 1):
            assert {_first(answer.__le__, size, guess) for guess in range(max(1, size))} == {answer}


def test_a_backfilled_job_leaves_the_gang_its_resource_quota():
    world = blocked()
    world.apply(resource_quota("gpus", {f"requests.{keys.GPU}": "28"}))
    world.submit("too-large", limit=60)
    world.submit("short", gpus=4, limit=60)
    assert world.settle().sizes().keys() == {"long", "short"}


def test_a_backfilled_job_whose_operator_is_late_with_its_deadline_is_requeued():
    world = blocked()
    world.submit("short", run_policy={"activeDeadlineSeconds": 60})
    assert world.settle().started["short"].backfill and world.wait(3640).sizes() == {"big": 2}


def test_a_start_that_is_ages_away_is_no_reserved_start():
    world = World(2, reserveAfter="0s")
    world.submit("long", run_policy={"activeDeadlineSeconds": 10**12})
    world.settle().submit("big", 2)
    world.submit("short", limit=60)
    assert world.settle().sizes() == {"long": 1} and world.estimates()["big"].starts_by is None


def test_a_gang_that_could_not_end_before_a_window_has_its_reserved_start_after_it():
    world = World(2, reserveAfter="0s")
    start = world.maintenance(2000, 600)
    world.submit("long", limit=1500)
    world.settle().submit("big", 2, limit=1000)
    world.submit("fits", limit=1800)
    assert world.settle().started["fits"].backfill.until == start + 600
    assert world.wait(2700).started["big"].admitted_at == start + 600
