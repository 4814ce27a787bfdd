"""Which waiting gang starts, and why the others do not."""

import pytest

from admission.model import keys
from admission.model.quantities import ONE
from admission.model.reservations import QuotaReservation
from admission.model.surroundings import LimitRange, RuntimeClass
from admission.planner.plan import plan
from sandbox.builders import container
from tests.support.world import NS, World, job_key


def cpu(amount, **fields):
    return container(resources={"requests": {"cpu": amount}}, **fields)


def test_of_two_gangs_that_would_deadlock_one_runs_whole_and_the_other_has_no_pods():
    world = World(nodes=4)
    world.submit("first", 3), world.submit("second", 3)
    assert world.settle().sizes() == {"first": 3}
    assert world.pods_of("second") == []
    assert world.why("second") == (
        "InsufficientNodes",
        "needs 3 workers with 8 nvidia.com/gpu each; pool default has room for 1 "
        "(3 nodes with nvidia.com/gpu in use)",
    )


def test_free_gpus_that_are_scattered_admit_nothing():
    world = World(nodes=4)
    for index in range(4):
        world.foreign(f"other-{index}", 6, f"n{index}")
    world.submit("train")
    assert world.settle().sizes() == {}
    assert world.why("train").reason == "Fragmented"


def test_cordoned_and_unready_nodes_do_not_count_until_they_return():
    world = World(nodes=4)
    world.node("n0", unschedulable=True), world.node("n1", ready=False)
    world.submit("train", 3)
    assert world.settle().why("train").message.endswith("(1 node cordoned, 1 node not ready)")
    world.node("n0")
    assert world.settle().workers("train") == ["n0", "n2", "n3"]


@pytest.mark.parametrize("limit", [None, 4])
def test_a_gang_that_can_never_fit_blocks_nobody_even_in_strict_order(limit):
    world = World(nodes=4 if limit is None else 8, guaranteed=4, limit=limit, reserveAfter="0s")
    world.submit("huge", 5), world.submit("small")
    assert world.settle().sizes() == {"small": 1}
    assert world.why("huge").reason == "NeverFits"


def test_order_is_priority_then_age():
    world = World(nodes=1)
    for name, priority in (("old", 0), ("young", 0), ("urgent", 5)):
        world.submit(name, priority=priority)
    for name in ("urgent", "old", "young"):
        assert world.settle().sizes() == {name: 1}
        world.finish(name)


def test_a_small_worker_costs_its_part_of_a_node_and_packs_beside_others():
    world = World(nodes=4, guaranteed=1, limit=1)
    world.foreign("other", 2, "n2")
    world.submit("a", 6, gpus=1), world.submit("b", 2, gpus=1), world.submit("c", 1, gpus=1)
    assert world.settle().sizes() == {"a": 6, "b": 2}
    assert (set(world.workers("a")), set(world.workers("b"))) == ({"n2"}, {"n0"})
    assert world.why("c") == (
        "InsufficientQuota",
        "needs 1 nvidia.com/gpu; queue research uses 8 of its limit of 8 in pool default",
    )


def test_a_launcher_goes_with_its_worker_and_its_own_gpus_are_charged():
    world = World(nodes=3, limit=3)
    world.node("plain", gpus=0)
    (
        world.submit("usual"),
        world.submit("trains", launcher={"containers": [container(8)]}, runLauncherAsWorker=True),
    )
    world.settle()
    assert world.pods["usual-launcher"].node == world.workers("usual")[0]
    assert world.usage() == {("research", "default"): 24 * ONE}


def test_the_launcher_is_seated_first_when_the_workers_would_take_its_only_place():
    world = World(nodes=2)
    world.submit("train", launcher={"containers": [container(8)], "nodeSelector": {keys.HOSTNAME: "n0"}})
    assert (world.settle().workers("train"), world.pods["train-launcher"].node) == (["n1"], "n0")


