"""A plain pod: a gang of one, which holds its own state."""

import hashlib
import re

import orjson

from admission.cluster.resources import PODS
from admission.kinds.base import JobKind
from admission.kinds.shared import validation
from admission.kinds.shared.marks import job_key, read_job, status_of
from admission.kinds.shared.resizing import warn_if_ranged
from admission.kinds.shared.templates import Section
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job, PodSet, Template, parse_template
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of, owner_of, section, value_at
from admission.model.nodes import shared_labels
from admission.model.pods import FIRST_WORKER, Role
from admission.model.reasons import State
from admission.model.selectors import REQUIRED
from admission.model.status import Status
from admission.runtimes.equipment import pod_terms
from admission.runtimes.notice.equip import equip_for_notice

GATE = {"name": keys.GATE}
_PLACEMENT = (
    *("affinity", "hostNetwork", "nodeSelector", "overhead", "priorityClassName", "resourceClaims"),
    *("resources", "tolerations", "topologySpreadConstraints", "activeDeadlineSeconds"),
)
_OF_A_CONTAINER = ("resources", "ports", "restartPolicy")
_GRACE = "terminationGracePeriodSeconds"
_OWN_MARKS = (keys.STATE, keys.QUEUE)


def placement_of(pod: Json) -> Json:
    """The part of its spec that decides where it can run, as it was before it was pinned."""
    spec = pod["spec"]
    kept = {name: spec[name] for name in _PLACEMENT if name in spec}
    for kind in ("containers", "initContainers"):
        kept[kind] = [
            {name: each[name] for name in _OF_A_CONTAINER if name in each} for each in spec.get(kind) or ()
        ]
    kept["volumes"] = [
        each for each in spec.get("volumes") or () if each.keys() & {"persistentVolumeClaim", "ephemeral"}
    ]
    terms = value_at(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    if terms and (node := annotations_of(pod).get(keys.NODE)):
        pin = {"key": "metadata.name", "operator": "In", "values": [node]}
        terms = [
            term | {"matchFields": [each for each in term.get("matchFields") or () if each != pin]}
            for term in terms
        ]
        unpinned = {
            REQUIRED: {"nodeSelectorTerms": terms} if all(any(term.values()) for term in terms) else None
        }
        kept["affinity"] = spec["affinity"] | {"nodeAffinity": spec["affinity"]["nodeAffinity"] | unpinned}
    return kept


def digest_of(placement: Json) -> str:
    return hashlib.sha256(orjson.dumps(placement, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]


def template_of(pod: Json, placement: Json) -> Template:
    metadata = pod["metadata"]
    labels = {key: value for key, value in shared_labels(metadata).items() if key not in _OWN_MARKS}
    own_grace = annotations_of(pod).get(keys.OWN_GRACE, "")
    grace = int(own_grace) if re.fullmatch("[0-9]{1,18}", own_grace) else pod["spec"].get(_GRACE)
    placement = placement | {_GRACE: grace}
    digest = hash((metadata["namespace"], orjson.dumps(placement)))
    return parse_template(placement, "spec", metadata["namespace"], labels, digest)


class PlainPod(JobKind):
    name = title = "Pod"
    resource = PODS
    operator = ""
    suspend_path = ()
    echoes = ("Scheduled", "Pulling", "Pulled", "Created", "Started")

    def sections(self, job: Json) -> list[Section]:
        return [Section("pod", "pod", "spec", job)]

    def parse(self, job: Json) -> Job:
        status, phase = status_of(job), value_at(job, "status", "phase")
        template = template_of(job, placement_of(job))
        stopped, owner = status.grant is None, owner_of(job["metadata"]).get("kind")
        return read_job(
            job,
            self.name,
            status,
            pod_sets=(PodSet("pod", template, 1, 1, called="pod"),),
            replicas=1,
            operator=f"its {owner[:60]}" if owner else "",
            priority_class=template.priority_class,
            pods_first=True,
            suspended=stopped,
            shown_suspended=stopped,
            finished=phase in ("Succeeded", "Failed"),
            succeeded=phase == "Succeeded",
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        key = job_key(pod_metadata["namespace"], pod_metadata.get("name", ""), self.name)
        return Role(key, FIRST_WORKER, owner=pod_metadata.get("uid", ""))

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        warnings = warn_if_ranged(job, self.sections(job), "plain pods cannot be resized")
        if was is None:
            validation.check_pod_spec(self.sections(job)[0])
            _gate(job)
            equip_for_notice(job, pod_terms(job, status))
            if keys.POD_GROUP_SIZE in annotations_of(job) and keys.POD_GROUP not in labels_of(job):
                warnings.append(
                    f"{keys.POD_GROUP_SIZE} does nothing without the label {keys.POD_GROUP}; add that"
                )
        elif was.state is State.ADMITTED and annotations_of(job).get(keys.PAUSED) == "true":
            warnings.append("a pod cannot be suspended, so pausing deletes it")
        return status, warnings

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        """Only the controller lifts the gate, and moves a pod's charge."""
        if GATE in (old["spec"].get("schedulingGates") or ()):
            _gate(job)
        for name in (keys.NODE, keys.ACCOUNT, keys.POD_SET, keys.GROUP_RECORD):
            annotations_of(job).pop(name, None)
            if name in annotations_of(old):
                section(job, "metadata", "annotations")[name] = annotations_of(old)[name]
        for field, name in (("labels", keys.POD_GROUP), ("annotations", keys.POD_GROUP_SIZE)):
            if value_at(job, "metadata", field, name) != value_at(old, "metadata", field, name):
                raise InvalidField(
                    f"metadata.{field}[{name}]", "cannot change; delete the pod and create it again"
                )


def _gate(pod: Json) -> None:
    if GATE not in (gates := pod["spec"].get("schedulingGates") or []):
        pod["spec"]["schedulingGates"] = [*gates, GATE]


POD = PlainPod()
