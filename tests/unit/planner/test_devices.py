"""DRA devices are counted like any other resource, and charged where a pool names their class."""

import pytest

from admission.model import keys
from admission.model.quantities import ONE
from admission.planner import queries
from sandbox.builders import container
from sandbox.claims import (
    GPU_CLASS,
    claiming,
    device,
    device_claim,
    device_class,
    device_request,
    device_template,
    resource_quota,
    resource_slice,
)
from tests.support.world import World

MODEL = f"device.attributes['{GPU_CLASS}'].model"


def with_devices(nodes=2, counted=True, **queue):
    world = World()
    world.apply(
        device_class(), device_template("eight", device_request(8)), device_template("two", device_request(2))
    )
    for index in range(nodes):
        world.node(f"n{index}", gpus=0)
        world.apply(resource_slice(f"n{index}"))
    if counted:
        world.pool("default", deviceClass=GPU_CLASS)
    world.queue("research", **{"guaranteed": nodes, "minRuntime": "0s"} | queue)
    return world


def submit(world, name, workers=1, template="eight", shared=False, **fields):
    world.submit(
        name, workers, worker={"containers": [container()]} | claiming(template, shared=shared), **fields
    )


def allocated(claim, node, *names):
    results = [{"request": "gpus", "driver": GPU_CLASS, "pool": node, "device": name} for name in names]
    on_node = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
    }
    return claim | {"status": {"allocation": {"devices": {"results": results}, "nodeSelector": on_node}}}


def test_they_are_charged_limited_pinned_and_preempted_for_across_a_restart():
    world = with_devices(3, guaranteed=2, limit=2)
    submit(world, "first", 2), submit(world, "second")
    world.settle().restart()
    assert (world.settle().workers("first"), world.why("second").reason) == (
        ["n0", "n1"],
        "InsufficientQuota",
    )
    assert world.usage() == {("research", "default"): 16 * ONE} and not world.pods["first-worker-0"].unpinned
    assert queries.pools(world.view)["default"].free == 8 * ONE
    submit(world, "urgent", 2, priority=1)
    assert (world.settle().sizes(), world.told("Preempted")) == ({"urgent": 2}, ["first"])


def test_without_a_pool_for_their_class_they_are_counted_but_not_charged():
    world = with_devices(1, counted=False)
    submit(world, "first"), submit(world, "second")
    assert (world.settle().sizes(), world.usage()) == ({"first": 1}, {})
    assert f"1 node with {GPU_CLASS} devices in use" in world.why("second").message


def test_a_plain_request_and_a_claim_each_go_to_the_nodes_that_can_serve_them():
    world = with_devices(1, guaranteed=2)
    world.node("plugin")
    world.submit("plain"), submit(world, "claims")
    assert (world.settle().workers("plain"), world.workers("claims")) == (["plugin"], ["n0"])


def test_an_elastic_job_grows_into_them_and_gives_them_back():
    world = with_devices(3)
    submit(world, "elastic", 1, up_to=3)
    assert world.settle().sizes() == {"elastic": 3}
    submit(world, "gang", 2)
    assert world.settle().sizes() == {"elastic": 1, "gang": 2}


@pytest.mark.parametrize(
    ("selector", "node"),
    [
        (f"{MODEL} == 'A100'", "n1"),
        (f"{MODEL}.lowerAscii().matches('^h1')", "n0"),
        (f"device.capacity['{GPU_CLASS}'].memory.compareTo(quantity('50Gi')) < 0", "n1"),
        (f"device.attributes['{GPU_CLASS}'].driverVersion.isGreaterThan(semver('1.9.0'))", "n1"),
        (f"device.attributes['{GPU_CLASS}'].driverVersion.isLessThan(semver('1.10.0-rc.1'))", "n0"),
        (
            f"cel.bind(a, device.attributes['{GPU_CLASS}'], a.?none.orValue('') == '' && a.model == 'A100')",
            "n1",
        ),
        (f"!has(device.attributes['other.example.com'].model) && {MODEL} in ['A100']", "n1"),
        (f"device.attributes['{GPU_CLASS}'].exists(name, name == 'model') && {MODEL} != 'H100'", "n1"),
    ],
)
def test_a_selector_picks_the_nodes_with_such_devices(selector, node):
    world = with_devices(2)
    older = [device(f"gpu-{n}", model="A100", memory="40Gi", version="1.10.0") for n in range(8)]
    world.apply(resource_slice("n1", older), device_template("picky", device_request(8, selector)))
    submit(world, "train", template="picky"), submit(world, "second", template="picky")
    assert (world.settle().workers("train"), world.pods["train-worker-0"].unpinned) == ([node], False)
    assert world.sizes() == {"train": 1}


def test_only_the_newest_slices_and_the_classes_own_devices_count():
    world = with_devices(1)
    world.apply(
        resource_slice("n0", [device("gpu-0"), device("gpu-1"), device("mig-0", "mig")], generation=2)
    )
    assert queries.pools(world.settle().view)["default"].capacity == 2 * ONE


def test_devices_that_others_hold_are_not_free():
    world = with_devices(2)
    world.foreign("other", gpus=0, node="n0", **claiming("two"))
    world.apply(kept := allocated(device_claim("kept", device_request()), "n1", "gpu-3"))
    submit(world, "train")
    assert (world.settle().sizes(), queries.pools(world.view)["default"].free) == ({}, 13 * ONE)
    world.unapply(kept)
    assert world.settle().workers("train") == ["n1"]


