import pytest

from admission.model import keys
from admission.model.workloads import workload_of

LAUNCHER = {keys.JOB_NAME: "train", keys.JOB_ROLE: "launcher"}


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        ("MPIJob/train", {}, "mpijob/train"),
        ("Job/train-launcher", LAUNCHER, "mpijob/train"),
        ("Job/set-0", {"jobset.sigs.k8s.io/jobset-name": "set"}, "jobset/set"),
        ("RayCluster/tune", {}, "raycluster/tune"),
        ("ReplicaSet/serve-5d", {}, "pod/one"),
        ("DaemonSet/plugin", {}, ""),
        (None, {"kueue.x-k8s.io/pod-group-name": "pair"}, "podgroup/pair"),
        (None, {}, "pod/one"),
    ],
)
def test_a_pod_belongs_to_what_would_be_queued_as_one(owner, labels, workload):
    owners = [dict(zip(("kind", "name"), owner.split("/"), strict=True), controller=True)] if owner else []
    assert workload_of({"metadata": {"name": "one", "labels": labels, "ownerReferences": owners}}) == workload
