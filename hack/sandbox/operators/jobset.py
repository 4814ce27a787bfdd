"""A stand-in for the controller of JobSet 0.12, with its defaults. It has none of its webhooks."""

import copy
from collections.abc import Iterable

from sandbox.client import Json
from sandbox.operators.common import controller_of, holds, is_deleting, owned_by, set_condition
from sandbox.reconciler import Key, Reconciler, key_of

LABEL = "jobset.sigs.k8s.io/"


class StandInJobSet(Reconciler):
    resources = ("jobsets", "jobs")

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        if resource == "jobsets":
            return [key_of(obj)]
        owner = controller_of(obj)
        return [(key_of(obj)[0], owner["name"])] if owner.get("kind") == "JobSet" else []

    def reconcile(self, key: Key) -> None:
        seen = self.cache["jobsets"].get(key)
        if seen and not is_deleting(seen):
            jobset = seen | {"status": copy.deepcopy(seen.get("status", {}))}
            self._run(jobset)
            if jobset["status"] != seen.get("status"):
                self.api.replace(jobset, "status")

    def _run(self, jobset: Json) -> None:
        spec, restarts = jobset["spec"], jobset["status"].get("restarts", 0)
        own = [
            job
            for job in list(self.cache["jobs"].values())
            if controller_of(job).get("uid") == jobset["metadata"]["uid"]
        ]
        jobs = [job for job in own if job["metadata"]["labels"][LABEL + "restart-attempt"] == str(restarts)]
        finished = holds(jobset, "Completed") or holds(jobset, "Failed")
        for job in own:
            if not is_deleting(job) and (job not in jobs or (finished and not _has_ended(job))):
                path = self.api.path("jobs", job["metadata"]["name"], job["metadata"]["namespace"])
                self.api.request("DELETE", path, {"propagationPolicy": "Foreground"})
        if finished:
            return
        if any(holds(job, "Failed") for job in jobs):
            if restarts < spec.get("failurePolicy", {}).get("maxRestarts", 0):
                jobset["status"]["restarts"] = restarts + 1
            else:
                set_condition(jobset, "Failed", True, "FailedJobs")
            return
        children = {
            each["name"]: [
                job for job in jobs if job["metadata"]["labels"][LABEL + "replicatedjob-name"] == each["name"]
            ]
            for each in spec["replicatedJobs"]
        }
        replicas = {each["name"]: each["replicas"] for each in spec["replicatedJobs"]}

        def reached(name: str, status: str) -> bool:
            done = (
                holds(job, "Complete") or (status == "Ready" and _is_ready(job)) for job in children[name]
            )
            return sum(map(bool, done)) == replicas[name]

        if all(
            reached(name, "Complete")
            for name in spec.get("successPolicy", {}).get("targetReplicatedJobs") or replicas
        ):
            set_condition(jobset, "Completed", True, "AllJobsCompleted")
            return
        suspended, taken = bool(spec.get("suspend")), {job["metadata"]["name"] for job in own}
        in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder" and not suspended
        for job in jobs if suspended else ():
            if not (job["spec"]["suspend"] or _has_ended(job)):
                self.api.patch("jobs", job["metadata"]["name"], {"spec": {"suspend": True}}, key_of(job)[0])
        for each in spec["replicatedJobs"]:
            if all(reached(other["name"], other["status"]) for other in each.get("dependsOn", [])):
                for index in range(each["replicas"]):
                    if (job := _child(jobset, each, index))["metadata"]["name"] not in taken:
                        self.api.create(job)
                for job in () if suspended else children[each["name"]]:
                    if job["spec"]["suspend"] and not _has_ended(job):
                        self._resume(job, each["template"]["spec"]["template"])
            if in_order and not reached(each["name"], "Ready"):
                return  # Until all have started, it goes on saying that it is suspended.
        set_condition(jobset, "Suspended", suspended, "SuspendedJobs" if suspended else "ResumeJobs")

    def _resume(self, job: Json, template: Json) -> None:
        """The Job gains the template's labels and annotations, and loses none."""
        namespace, name = key_of(job)
        if job["status"].get("startTime"):
            self.api.patch("jobs", name, {"status": {"startTime": None}}, namespace, "status")
        metadata = {field: template.get("metadata", {}).get(field, {}) for field in ("labels", "annotations")}
        self.api.patch(
            "jobs", name, {"spec": {"suspend": False, "template": {"metadata": metadata}}}, namespace
        )


def _has_ended(job: Json) -> bool:
    return bool(holds(job, "Complete") or holds(job, "Failed"))


def _is_ready(job: Json) -> bool:
    pods = min(job["spec"]["parallelism"], job["spec"].get("completions", job["spec"]["parallelism"]))
    return bool(job["status"].get("succeeded", 0) + job["status"].get("ready", 0) >= pods)


def _child(jobset: Json, replicated: Json, index: int) -> Json:
    namespace, name = key_of(jobset)
    job = copy.deepcopy(replicated["template"])
    marks = {
        LABEL + "jobset-name": name,
        LABEL + "replicatedjob-name": replicated["name"],
        LABEL + "job-index": str(index),
        LABEL + "restart-attempt": str(jobset["status"].get("restarts", 0)),
    }
    for holder in (job, job["spec"]["template"]):
        for field in ("labels", "annotations"):
            holder.setdefault("metadata", {}).setdefault(field, {}).update(marks)
    job["metadata"] |= {"name": f"{name}-{replicated['name']}-{index}", "namespace": namespace}
    job["metadata"]["ownerReferences"] = owned_by(jobset)
    job["spec"] = (
        {"completionMode": "Indexed"} | job["spec"] | {"suspend": bool(jobset["spec"].get("suspend"))}
    )
    job["spec"]["template"]["spec"] = {"restartPolicy": "OnFailure", "subdomain": name} | job["spec"][
        "template"
    ]["spec"]
    return job | {"apiVersion": "batch/v1", "kind": "Job"}
