"""The real kube-scheduler binds what the planner places, and refuses what the planner refuses.

It judges each job's template. The pods are then made by the API server, and ungated with the controller's
own patch.
"""

import random
from collections import defaultdict

import pytest

from admission.model import keys
from admission.model.quantities import ONE, format_amount
from admission.planner.placement.pod_rules import PodRules
from admission.planner.placement.requests import Request
from admission.planner.placement.search import place_some
from admission.planner.placement.transaction import Transaction
from admission.planner.state.node_table import ANYWHERE
from admission.planner.state.nodes import Scenario
from sandbox import Sandbox, nodes, wait_for
from sandbox.builders import foreign_pod, manifest
from tests.support import shapes
from tests.support.differential import Cluster

CLUSTERS, NODES, FOREIGN_PODS, SHAPES = 8, 20, 10, 35
REFUSALS_OF_A_KIND = 3  # tried in each cluster
EXACT_SHAPES = 80


@pytest.fixture(scope="module")
def bare():
    """Nothing here runs a pod or removes one, so the scheduler is all that acts."""
    with Sandbox(controller_manager=False, kubelet=None, operator=False, mpijob_crd=False) as box:
        for namespace in shapes.NAMESPACES:
            box.add_namespace(namespace)
        limit_range = manifest("v1", "LimitRange", "defaults", spec=shapes.LIMIT_RANGE)
        limit_range["metadata"]["namespace"] = "limited"
        for obj in (limit_range, *shapes.RUNTIME_CLASSES):
            box.api.create(obj)
        probe = foreign_pod("probe", 0, namespace="limited")
        wait_for(lambda: box.api.create(probe, dryRun="All")["spec"]["containers"][0]["resources"])
        yield box


def add_foreign_pod(cluster, rng, name, node_names):
    """It is put on a node whether or not it fits. Some have ended, and some are terminating."""
    api, namespace = cluster.api, rng.choice(shapes.NAMESPACES)
    pod = manifest("v1", "Pod", name) | shapes.pod_template(rng, namespace, node_names)
    pod["metadata"] |= {"name": name, "namespace": namespace}
    pod["spec"]["nodeName"] = rng.choice(node_names)
    api.create(pod)
    fate = rng.choice(("Running", "Running", "Succeeded", "Failed", "Terminating"))
    if fate == "Terminating":
        api.delete("pods", name, namespace)
    else:
        api.patch("pods", name, {"status": {"phase": fate}}, namespace, "status")
    cluster.show("pods", api.get("pods", name, namespace))


def kind_of_refusal(cluster, node_state, info):
    """Only for spreading the sample. None for a refusal that the planner makes on purpose, and alone."""
    shape, free = info.shape, node_state.free[Scenario.NOW]
    if (node_state.node.cordoned or not node_state.node.ready) and any(
        not each.key for each in shape.tolerations
    ):
        return None  # The scheduler lets a pod that tolerates everything onto a node that is out of service.
    causes = [name for name, amount in shape.requests if free.get(name, 0) < amount]
    table, others = cluster.state.table, [each.info for each in node_state.assignments]
    row = table.refresh().rows[node_state.node.name]
    causes += [why for why, nodes in table.sets.objections(shape, ever=False) if table.mask(nodes)[row]][:1]
    causes += ["ports"] if any(shape.clashes(other.shape) for other in others) else []
    causes += [why for why, nodes in PodRules(cluster.state, info, Scenario.NOW).exclusions if nodes[row]][:1]
    return causes[0] if len(causes) == 1 else "several"


def fill(cluster, rng):
    """Places the workers of many jobs, as far as they fit. Returns the jobs' gangs."""
    node_names = [f"{cluster.name}-node-{index}" for index in range(NODES)]
    cluster.show("nodes", *(cluster.api.create(shapes.node(rng, name)) for name in node_names))
    for index in range(FOREIGN_PODS):
        add_foreign_pod(cluster, rng, f"{cluster.name}-foreign-{index}", node_names)
    gangs = [
        cluster.submit(f"job-{index}", namespace, shapes.pod_template(rng, namespace, node_names))
        for index, namespace in enumerate(rng.choices(shapes.NAMESPACES, k=SHAPES))
    ]
    with Transaction(cluster.state) as planned:
        for gang in gangs:
            for each in place_some(planned, Request(ANYWHERE, gang.worker, rng.randint(1, 2)), Scenario.NOW):
                cluster.ungate(gang, each.node, "placed")
    return gangs


@pytest.mark.slow
def test_on_random_clusters_the_scheduler_binds_what_is_placed_and_refuses_what_is_not(bare):
    placed, reasons = set(), []
    for seed in range(CLUSTERS):
        rng, cluster = random.Random(seed), Cluster(bare.api, f"seed{seed}")
        gangs = fill(cluster, rng)
        bound = cluster.expect_bound()
        placed |= {pod["metadata"]["labels"][keys.JOB_NAME] for pod in bound}

        cluster.show("pods", *bound)
        refused = defaultdict(list)
        for gang in gangs:
            for node, node_state in cluster.state.cache.nodes.items():
                if not cluster.may_sit(gang, node) and (
                    kind := kind_of_refusal(cluster, node_state, gang.worker)
                ):
                    refused[kind].append((gang, node))
        for pairs in refused.values():
            for gang, node in rng.sample(pairs, min(len(pairs), REFUSALS_OF_A_KIND)):
                cluster.ungate(gang, node, "refused")
        reasons += cluster.expect_refused()

    print(f"{len(placed)} of {CLUSTERS * SHAPES} shapes placed and bound; {len(reasons)} refusals confirmed")
    assert len(placed) >= 200
    for words in (
        *(f"Insufficient {resource}" for resource in (*shapes.SHARED, *shapes.EXCLUSIVE)),
        "Too many pods",
        "free ports",
        "node affinity/selector",
        "untolerated taint",
        "were unschedulable",
        "didn't match pod anti-affinity rules",
        "didn't satisfy existing pods anti-affinity rules",
    ):
        assert any(words in reason for reason in reasons), f"no refusal was for {words}"


@pytest.mark.slow
def test_a_pod_binds_to_exactly_what_the_planner_says_it_needs_and_not_to_a_unit_less(bare):
    rng, cluster = random.Random(0), Cluster(bare.api, "exact")
    for index, namespace in enumerate(rng.choices(shapes.NAMESPACES, k=EXACT_SHAPES)):
        gang = cluster.submit(f"job-{index}", namespace, {"spec": shapes.resources(rng, namespace)})
        needs = dict(gang.worker.shape.requests)
        short = rng.choice(sorted(needs.keys() - {"pods"}) or ["pods"])
        less = needs | {short: needs[short] - (ONE // 1000 if short == "cpu" else ONE)}
        for trial, offered in (("placed", needs), ("refused", less)):
            node = nodes.node(f"exact-{index}-{trial}", labels={"sandboxed": "yes"})
            amounts = {name: format_amount(amount, name) for name, amount in offered.items()}
            node["status"] |= {"capacity": amounts, "allocatable": amounts}
            cluster.show("nodes", bare.api.create(node))
            assert cluster.may_sit(gang, node["metadata"]["name"]) == (trial == "placed")
            cluster.ungate(gang, node["metadata"]["name"], trial)
    assert len(cluster.expect_bound()) == len(cluster.expect_refused()) == EXACT_SHAPES
