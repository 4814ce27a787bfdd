"""Asking an autoscaler for whole gangs, and for nothing else."""

from dataclasses import replace

import pytest

from admission.model import keys
from admission.model.autoscaling import Answer
from admission.model.quantities import ONE
from admission.model.reasons import Reason
from admission.model.selectors import Requirement
from admission.model.shapes import Taint
from admission.planner import queries
from admission.planner.plan import plan
from sandbox.builders import container
from tests.support.rented import rented
from tests.support.rules import apart
from tests.support.world import World

TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
CLOUD = {"pool": "cloud"}


def kept(world):
    return queries.scaling(world.view).kept


def test_a_gang_gets_its_nodes_from_zero_and_they_go_when_it_has_ended():
    world, group = rented()
    world.submit("train", 4)
    assert world.settle().requested() == {"train": ("cloud", 4)}
    assert world.why("train").reason is Reason.SCALING_UP and "lacks 4" in world.why("train").message
    assert world.wait(119).sizes() == {}
    assert world.wait(2).sizes() == {"train": 4} and world.requested() == {} and len(world.nodes) == 4
    assert (
        all(pod.protected for pod in world.pods_of("train")) and not world.jobs["train"].status.node_request
    )
    world.finish("train")
    assert world.wait(601).nodes == {} and len(group.paid) == 4


def test_it_asks_for_just_what_it_lacks_and_keeps_what_it_has():
    world, _ = rented(3, stock=3)
    world.submit("first", 1, gpus=4)
    world.submit("train", 9, gpus=4)
    assert world.settle().requested() == {"train": ("cloud", 2)} and kept(world) == set(world.nodes)
    world.finish("first")
    assert world.wait(800).requested() == {"train": ("cloud", 2)} and len(world.nodes) == 3


def test_small_jobs_share_a_new_node_and_one_that_leaves_passes_the_request_on():
    world, _ = rented(stock=0)
    names = [world.submit(f"j{index}", 1, gpus=1) for index in range(9)]
    assert world.settle().requested() == {"j0": ("cloud", 1), "j8": ("cloud", 1)}
    world.delete(names[0])
    assert world.settle().requested() == {"j1": ("cloud", 1)}


def test_pods_that_must_be_apart_get_a_node_each():
    world, _ = rented()
    world.submit(
        "train", 3, gpus=1, worker=apart(keys.HOSTNAME, {keys.JOB_NAME: "train", keys.JOB_ROLE: "worker"})
    )
    assert world.settle().requested() == {"train": ("cloud", 3)}


@pytest.mark.parametrize(("other_nodes", "asked"), [(0, 2), (1, 1)])
def test_a_launcher_gets_a_node_of_its_own_only_if_it_fits_nowhere_else(other_nodes, asked):
    world, _ = rented()
    for index in range(other_nodes):
        world.node(f"head-{index}", gpus=0)
    worker = {"containers": [container(resources={"limits": {keys.GPU: 8, "cpu": 60}})]}
    launcher = {"containers": [container(resources={"limits": {"cpu": 8}})]}
    world.submit("train", 1, worker=worker, launcher=launcher)
    assert world.settle().requested() == {"train": ("cloud", asked)}


def test_the_requests_of_all_gangs_stay_within_max_nodes_and_the_limit():
    world, _ = rented(max_nodes=5, stock=0, queue={"guaranteed": 2, "limit": 4})
    world.queue("other", 0, pool="cloud")
    for name, workers, queue in (
        ("a", 3, "research"),
        ("over", 2, "research"),
        ("b", 2, "other"),
        ("c", 1, "other"),
    ):
        world.submit(name, workers, queue=queue)
        world.settle()
    assert world.requested() == {"a": ("cloud", 3), "b": ("cloud", 2)}
    assert world.why("over").reason is Reason.INSUFFICIENT_QUOTA
    assert "within maxNodes 5" in world.why("c").message
    assert queries.nodes_lacking(world.view, {Reason.PENDING})["cloud"] == 8


