"""Idle nodes are lent, and their owner gets them back."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import capacity_pool, mpijob
from tests.support.steps import (
    add_nodes,
    add_queue,
    catch_up,
    edit_queue,
    elastic,
    leaving,
    uid,
    wait_stopped,
    wait_training,
    with_priority,
)

pytestmark = pytest.mark.usefixtures("tidegate")


def test_a_guarantee_is_reclaimed_after_min_runtime_and_the_victim_keeps_its_place(box, tidegate):
    def metric(name, **labels):
        return tidegate.controller.metric(f"tidegate_{name}", queue="speech", **labels)

    add_nodes(box, 4)
    add_queue(box, "vision", guaranteed=3)
    add_queue(box, "speech", guaranteed=1, limit=3, minRuntime="1h")
    evictions = metric("evictions_total", cause="Reclaimed")
    borrower = box.submit(mpijob("borrower", 3, queue="speech")).wait_running()
    behind = box.submit(mpijob("behind", 3, queue="speech"))
    behind.wait_reason("InsufficientQuota")
    assert metric("quota_borrowed") == 16

    owner = box.submit(mpijob("owner", 3, queue="vision"))
    owner.wait_reason("InsufficientNodes")
    assert borrower.state == "Admitted"
    edit_queue(box, "speech", minRuntime="0s")
    owner.wait_running()
    assert (
        "default/owner reclaims the guarantee of queue vision" in borrower.wait_event("Preempted")["message"]
    )
    assert "evicting default/borrower" in owner.wait_event("Preempting")["message"]
    assert metric("evictions_total", cause="Reclaimed") == evictions + 1

    wait_stopped(borrower)
    owner.delete()
    borrower.wait_running()
    assert behind.state == "Queued"


def test_elastic_workers_are_taken_before_any_gang_and_a_gang_only_for_the_rest(box):
    add_nodes(box, 4)
    add_queue(box, "vision", guaranteed=3)
    add_queue(box, "speech", guaranteed=1)
    rigid = box.submit(mpijob("rigid", 2, queue="speech")).wait_running()
    stretchy = wait_training(box.submit(elastic("stretchy", 1, 4, queue="speech")), 2)
    pods, launcher = rigid.uids, uid(stretchy.launcher)

    box.submit(mpijob("small", 1, queue="vision")).wait_running()
    wait_training(stretchy, 1)
    assert rigid.uids == pods

    box.submit(mpijob("large", 2, queue="vision")).wait_running()
    assert rigid.state == "Queued"
    assert uid(stretchy.launcher) == launcher  # The one gang was enough.


def test_idle_nodes_are_shared_by_weight_up_to_each_limit(box):
    add_nodes(box, 8)
    add_queue(box, "heavy", guaranteed=0, weight=3)
    add_queue(box, "light", guaranteed=0, limit=5)
    light = wait_training(box.submit(elastic("light", 1, 8, queue="light")), 5)
    wait_training(box.submit(elastic("heavy", 1, 8, queue="heavy")), 6)
    wait_training(light, 2)


def test_a_borrower_cannot_evict_another_borrower(box):
    add_nodes(box, 4)
    add_queue(box, "vision", guaranteed=2)
    add_queue(box, "speech", guaranteed=2)
    first = box.submit(mpijob("first", 3, queue="vision")).wait_running()
    box.submit(mpijob("second", 3, queue="speech")).wait_reason("InsufficientNodes")
    catch_up(box)
    assert first.state == "Admitted" and not first.events("Preempted")


def test_two_queues_that_each_want_what_the_other_borrowed_settle(box):
    others = {"east": "west", "west": "east"}
    for side, other in others.items():
        box.add_node(side, labels={"side": side})
        box.api.create(capacity_pool(side, {"side": side}))
        add_queue(box, side, quotas=[{"pool": side, "guaranteed": {"nodes": 1}}, {"pool": other}])

    def submit(name, queue, side):
        return box.submit(mpijob(name, 1, queue=queue, worker={"nodeSelector": {"side": side}}))

    borrowers = [submit(f"{side}-abroad", side, other) for side, other in others.items()]
    for job in borrowers:
        job.wait_running()
    owners = [submit(f"{side}-at-home", side, side) for side in others]
    for owner, borrower in zip(owners, borrowers, strict=True):
        owner.wait_running()
        borrower.wait_reason("InsufficientNodes")
    catch_up(box)
    assert [job.status.get("requeues", 0) for job in (*borrowers, *owners)] == [1, 1, 0, 0]


def test_a_borrowers_drain_timeout_grace_period_and_priority_are_capped_by_its_queue(box):
    add_nodes(box, 3)
    add_queue(box, "vision", guaranteed=1)
    add_queue(box, "speech", guaranteed=0, maxDrainTimeout="45s", maxPriority=0)
    modest = box.submit(mpijob("modest", 1, queue="speech")).wait_running()
    critical = with_priority("system-cluster-critical")
    greedy = elastic(
        "greedy",
        1,
        2,
        queue="speech",
        annotations={keys.DRAIN_TIMEOUT: "720h"},
        worker={"terminationGracePeriodSeconds": 86400},
        run_policy=critical,
    )
    greedy = wait_training(box.submit(greedy), 2)
    commit = box.kubelet.never_exit("greedy-worker-*")
    owner = box.submit(mpijob("owner", 1, queue="vision"))
    # mpi-operator may delete the pod first, with its own grace period, which Tidegate then shortens.
    wait_for(lambda: [pod["metadata"]["deletionGracePeriodSeconds"] for pod in leaving(greedy)] == [45])
    commit.release()
    owner.wait_running()

    box.submit(mpijob("pushy", 1, queue="speech", run_policy=critical)).wait_reason("InsufficientNodes")
    assert modest.state == "Admitted" and not modest.events("Preempted")


def test_guarantees_that_add_up_to_more_than_the_pool_show_as_a_condition(box):
    def ready(resource, name):
        conditions = box.api.get(resource, name).get("status", {}).get("conditions", ())
        return next((each for each in conditions if each["type"] == "Ready"), {})

    def reasons():
        return {
            ready(*each).get("reason") for each in (("capacitypools", "all"), ("queuepolicies", "vision"))
        }

    add_nodes(box, 3)
    box.api.create(capacity_pool("all", {"kubernetes.io/os": "linux"}))
    for queue in ("vision", "speech"):
        add_queue(box, queue, guaranteed=2, pool="all")
    wait_for(lambda: reasons() == {"Overcommitted"})
    said = "add up to 32 nvidia.com/gpu, but it has 24"
    wait_for(lambda: said in ready("queuepolicies", "vision")["message"])
    assert ready("queuepolicies", "vision")["status"] == "False"
    box.add_nodes(1)
    wait_for(lambda: reasons() == {"Ready"})
