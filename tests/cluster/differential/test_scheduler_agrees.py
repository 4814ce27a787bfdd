"""The real kube-scheduler binds what the planner places, and refuses what the planner refuses.

The planner runs in this process, so that no repair can hide a wrong placement. It judges each job's
template; the pods are then made by the API server, and ungated with the controller's own patch.
"""

import random
import time
from collections import Counter, defaultdict

import pytest

from admission.controller.observer import Observer, key_of
from admission.kinds.mpijob.parse import KIND
from admission.kinds.mpijob.review import review_job
from admission.kinds.registry import role_of
from admission.model import keys
from admission.model.keys import JobKey
from admission.model.patches import Ungate, ungate_patch
from admission.model.pods import parse_pod
from admission.model.quantities import ONE, format_amount
from admission.planner.placement.requests import Request
from admission.planner.placement.search import place_some, would_place
from admission.planner.placement.transaction import Transaction
from admission.planner.state.feasibility import ANYWHERE
from admission.planner.state.nodes import Scenario
from admission.planner.view import View
from sandbox import Sandbox, nodes, wait_for
from sandbox.builders import foreign_pod, manifest, mpijob
from tests.support import shapes
from webhooks.reviews.pods import review_pod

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


class Cluster:
    """Some of the sandbox's nodes, and a planner that sees those alone."""

    def __init__(self, api, name):
        self.api, self.name, self.view = api, name, View()
        self.state = self.view._cluster
        self._feeds = {feed.resource.plural: feed.put for feed in Observer(self.view).feeds}
        self._templates, self._made = {}, Counter()
        for resource in ("namespaces", "limitranges", "runtimeclasses"):
            self.show(resource, *api.list(resource))

    def show(self, resource, *objects):
        for obj in objects:
            self._feeds[resource](key_of(obj), obj)
        self.view.sync(time.time())

    def submit(self, name, namespace, template):
        """Returns the job's gang."""
        job = mpijob(f"{self.name}-{name}", namespace=namespace)
        job["spec"]["mpiReplicaSpecs"]["Worker"]["template"] = template
        self.show("mpijobs", review_job(job, None, None)[0])
        key = JobKey(*key_of(job), KIND)
        self._templates[key] = template
        return self.state.gangs[key]

    def may_sit(self, gang, node):
        others = self.state.cache.nodes.keys() - {node}
        return bool(would_place(self.state, Request(ANYWHERE, gang.worker, 1, avoid=others), Scenario.NOW))

    def ungate(self, gang, node, trial):
        namespace, job, _ = gang.key
        name = f"{job}-worker-{self._made[job]}"
        self._made[job] += 1
        labels = dict(gang.worker.labels) | {"trial": f"{self.name}-{trial}"}
        pod = manifest("v1", "Pod", name, spec=self._templates[gang.key]["spec"])
        pod["metadata"] |= {"namespace": namespace, "labels": labels}
        gated = self.api.create(review_pod(pod, None))
        patch = ungate_patch(Ungate(parse_pod(gated, role_of(gated)), node, ("research", "default")))
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        self.api.request("PATCH", self.api.path("pods", name, namespace), patch, headers)

    def expect_bound(self):
        def bound():
            pods = self.api.list("pods", labels=f"trial={self.name}-placed")
            for pod in pods:
                planned = pod["metadata"]["annotations"][keys.NODE]
                assert pod["spec"].get("nodeName") == planned, f"{refusal(pod)} {self._describe(pod)}"
            return [pods]

        return wait_for(bound, "the scheduler to bind every placement")[0]

    def expect_refused(self):
        """Returns the scheduler's reasons."""

        def judged():
            pods = self.api.list("pods", labels=f"trial={self.name}-refused")
            return all("nodeName" in pod["spec"] or refusal(pod) for pod in pods) and pods

        pods = wait_for(judged)
        assert not [self._describe(pod) for pod in pods if "nodeName" in pod["spec"]]
        for namespace in shapes.NAMESPACES:  # or the scheduler would try them again for each new node
            path = self.api.path("pods", None, namespace)
            self.api.request("DELETE", path, labelSelector=f"trial={self.name}-refused")
        return list(map(refusal, pods))

    def _describe(self, pod):
        key = role_of(pod).job
        node = self.state.cache.nodes[pod["metadata"]["annotations"][keys.NODE]].node
        return f"{key}: {self._templates[key]}, judged as {self.state.gangs[key].worker}, on {node}"


def refusal(pod):
    conditions = pod["status"].get("conditions", ())
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), None)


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


def kind_of_refusal(node_state, info):
    """Only for spreading the sample. None for a refusal that the planner makes on purpose, and alone."""
    shape, free = info.shape, node_state.free[Scenario.NOW]
    if (node_state.node.cordoned or not node_state.node.ready) and any(
        not each.key for each in shape.tolerations
    ):
        return None  # The scheduler lets a pod that tolerates everything onto a node that is out of service.
    causes = [name for name, amount in shape.requests if free.get(name, 0) < amount]
    causes += filter(None, [node_state.node.objection(shape)])
    causes += ["ports"] if node_state.ports_taken(shape, Scenario.NOW) else []
    others = [each.info for each in node_state.assignments]
    causes += ["repels"] if any(map(info.repels, others)) else []
    causes += ["is repelled"] if any(other.repels(info) for other in others) else []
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
                if not cluster.may_sit(gang, node) and (kind := kind_of_refusal(node_state, gang.worker)):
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
