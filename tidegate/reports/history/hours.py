"""The rows of `tidegate usage`."""

from collections.abc import Callable, Iterable

from admission.model.keys import JobKey, Json
from tidegate.naming import shortest
from tidegate.reports.history.tally import Use

UNKNOWN_USER = "(not recorded)"
FIGURES = ("hours", "guaranteedHours", "borrowedHours", "evictedHours", "failedStartHours")
FIELDS = ("name", "pool", "resource", *FIGURES, "jobs", "unmanaged")


def job_name(use: Use) -> str:
    holder = use.holder
    return f"{holder.namespace}/{shortest(JobKey(holder.namespace, holder.name, holder.kind))}"


NAMES: dict[str, Callable[[Use], str]] = {
    "queue": lambda use: use.path[-1],
    "user": lambda use: use.holder.user or UNKNOWN_USER,
    "namespace": lambda use: use.holder.namespace,
    "job": job_name,
}


def _parent(use: Use) -> Json:
    return {"parent": use.path[-2] if len(use.path) > 1 else None}


def _whose(use: Use) -> Json:
    return {"queue": use.holder.queue or None, "user": use.holder.user or None}


DETAILS: dict[str, tuple[tuple[str, ...], Callable[[Use], Json]]] = {
    "queue": (("parent",), _parent),
    "job": (("queue", "user"), _whose),
}


def rows_by(uses: Iterable[Use], by: str) -> list[Json]:
    """The largest first, and then the unmanaged pods of each namespace."""
    groups: dict[tuple[bool, str, str, str], list[Use]] = {}
    for use in uses:
        holder = use.holder
        unmanaged = holder.namespace if by == "namespace" else f"(unmanaged) {holder.namespace}"
        name = NAMES[by](use) if holder.queue else unmanaged
        groups.setdefault((not holder.queue, name, holder.pool, holder.resource), []).append(use)
    rows = [
        _row(*key, own) | (DETAILS[by][1](own[-1]) if by in DETAILS else {}) for key, own in groups.items()
    ]
    return sorted(rows, key=lambda row: (row["unmanaged"], -row["hours"], row["name"], row["pool"]))


def _row(unmanaged: bool, name: str, pool: str, resource: str, uses: list[Use]) -> Json:
    hours = guaranteed = evicted = failed = 0.0
    jobs = set()
    for use in uses:
        hours, guaranteed = hours + use.hours, guaranteed + use.guaranteed
        evicted, failed = evicted + use.evicted, failed + use.failed
        jobs.add(use.job)
    return {
        "name": name,
        "pool": pool,
        "resource": resource,
        "hours": round(hours, 6),
        "guaranteedHours": round(guaranteed, 6) if guaranteed > 0 else 0.0,
        "borrowedHours": round(hours - guaranteed, 6) if hours > guaranteed and not unmanaged else 0.0,
        "evictedHours": round(evicted, 6) if evicted > 0 else 0.0,
        "failedStartHours": round(failed, 6) if failed > 0 else 0.0,
        "jobs": 0 if unmanaged else len(jobs),
        "unmanaged": unmanaged,
    }
