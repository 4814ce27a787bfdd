"""A stand-in for the controller of Kubeflow Trainer 2.3, for cluster runtimes without MPI."""

import copy

from sandbox.client import Json
from sandbox.operators.common import holds, is_deleting, owned_by, set_condition
from sandbox.reconciler import Key, Reconciler

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


class StandInTrainer(Reconciler):
    resources = ("trainjobs", "jobsets")  # A TrainJob's JobSet has its name.

    def reconcile(self, key: Key) -> None:
        seen, jobset = self.cache["trainjobs"].get(key), self.cache["jobsets"].get(key)
        if seen is None or is_deleting(seen):
            return
        job = seen | {"status": copy.deepcopy(seen.get("status", {}))}
        suspended = job["spec"]["suspend"]
        runtime = self.api.find("clustertrainingruntimes", job["spec"]["runtimeRef"]["name"])
        # A JobSet that runs is left alone.
        runs = jobset and not (suspended or jobset["spec"].get("suspend"))
        if runtime and not (runs or holds(job, "Complete") or holds(job, "Failed")):
            self.api.apply(_jobset(job, runtime["spec"]), manager="trainer")
        set_condition(job, "Suspended", suspended, "Suspended" if suspended else "Resumed")
        for theirs, ours in (("Completed", "Complete"), ("Failed", "Failed")):
            if jobset and (condition := holds(jobset, theirs)):
                set_condition(job, ours, True, condition["reason"])
        if job["status"] != seen.get("status"):
            self.api.replace(job, "status")
        if not runtime:
            self.enqueue(key, 0.5)


def _jobset(job: Json, runtime: Json) -> Json:
    spec, trainer = copy.deepcopy(runtime["template"]["spec"]), job["spec"].get("trainer", {})
    labels = {}
    for patch in job["spec"].get("runtimePatches", []):
        labels |= (
            patch.get("trainingRuntimeSpec", {}).get("template", {}).get("metadata", {}).get("labels", {})
        )
    for each in spec["replicatedJobs"]:
        if each["template"].get("metadata", {}).get("labels", {}).get(STEP) == "trainer":
            nodes = trainer.get("numNodes", runtime["mlPolicy"].get("numNodes", 1))
            each["template"]["spec"] |= {"parallelism": nodes, "completions": nodes}
            [container] = (
                it
                for it in each["template"]["spec"]["template"]["spec"]["containers"]
                if it["name"] == "node"
            )
            container |= {field: trainer[field] for field in ("image", "command", "args") if field in trainer}
            container |= {"resources": trainer["resourcesPerNode"]} if "resourcesPerNode" in trainer else {}
    names = {field: job["metadata"][field] for field in ("name", "namespace")}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": names | {"labels": labels, "ownerReferences": owned_by(job)},
        "spec": spec | {"suspend": job["spec"]["suspend"]},
    }
