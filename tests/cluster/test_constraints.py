"""Volumes, devices, affinity, quotas and priorities, with the real scheduler and controllers."""

import pytest

from admission.model import keys
from sandbox import claims, wait_for
from sandbox.builders import capacity_pool, container, foreign_pod, manifest, mpijob, priority_class
from tests.support.rules import ZONE, near, workers_of
from tests.support.steps import add_queue, with_priority

URGENT = {"run_policy": with_priority("high")}


@pytest.fixture
def zones(box, tidegate):
    for zone in "ab":
        box.add_node(zone, labels={ZONE: zone})
    box.api.create(priority_class("high", 100))
    add_queue(box, guaranteed=2, minRuntime="0s")


@pytest.fixture
def devices(box, tidegate):
    """Two nodes whose GPUs are DRA devices. Those of node a are of two models."""
    box.api.create(claims.device_class())
    for node, models in (("a", ["A100", "H100"]), ("b", ["H100", "H100"])):
        box.add_node(node, gpus=0)
        box.api.create(
            claims.resource_slice(node, [claims.device(f"gpu-{n}", model=m) for n, m in enumerate(models)])
        )
    box.api.create(capacity_pool("default", {}, deviceClass=claims.GPU_CLASS))
    box.api.create(priority_class("high", 100))
    add_queue(box, guaranteed=2, minRuntime="0s")


def claiming(template):
    return {"containers": [container()]} | claims.claiming(template)


def is_pinned(pod):
    return "matchFields" in str(
        pod["spec"]["affinity"]["nodeAffinity"].get("requiredDuringSchedulingIgnoredDuringExecution")
    )


def test_a_gang_waits_for_its_claim_and_then_evicts_in_the_volumes_zone(box, zones):
    low = {
        zone: box.submit(mpijob(f"low-{zone}", 1, worker={"nodeSelector": {ZONE: zone}})).wait_running()
        for zone in "ab"
    }
    urgent = box.submit(mpijob("urgent", 1, worker=claims.mounting("data"), **URGENT))
    assert "there is no PersistentVolumeClaim data" in urgent.wait_reason("Invalid")["message"]
    for item in claims.bound_claim("data", on={ZONE: "a"}):
        box.api.create(item)
    assert urgent.wait_running().nodes == ["a"] and is_pinned(urgent.workers[0])
    assert (low["a"].status["requeues"], low["b"].status.get("requeues")) == (1, None)


def test_a_gang_goes_whole_into_the_clique_that_holds_it(box, tidegate):
    for node in ("a0", "a1", "b0", "b1"):
        box.add_node(node, labels={"clique": node[0]})
    add_queue(box)
    box.api.create(foreign_pod("other", node="a0"))
    assert box.submit(
        mpijob("train", 2, worker=near("clique", workers_of("train")))
    ).wait_running().nodes == ["b0", "b1"]


def test_the_scheduler_preempts_a_filler_for_a_gang(box, zones):
    box.api.create(priority_class("filler", -1))
    box.api.create(foreign_pod("idle-check", node="a", priorityClassName="filler"))
    assert sorted(box.submit(mpijob("train", 2)).wait_running().nodes) == ["a", "b"]
    assert not box.api.find("pods", "idle-check")


def test_a_resource_quota_is_waited_for(box, zones):
    box.api.create(claims.resource_quota("team", {f"requests.{keys.GPU}": 8}))
    wait_for(lambda: box.api.get("resourcequotas", "team")["status"].get("used"))
    first = box.submit(mpijob("first", 1)).wait_running()
    second = box.submit(mpijob("second", 1))
    assert "ResourceQuota team" in second.wait_reason("InsufficientQuota")["message"]
    box.finish(first)
    assert not second.wait_running().status.get("requeues")


def test_a_job_that_a_disruption_budget_guards_is_not_the_victim(box, zones):
    plain, guarded = (box.submit(mpijob(name, 1)).wait_running() for name in ("plain", "guarded"))
    spec = {"minAvailable": 1, "selector": {"matchLabels": workers_of("guarded")}}
    box.api.create(manifest("policy/v1", "PodDisruptionBudget", "guard", spec=spec))
    box.submit(mpijob("peer", 1)).wait_reason("InsufficientNodes")
    box.submit(mpijob("urgent", 1, **URGENT)).wait_running()
    assert (plain.state, guarded.state) == ("Queued", "Admitted")


def test_dra_gpus_are_charged_and_preempted_for(box, tidegate, devices):
    box.api.create(claims.device_template("two", claims.device_request(2)))
    low = box.submit(mpijob("low", 2, worker=claiming("two"))).wait_running()
    assert all(map(is_pinned, low.workers))
    wait_for(lambda: tidegate.controller.metric("tidegate_quota_used") == 4)
    box.submit(mpijob("urgent", 1, worker=claiming("two"), **URGENT)).wait_running()
    low.wait_reason("InsufficientNodes")
    assert "room for 1 such worker" in tidegate.cli("explain", "low").stdout


def test_what_cannot_be_judged_is_left_to_the_scheduler_and_evicts_only_once(box, devices):
    request = claims.device_request(2)
    request["devices"]["constraints"] = [{"matchAttribute": f"{claims.GPU_CLASS}/model"}]
    box.api.create(claims.device_template("alike", request))
    first = box.submit(mpijob("first", 1, worker=claiming("alike"), **URGENT)).wait_running()
    assert (first.workers[0]["metadata"]["annotations"][keys.NODE], first.nodes) == ("a", ["b"])

    box.api.create(claims.device_template("two", claims.device_request(2)))
    low = box.submit(mpijob("low", 1, worker=claiming("two"))).wait_running()
    second = box.submit(mpijob("second", 1, worker=claiming("alike"), **URGENT))
    wait_for(lambda: any("cannot allocate" in str(pod["status"]) for pod in second.workers))
    box.api.patch("queuepolicies", "research", {"spec": {"startTimeout": "3s"}})
    assert "cannot allocate all claims" in second.wait_event("Requeued")["message"]
    wait_for(lambda: "evicts nobody more" in second.status["message"])
    assert (low.wait_running().status["lastRequeue"]["cause"], second.state) == ("Preempted", "Queued")
