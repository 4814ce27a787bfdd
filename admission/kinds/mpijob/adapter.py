"""The MPIJob as a JobKind."""

from admission.cluster.resources import MPIJOBS
from admission.kinds.base import JobKind
from admission.kinds.mpijob import operator, pods
from admission.kinds.mpijob.parse import parse_job, priority_class_of, role_of
from admission.kinds.mpijob.review import review_job


class _MPIJob:
    resource = MPIJOBS
    echoes: tuple[str, ...] = operator.ECHOES

    parse = staticmethod(parse_job)
    role_of = staticmethod(role_of)
    pod_specs = staticmethod(pods.pod_specs)
    priority_class = staticmethod(priority_class_of)

    review = staticmethod(review_job)
    prepare_pod = staticmethod(pods.prepare_pod)

    patch = staticmethod(operator.job_patch)
    why_not_resume = staticmethod(operator.why_not_resume)
    trial_pod = staticmethod(pods.trial_pod)
    creation_failures = staticmethod(operator.creation_failures)

    minimal_spec = staticmethod(pods.minimal_spec)


MPIJOB: JobKind = _MPIJob()
