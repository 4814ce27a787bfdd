"""A planner without a controller, beside the real scheduler, so that no repair hides a wrong placement."""

import time
from collections import Counter

from admission.controller.observer import Observer, key_of
from admission.kinds.mpijob.shape import KIND
from admission.kinds.registry import role_of
from admission.model import keys
from admission.model.keys import JobKey
from admission.model.patches import Ungate, ungate_patch
from admission.model.pods import parse_pod
from admission.planner.placement.requests import Request
from admission.planner.placement.search import would_place
from admission.planner.state.node_table import ANYWHERE
from admission.planner.state.nodes import Scenario
from admission.planner.view import View
from sandbox import wait_for
from sandbox.builders import manifest, mpijob
from tests.support import shapes
from tests.support.reviewed import review_job
from webhooks.reviews.pods import review_pod


class Cluster:
    """Some of the sandbox's nodes, and a planner that sees those alone."""

    def __init__(self, api, name):
        self.api, self.name, self.view = api, name, View()
        self.state = self.view._cluster
        self._feeds = {feed.resource.plural: feed.put for feed in reversed(Observer(self.view).feeds)}
        self._templates, self._made, self._seen = {}, Counter(), {}
        for resource in ("namespaces", "limitranges", "runtimeclasses"):
            self.show(resource, *api.list(resource))

    def show(self, resource, *objects):
        for obj in objects:
            self._feeds[resource](key_of(obj), obj)
        self.view.sync(time.time())

    def look_again(self, *resources):
        """At all objects of these kinds."""
        for resource in resources:
            listed = {key_of(each): each for each in self.api.list(resource)}
            for key in self._seen.get(resource, {}).keys() - listed.keys():
                self._feeds[resource](key, None)
            self._seen[resource] = listed
            self.show(resource, *listed.values())

    def submit(self, name, namespace, template, workers=2):
        """Returns the job's gang."""
        job = mpijob(f"{self.name}-{name}", workers, namespace=namespace)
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

    def bound(self):
        """The placed pods, in a list of one, if the scheduler has bound them all."""
        pods = self.api.list("pods", labels=f"trial={self.name}-placed")
        for pod in pods:
            planned = pod["metadata"]["annotations"][keys.NODE]
            assert pod["spec"].get("nodeName") == planned, f"{refusal(pod)} {self._describe(pod)}"
        return [pods]

    def expect_bound(self):
        return wait_for(self.bound, "the scheduler to bind every placement")[0]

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
