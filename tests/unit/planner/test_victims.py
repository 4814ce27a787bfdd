"""Who gives way, who may make them, and how often."""

import pytest

from admission.model import keys
from admission.model.quantities import ONE
from admission.model.reasons import State
from admission.model.surroundings import PriorityClass
from admission.planner import queries
from sandbox.builders import container
from sandbox.claims import disruption_budget
from tests.support.rules import workers_of
from tests.support.world import World


def in_gpus(world, **guarantees):
    for queue, gpus in guarantees.items():
        world.queue(queue, quotas=[{"pool": "default", "guaranteed": {keys.GPU: gpus}}], minRuntime="0s")


def asking(**limits):
    return {
        "containers": [
            container(resources={"limits": {keys.GPU if k == "gpus" else k: v for k, v in limits.items()}})
        ]
    }


@pytest.mark.parametrize(("queue", "priority"), [("a", 0), ("b", 1)], ids=["reclaiming", "by priority"])
def test_a_small_gang_is_spared_where_the_large_one_alone_will_do(queue, priority):
    world = World()
    world.node("n0", 2), world.node("n1", 4)
    in_gpus(world, a=4, b=4)
    world.submit("small", gpus=1, queue="b"), world.settle().submit("big", gpus=4, queue="b")
    world.wait(700).submit("owed", 2, gpus=2, queue=queue, priority=priority)
    assert (world.settle().sizes(), world.told("Preempted")) == ({"small": 1, "owed": 2}, ["big"])


def test_a_shrink_takes_the_workers_that_are_in_the_way_whichever_are_spare():
    world = World()
    world.node("n0", 8, allocatable={"cpu": "16"}), world.node("n1", 4)
    in_gpus(world, research=12)
    world.submit("elastic", 2, up_to=4, gpus=2)
    world.wait(700).submit("gang", 2, worker=asking(gpus=1, cpu=16))
    assert (world.settle().sizes(), world.told("Preempted")) == ({"elastic": 3, "gang": 2}, [])


def test_a_gang_without_gpus_is_evicted_too():
    world = World(nodes=1, minRuntime="0s")
    (
        world.submit("low-gpu"),
        world.submit("low-cpu", worker=asking(cpu=40)),
        world.submit("tiny", worker=asking(cpu=1)),
    )
    world.settle().submit("urgent", priority=1, worker=asking(gpus=8, cpu=48))
    assert world.settle().sizes() == {"tiny": 1, "urgent": 1}


def test_a_class_that_never_preempts_goes_first_and_takes_only_spare_workers():
    world = World(nodes=3, minRuntime="0s")
    world.view.put_priority_class("polite", PriorityClass(5, preempts=False))
    polite = {"run_policy": {"schedulingPolicy": {"priorityClass": "polite"}}}
    world.submit("low"), world.submit("elastic", 1, up_to=2)
    world.settle().submit("earlier", 2), world.submit("large", 2, **polite), world.submit("small", **polite)
    assert world.settle().sizes() == {"low": 1, "elastic": 1, "small": 1}
    world.finish("low"), world.finish("small")
    assert (world.settle().sizes(), world.told("Preempted")) == ({"elastic": 1, "large": 2}, [])


@pytest.mark.parametrize(
    ("allowed", "workers", "victims"), [(0, 1, ["plain"]), (1, 1, ["guarded"]), (0, 2, ["guarded", "plain"])]
)
def test_a_disruption_budget_is_broken_only_as_a_last_resort(allowed, workers, victims):
    world = World(nodes=2, minRuntime="0s")
    world.submit("plain"), world.wait(60).submit("guarded")
    world.wait(60).apply(disruption_budget("guard", workers_of("guarded"), allowed))
    world.submit("urgent", workers, priority=1)
    assert sorted(world.settle().told("Preempted")) == victims


def test_a_filler_pod_is_displaced_only_if_the_whole_gang_then_fits():
    world = World(nodes=3)
    world.foreign("filler", node="n0", priority=-1), world.foreign("peer", node="n1")
    world.submit("large", 3)
    assert "filler" in world.wait(60).pods
    world.submit("train", 2)
    assert (sorted(world.settle().workers("train")), "filler" in world.pods, "peer" in world.pods) == (
        ["n0", "n2"],
        False,
        True,
    )


