"""What asks an autoscaler for nodes: placeholder pods, or a ProvisioningRequest with its PodTemplate."""

import hashlib
import math
from collections.abc import Sequence

from admission.kinds.pods.group import POD_GROUP
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.autoscaling import Answer
from admission.model.errors import shortened
from admission.model.keys import Json
from admission.model.nodes import Node
from admission.model.quantities import format_amount
from admission.model.selectors import REQUIRED, Requirement, Selector
from admission.planner.queries import WantedNodes

PRIORITY_CLASS = "tidegate-placeholder"
FOR_JOB = "tidegate.io/for-job"


def identity(wanted: WantedNodes) -> str:
    """The value of the label on all its objects. It follows from what is stored, so it survives a restart."""
    request = wanted.request
    facts = (
        wanted.job.uid,
        request.pool,
        round(request.since),
        request.number,
        wanted.autoscaling.provisioning_class,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _metadata(wanted: WantedNodes) -> Json:
    job = f"{KINDS[wanted.job.key.kind].title} {wanted.job.key}"
    return {"labels": {keys.NODE_REQUEST: identity(wanted)}, "annotations": {FOR_JOB: job}}


def _pod_spec(wanted: WantedNodes, selector: Selector, image: str) -> Json:
    amounts = {name: format_amount(amount, name) for name, amount in wanted.requests}
    limits = {
        name: amount for name, amount in amounts.items() if "/" in name or name.startswith("hugepages-")
    }
    container = {
        "name": "placeholder",
        "image": image,
        "command": ["sleep", "infinity"],
        "resources": {"requests": amounts, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    terms = {"nodeSelectorTerms": [{"matchExpressions": [each.to_json() for each in selector]}]}
    return {
        "containers": [container],
        "affinity": {"nodeAffinity": {REQUIRED: terms}} if selector else {},
        "tolerations": [each.to_json() for each in wanted.tolerations],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }


def placeholder(wanted: WantedNodes, image: str, pull_secrets: list[Json]) -> Json:
    """Its deadline frees its node even if no controller ever comes back."""
    metadata: Json = _metadata(wanted) | {
        "generateName": "tidegate-placeholder-",
        "namespace": keys.NAMESPACE,
    }
    metadata["annotations"] |= keys.KEEP_POD
    spec = _pod_spec(wanted, wanted.selector, image) | {
        "priorityClassName": PRIORITY_CLASS,
        "imagePullSecrets": pull_secrets,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "activeDeadlineSeconds": math.ceil(wanted.autoscaling.timeout),
    }
    return {"metadata": metadata, "spec": spec}


def provisioning_request(wanted: WantedNodes, present: Sequence[Node], image: str) -> tuple[Json, Json]:
    """The template first. It rules out the present nodes, which the autoscaler would count toward it."""
    job, count = wanted.job, wanted.request.nodes
    name, kind = f"tidegate-{identity(wanted)}-{count}", KINDS[job.key.kind]
    metadata = _metadata(wanted) | {"name": name, "namespace": job.namespace}
    if kind is not POD_GROUP:
        owner = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
        metadata["ownerReferences"] = [owner | {"name": job.name, "uid": job.uid}]
    hosts = tuple(each.labels.get(keys.HOSTNAME, each.name) for each in present)
    selector = wanted.selector + ((Requirement(keys.HOSTNAME, "NotIn", hosts),) if hosts else ())
    spec = {
        "provisioningClassName": wanted.autoscaling.provisioning_class,
        "podSets": [{"podTemplateRef": {"name": name}, "count": count}],
    }
    template = {"metadata": metadata, "template": {"spec": _pod_spec(wanted, selector, image)}}
    return template, {"metadata": metadata, "spec": spec}


def _conditions(request: Json) -> dict[str, Json]:
    return {each["type"]: each for each in (request.get("status") or {}).get("conditions") or ()}


def is_provisioned(request: Json) -> bool:
    """That says only that the cloud has been asked, not that the nodes are ready."""
    return _conditions(request).get("Provisioned", {}).get("status") == "True"


def answer_in(request: Json, wanted: WantedNodes) -> Answer | None:
    conditions = _conditions(request)
    for kind, status in (("Failed", "True"), ("CapacityRevoked", "True"), ("Provisioned", "False")):
        if (condition := conditions.get(kind, {})).get("status") == status:
            said = shortened(condition.get("message") or condition.get("reason") or kind, 300)
            return Answer(wanted.request[:2], f"the autoscaler says: {said}", final=status == "True")
    return None
