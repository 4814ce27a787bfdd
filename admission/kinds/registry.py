"""The job kinds and elastic runtimes that Tidegate governs."""

from admission.kinds.base import JobKind
from admission.kinds.mpijob.adapter import MPIJOB
from admission.model.jobs import ElasticRuntime
from admission.model.keys import Json
from admission.model.pods import Role
from admission.runtimes.horovod.runtime import HOROVOD

KINDS: dict[str, JobKind] = {kind.resource.kind: kind for kind in (MPIJOB,)}
RUNTIMES: tuple[ElasticRuntime, ...] = (HOROVOD,)


def role_of(pod: Json) -> Role | None:
    """None for a pod that belongs to no managed job."""
    for kind in KINDS.values():
        if role := kind.role_of(pod["metadata"]):
            return role
    return None
