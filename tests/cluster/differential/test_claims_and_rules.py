"""The planner and the real kube-scheduler agree on volumes, DRA devices, pod affinity and topology spread.

First single pods are tried on single nodes. Each is held to its node by a resource that only that node has,
since a pin would change what topology spread counts. Then whole gangs are placed and pinned. What is bound
stays, so later trials meet a fuller cluster.
"""

import random
from collections import Counter

import pytest

from admission.model import keys
from admission.planner.placement.requests import Request
from admission.planner.placement.search import would_place
from admission.planner.state.node_table import ANYWHERE
from admission.planner.state.nodes import Scenario
from sandbox import Sandbox, claims, nodes, wait_for
from sandbox.builders import container, manifest
from tests.support.differential import Cluster, refusal
from tests.support.rules import ZONE, apart, near, spread

CLUSTERS, NODES, SINGLE_PODS, GANGS = 4, 9, 90, 12
APPS, KEYS = ("red", "green", "blue"), (ZONE, "rack", keys.HOSTNAME)
KINDS = (
    *("persistentvolumes", "persistentvolumeclaims", "storageclasses", "csinodes"),
    *("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates", "pods"),
)
MODEL = f"device.attributes['{claims.GPU_CLASS}'].model"
DEVICE_REQUESTS = {
    "one": claims.device_request(1),
    "three": claims.device_request(3),
    "old": claims.device_request(1, f"{MODEL}.startsWith('A')"),
    "large": claims.device_request(
        2, f"device.capacity['{claims.GPU_CLASS}'].memory.isGreaterThan(quantity('50Gi'))"
    ),
    "new": claims.device_request(
        1, f"device.attributes['{claims.GPU_CLASS}'].driverVersion.compareTo(semver('1.9.0')) > 0"
    ),
    "slices": claims.device_request(2, of="mig"),
}
VOLUMES = (
    "anywhere",
    "in-a",
    "in-b",
    "by-label",
    "for-one",
    "unbound",
    "missing",
    "local-0",
    "local-1",
    "late",
)


def populate(api, rng):
    for index in range(NODES):
        labels = {ZONE: "abc"[index % 3]} if index else {}
        labels |= {"rack": f"r{index // 2}"} if rng.random() < 0.9 else {}
        taints = [{"key": "dedicated", "effect": "NoSchedule"}] if rng.random() < 0.1 else []
        api.create(
            nodes.node(name := f"n{index}", labels=labels, resources={f"only.io/{name}": 200}, taints=taints)
        )
        kind = rng.choice([{}, {"model": "A100", "memory": "40Gi", "version": "1.10.0"}])
        devices = [claims.device(f"gpu-{n}", **kind) for n in range(rng.choice([0, 2, 4, 8]))]
        api.create(
            claims.resource_slice(
                name, devices + [claims.device(f"mig-{n}", "mig") for n in range(index % 4)]
            )
        )
        api.create(claims.csi_node(name, rng.choice([1, 2, 20])))
    labelled = claims.bound_claim("by-label")
    labelled[0]["metadata"]["labels"] = {ZONE: "b__d"}
    for item in (
        *claims.bound_claim("anywhere"),
        *claims.bound_claim("in-a", on={ZONE: "a"}),
        *claims.bound_claim("in-b", on={ZONE: "b", "rack": "r2"}),
        *claims.bound_claim("for-one", "ReadWriteOncePod"),
        *labelled,
        claims.volume_claim("unbound", storage_class="none"),
        claims.storage_class("local", "kubernetes.io/no-provisioner"),
        claims.storage_class("zonal", only={ZONE: ["b", "c"]}),
        claims.volume_claim("late", storage_class="zonal"),
        *(claims.volume_claim(f"local-{n}", storage_class="local") for n in range(2)),
        *(
            claims.volume(
                f"disk-{n}",
                on={keys.HOSTNAME: f"n{n}"},
                storageClassName="local",
                nfs={"server": "s", "path": "/"},
            )
            for n in (2, 3, 4, 7)
        ),
        claims.device_class(),
        claims.device_class("mig", "mig"),
        claims.device_claim("shared", claims.device_request(2)),
        *(claims.device_template(name, spec) for name, spec in DEVICE_REQUESTS.items()),
    ):
        api.create(item)
    wait_for(lambda: all(each["status"]["phase"] != "Pending" for each in api.list("persistentvolumes")))
    wait_for(
        lambda: sum(each["status"]["phase"] == "Bound" for each in api.list("persistentvolumeclaims")) == 5
    )


def provision(api):
    """As a CSI provisioner does: a volume in the zone of the node that the scheduler has selected."""
    for claim in api.list("persistentvolumeclaims"):
        metadata = claim["metadata"]
        node = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
        if node and not api.list("persistentvolumes", fields=f"metadata.name={metadata['uid']}"):
            zone = api.get("nodes", node)["metadata"]["labels"][ZONE]
            reference = {name: metadata[name] for name in ("name", "namespace", "uid")}
            api.create(
                claims.volume(metadata["uid"], on={ZONE: zone}, storageClassName="zonal", claimRef=reference)
            )


