"""Under LeastServed, jobs that have had least GPU time go first and get more, and restartable ones yield."""

import random
from dataclasses import replace

import pytest

from admission.model.progress import NO_PROGRESS, Report
from admission.model.reasons import Reason
from admission.planner.quota.evictable import EvictableGangs
from admission.planner.quota.least_served import Claimant, level_fill, level_of_minimum, need_of, rank_all
from tests.support.world import World


def least_served(nodes, **queue):
    return World(nodes, order="LeastServed", **queue)


def test_a_long_served_restartable_job_yields_after_its_min_runtime_and_then_comes_back():
    world = least_served(1)
    world.submit("long", restartable=True)
    world.wait(100).submit("new")
    assert world.wait(495).sizes() == {"long": 1}
    assert world.wait(10).sizes() == {"new": 1}
    assert (
        world.jobs["long"].status.last_requeue.message == "default/new has had 0s of GPU time against 1h20m"
    )
    world.finish("new")
    assert world.settle().sizes() == {"long": 1}


@pytest.mark.parametrize(
    ("queue", "long", "new"),
    [
        ({"order": "LeastServed"}, {}, {}),
        ({"order": "Age"}, {"restartable": True}, {}),
        ({"order": "LeastServed", "preemption": "Never"}, {"restartable": True}, {}),
        ({"order": "LeastServed"}, {"restartable": True, "priority": 1}, {}),
        ({"order": "LeastServed"}, {"restartable": True, "queue": "other"}, {"queue": "guest"}),
    ],
)
def test_no_other_job_is_stopped(queue, long, new):
    world = World(1, **queue)
    world.queue("other", order="LeastServed")
    world.queue("guest", order="LeastServed")
    world.submit("long", **long)
    world.wait(10**4).submit("new", **new)
    assert world.wait(10**5).sizes() == {"long": 1} and not world.told("Preempted")


def test_yielding_does_not_win_a_job_the_right_to_evict_a_borrower():
    world = least_served(3, guaranteed=2)
    world.queue("guest")
    world.submit("long", restartable=True)
    world.submit("borrower", 2, queue="guest")
    world.wait(10**4).submit("new", 2)
    assert not world.wait(1000).told("Preempted")


def test_waiting_jobs_go_by_their_gpu_time_until_one_has_waited_for_reserve_after():
    world = least_served(1)
    world.submit("long", restartable=True)
    world.wait(10**4)
    for index in range(100):
        world.submit(f"new{index}")
        if "long" in world.wait(1).sizes():
            break
        world.wait(98.5).submit(f"spare{index}", limit=1)
        world.finish(*world.sizes())
    assert 3600 <= world.jobs["long"].status.grant.admitted_at - world.jobs["long"].status.queued_at <= 3800


def test_two_equal_jobs_take_ever_longer_turns():
    world = least_served(1, reserveAfter="9999h")
    world.submit("a", restartable=True)
    world.submit("b", restartable=True)
    assert 4 <= len(world.wait(48 * 3600).told("Preempted")) <= 9


def test_a_new_elastic_job_starts_with_more_than_an_old_one_and_they_even_out():
    world = least_served(8)
    world.submit("old", 1, up_to=8)
    world.wait(3600).submit("new", 1, up_to=8)
    assert world.settle().sizes() == {"old": 1, "new": 7}
    sizes = world.wait(48 * 3600).sizes()
    assert sum(sizes.values()) == 8 and sizes["old"] >= 3 and len(world.told("Shrunk")) <= 4


def test_a_restartable_job_yields_to_growth_and_does_not_take_the_nodes_straight_back():
    world = least_served(4)
    world.submit("long", 3, restartable=True)
    world.wait(10**5).submit("new", 1, up_to=4)
    assert world.wait(300).sizes() == {"new": 4} and world.told("Preempted") == ["long"]
    assert world.why("long").reason is Reason.INSUFFICIENT_NODES
    assert world.wait(3400).sizes() == {"long": 3, "new": 1}


def test_a_job_near_its_end_is_not_evicted_for_its_age_and_one_that_lies_gains_little():
    world = least_served(1)
    world.submit("long", restartable=True)
    world.wait(610).report("long", 0.95)
    world.submit("new")
    assert world.wait(100).sizes() == {"long": 1} and world.jobs["long"].status.progress.done == 0.95
    assert world.wait(300).sizes() == {"new": 1}


