"""Takes a pod out of a gang scheduler's PodGroup that would wait for ever.

With `--gang-scheduling`, mpi-operator has the scheduler bind none of a job's pods until it can bind
`minAvailable` of them: by default every worker and the launcher. Tidegate lets the launcher go only once the
workers are ready, and keeps an elastic job's other workers gated while they have no room. It has found nodes
for the whole gang by then, so the group has nothing to add.
"""

from admission.kinds.mpijob.parse import parse_job
from admission.model.keys import Json

LEFT_GROUP = "tidegate.io/left-pod-group"
"""A label on such a pod. Its value says whose group that was."""
VOLCANO, SCHEDULER_PLUGINS = "volcano", "scheduler-plugins"

_VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
_PLUGINS_LABELS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")


def leave_blocking_group(pod: Json, job: Json) -> None:
    labels, annotations = pod["metadata"]["labels"], pod["metadata"].get("annotations") or {}
    for label in _PLUGINS_LABELS:
        if label in labels and _blocks(labels[label], job):
            del labels[label]
            labels[LEFT_GROUP] = SCHEDULER_PLUGINS
    if _VOLCANO_ANNOTATION in annotations and _blocks(annotations[_VOLCANO_ANNOTATION], job):
        del annotations[_VOLCANO_ANNOTATION]
        labels[LEFT_GROUP] = VOLCANO
        # Volcano would make the pod a group of its own, to wait for quota that the job's group has taken.
        pod["spec"]["schedulerName"] = "default-scheduler"


def _blocks(group: str, job: Json) -> bool:
    """Whether the group may need more pods than are released together. Only mpi-operator's size is known."""
    parsed = parse_job(job)
    size = ((job["spec"].get("runPolicy") or {}).get("schedulingPolicy") or {}).get("minAvailable")
    if size is None:
        size = parsed.replicas + 1
    return group != parsed.name or size > max(parsed.min_workers, 1)
