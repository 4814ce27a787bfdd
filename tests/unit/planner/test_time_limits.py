"""A job runs for its time limit, summed over its starts, and its GPU time is counted."""

import pytest

from admission.model import keys
from admission.model.reasons import Reason, State
from admission.model.time_used import gpu_seconds
from tests.support.world import World


def state(world, name="train"):
    return world.jobs[name].state, world.jobs[name].status.reason


AT_LIMIT, RUNNING = (State.PAUSED, Reason.TIME_LIMIT), (State.ADMITTED, Reason.RUNNING)


def test_the_limit_is_summed_over_an_eviction_and_kept_across_a_restart():
    world = World(1, minRuntime="0s")
    world.submit("train", limit=1000)
    world.wait(400).submit("urgent", priority=1)
    world.wait(5000).finish("urgent")
    world.wait(100).restart()
    assert state(world.wait(499)) == RUNNING
    assert state(world.wait(1)) == AT_LIMIT
    status = world.jobs["train"].status
    assert (status.run_seconds, status.gpu_seconds, world.pods_of("train")) == (1000, 8000, [])
    assert status.message.endswith(
        f"limit of 16m40s; to go on, set the annotation {keys.TIME_LIMIT} above 16m40s"
    )
    assert world.told("TimeLimit") == ["train"] and not world.usage()


def test_a_limit_is_raised_while_the_job_runs_or_once_it_is_paused():
    world = World(1)
    world.submit("train", limit=100)
    pods = dict(world.wait(90).pods)
    world.set_limit("train", 200)
    assert world.wait(100).pods == pods and world.jobs["train"].status.grant.time_limit == 200
    assert state(world.wait(1000)) == AT_LIMIT
    world.set_limit("train", 150)
    assert state(world.wait(10)) == AT_LIMIT
    world.set_limit("train", 260)
    assert (state(world.wait(59)), state(world.wait(2))) == (RUNNING, AT_LIMIT)


@pytest.mark.parametrize(
    ("queue", "job", "expected"),
    [
        ({"defaultTimeLimit": "1m"}, {}, 60),
        ({"maxTimeLimit": "5m"}, {}, 300),
        ({"defaultTimeLimit": "1m", "maxTimeLimit": "5m"}, {"limit": 200}, 200),
        ({"maxTimeLimit": "5m"}, {"limit": 900}, 300),
        ({"defaultTimeLimit": "1m"}, {"run_policy": {"activeDeadlineSeconds": 90}}, None),
        ({"maxTimeLimit": "1m"}, {"run_policy": {"activeDeadlineSeconds": 90}}, 60),
        ({}, {}, None),
    ],
)
def test_which_limit_is_enforced(queue, job, expected):
    world = World(1, **queue)
    world.submit("train", **job)
    world.wait(10**6)
    assert (state(world), world.jobs["train"].status.run_seconds) == (
        (AT_LIMIT, expected) if expected else (RUNNING, 0)
    )


def test_a_queues_new_limit_spares_a_start_that_is_under_way_and_a_higher_one_resumes_a_job():
    world = World(2)
    world.submit("old")
    world.wait(5000).queue("research", 2, defaultTimeLimit="1m", maxTimeLimit="1m")
    world.submit("train")
    assert (state(world.wait(100), "old"), state(world)) == (RUNNING, AT_LIMIT)
    assert "have the maxTimeLimit of queue research raised" in world.jobs["train"].status.message
    world.queue("research", 2, defaultTimeLimit="1h")
    assert state(world.settle()) == RUNNING


def test_a_start_that_fails_uses_none_of_the_limit():
    world = World(1, startTimeout="5m")
    world.hanging = {"n0"}
    world.submit("train", limit=400)
    status = world.wait(301).jobs["train"].status
    assert (status.failed_starts, status.run_seconds, status.gpu_seconds) == (1, 0, 2400)


def test_a_waiting_job_whose_limit_is_lowered_below_its_use_is_paused_and_takes_no_nodes():
    world = World(1, minRuntime="0s")
    world.submit("train", limit=1000)
    world.wait(400).submit("urgent", priority=1)
    world.settle().set_limit("train", 300)
    world.finish("urgent")
    assert state(world.settle()) == AT_LIMIT and world.jobs["train"].status.starts == 1


def test_gpu_time_follows_each_resize_and_costs_no_write_of_its_own():
    world = World(4, growDelay="0s")
    world.submit("train", 1, up_to=4)
    version = world.settle().jobs["train"].version
    assert world.wait(99.5).jobs["train"].version == version
    world.submit("other", 3)
    job = world.wait(50).jobs["train"]
    assert gpu_seconds(job, job.status, world.now) == 100 * 32 + 50 * 8
    world.finish("train")
    status = world.settle().jobs["train"].status
    assert (status.run_seconds, status.gpu_seconds) == (150, 3600)


def test_a_start_that_has_run_counts_however_it_ends():
    world = World(1)
    world.submit("train", limit=1000)
    world.wait(900).scheduling = False
    world.put_pod(world.pods["train-launcher"], phase="Failed", ready=False)
    status = world.wait(20).jobs["train"].status
    assert status.requeues and status.run_seconds > 900
