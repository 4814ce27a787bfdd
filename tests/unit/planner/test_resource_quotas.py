"""A gang starts only if its namespace's ResourceQuotas let all its pods be created."""

import pytest

from admission.model import keys
from sandbox.builders import container, manifest
from sandbox.claims import claim_spec, mounting, resource_quota, storage_class
from tests.support.world import World

GPUS = f"requests.{keys.GPU}"


def limited(hard, nodes=4, **spec):
    world = World(nodes, minRuntime="0s")
    world.apply(resource_quota("team", hard, **spec))
    return world


def test_it_waits_for_the_quota_and_says_so():
    world = limited({GPUS: 24})
    world.foreign("other", node="n0")
    world.submit("first"), world.submit("second", 2), world.submit("huge", 4)
    assert world.settle().sizes() == {"first": 1}
    said = f"needs 16 {GPUS}; ResourceQuota team of namespace default has 16 of 24 in use"
    assert (world.why("second"), world.why("huge").reason) == (("InsufficientQuota", said), "NeverFits")
    world.remove("other")
    assert world.settle().sizes() == {"first": 1, "second": 2}


def test_nobody_in_another_namespace_is_evicted_for_a_gang_that_the_quota_would_refuse():
    world = limited({"pods": 2}, nodes=2)
    world.submit("low", 2, namespace="other")
    world.settle().submit("urgent", 2, priority=1)
    assert world.wait(3600).told("Preempted") == []
    world.apply(resource_quota("team", {"pods": 3}))
    assert world.settle().sizes() == {"urgent": 2}


def test_a_lower_priority_gives_up_the_quota_though_nodes_are_free():
    world = limited({GPUS: 8})
    world.submit("low")
    world.settle().submit("urgent", priority=1)
    assert (world.settle().sizes(), world.told("Preempted")) == ({"urgent": 1}, ["low"])


def test_an_elastic_job_grows_only_to_the_quota_and_gives_it_back():
    world = limited({GPUS: 24})
    world.submit("elastic", 1, up_to=4)
    assert world.wait(600).sizes() == {"elastic": 3}
    world.submit("gang", 2)
    assert world.wait(600).sizes() == {"elastic": 1, "gang": 2}


@pytest.mark.parametrize(
    ("scope", "running"),
    [
        ({"scopes": ["Terminating"]}, 1),
        ({"scopes": ["NotTerminating"]}, 0),
        ({"scopes": ["NotBestEffort"]}, 1),
        (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["p5"]}]
                }
            },
            0,
        ),
        (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["p6"]}]
                }
            },
            1,
        ),
    ],
)
def test_only_a_quota_whose_scope_covers_the_pods_counts(scope, running):
    world = limited({"pods": 0}, **scope)
    world.submit("train", worker={"priorityClassName": world.priority_class(5)})
    assert len(world.settle().sizes()) == running


def test_limits_count_and_must_be_stated_or_defaulted():
    world = limited({"limits.cpu": 10})
    worker = {"containers": [container(resources={"requests": {"cpu": 1}, "limits": {"cpu": 4}})]}
    world.submit("two", 2, worker=worker), world.submit("three", 3, worker=worker)
    assert (
        world.settle()
        .why("two")
        .message.endswith("launcher's pods; give each container resources.limits.cpu")
    )
    defaults = manifest(
        "v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container", "default": {"cpu": 1}}]}
    )
    defaults["metadata"]["namespace"] = "default"
    world.apply(defaults)
    assert (world.settle().sizes(), world.why("three").reason) == ({"two": 2}, "NeverFits")


@pytest.mark.parametrize(("pods", "left"), [(100, []), (2, ["filler"])])
def test_a_filler_of_the_namespace_is_displaced_unless_it_holds_the_quota(pods, left):
    world = limited({"pods": pods}, nodes=1)
    world.foreign("filler", node="n0", priority=-1)
    world.submit("train")
    assert [pod.name for pod in world.settle().pods.values() if not pod.job] == left
    assert world.sizes() == ({} if left else {"train": 1})


def test_a_starved_job_that_lacks_it_holds_up_only_its_own_namespace():
    world = limited({GPUS: 24}, nodes=6)
    world.submit("running", 2), world.submit("starved", 2)
    world.wait(3700).submit("small"), world.submit("elsewhere", namespace="other")
    assert world.settle().sizes() == {"running": 2, "elsewhere": 1}
    world.finish("running")
    assert world.settle().sizes() == {"starved": 2, "small": 1, "elsewhere": 1}


@pytest.mark.parametrize(("entry", "starts"), [("pods", True), ("count/pods", False)])
def test_finished_pods_count_only_as_objects(entry, starts):
    world = limited({entry: 2})
    world.foreign("done", gpus=0, node="n0")
    world.put_pod(world.pods["done"], phase="Succeeded")
    world.submit("train")
    assert bool(world.settle().sizes()) == starts
    world.remove("done")
    assert world.settle().sizes() == {"train": 1}


@pytest.mark.parametrize(
    ("entry", "hard", "used", "needed"),
    [
        ("persistentvolumeclaims", "3", "2", "2"),
        ("requests.storage", "3Gi", "2Gi", "2Gi"),
        ("fast.storageclass.storage.k8s.io/requests.storage", "2Gi", "1Gi", "2Gi"),
    ],
)
def test_nobody_is_evicted_for_ephemeral_volumes_that_it_would_refuse(entry, hard, used, needed):
    world, quota = World(2, minRuntime="0s"), resource_quota("team", {entry: hard})
    world.apply(storage_class("fast"), quota | {"status": {"used": {entry: used}}})
    world.submit("low", 2)
    world.settle().submit("urgent", 2, priority=1, worker=mounting(claim_spec(storage_class="fast")))
    assert world.settle().why("urgent") == (
        "InsufficientQuota",
        f"needs {needed} {entry}; ResourceQuota team of namespace default has {used} of {hard} in use",
    )
    world.apply(quota)
    assert world.settle().sizes() == {"urgent": 2}
