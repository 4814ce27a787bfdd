"""Parts of pod specs that tie pods to one another."""

from admission.model import keys
from admission.model.selectors import REQUIRED

ZONE = "topology.kubernetes.io/zone"


def workers_of(job):
    return {keys.JOB_NAME: job, keys.JOB_ROLE: "worker"}


def term(key, labels, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}} | more


def near(key, labels, **more):
    return {"affinity": {"podAffinity": {REQUIRED: [term(key, labels, **more)]}}}


def apart(key, labels, **more):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(key, labels, **more)]}}}


def spread(key, labels, skew=1, **more):
    constraint = term(key, labels, maxSkew=skew, whenUnsatisfiable="DoNotSchedule", **more)
    return {"topologySpreadConstraints": [constraint]}
