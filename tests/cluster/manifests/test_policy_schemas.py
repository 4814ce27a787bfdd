"""What the two CRDs accept, fill in and refuse."""

import jsonschema
import pytest
import yaml

from sandbox.client import ApiError
from tidegate import install

SCHEMAS = {
    obj["spec"]["names"]["kind"]: obj["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for obj in install.objects()
    if obj["kind"] == "CustomResourceDefinition"
}
DURATIONS = ["minRuntime", "maxDrainTimeout", "reserveAfter", "growDelay", "startTimeout", "recoveryTimeout"]


def policy(kind, spec, name):
    return {"apiVersion": "tidegate.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def queue(name="q", **changes):
    spec = {"namespaceSelector": {}, "quotas": [{}]} | changes
    return policy("QueuePolicy", {key: value for key, value in spec.items() if value is not None}, name)


def quota(**entry):
    return queue(quotas=[entry])


def pool(name="p", **spec):
    return policy("CapacityPool", spec, name)


def expression(**requirement):
    return {"matchExpressions": [{"key": "team", **requirement}]}


BAD_SELECTORS = [
    ({"matchLabels": {"the team": "a"}}, "a key is not a label name"),
    ({"matchLabels": {"team": "a b"}}, "not a label value; use letters"),
    ({"matchLabels": {"team": "a" * 64}}, "63"),
    (expression(key="/", operator="Exists"), "not a label name; write one such as"),
    (expression(operator="Equals", values=["a"]), 'supported values: "In", "NotIn"'),
    (expression(operator="In"), "give values with In and NotIn"),
    (expression(operator="NotIn", values=[]), "give values with In and NotIn"),
    (expression(operator="In", values=["a,b"]), "not a label value"),
    (expression(operator="Exists", values=["a"]), "none with Exists"),
]
WINDOW = {"start": "2027-01-12T08:00:00Z", "end": "2027-01-12T12:00:00Z"}
BAD = [
    (queue(kueue={"localQueue": "a"}), "quotas and kueue are both set; keep"),
    (queue(quotas=None), "set either quotas"),
    (queue(quotas=[]), "at least 1 item"),
    (queue(quotas=None, kueue={}), "localQueue: Required"),
    (queue(quotas=None, kueue={"localQueue": "My Queue"}), "not a LocalQueue's name"),
    (queue(quotas=[{}, {"pool": "default"}]), "a pool is listed twice"),
    (queue(namespaceSelector=None), "namespaceSelector: Required"),
    (queue("q" * 64), "shorten it to 63 characters"),
    (queue(weight=0), "greater than or equal to 1"),
    (queue(maxPriority=2**31), "maxPriority"),
    (queue(preemption="Always"), 'supported values: "LowerPriority", "Never"'),
    (queue(stopPolicy="Drain"), '"HoldAndDrain"'),
    (queue(startTimeout="0s"), "allow for an image pull"),
    (queue(minRuntime=600), "must be of type string"),
    *((queue(**{field: "10"}), "such as 90s or 1h30m") for field in DURATIONS),
    *((queue(growDelay=text), "such as 90s or 1h30m") for text in ("1d", "-5m", "", "1h 30m", "5m\n")),
    (quota(pool="H100"), "not a CapacityPool's name"),
    (quota(guaranteed={"nodes": 9}, limit={"nodes": 8}), "guaranteed is above limit; raise"),
    (quota(guaranteed={"nodes": "10"}, limit={"nodes": "9"}), "guaranteed is above limit; raise"),
    (quota(guaranteed={"cpu": 2}, limit={"cpu": "1500m"}), "guaranteed is above limit; raise"),
    (quota(guaranteed={"nodes": 1}, limit={"nvidia.com/gpu": 8}), "different units; give both"),
    (quota(guaranteed={"nodes": 1, "nvidia.com/gpu": 8}), "give exactly one unit"),
    (quota(limit={}), "give exactly one unit"),
    (quota(limit={"node": 4}), "the unit is nodes"),
    (quota(guaranteed={"gpus": 4}), "the unit is nodes"),
    *((quota(limit={"nodes": n}), "a quantity of zero or more") for n in (-1, "-1", "four", "", "8 ")),
    *((queue(namespaceSelector=selector), fix) for selector, fix in BAD_SELECTORS),
    *((pool(nodeSelector=selector), fix) for selector, fix in BAD_SELECTORS),
    (pool("p" * 64), "shorten the name to 63 characters"),
    *((pool(resource=name), "such as nvidia.com/gpu") for name in ("gpu", "nodes", "")),
    *((pool(perNode=amount), "a quantity above zero") for amount in (0, -8, "0", "eight")),
    *((pool(deviceClass=name), "the name of a DeviceClass") for name in ("", "nvidia.com/gpu", "GPU")),
    (queue(order="Shortest"), '"Age", "LeastServed"'),
    *((queue(**{field: "3d"}), "such as 90s or 1h30m") for field in ("defaultTimeLimit", "maxTimeLimit")),
    (queue(maxTimeLimit="0s"), "write at least 1s"),
    (queue(defaultTimeLimit="2h", maxTimeLimit="90m"), "defaultTimeLimit is above maxTimeLimit"),
    (pool(maintenance=[WINDOW | {"end": "2027-01-12T09:00:00+02:00"}]), "end is not after start"),
    (pool(maintenance=[WINDOW | {"end": "noon"}]), "must be of type date-time"),
    (pool(maintenance=[WINDOW | {"nodeSelector": expression(operator="In")}]), "give values with In"),
    (pool(topology=["a", "a"]), "a label is listed twice"),
    (pool(topology=["the rack"]), "not a label name"),
]  # fmt: skip
GOOD = [
    queue("q" * 63, reserveAfter="0s", minRuntime="1h30m", growDelay="500ms", recoveryTimeout="1.5m"),
    queue(quotas=None, kueue={"localQueue": "team-a"}),
    queue(quotas=[{"pool": f"p{n}", "guaranteed": {"nodes": 1}, "limit": {"nodes": "2"}} for n in range(15)]),
    queue(namespaceSelector={"matchLabels": {"example.com/team": ""}, **expression(operator="Exists")}),
    quota(guaranteed={"nvidia.com/gpu": 8}, limit={"nvidia.com/gpu": "8000m"}),
    quota(guaranteed={"cpu": "9"}, limit={"cpu": "1e3"}),
    quota(guaranteed={"memory": "1.5Gi"}, limit={"memory": "2G"}),
    quota(limit={"nodes": 0}),
    pool(
        resource="nvidia.com/mig-1g.10gb", perNode="56", nodeSelector=expression(operator="In", values=["a"])
    ),
    pool(resource="cpu", perNode="500m"),
    pool(deviceClass="gpu.nvidia.com"),
    queue(order="LeastServed", defaultTimeLimit="90m", maxTimeLimit="1.5h"),
    pool(maintenance=[WINDOW, WINDOW | {"nodeSelector": {"matchLabels": {"example.com/rack": "r7"}}}]),
]


@pytest.mark.parametrize(("obj", "fix"), BAD, ids=[fix for _, fix in BAD])
def test_a_bad_policy_is_refused_with_the_fix(installed, obj, fix):
    with pytest.raises(ApiError) as refusal:
        installed.api.create(obj, dryRun="All")
    assert refusal.value.code == 422
    assert fix in refusal.value.message


@pytest.mark.parametrize("obj", GOOD)
def test_a_good_policy_is_accepted_by_the_api_server_and_by_jsonschema(installed, obj):
    installed.api.create(obj, dryRun="All", fieldValidation="Strict")
    jsonschema.validate(obj, SCHEMAS[obj["kind"]])


@pytest.mark.parametrize(
    "obj",
    [quota(limit={"nodes": -1}), quota(limit={"nodes": "four"}), queue(growDelay="1d"), pool(perNode=0)],
)
def test_jsonschema_alone_refuses_malformed_values(obj):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(obj, SCHEMAS[obj["kind"]])


def test_defaults(installed):
    assert installed.api.create(queue(), dryRun="All")["spec"] == {
        "namespaceSelector": {},
        "quotas": [{"pool": "default"}],
        "weight": 1,
        "preemption": "LowerPriority",
        "maxPriority": 1_000_000_000,
        "minRuntime": "10m",
        "maxDrainTimeout": "10m",
        "reserveAfter": "1h",
        "growDelay": "60s",
        "startTimeout": "15m",
        "recoveryTimeout": "2m",
        "lostNodeTimeout": "5m",
        "stopPolicy": "None",
    }
    assert installed.api.create(pool(), dryRun="All")["spec"] == {
        "nodeSelector": {},
        "resource": "nvidia.com/gpu",
    }


def test_the_columns_say_how_full_how_many_wait_and_what_is_wrong(installed):
    ready = {"type": "Ready", "status": "False", "reason": "EmptyPool", "message": "add nodes"}
    common = {"waiting": 7, "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    for obj, status, row in [
        (queue("shown"), {"admitted": 3, "usage": "24/32"}, "shown 3 7 24/32 False EmptyPool"),
        (
            pool("shown"),
            {"nodes": 4, "readyNodes": 3, "capacity": "32", "free": "8", "guaranteed": "16"},
            "shown nvidia.com/gpu 4 3 32 8 16 7 False EmptyPool",
        ),
    ]:
        installed.api.create(obj)
        installed.api.patch(obj["kind"], "shown", {"status": common | status}, subresource="status")
        words = installed.kubectl("get", obj["kind"], "shown", "--no-headers").stdout.split()
        assert " ".join(words[:-1]) == row


@pytest.mark.parametrize(
    "path", sorted((install.MANIFESTS / "examples").glob("*.yaml")), ids=lambda p: p.name
)
def test_an_example_is_accepted(installed, path):
    for obj in yaml.safe_load_all(path.read_text()):
        if obj["kind"] == "MPIJob":  # past the webhooks, which are down: only the schema judges it here
            obj["metadata"].pop("labels", None)
        if not obj["apiVersion"].startswith("kueue."):
            obj["metadata"].pop("namespace", None)
            installed.api.create(obj, dryRun="All", fieldValidation="Strict")
