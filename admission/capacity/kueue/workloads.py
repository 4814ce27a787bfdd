"""A Workload of a managed job, as far as it says what quota the job holds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from admission.kinds.registry import BY_TYPE, KINDS
from admission.model import keys
from admission.model.keys import JobKey, Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.needs import effective_requests, parse_needs
from admission.model.quantities import format_amount
from admission.model.times import parse_time

WORKER_SET = "worker"
BASE, EXTRA = "base", "extra"


class Condition(NamedTuple):
    true: bool = False
    reason: str = ""
    message: str = ""
    since: float = 0.0


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    uid: str
    version: str
    job: JobKey
    job_uid: str
    role: str | None  # None if Kueue's own integration made it, or has taken it over
    local_queue: str
    digest: str
    created_at: float
    workers: int
    tolerations: list[Json]  # the workers'
    size: Json  # the fields of a worker's pod that say what it asks for
    flavors: dict[str, dict[str, str]]  # by pod set, then resource
    counts: dict[str, int]  # by pod set
    reclaimable: dict[str, int]  # how many of those the job has said that it needs no more
    active: bool
    deleted: bool
    requeues: int
    conditions: dict[str, Condition]
    raw_conditions: list[Json] = field(repr=False)  # a merge patch must repeat those that it keeps

    @property
    def requests(self) -> Json:
        """One worker's, as Kueue adds them up."""
        total = effective_requests(parse_needs(self.size, "spec"))
        return {name: format_amount(amount, name) for name, amount in total if name != "pods"}

    def condition(self, kind: str) -> Condition:
        return self.conditions.get(kind, Condition())

    @property
    def finished(self) -> bool:
        return self.condition("Finished").true

    @property
    def reserved(self) -> bool:
        return self.condition("QuotaReserved").true

    @property
    def revoked(self) -> bool:
        """Kueue wants the quota back. Evicted stays true while a Workload waits again, so that is not it."""
        evicted = self.reserved and self.condition("Evicted").true
        return evicted or not self.active or self.finished or self.deleted

    @property
    def usable(self) -> bool:
        return self.condition("Admitted").true and not self.revoked

    @property
    def admitted_at(self) -> float:
        return self.condition("Admitted").since

    @property
    def used(self) -> bool:
        """Whether the job has started on the present admission. Giving quota back removes this condition."""
        return "PodsReady" in self.conditions


def owner_of_workload(item: Json) -> tuple[JobKey, str] | None:
    """Its job, and that job's UID."""
    namespace = item["metadata"]["namespace"]
    kind, _, rest = annotations_of(item).get(keys.WORKLOAD_FOR, "").partition("/")
    if kind in KINDS:
        name, _, uid = rest.partition("/")
        return JobKey(namespace, name, kind), uid
    for owner in item["metadata"].get("ownerReferences") or ():
        if found := BY_TYPE.get((owner["apiVersion"], owner["kind"])):
            return JobKey(namespace, owner["name"], found.name), owner["uid"]
    # Deleting a job with --cascade=orphan strips the reference, and leaves only the label.
    name = labels_of(item).get(keys.WORKLOAD_JOB)
    return (JobKey(namespace, name, keys.FIRST_KIND), "") if name else None


def parse_workload(item: Json) -> Workload | None:
    """None for one that belongs to no job of a kind that Tidegate governs."""
    metadata, spec, status = item["metadata"], item.get("spec") or {}, item.get("status") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    if (owner := owner_of_workload(item)) is None:
        return None
    workers: Json = next((each for each in spec.get("podSets") or () if each.get("name") == WORKER_SET), {})
    pod = (workers.get("template") or {}).get("spec") or {}
    assignments = (status.get("admission") or {}).get("podSetAssignments") or ()
    conditions = status.get("conditions") or []
    return Workload(
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        job=owner[0],
        job_uid=owner[1],
        role=labels.get(keys.WORKLOAD_ROLE) if spec.get("queueName") else None,
        local_queue=spec.get("queueName", ""),
        digest=annotations.get(keys.WORKLOAD_DIGEST, ""),
        created_at=parse_time(metadata.get("creationTimestamp")) or 0.0,
        workers=workers.get("count", 0),
        tolerations=pod.get("tolerations") or [],
        size={name: pod[name] for name in ("containers", "initContainers", "overhead") if name in pod},
        flavors={each["name"]: each.get("flavors") or {} for each in assignments},
        counts={each["name"]: each.get("count", 0) for each in spec.get("podSets") or ()},
        reclaimable={each["name"]: each["count"] for each in status.get("reclaimablePods") or ()},
        active=spec.get("active", True),
        deleted="deletionTimestamp" in metadata,
        requeues=(status.get("requeueState") or {}).get("count", 0),
        conditions={each["type"]: _condition(each) for each in conditions},
        raw_conditions=conditions,
    )


def _condition(raw: Json) -> Condition:
    since = parse_time(raw.get("lastTransitionTime")) or 0.0
    return Condition(raw["status"] == "True", raw.get("reason", ""), raw.get("message", ""), since)
