"""A Pod: a member of a gang, or somebody else's."""

import math
from dataclasses import field
from sys import intern
from typing import NamedTuple

from admission.model import keys
from admission.model.claims import parse_claims
from admission.model.constraints import parse_pod_info, parse_ports
from admission.model.keys import JobKey, Json, Key
from admission.model.needs import effective_requests, is_sidecar, parse_limits, pod_needs
from admission.model.nodes import shared_labels
from admission.model.quantities import Amounts
from admission.model.records import record
from admission.model.resource_quotas import parse_footprint
from admission.model.rules import parse_anti_affinity
from admission.model.selectors import NODE_NAME, Requirement
from admission.model.shapes import NOTHING, PodInfo, Shape, parse_tolerations
from admission.model.times import parse_time

WORKERS = 0  # the number of a job's first pod set
DEFAULT_GRACE = 30
EVICTED = "EvictionByEvictionAPI"


class Position(NamedTuple):
    """A pod's place in its job. A replacement has the position of the pod that it replaces."""

    pod_set: int
    ordinal: int


FIRST_WORKER = Position(WORKERS, 0)
NO_ORDINAL = 2**31  # of a pod for which its set has no place
ANY_OWNER = "*"


class Member(NamedTuple):
    """A pod whose position does not follow from the pod. The planner numbers these."""

    pod_set: str
    rank: tuple[int, ...] = (0,)  # Lower ones get lower ordinals.


class Role(NamedTuple):
    """What a pod is to a managed job, as the pod alone shows."""

    job: JobKey
    position: Position = Position(WORKERS, NO_ORDINAL)
    coordinator: bool = False
    member: Member | None = None
    owner: str = ""  # the job's UID, if the pod shows it
    tracked: bool = False  # Its operator would count its end as the job's failure or success.


class Exit(NamedTuple):
    code: int
    reason: str  # the container runtime's word, such as Error or OOMKilled


@record
class Pod:
    namespace: str
    name: str
    uid: str
    info: PodInfo
    node: str | None = None  # where it is bound, or else pinned or nominated
    bound: bool = False
    phase: str = "Pending"
    devices: Amounts = ()  # what its DRA claims count for; the planner fills this in
    unschedulable_since: float | None = None
    deleted_at: float | None = None
    deadline: float | None = None  # when the kubelet will have stopped it, once it is deleted
    version: int = field(default=0, compare=False)
    workload: str = ""  # of somebody else's pod, while workloads are recorded; it then has `created` too

    # The rest is read only for a member of a gang.
    job: JobKey | None = None
    position: Position = FIRST_WORKER
    coordinator: bool = False
    member: Member | None = None
    owner: str = ""
    tracked: bool = False
    charged_to: tuple[str, str] | None = None  # the queue and pool that it was ungated in
    gated: bool = False
    unpinned: bool = False  # ungated with a preference for its node, not a pin
    ready: bool = False
    since: float = 0.0  # when `ready` last changed
    created: float = 0.0
    ip: str = ""
    grace: int = DEFAULT_GRACE  # as the API server has it
    own_grace: int | None = None  # the user's grace period, where Tidegate lengthened it for draining
    disruption: str | None = None  # the reason of its DisruptionTarget condition
    kubelet_reason: str | None = None  # why the kubelet rejected or ended it
    exit: Exit | None = None  # the latest, even if the container was restarted
    refusal: str = ""  # the scheduler's words, while it cannot place the pod
    membership: str | None = None  # what its elastic runtime has been told
    protected: bool = False  # Autoscalers have been told to leave its node alone.
    placement: Json | None = field(default=None, compare=False)  # what ungating a gated pod must keep

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def worker(self) -> bool:
        return self.position.pod_set == WORKERS

    @property
    def rank(self) -> tuple[int, ...]:
        """Its order in its pod set."""
        return self.member.rank if self.member else (self.position.ordinal,)

    @property
    def info_with_devices(self) -> PodInfo:
        return self.info.plus(self.devices)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def completed(self) -> bool:
        """Whether it ended of its own accord. sshd also exits with 0 when its node shuts down."""
        return self.phase == "Succeeded" and not (self.disruption or self.kubelet_reason)

    @property
    def terminating(self) -> bool:
        return self.deadline is not None

    @property
    def live(self) -> bool:
        return self.deadline is None and not self.finished


def _last_exit(spec: Json, status: Json) -> Exit | None:
    """That of the first container, which is the one that trains, or else of a failed init container."""
    exits = {}
    for each in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        states = (each.get(name) or {} for name in ("state", "lastState"))
        if ended := next((state["terminated"] for state in states if "terminated" in state), None):
            exits[each["name"]] = Exit(ended["exitCode"], ended.get("reason", ""))
    inits = (exits.get(each["name"]) for each in spec.get("initContainers") or () if not is_sidecar(each))
    return exits.get(spec["containers"][0]["name"]) or next(
        (each for each in inits if each and each.code), None
    )