@pytest.mark.parametrize(
    "fields",
    [
        {"workers": 9},
        {"gpus": 16},
        {"worker": {"nodeSelector": {"model": "h100"}}},
        {"worker": {"containers": [container(resources={"limits": {keys.GPU: 1, "memory": "1Ti"}})]}},
        {"annotations": {keys.REQUIRED_TOPOLOGY: "rack"}},
    ],
)
def test_nothing_is_asked_for_a_job_that_such_nodes_would_not_help(fields):
    world, _ = rented()
    world.submit("train", **fields)
    assert world.settle().requested() == {} and world.why("train").reason is Reason.NEVER_FITS


@pytest.mark.parametrize("tolerations", [[], [{"key": TAINT["key"], "operator": "Exists"}]])
def test_a_tainted_pool_is_asked_only_if_the_pods_will_tolerate_it(tolerations):
    world, _ = rented(taints=[TAINT], tolerations=tolerations)
    world.submit("train", 2)
    assert world.wait(200).sizes() == ({"train": 2} if tolerations else {})
    assert len(world.nodes) == 2 * bool(tolerations)


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.pause("train"),
        lambda world: world.delete("train"),
        lambda world: world.queue("research", 8, pool="cloud", stopPolicy="Hold"),
        lambda world: world.queue("research", 1, limit=1, pool="cloud"),
        lambda world: world.queue("research", 8, pool="default"),
        lambda world: world.delete_queue("research"),
        lambda world: world.pool("cloud", CLOUD),
        lambda world: world.cloud(max_nodes=2, stock=1),
    ],
)
def test_a_request_ends_with_its_reason(change):
    world, _ = rented(stock=1)
    world.submit("train", 4)
    assert world.wait(200).requested() == {"train": ("cloud", 3)} and len(kept(world)) == 1
    change(world)
    assert world.settle().requested() == {} and kept(world) == set() and world.usage() == {}
    assert not any(job.status.node_request for job in world.jobs.values())


def test_a_user_at_the_job_limit_asks_for_one_job_only():
    world, _ = rented(stock=0, queue={"maxJobsPerUser": 1})
    for name in "ab":
        world.submit(name, 1, user="ann")
    assert world.settle().requested() == {"a": ("cloud", 1)} and world.why("b").reason is Reason.USER_LIMIT


def test_early_nodes_are_kept_from_other_gangs_and_lent_to_spare_workers():
    world, group = rented(1, stock=3, timeout="1h", queue={"growDelay": "0s"})
    world.submit("elastic", 1, up_to=8)
    world.settle().submit("train", 4)
    assert world.wait(1000).sizes() == {"elastic": 3} and world.requested() == {"train": ("cloud", 2)}
    world.submit("late", 1)
    assert world.settle().sizes() == {"elastic": 3} and world.requested()["late"] == ("cloud", 1)
    world.delete("late")
    group.stock = 5
    assert world.wait(130).sizes() == {"elastic": 1, "train": 4} and len(world.nodes) == 5


def test_spare_workers_make_way_before_a_node_is_asked_for():
    world, _ = rented(3, queue={"growDelay": "0s"})
    world.submit("elastic", 1, up_to=3)
    world.settle().submit("train", 3)
    assert world.settle().requested() == {"train": ("cloud", 1)} and world.sizes() == {"elastic": 3}


def test_a_borrower_leaves_another_queues_guaranteed_spare_workers_alone():
    world, _ = rented(3, queue={"guaranteed": 3})
    world.queue("guest", 0, pool="cloud")
    world.submit("elastic", 1, up_to=3)
    world.settle().submit("train", 3, queue="guest")
    assert world.wait(130).sizes() == {"elastic": 3, "train": 3}


def test_nobody_is_evicted_until_the_cloud_has_failed():
    world, _ = rented(2, stock=2)
    world.submit("low", 2, priority=0)
    world.settle().submit("high", 2, priority=9)
    assert world.wait(899).sizes() == {"low": 2} and world.told("Preempted") == []
    assert world.wait(2).sizes() == {"high": 2} and world.told("ScaleUpFailed") == ["high"]


def test_at_max_nodes_a_higher_priority_evicts_at_once():
    world, _ = rented(2, max_nodes=2)
    world.submit("low", 2, priority=0)
    world.settle().submit("high", 2, priority=9)
    assert world.settle().sizes() == {"high": 2} and world.told("ScalingUp") == []


