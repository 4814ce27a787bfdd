"""Scaling up and down with the real API server and scheduler, and a stand-in for either autoscaler."""

import pytest

from admission.model import keys
from sandbox import ApiError, wait_for
from sandbox.builders import capacity_pool, mpijob, queue_policy
from sandbox.standin_autoscaler import ATOMIC, Cloud, StandInAutoscaler
from tests.support.steps import elastic, wait_training

CLOUD = {"pool": "cloud"}
TAINT = {"key": "example.com/rented", "value": "yes", "effect": "NoSchedule"}
CLASSES = pytest.mark.parametrize("how", [{}, {"provisioningClass": ATOMIC}], ids=["placeholders", "request"])


def add_pool(box, **scaling):
    node = {"allocatable": {keys.GPU: 8}, "taints": [TAINT]}
    scaling = {"maxNodes": 6, "node": node} | scaling
    box.api.create(capacity_pool("cloud", CLOUD, tolerations=[TAINT], autoscaling=scaling))
    box.api.create(queue_policy(pool="cloud", growDelay="0s"))


def asking(box):
    kinds = {"pods", "provisioningrequests", "podtemplates"} & box.api.resources()
    return [each for kind in sorted(kinds) for each in box.api.list(kind, labels=keys.NODE_REQUEST)]


def kept(box):
    nodes = (each["metadata"] for each in box.api.list("nodes"))
    return {each["name"] for each in nodes if keys.KEEP_NODE.items() <= each.get("annotations", {}).items()}


@pytest.mark.parametrize(
    ("how", "karpenter"),
    [({}, False), ({}, True), ({"provisioningClass": ATOMIC}, False)],
    ids=["pods", "karpenter", "request"],
)
def test_a_gang_gets_just_the_nodes_that_it_lacks_and_nothing_else_keeps_them(box, tidegate, how, karpenter):
    box.add_node("idle", labels=CLOUD, taints=[TAINT])
    add_pool(box, **how)
    with StandInAutoscaler(box, cloud := Cloud(CLOUD, [TAINT]), karpenter) as autoscaler:
        job = box.submit(mpijob("train", 5, gpus=4, launcher={"nodeSelector": {keys.HOSTNAME: "idle"}}))
        job.wait_running()
        assert len(autoscaler.ordered) == 2 and job.status["starts"] == 1
        wait_for(lambda: not asking(box) and not kept(box))

        cloud.unneeded_seconds = 0
        box.finish(job)
        assert autoscaler.removed == [] and job.wait_state("Finished").status["starts"] == 1
        wait_for(lambda: not autoscaler.nodes)
    assert job.events("ScalingUp") and tidegate.controller.metric("tidegate_scale_ups_total", pool="cloud")


@pytest.mark.slow
@CLASSES
def test_partial_nodes_are_kept_until_it_gives_up_and_it_asks_again(box, tidegate, cli, how):
    add_pool(box, timeout="7s", **how)
    cloud = Cloud(CLOUD, [TAINT], stock=2, takes_orders_beyond_stock=True, unneeded_seconds=2)
    with StandInAutoscaler(box, cloud) as autoscaler:
        job = box.submit(mpijob("train", 3))
        job.wait_reason("ScalingUp")
        wait_for(lambda: len(kept(box)) == 2)
        assert tidegate.controller.metric("tidegate_nodes_requested", pool="cloud") == 1
        assert not job.pods() and "it may grow to 6, and 1 more are asked for" in cli("explain train").stdout
        assert "1 node did not come within 7s" in job.wait_reason("ScaleUpFailed")["message"]
        wait_for(lambda: len(autoscaler.removed) == 2 and not asking(box))
        cloud.stock = 3
        job.wait_running()
    assert tidegate.controller.metric("tidegate_failed_scale_ups_total", pool="cloud")


