"""A worker is delisted before it is deleted, and its node is nobody's until its pod has gone."""

from contextlib import closing

import orjson
import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob
from tests.support.steps import (
    ON_HEAD,
    add_nodes,
    add_queue,
    catch_up,
    edit_queue,
    elastic,
    leaving,
    listed,
    uid,
    wait_training,
    window,
)

pytestmark = pytest.mark.usefixtures("tidegate")


def revision_when(box, resource, start, happened):
    """Replays one object's changes after `start`. All kinds are in one etcd, so their revisions compare."""
    with closing(box.api.watch(resource, start["metadata"]["resourceVersion"])) as watch:
        versions = (orjson.loads(line)["object"] for line in watch)
        found = next(obj for obj in versions if obj["metadata"].get("uid") == uid(start) and happened(obj))
    return int(found["metadata"]["resourceVersion"])


def test_a_worker_is_delisted_then_deleted_and_only_then_is_its_node_given_away(box):
    add_nodes(box, 3)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 3, annotations={keys.DRAIN_TIMEOUT: "2m"})), 3)
    spec, launcher, worker = job.get(), job.launcher, job.workers[2]
    commit = box.kubelet.never_exit("train-worker-2")

    rigid = box.submit(mpijob("rigid", 1))
    rigid.wait_reason("MakingRoom")
    [draining] = wait_for(lambda: leaving(job))
    assert (uid(draining), draining["metadata"]["deletionGracePeriodSeconds"]) == (uid(worker), 120 + 30)
    delisted = revision_when(
        box, "pods", launcher, lambda pod: uid(worker) not in pod["metadata"]["annotations"][keys.HOSTS]
    )
    lowered = revision_when(
        box, "mpijobs", spec, lambda job: job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] == 2
    )
    deleted = revision_when(box, "pods", worker, lambda pod: "deletionTimestamp" in pod["metadata"])
    assert delisted < lowered < deleted
    assert rigid.state == "Queued" and not rigid.pods()

    commit.release()
    assert rigid.wait_running().nodes == [worker["spec"]["nodeName"]]
    assert uid(wait_training(job, 2).launcher) == uid(launcher)


def test_a_drained_worker_leaves_a_hole_that_holds_no_gpus_and_is_filled_later(box, tidegate):
    add_nodes(box, 4)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 4)), 4)
    launcher, drained = uid(job.launcher), job.workers[1]
    others = listed(job) - {uid(drained)}
    commit = box.kubelet.never_exit("train-worker-1")
    box.cordon(drained["spec"]["nodeName"])
    catch_up(box)
    box.api.evict("train-worker-1")
    wait_for(lambda: listed(job) == others)
    assert leaving(job)[0]["metadata"]["deletionGracePeriodSeconds"] == 300 + 30

    commit.release()
    wait_for(lambda: len(uids := set(map(uid, job.workers))) == 4 and uid(drained) not in uids)
    wait_training(job, 3)
    assert job.workers[1]["spec"]["schedulingGates"] == [{"name": keys.GATE}]
    assert job.replicas == 4
    wait_for(lambda: tidegate.controller.metric("tidegate_quota_used", queue="research") == 24)

    box.cordon(drained["spec"]["nodeName"], False)
    assert others < listed(wait_training(job, 4))
    assert (job.replicas, uid(job.launcher)) == (4, launcher)
    assert not job.events("Requeued")


def test_a_gang_that_needs_one_particular_node_gets_it_and_no_other_worker_moves(box):
    add_nodes(box, 3)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 1, 3)), 3)
    _, middle, _ = job.workers
    others, node = listed(job) - {uid(middle)}, middle["spec"]["nodeName"]
    rigid = box.submit(mpijob("rigid", 1, worker={"nodeSelector": {keys.HOSTNAME: node}}))
    assert rigid.wait_running().nodes == [node]
    assert listed(wait_training(job, 2)) == others


def test_the_node_of_the_first_worker_can_be_had_too(box):
    add_nodes(box, 3)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 1, 3)), 3)
    node = job.workers[0]["spec"]["nodeName"]
    rigid = box.submit(mpijob("rigid", 1, worker={"nodeSelector": {keys.HOSTNAME: node}}))
    assert rigid.wait_running().nodes == [node]
    wait_training(job, 2)


@pytest.mark.parametrize("loss", ["node deleted", "pod failed"])
def test_a_worker_that_is_lost_abruptly_is_replaced_when_there_is_room(box, loss):
    add_nodes(box, 4)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 4)), 4)
    launcher, lost = uid(job.launcher), job.workers[1]
    others = listed(job) - {uid(lost)}
    if loss == "node deleted":
        box.kubelet.lose_node(lost["spec"]["nodeName"])
        assert listed(wait_training(job, 3)) == others
        box.add_node("new")
    else:
        box.kubelet.evict("train-worker-1")
    wait_for(lambda: uid(lost) not in job.uids)
    assert others < listed(wait_training(job, 4))
    assert uid(job.launcher) == launcher


def test_at_its_minimum_a_job_replaces_a_lost_worker_at_once_or_is_requeued_whole(box):
    add_nodes(box, 2)
    add_queue(box, growDelay="1h")
    job = wait_training(box.submit(elastic("train", 2, 4, launcher=ON_HEAD)), 2)
    launcher = uid(job.launcher)
    box.kubelet.lose_node("node-0")
    job.wait_reason("Recovering")
    box.add_node("spare")
    assert wait_training(job, 2).nodes == ["node-1", "spare"]
    assert uid(job.launcher) == launcher

    edit_queue(box, recoveryTimeout="1s")
    box.kubelet.lose_node("node-1")
    assert "below its minimum" in job.wait_event("Requeued")["message"]
    wait_for(lambda: job.state == "Queued" and not job.pods())
    box.add_node("another")
    assert uid(wait_training(job, 2).launcher) != launcher


def test_a_flapping_node_costs_one_resize_within_the_grow_delay(box):
    add_nodes(box, 3)
    add_queue(box, growDelay="1h")
    catch_up(box)
    job = wait_training(box.submit(elastic("train", 1, 3)), 3)
    node = job.workers[2]["spec"]["nodeName"]
    for _ in range(3):
        box.kubelet.set_node_ready(node, False)
        wait_for(lambda: window(job) == (1, 2))
        catch_up(box)
        box.kubelet.set_node_ready(node, True)
        wait_training(job, 2)
        catch_up(box)
    assert (len(job.events("Shrunk")), len(job.events("Grown"))) == (1, 0)
    edit_queue(box, growDelay="0s")
    wait_training(job, 3)


@pytest.mark.parametrize("stop", ["pause", "delete"])
def test_a_stopped_job_has_no_commit_to_wait_for(box, stop):
    """The stand-in kubelet runs no hook, so this reads the time that a real one would allow."""
    add_nodes(box, 3)
    add_queue(box)
    job = box.submit(elastic("train", 1, 3, worker={"terminationGracePeriodSeconds": 20}))
    wait_training(job, 3)
    assert {pod["spec"]["terminationGracePeriodSeconds"] for pod in job.workers} == {300 + 20}
    exits = box.kubelet.never_exit("train-worker-*")
    job.annotate(keys.PAUSED, "true") if stop == "pause" else job.delete()
    wait_for(lambda: [pod["metadata"]["deletionGracePeriodSeconds"] for pod in leaving(job)] == [20] * 3)
    assert all("deletionTimestamp" in pod["metadata"] for pod in job.pods("launcher"))
    wait_for(lambda: not job.launcher)
    exits.release()
    box.submit(mpijob("next", 3)).wait_running()
