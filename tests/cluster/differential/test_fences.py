"""A pod with a constraint that the planner cannot judge is kept in its pool, but not pinned to a node."""

import pytest

from admission.model import keys
from admission.model.constraints import REQUIRED
from sandbox import wait_for
from sandbox.builders import capacity_pool, foreign_pod, manifest, mpijob
from tests.support.steps import add_queue

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture(autouse=True)
def zones(box, tidegate):
    """Left to itself, the planner picks the first node. The last is not in the queue's pool."""
    for node, pool in (("a", "ours"), ("b", "ours"), ("c", "theirs")):
        box.add_node(node, labels={ZONE: node, "pool": pool})
    box.api.create(capacity_pool("ours", {"pool": "ours"}))
    add_queue(box, guaranteed=2, pool="ours")


@pytest.fixture
def volume_in(box):
    """Binds a claim to a volume in one zone, as a provisioner would have."""

    def bind(zone):
        storage = {"storage": "1Gi"}
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        volume = {
            "accessModes": ["ReadWriteMany"],
            "capacity": storage,
            "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        box.api.create(manifest("v1", "PersistentVolume", "data", spec=volume))
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": storage}, "volumeName": "data"}
        claim = manifest("v1", "PersistentVolumeClaim", "data", spec=spec)
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        box.api.create(claim)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}

    yield bind
    for resource in ("persistentvolumeclaims", "persistentvolumes"):
        if box.api.find(resource, "data"):
            box.api.patch(resource, "data", {"metadata": {"finalizers": None}})
            box.api.delete(resource, "data")


@pytest.fixture
def cache_in(box):
    def start(zone):
        cache = foreign_pod("cache", 0, zone)
        cache["metadata"]["labels"] = {"app": "cache"}
        box.api.create(cache)
        term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "cache"}}}
        return {"affinity": {"podAffinity": {REQUIRED: [term]}}}

    return start


@pytest.mark.parametrize("constraint", ["volume_in", "cache_in"])
def test_the_scheduler_chooses_the_node_and_the_accounts_follow(box, request, constraint):
    job = box.submit(mpijob("train", 1, worker=request.getfixturevalue(constraint)("b"))).wait_running()
    assert (job.workers[0]["metadata"]["annotations"][keys.NODE], job.nodes) == ("a", ["b"])
    assert box.submit(mpijob("next", 1)).wait_running().nodes == ["a"]


def test_a_pod_that_could_run_only_outside_its_pool_does_not_run_and_is_requeued(box, volume_in):
    job = box.submit(mpijob("train", 1, worker=volume_in("c")))
    wait_for(lambda: any("Unschedulable" in str(pod["status"]) for pod in job.workers))
    box.api.patch("queuepolicies", "research", {"spec": {"startTimeout": "1s"}})
    assert "only 0 of its 1 worker pod had a node" in job.wait_event("Requeued")["message"]
