"""Pod affinity, anti-affinity, topology spread, and preferred node affinity."""

import random
from collections import Counter

import pytest

from admission.model import keys
from admission.model.selectors import PREFERRED, REQUIRED, matches, parse_selector
from sandbox.builders import container, manifest
from tests.support import filters
from tests.support.rules import ZONE, apart, near, spread, workers_of
from tests.support.world import World, zoned


def zones(world, job="train"):
    return Counter(node[0] for node in world.settle().workers(job))


def test_a_gang_with_affinity_to_itself_goes_whole_into_a_domain_that_holds_it_and_is_pinned():
    world = zoned(a=6, b=6)
    world.foreign("other", node="a0")
    world.submit("train", 6, worker=near(ZONE, workers_of("train")))
    assert zones(world) == {"b": 6} and not any(pod.unpinned for pod in world.pods.values())


def test_it_waits_for_one_domain_and_evicts_only_there():
    world = zoned(a=2, b=2)
    for zone in "ab":
        world.submit(f"low-{zone}", worker={"nodeSelector": {ZONE: zone}})
    world.settle().submit("train", 2, worker=near(ZONE, workers_of("train")))
    assert f"not with pod affinity over {ZONE}" in world.settle().why("train").message
    world.submit("urgent", 2, priority=1, worker=near(ZONE, workers_of("urgent")))
    [zone] = zones(world, "urgent")
    assert world.told("Preempted") == [f"low-{zone}"]


def test_an_elastic_gang_grows_only_inside_its_domain():
    world = zoned(a=3, b=2)
    world.submit("train", 1, up_to=5, worker=near(ZONE, workers_of("train")))
    assert zones(world.wait(600)) == {"a": 3}


def test_affinity_to_another_pod_waits_for_that_pod_and_follows_it():
    world = zoned(a=1, b=1)
    world.submit("train", worker=near(ZONE, {"app": "cache"}))
    assert "2 nodes away from the pods of its pod affinity" in world.settle().why("train").message
    world.foreign("cache", gpus=0, node="b0", labels={"app": "cache"})
    assert zones(world) == {"b": 1}


def test_a_launcher_may_follow_its_workers_but_they_cannot_follow_it():
    world = zoned(a=1, b=1)
    world.submit("train", worker={"nodeSelector": {ZONE: "b"}}, launcher=near(ZONE, workers_of("train")))
    world.submit("backward", worker=near(ZONE, {keys.JOB_NAME: "backward", keys.JOB_ROLE: "launcher"}))
    assert (world.settle().pods["train-launcher"].node, world.why("backward").reason) == ("b0", "NeverFits")


def test_anti_affinity_over_a_zone_holds_both_ways_and_among_the_workers():
    world = zoned(a=2, b=2, c=2, d=2)
    world.foreign("noisy", gpus=0, node="a0", labels={"app": "noisy"})
    world.foreign("shy", gpus=0, node="b0", **apart(ZONE, {keys.JOB_NAME: "train"}))
    world.submit("quiet", 4, gpus=1, worker=apart(ZONE, {"app": "noisy"}))
    world.submit("train", 3, gpus=1, worker=apart(ZONE, workers_of("train")))
    assert ("a" not in zones(world, "quiet"), zones(world)) == (True, {"a": 1, "c": 1, "d": 1})


def test_a_namespace_selector_is_matched_against_the_namespaces_labels():
    world = zoned(a=1, b=1)
    world.apply(manifest("v1", "Namespace", "db") | {"metadata": {"name": "db", "labels": {"tier": "data"}}})
    world.foreign("db", gpus=0, node="a0", labels={"app": "db"}, namespace="db")
    world.submit(
        "train", worker=apart(ZONE, {"app": "db"}, namespaceSelector={"matchLabels": {"tier": "data"}})
    )
    assert zones(world) == {"b": 1}


def test_a_gang_is_evicted_for_a_rule_though_it_is_on_another_node():
    world = zoned(a=2)
    world.submit("low")
    world.settle().submit("train", priority=1, worker=apart(ZONE, {keys.JOB_NAME: "low"}))
    assert (world.settle().sizes(), world.told("Preempted")) == ({"train": 1}, ["low"])


@pytest.mark.parametrize(("workers", "expected"), [(4, {"a": 2, "b": 2}), (5, {"a": 3, "b": 2}), (6, {})])
def test_topology_spread_bounds_a_gang_by_its_smallest_zone(workers, expected):
    world = zoned(a=6, b=2)
    world.submit("train", workers, worker=spread(ZONE, workers_of("train")))
    assert zones(world) == expected


def test_below_min_domains_each_domain_holds_only_the_skew():
    world = zoned(a=2, b=2)
    world.submit("train", 3, worker=spread(ZONE, workers_of("train"), minDomains=3))
    assert (
        world.settle()
        .why("train")
        .message.endswith("relax its pod affinity, anti-affinity or topology spread")
    )


