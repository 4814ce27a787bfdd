"""What becomes of a managed job's new pod: it is gated, so that it takes no node without a decision."""

import orjson

from admission.kinds.registry import KINDS, role_of
from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.pods import DEFAULT_GRACE
from admission.model.status import parse_status
from admission.runtimes.equipment import pod_terms
from admission.runtimes.notice.equip import equip_for_notice


def review_pod(new: Json, job: Json | None) -> Json:
    """Returns the pod as it is to be stored. `job` is the job that the pod names, unless that is gone."""
    pod: Json = orjson.loads(orjson.dumps(new))
    spec, role = pod["spec"], role_of(pod)
    if role is None:
        return pod
    if job and keys.STATE not in labels_of(job):  # It was released.
        for mark in (keys.MANAGED, keys.MEMBER_OF):
            labels_of(pod).pop(mark, None)
        return pod

    gates = spec.get("schedulingGates") or []
    if {"name": keys.GATE} not in gates:
        spec["schedulingGates"] = [*gates, {"name": keys.GATE}]
    for own in (keys.NODE, keys.ACCOUNT, keys.HOSTS):
        annotations_of(pod).pop(own, None)
    if job is None:
        return pod

    kind, status = KINDS[role.job.kind], parse_status(annotations_of(job).get(keys.STATUS))
    kind.prepare_pod(pod, role, job, status)
    terms = pod_terms(job, status)
    if status.declared and kind.runtime:
        kind.runtime.equip(pod, role, terms)
    else:
        equip_for_notice(pod, terms, serves=kind.launches and not role.coordinator, shared=kind.launches)
    if status.grant and spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE) > status.grant.max_drain:
        spec["terminationGracePeriodSeconds"] = status.grant.max_drain
    return pod
