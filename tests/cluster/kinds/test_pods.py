"""Plain pods, their owners, and pod groups."""

import pytest

from admission.model import keys
from sandbox import ApiError, claims, wait_for
from sandbox.builders import priority_class
from sandbox.jobs import PodGroup
from sandbox.kinds import batch_job, plain_pod, pod_group, replicas_of
from tests.support.steps import add_queue

pytestmark = [pytest.mark.usefixtures("tidegate"), pytest.mark.slow]


def running(box, app):
    pods = box.api.list("pods", labels=f"app={app}", fields="status.phase=Running")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


@pytest.mark.parametrize("owner", ["ReplicaSet", "StatefulSet"])
def test_notebooks_that_borrow_make_way_for_a_gang_inside_its_guarantee_and_come_back(box, owner):
    box.add_nodes(2)
    add_queue(box, guaranteed=2)
    add_queue(box, "notebooks", guaranteed=0, limit=1)
    box.api.create(replicas_of(owner, "lab", 3, plain_pod("", gpus=4, queue="notebooks")))
    wait_for(lambda: len(running(box, "lab")) == 2 and "InsufficientQuota" in str(box.api.list("pods")))

    gang = box.submit(batch_job("train")).wait_running(2)
    assert not running(box, "lab")
    box.finish(gang)
    wait_for(lambda: len(running(box, "lab")) == 2)


def test_a_group_of_unlike_pods_waits_until_all_exist(box):
    box.add_nodes(2)
    add_queue(box)
    first, second, _ = pod_group("mixed", 3, gpus=4)
    group = box.submit([first, second])
    assert "not all of its 3 pods" in group.wait_reason("Incomplete")["message"]
    assert not group.nodes
    box.api.create(pod_group("mixed", 3)[2])
    assert len(set(group.wait_running(3).nodes)) == 2


def test_a_group_whose_pods_disagree_says_so(box):
    box.add_nodes(2)
    add_queue(box)
    group = box.submit([pod_group("odd", 2)[0], pod_group("odd", 3)[1]])
    assert "different sizes (2, 3)" in group.wait_reason("Invalid")["message"]


def test_a_pod_too_many_stays_gated_and_a_lost_one_can_be_replaced(box):
    box.add_nodes(3)
    add_queue(box)
    group = box.submit(pod_group("pair")).wait_running(2)
    extra = pod_group("pair")[0]
    extra["metadata"]["name"] = "pair-extra"
    box.api.create(extra)
    box.submit(batch_job("other", 1)).wait_running(1)
    assert len(group.nodes) == 2
    box.api.delete("pods", "pair-0")
    group.wait(lambda: "pair-extra" in [pod["metadata"]["name"] for pod in group.ready_workers], "whole")


def test_a_member_that_has_succeeded_frees_its_node_and_the_name_can_be_used_again(box):
    box.add_nodes(2)
    add_queue(box)
    group = box.submit(pod_group("pair")).wait_running(2)
    box.kubelet.finish("pair-0")
    other = box.submit(batch_job("other", 1)).wait_running(1)
    box.kubelet.finish("pair-1")
    assert group.wait_state("Finished").status["outcome"] == "Succeeded"

    other.delete()
    again = pod_group("pair")
    for pod in again:
        pod["metadata"]["name"] += "-again"
    box.submit(again)
    group.wait(lambda: len(group.ready_workers) == 2, "running again")


def test_a_pod_may_not_name_its_node_or_outrank_its_queue(box):
    box.add_nodes(1)
    box.api.create(priority_class("high", 100))
    add_queue(box, maxPriority=0)
    with pytest.raises(ApiError, match=r"spec.nodeName: bypasses admission"):
        box.api.create(plain_pod("sly", pod={"nodeName": "node-0"}))
    first = box.submit(plain_pod("first")).wait_running(1)
    second = box.submit(plain_pod("second", pod={"priorityClassName": "high"}))
    second.wait_reason("InsufficientNodes")
    assert first.ready_workers and second.get()["spec"]["schedulingGates"] == [{"name": keys.GATE}]


def test_a_rolling_update_to_larger_pods_does_not_pass_the_queues_limit(box):
    box.add_nodes(2)
    add_queue(box, guaranteed=1, limit=1, recoveryTimeout="1s")
    box.api.create(replicas_of("StatefulSet", "shards", 2, pod_group("shards", gpus=1)[0]))
    group = PodGroup(box.api, "shards").wait_running(2)
    larger = replicas_of("StatefulSet", "shards", 2, pod_group("shards", gpus=8)[0])
    box.api.patch("statefulsets", "shards", larger)
    group.wait_reason("NeverFits")
    assert not group.ready_workers


def test_each_pod_of_a_stateful_set_goes_where_its_own_volume_is(box):
    box.add_nodes(3)
    add_queue(box)
    for index in range(2):
        for each in claims.bound_claim(f"data-shards-{index}", on={keys.HOSTNAME: f"node-{2 - index}"}):
            box.api.create(each)
    stateful_set = replicas_of("StatefulSet", "shards", 2, pod_group("shards")[0])
    stateful_set["spec"]["volumeClaimTemplates"] = [
        {"metadata": {"name": "data"}, "spec": claims.claim_spec()}
    ]
    box.api.create(stateful_set)
    assert PodGroup(box.api, "shards").wait_running(2).nodes == ["node-1", "node-2"]


def test_a_members_success_is_not_written_to_every_pod(box):
    box.add_nodes(2)
    add_queue(box)
    group = box.submit(pod_group("wide", 16, gpus=1)).wait_running(16)
    box.submit(batch_job("marker", queue="missing")).wait_reason("QueueNotFound")
    earlier = len(box.writes(keys.CONTROLLER_ACCOUNT))
    for done in range(1, 4):
        box.kubelet.finish(f"wide-{16 - done}")
        wait_for(lambda left=16 - done: group.status["pods"] == left)
    writes = box.writes(keys.CONTROLLER_ACCOUNT)[earlier:]
    assert len([each for each in writes if each["objectRef"]["resource"] == "pods"]) < 2 * 16
