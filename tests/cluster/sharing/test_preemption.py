"""A gang is evicted only when that is needed and enough, and only once."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import capacity_pool, foreign_pod, mpijob, priority_class
from tests.support.steps import (
    add_nodes,
    add_queue,
    catch_up,
    edit_queue,
    leaving,
    wait_stopped,
    with_priority,
)

pytestmark = pytest.mark.usefixtures("tidegate")


@pytest.fixture
def urgent(box):
    """Submits a job of high priority."""
    box.api.create(priority_class("high", 100))
    return lambda *args, **options: box.submit(
        mpijob("urgent", *args, run_policy=with_priority("high"), **options)
    )


def test_priority_preempts_the_gang_that_loses_least_unless_the_queue_forbids_it(box, urgent):
    add_nodes(box, 2)
    add_queue(box, guaranteed=2, preemption="Never")
    old = box.submit(mpijob("old", 1)).wait_running()
    old.wait_reason("Running")
    young = box.submit(mpijob("young", 1)).wait_running()
    behind, pods = box.submit(mpijob("behind", 1)), old.uids
    taker = urgent(1)
    taker.wait_reason("InsufficientNodes")

    edit_queue(box, preemption="LowerPriority")
    taker.wait_running()
    assert "default/urgent has priority 100 against 0" in young.wait_event("Preempted")["message"]
    assert "evicting default/young" in taker.wait_event("Preempting")["message"]
    assert young.status["lastRequeue"]["cause"] == "Preempted"
    assert old.uids == pods

    wait_stopped(young)
    taker.delete()
    young.wait_running()
    assert behind.state == "Queued"


@pytest.mark.parametrize("restart", [False, True], ids=["one controller", "restarted"])
def test_a_quick_victims_nodes_stay_reserved_while_a_slow_one_leaves(box, tidegate, urgent, restart):
    add_nodes(box, 4)
    add_queue(box, guaranteed=0)
    add_queue(box, "other", guaranteed=0)
    patient = {"terminationGracePeriodSeconds": 600}
    quick, slow = (box.submit(mpijob(name, 2, worker=patient)) for name in ("quick", "slow"))
    for job in (quick, slow):
        job.wait_running()
    exits = box.kubelet.never_exit("slow-worker-*")
    taker = urgent(4)
    wait_for(lambda: not quick.pods() and len(leaving(slow)) == 2)
    if restart:
        tidegate.stop_controllers()
    opportunist = box.submit(mpijob("opportunist", 1, queue="other"))
    tidegate.start()
    opportunist.wait_reason("InsufficientNodes", "BehindStarvedJob")
    assert taker.wait_reason("MakingRoom") and quick.state == "Queued"

    exits.release()
    taker.wait_running()
    assert [(job.status["starts"], job.status["requeues"]) for job in (quick, slow)] == [(1, 1), (1, 1)]
    assert "starts" not in opportunist.status


def test_nobody_is_evicted_for_a_gang_that_would_still_not_fit(box, urgent):
    add_nodes(box, 2)
    add_queue(box, guaranteed=2)
    for node in ("node-0", "node-1"):
        box.api.create(foreign_pod(f"on-{node}", 2, node))
    victim = box.submit(mpijob("victim", 2, gpus=6)).wait_running()
    pods, taker = victim.uids, urgent(1)
    taker.wait_reason("InsufficientNodes")
    catch_up(box)
    assert victim.uids == pods and victim.state == "Admitted"

    box.api.delete("pods", "on-node-1")
    assert taker.wait_running().nodes == ["node-1"]


def test_nothing_of_one_pools_placement_survives_a_move_to_another(box, tidegate, urgent):
    for pool in ("first", "second"):
        box.add_node(pool, labels={"pool": pool})
        box.api.create(capacity_pool(pool, {"pool": pool}))
    add_queue(box, quotas=[{"pool": pool, "guaranteed": {"nodes": 1}} for pool in ("first", "second")])
    job = box.submit(mpijob("train", 1)).wait_running()
    assert (job.nodes, job.status["pool"]) == (["first"], "first")
    spec = job.get()["spec"]

    assert urgent(1, worker={"nodeSelector": {"pool": "first"}}).wait_running().nodes == ["first"]
    wait_for(lambda: job.nodes == ["second"])
    [worker] = job.wait_running().workers
    assert job.status["pool"] == "second"
    assert job.get()["spec"] == spec
    assert "first" not in str(worker["spec"])
    assert worker["metadata"]["annotations"][keys.ACCOUNT] == "research/second"
    for pool in ("first", "second"):
        assert tidegate.controller.metric("tidegate_quota_used", queue="research", pool=pool) == 8
