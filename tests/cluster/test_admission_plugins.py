"""A job that runs without the queue label runs with it, whatever admission does to its pods."""

import json

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import container, manifest, mpijob, priority_class
from tests.support.steps import add_queue, catch_up, elastic, wait_training, with_priority

pytestmark = pytest.mark.usefixtures("tidegate")

GPU_TAINT = {"key": keys.GPU, "value": "present", "effect": "NoSchedule"}
TEAM_TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
DEFAULT_TOLERATIONS = "scheduler.alpha.kubernetes.io/defaultTolerations"


def add_tainted_nodes(box, count, taint=GPU_TAINT):
    box.add_node("head", gpus=0)
    for index in range(count):
        box.add_node(f"gpus-{index}", taints=[taint])


def test_on_nodes_tainted_for_their_gpus_jobs_start_in_order_grow_and_preempt(box, tidegate):
    add_tainted_nodes(box, 2)
    add_queue(box)
    box.api.create(priority_class("high", 100))
    first, second = box.submit(elastic("first", 2, 3)), box.submit(mpijob("second", 2))
    wait_training(first, 2)
    assert "in use" in second.wait_reason("InsufficientNodes")["message"]
    explained = json.loads(tidegate.cli("explain", "second", "-o", "json").stdout)["explanation"]
    assert "taint" not in str(explained)
    box.add_node("more", taints=[GPU_TAINT])
    wait_training(first, 3)
    box.submit(mpijob("urgent", 3, run_policy=with_priority("high"))).wait_running()
    assert not [event for job in (first, second) for event in job.events() if "NeverFits" in event["message"]]


def test_a_running_job_grows_onto_the_first_tainted_node(box):
    box.add_nodes(1)
    add_queue(box)
    job = wait_training(box.submit(elastic("train", 1, 2)), 1)
    box.add_node("tainted", taints=[GPU_TAINT])
    wait_training(job, 2)


def test_a_waiting_job_starts_on_the_first_tainted_node(box):
    box.add_nodes(1)
    add_queue(box)
    box.submit(mpijob("running", 1)).wait_running()
    job = box.submit(mpijob("train", 1))
    job.wait_reason("InsufficientNodes")
    box.add_node("tainted", taints=[GPU_TAINT])
    assert job.wait_running().nodes == ["tainted"]


def test_a_namespaces_default_tolerations_count_for_the_launcher_too_and_only_there(box):
    box.add_node("only", taints=[TEAM_TAINT])
    add_queue(box)
    box.add_namespace("team-a")
    tolerations = json.dumps([TEAM_TAINT | {"operator": "Equal"}])
    box.api.patch("namespaces", "team-a", {"metadata": {"annotations": {DEFAULT_TOLERATIONS: tolerations}}})
    outsider = box.submit(mpijob("outsider", 1))
    assert outsider.wait_reason("NeverFits")["message"].endswith(
        "add a toleration for the taint to the pod template"
    )
    box.submit(mpijob("train", 1, namespace="team-a")).wait_running()
    assert not outsider.pods() and "starts" not in outsider.status


def test_a_runtime_class_brings_its_tolerations_and_its_node_selector(box):
    box.add_node("head", gpus=0)
    box.add_node("plain")
    box.add_node("sandboxed", labels={"runtime": "kata"}, taints=[TEAM_TAINT])
    add_queue(box)
    scheduling = {"nodeSelector": {"runtime": "kata"}, "tolerations": [{"key": "team", "operator": "Exists"}]}
    box.api.create(manifest("node.k8s.io/v1", "RuntimeClass", "kata", handler="kata", scheduling=scheduling))
    job = box.submit(mpijob("train", 1, worker={"runtimeClassName": "kata"}))
    assert job.wait_running().nodes == ["sandboxed"]


def test_a_webhook_that_lowers_a_request_lets_in_a_job_that_seemed_too_large(box, mutate_workers):
    mutate_workers([{"op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": "1"}])
    box.add_nodes(1)
    add_queue(box)
    greedy = container(resources={"requests": {"cpu": 100}, "limits": {keys.GPU: 8}})
    box.submit(mpijob("train", 1, worker={"containers": [greedy]})).wait_running()


def test_a_dry_run_that_is_refused_is_explained_and_holds_up_nobody(box):
    add_tainted_nodes(box, 1)
    add_queue(box)
    refused = box.submit(mpijob("refused", 1, worker={"serviceAccountName": "mistyped"}))
    box.submit(mpijob("train", 1)).wait_running()
    assert '"mistyped" not found' in refused.wait_reason("Backoff")["message"]


def test_a_sweep_shares_its_dry_runs(box):
    add_tainted_nodes(box, 1)
    add_queue(box, stopPolicy="Hold")
    catch_up(box)
    earlier = len(box.writes(keys.CONTROLLER_ACCOUNT))
    for rate in range(5):
        worker = {"containers": [container(8, name="sweep", env=[{"name": "RATE", "value": str(rate)}])]}
        job = box.submit(mpijob(f"sweep-{rate}", 1, worker=worker))
    wait_for(lambda: job.status.get("measuredWorker", {}).get("dryRun"))
    writes = box.writes(keys.CONTROLLER_ACCOUNT)[earlier:]
    assert 1 <= sum(write["requestURI"].endswith("/pods?dryRun=All") for write in writes) <= 4
