"""Takes a pod out of a gang scheduler's PodGroup that would wait for ever.

With gang scheduling on, a Kubeflow operator has the scheduler bind none of a job's pods until it can bind
`minAvailable` of them: by default all. Tidegate lets a launcher go only once the workers are ready, and keeps
an elastic job's other workers gated while they have no room. It has found nodes for the whole gang by then,
so the group has nothing to add.
"""

from collections.abc import Callable

from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.metadata import value_at

LEFT_GROUP = "tidegate.io/left-pod-group"
"""A label on such a pod. Its value says whose group that was."""
VOLCANO, SCHEDULER_PLUGINS = "volcano", "scheduler-plugins"

_VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
_PLUGINS_LABELS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")


def leave_blocking_group(pod: Json, job: Json, parse: Callable[[Json], Job]) -> None:
    labels, annotations = pod["metadata"]["labels"], pod["metadata"].get("annotations") or {}
    for label in _PLUGINS_LABELS:
        if label in labels and _blocks(labels[label], job, parse(job)):
            del labels[label]
            labels[LEFT_GROUP] = SCHEDULER_PLUGINS
    if _VOLCANO_ANNOTATION in annotations and _blocks(annotations[_VOLCANO_ANNOTATION], job, parse(job)):
        del annotations[_VOLCANO_ANNOTATION]
        labels[LEFT_GROUP] = VOLCANO
        # Volcano would make the pod a group of its own, to wait for quota that the job's group has taken.
        pod["spec"]["schedulerName"] = "default-scheduler"


def _blocks(group: str, job: Json, parsed: Job) -> bool:
    """Whether the group may need more pods than are released together. Only the operator's size is known."""
    size = value_at(job, "spec", "runPolicy", "schedulingPolicy", "minAvailable")
    if size is None:
        size = (
            parsed.min_pods - parsed.min_workers + (parsed.max_workers if parsed.elastic else parsed.replicas)
        )
    together = sum(each.min for each in parsed.pod_sets if not each.starts_after)
    return group != parsed.name or size > max(together, 1)