def test_free_nodes_come_before_fillers_and_those_before_spare_workers():
    world = World(nodes=4)
    world.foreign("filler", node="n0", priority=-1)
    world.submit("elastic", 1, up_to=2), world.submit("first")
    assert "filler" in world.settle().pods
    world.submit("second")
    assert (world.settle().sizes()["elastic"], world.workers("second")) == (2, ["n0"])


def test_it_is_the_pods_priority_that_displaces_capped_by_the_queue():
    world = World(nodes=1, maxPriority=5)
    world.foreign("other", node="n0", priority=5)
    (
        world.submit("by-job", priority=9),
        world.submit("by-pod", worker={"priorityClassName": world.priority_class(9)}),
    )
    assert world.settle().sizes() == {}
    world.queue("research", 1)
    assert world.settle().sizes() == {"by-pod": 1}


def test_a_pinned_pod_waits_out_the_grace_period_of_the_pod_that_it_displaces():
    world = World(nodes=1)
    world.foreign("filler", node="n0", priority=-1)
    world.submit("train")
    world.lingering.add("filler")
    world.wait(29).lingering.clear()
    assert (world.settle().workers("train"), world.told("WorkerReplaced")) == (["n0"], [])


def test_nobody_is_evicted_while_another_pod_is_leaving_anyway_until_it_is_overdue():
    world = World(nodes=2, minRuntime="0s")
    world.foreign("other", node="n0"), world.submit("low")
    world.settle().lingering.add("other")
    world.terminate(world.pods["other"])
    world.submit("urgent", priority=1)
    assert world.wait(40).told("Preempted") == []
    assert world.wait(10).told("Preempted") == ["low"]


@pytest.mark.parametrize("trouble", ["refused by the scheduler", "refused by the API server", "unjudged"])
def test_a_gang_that_cannot_start_evicts_once_even_across_restarts(trouble):
    world = World(nodes=1, minRuntime="0s")
    world.submit("low")
    world.settle().submit("urgent", priority=1, worker=world.unjudged() if trouble == "unjudged" else None)
    (world.podless if "API" in trouble else world.unschedulable).add("urgent")
    for _ in range(6):
        world.wait(3600).restart()
    assert (world.told("Preempted"), world.settle().sizes()) == (["low"], {"low": 1})
    message = world.why("urgent").message
    assert "evicts nobody more" in message and ("API" in trouble or "0 nodes are available" in message)


def test_once_it_has_run_it_may_evict_again():
    world = World(nodes=1, minRuntime="0s")
    world.submit("low")
    world.settle().submit("urgent", priority=1, worker=world.unjudged())
    world.settle().pause("urgent")
    job = world.settle().jobs["urgent"]
    world.put_job(job, state=State.QUEUED)
    assert world.settle().told("Preempted") == ["low", "low"]


def test_a_job_whose_pool_is_deleted_stays_charged():
    world = World()
    world.node("n0", labels={"model": "fast"}), world.node("n1", gpus=0, allocatable={"amd.com/gpu": "8"})
    world.pool("fast", {"model": "fast"}), world.pool("amd", resource="amd.com/gpu")
    world.queue("research", quotas=[{"pool": "fast"}, {"pool": "amd"}])
    world.submit("one"), world.submit("other", worker=asking(**{"amd.com/gpu": 8}))
    world.settle().pools.clear()
    world.restart()
    assert world.settle().usage() == {("research", "default"): 8 * ONE, ("research", "amd"): 8 * ONE}
    world.pool("fast", {"model": "fast"})
    assert world.settle().usage()["research", "fast"] == 8 * ONE
    assert queries.holders(world.view, "default") == []


def test_an_eviction_whose_write_failed_does_not_use_up_the_one_chance():
    world = World(nodes=1, minRuntime="0s")
    world.submit("low")
    world.settle().submit("urgent", priority=1, worker=world.unjudged())
    for change in world.plan().changes:
        world.write(change, fails=True)
    assert world.settle().sizes() == {"urgent": 1}


