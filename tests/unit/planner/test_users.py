"""Limits for each user, and fair share over time."""

import pytest

from admission.planner import queries
from tests.support.world import World

FAIR = {"fairShare": {"halfLife": "24h"}}


def per_user(nodes, size=8, **spec):
    return World(
        size, quotas=[{"pool": "default", "guaranteed": {"nodes": size}, "perUser": {"nodes": nodes}}], **spec
    )


def sweep(world, user, jobs, **options):
    for number in range(jobs):
        world.submit(f"{user}{number}", user=user, **options)
    return world


def test_a_user_at_the_limit_holds_up_nobody_else_however_long_that_lasts():
    world = sweep(per_user(2, reserveAfter="0s"), "ann", 5).wait(7200)
    assert sorted(sweep(world, "bo", 1).settle().sizes()) == ["ann0", "ann1", "bo0"]
    assert world.why("ann2") == (
        "UserLimit",
        "needs 8 nvidia.com/gpu; user ann in queue research uses 16 of the perUser limit of 16 "
        "in pool default",
    )
    world.finish("ann0")
    assert "ann2" in world.settle().sizes()


def test_a_gang_above_the_limit_never_fits():
    world = per_user(2)
    world.submit("large", 3, user="ann")
    assert world.settle().why("large").reason == "NeverFits"


def test_a_users_small_jobs_do_not_starve_their_large_one():
    world = sweep(per_user(2, reserveAfter="10m"), "ann", 2, limit=10_000).settle()
    world.submit("large", 2, user="ann"), world.wait(601).submit("small", user="ann", limit=10)
    world.finish("ann0")
    assert (
        sorted(world.settle().sizes()) == ["ann1"] and "kept for default/large" in world.why("small").message
    )
    world.finish("ann1")
    assert world.settle().sizes() == {"large": 2}


def test_spare_workers_count_and_give_way_to_the_same_users_next_job():
    world = per_user(4)
    world.submit("elastic", 1, up_to=8, user="ann"), world.submit("others", 1, up_to=2, user="bo")
    assert world.wait(600).sizes() == {"elastic": 4, "others": 2}
    world.submit("next", 2, user="ann")
    assert world.wait(600).sizes() == {"elastic": 2, "others": 2, "next": 2}
    world.queue("research", quotas=[{"pool": "default", "perUser": {"nodes": 1}}])
    assert world.settle().sizes() == {"elastic": 1, "others": 1, "next": 2}


def test_a_parents_limits_count_a_user_across_its_children():
    world = World(8)
    world.queue("research", 8, maxJobsPerUser=2)
    for number, team in enumerate("abab"):
        world.queue(team, parent="research")
        world.submit(f"j{number}", user="ann", queue=team)
    assert sorted(world.settle().sizes()) == ["j0", "j1"]
    assert world.why("j2") == (
        "UserLimit",
        "user ann has 2 jobs admitted in queue research, which is its maxJobsPerUser",
    )
    world.restart(), world.finish("j1")
    assert len(world.settle().sizes()) == 2


def test_backfill_and_jobs_without_gpus_keep_to_max_jobs_per_user():
    world = World(4, maxJobsPerUser=1, reserveAfter="0s")
    world.submit("running", 2, limit=1000, user="bo"), world.submit("large", 4, limit=1000, user="cy")
    sweep(world, "ann", 2, limit=10).submit("cpu", gpus=0, user="bo")
    assert sorted(world.settle().sizes()) == ["ann0", "running"]


def test_jobs_whose_user_was_not_recorded_are_not_limited():
    world = per_user(1, maxJobsPerUser=1)
    world.submit("one", 2), world.submit("two", 2)
    assert len(world.settle().sizes()) == 2


@pytest.mark.parametrize("world", [lambda: per_user(1), lambda: World(8, maxJobsPerUser=1)])
def test_estimates_keep_to_a_users_limits(world):
    world = sweep(world(), "ann", 3, limit=1000).settle()
    waits = [world.estimates()[name].starts_by - world.now for name in ("ann1", "ann2")]
    assert waits == pytest.approx([1032, 2064], abs=2)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("waited", [0, 7200])
def test_a_newcomers_job_does_not_wait_behind_a_sweep(workers, waited):
    world = sweep(World(4, **FAIR), "ann", 50).wait(waited)
    world.submit("new", workers, user="bo")
    for number in range(workers):
        world.finish(f"ann{number}")
        world.settle()
    assert world.sizes()["new"] == workers and world.told("Preempted") == []


def test_without_fair_share_it_is_last():
    world = sweep(World(4), "ann", 6).settle()
    world.submit("new", user="bo"), world.finish("ann0")
    assert "new" not in world.settle().sizes()


