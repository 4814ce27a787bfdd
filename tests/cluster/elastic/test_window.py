"""An elastic job's granted window follows capacity, quota and its declared range."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import foreign_pod, mpijob, priority_class, queue_policy
from tests.support.steps import (
    add_nodes,
    add_queue,
    catch_up,
    edit_queue,
    elastic,
    listed,
    uid,
    wait_training,
    window,
    with_priority,
)

pytestmark = pytest.mark.usefixtures("tidegate")


def test_the_window_follows_capacity_and_shows_in_status_events_and_metrics(box, tidegate):
    def metric(name, **labels):
        return tidegate.controller.metric(f"tidegate_{name}", queue="research", **labels)

    def resizes():
        return metric("resizes_total", direction="grow"), metric("resizes_total", direction="shrink")

    add_nodes(box, 3)
    add_queue(box)
    catch_up(box)
    grown, shrunk = resizes()
    job = wait_training(box.submit(elastic("train", 2, 6)), 3)
    launcher, first_two = uid(job.launcher), set(map(uid, job.workers[:2]))
    assert window(job) == (2, 3)
    assert "2 to 3 processes" in job.wait_event("Admitted")["message"]
    assert not job.events("Grown")

    box.add_nodes(1)
    wait_training(job, 4)
    assert "2 to 4 processes" in job.wait_event("Grown")["message"]
    assert (metric("granted_min_np"), metric("granted_max_np")) == (2, 4)

    rigid = box.submit(mpijob("rigid", 2)).wait_running()
    wait_training(job, 2)
    assert "from 4 to 2 workers to make room for default/rigid" in job.wait_event("Shrunk")["message"]
    assert (listed(job), job.replicas, window(job)) == (first_two, 2, (2, 2))
    assert (metric("granted_min_np"), metric("granted_max_np")) == (2 + 2, 2 + 2)  # The queue has two jobs.
    assert resizes() == (grown + 1, shrunk + 1)

    rigid.delete()
    wait_training(job, 4)
    assert "2 to 4 processes" in job.status["message"]
    assert uid(job.launcher) == launcher


def test_a_job_waits_for_its_minimum_in_whole_workers_and_stops_at_its_maximum(box):
    add_nodes(box, 1)
    add_queue(box)
    catch_up(box)
    job = box.submit(elastic("train", 6, 14, slotsPerWorker=4))
    assert "2 workers" in job.wait_reason("NeverFits", "InsufficientNodes")["message"]
    box.add_nodes(1)
    wait_training(job, 2)
    assert window(job) == (8, 8)
    assert job.launcher["metadata"]["annotations"][keys.HOSTS].startswith("v1 slots=4 min-np=8\n")
    box.add_nodes(2)
    wait_training(job, 3)
    catch_up(box)
    assert window(job) == (8, 12)


@pytest.mark.parametrize(
    ("flags", "slots", "nodes", "declared", "granted"),
    [
        ("-np 4 --min-np 2", 1, 2, (2, 4), (2, 2)),
        ("-np 8 --slots 4", 4, 3, (8, 16), (8, 12)),
    ],
)
def test_a_command_without_both_bounds_starts_on_what_is_free(box, flags, slots, nodes, declared, granted):
    add_nodes(box, nodes)
    add_queue(box)
    command = f"horovodrun {flags} --host-discovery-script discover_hosts.sh python train.py".split()
    job = wait_training(box.submit(mpijob("train", 4, command=command, slotsPerWorker=slots)), nodes)
    assert tuple(job.status["declared"].values()) == declared
    assert window(job) == granted


def test_a_lowered_quota_takes_cordoned_nodes_first_and_never_the_minimum(box):
    def set_limit(nodes):
        edit_queue(box, quotas=queue_policy(guaranteed=1, limit=nodes)["spec"]["quotas"])

    add_nodes(box, 4)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 4)), 4)
    before = job.workers
    box.cordon(before[1]["spec"]["nodeName"])
    catch_up(box)
    assert listed(job) == set(map(uid, before))  # A cordon alone ends nothing.

    set_limit(3)
    wait_training(job, 3)
    assert listed(job) == {uid(before[index]) for index in (0, 2, 3)}
    assert "above its limit" in job.wait_event("Shrunk")["message"]

    set_limit(1)
    wait_training(job, 2)
    catch_up(box)
    assert listed(job) == {uid(before[0]), uid(before[2])}


def test_spare_capacity_is_shared_evenly_and_by_higher_priority_first(box):
    add_nodes(box, 6)
    add_queue(box, guaranteed=6)
    box.api.create(priority_class("high", 100))
    first = wait_training(box.submit(elastic("first", 1, 6)), 6)
    second = wait_training(box.submit(elastic("second", 1, 6)), 3)
    wait_training(first, 3)

    urgent = wait_training(box.submit(elastic("urgent", 1, 4, run_policy=with_priority("high"))), 4)
    for job in (first, second):
        wait_training(job, 1)

    urgent.delete()
    settled = [wait_training(job, 3).status["resizedAt"] for job in (first, second)]
    catch_up(box)
    assert [job.status["resizedAt"] for job in (first, second)] == settled


def test_an_edited_range_applies_live_as_far_as_horovod_allows(box):
    add_nodes(box, 4)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 3)), 3)
    launcher = uid(job.launcher)

    job.annotate(keys.MAX_NP, "4")
    wait_training(job, 4)
    job.annotate(keys.MAX_NP, "3")
    wait_training(job, 3)
    assert "max-np was lowered" in job.wait_event("Shrunk")["message"]

    job.annotate(keys.MIN_NP, "3")
    wait_for(lambda: window(job) == (3, 3))
    rigid = box.submit(mpijob("rigid", 2))
    rigid.wait_reason("InsufficientNodes")

    job.annotate(keys.MIN_NP, "1")  # The launcher was started with 2, and cannot go below that.
    rigid.wait_running()
    wait_training(job, 2)
    assert window(job) == (2, 2)
    assert "applies at the next start" in job.status["message"]
    assert uid(job.launcher) == launcher

    job.annotate(keys.PAUSED, "true")
    job.annotate(keys.PAUSED, None)
    wait_for(lambda: window(job) == (1, 2))


@pytest.mark.slow
def test_a_job_whose_launcher_is_not_ready_is_not_resized_and_says_why(box):
    add_nodes(box, 2)
    add_queue(box)
    catch_up(box)
    hook = box.kubelet.never_ready("train-launcher-*")
    job = box.submit(elastic("train", 1, 4)).wait_running(2)
    box.add_nodes(1)
    rigid = box.submit(mpijob("rigid", 2))
    assert "hook" in job.wait_reason("NotResizable")["message"]
    job.wait_event("NotResizable")
    assert (window(job), rigid.state) == ((1, 2), "Queued")

    hook.release()
    rigid.wait_running()
    assert wait_training(job, 1).reason == "Running"


def test_a_slow_newcomer_is_listed_only_once_it_is_ready(box):
    add_nodes(box, 2)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 1, 4)), 2)
    sshd = box.kubelet.never_ready("train-worker-2")
    box.add_nodes(2)
    wait_for(lambda: len(job.nodes) == 4 and len(listed(job)) == 3)
    assert uid(box.api.get("pods", "train-worker-2")) not in listed(job)

    # The worker that does not train yet is the first to go, although its index is not the highest.
    training = listed(job)
    box.submit(mpijob("rigid", 1)).wait_running()
    assert listed(wait_training(job, 3)) == training
    sshd.release()
    box.add_nodes(1)
    wait_training(job, 4)


def test_a_job_grows_only_into_what_other_pods_leave(box):
    add_nodes(box, 2)
    add_queue(box)
    box.api.create(foreign_pod("inference", 3, "node-1"))
    catch_up(box)
    job = wait_training(box.submit(elastic("train", 2, 8, gpus=2)), 6)
    box.api.delete("pods", "inference")
    wait_training(job, 8)
