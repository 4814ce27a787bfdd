"""MPIJobs as the webhook leaves them, edits of them, and their new pods."""

import copy
from dataclasses import replace

from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.registry import kind_of
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.status import Grant, render_status
from sandbox.builders import container

WORKER, LAUNCHER = "spec.mpiReplicaSpecs.Worker", "spec.mpiReplicaSpecs.Launcher"
REMOVED = object()


def edited(job, path, value):
    job = parent = copy.deepcopy(job)
    *names, last = path.split(".") if isinstance(path, str) else path
    for name in names:
        parent = parent.setdefault(name, {})
    if value is REMOVED:
        del parent[last]
    else:
        parent[last] = value
    return job


def annotated(job, key, value):
    return edited(job, ("metadata", "annotations", key), value)


def review_job(new, old=None, default_queue=None):
    return review(kind_of(old or new), new, old, default_queue)


def created(job, default_queue=None):
    return review_job(job, None, default_queue)[0]


def admitted(job, replicas=2):
    job = created(job)
    status = replace(MPIJOB.parse(job).status, grant=Grant("default", 2, replicas, 1.0, 1.0, 600))
    job = edited(annotated(job, keys.STATUS, render_status(status)), f"{WORKER}.replicas", replicas)
    return edited(
        edited(job, ("metadata", "labels", keys.STATE), "Admitted"), "spec.runPolicy.suspend", False
    )


def worker(annotations=None, **spec):
    labels = {keys.MANAGED: "true", keys.JOB_NAME: "train", keys.JOB_ROLE: "worker"}
    metadata = {
        "name": "train-worker-0",
        "namespace": "default",
        "labels": labels,
        "annotations": annotations or {},
    }
    return {"metadata": metadata, "spec": {"containers": [container(8)], **spec}}
