"""One job as an observer sees it. Every property asks the API server again."""

import json
from collections.abc import Callable
from typing import Self, TypeVar

from admission.model import keys
from sandbox.client import Client, Json
from sandbox.standin_kubelet import is_ready
from sandbox.waiting import wait_for

T = TypeVar("T")


class Job:
    """An MPIJob of mpi-operator's."""

    kind = "MPIJob"

    def __init__(self, api: Client, name: str, namespace: str = "default", uid: str = "") -> None:
        self.api = api
        self.uid = uid  # keeps out the Events of an earlier job of this name
        self.name = name
        self.namespace = namespace

    def get(self) -> Json:
        return self.api.get(self.kind, self.name, self.namespace)

    @property
    def state(self) -> str | None:
        state: str | None = self.get()["metadata"].get("labels", {}).get(keys.STATE)
        return state

    @property
    def status(self) -> Json:
        """Tidegate's status annotation."""
        return dict(json.loads(self.get()["metadata"].get("annotations", {}).get(keys.STATUS, "{}")))

    @property
    def reason(self) -> str | None:
        return self.status.get("reason")

    @property
    def suspended(self) -> bool:
        spec = self.get()["spec"]
        return bool(spec.get("runPolicy", spec).get("suspend"))

    @property
    def replicas(self) -> int:
        return int(self.get()["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"])

    @property
    def conditions(self) -> set[str]:
        """Those of its operator's conditions that are true."""
        return {
            c["type"] for c in self.get().get("status", {}).get("conditions", []) if c["status"] == "True"
        }

    def pods(self, role: str | None = None) -> list[Json]:
        labels = f"{keys.JOB_NAME}={self.name}" + (f",{keys.JOB_ROLE}={role}" if role else "")
        return self.api.list("pods", self.namespace, labels)

    @property
    def workers(self) -> list[Json]:
        return self.pods("worker")

    @property
    def ready_workers(self) -> list[Json]:
        return [pod for pod in self.workers if _serving(pod)]

    @property
    def launcher(self) -> Json | None:
        """The launcher pod that is running, if there is one."""
        return next((pod for pod in self.pods("launcher") if pod["status"]["phase"] == "Running"), None)

    @property
    def nodes(self) -> list[str]:
        """The node of each bound worker, sorted."""
        return sorted(pod["spec"]["nodeName"] for pod in self.workers if "nodeName" in pod["spec"])

    @property
    def uids(self) -> set[str]:
        """Of all its pods: equal before and after means that nothing was restarted."""
        return {pod["metadata"]["uid"] for pod in self.pods()}

    def events(self, reason: str | None = None) -> list[Json]:
        fields = f"involvedObject.kind={self.kind},involvedObject.name={self.name}"
        fields += f",involvedObject.uid={self.uid}" if self.uid else ""
        return self.api.list(
            "events", self.namespace, fields=fields + (f",reason={reason}" if reason else "")
        )

    def patch(self, patch: Json | list[Json]) -> Json:
        return self.api.patch(self.kind, self.name, patch, self.namespace)

    def annotate(self, key: str, value: str | None) -> Json:
        return self.patch({"metadata": {"annotations": {key: value}}})

    def delete(self) -> None:
        self.api.delete(self.kind, self.name, self.namespace)

    def wait_running(self, workers: int | None = None) -> Self:
        """Until the launcher runs and exactly this many workers (default: `replicas`) are ready."""

        def running() -> bool:
            return len(self.ready_workers) == (workers or self.replicas) and _serving(self.launcher, False)

        self.wait(running, f"running with {workers or 'all its'} workers")
        return self

    def wait_state(self, state: str) -> Self:
        self.wait(lambda: self.state == state, state)
        return self

    def wait_reason(self, *reasons: str) -> Json:
        """Until its status gives one of these reasons. Returns that status."""
        return self.wait(
            lambda: status if (status := self.status).get("reason") in reasons else None, " or ".join(reasons)
        )

    def wait_event(self, text: str) -> Json:
        """Until an Event has this text in its reason or message. Returns that Event."""
        return self.wait(
            lambda: next((e for e in self.events() if text in f"{e['reason']} {e.get('message')}"), None),
            f"the subject of an Event with {text!r}",
        )

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        try:
            return wait_for(condition)
        except TimeoutError:
            raise TimeoutError(f"{self.name} is not {what}: it is {self.state}, {self.status}") from None


_NAME_LABELS = {
    "Job": "batch.kubernetes.io/job-name",
    "JobSet": "jobset.sigs.k8s.io/jobset-name",
    "TrainJob": "jobset.sigs.k8s.io/jobset-name",
    "PyTorchJob": keys.JOB_NAME,
    "MPIJob": keys.JOB_NAME,
}


class OtherJob(Job):
    """One of another kind. Its workers are all its pods that have not ended, but for a launcher."""

    def __init__(self, api: Client, stored: Json) -> None:
        super().__init__(api, *(stored["metadata"][field] for field in ("name", "namespace", "uid")))
        self.kind = stored["kind"]

    def _all_pods(self) -> list[Json]:
        if self.kind == "Pod":
            return self.api.list("pods", self.namespace, fields=f"metadata.name={self.name}")
        return self.api.list("pods", self.namespace, f"{_NAME_LABELS[self.kind]}={self.name}")

    def pods(self, role: str | None = None) -> list[Json]:
        pods = self._all_pods()
        if role == "launcher":
            return [pod for pod in pods if pod["metadata"]["name"].endswith("-launcher")]
        active = (pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running"))
        return [pod for pod in active if not pod["metadata"]["name"].endswith("-launcher")] if role else pods

    def wait_running(self, workers: int | None = None) -> Self:
        """Until Tidegate says that it runs, and exactly this many workers (default: all) are ready."""

        def running() -> bool:
            return self.reason == "Running" and len(self.ready_workers) == (workers or len(self.workers))

        self.wait(running, f"running with {workers or 'all its'} workers")
        return self


class PodGroup(OtherJob):
    """Its state is read from the first of its pods, and a patch goes to that one."""

    def __init__(self, api: Client, name: str, namespace: str = "default") -> None:
        super().__init__(api, {"kind": "Pod", "metadata": {"name": name, "namespace": namespace, "uid": ""}})

    def _all_pods(self) -> list[Json]:
        return self.api.list("pods", self.namespace, f"{keys.POD_GROUP}={self.name}")

    def get(self) -> Json:
        return next(iter(self._all_pods()), {"metadata": {}})

    def patch(self, patch: Json | list[Json]) -> Json:
        return self.api.patch("pods", self.get()["metadata"]["name"], patch, self.namespace)

    def events(self, reason: str | None = None) -> list[Json]:
        events = self.api.list("events", self.namespace, fields=f"reason={reason}" if reason else "")
        return [each for each in events if each["involvedObject"]["name"].startswith(f"{self.name}-")]

    def delete(self) -> None:
        for pod in self._all_pods():
            self.api.delete("pods", pod["metadata"]["name"], self.namespace)


def _serving(pod: Json | None, must_be_ready: bool = True) -> bool:
    return (
        pod is not None
        and "deletionTimestamp" not in pod["metadata"]
        and (is_ready(pod) or not must_be_ready)
    )