def test_it_gives_up_lets_go_and_backs_off_ever_longer():
    world, group = rented(stock=2)
    world.submit("train", 4)
    assert len(kept(world.wait(899))) == 2
    world.wait(2)
    assert (world.requested(), kept(world), world.usage()) == ({}, set(), {})
    reason, message = world.why("train")
    assert reason is Reason.SCALE_UP_FAILED and "2 nodes did not come within 15m; it asks again at" in message
    assert world.wait(298).requested() == {} and world.wait(2).requested() == {"train": ("cloud", 2)}
    assert world.wait(900 + 598).requested() == {}
    group.stock = 4
    assert world.wait(300).sizes() == {"train": 4} and world.jobs["train"].status.shortfalls == ()


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ({"taints": (Taint("team", "", "NoSchedule"),)}, "with the untolerated taint team"),
        ({"ready": False}, "not ready"),
        ({"cordoned": True}, "cordoned"),
    ],
)
def test_it_says_what_is_wrong_with_the_nodes_that_came(flaw, cause):
    world, group = rented(stock=2)
    sound = group.make
    group.make = lambda name: replace(sound(name), **flaw)
    world.submit("train", 2)
    reason, message = world.wait(901).why("train")
    assert reason is Reason.SCALE_UP_FAILED and f"within 15m, and the pool has 2 nodes {cause};" in message


def test_it_tries_the_next_pool_and_says_what_became_of_the_first():
    world, _ = rented(stock=0)
    world.cloud("second")
    world.queue("research", quotas=[{"pool": "cloud"}, {"pool": "second"}])
    world.submit("train", 2)
    assert world.wait(901).requested() == {"train": ("second", 2)}
    assert "in pool cloud, 2 nodes did not come" in world.why("train").message
    assert world.wait(120).jobs["train"].status.grant.pool == "second"


def test_it_starts_in_another_pool_if_that_comes_free_first():
    world, _ = rented(stock=0)
    world.node("own")
    world.queue("research", quotas=[{"pool": "default"}, {"pool": "cloud"}])
    for name in ("first", "second"):
        world.submit(name, 1)
    assert world.settle().requested() == {"second": ("cloud", 1)}
    world.finish("first")
    assert world.settle().sizes() == {"second": 1} and world.requested() == {}
    assert world.usage() == {("research", "default"): 8 * ONE}


def test_a_refusal_ends_the_wait_at_once_and_an_old_one_does_not():
    world, _ = rented(stock=0)
    world.submit("train", 2)
    job = world.settle().jobs["train"]
    world.view.put_answer(job.key, Answer(("cloud", 1.0), "stale", final=True))
    assert world.settle().requested()
    world.view.put_answer(job.key, Answer(job.status.node_request[:2], "no such machine", final=True))
    assert world.settle().requested() == {} and "no such machine" in world.why("train").message


def test_a_restart_changes_neither_the_request_nor_its_deadline():
    world, _ = rented(stock=1)
    world.submit("train", 4)
    before = queries.scaling(world.wait(600).view)
    world.restart()
    assert queries.scaling(world.view) is None
    assert plan(world.view, world.now).changes == [] and queries.scaling(world.view) == before
    assert world.wait(301).told("ScaleUpFailed") == ["train"]


def test_losing_a_held_node_makes_a_new_request():
    world, group = rented(1, stock=1)
    world.submit("train", 4)
    first = world.settle().jobs["train"].status.node_request
    world.lose_node(group.ordered_at.popitem()[0])
    assert world.settle().jobs["train"].status.node_request == first._replace(nodes=4, number=1)


def test_it_waits_for_every_node_to_be_ready_with_its_gpus():
    world, _ = rented(max_nodes=2, stock=0)
    world.submit("train", 2)
    world.settle().node("a", labels=CLOUD)
    for state in ({"gpus": 0}, {"ready": False}, {"taints": [TAINT | {"key": "karpenter.sh/unregistered"}]}):
        world.node("b", labels=CLOUD, **state)
        assert world.settle().sizes() == {} and kept(world) == {"a"}
        assert world.why("train").reason is Reason.SCALING_UP
    world.node("b", labels=CLOUD)
    assert world.settle().sizes() == {"train": 2} and world.told("ScalingUp") == ["train"]