def test_a_shared_claim_keeps_its_pods_on_one_node_and_counts_once():
    world = with_devices(2)
    world.apply(claim := device_claim("shared", device_request(6)))
    submit(world, "train", 4, "shared", shared=True)
    assert (world.settle().workers("train"), world.usage()) == (
        ["n0"] * 4,
        {("research", "default"): 6 * ONE},
    )
    world.apply(allocated(claim, "n0", *(f"gpu-{n}" for n in range(6))))
    submit(world, "second", 1, "shared", shared=True)
    assert (world.settle().workers("second"), world.usage()) == (["n0"], {("research", "default"): 6 * ONE})


def test_all_devices_means_a_whole_node():
    world = with_devices(2)
    world.apply(device_template("all", device_request(None)))
    world.foreign("other", gpus=0, node="n0", **claiming("two"))
    submit(world, "train", template="all")
    assert (world.settle().workers("train"), world.usage()) == (["n1"], {("research", "default"): 8 * ONE})


def test_what_cannot_be_judged_is_still_charged():
    world, request = with_devices(1), device_request(4)
    request["devices"]["constraints"] = [{"matchAttribute": f"{GPU_CLASS}/model"}]
    world.apply(device_template("matched", request))
    submit(world, "train", template="matched")
    assert world.settle().pods["train-worker-0"].unpinned and world.usage() == {
        ("research", "default"): 4 * ONE
    }


def test_a_missing_template_or_class_is_named():
    world = with_devices(1)
    world.apply(device_template("odd", device_request(of="absent")))
    submit(world, "typo", template="eihgt"), submit(world, "driverless", template="odd")
    assert "there is no ResourceClaimTemplate eihgt" in world.settle().why("typo").message
    assert "there is no DeviceClass absent" in world.why("driverless").message
    world.pool("default", deviceClass="absent")
    assert queries.pools(world.settle().view)["default"].problems[0].reason == "DeviceClassUnusable"


def test_where_the_api_is_not_served_the_scheduler_decides():
    world = World(nodes=1)
    world.view.put_devices_served(False)
    submit(world, "train")
    assert world.settle().pods["train-worker-0"].unpinned


def test_a_resource_quota_on_the_class_is_honoured():
    world = with_devices(2)
    world.apply(resource_quota("devices", {f"{GPU_CLASS}.deviceclass.resource.k8s.io/devices": 8}))
    submit(world, "first"), submit(world, "second")
    assert (world.settle().sizes(), keys.GPU in world.nodes["n0"].allocatable) == ({"first": 1}, False)


def test_selectors_that_are_worded_differently_compete_for_the_same_devices():
    world = with_devices(1)
    large = f"device.capacity['{GPU_CLASS}'].memory.compareTo(quantity('80Gi')) >= 0"
    devices = [device(f"a{n}", model="A100", memory="40Gi") for n in range(4)] + [
        device(f"h{n}") for n in range(4)
    ]
    world.apply(resource_slice("n0", devices))
    for name, selector in {"one": f"{MODEL} == 'H100'", "two": large, "three": f"{MODEL} == 'A100'"}.items():
        world.apply(device_template(name, device_request(4, selector)))
        submit(world, name, template=name)
    assert world.settle().sizes() == {"one": 1, "three": 1}
    world.finish("one")
    assert world.settle().sizes() == {"two": 1, "three": 1}


def test_another_class_over_the_pools_devices_is_counted_and_charged_alike():
    world = with_devices(2, guaranteed=1, limit=1)
    world.apply(device_class("alias"), device_template("alias", device_request(8, of="alias")))
    submit(world, "first", template="alias"), submit(world.settle(), "second")
    assert world.settle().usage() == {("research", "default"): 8 * ONE}
    assert (world.sizes(), world.why("second").reason) == ({"first": 1}, "InsufficientQuota")


@pytest.mark.parametrize(
    ("selector", "pinned"),
    [
        (f"'{GPU_CLASS}' in device.attributes", True),
        ("!device.allowMultipleAllocations", True),
        (f"['A100', 'H100'].exists(each, each == {MODEL})", True),
        (f"{list(range(90))}.all(a, {list(range(90))}.all(b, a >= 0))", False),
        (f"'{'x' * 90}'.split('').all(a, a == 'x')", False),
    ],
)
def test_a_selector_is_evaluated_unless_that_could_take_long(selector, pinned):
    world = with_devices(1)
    world.apply(device_template("chosen", device_request(8, selector)))
    submit(world, "train", template="chosen")
    pod = world.settle().pods["train-worker-0"]
    assert pod.node == "n0" and pod.unpinned != pinned


def test_a_selector_that_no_device_passes_is_named_until_one_does():
    world = with_devices(1)
    world.apply(device_template("newest", device_request(1, f"{MODEL} == 'B200'")))
    submit(world, "train", template="newest")
    reason, message = world.settle().why("train")
    assert reason == "NeverFits" and "the selectors of ResourceClaimTemplate newest" in message
    world.apply(resource_slice("n0", [device("gpu", model="B200")]))
    assert world.settle().sizes() == {"train": 1}


def test_a_job_stays_charged_when_the_default_pool_that_named_its_class_is_deleted():
    world = with_devices()
    submit(world, "train")
    world.settle().view.put_pool("default", None)
    assert world.wait(600).usage() == {("research", "default"): 8 * ONE}


def test_a_quota_on_the_number_of_claims_counts_one_for_each_pod():
    world = with_devices()
    world.apply(resource_quota("team", {"count/resourceclaims.resource.k8s.io": 1}))
    submit(world, "two", 2), submit(world, "one")
    assert (world.settle().sizes(), world.why("two").reason) == ({"one": 1}, "NeverFits")
