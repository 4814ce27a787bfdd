"""Nodes that die, shut down or reject pods strand no gang."""

import json

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob, priority_class
from tests.support.steps import add_queue, elastic, leaving, uid, wait_training, with_priority

pytestmark = pytest.mark.usefixtures("tidegate")


def test_a_job_on_a_dead_node_runs_elsewhere_even_if_its_launcher_was_already_being_evicted(box, tidegate):
    """The Job controller keeps such a launcher, by a finalizer, until a kubelet says that it has ended."""
    box.add_nodes(3)
    add_queue(box, lostNodeTimeout="Never")
    job = box.submit(mpijob("train", run_policy={"backoffLimit": 0})).wait_running()
    job.wait_reason("Running")
    launcher = job.launcher
    dead = launcher["spec"]["nodeName"]
    box.kubelet.set_node_ready(dead, False)
    box.api.evict(launcher["metadata"]["name"])
    wait_for(lambda: job.reason == "Stopping" and "Suspended" in job.conditions)
    assert job.pods("launcher")[0]["metadata"]["finalizers"] == [keys.JOB_TRACKING]

    box.api.patch("queuepolicies", "research", {"spec": {"lostNodeTimeout": "1s"}})
    wait_for(lambda: uid(launcher) not in job.uids)
    assert dead not in job.wait_running().nodes
    assert "by force" in job.wait_event("PodLost")["message"]
    assert tidegate.controller.metric("tidegate_lost_pods_total", queue="research") >= 2


def test_a_worker_that_succeeds_as_its_node_shuts_down_is_replaced(box):
    box.add_nodes(3)
    add_queue(box)
    job = box.submit(mpijob("train")).wait_running()
    job.wait_reason("Running")
    box.kubelet.shut_down("node-1")
    assert "TerminationByKubelet" in job.wait_event("WorkerReplaced")["message"]
    wait_for(lambda: job.nodes == ["node-0", "node-2"])
    job.wait_running()


def test_a_node_that_rejects_several_jobs_is_avoided_shown_and_remembered_by_the_next_leader(box, tidegate):
    box.add_nodes(4)
    add_queue(box)
    broken = box.kubelet.reject("node-0")
    for name in "abc":
        assert box.submit(mpijob(name, 1)).wait_running().nodes != ["node-0"]
    wait_for(lambda: "failingNodes" in str(box.api.get("queuepolicies", "research").get("status")))
    assert tidegate.controller.metric("tidegate_node_failing", node="node-0", pool="default") == 1
    wait_for(lambda: "UnexpectedAdmissionError" in box.kubectl("describe", "node", "node-0").stdout)
    assert "node node-0 failed 3 jobs" in tidegate.cli("queues").stdout
    assert "node node-0 failed 3 jobs" in tidegate.cli("doctor", check=False).stdout

    tidegate.stop_controllers()
    tidegate.start()
    late = box.submit(mpijob("late", 1))
    assert "1 node avoided for failing several jobs" in late.wait_reason("InsufficientNodes")["message"]
    explained = json.loads(tidegate.cli("explain", "late", "-o", "json").stdout)["explanation"]
    assert "pool default: 1 node avoided for failing several jobs" in explained["ruledOut"]
    assert len(box.kubelet.rejected) == 3

    broken.release()
    box.cordon("node-0"), box.cordon("node-0", False)
    assert late.wait_running().nodes == ["node-0"]


def test_a_worker_that_its_launcher_complains_of_is_replaced_on_another_node(box):
    box.add_nodes(3)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 2, 2)), 2)
    launcher, worker = job.launcher, job.workers[1]

    def heard():
        box.kubelet.report_failed_probe(launcher, f"tidegate: unusable {uid(worker)}=crashing\n")
        return wait_quietly(lambda: job.events("WorkerReplaced"))

    assert "its ranks kept crashing" in wait_for(heard)[0]["message"]
    wait_for(lambda: job.nodes == ["node-0", "node-2"])
    assert uid(wait_training(job, 2).launcher) == uid(launcher)


def wait_quietly(condition):
    """A launcher repeats its complaint, and the kubelet passes on only so many."""
    try:
        return wait_for(condition, timeout=3)
    except TimeoutError:
        return None


def test_one_elastic_job_is_evicted_and_its_kubelets_hear_of_the_short_grace_period_first(box):
    box.add_nodes(2)
    add_queue(box)
    box.api.create(priority_class("high", 100))
    box.kubelet.ignore_sigterm("*-worker-*")
    slow = {"terminationGracePeriodSeconds": 3}
    jobs = [wait_training(box.submit(elastic(name, 1, 1, worker=slow)), 1) for name in "ab"]
    urgent = box.submit(mpijob("urgent", 1, run_policy=with_priority("high")))
    [worker] = wait_for(lambda: [pod for job in jobs for pod in leaving(job)])
    assert worker["spec"]["terminationGracePeriodSeconds"] == 303
    urgent.wait_running()
    assert sorted(job.state for job in jobs) == ["Admitted", "Queued"]
