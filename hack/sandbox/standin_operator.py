"""A stand-in for mpi-operator v0.8.2, faithful above all in the ways that are inconvenient.

tests/cluster/test_mpi_operator_quirks.py lists those ways, and passes with the real program too.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterable

from sandbox import standin_operator_objects as objects
from sandbox.client import ApiError, Json
from sandbox.reconciler import Key, Reconciler, key_of, timestamp
from sandbox.standin_kubelet import is_ready
from sandbox.standin_operator_objects import LABEL, replicas, suspended

CONTROLLER = "kubeflow.org/mpi-operator"


class StandInOperator(Reconciler):
    resources = ("mpijobs", "pods", "jobs", "configmaps")

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        if resource == "mpijobs":
            return [key_of(obj)]
        name = obj["metadata"].get("labels", {}).get(LABEL + "job-name" if resource == "pods" else "app")
        return [(obj["metadata"]["namespace"], name)] if name else []

    def reconcile(self, key: Key) -> None:
        seen = self.cache["mpijobs"].get(key)
        if seen is None or "deletionTimestamp" in seen["metadata"]:
            return
        policy = seen["spec"].get("runPolicy", {})
        if policy.get("managedBy", CONTROLLER) != CONTROLLER:
            return
        if problem := _problem(seen):
            self._event(seen, "Warning", "ValidationError", f"Found validation errors: {problem}")
            return
        job = seen | {"status": copy.deepcopy(seen.get("status", {}))}
        if "completionTime" not in job["status"]:
            self._run(job)
        elif policy.get("cleanPodPolicy", "None") != "None":
            self._delete_workers(job)
            job["status"].setdefault("replicaStatuses", {})["Worker"] = {}
        if job["status"] != seen.get("status"):
            self.api.replace(job, "status")

    def _run(self, job: Json) -> None:
        if not job["status"].get("conditions"):
            self._set(job, "Created", True, "MPIJobCreated")
        launcher = self._child(job, "jobs", f"{job['metadata']['name']}-launcher")
        workers: list[Json] = []
        if not (launcher and (_condition(launcher, "Complete") or _condition(launcher, "Failed"))):
            self._publish_hosts(job)
            if not suspended(job):
                workers = self._scale_workers(job)
            # A suspended job has no workers, so all of them are ready.
            may_launch = job["spec"]["launcherCreationPolicy"] == "AtStartup" or all(map(is_ready, workers))
            if not launcher and may_launch:
                launcher = self._create(job, objects.launcher(job), "launcher")
        if launcher and launcher["spec"]["suspend"] != suspended(job):
            launcher = self._toggle_launcher(job, launcher)
        if suspended(job):
            self._delete_workers(job)
        self._update_status(job, launcher, workers)

    def _publish_hosts(self, job: Json) -> None:
        running = sorted(p["metadata"]["name"] for p in self._pods(job, "worker") if _phase(p) == "Running")
        wanted = objects.config_map(job, running)
        found = self._child(job, "configmaps", wanted["metadata"]["name"])
        if not found:
            self.api.apply(objects.service(job))
            secret = objects.secret(job)
            namespace, name = key_of(secret)
            kept = self.api.find("secrets", name, namespace)
            # Pods may have mounted the keys already.
            if not kept or kept["metadata"].get("ownerReferences") != secret["metadata"]["ownerReferences"]:
                self.api.apply(secret)
        if not found or found["data"] != wanted["data"]:
            self.api.apply(wanted)

    def _scale_workers(self, job: Json) -> list[Json]:
        existing = self._pods(job, "worker")
        if len(existing) > replicas(job):
            for pod in existing:
                if int(pod["metadata"]["labels"][LABEL + "replica-index"]) >= replicas(job):
                    self._delete(pod)
        return [
            self._child(job, "pods", objects.worker_name(job, index))
            or self._create(job, objects.worker(job, index), "worker")
            for index in range(replicas(job))
        ]

    def _delete_workers(self, job: Json) -> None:
        """Only indexes below `replicas` are looked at, so higher workers stay."""
        keep_ended = job["spec"]["runPolicy"].get("cleanPodPolicy") == "Running"
        for index in range(replicas(job)):
            pod = self._child(job, "pods", objects.worker_name(job, index))
            if pod and (not keep_ended or _phase(pod) in ("Pending", "Running")):
                self._delete(pod)

    def _toggle_launcher(self, job: Json, launcher: Json) -> Json:
        launcher = copy.deepcopy(launcher) | {"apiVersion": "batch/v1", "kind": "Job"}
        if not suspended(job):
            if launcher["status"].pop("startTime", None):
                launcher = self.api.replace(launcher, "status")
            template, wanted = launcher["spec"]["template"], objects.launcher_template(job)
            for field in ("labels", "annotations"):
                template["metadata"].setdefault(field, {}).update(wanted["metadata"][field])
            for field in ("nodeSelector", "tolerations", "schedulingGates"):
                template["spec"][field] = wanted["spec"].get(field)
        launcher["spec"]["suspend"] = suspended(job)
        return self.api.replace(launcher)

    def _update_status(self, job: Json, launcher: Json | None, workers: list[Json]) -> None:
        status = job["status"]
        if suspended(job):
            self._set(job, "Suspended", True, "MPIJobSuspended")
        elif _condition(job, "Suspended"):
            self._set(job, "Suspended", False, "MPIJobResumed")
            status["startTime"] = timestamp()
        else:
            status.setdefault("startTime", timestamp())
        launchers = [pod for pod in self._pods(job, "launcher") if _phase(pod) == "Running"]
        status["replicaStatuses"] = {"Launcher": _counts(launchers), "Worker": _counts(workers)}
        if launcher and _condition(launcher, "Complete"):
            status["completionTime"] = launcher["status"]["completionTime"]
            self._set(job, "Succeeded", True, "MPIJobSucceeded")
        elif launcher and (failure := _condition(launcher, "Failed")):
            status["completionTime"] = timestamp()
            self._set(job, "Failed", True, failure["reason"])
        if any(_phase(pod) == "Failed" and pod["status"].get("reason") == "Evicted" for pod in workers):
            self._set(job, "Failed", True, "MPIJobEvicted")
        if suspended(job):
            self._set(job, "Running", False, "MPIJobSuspended", announce=False)
        elif _condition(job, "Succeeded") or _condition(job, "Failed"):
            self._set(job, "Running", False, "MPIJobRunning", announce=False)
        elif launchers and all(_phase(pod) == "Running" for pod in workers):
            self._set(job, "Running", True, "MPIJobRunning")

    def _set(self, job: Json, kind: str, holds: bool, reason: str, announce: bool = True) -> None:
        conditions = job["status"].get("conditions", [])
        wanted = {"type": kind, "status": str(holds), "reason": reason}
        if any(wanted.items() <= condition.items() for condition in conditions):
            return
        others = [condition for condition in conditions if condition["type"] != kind]
        if kind == "Succeeded":
            others = [c | {"status": "False"} if c["type"] == "Failed" else c for c in others]
        times = {"lastUpdateTime": timestamp(), "lastTransitionTime": timestamp()}
        job["status"]["conditions"] = [*others, wanted | times | {"message": reason}]
        if announce:
            self._event(job, "Warning" if kind == "Failed" else "Normal", reason, reason)

    def _create(self, job: Json, obj: Json, role: str) -> Json:
        try:
            return self.api.create(obj)
        except ApiError as error:
            if error.code != 409:
                self._event(job, "Warning", "MPIJobFailed", f"{role} pod created failed: {error.message}")
            raise

    def _delete(self, pod: Json) -> None:
        if "deletionTimestamp" not in pod["metadata"]:
            self.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])

    def _child(self, job: Json, resource: str, name: str) -> Json | None:
        child = self.cache[resource].get((job["metadata"]["namespace"], name))
        owners = [owner["uid"] for owner in child["metadata"].get("ownerReferences", [])] if child else []
        if child and job["metadata"]["uid"] not in owners:
            raise ApiError(409, f"{name} already exists and is not managed by this MPIJob")
        return child

    def _pods(self, job: Json, role: str) -> list[Json]:
        namespace, name = key_of(job)
        labels = {LABEL + "job-name": name, LABEL + "job-role": role}.items()
        return [
            pod
            for pod in list(self.cache["pods"].values())
            if pod["metadata"]["namespace"] == namespace
            and labels <= pod["metadata"].get("labels", {}).items()
        ]

    def _event(self, job: Json, severity: str, reason: str, message: str) -> None:
        """A repeat overwrites the earlier Event."""
        about = {field: job["metadata"][field] for field in ("name", "namespace", "uid")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{about['uid']}.{reason.lower()}", "namespace": about["namespace"]},
            "involvedObject": {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", **about},
            "source": {"component": "mpi-job-controller"},
            "lastTimestamp": timestamp(),
        }
        self.api.apply(event | {"type": severity, "reason": reason, "message": message})


def _problem(job: Json) -> str | None:
    """Why this job will never get pods, although the API server took it."""
    sections = job["spec"]["mpiReplicaSpecs"]
    if not re.fullmatch(r"[a-z][-a-z0-9]{,62}", objects.worker_name(job, max(replicas(job) - 1, 0))):
        return "metadata.name: the last worker's name is not a DNS label"
    if "Launcher" not in sections or sections["Launcher"].get("replicas", 1) != 1:
        return "Launcher.replicas: must be 1"
    if "Worker" in sections and replicas(job) < 1:
        return "Worker.replicas: must be at least 1"
    for role, section in sections.items():
        if section.get("restartPolicy", "Never") not in ("Never", "OnFailure"):
            return f"{role}.restartPolicy: must be Never or OnFailure"
        if not section.get("template", {}).get("spec", {}).get("containers"):
            return f"{role}.template.spec.containers: must not be empty"
    return None


def _condition(obj: Json, kind: str) -> Json | None:
    conditions = obj["status"].get("conditions", [])
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def _phase(pod: Json) -> str:
    return str(pod["status"]["phase"])


def _counts(pods: list[Json]) -> Json:
    names = {"Running": "active", "Succeeded": "succeeded", "Failed": "failed"}
    return dict(Counter(names[_phase(pod)] for pod in pods if _phase(pod) in names))
