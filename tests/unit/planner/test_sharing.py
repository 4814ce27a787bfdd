"""Borrowing, reclaim, preemption, starvation and neighbours."""

from collections import Counter

from admission.model import keys
from admission.planner.plan import plan
from sandbox.builders import container
from tests.support.world import World


def two_teams(nodes=4, a=2, b=2, **settings):
    world = World(nodes=nodes, guaranteed=0)
    world.queue("a", a, **settings), world.queue("b", b, **settings)
    return world


def test_idle_capacity_is_borrowed_by_weight_up_to_the_limit():
    world = World(nodes=10, guaranteed=0)
    world.queue("light"), world.queue("heavy", weight=3), world.queue("capped", weight=9, limit=2)
    for queue in ("light", "heavy", "capped"):
        for index in range(8):
            world.submit(f"{queue}-{index}", queue=queue)
    running = [name.split("-")[0] for name in world.settle().sizes()]
    assert [running.count(queue) for queue in ("light", "heavy", "capped")] == [2, 6, 2]


def test_elastic_jobs_get_their_queues_guarantee_and_then_borrow_by_weight():
    world = World(nodes=12, guaranteed=0)
    world.queue("a", 3), world.queue("b", 1, weight=3)
    world.submit("a", 1, up_to=12, queue="a")
    assert world.settle().sizes() == {"a": 12}
    world.submit("b", 1, up_to=12, queue="b")
    assert world.wait(600).sizes() == {"a": 5, "b": 7}


def test_a_guarantee_is_reclaimed_after_min_runtime_from_the_gang_that_loses_least():
    world = two_teams()
    world.submit("old", 2, queue="b")
    world.wait(100).submit("young", 2, queue="b")
    world.wait(1000).submit("owner", 2, queue="a")
    assert world.settle().sizes() == {"old": 2, "owner": 2}
    assert (world.told("Preempted"), world.told("Preempting")) == (["young"], ["owner"])


def test_nobody_is_evicted_before_min_runtime_and_no_new_borrower_slips_in_meanwhile():
    world = two_teams(nodes=2, a=2, b=0)
    world.submit("borrower", queue="b")
    world.settle().submit("owner", 2, queue="a")
    world.submit("latecomer", queue="b")
    assert world.wait(590).sizes() == {"borrower": 1}
    assert world.wait(20).sizes() == {"owner": 2}


def test_spare_workers_go_before_any_gang_does():
    world = two_teams(minRuntime="0s")
    world.submit("rigid", queue="b"), world.submit("elastic", 1, up_to=3, queue="b")
    world.settle().submit("owner", 2, queue="a")
    assert (world.settle().sizes(), world.told("Preempted")) == ({"rigid": 1, "elastic": 1, "owner": 2}, [])


def test_a_whole_node_is_reclaimed_from_many_small_gangs_without_touching_the_other():
    world = two_teams(nodes=2, a=1, b=1, minRuntime="0s")
    for index in range(16):
        world.submit(
            f"small-{index}", gpus=1, queue="b", worker={"nodeSelector": {keys.HOSTNAME: f"n{index % 2}"}}
        )
        world.wait(1)
    world.submit("owner", queue="a")
    assert "owner" in world.settle().sizes()
    assert len(world.told("Preempted")) == 8


def test_one_gang_is_evicted_in_place_of_two_that_would_lose_more():
    world = World(nodes=4, minRuntime="0s")
    world.submit("one"), world.submit("two")
    world.wait(100).submit("pair", 2)
    world.wait(300).submit("urgent", 2, priority=1)
    assert world.settle().told("Preempted") == ["pair"]


def test_nobody_is_evicted_when_that_would_leave_no_node_large_enough():
    world = World(nodes=2, minRuntime="0s")
    world.foreign("x", 1, "n0"), world.foreign("y", 1, "n1")
    world.submit("low", 2, gpus=4)
    world.settle().submit("urgent", priority=1)
    assert world.wait(7200).told("Preempted") == []


def test_preemption_obeys_never_and_the_cap_on_priority():
    for settings in ({"preemption": "Never"}, {"maxPriority": 5}):
        world = World(nodes=1, minRuntime="0s", **settings)
        world.submit("low", priority=5)
        world.settle().submit("critical", priority=2_000_000_000)
        assert world.wait(7200).sizes() == {"low": 1}


def test_a_quick_victims_node_stays_reserved_for_the_slow_one_even_across_a_restart():
    world = two_teams(nodes=2, a=2, b=0, minRuntime="0s")
    world.submit("quick", queue="b"), world.submit("slow", queue="b")
    world.lingering.add("slow")
    world.settle().submit("owner", 2, queue="a")
    world.settle().submit("jumper", queue="a", priority=0)
    world.wait(10).restart()
    assert world.wait(10).sizes() == {}
    world.lingering.clear()
    assert (world.settle().sizes(), sorted(world.told("Preempted"))) == ({"owner": 2}, ["quick", "slow"])


