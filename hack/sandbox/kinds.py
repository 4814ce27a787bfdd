"""Jobs of the other kinds, as their users write them. Unless told otherwise, each pod takes a whole node."""

from collections.abc import Mapping, Sequence
from typing import Any

from admission.model import keys
from sandbox.builders import container, manifest, mpijob
from sandbox.client import Json

RUNTIME = "torch"


def _job(
    api_version: str,
    kind: str,
    name: str,
    spec: Json,
    queue: str | None = "research",
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **more: object,
) -> Json:
    """`more` is laid over the spec. With no `queue`, the job has not opted in."""
    marks = {
        "labels": ({keys.QUEUE: queue} if queue else {}) | dict(labels or {}),
        "annotations": dict(annotations or {}),
    }
    metadata = {"name": name, "namespace": namespace} | {
        field: value for field, value in marks.items() if value
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec | more}


def pod_spec(gpus: int = 8, command: Sequence[str] = (), pod: Json | None = None, name: str = "main") -> Json:
    """`pod` is laid over it."""
    return {"containers": [container(gpus, name, **({"command": list(command)} if command else {}))]} | (
        pod or {}
    )


def torchrun(least: int, most: int, nproc: int = 8) -> list[str]:
    """The `command` of an elastic job."""
    return ["torchrun", f"--nnodes={least}:{most}", f"--nproc-per-node={nproc}", "train.py"]


def job_spec(pods: int, gpus: int = 8, command: Sequence[str] = (), pod: Json | None = None) -> Json:
    template = {"spec": {"restartPolicy": "Never"} | pod_spec(gpus, command, pod)}
    return {
        "parallelism": pods,
        "completions": pods,
        "completionMode": "Indexed",
        "backoffLimit": 0,
        "template": template,
    }


def batch_job(
    name: str,
    pods: int = 2,
    *,
    gpus: int = 8,
    command: Sequence[str] = (),
    pod: Json | None = None,
    **rest: Any,
) -> Json:
    return _job("batch/v1", "Job", name, job_spec(pods, gpus, command, pod), **rest)


def replicated_job(name: str, pods: int, gpus: int = 8, pod: Json | None = None, **fields: object) -> Json:
    return {"name": name, "template": {"spec": job_spec(pods, gpus, pod=pod)}, **fields}


def jobset(name: str, pods: int = 2, *, gpus: int = 8, pod: Json | None = None, **rest: Any) -> Json:
    """A child Job for each pod. Give `replicatedJobs` for anything else."""
    spec = {"replicatedJobs": [replicated_job("node", 1, gpus, pod, replicas=pods)]}
    return _job("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec, **rest)


def pytorchjob(
    name: str,
    pods: int = 2,
    *,
    gpus: int = 8,
    command: Sequence[str] = (),
    pod: Json | None = None,
    master: bool = True,
    restart: str = "Never",
    **rest: Any,
) -> Json:
    counts = {"Master": int(master), "Worker": pods - master}
    replicas = {
        role: {
            "replicas": count,
            "restartPolicy": restart,
            "template": {"spec": pod_spec(gpus, command, pod, "pytorch")},
        }
        for role, count in counts.items()
        if count
    }
    return _job("kubeflow.org/v1", "PyTorchJob", name, {"pytorchReplicaSpecs": replicas}, **rest)


def training_runtime(name: str = RUNTIME, *before: Json, pod: Json | None = None) -> Json:
    """Its nodes start when the replicated Jobs `before` have completed."""
    nodes = {
        "name": "node",
        "template": {
            "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
            "spec": {
                "backoffLimit": 0,
                "template": {"spec": {"restartPolicy": "Never"} | pod_spec(0, (), pod, "node")},
            },
        },
    }
    nodes |= (
        {"dependsOn": [{"name": each["name"], "status": "Complete"} for each in before]} if before else {}
    )
    spec = {
        "mlPolicy": {"numNodes": 1, "torch": {}},
        "template": {"spec": {"replicatedJobs": [*before, nodes]}},
    }
    return manifest("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", name, spec=spec)


def trainjob(name: str, pods: int = 2, *, gpus: int = 8, runtime: str = RUNTIME, **rest: Any) -> Json:
    trainer = {"numNodes": pods, "resourcesPerNode": {"limits": {keys.GPU: gpus}}}
    spec = {"runtimeRef": {"name": runtime}, "trainer": trainer}
    return _job("trainer.kubeflow.org/v1alpha1", "TrainJob", name, spec, **rest)


def mpijob_v1(name: str, pods: int = 2, *, pod: Json | None = None, **rest: Any) -> Json:
    return mpijob(name, pods, worker=pod, **rest) | {"apiVersion": "kubeflow.org/v1"}


def plain_pod(
    name: str, *, gpus: int = 8, command: Sequence[str] = (), pod: Json | None = None, **rest: Any
) -> Json:
    return _job("v1", "Pod", name, {"restartPolicy": "Never"} | pod_spec(gpus, command, pod), **rest)


def pod_group(
    name: str, pods: int = 2, *, labels: Json | None = None, annotations: Json | None = None, **rest: Any
) -> list[Json]:
    labels = {keys.POD_GROUP: name} | (labels or {})
    annotations = {keys.POD_GROUP_SIZE: str(pods)} | (annotations or {})
    return [
        plain_pod(f"{name}-{index}", labels=labels, annotations=annotations, **rest) for index in range(pods)
    ]


def replicas_of(kind: str, name: str, replicas: int, pod: Json) -> Json:
    """A ReplicaSet, a Deployment or a StatefulSet of pods like this one."""
    metadata = {
        "labels": pod["metadata"].get("labels", {}) | {"app": name},
        "annotations": pod["metadata"].get("annotations"),
    }
    template = {"metadata": metadata, "spec": pod["spec"] | {"restartPolicy": "Always"}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _job("apps/v1", kind, name, spec, queue=None)
