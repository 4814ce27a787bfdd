"""Emptying a sandbox between tests, which is much quicker than starting another."""

from contextlib import suppress

from sandbox.box import Sandbox
from sandbox.client import ApiError, Client, Json
from sandbox.standin_operator import StandInOperator
from sandbox.waiting import wait_for

# In order: what could refuse a write, then owners before what they own.
SWEPT = (
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "validatingadmissionpolicybindings",
    "validatingadmissionpolicies",
    "cronjobs",
    "statefulsets",
    "replicasets",
    "trainjobs",
    "clustertrainingruntimes",
    "jobsets",
    "pytorchjobs",
    "mpijobs",
    "jobs",
    "pods",
    "provisioningrequests",
    "podtemplates",
    "persistentvolumeclaims",
    "persistentvolumes",
    "storageclasses",
    "csinodes",
    "resourceclaims",
    "resourceclaimtemplates",
    "resourceslices",
    "deviceclasses",
    "queuepolicies",
    "capacitypools",
    "nodes",
    "configmaps",
    "secrets",
    "services",
    "resourcequotas",
    "limitranges",
    "poddisruptionbudgets",
    "priorityclasses",
    "runtimeclasses",
    "rolebindings",
    "roles",
    "clusterrolebindings",
    "events",
)
NOT_BUILT_IN = "app.kubernetes.io/name!=tidegate,!kubernetes.io/bootstrapping,component!=apiserver"


def reset(box: Sandbox) -> None:
    """Leaves Tidegate's install, a real Kueue's, and namespaces (emptied, and without their labels)."""
    box.control_plane.api_server.thaw()
    if not box.scheduler.running:
        box.scheduler.start()
    box.kubelet.reset()
    if operator := getattr(box, "operator", None):
        operator.thaw()
    if isinstance(operator, StandInOperator):
        operator.lag = 0
    served = box.api.resources()
    wait_for(lambda: not _sweep(box.api, [r for r in SWEPT if r in served]), "an empty cluster")
    for namespace in box.api.list("namespaces"):
        if len(namespace["metadata"]["labels"]) > 1 and not _is_system(namespace["metadata"]["name"]):
            cleared = dict.fromkeys(namespace["metadata"]["labels"])
            box.api.patch("namespaces", namespace["metadata"]["name"], {"metadata": {"labels": cleared}})


def _sweep(api: Client, resources: list[str]) -> int:
    found = 0
    for resource in resources:
        for obj in filter(_is_a_tests, api.list(resource, labels=NOT_BUILT_IN)):
            name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace", "")
            api.delete(resource, name, namespace, grace=0)
            if obj["metadata"].get("finalizers"):
                with suppress(ApiError):
                    api.patch(resource, name, {"metadata": {"finalizers": None}}, namespace)
            found += resource != "events"
    return found


def _is_a_tests(obj: Json) -> bool:
    name = obj["metadata"]["name"]
    return name.startswith("tidegate-placeholder-") or not (
        _is_system(obj["metadata"].get("namespace", "")) or name.startswith("system-") or name == "kueue"
    )


def _is_system(namespace: str) -> bool:
    return namespace.startswith("kube-") or namespace.endswith("-system")
