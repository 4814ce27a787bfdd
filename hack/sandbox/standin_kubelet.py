"""A stand-in for every node's kubelet. It runs nothing: it reports what a kubelet would.

A bound pod becomes Running and Ready, and a deleted one ends and goes, unless a test holds it back.
A kubelet that does run things overrides `run`, `terminate` and `forget`. The tests in tests/contract hold
both to what a real kubelet does.
"""

import ipaddress
import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sandbox import nodes
from sandbox.client import ApiError, Client, Json
from sandbox.kubelet_events import EventRecorder
from sandbox.reconciler import Key, Reconciler, key_of, timestamp

FIRST_POD_IP = ipaddress.ip_address("127.1.0.1")
ENDED = ("Succeeded", "Failed")
SHORTEST_GRACE = 2  # seconds between SIGTERM and SIGKILL, however little is left of the grace period
SHUTDOWN_GRACE = 30  # the most that a pod gets when its node shuts down
SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
REJECTIONS = {
    "UnexpectedAdmissionError": "Allocate failed due to no healthy devices present; cannot allocate "
    "unhealthy devices nvidia.com/gpu, which is unexpected",
    "NodeShutdown": "Pod was rejected as the node is shutting down.",
}


@dataclass
class Hold:
    """Keeps the pods whose names match a glob from one step of their life, until it is released."""

    step: str
    pattern: str
    on_release: Callable[[], None]
    node: str | None = None  # None: on any node
    reason: str = ""
    released: bool = False

    def covers(self, pod: Json) -> bool:
        here = self.node in (None, pod["spec"]["nodeName"])
        return here and not self.released and fnmatchcase(pod["metadata"]["name"], self.pattern)

    def release(self) -> None:
        self.released = True
        self.on_release()