def test_nothing_of_one_pools_placement_survives_into_another():
    world = World()
    world.node("fast", labels={"kind": "fast"}), world.node("slow")
    world.pool("fast", {"kind": "fast"})
    world.queue("owner", 1, pool="fast")
    world.queue("research", quotas=[{"pool": "fast"}, {"pool": "default"}], minRuntime="0s")
    world.submit("train")
    world.settle().submit("claim", queue="owner")
    assert (world.settle().workers("train"), world.pods["train-worker-0"].charged_to) == (
        ["slow"],
        ("research", "default"),
    )


def test_two_queues_that_each_want_what_the_other_borrowed_settle():
    world = two_teams(minRuntime="0s")
    for index in range(3):
        world.submit(f"a{index}", 3, queue="a"), world.submit(f"b{index}", 2, queue="b")
    assert len(world.wait(24 * 3600).told("Preempted")) <= 1


def test_a_starved_gang_is_overtaken_no_more_and_spare_workers_use_its_held_nodes():
    world = World(nodes=5, reserveAfter="10m")
    world.submit("long"), world.submit("elastic", 1, up_to=1)
    world.settle().submit("large", 4), world.submit("early")
    assert "early" in world.settle().sizes()
    world.wait(601).submit("late")
    assert world.settle().why("late").reason == "BehindStarvedJob"
    world.declare("elastic", 1, 5)
    assert world.settle().sizes() == {"long": 1, "elastic": 3, "early": 1}
    world.finish("long"), world.finish("early")
    assert world.settle().sizes() == {"elastic": 1, "large": 4}


def test_a_starved_gang_holds_nodes_against_other_queues_but_only_as_many_as_it_needs():
    world = two_teams(nodes=4, a=0, b=0, reserveAfter="0s")
    world.node("n3", gpus=4)
    world.submit("running", queue="b")
    world.settle().submit("large", 3, queue="a")
    world.submit("whole", queue="b", priority=0), world.queue("c"), world.submit("half", gpus=4, queue="c")
    assert world.settle().sizes() == {"running": 1, "half": 1}


def test_a_spare_worker_leaves_for_a_neighbour_and_does_not_take_the_node_back():
    world = World(nodes=3, growDelay="0s")
    world.submit("train", 1, up_to=3)
    world.settle().foreign("inference")
    assert world.wait(3600).pods["inference"].bound
    assert (world.sizes(), world.told("Shrunk"), world.told("Grown")) == ({"train": 2}, ["train"], [])


def test_no_worker_leaves_for_a_neighbour_of_lower_priority_or_one_that_would_not_fit():
    world = World(nodes=3)
    world.submit("train", 1, up_to=3, priority=10)
    world.settle().foreign("humble", priority=9), world.foreign("huge", 16, priority=99)
    assert world.wait(3600).told("Shrunk") == []


def test_quota_is_not_given_away_before_the_write_that_frees_it_has_landed():
    world = World(4, guaranteed=2, limit=2, minRuntime="0s")
    world.submit("victim", 2, priority=0)
    [admission] = plan(world.view, world.now).changes
    world.write(admission)  # It has no pods yet, so only its grant holds the quota.
    world.submit("urgent", 2, priority=1)
    [eviction] = plan(world.view, world.now).changes
    for change in plan(world.view, world.now).changes:
        world.write(change)
    world.write(eviction, fails=True)
    assert world.sizes() == {"victim": 2}
    assert world.settle().sizes() == {"urgent": 2}


def test_a_guarantee_comes_back_from_many_borrowers_and_leaves_each_its_own():
    world = World(48, guaranteed=24, minRuntime="0s")
    for index in range(12):
        world.queue(f"q{index}", 2, minRuntime="0s")
        for number in range(4):
            world.submit(f"j{index}-{number}", queue=f"q{index}")
        world.wait(10)
    world.submit("owner", 24)
    running = Counter(name.partition("-")[0] for name in world.settle().sizes())
    assert running == {"owner": 1} | {f"j{index}": 2 for index in range(12)}


def test_spare_workers_that_use_no_gpu_give_way_to_a_gang_that_does():
    def asking(cpu, gpus=0):
        return {"containers": [container(resources={"limits": {"cpu": cpu, keys.GPU: gpus}})]}

    world = World(4)
    world.submit("preprocess", 1, up_to=4, worker=asking(60))
    assert world.settle().sizes() == {"preprocess": 4}
    world.submit("train", 2, worker=asking(32, 8))
    assert world.settle().sizes() == {"preprocess": 2, "train": 2}
