"""What becomes of a managed job's new pod: it is gated, so that it takes no node without a decision."""

import math

import orjson

from admission.kinds.mpijob.podgroups import leave_blocking_group
from admission.model import keys
from admission.model.jobs import drain_timeout_of
from admission.model.keys import Json
from admission.model.pods import DEFAULT_GRACE, LAUNCHER, slot_of
from admission.model.status import parse_status
from admission.runtimes.horovod.equip import equip_launcher, equip_worker


def review_pod(new: Json, job: Json | None) -> Json:
    """Returns the pod as it is to be stored. `job` is the MPIJob that the pod names, unless that is gone."""
    pod: Json = orjson.loads(orjson.dumps(new))
    metadata, spec = pod["metadata"], pod["spec"]
    slot = slot_of(metadata)
    if slot is None:
        return pod
    if job and keys.STATE not in (job["metadata"].get("labels") or {}):  # It was released.
        del metadata["labels"][keys.MANAGED]
        return pod

    gates = spec.get("schedulingGates") or []
    if {"name": keys.GATE} not in gates:
        spec["schedulingGates"] = [*gates, {"name": keys.GATE}]
    for own in (keys.NODE, keys.ACCOUNT, keys.HOSTS):
        (metadata.get("annotations") or {}).pop(own, None)
    if job is None:
        return pod

    leave_blocking_group(pod, job)
    status = parse_status((job["metadata"].get("annotations") or {}).get(keys.STATUS))
    longest = status.grant.max_drain if status.grant else math.inf
    if status.declared and slot == LAUNCHER:
        equip_launcher(pod)
    elif status.declared:
        equip_worker(pod, math.ceil(min(drain_timeout_of(job), longest)))
    if spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE) > longest:
        spec["terminationGracePeriodSeconds"] = longest
    return pod
