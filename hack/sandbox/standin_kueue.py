"""A stand-in for Kueue's side of the Workload protocol, and for its batch Job integration.

It knows nominal quota, flavors, `withinClusterQueue: LowerPriority`, deactivation, a ClusterQueue's
`stopPolicy` and a LimitRange's maximum for a container. It has no cohorts, admission checks, topology,
time-outs or webhooks, and it takes a ClusterQueue to have one resource group. tests/cluster/kueue holds it
to the real program's behaviour.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from admission.model import keys
from admission.model.constraints import parse_pod_info
from admission.model.needs import effective_requests, parse_needs
from admission.model.quantities import parse_amounts, parse_quantity
from admission.model.selectors import Selector, matches
from sandbox.box import Sandbox
from sandbox.builders import kueue_object
from sandbox.client import Json
from sandbox.reconciler import Key, Reconciler, key_of, timestamp

Usage = Counter[tuple[str, str]]  # by flavor and resource


class StandInKueue(Reconciler):
    """Installs its CRDs and starts, at any time in a sandbox's life."""

    resources = ("workloads", "localqueues", "clusterqueues", "resourceflavors", "jobs", "limitranges")

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box.api)
        box.install_crds(Path(__file__).with_name("kueue-crds.yaml"))
        self.start()

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        return [("", "everything")]

    def reconcile(self, key: Key) -> None:
        # Listed afresh, so that no quota is given out twice.
        self._workloads = {key_of(each): each for each in self.api.list("workloads")}
        for job in list(self.cache["jobs"].values()):
            if keys.KUEUE_QUEUE in job["metadata"].get("labels", {}):
                self._manage(job)
        for workload in sorted(self._workloads.values(), key=_order):
            [owner] = workload["metadata"].get("ownerReferences") or [{"kind": None}]
            namespace, name = key_of(workload)
            if owner["kind"] == "Job" and (namespace, owner["name"]) not in self.cache["jobs"]:
                self.api.delete("workloads", name, namespace)
            elif not _is(workload, "Finished"):
                self._tend(workload)

    def _manage(self, job: Json) -> None:
        metadata, spec = job["metadata"], job["spec"]
        name = f"job-{metadata['name']}"
        workload = self._workloads.get((metadata["namespace"], name))
        if workload is None:
            pod_set = {"name": "main", "count": spec.get("parallelism", 1), "template": spec["template"]}
            queue = metadata["labels"][keys.KUEUE_QUEUE]
            priority = spec["template"]["spec"].get("priorityClassName")
            value = self.api.get("priorityclasses", priority)["value"] if priority else 0
            workload = kueue_object("Workload", name, queueName=queue, priority=value, podSets=[pod_set])
            owner = {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "name": metadata["name"],
                "uid": metadata["uid"],
            }
            workload["metadata"] |= {"namespace": metadata["namespace"], "ownerReferences": [owner]}
            self.api.create(workload)
        elif _is(workload, "Admitted") and spec["suspend"]:
            self.api.patch("jobs", metadata["name"], {"spec": {"suspend": False}}, metadata["namespace"])

    def _tend(self, workload: Json) -> None:
        spec, evicted = workload["spec"], _is(workload, "Evicted")
        local = self.cache["localqueues"].get((workload["metadata"]["namespace"], spec["queueName"]))
        queue = self.cache["clusterqueues"].get(("", local["spec"]["clusterQueue"])) if local else None
        stop = queue["spec"].get("stopPolicy", "None") if queue else "None"
        requeued = _condition(workload, "Requeued")
        if not spec.get("active", True):
            if not evicted:
                self._set(workload, Evicted=(True, "Deactivated", "The workload is deactivated"))
        elif _is(workload, "QuotaReserved"):
            if stop == "HoldAndDrain" and not evicted:
                self._set(workload, Evicted=(True, "ClusterQueueStopped", "The ClusterQueue is stopped"))
        elif queue is None:
            self._refuse(workload, f"LocalQueue {spec['queueName']} doesn't exist")
        elif stop != "None":
            self._refuse(workload, f"ClusterQueue {queue['metadata']['name']} is inactive")
        elif self._breaks_a_limit_range(workload):
            self._refuse(workload, "resources didn't satisfy LimitRange constraints")
        elif requeued.get("status") != "False":
            self._schedule(workload, queue)
        elif requeued["reason"] in ("Deactivated", "ClusterQueueStopped"):
            self._set(workload, Requeued=(True, "Restarted", ""))

    def _breaks_a_limit_range(self, workload: Json) -> bool:
        maxima = [
            parse_amounts(limit.get("max"), "max")
            for (namespace, _), limit_range in list(self.cache["limitranges"].items())
            for limit in limit_range["spec"]["limits"]
            if namespace == workload["metadata"]["namespace"] and limit["type"] == "Container"
        ]
        pods = [parse_needs(each["template"]["spec"], "spec") for each in workload["spec"]["podSets"]]
        return any(
            amount > most.get(name, amount)
            for pod in pods
            for requests in (*pod.containers, *(requests for requests, _ in pod.init_containers))
            for name, amount in requests
            for most in maxima
        )

    def _schedule(self, workload: Json, queue: Json) -> None:
        name = queue["metadata"]["name"]
        holders = [w for w in self._workloads.values() if _admission(w).get("clusterQueue") == name]
        holders = [w for w in holders if not _is(w, "Finished") and w["spec"].get("active", True)]
        if (assignments := self._assign(workload, queue, holders)) is not None:
            self._set(
                workload,
                {"admission": {"clusterQueue": name, "podSetAssignments": assignments}},
                QuotaReserved=(True, "QuotaReserved", f"Quota reserved in ClusterQueue {name}"),
                Admitted=(True, "Admitted", "The workload is admitted"),
                Evicted=(False, "QuotaReserved", ""),
            )
            return
        self._refuse(workload, "couldn't assign flavors: insufficient unused quota")
        if queue["spec"].get("preemption", {}).get("withinClusterQueue") != "LowerPriority":
            return
        lower = [each for each in holders if _priority(each) < _priority(workload)]
        lower.sort(key=lambda each: _condition(each, "QuotaReserved")["lastTransitionTime"], reverse=True)
        lower.sort(key=lambda each: (not _is(each, "Evicted"), _priority(each)))
        for count in range(1, len(lower) + 1):
            if self._assign(workload, queue, [each for each in holders if each not in lower[:count]]):
                for victim in (each for each in lower[:count] if not _is(each, "Evicted")):
                    self._set(victim, Evicted=(True, "Preempted", "Preempted to accommodate a workload"))
                return

    def _assign(self, workload: Json, queue: Json, holders: list[Json]) -> list[Json] | None:
        [group] = queue["spec"]["resourceGroups"]
        free = Usage()
        for flavor in group["flavors"]:
            for each in flavor["resources"]:
                free[flavor["name"], each["name"]] = parse_quantity(each["nominalQuota"], "nominalQuota")
        for holder in holders:
            for pod_set, given in zip(
                holder["spec"]["podSets"], _admission(holder)["podSetAssignments"], strict=True
            ):
                free.subtract(
                    {(given["flavors"][name], name): amount for name, amount in _asks(pod_set).items()}
                )
        assignments = []
        for pod_set in workload["spec"]["podSets"]:
            asks = _asks(pod_set)
            names = (
                flavor["name"]
                for flavor in group["flavors"]
                if not asks or self._suits(pod_set, flavor["name"])
            )
            flavor = next((n for n in names if all(free[n, name] >= asks[name] for name in asks)), None)
            if flavor is None:
                return None
            free.subtract({(flavor, name): amount for name, amount in asks.items()})
            assignments.append({"name": pod_set["name"], "flavors": dict.fromkeys(asks, flavor)})
        return assignments

    def _suits(self, pod_set: Json, name: str) -> bool:
        """Only the requirements about labels that the flavor has are looked at."""
        flavor = self.cache["resourceflavors"].get(("", name))
        labels = flavor["spec"].get("nodeLabels", {}) if flavor else {}
        shape = parse_pod_info(pod_set["template"]["spec"], "", {}).shape

        def holds(selector: Selector) -> bool:
            return matches(tuple(each for each in selector if each.key in labels), labels)

        return flavor is not None and holds(shape.selector) and any(map(holds, shape.terms or [()]))

    def _refuse(self, workload: Json, message: str) -> None:
        if _condition(workload, "QuotaReserved").get("message") != message:
            self._set(workload, QuotaReserved=(False, "Pending", message))

    def _set(self, workload: Json, fields: Json | None = None, **conditions: tuple[bool, str, str]) -> None:
        status = workload.setdefault("status", {})
        kept = [each for each in status.get("conditions", ()) if each["type"] not in conditions]
        now = timestamp()
        status |= fields or {}
        status["conditions"] = kept + [
            {"type": kind, "status": str(true), "reason": why, "message": message, "lastTransitionTime": now}
            for kind, (true, why, message) in conditions.items()
        ]
        workload |= self.api.replace(workload, "status")


def _condition(workload: Json, kind: str) -> Json:
    return next(
        (each for each in workload.get("status", {}).get("conditions", ()) if each["type"] == kind), {}
    )


def _is(workload: Json, kind: str) -> bool:
    return _condition(workload, kind).get("status") == "True"


def _admission(workload: Json) -> Json:
    return dict(workload.get("status", {}).get("admission", {}))


def _priority(workload: Json) -> int:
    return int(workload["spec"].get("priority", 0))


def _order(workload: Json) -> tuple[int, str]:
    return -_priority(workload), workload["metadata"]["creationTimestamp"]


def _asks(pod_set: Json) -> dict[str, int]:
    requests = effective_requests(parse_needs(pod_set["template"]["spec"], "spec"))
    return {name: amount * pod_set["count"] for name, amount in requests if name != "pods"}
