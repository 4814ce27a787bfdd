"""Queues with parents."""

import inspect
import sys
from functools import partial

import pytest

from admission.planner import queries
from tests.support.world import World


def departments(nodes=8, a=0, b=0, limit=None, **spec):
    """Teams a and b in nlp, and c in vision. Each department is guaranteed half of the nodes."""
    world, spec = World(), {"minRuntime": "0s"} | spec
    for index in range(nodes):
        world.node(f"n{index}")
    world.queue("nlp", nodes // 2, limit=limit)
    world.queue("vision", nodes // 2)
    for team, parent, guaranteed in (("a", "nlp", a), ("b", "nlp", b), ("c", "vision", 0)):
        world.queue(team, guaranteed, parent=parent, **spec)
    return world


def run(world, queue, jobs, **options):
    for _ in range(jobs):
        world.submit(
            f"{queue}{sum(job.queue == queue for job in world.jobs.values())}", queue=queue, **options
        )
    return world.settle()


def nodes_of(world):
    return {queue: used // 8000 for (queue, _), used in world.usage().items()}


def problems(world):
    return {
        name: [p.reason for p in each.problems]
        for name, each in queries.queues(world.view).items()
        if each.problems
    }


def test_a_departments_guarantee_is_reclaimed_before_a_team_evicts_its_own_job():
    world = run(run(departments(), "a", 2), "c", 6)
    world.submit("urgent", 2, priority=1, queue="a")
    assert nodes_of(world.settle()) == {"nlp": 4, "a": 4, "vision": 4, "c": 4}
    assert {name[0] for name in world.told("Preempted")} == {"c"}
    assert "reclaims the guarantee of queue nlp" in world.jobs[world.told("Preempted")[0]].status.message


def test_beyond_that_guarantee_a_team_evicts_no_stranger():
    world = run(run(departments(), "b", 3), "c", 5)
    world.submit("large", 2, queue="a")
    assert world.wait(60).told("Preempted") == []


def test_idle_capacity_goes_to_a_sibling_before_a_stranger_who_has_waited_longer():
    world = run(run(run(departments(a=4), "a", 4), "c", 6), "b", 2)
    world.finish("a0"), world.finish("a1")
    assert nodes_of(world.settle()) == {"nlp": 4, "a": 2, "b": 2, "vision": 4, "c": 4}


def test_so_do_spare_workers():
    world = departments(a=4)
    world.submit("stranger", 1, up_to=8, queue="c")
    world.queue("vision", 2)
    world.queue("nlp", 6)
    world.wait(600).submit("sibling", 1, up_to=8, queue="b")
    assert world.wait(600).sizes() == {"stranger": 2, "sibling": 6}


def test_a_team_reclaims_from_a_stranger_while_its_sibling_is_inside_the_departments_guarantee():
    world = run(run(departments(a=2), "b", 2), "c", 6)
    assert nodes_of(run(world, "a", 2)) == {"nlp": 4, "a": 2, "b": 2, "vision": 4, "c": 4}


def test_and_from_the_sibling_when_the_department_has_had_its_share():
    world = run(run(departments(10, a=2), "b", 5), "c", 5)
    assert nodes_of(run(world, "a", 2)) == {"nlp": 5, "a": 2, "b": 3, "vision": 5, "c": 5}


def test_a_team_inside_its_own_guarantee_is_safe_though_its_department_borrows():
    world = run(run(departments(a=2), "b", 6), "a", 2)
    assert nodes_of(run(world, "c", 4)) == {"nlp": 4, "a": 2, "b": 2, "vision": 4, "c": 4}


def test_a_limit_covers_all_descendants_and_the_reason_names_it():
    world = run(run(departments(limit=5), "a", 3), "b", 3)
    assert nodes_of(world)["nlp"] == 5
    assert world.why("b2") == (
        "InsufficientQuota",
        "needs 8 nvidia.com/gpu; queue nlp uses 40 of its limit of 40 in pool default",
    )


def test_at_that_limit_a_guarantee_is_reclaimed_from_a_sibling_though_nodes_are_free():
    world = run(run(departments(a=2, limit=4), "b", 4), "a", 2)
    assert nodes_of(world) == {"nlp": 4, "a": 2, "b": 2}


def test_siblings_spare_workers_share_the_limit_and_obey_a_lower_one():
    world = departments(limit=6)
    for team in "ab":
        world.submit(team, 1, up_to=8, queue=team)
    assert world.wait(600).sizes() == {"a": 3, "b": 3}
    world.queue("nlp", 4, limit=4)
    assert world.settle().sizes() == {"a": 2, "b": 2}


def test_a_starved_gang_gets_its_departments_limit_although_a_sibling_keeps_filling_it():
    world = run(departments(limit=4, reserveAfter="10m"), "b", 4)
    world.submit("large", 4, queue="a")
    world.wait(601)
    run(world, "b", 8)
    for name in ("b0", "b1", "b2", "b3"):
        world.finish(name)
        world.settle()
    assert world.sizes() == {"large": 4}


def test_weights_count_among_siblings_only():
    world = departments(12)
    world.queue("nlp", 0), world.queue("vision", 0, weight=2), world.queue("b", 0, parent="nlp", weight=3)
    for team in "abc":
        for number in range(12):
            world.submit(f"{team}{number}", queue=team)
    assert nodes_of(world.settle()) == {"nlp": 4, "a": 1, "b": 3, "vision": 8, "c": 8}


def test_a_parent_without_a_guarantee_has_its_childrens():
    world = departments(a=3)
    world.queue("nlp", quotas=[{"pool": "default"}])
    world = run(run(world, "c", 8), "b", 4)
    assert (nodes_of(world)["b"], problems(world)) == (3, {})


def test_a_tree_may_be_deeper_than_pythons_stack(request):
    request.addfinalizer(partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    world = World(2)
    world.queue("q0", 1, limit=1)
    for level in range(1, 150):
        world.queue(f"q{level}", 1, parent=f"q{level - 1}")
    world.submit("deep", 1, up_to=2, queue="q149")
    assert world.wait(120).sizes() == {"deep": 1}
    world.queue("q0", 1)
    assert world.wait(120).sizes() == {"deep": 2}
    world.submit("other")
    assert world.settle().sizes() == {"deep": 1, "other": 1}


def test_a_queue_with_children_takes_no_jobs_and_what_ran_there_runs_on():
    world = run(departments(), "a", 1)
    world.queue("a1", parent="a")
    world.submit("late", queue="a")
    assert world.wait(60).sizes() == {"a0": 1} and nodes_of(world) == {"nlp": 1, "a": 1}
    assert world.why("late") == (
        "QueueHasChildren",
        "queue a has children, and so takes no jobs; name one of them: a1",
    )


@pytest.mark.parametrize("guaranteed", [1, 8])
def test_a_new_child_evicts_no_job_of_its_parent(guaranteed):
    world = run(World(4, minRuntime="0s"), "research", 4)
    world.queue("intern", guaranteed, parent="research")
    world.submit("late", queue="intern")
    assert world.wait(600).told("Preempted") == []
    world.finish("research0")
    assert "late" in world.settle().sizes()


def test_a_starved_gang_names_the_one_that_is_ahead_of_it():
    world = World(4, reserveAfter="1m")
    world.queue("other", 0, reserveAfter="1m")
    world.submit("running", 2), world.settle(), world.submit("large", 4)
    world.wait(120).submit("small", queue="other")
    assert "kept for default/large" in world.wait(3600).why("small").message


@pytest.mark.parametrize(
    ("mistake", "reason", "fix"),
    [
        (lambda world: world.delete_queue("nlp"), "ParentNotFound", "create that QueuePolicy"),
        (lambda world: world.queue("nlp", 4, parent="a"), "ParentCycle", "a -> nlp -> a; remove spec.parent"),
        (lambda world: world.queue("a", parent="a"), "ParentCycle", "a -> a; remove spec.parent"),
        (lambda world: world.queue("nlp", kueue={"localQueue": "q"}), "ParentIsKueues", "give nlp quotas"),
    ],
)
def test_a_broken_tree_names_the_fix_and_stops_no_job(mistake, reason, fix):
    world = run(run(departments(), "a", 4), "c", 4)
    mistake(world)
    world.queue("other", 4)
    world.submit("reclaiming", queue="other"), world.submit("late", queue="a")
    assert world.wait(3600).told("Preempted") == [] and problems(world)["a"][0] == reason
    assert world.why("late").reason == "QueueHeld" and fix in world.why("late").message


def test_children_that_are_promised_too_much_take_nothing_from_strangers_for_it():
    world = run(run(departments(a=4, b=4), "b", 3), "c", 5)
    world.submit("large", 3, queue="a")
    assert world.wait(60).told("Preempted") == []
    assert problems(world) == {name: ["ChildrenOvercommitted"] for name in ("nlp", "a", "b")}
    assert "guaranteed 64 nvidia.com/gpu" in queries.queues(world.view)["nlp"].problems[0].message


def test_moving_a_queue_moves_its_use_and_stops_no_job_even_above_the_new_limit():
    world = run(departments(limit=4), "c", 6)
    world.queue("c", parent="nlp")
    assert nodes_of(world.wait(3600)) == {"nlp": 6, "c": 6} and world.told("Requeued") == []


def test_a_parents_stop_policy_holds_its_descendants():
    world = departments()
    world.queue("nlp", 4, stopPolicy="Hold")
    assert run(world, "a", 1).why("a0").message.endswith("while the stopPolicy of queue nlp is Hold")
    world.queue("nlp", 4)
    assert world.settle().sizes() == {"a0": 1}


def test_an_estimate_counts_the_ancestors_limit():
    world = run(departments(limit=4), "b", 4, limit=1000)
    run(world, "a", 1, limit=100)
    assert world.estimates()["a0"].starts_by - world.now == pytest.approx(1032, abs=2)
