"""Small jobs make way for a starved gang, and spare workers for other people's pods."""

import pytest

from sandbox import wait_for
from sandbox.builders import foreign_pod, mpijob, priority_class
from tests.support.steps import add_nodes, add_queue, catch_up, edit_queue, elastic, wait_training, window

pytestmark = pytest.mark.usefixtures("tidegate")


def node_of(box, pod):
    return box.api.get("pods", pod)["spec"].get("nodeName")


def wait_unschedulable(box, pod):
    wait_for(lambda: "Unschedulable" in str(box.api.get("pods", pod)["status"].get("conditions")))
    catch_up(box)


@pytest.mark.parametrize("queue", ["research", "other"], ids=["in its queue", "in another"])
def test_a_large_gang_is_overtaken_only_until_reserve_after(box, queue):
    add_nodes(box, 4)
    add_queue(box, guaranteed=0)
    add_queue(box, "other", guaranteed=0)
    early = box.submit(mpijob("early", 1, queue=queue)).wait_state("Admitted")
    large = box.submit(mpijob("large", 4))
    large.wait_reason("InsufficientNodes")
    overtaker = box.submit(mpijob("overtaker", 1, queue=queue)).wait_state("Admitted")

    edit_queue(box, reserveAfter="1ms")
    catch_up(box)
    late = box.submit(mpijob("late", 1, queue=queue))
    assert "default/large" in late.wait_reason("BehindStarvedJob")["message"]
    for job in (early, overtaker):
        box.finish(job)
    large.wait_running()
    assert "starts" not in late.status


def test_nodes_that_are_held_for_a_starved_gang_are_used_by_spare_workers(box):
    add_nodes(box, 2)
    add_queue(box, reserveAfter="0s")
    rigid = box.submit(mpijob("rigid", 1)).wait_running()
    stretchy = wait_training(box.submit(elastic("stretchy", 1, 4)), 1)
    large = box.submit(mpijob("large", 3))
    box.add_nodes(2)
    wait_training(stretchy, 3)
    assert large.state == "Queued"

    rigid.delete()
    large.wait_running()
    wait_training(stretchy, 1)


def test_a_spare_worker_leaves_for_an_inference_pod_and_does_not_take_the_node_back(box):
    add_nodes(box, 3)
    add_queue(box)
    catch_up(box)
    job = wait_training(box.submit(elastic("train", 2, 3)), 3)
    commit = box.kubelet.never_exit("train-worker-*")
    box.api.create(foreign_pod("inference", 4))
    assert "default/inference" in job.wait_event("Shrunk")["message"]

    box.scheduler.kill()  # so that the node stands empty for a while
    commit.release()
    wait_training(job, 2)
    catch_up(box)
    box.scheduler.start()
    assert wait_for(lambda: node_of(box, "inference")) not in job.nodes
    assert window(job) == (2, 2) and not job.events("Grown")

    box.api.delete("pods", "inference")
    wait_training(job, 3)


def test_no_worker_leaves_for_a_lesser_pod_or_a_hopeless_one_or_from_the_minimum(box):
    add_nodes(box, 3)
    add_queue(box)
    box.api.create(priority_class("scavenger", -10))
    job = wait_training(box.submit(elastic("train", 2, 3)), 3)
    box.api.create(foreign_pod("lesser", priorityClassName="scavenger"))
    box.api.create(foreign_pod("too-large", 9))
    box.api.create(foreign_pod("elsewhere", nodeSelector={"zone": "nowhere"}))
    for pod in ("lesser", "too-large", "elsewhere"):
        wait_unschedulable(box, pod)
    assert window(job) == (2, 3)

    box.api.delete("pods", "lesser")
    box.api.create(foreign_pod("first"))
    wait_for(lambda: node_of(box, "first"))
    box.api.create(foreign_pod("second"))
    wait_unschedulable(box, "second")
    assert window(job) == (2, 2) and len(job.ready_workers) == 2
