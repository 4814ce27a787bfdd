"""Spare workers on a spot pool, and nodes that are about to be terminated."""

import pytest

from admission.model.nodes import parse_node
from admission.model.quantities import ONE
from admission.model.reasons import Cause, Reason
from admission.planner.plan import plan
from tests.support.world import World

SPOT = {"pool": "spot"}
TAINT = {"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NoSchedule"}
NOTICE = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}


def with_spot(reliable=2, spot=3, taints=(TAINT,), limit=None, **queue):
    world = World()
    for index in range(reliable):
        world.node(f"n{index}")
    for index in range(spot):
        world.node(f"a{index}", labels=SPOT, taints=list(taints))  # By name, these would be chosen first.
    world.pool("spot", SPOT, tolerations=list(taints))
    spare = {"pool": "spot", "spareOnly": True} | ({"limit": {"nodes": limit}} if limit else {})
    world.queue("research", quotas=[spare, {"pool": "default"}], **{"growDelay": "0s"} | queue)
    return world


def charged(world):
    return {pool: amount // (8 * ONE) for (_, pool), amount in world.usage().items()}


def launcher_node(world, name):
    return next(pod.node for pod in world.pods_of(name) if pod.coordinator)


@pytest.mark.parametrize("taints", [[], [TAINT]])
def test_the_minimum_and_the_launcher_stay_on_reliable_nodes_and_the_rest_is_charged_to_spot(taints):
    world = with_spot(taints=taints, limit=2)
    world.submit("train", 2, up_to=8)
    assert (
        world.settle().workers("train") == ["n0", "n1", "a0", "a1"] and launcher_node(world, "train") == "n0"
    )
    assert charged(world) == {"default": 2, "spot": 2} and world.told("Grown") == []
    assert [pod.charged_to[1] for pod in world.pods_of("train") if pod.node == "a0"] == ["spot"]
    assert (
        "4 workers, of which 2 in pool spot and the rest in pool default"
        in world.jobs["train"].status.message
    )
    world.restart()
    assert plan(world.view, world.now).changes == [] and charged(world) == {"default": 2, "spot": 2}


def test_neither_a_rigid_job_nor_a_minimum_nor_a_launcher_starts_on_spot():
    world = with_spot(taints=[])
    world.submit("rigid", 3)
    world.submit("elastic", 3, up_to=5)
    world.submit("picky", 1, launcher={"nodeSelector": SPOT})
    assert world.settle().sizes() == {}
    assert {world.why(name).reason for name in world.jobs} == {Reason.NEVER_FITS}
    assert "in pool spot, which is for spare workers" in world.why("picky").message


def test_a_parents_spare_only_holds_for_its_children():
    world = with_spot()
    world.queue("team", quotas=[{"pool": "spot"}], parent="research")
    world.submit("rigid", 1, queue="team")
    assert world.settle().sizes() == {}


def test_a_shrink_for_a_waiting_gang_never_leaves_the_minimum_on_spot():
    world = with_spot(reliable=3)
    world.submit("train", 2, up_to=8)
    world.settle().submit("one", 1)
    world.submit("two", 1)
    assert world.wait(60).sizes() == {"train": 5, "one": 1} and charged(world) == {"default": 3, "spot": 3}


def test_a_lost_reliable_worker_is_replaced_there_and_spot_carries_the_job_meanwhile():
    world = with_spot()
    world.submit("train", 2, up_to=5)
    world.settle().lose_node("n1")
    assert world.wait(600).sizes() == {"train": 4} and world.told("Requeued") == []
    world.node("n2")
    assert sorted(world.settle().workers("train")) == ["a0", "a1", "a2", "n0", "n2"]


def test_jobs_share_the_spot_pool_and_a_queue_that_owns_it_takes_it_back():
    world = with_spot(spot=4)
    for name in "ab":
        world.submit(name, 1, up_to=8)
        world.wait(60)
    assert world.sizes() == {"a": 3, "b": 3}
    world.queue("batch", 4, pool="spot")
    world.submit("owner", 2, queue="batch")
    assert world.settle().sizes() == {"a": 2, "b": 2, "owner": 2}


def test_a_lower_limit_shrinks_only_the_spot_workers():
    world = with_spot(reliable=3)
    world.submit("train", 1, up_to=8)
    world.settle().queue(
        "research", quotas=[{"pool": "default"}, {"pool": "spot", "spareOnly": True, "limit": {"nodes": 1}}]
    )
    assert charged(world.settle()) == {"default": 3, "spot": 1}


def test_workers_that_were_only_planned_on_spot_go_there_after_a_restart():
    world = with_spot(reliable=4)
    world.queue(
        "research", quotas=[{"pool": "default", "limit": {"nodes": 1}}, {"pool": "spot", "spareOnly": True}]
    )
    world.podless.add(world.submit("train", 1, up_to=3))
    world.settle().restart()
    world.podless.clear()
    assert sorted(world.settle().workers("train")) == ["a0", "a1", "n0"]


def test_an_empty_spot_pool_is_filled_for_spare_workers_if_it_allows_that():
    world = World(1)
    world.cloud("spot", 3, taints=[TAINT], tolerations=[TAINT], spareWorkers={"addNodes": True})
    world.queue("research", quotas=[{"pool": "default"}, {"pool": "spot", "spareOnly": True}])
    world.submit("train", 1, up_to=3)
    assert world.settle().requested() == {"train": ("spot", 2)}
    assert world.wait(300).sizes() == {"train": 3}
    world.finish("train")
    assert list(world.wait(700).nodes) == ["n0"]


def test_a_notice_drains_a_spare_worker_at_once():
    world = with_spot(growDelay="1h")
    world.submit("train", 2, up_to=8)
    world.settle().node("a1", labels=SPOT, taints=[TAINT, NOTICE])
    assert world.settle().workers("train") == ["n0", "n1", "a0", "a2"] and world.first_grace == {
        "train-worker-3": 330
    }
    assert [event.cause for event in world.events if event.reason == "Shrunk"] == [Cause.NODE_TERMINATING]


def test_a_rigid_job_is_requeued_with_no_failed_start_and_keeps_off_the_node():
    world = World(3)
    world.submit("train", 2, worker={"tolerations": [{"operator": "Exists"}]})
    world.settle().node("n1", taints=[NOTICE])
    status = world.settle().jobs["train"].status
    assert (status.starts, status.failed_starts, world.workers("train")) == (2, 0, ["n0", "n2"])
    assert status.last_requeue == (Cause.POD_EVICTED, f"node n1 is about to be terminated ({NOTICE['key']})")


@pytest.mark.parametrize(
    ("labels", "pool", "leaves"),
    [
        ({}, {}, False),
        ({"karpenter.sh/capacity-type": "spot"}, {}, True),
        ({}, {"autoscaling": {"maxNodes": 2}}, True),
    ],
)
def test_karpenters_taint_is_a_notice_only_on_a_spot_node_or_where_the_pool_says_so(labels, pool, leaves):
    world = World(2)
    world.submit("train", 1)
    world.settle().node("n0", labels=labels, taints=[NOTICE | {"key": "karpenter.sh/disrupted"}])
    world.settle().pool("default", **pool)
    assert world.settle().workers("train") == ["n1" if leaves else "n0"]


@pytest.mark.parametrize(
    ("sign", "is_notice"),
    [
        ("ToBeDeletedByClusterAutoscaler", True),
        ("cloud.google.com/impending-node-termination", True),
        ("remediator.kubernetes.azure.com/unschedulable", True),
        ("aws-node-termination-handler/asg-lifecycle-termination", True),
        ("aws-node-termination-handler/rebalance-recommendation", False),
        ("DeletionCandidateOfClusterAutoscaler", False),
        ({"type": "PreemptionScheduled", "status": "True"}, True),
        ({"type": "PreemptionScheduled", "status": "False"}, False),
        ({"type": "VMEventScheduled", "status": "True", "message": "Preempt Scheduled: Sat, 01 Aug"}, True),
        ({"type": "VMEventScheduled", "status": "True", "message": "Freeze Scheduled: Sat, 01 Aug"}, False),
    ],
)
def test_what_counts_as_a_notice(sign, is_notice):
    part = (
        {"spec": {"taints": [NOTICE | {"key": sign}]}}
        if isinstance(sign, str)
        else {"status": {"conditions": [sign]}}
    )
    assert bool(parse_node({"metadata": {"name": "n"}} | part).notice) == is_notice


@pytest.mark.parametrize("how", ["node lost", "minimum raised"])
def test_a_minimum_that_has_slipped_onto_spot_gets_reliable_nodes_again(how):
    world = World()
    reliable = world.cloud()
    world.cloud("spot", 2, spareWorkers={"addNodes": True})
    world.queue("research", quotas=[{"pool": "cloud"}, {"pool": "spot", "spareOnly": True}])
    world.submit("elastic", 2, up_to=4)
    lost = max(each for each in world.wait(1800).workers("elastic") if each in reliable.ordered_at)
    if how == "node lost":
        del reliable.ordered_at[lost]
        world.lose_node(lost)
    else:
        world.declare("elastic", 3, 4)
    at_home = [each for each in world.wait(1800).workers("elastic") if each in reliable.ordered_at]
    assert len(at_home) == charged(world)["cloud"] == (2 if how == "node lost" else 3)
    assert sum(charged(world).values()) == 4 and not world.told("Requeued")


def test_no_spot_node_is_bought_long_before_the_job_may_grow():
    world = World(1)
    spot = world.cloud("spot", 8, spareWorkers={"addNodes": True})
    world.queue("research", quotas=[{"pool": "default"}, {"pool": "spot", "spareOnly": True}], growDelay="1h")
    world.submit("elastic", 1, up_to=9)
    assert not world.wait(3200).requested() and not spot.ordered_at
    assert world.wait(500).sizes() == {"elastic": 9} and not spot.paid
