"""`--policy` and `--pool`: the file's rules reach the planner, and a fault in it is named by its field."""

import pytest
import yaml

from sandbox.builders import capacity_pool, manifest, queue_policy

HEADER = "name,queue,submit_seconds,gpus,max_gpus,run_seconds\n"
ONE_JOB = HEADER + "a,,0,2,8,100"
BORROWER_AND_OWNER = HEADER + "borrower,x,0,8,,1000\nowner,Y,100,4,,200"


def file(*objects):
    return yaml.safe_dump_all(objects)


def teams(**spec):
    return [queue_policy("x", guaranteed=1, **spec), queue_policy("y", guaranteed=1)]


def test_without_a_policy_queues_only_group_the_figures(simulate):
    document = simulate.json(BORROWER_AND_OWNER)
    assert {name: queue["mean_wait_seconds"] for name, queue in document["queues"].items()} == {
        "x": 0,
        "Y": 930,
    }


def test_a_limit_caps_growth(simulate):
    policy = file(queue_policy(guaranteed=1, limit=1))
    assert simulate.lives(ONE_JOB, policy=policy) == {"a": ([[0, 4]], 30 + 50)}


@pytest.mark.parametrize(("spec", "reclaimed"), [({}, 600), ({"minRuntime": "5m"}, 300)])
def test_a_guarantee_is_reclaimed_after_min_runtime(simulate, spec, reclaimed):
    lives = simulate.lives(BORROWER_AND_OWNER, policy=file(*teams(**spec)))
    assert lives["owner"] == ([[reclaimed, 4]], reclaimed + 230)
    assert lives["borrower"] == ([[0, 8], [reclaimed, 0], [reclaimed + 230, 8]], 1290)


SAVED = {
    "Windows": file(*teams()).replace("\n", "\r\n").encode("utf-16"),
    "kubectl get": file(
        {"apiVersion": "v1", "kind": "List", "items": [each | {"status": {"waiting": 3}} for each in teams()]}
    ),
    "among other objects": file(manifest("v1", "Namespace", "x"), None, *teams()),
    "an empty field": file(*teams(weight=None)),
    "a selector": file(*teams(namespaceSelector={"matchLabels": {"team": "x"}})),
}


@pytest.mark.parametrize("policy", SAVED.values(), ids=SAVED)
def test_a_policy_as_people_keep_it(simulate, policy):
    assert simulate.lives(BORROWER_AND_OWNER, policy=policy)["owner"] == ([[600, 4]], 830)


def test_pools_divide_the_nodes(simulate):
    policy = file(capacity_pool("fast", {"a": "b"}), queue_policy("x", 1, pool="fast"), queue_policy("y", 1))
    trace = HEADER + "a,x,0,1,99,100\nb,y,0,1,99,100"
    lives = simulate.lives(trace, "--nodes 3 --pool fast=1", policy)
    assert (lives["a"][0], lives["b"][0]) == ([[0, 4]], [[0, 8]])
    assert "such as --pool fast=1" in simulate.error(trace, policy=policy)
    assert "add up to 3; make that --nodes, 2" in simulate.error(trace, "--pool fast=3", policy)
    assert "no queue has quota in 'slow'" in simulate.error(trace, "--pool slow=1", policy)


def test_guarantees_above_the_cluster_are_warned_of_once(simulate):
    [warning] = simulate(
        BORROWER_AND_OWNER, "--gpus-per-node 8 --nodes 1", file(*teams())
    ).stderr.splitlines()
    assert "guarantees in pool default add up to 16 nvidia.com/gpu, but it has 8" in warning


def test_a_job_needs_one_of_the_queues(simulate):
    policy, place = file(*teams()), "trace.csv: row 2, column queue"
    assert simulate.error(ONE_JOB, policy=policy).startswith(f"{place}: is empty; write one of x")
    assert simulate.error(HEADER + "a,z,0,1,,1", policy=policy).startswith(
        f"{place}: 'z' is not in the policy"
    )


def quota(**amounts):
    return {"quotas": [amounts]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"growdelay": "1s"}, "spec: has no field 'growdelay'; write growDelay"),
        ({"growDelay": 60}, "spec.growDelay: 60 is not valid; write a duration"),
        ({"startTimeout": "0s"}, "spec.startTimeout: no gang can start in no time"),
        ({"weight": 0}, "spec.weight: 0 is less than the minimum of 1"),
        ({"weight": "2"}, "spec.weight: '2' is not valid; write a whole number"),
        ({"preemption": False}, "spec.preemption: False is not valid; write LowerPriority or Never"),
        ({"namespaceSelector": None}, "spec: lacks namespaceSelector; add it"),
        ({"kueue": {"localQueue": "q"}}, "spec.kueue: Kueue is not simulated"),
        ({"quotas": None}, "spec.quotas: is missing"),
        ({"quotas": {}}, "spec.quotas: {} is not valid; write a list"),
        ({"quotas": [{}, {}]}, "spec.quotas[1]: pool 'default' is listed twice"),
        (quota(guaranteed=4), "spec.quotas[0].guaranteed: 4 is not valid; write keys with values"),
        (quota(limit={"nodes": 0.5}), "spec.quotas[0].limit.nodes: 0.5 is not valid; write a whole number"),
        (quota(limit={"gpus": 4}), "spec.quotas[0]: 'gpus' is not a unit"),
        (quota(limit={4: 4}), "spec.quotas[0]: '4' is not a unit"),
        (quota(guaranteed={"nodes": 2}, limit={"nodes": 1}), "spec.quotas[0]: guaranteed is above limit"),
        (quota(guaranteed={"nodes": 1}, limit={"cpu": 1}), "spec.quotas[0]: guaranteed and limit are in"),
    ],
)
def test_a_bad_field_is_named(simulate, spec, message):
    error = simulate.error(ONE_JOB, policy=file(queue_policy("x", **spec)))
    assert error.startswith(f"policy.yaml: QueuePolicy 'x', {message}")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("", "the file: has no QueuePolicy"),
        (ONE_JOB, "document 1: is not a Kubernetes object"),
        ("a:\n\tb: 1", "line 2, column 1: is not YAML"),
        ("a: 1\nb:\xa02\nc: 3", "replace the no-break space in line 2"),
        (file(*teams()).replace("---\n", ""), "'apiVersion' is repeated; remove one, or put ---"),
        (file(queue_policy(), queue_policy()), "metadata.name: is used twice"),
        (file(queue_policy("Team A")), "document 1, metadata.name: 'Team A' is not a name"),
        (file(queue_policy() | {"kind": "Queue"}), "'Queue' of 'tidegate.io/v1alpha1' is unknown"),
        (file(queue_policy(pool="h100")), "has a quota in pool 'h100'; add that CapacityPool"),
    ],
)
def test_a_bad_file(simulate, policy, message):
    assert message in simulate.error(ONE_JOB, policy=policy)


def test_a_policy_of_named_pools_hears_nothing_of_the_default_pool(simulate):
    pools = [capacity_pool(name, {"gpu": name}) for name in ("a100", "h100")]
    policy = file(*pools, queue_policy("x", 1, pool="a100"), queue_policy("y", 1, pool="h100"))
    assert simulate(HEADER + "a,x,0,1,,100", "--pool a100=1", policy).stderr == ""


def test_an_account_finds_the_queue_that_kubernetes_lets_it_have(simulate):
    policy = file(queue_policy("team-a", guaranteed=1))
    assert list(simulate.json(HEADER + "a,Team_A,0,1,,100", policy=policy)["queues"]) == ["team-a"]
