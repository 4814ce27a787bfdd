"""The MPIJobs that a cluster still has, as `kubectl get mpijobs -o json` prints them."""

from admission.model import keys
from admission.model.keys import Json
from tidegate.simulator.formats.rows import Cause, JsonFormat, Row, given


def _translate(number: int, job: Json) -> Row:
    metadata, status = job["metadata"], job.get("status") or {}
    if not status.get("startTime"):
        return Row(number, {}, Cause.NEVER_STARTED)
    workers = job["spec"]["mpiReplicaSpecs"].get("Worker")
    containers = workers["template"]["spec"]["containers"] if workers else ()
    limits = (limit for each in containers for limit in each.get("resources", {}).get("limits", {}).items())
    per_worker = sum(int(amount) for resource, amount in limits if resource.endswith("/gpu"))
    replicas = int(workers.get("replicas") or 0) if workers else 0
    cells = {
        "name": f"{metadata.get('namespace', 'default')}/{metadata['name']}",
        "queue": str(metadata.get("labels", {}).get(keys.QUEUE) or metadata.get("namespace", "")),
        "submit_seconds": given(metadata.get("creationTimestamp")),
        "gpus": str(replicas * per_worker),
        "nodes": str(replicas),
        "start_time": given(status["startTime"]),
        "end_time": given(status.get("completionTime")),
        "time_limit_seconds": given(job["spec"].get("runPolicy", {}).get("activeDeadlineSeconds")),
    }
    return Row(number, cells)


MPIJOBS = JsonFormat("kubectl", lambda each: each.get("kind") == "MPIJob" and "spec" in each, _translate)