@pytest.mark.parametrize(
    "worker",
    [
        {"containers": [container(1, ports=[{"containerPort": 22, "hostPort": 2222}])]},
        {"containers": [container(1, ports=[{"containerPort": 2222}])], "hostNetwork": True},
        {
            "containers": [container(1)],
            "affinity": {
                "podAntiAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": [
                        {
                            "topologyKey": keys.HOSTNAME,
                            "labelSelector": {"matchLabels": {keys.JOB_ROLE: "worker"}},
                        }
                    ]
                }
            },
        },
    ],
)
def test_workers_that_cannot_share_a_node_get_one_each_across_jobs_too(worker):
    world = World(nodes=3)
    world.submit("first", 2, worker=worker), world.submit("second", 2, worker=worker)
    assert world.settle().sizes() == {"first": 2}
    assert world.workers("first") == ["n0", "n1"]


def test_pools_are_tried_in_the_queues_order_and_a_node_counts_in_one():
    world = World()
    world.node("fast", labels={"kind": "fast"}), world.node("slow")
    world.pool("fast", {"kind": "fast"})
    world.queue("research", quotas=[{"pool": "fast"}, {"pool": "default"}])
    world.submit("a"), world.submit("b"), world.submit("c")
    assert [world.settle().workers(name) for name in "abc"] == [["fast"], ["slow"], []]


def test_a_job_that_asks_for_no_pools_resource_is_a_gang_but_is_not_charged():
    world = World(nodes=2, guaranteed=0, limit=0)
    (
        world.submit("fits", 2, worker={"containers": [cpu(40)]}),
        world.submit("waits", 1, worker={"containers": [cpu(40)]}),
    )
    assert world.settle().sizes() == {"fits": 2}
    assert world.usage() == {}


def test_a_namespaces_defaults_and_a_runtimes_overhead_count():
    world = World(nodes=1)
    world.view.put_limit_range((NS, "range"), LimitRange((("cpu", 60 * ONE),)))
    world.view.put_runtime_class("vm", RuntimeClass(overhead=(("cpu", 4001),)))
    world.submit("train", worker={"runtimeClassName": "vm"}, launcher={"containers": [cpu(0)]})
    assert "64.001 cpu" in world.settle().why("train").message


@pytest.mark.parametrize(
    ("queue", "job", "reason"),
    [
        ({}, {"queue": "absent"}, "QueueNotFound"),
        ({"namespaceSelector": {"matchLabels": {"team": "x"}}}, {}, "NamespaceNotAllowed"),
        ({"stopPolicy": "Hold"}, {}, "QueueHeld"),
        ({}, {"worker": {"priorityClassName": "absent"}}, "Invalid"),
        ({"quotas": [{"pool": "absent"}]}, {}, "NeverFits"),
        ({}, {"worker": {"nodeSelector": {"kind": "absent"}}}, "NeverFits"),
        ({}, {"annotations": {keys.REQUIRED_TOPOLOGY: "absent"}}, "NeverFits"),
    ],
)
def test_a_job_that_cannot_start_says_why(queue, job, reason):
    world = World(nodes=2, **queue)
    world.submit("train", **job)
    assert (world.settle().sizes(), world.why("train").reason) == ({}, reason)


def test_a_decision_counts_as_taken_until_its_write_is_answered():
    world = World(nodes=1)
    world.submit("first")
    [admission] = plan(world.view, world.now).changes
    world.submit("urgent", priority=1)
    assert plan(world.view, world.now).changes == []
    world.write(admission, fails=True)
    assert world.settle().sizes() == {"urgent": 1}


def test_a_pod_with_a_constraint_that_cannot_be_judged_is_not_pinned():
    world = World(nodes=1)
    world.submit("train", worker=world.unjudged())
    assert world.settle().pods["train-worker-0"].unpinned
    assert not world.pods["train-launcher"].unpinned


def test_in_a_kueue_queue_only_the_source_of_quota_differs():
    world = World(nodes=4, kueue={"localQueue": "team"}, growDelay="0s")
    world.submit("train", 1, up_to=4)
    assert world.settle().why("train").reason == "WaitingForKueue"
    for workers in (1, 3, 2):
        world.view.put_quota_reservation(job_key("train"), QuotaReservation(workers))
        assert world.settle().sizes() == {"train": workers}
    world.view.put_quota_reservation(job_key("train"), None)
    assert world.settle().sizes() == {}
