"""An MPIJob's pods: what they would be like, and what is done to each as it is created."""

import math

from admission.kinds.mpijob.parse import ROLES, pod_labels, replica_spec
from admission.kinds.mpijob.podgroups import leave_blocking_group
from admission.model import keys
from admission.model.jobs import drain_timeout_of
from admission.model.keys import Json
from admission.model.pods import Role
from admission.model.status import Status
from admission.runtimes.horovod.runtime import HOROVOD


def pod_specs(job: Json) -> dict[str, Json]:
    return {role: each["template"]["spec"] for role in reversed(ROLES) if (each := replica_spec(job, role))}


def prepare_pod(pod: Json, role: Role, job: Json, status: Status) -> None:
    leave_blocking_group(pod, job)
    if status.declared:
        longest = status.grant.max_drain if status.grant else math.inf
        HOROVOD.equip(pod, role, math.ceil(min(drain_timeout_of(job), longest)))


def minimal_spec(pod_spec: Json) -> Json:
    replica = {"replicas": 1, "template": {"spec": pod_spec}}
    return {"mpiReplicaSpecs": dict.fromkeys(ROLES, replica)}


def trial_pod(job: Json, pod_set: int) -> Json:
    role = ROLES[pod_set]
    metadata, template = job["metadata"], (replica_spec(job, role) or {})["template"]
    given, spec = template.get("metadata") or {}, template["spec"]
    labels = pod_labels(job, role, given)
    labels.pop(keys.MANAGED, None)
    owner = {name: job[name] for name in ("apiVersion", "kind")} | {"controller": True}
    # A template may mount a volume that mpi-operator adds.
    volumes = spec.get("volumes") or []
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts") or ()}
    added = [{"name": name, "emptyDir": {}} for name in sorted(mounted - {each["name"] for each in volumes})]
    return {
        "metadata": {
            "generateName": f"{metadata['name']}-{role.lower()}-",
            "namespace": metadata["namespace"],
            "labels": labels,
            "annotations": given.get("annotations"),
            "ownerReferences": [owner | {"name": metadata["name"], "uid": metadata["uid"]}],
        },
        "spec": spec | {"volumes": volumes + added},
    }
