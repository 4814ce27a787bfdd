"""What must always hold, over seeded random clusters, jobs, events, late and failed writes, and restarts."""

import os
from collections import Counter
from functools import partial

import pytest

from admission.model import keys
from admission.model.reasons import State
from admission.planner import cycle, queries
from admission.planner.actions import turns
from admission.planner.plan import plan
from tests.support.storm import QUEUES, CloudStorm, Storm, TreeStorm

SEEDS = range(int(os.environ.get("TIDEGATE_SEEDS", 20)))
STORMS = pytest.mark.parametrize("make", [Storm, TreeStorm])
ALL_STORMS = pytest.mark.parametrize("make", [Storm, TreeStorm, CloudStorm])


def without_fair_share(make):
    """With it, time alone changes whose turn it is."""
    return partial(make, fair=False) if make is TreeStorm else make


def calm_after(storm, hours):
    """Its world, healed and with a backlog, once that time has passed. It has no Events yet."""
    storm.rage(60)
    storm.heal()
    for _ in range(10):
        storm.submit()
    world = storm.world.wait(hours * 3600)
    world.events.clear()
    return world


def usage(world):
    """A deleted queue's too."""
    return {(each.queue, each.pool): each.in_use for each in world.view._cluster.quotas if each.in_use}


@pytest.mark.parametrize("seed", SEEDS)
@ALL_STORMS
def test_after_any_storm_it_comes_to_rest_and_a_restart_changes_nothing(seed, make):
    world = without_fair_share(make)(seed).rage().wait(7200)
    before, pods = usage(world), dict(world.pods)
    by_pods = Counter()
    for pod in world.pods.values():
        if pod.job and pod.bound and not pod.finished:
            by_pods[pod.charged_to] += pod.info.shape.amount(keys.GPU)
    assert before == +by_pods

    world.view.touch(queries.all_keys(world.view))
    assert plan(world.view, world.now).changes == []
    world.restart()
    assert plan(world.view, world.now).changes == []
    assert (usage(world), world.pods) == (before, pods)


@pytest.mark.parametrize("seed", SEEDS[::3])
@STORMS
def test_parking_every_queue_and_ending_passes_early_leaves_nothing_undone(seed, make, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(turns, "FEW_QUEUES", 0)
        patched.setattr(turns, "EFFORT_PER_PASS", 1)
        patched.setattr(turns, "LEAST_PROGRESS", 1)
        world = without_fair_share(make)(seed).rage().wait(7200)
    world.restart()
    assert plan(world.view, world.now).changes == []


@pytest.mark.parametrize("seed", SEEDS[::2])
@ALL_STORMS
def test_passes_that_are_all_too_long_come_to_rest_and_leave_nothing_undone(seed, make, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(cycle, "EFFORT_PER_PASS", 2)
        world = without_fair_share(make)(seed).rage().wait(7200)
    world.restart()
    assert plan(world.view, world.now).changes == []


@pytest.mark.parametrize("seed", SEEDS)
@ALL_STORMS
def test_evictions_and_resizes_never_loop(seed, make):
    world = calm_after(without_fair_share(make)(seed), hours=6)
    assert world.wait(48 * 3600).events == []


@pytest.mark.parametrize("seed", SEEDS)
@STORMS
def test_a_gang_inside_its_guarantee_starts_although_others_keep_coming(seed, make):
    storm = make(seed)
    world = storm.rage(40)
    storm.heal()
    nodes, queue, pool = max((n, q, pool) for q in QUEUES for pool, n in storm.guarantees[q].items())
    if not nodes:
        nodes = storm.guarantees[queue][pool] = 1
        storm.put_queue(queue)
        storm.heal()
    world.submit("patient", nodes, priority=2, queue=queue)
    for _ in range(150):
        storm.submit()
        world.wait(120)
        if world.jobs["patient"].status.starts:
            return
        for job in list(world.jobs.values()):
            if job.state is State.ADMITTED and world.now > job.status.grant.admitted_at + 300:
                world.finish(job.name)
    raise AssertionError(world.why("patient"))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_fair_share_alone_evicts_nobody_and_resizes_seldom(seed):
    world = calm_after(TreeStorm(seed), hours=3)
    world.wait(3600)
    assert world.told("Preempted") == []
    assert max(Counter(world.told("Shrunk")).values(), default=0) <= 20  # Half-lives go down to 10 minutes.


@pytest.mark.parametrize("seed", SEEDS)
def test_no_node_is_asked_for_beyond_max_nodes_or_kept_once_the_jobs_have_gone(seed):
    storm = CloudStorm(seed)
    world = storm.rage()
    for _ in range(10):
        storm.submit()
        asked = Counter()
        for pool, nodes in world.wait(100).requested().values():
            asked[pool] += nodes
        for group in storm.groups:
            assert len(group.ordered_at) + asked[group.pool] <= world.pools[group.pool].autoscaling.max_nodes
    storm.heal()
    for name in list(world.jobs):
        world.delete(name)
    assert world.wait(900).requested() == {} and not any(group.ordered_at for group in storm.groups)
