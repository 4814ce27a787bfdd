"""Reads what every kind of job has: Tidegate's labels and annotations, and its operator's conditions."""

from functools import lru_cache
from sys import intern
from typing import Any

from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.jobs import Job, PodSet, drain_timeout_of
from admission.model.keys import JobKey, Json
from admission.model.metadata import annotations_of, labels_of
from admission.model.reasons import State
from admission.model.status import Status, parse_status
from admission.model.times import parse_time
from admission.model.timing import timing_of


@lru_cache(maxsize=256)
def job_key(namespace: str, name: str, kind: str) -> JobKey:
    """A job's pods come together, and share one key."""
    return JobKey(intern(namespace), name, kind)


def status_of(job: Json) -> Status:
    status, state = parse_status(annotations_of(job).get(keys.STATUS)), labels_of(job).get(keys.STATE)
    if state not in tuple(State) or (state == State.ADMITTED) != (status.grant is not None):
        problem = f"{quoted(state)} contradicts the job's status; delete the job and submit it again"
        raise InvalidField(f"metadata.labels[{keys.STATE}]", problem)
    return status


def worker_range(replicas: int, slots: int, declared: tuple[int, int] | None) -> tuple[int, int]:
    """The least and the most workers. An elastic job declares its range in processes."""
    return (-(-declared[0] // slots), declared[1] // slots) if declared else (replicas, replicas)


def first_priority_class(pod_sets: tuple[PodSet, ...]) -> str | None:
    return next(filter(None, (each.template.priority_class for each in pod_sets)), None)


def read_job(job: Json, kind: str, status: Status, **fields: Any) -> Job:
    """`fields` are those that depend on the kind."""
    metadata, labels = job["metadata"], labels_of(job)
    conditions = (job.get("status") or {}).get("conditions") or ()
    suspension: Json = next((each for each in conditions if each["type"] == "Suspended"), {})
    common = {
        "key": job_key(metadata["namespace"], metadata["name"], kind),
        "uid": metadata.get("uid", ""),
        "queue": intern(labels.get(keys.QUEUE, "")),
        "user": intern(annotations_of(job).get(keys.USER, "")),
        "state": State(labels[keys.STATE]),
        "status": status,
        "held": keys.HOLD in annotations_of(job),
        "required_topology": annotations_of(job).get(keys.REQUIRED_TOPOLOGY),
        "drain_timeout": drain_timeout_of(job),
        "timing": timing_of(job),
        "shown_suspended": suspension.get("status") == "True",
        "shown_at": parse_time(suspension.get("lastTransitionTime")),
        "deleted": bool(metadata.get("deletionTimestamp")),
        "version": int(metadata.get("resourceVersion") or 0),
    }
    return Job(**common | fields)