def test_a_node_that_is_smaller_than_stated_is_not_followed_by_more():
    world, group = rented(stock=1)
    group.make = lambda name, make=group.make: replace(
        node := make(name), allocatable=node.allocatable | {"cpu": 60 * ONE}
    )
    world.submit(
        "train", 2, worker={"containers": [container(resources={"limits": {keys.GPU: 8, "cpu": 64}})]}
    )
    assert world.wait(7200).nodes == {} and len(group.paid) == 1
    assert world.why("train").reason is Reason.NEVER_FITS


def test_without_a_template_a_present_node_is_copied():
    world = World()
    world.pool("default", autoscaling={"maxNodes": 4})
    world.queue("research", 4)
    world.submit("train", 3, worker={"nodeSelector": {"model": "a"}})
    assert [each.reason for each in queries.pools(world.settle().view)["default"].problems] == [
        "NoNodeTemplate"
    ]
    world.node("n0", labels={"model": "a"})
    [wanted] = queries.scaling(world.settle().view).wanted
    assert (wanted.request.nodes, wanted.requests) == (2, ((keys.GPU, 8 * ONE),))
    assert wanted.selector == (Requirement("model", "In", ("a",)),)


def test_a_gang_that_needs_the_whole_pool_is_not_starved_by_small_ones():
    world, _ = rented(max_nodes=4, queue={"reserveAfter": "10m"})
    running = [world.submit("j0", 1)]
    world.wait(130).submit("whole", 4)
    for index in range(1, 8):
        running.append(world.submit(f"j{index}", 1))
        world.wait(200)
        if running[0] in world.sizes():
            world.finish(running.pop(0))
    assert "whole" in world.started


def test_one_node_with_a_dead_gpu_is_no_model_for_the_next():
    world, _ = rented()
    world.node("lame", labels=CLOUD, gpus=7)
    world.settle().submit("train", 2)
    assert world.settle().requested() == {"train": ("cloud", 2)}


@pytest.mark.parametrize("max_nodes", [4, 8])
def test_a_borrower_that_waits_for_nodes_gives_way_to_their_owner(max_nodes):
    world, _ = rented(2, max_nodes=max_nodes, stock=2, timeout="4h", queue={"guaranteed": 4})
    world.queue("guest", 0, pool="cloud")
    world.submit("borrower", 4, queue="guest")
    world.settle().submit("owner", 1)
    assert world.settle().sizes() == {"owner": 1}
    assert world.requested() == ({"borrower": ("cloud", 3)} if max_nodes == 8 else {})


def test_a_lower_priority_that_waits_for_nodes_gives_way_before_a_running_job_is_evicted():
    world, _ = rented(2, stock=2, timeout="4h", queue={"guaranteed": 4, "limit": 4})
    for name, workers, priority in (("runs", 1, 5), ("low", 3, 0), ("high", 1, 9)):
        world.submit(name, workers, priority=priority)
        world.settle()
    assert world.sizes() == {"runs": 1, "high": 1} and not world.told("Preempted")


def test_a_gang_evicts_once_it_has_asked_in_vain_in_every_pool():
    world = World()
    world.cloud("a", stock=2, timeout="1h")
    world.cloud("b", stock=0, timeout="1h")
    world.queue("research", quotas=[{"pool": "a"}, {"pool": "b"}], minRuntime="0s")
    world.submit("low", 2, priority=0)
    world.wait(200).submit("high", 2, priority=9)
    assert world.wait(7100).sizes() == {"low": 2}
    assert world.wait(200).sizes() == {"high": 2}


def test_under_least_served_no_gang_yields_to_growth_in_a_pool_that_can_grow():
    world, _ = rented(4, queue={"order": "LeastServed"})
    world.submit("old", 3, restartable=True)
    world.wait(72000).submit("young", 1, up_to=4, restartable=True)
    assert world.wait(7 * 3600).sizes()["old"] == 3 and not world.told("Preempted")
