"""Pods with volume claims are judged, and pinned, like any other."""

import pytest

from admission.model import keys
from sandbox.builders import manifest
from sandbox.claims import (
    CSI_DRIVER,
    bound_claim,
    claim_spec,
    csi_node,
    mounting,
    storage_class,
    volume,
    volume_claim,
)
from tests.support.rules import ZONE
from tests.support.world import World, zoned

BY_HAND = "kubernetes.io/no-provisioner"


def test_only_the_gang_in_the_volumes_zone_is_evicted():
    world = zoned(a=1, b=1)
    world.apply(*bound_claim("data", on={ZONE: "a"}))
    for zone in "ab":
        world.submit(f"low-{zone}", worker={"nodeSelector": {ZONE: zone}})
        world.wait(60)
    world.submit("urgent", priority=1, worker=mounting("data"))
    assert (world.wait(3600).workers("urgent"), world.told("Preempted")) == (["a0"], ["low-a"])
    assert not world.pods["urgent-worker-0"].unpinned


def test_the_zone_label_of_an_old_volume_confines_it_too():
    world, (old, claim) = zoned(a=1, b=1, c=1), bound_claim("data")
    old["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": "b__c"}
    world.apply(old, claim)
    world.submit("train", 2, worker=mounting("data")), world.submit("large", 3, worker=mounting("data"))
    assert sorted(world.settle().workers("train")) == ["b0", "c0"]
    assert "1 node out of reach of PersistentVolumeClaim data" in world.why("large").message


def deleted(claim):
    return claim | {"metadata": claim["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([], "there is no PersistentVolumeClaim data in namespace default"),
        ([volume_claim("data")], "PersistentVolumeClaim data is not bound"),
        ([bound_claim("data")[1]], "there is no PersistentVolume default-data"),
        ([bound_claim("data")[0], deleted(bound_claim("data")[1])], "is being deleted"),
        ([bound_claim("data")[1] | {"status": {"phase": "Lost"}}], "has lost its volume"),
        (bound_claim("data", "ReadWriteOncePod"), "ReadWriteOncePod, but 2 of its pods mount it"),
        (
            [storage_class("local", BY_HAND), volume_claim("data", storage_class="local")],
            "no available PersistentVolume",
        ),
    ],
    ids=["missing", "unbound", "volume gone", "deleted", "lost", "for one pod", "no volume"],
)
def test_a_gang_whose_claim_is_unusable_evicts_nobody_until_it_is_mended(objects, words):
    world = zoned(a=2)
    world.apply(*objects)
    world.submit("low", 2)
    world.settle().submit("urgent", 2, priority=1, worker=mounting("data"))
    reason, message = world.wait(3600).why("urgent")
    assert (reason, words in message, world.told("Preempted")) == ("Invalid", True, [])
    world.apply(*bound_claim("data"))
    assert world.settle().sizes() == {"urgent": 2}


def test_all_users_of_a_single_node_volume_share_a_node():
    world = World(nodes=3)
    world.apply(*bound_claim("disk", "ReadWriteOnce"))
    world.foreign("quarter", gpus=2, node="n0")
    world.submit("large", 2, worker=mounting("disk"))
    assert "all users of PersistentVolumeClaim disk on one node" in world.settle().why("large").message
    (
        world.submit("first", 2, gpus=4, worker=mounting("disk")),
        world.submit("second", gpus=1, worker=mounting("disk")),
    )
    assert (world.settle().workers("first"), world.workers("second")) == (["n1", "n1"], [])


def test_a_volume_that_is_never_attached_may_say_read_write_once():
    world = World(nodes=4)
    world.apply(*bound_claim("nfs", "ReadWriteOnce", nfs={"server": "files", "path": "/"}))
    world.apply(
        *bound_claim("csi", "ReadWriteOnce"),
        manifest("storage.k8s.io/v1", "CSIDriver", CSI_DRIVER, spec={"attachRequired": False}),
    )
    world.submit("one", 2, worker=mounting("nfs")), world.submit("other", 2, worker=mounting("csi"))
    assert world.settle().sizes() == {"one": 2, "other": 2}


def test_a_volume_for_one_pod_is_taken_from_a_lower_priority():
    world = zoned(a=2)
    world.apply(*bound_claim("own", "ReadWriteOncePod"))
    world.submit("low", worker=mounting("own"))
    world.settle().submit("peer", worker=mounting("own"))
    assert "while a pod has PersistentVolumeClaim own" in world.settle().why("peer").message
    world.submit("urgent", priority=1, worker=mounting("own"))
    assert world.settle().sizes() == {"urgent": 1}


def test_a_claim_that_waits_for_its_first_pod_keeps_the_gang_in_one_allowed_zone():
    world = zoned(a=3, b=1, c=2)
    world.apply(storage_class("zonal", only={ZONE: ["b", "c"]}), volume_claim("data", storage_class="zonal"))
    world.submit("train", 2, worker=mounting("data"))
    assert sorted(world.settle().workers("train")) == ["c0", "c1"]


