"""A waiting job is told the real cause, and advice that would work."""

from dataclasses import replace

import pytest

from admission.model.reasons import Reason
from admission.model.surroundings import PriorityClass
from admission.planner import queries
from sandbox.claims import resource_quota
from tests.support.rules import ZONE, apart, near, workers_of
from tests.support.world import World, job_key, zoned
from tidegate.reports.explain import waiting
from tidegate.reports.snapshot import Snapshot


def explain(world, name):
    reason, message = world.why(name)
    job = world.jobs[name]
    world.put_job(job, status=replace(job.status, reason=reason, message=message))
    snapshot = Snapshot()
    snapshot.view, snapshot.now = world.settle().view, world.now
    return waiting.sections(snapshot, queries.report(world.view, job_key(name)))


def two_pools():
    world = World()
    world.node("big", labels={"size": "big"}), world.node("small", gpus=4, labels={"size": "small"})
    world.pool("big", {"size": "big"}), world.pool("small", {"size": "small"})
    world.queue("research", quotas=[{"pool": "big"}, {"pool": "small"}])
    return world


def test_pods_of_no_queue_are_among_the_holders():
    world = World(nodes=2)
    world.foreign("notebook", gpus=3, node="n1"), world.submit("first")
    world.settle().submit("second")
    assert explain(world.settle(), "second")["heldBy"] == [
        "default/first (queue research): 8 nvidia.com/gpu in pool default",
        "pod default/notebook (in no queue, on node n1): 3 nvidia.com/gpu in pool default",
    ]


@pytest.mark.parametrize(
    ("workers", "worker", "advice"),
    [
        (3, {"nodeSelector": {ZONE: "c"}}, "add a toleration for the taint to the pod template"),
        (3, {"nodeSelector": {ZONE: "b"}}, "widen its node selector or node affinity"),
        (4, apart(ZONE, workers_of("train")), "relax its pod affinity, anti-affinity or topology spread"),
    ],
)
def test_the_advice_is_what_would_let_the_job_fit(workers, worker, advice):
    world = zoned(a=2, b=1)
    for index in range(3):
        world.node(f"c{index}", labels={ZONE: "c"}, taints=[{"key": "reserved", "effect": "NoSchedule"}])
    world.submit("train", workers, gpus=4, worker=worker)
    reason, message = world.settle().why("train")
    assert (reason, message.rpartition("; ")[2]) == (Reason.NEVER_FITS, advice)


def test_the_message_speaks_of_each_pool():
    world = two_pools()
    world.foreign("notebook", node="big"), world.submit("train")
    reason, message = world.settle().why("train")
    assert reason is Reason.INSUFFICIENT_NODES
    assert "pool big has room for 0" in message and "pool small has room for 0" in message


def test_a_pool_that_no_waiting_job_can_use_is_not_idle_while_they_wait():
    world = two_pools()
    world.foreign("notebook", gpus=1, node="big"), world.submit("train")
    explain(world.settle(), "train")
    assert queries.awaited_pools(world.view, set(Reason)) == {"big"}


def test_a_victim_in_its_grace_period_is_not_sent_to_the_operator():
    world = World(nodes=1, minRuntime="0s")
    world.submit("low")
    world.settle().lingering.add("low")
    world.submit("urgent", priority=1)
    reason, message = world.wait(5).why("low")
    assert reason is Reason.STOPPING and "as they must by" in message
    assert explain(world, "low")["toStart"] == ["its old pods must go"]


def test_a_job_that_may_not_evict_is_not_told_that_borrowers_give_way():
    world = World(1, guaranteed=0, minRuntime="0s")
    world.queue("owner", 1), world.view.put_priority_class("polite", PriorityClass(5, preempts=False))
    world.submit("borrower")
    world.settle().submit("train", queue="owner", worker={"priorityClassName": "polite"})
    advice = explain(world.settle(), "train")["toStart"]
    assert "pool default: it lacks room for 1 worker" in advice and not any(
        "give way" in each for each in advice
    )


def test_a_resource_quota_is_freed_by_its_namespace_and_not_by_the_queue():
    world = World(2)
    world.apply(resource_quota("team", {"pods": 2}))
    world.foreign("notebook", node="n0"), world.submit("train")
    assert explain(world.settle(), "train")["toStart"][0].startswith(
        "other pods or claims of namespace default"
    )


def test_a_job_with_affinity_to_a_pod_that_is_not_there_is_told_to_start_it():
    world = zoned(a=1)
    world.submit("train", worker=near(ZONE, {"app": "cache"}))
    assert (
        world.settle()
        .why("train")
        .message.endswith("start the pods that its pod affinity selects, or relax that")
    )
    world.foreign("cache", gpus=0, node="a0", labels={"app": "cache"})
    assert world.settle().sizes() == {"train": 1}
