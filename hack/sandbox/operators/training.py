"""A stand-in for Kubeflow's training operator 1.9, for PyTorchJobs and kubeflow.org/v1 MPIJobs.

It makes no Services, and no init containers. Like the real one, it finds a job's pods by their labels, and
takes one that is terminating for failed.
"""

import copy
from collections.abc import Iterable

from sandbox.client import Client, Json
from sandbox.operators.common import controller_of, holds, is_deleting, owned_by, set_condition
from sandbox.reconciler import Key, Reconciler, key_of

LABEL = "training.kubeflow.org/"


class StandInTrainingOperator:
    def __init__(self, api: Client) -> None:
        has_v1 = "mpijobs" in api.resources() and "/v1/" in api.path("mpijobs")
        self._controllers = [_PyTorch(api), *([_MPI(api)] if has_v1 else [])]

    def start(self) -> None:
        for each in self._controllers:
            each.start()

    def stop(self) -> None:
        for each in self._controllers:
            each.stop()


class _Controller(Reconciler):
    kind: str
    replica_specs: str
    restart_policy: str  # the default

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        if resource != "pods":
            return [key_of(obj)]
        owner = controller_of(obj)
        return [(key_of(obj)[0], owner["name"])] if owner.get("kind") == self.kind else []

    def reconcile(self, key: Key) -> None:
        seen = self.cache[self.resources[0]].get(key)
        if seen and not is_deleting(seen):
            job = seen | {"status": copy.deepcopy(seen.get("status", {}))}
            self._run(job)
            if job["status"] != seen.get("status"):
                self.api.replace(job, "status")

    def _labels(self, job: Json) -> Json:
        return {
            LABEL + "job-name": job["metadata"]["name"],
            LABEL + "operator-name": f"{self.kind.lower()}-controller",
        }

    def _run(self, job: Json) -> None:
        policy, labels = job["spec"].get("runPolicy", {}), self._labels(job).items()
        pods = [
            pod
            for pod in list(self.cache["pods"].values())
            if controller_of(pod).get("uid") == job["metadata"]["uid"]
            and labels <= pod["metadata"]["labels"].items()
        ]
        set_condition(job, "Created", True, f"{self.kind}Created")
        if holds(job, "Succeeded") or holds(job, "Failed"):
            phases = {"All": ("Pending", "Running", "Succeeded", "Failed"), "Running": ("Pending", "Running")}
            self._delete(pod for pod in pods if _phase(pod) in phases.get(policy.get("cleanPodPolicy"), ()))
            return
        set_condition(job, "Suspended", bool(policy.get("suspend")), f"{self.kind}Suspended")
        if policy.get("suspend"):
            self._delete(pods)
            return
        failures = sum(_phase(pod) == "Failed" for pod in pods)
        counted = sum(each.get("failed", 0) for each in job["status"].get("replicaStatuses", {}).values())
        if failures > counted and policy.get("backoffLimit", 2) < 2:
            set_condition(
                job, "Failed", True, f"{self.kind}Failed", "it has reached the specified backoff limit"
            )
            return
        job["status"]["replicaStatuses"] = {}
        for role, replica in job["spec"][self.replica_specs].items():
            replica = {"replicas": 1, "restartPolicy": self.restart_policy} | replica
            own = [pod for pod in pods if pod["metadata"]["labels"][LABEL + "replica-type"] == role.lower()]
            by_index = {int(pod["metadata"]["labels"].get(LABEL + "replica-index", 0)): pod for pod in own}
            self._delete(pod for index, pod in by_index.items() if index >= replica["replicas"])
            for index in sorted(set(range(replica["replicas"])) - by_index.keys()):
                self.api.create(self._pod(job, role, replica, index))
            failed = [
                pod
                for pod in own
                if _phase(pod) == "Failed" or (_phase(pod) == "Running" and is_deleting(pod))
            ]
            job["status"]["replicaStatuses"][role] = {"failed": len(failed)}
            self._judge(job, role, replica, own, failed)

    def _pod(self, job: Json, role: str, replica: Json, index: int) -> Json:
        pod, (namespace, name) = copy.deepcopy(replica["template"]), key_of(job)
        metadata = pod.setdefault("metadata", {})
        metadata |= {
            "name": f"{name}-{role.lower()}-{index}",
            "namespace": namespace,
            "ownerReferences": owned_by(job),
        }
        own = {LABEL + "replica-type": role.lower(), LABEL + "replica-index": str(index)}
        metadata["labels"] = metadata.get("labels", {}) | self._labels(job) | own
        pod["spec"]["restartPolicy"] = replica["restartPolicy"].replace("ExitCode", "Never")
        return pod | {"apiVersion": "v1", "kind": "Pod"}

    def _judge(self, job: Json, role: str, replica: Json, pods: list[Json], failed: list[Json]) -> None:
        raise NotImplementedError

    def _delete(self, pods: Iterable[Json]) -> None:
        for pod in pods:
            if not is_deleting(pod):
                self.api.delete("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])


class _PyTorch(_Controller):
    resources = ("pytorchjobs", "pods")
    kind, replica_specs, restart_policy = "PyTorchJob", "pytorchReplicaSpecs", "OnFailure"

    def _pod(self, job: Json, role: str, replica: Json, index: int) -> Json:
        pod, spec, name = super()._pod(job, role, replica, index), job["spec"], job["metadata"]["name"]
        total = sum(each.get("replicas", 1) for each in spec[self.replica_specs].values())
        env = {"PET_NPROC_PER_NODE": spec.get("nprocPerNode", "auto"), "PET_NNODES": total}
        if "Master" in spec[self.replica_specs]:
            rank = index + (role == "Worker")
            env |= {"PET_MASTER_ADDR": f"{name}-master-0", "PET_MASTER_PORT": 23456, "PET_NODE_RANK": rank}
        if (policy := spec.get("elasticPolicy")) is not None:
            bounds = [policy[each] for each in ("minReplicas", "maxReplicas") if each in policy] or [total]
            env |= {"PET_RDZV_ENDPOINT": f"{name}-worker-0:23456", "PET_RDZV_BACKEND": "c10d"}
            env |= {"PET_NNODES": f"{bounds[0]}:{bounds[-1]}"}
            env |= {"PET_MAX_RESTARTS": policy["maxRestarts"]} if "maxRestarts" in policy else {}
        for container in pod["spec"]["containers"]:
            container.setdefault("env", []).extend(
                {"name": key, "value": str(value)} for key, value in env.items()
            )
        return pod

    def _judge(self, job: Json, role: str, replica: Json, pods: list[Json], failed: list[Json]) -> None:
        succeeded, policy = sum(_phase(pod) == "Succeeded" for pod in pods), replica["restartPolicy"]
        decides = role == "Master" or "Master" not in job["spec"][self.replica_specs]
        if decides and (succeeded == replica["replicas"] or (succeeded and "elasticPolicy" in job["spec"])):
            set_condition(job, "Succeeded", True, "PyTorchJobSucceeded")
            return
        ended = [pod for pod in failed if _phase(pod) == "Failed"]
        fatal = policy == "ExitCode" and any(_exit_code(pod) < 128 for pod in ended)
        active = sum(_phase(pod) == "Running" and not is_deleting(pod) for pod in pods)
        if fatal or (policy == "Never" and failed and succeeded + active < replica["replicas"]):
            set_condition(job, "Failed", True, "PyTorchJobFailed")
        elif policy != "Never":
            self._delete(ended)


class _MPI(_Controller):
    resources = ("mpijobs", "pods")
    kind, replica_specs, restart_policy = "MPIJob", "mpiReplicaSpecs", "Never"

    def _pod(self, job: Json, role: str, replica: Json, index: int) -> Json:
        pod = super()._pod(job, role, replica, index)
        if role == "Launcher":
            pod["metadata"]["name"] = pod["metadata"]["name"].removesuffix("-0")
            del pod["metadata"]["labels"][LABEL + "replica-index"]
        return pod

    def _judge(self, job: Json, role: str, replica: Json, pods: list[Json], failed: list[Json]) -> None:
        if role == "Launcher" and any(_phase(pod) == "Succeeded" for pod in pods):
            set_condition(job, "Succeeded", True, "MPIJobSucceeded")
        elif any(_phase(pod) == "Failed" for pod in pods):
            set_condition(job, "Failed", True, "MPIJobFailed")


def _phase(pod: Json) -> str:
    return str(pod["status"]["phase"])


def _exit_code(pod: Json) -> int:
    """One that never started counts as worth another try."""
    states = (
        each["state"] for each in pod["status"].get("containerStatuses", []) if each["name"] == "pytorch"
    )
    return next((each["terminated"]["exitCode"] for each in states if "terminated" in each), 128)