@pytest.mark.parametrize(("workers", "zones"), [(2, {"b"}), (3, {"a", "b"})])
def test_where_its_reach_is_unknown_the_gang_keeps_to_one_zone_if_it_can(workers, zones):
    world = zoned(a=1, b=2)
    world.apply(storage_class("any"), volume_claim("data", storage_class="any"))
    world.submit("train", workers, worker=mounting("data"))
    assert {node[0] for node in world.settle().workers("train")} == zones


def test_a_claim_for_a_local_volume_goes_where_one_is_free_and_large_enough():
    world = World(nodes=3)
    world.apply(storage_class("local", BY_HAND), volume_claim("data", "ReadWriteOnce", "local"))
    for node, size in (("n1", "1Mi"), ("n2", "1Ti")):
        world.apply(
            volume(
                node,
                "ReadWriteOnce",
                {keys.HOSTNAME: node},
                storageClassName="local",
                capacity={"storage": size},
            )
        )
    world.submit("train", worker=mounting("data"))
    assert world.settle().workers("train") == ["n2"]


def test_the_scheduler_may_take_its_time_while_a_volume_is_provisioned():
    world = World(nodes=2)
    world.apply(storage_class("slow"))
    world.scheduling = False
    world.submit("train", worker=mounting(claim_spec(storage_class="slow")))
    world.wait(300).scheduling = True
    assert (world.settle().workers("train"), world.told("WorkerReplaced")) == (["n0"], [])


def test_a_node_takes_no_more_volumes_than_its_driver_attaches():
    world = World(nodes=2)
    world.apply(storage_class("disk"), csi_node("n0", 3), csi_node("n1", 3), *bound_claim("data"))
    world.submit("train", 4, gpus=1, worker=mounting("data", claim_spec(storage_class="disk")))
    world.settle().submit("late", gpus=1, worker=mounting(claim_spec(storage_class="disk")))
    assert world.settle().workers("train") == ["n0", "n0", "n1", "n1"]
    assert f"the volume limit of CSI driver {CSI_DRIVER}" in world.why("late").message


def local_volume(name, node):
    return volume(name, "ReadWriteOnce", {keys.HOSTNAME: node}, storageClassName="local")


def with_local_claims(*names, nodes=1):
    world = zoned(a=nodes)
    world.apply(
        storage_class("local", BY_HAND), *(volume_claim(name, "ReadWriteOnce", "local") for name in names)
    )
    return world


def test_two_claims_need_two_volumes():
    world = with_local_claims("x", "y")
    world.apply(local_volume("first", "a0"))
    world.submit("low")
    world.settle().submit("urgent", priority=1, worker=mounting("x", "y"))
    assert world.settle().why("urgent").reason == "Invalid" and world.sizes() == {"low": 1}
    world.apply(local_volume("second", "a0"))
    assert world.settle().sizes() == {"urgent": 1}


def test_a_claim_goes_only_to_the_nodes_whose_volumes_are_large_enough():
    world = with_local_claims("x", nodes=3)
    for node, size in {"a0": "1Mi", "a1": "1Ti", "a2": "2Mi"}.items():
        small = local_volume(node, node)
        small["spec"]["capacity"]["storage"] = size
        world.apply(small)
    world.submit("train", worker=mounting("x"))
    assert world.settle().workers("train") == ["a1"]


def test_a_pod_whose_volume_another_claim_has_taken_goes_to_the_next():
    world = with_local_claims("x", nodes=2)
    world.apply(local_volume("first", "a0"), local_volume("second", "a1"))
    world.scheduling = False
    world.submit("train", worker=mounting("x"))
    assert world.settle().pods["train-worker-0"].node == "a0"
    taken = local_volume("first", "a0")
    taken["spec"]["claimRef"] = {"namespace": "default", "name": "other"}
    world.apply(taken)
    assert world.settle().pods["train-worker-0"].node == "a1"


def test_an_ephemeral_volume_with_no_class_at_all_evicts_nobody():
    world, claim = zoned(a=1), claim_spec()
    del claim["storageClassName"]
    world.submit("low")
    world.settle().submit("urgent", priority=1, worker=mounting(claim))
    assert "set storageClassName" in world.settle().why("urgent").message and world.sizes() == {"low": 1}


def test_the_scheduler_has_its_whole_time_once_a_slow_volume_is_bound():
    world = zoned(a=2)
    world.apply(storage_class("slow"), volume_claim("data", storage_class="slow"))
    world.scheduling = False
    world.submit("train", 2, worker=mounting("data"))
    world.wait(30).apply(*bound_claim("data"))
    assert (
        world.wait(5).told(
            "WorkerReplaced",
        )
        == world.told("Requeued")
        == []
    )