def _deletion(metadata: Json, spec: Json) -> tuple[float | None, float | None]:
    """When a pod was deleted, and when it will have stopped.

    The kubelet keeps the first grace period that it sees, and ignores a shorter one. The pod does not show
    which that was, so the longer of its own and the present one is counted on.
    """
    due = parse_time(metadata.get("deletionTimestamp"))
    if due is None:
        return None, None
    own: int = spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE)
    deleted = due - metadata.get("deletionGracePeriodSeconds", own)
    return deleted, max(due, deleted + own) if spec.get("nodeName") else due


def _member_fields(pod: Json, conditions: dict[str, Json], role: Role) -> Json:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    annotations = metadata.get("annotations") or {}
    gated = any(gate["name"] == keys.GATE for gate in spec.get("schedulingGates") or ())
    queue, found, pool = annotations.get(keys.ACCOUNT, "").partition("/")
    readiness = conditions.get("Ready") or conditions.get("PodScheduled") or {}
    disruption = conditions.get("DisruptionTarget") or {}
    grace = spec.get("terminationGracePeriodSeconds", DEFAULT_GRACE)
    own_grace = annotations.get(keys.OWN_GRACE, "")
    return {
        **role._asdict(),
        "charged_to": (queue, pool) if found else None,
        "gated": gated,
        "ready": conditions.get("Ready", {}).get("status") == "True",
        "since": parse_time(readiness.get("lastTransitionTime") or metadata.get("creationTimestamp")) or 0.0,
        "created": parse_time(metadata.get("creationTimestamp")) or 0.0,
        "ip": status.get("podIP", ""),
        "grace": metadata.get("deletionGracePeriodSeconds", grace),
        "own_grace": int(own_grace) if own_grace.isdecimal() and len(own_grace) < 20 else None,
        "disruption": disruption.get("reason") if disruption.get("status") == "True" else None,
        "kubelet_reason": status.get("reason") or None,
        "exit": _last_exit(spec, status),
        "refusal": (conditions.get("PodScheduled") or {}).get("message", "")[:400] if not gated else "",
        "membership": annotations.get(keys.HOSTS),
        "protected": keys.KEEP_POD.items() <= annotations.items(),
        "placement": {name: spec.get(name) for name in ("affinity", "tolerations")} if gated else None,
    }


def _is_pinned(shape: Shape, node: str | None) -> bool:
    pin = Requirement(NODE_NAME, "In", (node or "",))
    return shape.terms is not None and all(pin in term for term in shape.terms)


def parse_pod(pod: Json, role: Role | None = None) -> Pod:
    """Without a role, it is somebody else's pod."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    namespace, labels = intern(metadata["namespace"]), shared_labels(metadata)
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    extra = _member_fields(pod, conditions, role) if role else {}

    shape = NOTHING.having(requests=effective_requests(pod_needs(pod)), ports=parse_ports(spec))
    node = spec.get("nodeName")
    if node:
        if extra:  # Its job's next pods will tolerate the same.
            shape = shape.having(tolerations=parse_tolerations(spec.get("tolerations")))
        info = PodInfo(
            shape, namespace, labels, parse_anti_affinity(spec, namespace, labels), parse_claims(spec)
        )
    else:
        info = parse_pod_info(spec, namespace, labels, shape)
        node = status.get("nominatedNodeName")
        if extra and not extra["gated"]:
            node = (metadata.get("annotations") or {}).get(keys.NODE)
            extra["unpinned"] = not _is_pinned(info.shape, node)
    info = info._replace(
        footprint=parse_footprint(spec, effective_requests(parse_limits(spec))),
        priority=spec.get("priority") or 0,
        preempts=spec.get("preemptionPolicy") != "Never",
    )

    scheduled = conditions.get("PodScheduled") or {}
    refused = scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable"
    deleted, deadline = _deletion(metadata, spec)
    return Pod(
        namespace=namespace,
        name=metadata["name"],
        uid=metadata["uid"],
        info=info,
        node=intern(node) if node else None,
        bound=bool(spec.get("nodeName")),
        phase=intern(status.get("phase", "Pending")),
        unschedulable_since=(parse_time(scheduled.get("lastTransitionTime")) or 0.0) if refused else None,
        deadline=deadline,
        deleted_at=deleted,
        version=int(metadata.get("resourceVersion") or 0),
        **extra,
    )


def tenure_of(pod: Json) -> tuple[float, float]:
    """From when until when it has held its node, as far as it shows. Its stamps are cut to whole seconds."""
    status = pod.get("status") or {}
    scheduled = (each for each in status.get("conditions") or () if each["type"] == "PodScheduled")
    stamp = next((each.get("lastTransitionTime") for each in scheduled), None)
    since = parse_time(stamp or pod["metadata"].get("creationTimestamp")) or math.inf
    if status.get("phase") not in ("Succeeded", "Failed"):
        return since + 0.5, math.inf
    ends = (
        (each.get("state") or {}).get("terminated") or {} for each in status.get("containerStatuses") or ()
    )
    return since + 0.5, max([since, *(parse_time(each.get("finishedAt")) or 0.0 for each in ends)]) + 0.5
