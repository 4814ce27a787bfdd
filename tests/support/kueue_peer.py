"""Kueue as these tests see it: the real one given KUEUE_BIN and KUEUE_CRDS, and otherwise the stand-in."""

from contextlib import suppress

from admission.capacity.kueue.workloads import owner_of_workload
from admission.model import keys
from sandbox import real_kueue
from sandbox.builders import container, horovodrun, kueue_object, manifest, mpijob, queue_policy
from sandbox.client import ApiError
from sandbox.standin_kueue import StandInKueue
from sandbox.waiting import wait_for

KINDS = ("workloads", "localqueues", "clusterqueues", "resourceflavors")


def elastic(name="train", low=2, high=8, **fields):
    return mpijob(name, low, command=horovodrun(low, high), **fields)


def launcher_uid(job):
    return job.launcher["metadata"]["uid"]


def true_conditions(workload):
    return {c["type"] for c in workload.get("status", {}).get("conditions", ()) if c["status"] == "True"}


class Kueue:
    def __init__(self, box):
        self.box, self.api = box, box.api
        self._program = None

    def install(self, **settings):
        if self._program is None:
            real = real_kueue.is_available()
            self._program = real_kueue.RealKueue(self.box, **settings) if real else StandInKueue(self.box)

    def stop(self):
        if self._program:
            self._program.stop()
            self._program = None

    def uninstall(self):
        if "workloads" in self.api.resources():
            self.sweep()
            self.stop()
            self.box.kubectl("delete", "crds", *(f"{kind}.kueue.x-k8s.io" for kind in KINDS))

    def sweep(self):
        for kind in KINDS:
            wait_for(lambda kind=kind: not self._delete_all(kind), f"no {kind}")

    def _delete_all(self, kind):
        found = self.api.list(kind)
        for metadata in (each["metadata"] for each in found):
            name, namespace = metadata["name"], metadata.get("namespace", "")
            self.api.delete(kind, name, namespace)
            with suppress(ApiError):
                self.api.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        return found

    def set_up(self, nodes, quota, **policy):
        """This many nodes, and queue research on a ClusterQueue whose quota is worth so many."""
        self.box.add_nodes(nodes)
        self.flavor("gpu")
        self.queues(gpu=quota)
        self.policy(**policy)

    def policy(self, name="research", **spec):
        self.api.apply(queue_policy(name, **{"kueue": {"localQueue": "training"}, "growDelay": "0s"} | spec))

    def flavor(self, name, **spec):
        self.api.apply(kueue_object("ResourceFlavor", name, **spec))

    def queues(self, preemption="LowerPriority", **quotas):
        flavors = [
            {"name": name, "resources": [{"name": keys.GPU, "nominalQuota": 8 * nodes}]}
            for name, nodes in quotas.items()
        ]
        spec = {
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": preemption},
            "resourceGroups": [{"coveredResources": [keys.GPU], "flavors": flavors}],
        }
        self.api.apply(kueue_object("ClusterQueue", "gpus", **spec))
        self.api.apply(kueue_object("LocalQueue", "training", clusterQueue="gpus"))

    def submit_batch_job(self, name, pods, queue="training", **pod):
        template = {"spec": {"restartPolicy": "Never", "containers": [container(8)], **pod}}
        job = manifest(
            "batch/v1", "Job", name, spec={"suspend": True, "parallelism": pods, "template": template}
        )
        job["metadata"]["labels"] = {keys.KUEUE_QUEUE: queue}
        self.api.create(job)

    def running_pods(self, batch_job):
        return len(self.api.list("pods", labels=f"job-name={batch_job}", fields="status.phase=Running"))

    def workloads(self, job, role=None):
        found = self.api.list("workloads", labels=keys.WORKLOAD_ROLE + (f"={role}" if role else ""))
        return [each for each in found if owner_of_workload(each)[0].name == job.name]

    def base(self, job):
        [base] = wait_for(lambda: self.workloads(job, "base"), f"the base Workload of {job.name}")
        return base

    def count(self, job, condition):
        return sum(condition in true_conditions(each) for each in self.workloads(job))

    def held(self, job):
        """The workers that the job has quota for."""
        reserved = (
            w
            for w in self.workloads(job)
            if true_conditions(w) & {"QuotaReserved", "Finished"} == {"QuotaReserved"}
        )
        return sum(s["count"] for w in reserved for s in w["spec"]["podSets"] if s["name"] == "worker")

    def wait_held(self, job, workers):
        job.wait(lambda: self.held(job) == workers, f"holding quota for {workers} workers")

    def wait_says(self, job, text):
        job.wait(lambda: text in job.status["message"], f"saying {text!r}")

    def activate(self, job, active):
        self.api.patch("workloads", self.base(job)["metadata"]["name"], {"spec": {"active": active}})

    def wait_ready_reason(self, reason, queue="research"):
        """Returns the message of the queue's Ready condition."""

        def condition():
            conditions = self.api.get("queuepolicies", queue).get("status", {}).get("conditions", ())
            ready = next((each for each in conditions if each["type"] == "Ready"), {})
            assert ready.get("reason") == reason, ready
            return ready

        return wait_for(condition, reason)["message"]
