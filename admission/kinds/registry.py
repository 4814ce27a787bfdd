"""The job kinds and elastic runtimes that Tidegate governs."""

from admission.kinds.base import JobKind
from admission.kinds.batch.job import BATCH_JOB
from admission.kinds.batch.jobset import JOBSET
from admission.kinds.batch.trainjob import TRAIN_JOB
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.mpijob.v1 import MPIJOB_V1
from admission.kinds.pods.group import POD_GROUP
from admission.kinds.pods.single import POD
from admission.kinds.pytorchjob import PYTORCH_JOB
from admission.model import keys
from admission.model.jobs import ElasticRuntime
from admission.model.keys import Json
from admission.model.metadata import labels_of
from admission.model.pods import Role

KINDS: dict[str, JobKind] = {
    kind.name: kind for kind in (MPIJOB, BATCH_JOB, JOBSET, PYTORCH_JOB, TRAIN_JOB, MPIJOB_V1, POD, POD_GROUP)
}
RUNTIMES: tuple[ElasticRuntime, ...] = tuple({kind.runtime: None for kind in KINDS.values() if kind.runtime})
BY_TYPE = {(kind.resource.api_version, kind.resource.kind): kind for kind in reversed(KINDS.values())}


def kind_of(job: Json) -> JobKind:
    """Of an object that names its type."""
    kind = BY_TYPE[job["apiVersion"], job["kind"]]
    return POD_GROUP if kind is POD and keys.POD_GROUP in labels_of(job) else kind


def kind_marked_on(item: Json) -> JobKind | None:
    """That of the job which a pod, or another part of a job, says it belongs to."""
    labels = labels_of(item)
    return MPIJOB if keys.MANAGED in labels else KINDS.get(labels.get(keys.MEMBER_OF, ""))


def role_of(pod: Json) -> Role | None:
    """None for a pod that belongs to no managed job."""
    kind = kind_marked_on(pod)
    return kind.role_of(pod["metadata"]) if kind else None