def test_a_job_that_growth_does_not_speed_up_shrinks_back_and_stays_there():
    world = least_served(2)
    world.submit("train", 1, up_to=8)
    world.wait(100).report("train", 0.1, 0.001, 2)
    for index in range(2, 8):
        world.node(f"n{index}")
    world.wait(100).report("train", 0.2, 0.00101, 8)
    assert world.sizes() == {"train": 8}
    world.settle().restart()
    assert world.wait(10**4).sizes() == {"train": 2}


def test_reports_are_not_heard_in_other_queues():
    world = World(1)
    world.submit("train")
    world.settle().report("train", 0.5)
    assert world.settle().jobs["train"].status.progress is None


@pytest.mark.parametrize(
    ("rates", "useful"),
    [
        ({}, 16),
        ({4: 1}, 16),
        ({4: 1, 8: 1.9}, 16),
        ({4: 1, 5: 0.9}, 16),
        ({4: 1, 8: 1.02}, 4),
        ({14: 1, 16: 1}, 14),
    ],
)
def test_which_size_is_enough(rates, useful):
    progress = NO_PROGRESS
    for size, rate in rates.items():
        progress = progress.after(Report(0.5, rate, size), 1)
    assert progress.useful_processes(16) == useful


def test_level_fill_uses_all_that_it_can_and_leaves_the_unbounded_at_one_level():
    rng = random.Random(0)
    for _ in range(300):
        leasts = [rng.randint(1, 8) for _ in range(rng.randint(1, 6))]
        claimants = {
            n: Claimant(each, each + rng.randint(0, 20), rng.uniform(1e-5, 1e-2))
            for n, each in enumerate(leasts)
        }
        filled = level_fill(amount := rng.randint(0, 60), claimants)
        assert sum(filled.values()) == pytest.approx(
            min(amount, sum(c.most - c.least for c in claimants.values())), abs=1e-6
        )
        levels = [
            (c.least + filled[n]) / c.claim
            for n, c in claimants.items()
            if 1e-6 < filled[n] < c.most - c.least - 1e-6
        ]
        assert levels == pytest.approx(levels[:1] * len(levels))


def test_starved_jobs_take_turns_of_half_a_minute_at_least():
    world = least_served(1, minRuntime="0s", reserveAfter="1s")
    world.submit("a", restartable=True)
    world.submit("b", restartable=True)
    assert len(world.wait(600).told("Preempted")) <= 20


@pytest.mark.parametrize("seed", range(12))
def test_rounding_never_makes_the_planner_ask_for_a_pass_at_a_moment_that_has_come(seed):
    rng = random.Random(seed)
    world = least_served(
        2, minRuntime=f"{rng.randrange(31, 600)}s", reserveAfter=f"{rng.randrange(600, 999)}s"
    )
    world.now = round(2**15 - 600 * rng.random(), 6)  # Sums with it lose a bit.
    world.submit("rigid", restartable=True)
    world.submit("elastic", 1, 2)
    world.settle().submit("waits", 2)
    assert world.wait(1100).wake_at > world.now


@pytest.mark.parametrize("seed", range(5))
def test_ranking_all_gangs_at_once_agrees_with_each_ones_need(seed):
    pick, world = random.Random(seed), least_served(8)
    for number in range(8):
        world.submit(f"j{number}", gpus=pick.choice([1, 2, 8]), restartable=True)
        world.wait(pick.uniform(1, 5000))
    cluster, rows = world.view._cluster, EvictableGangs()
    for gang in cluster.gangs.values():
        done = pick.choice([0, 0, 0.01, 0.5, 0.99])
        if pick.random() < 0.5:
            gang.job = replace(gang.job, done=done)
        elif done:
            gang.amend_status(progress=NO_PROGRESS.after(Report(done, None, 1), pick.uniform(1, 10**5)))
        rows.add(gang, cluster.charge(gang, "default"))

    policy = cluster.queues["research"]
    _, levels, needs = rank_all(rows.restartable.values(), policy, world.now)
    expected = [need_of(gang, policy, world.now) for gang in rows.gangs]
    assert needs.tolist() == expected and len(expected) == 8
    assert levels.tolist() == pytest.approx(list(map(level_of_minimum, rows.gangs.values(), expected)))
