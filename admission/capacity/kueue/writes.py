"""The writes to Workloads. Each can be repeated, or come too late, without harm."""

from typing import Literal, NamedTuple

from admission.capacity.kueue.workloads import Condition, Workload
from admission.model.keys import Json
from admission.model.times import format_time


class Write(NamedTuple):
    verb: Literal["create", "report", "release", "delete"]  # The middle two patch the status.
    name: str
    body: Json
    seen: Workload | None = None  # the version that was decided on

    @property
    def frees_quota(self) -> bool:
        return self.verb in ("release", "delete")


def create(workload: Json) -> Write:
    return Write("create", workload["metadata"]["name"], workload)


def delete(workload: Workload) -> Write:
    return Write("delete", workload.name, {}, workload)


def report(workload: Workload, kind: str, condition: Condition) -> Write:
    return Write("report", workload.name, _status_patch(workload, {kind: condition}), workload)


def reclaim(workload: Workload, counts: dict[str, int]) -> Write:
    status = {"reclaimablePods": [{"name": name, "count": count} for name, count in counts.items()]}
    return Write(
        "report",
        workload.name,
        {"metadata": {"resourceVersion": workload.version}, "status": status},
        workload,
    )


def release(workload: Workload, requeued: Condition, requeues: int | None = None) -> Write:
    """Gives the quota back and keeps the Workload's place. Kueue skips it while Requeued is false."""
    changes = {
        "QuotaReserved": requeued._replace(true=False, reason="Pending"),
        "Admitted": Condition(False, "NoReservation", "The workload has no reservation", requeued.since),
        "Requeued": requeued,
        "PodsReady": None,
    }
    patch = _status_patch(workload, changes)
    patch["status"] |= {"admission": None} | ({"requeueState": {"count": requeues}} if requeues else {})
    patch["status"] |= {"reclaimablePods": None} if workload.reclaimable else {}
    return Write("release", workload.name, patch, workload)


def _status_patch(workload: Workload, changes: dict[str, Condition | None]) -> Json:
    conditions = [each for each in workload.raw_conditions if each["type"] not in changes]
    conditions += [
        {
            "type": kind,
            "status": str(condition.true),
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": format_time(condition.since),
        }
        for kind, condition in changes.items()
        if condition
    ]
    return {"metadata": {"resourceVersion": workload.version}, "status": {"conditions": conditions}}