class StandInKubelet(Reconciler):
    resources = ("pods",)

    def __init__(self, api: Client) -> None:
        super().__init__(api)
        self._holds: list[Hold] = []
        self._silent_nodes: set[str] = set()
        self._nodes_shutting_down: set[str] = set()
        self._events = EventRecorder(api)
        # By the pod's UID.
        self._admitted: set[str] = set()
        self._rejected: dict[str, Json] = {}
        self._caught_by_shutdown: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._addresses: dict[str, str] = {}
        self._serial = itertools.count()

    # What a test can make happen.

    def slow_pull(self, pattern: str) -> Hold:
        """These pods are bound, but stay Pending."""
        return self._hold("start", pattern)

    def never_ready(self, pattern: str) -> Hold:
        """These pods run, but fail their readiness probe."""
        return self._hold("ready", pattern)

    def never_exit(self, pattern: str) -> Hold:
        """These pods stay Terminating once deleted, even past their grace period."""
        return self._hold("exit", pattern)

    def ignore_sigterm(self, pattern: str) -> Hold:
        """These pods run on until they are killed, at the end of the first grace period they were given."""
        return self._hold("sigterm", pattern)

    def reject(self, node: str, pattern: str = "*", reason: str = "UnexpectedAdmissionError") -> Hold:
        """These pods fail without starting when they are bound to this node. Those already there run on."""
        return self._hold("admission", pattern, node, reason)

    @property
    def rejected(self) -> list[Json]:
        """The pods that were rejected since the last reset, in order."""
        with self._busy:
            return list(self._rejected.values())

    def finish(
        self, name: str, namespace: str = "default", exit_code: int = 0, reason: str | None = None
    ) -> None:
        """The pod's containers exit, for a `reason` such as OOMKilled, and are not restarted."""
        with self._busy:
            self.report_exit(self.api.get("pods", name, namespace), exit_code, reason)

    def evict(self, name: str, namespace: str = "default") -> None:
        """Eviction under node pressure: the pod fails, and its object stays."""
        with self._busy:
            pod = self.api.get("pods", name, namespace)
            self._report(
                pod, _disrupted(_ended(pod, 137), "Evicted", "The node was low on resource: memory.")
            )

    def set_node_ready(self, name: str, ready: bool) -> None:
        """A node that is not ready is silent: its pods are not ready, and neither start nor go."""
        with self._busy:
            (self._silent_nodes.discard if ready else self._silent_nodes.add)(name)
            self._nodes_shutting_down.discard(name)
            self._mark_node(name, ready or None)
        self._revisit()

    def shut_down(self, name: str) -> None:
        """Graceful node shutdown: its pods end and their objects stay, and it rejects new ones."""
        with self._busy:
            self._nodes_shutting_down.add(name)
            self._mark_node(name, False)
            for pod in self._pods_on(name):
                if (uid := pod["metadata"]["uid"]) in self._admitted and pod["status"]["phase"] not in ENDED:
                    self._caught_by_shutdown.add(uid)
                    self._begin_grace(pod, min(pod["spec"]["terminationGracePeriodSeconds"], SHUTDOWN_GRACE))
        self._revisit()

    def lose_node(self, name: str) -> None:
        """The node is deleted, and its pods go without grace, as the pod garbage collector has it."""
        with self._busy:
            self.api.delete("nodes", name)
            for pod in self._pods_on(name):
                with suppress(ApiError):  # it has just gone
                    ended = _ended(pod, 137, None)
                    disrupted = _condition("DisruptionTarget", True) | {"reason": "DeletionByPodGC"}
                    self._report(pod, ended | {"conditions": [*ended["conditions"], disrupted]})
                self.remove(pod)

    def reset(self) -> None:
        with self._busy:
            self._holds.clear()
            self._silent_nodes.clear()
            self._nodes_shutting_down.clear()
            self._rejected.clear()
        self._revisit()

    # A pod's life.

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        self._notice_deletion(obj)  # here too, since `reconcile` may see only the second of two deletions
        return super().affected(resource, obj)

    def reconcile(self, key: Key) -> None:
        pod = self.cache["pods"].get(key)
        if pod is None:
            self.forget(key)
            return
        if not self._in_touch(pod):
            return
        self._notice_deletion(pod)
        if pod["status"]["phase"] in ENDED:
            if "deletionTimestamp" in pod["metadata"]:
                self.remove(pod)
        elif pod["metadata"]["uid"] in self._deadlines:
            if not self.held("exit", pod):
                self.terminate(pod)
        elif self._admit(pod) and not self.held("start", pod):
            self.run(pod)

    def run(self, pod: Json) -> None:
        """Called whenever a pod that should be running has changed."""
        self.report_running(pod, ready=not self.held("ready", pod))

    def terminate(self, pod: Json) -> None:
        """Called whenever a pod that must end has changed, until `report_exit`."""
        running = pod["status"]["phase"] == "Running"
        if running and not self.held("sigterm", pod):
            self.report_exit(pod, 0 if _runs_sshd(pod) else 143)
        elif running and (left := self.deadline(pod) - time.monotonic()) > 0:
            self.enqueue(key_of(pod), left)
        else:
            self.report_exit(pod, 137)

    def forget(self, key: Key) -> None:
        """Called when no pod has this name any more."""

    def held(self, step: str, pod: Json) -> Hold | None:
        return next((hold for hold in self._holds if hold.step == step and hold.covers(pod)), None)

    def deadline(self, pod: Json) -> float:
        """When the grace period of a pod that must end is over, on the monotonic clock."""
        return self._deadlines[pod["metadata"]["uid"]]

    def pod_ip(self, pod: Json) -> str:
        uid = pod["metadata"]["uid"]
        if uid not in self._addresses:
            self._addresses[uid] = str(FIRST_POD_IP + next(self._serial))
        return self._addresses[uid]

    def report_running(self, pod: Json, ready: bool) -> None:
        status = pod["status"]
        if status["phase"] == "Running" and is_ready(pod) == ready:
            return
        started = status.get("startTime") or timestamp()
        running = {
            "phase": "Running",
            "podIP": self.pod_ip(pod),
            "startTime": started,
            "conditions": _conditions(ready),
            "containerStatuses": _containers(pod, ready, {"running": {"startedAt": started}}),
        }
        self._report(pod, running, resourceVersion=pod["metadata"]["resourceVersion"])

    def report_failed_probe(self, pod: Json, output: str, kind: str = "Readiness") -> None:
        """Posts the Event for a probe of the first container."""
        if self._in_touch(pod):
            container = f"spec.containers{{{pod['spec']['containers'][0]['name']}}}"
            self._events.warn(pod, "Unhealthy", f"{kind} probe failed: {output}", container)

    def report_exit(self, pod: Json, exit_code: int, reason: str | None = None) -> None:
        status = _ended(pod, exit_code, reason)
        caught = pod["metadata"]["uid"] in self._caught_by_shutdown
        self._report(pod, _disrupted(status, "Terminated", SHUTDOWN) if caught else status)

    def remove(self, pod: Json) -> None:
        namespace, name = key_of(pod)
        self.api.delete("pods", name, namespace, grace=0, uid=pod["metadata"]["uid"])

    def _in_touch(self, pod: Json) -> bool:
        return "nodeName" in pod["spec"] and pod["spec"]["nodeName"] not in self._silent_nodes

    def _admit(self, pod: Json) -> bool:
        """A pod is judged once, when it arrives."""
        uid = pod["metadata"]["uid"]
        if uid not in self._admitted and uid not in self._rejected:
            if pod["spec"]["nodeName"] in self._nodes_shutting_down:
                self._reject(pod, "NodeShutdown")
            elif hold := self.held("admission", pod):
                self._reject(pod, hold.reason)
            else:
                self._admitted.add(uid)
        return uid in self._admitted

    def _reject(self, pod: Json, reason: str) -> None:
        why = REJECTIONS.get(reason, "the node cannot run it")
        message = f"Pod was rejected: {why}"
        self._report(pod, {"phase": "Failed", "reason": reason, "message": message, "startTime": timestamp()})
        self._rejected[pod["metadata"]["uid"]] = pod
        self._events.warn(pod, reason, why)

    def _notice_deletion(self, pod: Json) -> None:
        if "deletionTimestamp" in pod["metadata"] and self._in_touch(pod):
            self._begin_grace(pod, pod["metadata"]["deletionGracePeriodSeconds"])

    def _begin_grace(self, pod: Json, seconds: int) -> None:
        """The first grace period stands: a kubelet that is already stopping a pod takes no shorter one."""
        self._deadlines.setdefault(pod["metadata"]["uid"], time.monotonic() + max(seconds, SHORTEST_GRACE))

    def _mark_node(self, name: str, ready: bool | None) -> None:
        """What the node controller does too: it taints a node that is not ready, and marks its pods."""
        status = {"status": {"conditions": [nodes.ready_condition(ready)]}}
        node = self.api.patch("nodes", name, status, subresource="status")
        taints = nodes.taints_when(ready, node["spec"].get("taints", []))
        self.api.patch("nodes", name, {"spec": {"taints": taints}})
        for pod in self._pods_on(name):
            if not ready and is_ready(pod):
                with suppress(ApiError):  # it has just gone
                    self._report(pod, {"conditions": [_condition("Ready", False)]})

    def _report(self, pod: Json, status: Json, **preconditions: str) -> None:
        namespace, name = key_of(pod)
        patch = {"metadata": {"uid": pod["metadata"]["uid"], **preconditions}, "status": status}
        # Strategic, so that conditions written by others, such as DisruptionTarget, stay.
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        self.api.request("PATCH", self.api.path("pods", name, namespace, "status"), patch, headers)

    def _hold(self, step: str, pattern: str, node: str | None = None, reason: str = "") -> Hold:
        self._holds.append(hold := Hold(step, pattern, self._revisit, node, reason))
        self._revisit()
        return hold

    def _revisit(self) -> None:
        for key in list(self.cache["pods"]):
            self.enqueue(key)

    def _pods_on(self, node: str) -> list[Json]:
        return self.api.list("pods", fields=f"spec.nodeName={node}")


