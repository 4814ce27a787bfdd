"""One job's or queue's trouble stops no other: changes under a write in flight, and outright bugs."""

from dataclasses import replace

import pytest

from admission.model.quantities import ONE
from admission.planner import plan as planning
from admission.planner.actions.allocator import Allocator
from admission.planner.actions.queue_iterator import QueueIterator
from admission.planner.faults import PlanningFault
from admission.planner.plan import plan
from tests.support.invariants import check_cache
from tests.support.world import World, job_key

CHANGES = {
    "job deleted": lambda world: world.delete("high"),
    "job paused": lambda world: world.pause("high"),
    "job moved": lambda world: world.put_job(world.jobs["high"], queue="elsewhere"),
    "job enlarged": lambda world: world.set_replicas("high", 3),
    "queue deleted": lambda world: world.delete_queue("research"),
    "queue held": lambda world: world.queue("research", 2, pool="gpus", stopPolicy="Hold"),
    "pool deleted": lambda world: world.view.put_pool("gpus", None),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_nobody_is_evicted_for_a_job_that_changed_while_its_reason_was_being_written(change):
    world = World(2, pool="gpus", minRuntime="60s")
    world.pool("gpus")
    world.submit("low", 2, priority=0)
    world.settle().submit("high", 2, priority=5)
    world.settle().view.begin_write(job_key("high"))
    change(world)
    assert world.wait(61).told("Preempted") == []


def test_a_job_keeps_its_place_while_its_reason_is_being_written():
    world = World(1)
    world.submit("running"), world.submit("first"), world.submit("second")
    world.settle().view.begin_write(job_key("first"))
    world.put_job(world.jobs["first"], status=replace(world.jobs["first"].status, message="new"))
    world.delete("running")
    world.settle().view.end_write(job_key("first"))
    assert world.settle().sizes() == {"first": 1}


def settle_despite_faults(world):
    subjects = []
    while True:
        try:
            world.settle()
            return subjects
        except PlanningFault as fault:
            subjects.append(fault.subject)
            assert len(subjects) < 5
            world.view.recover(fault.subject, world.now)


def break_after(monkeypatch, owner, name, when):
    """The function does its work, and so changes the state, and then raises."""
    real = getattr(owner, name)

    def broken(*args):
        result = real(*args)
        if when(*args):
            raise ZeroDivisionError
        return result

    broken.__name__ = name
    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize(
    ("owner", "name", "when", "subject", "running"),
    [
        (Allocator, "allocate", lambda _, gang, __: gang.job.name == "odd", job_key("odd"), {"old", "plain"}),
        (planning, "ungate", lambda _, gang: gang.job.name == "odd", job_key("odd"), {"old", "plain"}),
        (QueueIterator, "_next", lambda it: it.queue == "b", "queue b", {"old", "plain"}),
        (planning, "share", lambda _: True, "step share", {"old", "odd", "plain"}),
    ],
    ids=["placing a job", "ungating its pods", "going through a queue", "sharing"],
)
def test_a_bug_sets_its_subject_aside_for_a_while(monkeypatch, owner, name, when, subject, running):
    world = World(3)
    world.queue("b", 1)
    world.submit("old")
    old = dict(world.settle().pods)
    world.submit("odd", queue="b"), world.submit("plain")
    break_after(monkeypatch, owner, name, when)
    assert settle_despite_faults(world) == [subject]
    assert world.sizes().keys() == running and old.items() <= world.pods.items()
    check_cache(world)

    monkeypatch.undo()
    assert len(world.wait(61).sizes()) == 3
    before = world.usage()
    world.restart()
    assert (plan(world.view, world.now).changes, world.usage()) == ([], before)


@pytest.mark.parametrize("field", ["pod_sets", "procs_per_worker", "replicas"])
def test_the_pods_of_a_job_that_cannot_even_be_read_still_take_their_nodes_and_quota(field):
    world = World(2)
    world.submit("odd")
    job = world.settle().jobs["odd"]
    world.view.put_job(job.key, replace(job, **{field: (job.workers, None) if field == "pod_sets" else None}))
    world.submit("first"), world.submit("second")
    assert settle_despite_faults(world) == [job_key("odd")]
    assert (world.workers("odd"), world.workers("first"), world.workers("second")) == (["n0"], ["n1"], [])
    assert world.usage() == {("research", "default"): 16 * ONE}
    world.put_job(job)
    assert (world.wait(61).workers("odd"), world.told("Requeued")) == (["n0"], [])
