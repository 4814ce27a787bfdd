"""The writes that carry out decisions, as Kubernetes patches."""

from typing import NamedTuple

from admission.model import keys
from admission.model.jobs import Job
from admission.model.keys import Json
from admission.model.pods import Pod
from admission.model.reasons import State
from admission.model.records import record
from admission.model.selectors import PREFERRED, REQUIRED, Selector
from admission.model.shapes import Toleration, parse_tolerations
from admission.model.status import Status, render_status


class JobUpdate(NamedTuple):
    state: State
    status: Status
    replicas: int
    writes_suspend: bool = True  # False leaves that field alone, so the operator learns of a requeue later


@record
class Ungate:
    """Lifts a pod's gate. It is pinned to `node`, or, given a fence, kept inside it and drawn to `node`."""

    pod: Pod
    node: str
    charged_to: tuple[str, str]
    fence: Selector | None = None
    tolerations: tuple[Toleration, ...] = ()
    membership: str | None = None
    protects: bool = False


def marks_patch(job: Job, update: JobUpdate) -> Json:
    """The metadata of a merge patch that applies only to the version of the job that was decided on."""
    return {
        "resourceVersion": str(job.version),
        "labels": {keys.STATE: update.state.value},
        "annotations": {keys.STATUS: render_status(update.status)},
    }


def membership_patch(pod: Pod, text: str) -> Json:
    return {"metadata": {"uid": pod.uid, "annotations": {keys.HOSTS: text}}}


def protection_patch(pod: Pod) -> Json:
    return {"metadata": {"uid": pod.uid, "annotations": keys.KEEP_POD}}


def _narrowed(node_affinity: Json, field: str, requirements: list[Json]) -> Json:
    """The API server lets a gated pod's required terms be added to, one by one, and nothing else."""
    terms = (node_affinity.get(REQUIRED) or {}).get("nodeSelectorTerms")
    if not terms:
        return {REQUIRED: {"nodeSelectorTerms": [{field: requirements}]}}
    narrowed = [term | {field: [*term.get(field, ()), *requirements]} if term else term for term in terms]
    return {REQUIRED: {"nodeSelectorTerms": narrowed}}


def ungate_patch(ungate: Ungate) -> Json:
    """A strategic merge patch. The UID keeps it from landing on a later pod of the same name."""
    placement = ungate.pod.placement or {}
    own = (placement.get("affinity") or {}).get("nodeAffinity") or {}
    that_node = [{"key": "metadata.name", "operator": "In", "values": [ungate.node]}]
    if ungate.fence is None:
        affinity = _narrowed(own, "matchFields", that_node)
    else:
        preference = {"weight": 100, "preference": {"matchFields": that_node}}
        affinity = {PREFERRED: [*own.get(PREFERRED, ()), preference]}
        if ungate.fence:
            affinity |= _narrowed(own, "matchExpressions", [each.to_json() for each in ungate.fence])
    spec: Json = {
        "affinity": {"nodeAffinity": affinity},
        "schedulingGates": [{"$patch": "delete", "name": keys.GATE}],
    }
    tolerations = placement.get("tolerations") or []
    if added := [each.to_json() for each in ungate.tolerations if each not in parse_tolerations(tolerations)]:
        spec["tolerations"] = tolerations + added
    annotations = {keys.NODE: ungate.node, keys.ACCOUNT: "/".join(ungate.charged_to)}
    annotations |= keys.KEEP_POD if ungate.protects else {}
    if ungate.membership is not None:
        annotations[keys.HOSTS] = ungate.membership
    return {"metadata": {"uid": ungate.pod.uid, "annotations": annotations}, "spec": spec}