@CLASSES
def test_a_new_controller_adopts_a_request_and_deletes_one_whose_job_has_gone(box, tidegate, how):
    add_pool(box, **how)
    with StandInAutoscaler(box, Cloud(CLOUD, [TAINT], stock=0)):
        stays, goes = (box.submit(mpijob(name, 2)) for name in ("stays", "goes"))
        before = wait_for(lambda: (found := asking(box)) and len(found) == 4 and found)
        tidegate.stop_controllers()
        goes.delete()
        tidegate.start()
        own = {
            e["metadata"]["uid"]
            for e in before
            if e["metadata"]["annotations"]["tidegate.io/for-job"].endswith("stays")
        }
        wait_for(lambda: {each["metadata"]["uid"] for each in asking(box)} == own)
        stays.annotate(keys.PAUSED, "true")
        wait_for(lambda: not asking(box))


def test_a_failed_request_is_given_up_at_once_in_the_autoscalers_words(box, tidegate):
    add_pool(box, provisioningClass="queued-provisioning.gke.io")
    with StandInAutoscaler(box, Cloud()) as autoscaler:
        job = box.submit(mpijob("train", 2))
        [request] = wait_for(lambda: box.api.list("provisioningrequests"))
        assert (
            request["spec"]["podSets"][0]["count"] == 2
            and request["metadata"]["ownerReferences"][0]["uid"] == job.uid
        )
        autoscaler.set_condition(request, "Failed", True, "QuotaExceeded")
        assert "the autoscaler says: stand-in: QuotaExceeded" in job.wait_reason("ScaleUpFailed")["message"]


def test_spare_workers_use_the_early_nodes_and_make_way_when_the_last_comes(box, tidegate):
    add_pool(box)
    with StandInAutoscaler(box, cloud := Cloud(CLOUD, [TAINT], stock=3)) as autoscaler:
        grower = box.submit(elastic("grower", 1, 6)).wait_running()
        job = box.submit(mpijob("train", 3))
        wait_training(grower, 3)
        cloud.stock = 9
        job.wait_running()
        assert len(autoscaler.ordered) == 4 and grower.replicas == 1


def test_release_lets_go_with_the_controller_down_and_leaves_an_administrators_annotation(box, tidegate, cli):
    own = {"karpenter.sh/do-not-disrupt": "true"}
    box.add_node("idle", labels=CLOUD, taints=[TAINT])
    box.api.patch("nodes", "idle", {"metadata": {"annotations": own}})
    add_pool(box)
    box.submit(mpijob("train", 2))
    wait_for(lambda: kept(box) and asking(box))
    tidegate.stop_controllers()
    cli("release --all")
    wait_for(lambda: not asking(box))
    annotations = box.api.get("nodes", "idle")["metadata"]["annotations"]
    assert {key: value for key, value in annotations.items() if key in (keys.KEPT, *keys.KEEP_NODE)} == own


def test_the_controller_may_change_nothing_else_on_a_node_and_run_no_other_pod(box, install):
    def refusal(method, path, body):
        headers = {"Impersonate-User": keys.CONTROLLER_ACCOUNT}
        headers |= {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        with pytest.raises(ApiError) as raised:
            box.api.request(method, path, body, headers)
        return str(raised.value)

    box.add_node("n")
    for patch in (
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"spec": {"unschedulable": True}},
    ):
        assert "may change only the annotations" in refusal("PATCH", box.api.path("nodes", "n"), patch)
    add_pool(box)
    install.start()
    box.submit(mpijob("train", 1))
    [placeholder] = wait_for(lambda: asking(box))
    spec, path = placeholder["spec"], box.api.path("pods", namespace=keys.NAMESPACE)
    for changed in (
        {"serviceAccountName": "tidegate-webhooks"},
        {"volumes": [{"name": "keys", "secret": {"secretName": "any"}}]},
        {"containers": [spec["containers"][0] | {"command": ["sh"]}]},
    ):
        assert "only as a dry run, or as a placeholder" in refusal(
            "POST", path, {"metadata": {"name": "x"}, "spec": spec | changed}
        )
