"""Which workload a pod belongs to, when it is no managed job's."""

from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of, owner_of

_JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
_GROUP_NAMES = (
    keys.POD_GROUP,
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",  # Volcano's, an annotation
)
_OF_NODES = ("DaemonSet", "Node")
_OF_SEPARATE_PODS = ("ReplicaSet", "StatefulSet", "ReplicationController", "Workflow")


def workload_of(pod: Json) -> str:
    """As KIND/NAME: what would be queued as one. Empty for a pod that is a part of its node."""
    labels, owner = labels_of(pod), owner_of(pod["metadata"])
    if owner.get("kind") in _OF_NODES:
        return ""
    if _JOBSET_NAME in labels:
        return f"jobset/{labels[_JOBSET_NAME]}"
    if owner.get("kind") == "Job" and labels.get(keys.JOB_ROLE) == "launcher" and keys.JOB_NAME in labels:
        return f"mpijob/{labels[keys.JOB_NAME]}"
    if owner and owner["kind"] not in _OF_SEPARATE_PODS:
        return f"{owner['kind'].lower()}/{owner['name']}"
    marks = annotations_of(pod) | labels
    if not owner and (group := next((marks[each] for each in _GROUP_NAMES if marks.get(each)), None)):
        return f"podgroup/{group[:253]}"
    return f"pod/{pod['metadata']['name']}"