def test_pods_that_a_pin_would_keep_from_their_spread_are_only_drawn_to_their_nodes():
    world = zoned(a=1, b=1)
    world.submit("train", 4, gpus=1, worker=spread(ZONE, workers_of("train"), minDomains=2))
    assert zones(world) == {"a": 2, "b": 2} and all(p.unpinned for p in world.pods.values() if p.worker)


@pytest.mark.parametrize("seed", range(20))
def test_two_spread_constraints_hold_together(seed):
    rng = random.Random(seed)
    world = zoned(**{zone: rng.randint(2, 4) for zone in "abc"})
    both = [*spread(ZONE, workers_of("train"))["topologySpreadConstraints"]]
    both += spread(keys.HOSTNAME, workers_of("train"), rng.randint(1, 2))["topologySpreadConstraints"]
    world.submit("train", workers := rng.randint(2, 6), gpus=1, worker={"topologySpreadConstraints": both})
    assert zones(world).total() == workers
    info = world.pods["train-worker-0"].info
    assert all(
        filters.skew(each, info, world.placed(), world.nodes.values()) <= each.max_skew
        for each in info.rules.spread
    )


def test_preferred_node_affinity_breaks_ties_but_does_not_beat_packing():
    prefers_b = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]},
    }
    worker = {"affinity": {"nodeAffinity": {PREFERRED: [prefers_b]}}}
    world = zoned(a=2, b=2)
    world.submit("train", worker=worker)
    world.settle().foreign("half", gpus=4, node="a0")
    world.submit("small", gpus=4, worker=worker)
    assert (world.settle().workers("train"), world.workers("small")) == (["b0"], ["a0"])


def test_jobs_that_differ_only_in_anti_affinity_do_not_share_a_failure():
    world = World(nodes=2, reserveAfter="0s")
    world.submit("running")
    world.submit("impossible", 2, worker=apart(keys.HOSTNAME, {keys.JOB_ROLE: "launcher"}))
    world.submit("large", 2), world.submit("small")
    reasons = [world.settle().why(name).reason for name in ("impossible", "large", "small")]
    assert reasons == ["NeverFits", "InsufficientNodes", "BehindStarvedJob"]


def test_jobs_that_differ_only_in_who_repels_them_do_not_share_a_failure():
    world = World(nodes=1)
    world.foreign("shy", gpus=0, node="n0", **apart(keys.HOSTNAME, {keys.JOB_NAME: "loud"}))
    world.submit("loud"), world.submit("quiet")
    assert world.settle().sizes() == {"quiet": 1}


@pytest.mark.parametrize("workers_too", [False, True])
def test_a_launcher_that_must_be_near_its_workers_brings_them_to_the_one_zone_where_it_fits(workers_too):
    world, rule = World(), near(ZONE, workers_of("train"))
    for index in range(40):
        world.node(f"n{index}", labels={ZONE: f"z{index:02}"})
    world.node("cpu", gpus=0, labels={ZONE: "z39", "kind": "cpu"})
    world.queue("research", 40)
    world.submit(
        "train", worker=rule if workers_too else None, launcher=rule | {"nodeSelector": {"kind": "cpu"}}
    )
    assert world.settle().workers("train") == ["n39"]


def test_a_launcher_that_must_be_on_a_workers_node_gets_one_with_room_for_both():
    def with_cpu(cpu):
        return [container(resources={"limits": {"cpu": cpu}})]

    world = World(2)
    world.foreign("hog", gpus=0, node="n0", containers=with_cpu(63))
    world.submit("train", launcher=near(keys.HOSTNAME, workers_of("train")) | {"containers": with_cpu(4)})
    assert {pod.node for pod in world.settle().pods_of("train")} == {"n1"}


@pytest.mark.parametrize("seed", range(30))
def test_many_terms_select_together_what_each_would_alone(seed):
    rng, world, names = random.Random(seed), World(8), "abcdef"

    def expression():
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = {"values": rng.sample("xyz", rng.randint(1, 2))} if operator.endswith("In") else {}
        return {"key": rng.choice(names), "operator": operator} | values

    labels = [{key: rng.choice("xyz") for key in rng.sample(names, 3)} for _ in range(8)]
    for index, each in enumerate(labels):
        world.foreign(f"p{index}", gpus=0, node=f"n{index}", labels=each)
    foreign = {"key": keys.JOB_NAME, "operator": "DoesNotExist"}
    selectors = [
        {"matchExpressions": [foreign, *(expression() for _ in range(3))]} for _ in range(rng.randint(1, 6))
    ]
    terms = [{"topologyKey": keys.HOSTNAME, "labelSelector": each} for each in selectors]
    world.submit("train", 1, up_to=8, worker={"affinity": {"podAntiAffinity": {REQUIRED: terms}}})
    open_nodes = [
        f"n{index}"
        for index, each in enumerate(labels)
        if not any(matches(parse_selector(selector), each) for selector in selectors)
    ]
    assert sorted(world.wait(600).workers("train")) == open_nodes