def test_users_who_arrive_together_take_turns_and_priority_still_comes_first():
    world = sweep(sweep(World(5, **FAIR), "ann", 9), "bo", 9)
    world.submit("urgent", priority=1, user="ann")
    assert sorted(world.settle().sizes()) == ["ann0", "ann1", "bo0", "bo1", "urgent"]


@pytest.mark.parametrize(("idle", "first"), [(0, "bo0"), (200 * 24, "ann0")])
@pytest.mark.parametrize("restart", [False, True])
def test_past_use_counts_until_it_has_faded_and_outlives_a_restart(idle, first, restart):
    world = World(1, **FAIR)
    world.submit("earlier", user="ann"), world.wait(3600).finish("earlier")
    world.wait(3600 * idle)
    if restart:
        world.restart()
    assert list(sweep(sweep(world, "ann", 1), "bo", 1).settle().sizes()) == [first]


def test_what_is_stored_stands_still_while_nothing_changes():
    world = sweep(World(2, **FAIR), "ann", 1).settle()
    stored = queries.queues(world.view)["research"].recent_use
    world.now += 86400
    assert queries.queues(world.settle().view)["research"].recent_use == stored
    assert stored["research", "default", "ann"].mean_at(world.now, 86400) == pytest.approx(4000, rel=1e-3)


def siblings(nodes=8, **guaranteed):
    world = World(nodes, guaranteed=nodes, **FAIR)
    for name, weight in (("a", 1), ("b", 3)):
        world.queue(name, guaranteed.get(name, 0), parent="research", weight=weight)
    return world


def test_a_guarantee_comes_before_fair_share():
    world = siblings(4, a=2)
    world.submit("earlier", 4, queue="a"), world.wait(86400).finish("earlier")
    sweep(sweep(world, "b", 4, queue="b"), "a", 4, queue="a")
    assert sorted(world.settle().sizes()) == ["a0", "a1", "b0", "b1"]


@pytest.mark.parametrize(("among", "share"), [("queues", 1 / 4), ("users", 1 / 2)])
def test_spare_workers_make_up_for_the_past_and_then_settle_at_the_weights(among, share):
    world = siblings(16) if among == "queues" else World(16, **FAIR)
    whose = [{"queue": name} if among == "queues" else {"user": name} for name in "ab"]
    world.submit("a", 1, up_to=16, **whose[0])
    world.wait(86400).submit("b", 1, up_to=16, **whose[1])
    assert world.wait(600).sizes() == {"a": 1, "b": 15}
    world.wait(5 * 86400)
    sizes = [world.wait(3600).sizes()["a"] for _ in range(7 * 24)]
    assert sum(sizes) / len(sizes) / 16 == pytest.approx(share, rel=0.05)
    assert len(world.told("Shrunk")) < 40


def test_a_waiting_gang_takes_spare_workers_from_the_user_who_has_had_most():
    world = World(6, **FAIR)
    world.submit("heavy", 1, up_to=2, user="ann"), world.wait(86400).submit("light", 1, up_to=4, user="bo")
    world.wait(600).submit("gang", user="cy")
    assert world.settle().sizes() == {"heavy": 1, "light": 4, "gang": 1}


def test_nor_do_a_users_small_jobs_in_another_team_starve_it_at_the_departments_limit():
    world = World(8, quotas=[{"pool": "default", "perUser": {"nodes": 2}}])
    world.queue("a", 4, parent="research", reserveAfter="1m"), world.queue("b", 4, parent="research")
    sweep(world, "ann", 2, queue="b").settle().submit("large", 2, queue="a", user="ann")
    world.wait(120).submit("small", queue="b", user="ann"), world.submit("bo", queue="b", user="bo")
    world.finish("ann0")
    assert set(world.wait(120).sizes()) == {"ann1", "bo"}
    assert "kept for default/large" in world.why("small").message
    world.finish("ann1")
    assert set(world.settle().sizes()) == {"large", "bo"}


@pytest.mark.parametrize(
    ("workers", "limit"),
    [(99, {}), (1, {"maxJobsPerUser": 1}), (5, {"quotas": [{"pool": "default", "perUser": {"nodes": 8}}]})],
)
def test_no_nodes_are_held_against_a_heavy_user_who_could_not_take_them(workers, limit):
    world = World(8, reserveAfter="24h", **FAIR, **limit)
    world.submit("running", 4, user="ann")
    world.wait(600).submit("stuck", workers, user="ann"), world.submit("large", 8, user="bo")
    world.settle().submit("small", user="cy")
    assert world.wait(60).sizes() == {"running": 4, "small": 1}