def is_ready(pod: Json) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))


def _runs_sshd(pod: Json) -> bool:
    """It exits with 0 on SIGTERM, where most programs give 143."""
    return any(word.endswith("sshd") for word in pod["spec"]["containers"][0].get("command", ()))


def _ended(pod: Json, exit_code: int, reason: str | None = None) -> Json:
    reason = reason or ("Error" if exit_code else "Completed")
    state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _conditions(ready=False),
        "containerStatuses": _containers(pod, False, state),
    }


def _disrupted(ended: Json, reason: str, message: str) -> Json:
    """The status of a pod that the kubelet itself ended. One that succeeded has only the condition."""
    condition = _condition("DisruptionTarget", True) | {"reason": "TerminationByKubelet", "message": message}
    why = {"reason": reason, "message": message} if ended["phase"] == "Failed" else {}
    return ended | why | {"conditions": [*ended["conditions"], condition]}


def _conditions(ready: bool) -> list[Json]:
    return [_condition("Initialized", True), _condition("ContainersReady", ready), _condition("Ready", ready)]


def _condition(kind: str, true: bool) -> Json:
    return {"type": kind, "status": str(true), "lastTransitionTime": timestamp()}


def _containers(pod: Json, ready: bool, state: Json) -> list[Json]:
    common = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return [{"name": c["name"], "image": c["image"], **common} for c in pod["spec"]["containers"]]