@pytest.mark.parametrize("cordoning", [False, True], ids=["the victim is stuck", "its node is cordoned"])
def test_an_unjudged_gang_that_loses_its_room_before_it_starts_evicts_nobody_else(cordoning):
    world = World(3, minRuntime="0s")
    for name in "abc":
        world.submit(name)
    world.settle().lingering |= set("abc")
    world.submit("urgent", priority=1, worker=world.unjudged())
    [victim] = world.wait(5).told("Preempted")
    if cordoning:
        world.node(world.pods[f"{victim}-worker-0"].node, unschedulable=True)
    assert world.wait(360).told("Preempted") == [victim]


@pytest.mark.parametrize("pod_set", ["worker", "launcher"])
def test_a_class_that_never_preempts_counts_wherever_the_job_names_it(pod_set):
    world = World(1, minRuntime="0s")
    world.view.put_priority_class("polite", PriorityClass(5, preempts=False))
    world.submit("low")
    world.settle().submit("urgent", priority=5, **{pod_set: {"priorityClassName": "polite"}})
    assert world.settle().sizes() == {"low": 1} and "preemptionPolicy Never" in world.why("urgent").message


def test_a_guarded_filler_stays_even_if_its_priority_is_the_lowest_and_the_launcher_joins_its_worker():
    world = World(2)
    world.foreign("guarded", node="n0", priority=-5, labels={"app": "db"})
    world.foreign("plain", node="n1", priority=-1)
    world.apply(disruption_budget("db", {"app": "db"}))
    world.submit("train")
    assert {pod.name: pod.node for pod in world.settle().pods.values()} == {
        "guarded": "n0",
        "train-worker-0": "n1",
        "train-launcher": "n1",
    }


def test_each_of_many_budgets_guards_its_own_job_for_as_long_as_it_allows_nothing():
    world = World(40, minRuntime="0s")
    for index in range(40):
        world.submit(f"j{index}")
        world.apply(disruption_budget(f"b{index}", workers_of(f"j{index}")))
    world.apply(disruption_budget("b31", workers_of("j31"), allowed=1))
    world.settle().submit("urgent", priority=1)
    assert world.settle().told("Preempted") == ["j31"]


def among_borrowers(own, free=0):
    """Queue a runs `own` one-node jobs, which is its guarantee. Others borrow 100 nodes."""
    world = World(nodes=own + 100 + free)
    for queue, guaranteed, jobs in (("a", own, own), ("b", 0, 100)):
        world.queue(queue, guaranteed, minRuntime="0s")
        for index in range(jobs):
            world.settle().submit(f"{queue}{index}", queue=queue)
    return world.wait(60)


@pytest.mark.parametrize(
    ("guaranteed", "free", "workers", "victims"),
    [(30, 0, 1, "a"), (30, 23, 25, "aa"), (31, 0, 2, "ab"), (50, 0, 45, "a" * 25 + "b" * 20)],
    ids=["at its guarantee", "with free nodes", "a node below it", "far below it"],
)
def test_many_borrowers_do_not_hide_its_own_queues_lower_priorities(guaranteed, free, workers, victims):
    world = among_borrowers(30, free)
    world.queue("a", guaranteed, minRuntime="0s")
    world.submit("urgent", workers, queue="a", priority=1)
    assert world.settle().sizes().get("urgent") == workers
    assert "".join(sorted(name[0] for name in world.told("Preempted"))) == victims


@pytest.mark.parametrize("elastic", [False, True], ids=["gangs", "spare workers"])
def test_a_queue_that_borrows_one_node_of_many_gives_one_and_lower_priorities_the_rest(elastic):
    world = World(nodes=130)
    world.queue("a", 0 if elastic else 50, minRuntime="0s"), world.queue("b", 99, minRuntime="0s")
    for index in range(30):
        world.submit(f"a{index}", queue="a")
    for index in range(1 if elastic else 100):
        world.settle().submit(f"b{index}", queue="b", up_to=100 if elastic else None)
    world.wait(600).queue("a", 0 if elastic else 50, minRuntime="0s", reserveAfter="0s")
    world.submit("urgent", 20, queue="a", priority=1)
    sizes = world.settle().sizes()
    assert (sizes.get("urgent"), sum(size for name, size in sizes.items() if name[0] == "b")) == (20, 99)