def template(rng):
    own = rng.choice(APPS)

    def selector():
        return {"app": rng.choice([own, rng.choice(APPS)])}

    policies = ({}, {"minDomains": 4}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"})
    features = (
        near(rng.choice(KEYS), selector()),
        apart(rng.choice(KEYS[1:] if rng.random() < 0.9 else KEYS), {"app": rng.choice(["shy", own])}),
        spread(rng.choice(KEYS), selector(), rng.randint(1, 2), **rng.choice(policies)),
        claims.mounting(
            *rng.sample(VOLUMES, 1), *([claims.claim_spec(storage_class="zonal")] * (rng.random() < 0.1))
        ),
        claims.claiming("shared", shared=True)
        if rng.random() < 0.15
        else claims.claiming(rng.choice(list(DEVICE_REQUESTS))),
        {"nodeSelector": {ZONE: rng.choice("abc")}} if rng.random() < 0.3 else {},
    )
    spec = {"containers": [container()]}
    for feature in rng.sample(features, rng.choice([1, 1, 2])):
        spec |= feature
    # Pods that keep others away are few, or the cluster would soon be closed.
    shy = "podAntiAffinity" in spec.get("affinity", ()) and rng.random() < 0.8
    if shy:
        spec |= apart(rng.choice(KEYS), {"app": "shy"})
    return {"metadata": {"labels": {"app": "shy" if shy and rng.random() < 0.6 else own}}, "spec": spec}


def verdict(api, name):
    """The scheduler's refusal, or nothing once the pod is bound."""

    def judged():
        provision(api)
        pod = api.get("pods", name)
        said = refusal(pod)
        return (
            ["" if "nodeName" in pod["spec"] else said]
            if "nodeName" in pod["spec"] or (said and "ephemeral volume controller" not in said)
            else None
        )

    return wait_for(judged, f"a verdict on pod {name}")[0]


def try_single_pod(cluster, rng, name):
    api, pod, node = cluster.api, template(rng), f"n{rng.randrange(NODES)}"
    gang = cluster.submit(name, "default", pod, workers=1)
    fits = not gang.resolved.blocker and cluster.may_sit(gang, node)
    spec = pod["spec"] | {"containers": [container(resources={"limits": {f"only.io/{node}": 1}})]}
    api.create(manifest("v1", "Pod", name, spec=spec) | {"metadata": {"name": name} | pod["metadata"]})
    said = verdict(api, name)
    assert fits == (not said), f"{pod} on {node}: the planner says {fits}, and the scheduler: {said}"
    if said:
        api.delete("pods", name, grace=0)
    return said


def try_gang(cluster, rng, name):
    """Returns how many pods it placed."""
    api, count, pod = cluster.api, rng.randint(2, 4), template(rng)
    gang = cluster.submit(name, "default", pod, count)
    placed = (
        None
        if gang.resolved.blocker
        else would_place(cluster.state, Request(ANYWHERE, gang.worker, count), Scenario.NOW)
    )
    if any(each.min_domains > 1 for each in gang.worker.rules.spread):
        return 0  # The controller does not always pin these.

    def all_bound():
        provision(api)
        return cluster.bound()

    for each in placed or ():
        cluster.ungate(gang, each.node, "placed")
        if "resourceClaims" in pod["spec"]:
            # kube-scheduler 1.34.3 can give one device to two claims in a burst, and then has one too many.
            wait_for(all_bound, "the scheduler to bind the worker")
    wait_for(all_bound, "the scheduler to bind the gang")
    return len(placed or ())


@pytest.mark.slow
def test_the_scheduler_binds_exactly_what_the_planner_says_fits():
    refusals, placed = Counter(), 0
    for seed in range(CLUSTERS):
        with Sandbox(kubelet=None, operator=False, mpijob_crd=False) as box:
            rng = random.Random(seed)
            populate(box.api, rng)
            cluster = Cluster(box.api, f"seed{seed}")
            cluster.look_again("nodes")
            for index in range(SINGLE_PODS + GANGS):
                cluster.look_again(*KINDS)
                if index % ((SINGLE_PODS + GANGS) // GANGS) == 0:
                    placed += try_gang(cluster, rng, f"gang-{index}")
                else:
                    refusals[try_single_pod(cluster, rng, f"pod-{index}")] += 1

    bound, refused = refusals[""], refusals.total() - refusals[""]
    print(f"{bound} single pods bound, {refused} refused; {placed} pods of gangs bound")
    assert min(bound, refused, placed) >= 50
    expected = (
        "didn't match pod affinity rules",
        "didn't match pod anti-affinity rules",
        "didn't match pod topology spread constraints",
        "PersistentVolume's node affinity",
        "no available volume zone",
        "didn't find available persistent volumes",
        "unbound immediate PersistentVolumeClaims",
        "not found",
        "exceed max volume count",
        "cannot allocate all claims",
    )
    assert [words for words in expected if not any(words in said for said in refusals)] == []
