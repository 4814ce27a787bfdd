"""A JobSet's replicated Jobs as pod sets, and how far its child Jobs have got."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from admission.kinds.batch import progress
from admission.kinds.shared.templates import Section, read_template
from admission.model.jobs import MAX_POD_SETS, PodSet
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of, owner_of, true_conditions, value_at
from admission.model.needs import effective_requests
from admission.model.pods import Member
from admission.model.selectors import REQUIRED
from admission.model.times import parse_time

JOBSET_NAME, REPLICATED_JOB, JOB_INDEX, JOB_KEY = (
    f"jobset.sigs.k8s.io/{name}" for name in ("jobset-name", "replicatedjob-name", "job-index", "job-key")
)
EXCLUSIVE, BY_NODE_SELECTOR, OWN_NODES, OWN_TAINT = (
    f"alpha.jobset.sigs.k8s.io/{name}"
    for name in ("exclusive-topology", "node-selector", "namespaced-job", "no-schedule")
)


class Replicated(NamedTuple):
    """A pod set at its full size, and what decides how much of that it needs."""

    pod_set: PodSet
    job: str  # the name of its replicated Job
    children: range  # the indexes of the child Jobs that make its pods
    after_end_of: frozenset[str]  # the replicated Jobs that must complete before those are made


class Child(NamedTuple):
    owner: str  # the JobSet's UID
    job: str
    number: int
    needs: int
    completed_at: float | None


def sections_of(jobset: Json) -> list[Section]:
    return [
        Section(
            each["name"],
            each["name"],
            f"spec.replicatedJobs[{i}].template.spec.template.spec",
            _job_spec(each).get("template") or {},
        )
        for i, each in enumerate(jobset["spec"].get("replicatedJobs") or ())
    ]


def _job_spec(replicated: Json) -> Json:
    return (replicated.get("template") or {}).get("spec") or {}


def member_of(pod_metadata: Json) -> Member:
    """Each child Job that has a domain to itself is a pod set of its own."""
    name, number = pod_metadata["labels"].get(REPLICATED_JOB, ""), progress.index_of(pod_metadata, JOB_INDEX)
    exclusive = EXCLUSIVE in (pod_metadata.get("annotations") or {})
    return Member(f"{name}/{number}" if exclusive else name, (number, progress.index_of(pod_metadata)))


def read_replicated(jobset: Json) -> tuple[Replicated, ...]:
    """The set with the most devices comes first, to be the job's workers; else the one with the most pods."""

    def size(each: Replicated) -> tuple[int, int]:
        requests = effective_requests(each.pod_set.template.needs)
        return each.pod_set.min * sum(amount for name, amount in requests if "/" in name), each.pod_set.min

    found = list(_in_order(jobset))
    workers = max(found, key=size, default=None)
    return tuple(sorted(found, key=lambda each: each is not workers))


def _in_order(jobset: Json) -> Iterator[Replicated]:
    namespace, name = jobset["metadata"]["namespace"], jobset["metadata"]["name"]
    in_order = value_at(jobset, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    ends: dict[str, frozenset[str]] = {}
    for each, section in zip(jobset["spec"].get("replicatedJobs") or (), sections_of(jobset), strict=True):
        spec, replicas, depends = _job_spec(each), each.get("replicas", 1), each.get("dependsOn") or ()
        late = bool(depends or (in_order and ends))
        after = frozenset(other["name"] for other in depends if other["status"] == "Complete")
        ends[each["name"]] = after = after.union(*(ends.get(other["name"], ()) for other in depends))
        hints = value_at(each, "template", "metadata", "annotations") or {}
        hints = hints if EXCLUSIVE in hints else annotations_of(jobset)
        labels = {JOBSET_NAME: name, REPLICATED_JOB: each["name"]}
        pods, independent = progress.pods_needed(spec, {}), progress.is_independent(spec)
        whole = PodSet(
            each["name"],
            read_template(namespace, section, labels),
            pods * replicas,
            pods * replicas,
            on_loss="replace" if independent else "requeue",
            created_late=late,
            independent=independent,
            called=f"{each['name']} pod",
        )
        if EXCLUSIVE not in hints:
            yield Replicated(whole, each["name"], range(replicas), after)
            continue
        for number in range(min(replicas, MAX_POD_SETS + 1)):
            child = f"{name}-{each['name']}-{number}"
            key = hashlib.sha1(f"{namespace}/{child}".encode(), usedforsecurity=False).hexdigest()
            confined = section.spec | _exclusive(section.spec, hints, key, f"{namespace}_{child}")
            own = section._replace(template=section.template | {"spec": confined})
            template = read_template(namespace, own, labels | {JOB_KEY: key})
            # JobSet's webhook refuses a Job's other pods until its first has a node.
            part = whole._replace(
                name=f"{each['name']}/{number}", template=template, min=pods, max=pods, created_late=True
            )
            yield Replicated(part, each["name"], range(number, number + 1), after)


def _exclusive(spec: Json, hints: Json, key: str, child: str) -> Json:
    """The fields by which JobSet keeps a child Job's pods in one domain, and other Jobs' out of it."""
    if BY_NODE_SELECTOR in hints:
        toleration = {"key": OWN_TAINT, "operator": "Exists", "effect": "NoSchedule"}
        return {
            "nodeSelector": (spec.get("nodeSelector") or {}) | {OWN_NODES: child},
            "tolerations": [*(spec.get("tolerations") or ()), toleration],
        }
    affinity = dict(spec.get("affinity") or {})
    for side, operator in (("podAffinity", "In"), ("podAntiAffinity", "NotIn")):
        expressions = [
            {"key": JOB_KEY, "operator": "Exists"},
            {"key": JOB_KEY, "operator": operator, "values": [key]},
        ]
        term = {
            "labelSelector": {"matchExpressions": expressions},
            "topologyKey": hints[EXCLUSIVE],
            "namespaceSelector": {},
        }
        affinity[side] = {REQUIRED: [*(value_at(affinity, side, REQUIRED) or ()), term]}
    return {"affinity": affinity}


def read_child(job: Json) -> Child | None:
    """None for one that is being deleted, as at a restart: its successor needs all its pods again."""
    metadata, success = job["metadata"], progress.condition_among(job, progress.SUCCESS)
    if metadata.get("deletionTimestamp"):
        return None
    complete = true_conditions(job).get("Complete")
    return Child(
        owner_of(metadata, "JobSet").get("uid", ""),
        labels_of(job).get(REPLICATED_JOB, ""),
        progress.index_of(metadata, JOB_INDEX),
        0 if success else progress.pods_needed(job["spec"], job.get("status") or {}),
        (parse_time(complete.get("lastTransitionTime")) or 0.0) if complete else None,
    )


def pod_sets_of(replicated: tuple[Replicated, ...], children: Iterable[Child]) -> tuple[PodSet, ...]:
    """As much of each as is still needed. A child Job that does not exist yet needs all."""
    seen = {(each.job, each.number): each for each in children}
    ended_at: dict[str, float] = {}
    sizes = []
    for each in replicated:
        own = [seen.get((each.job, number)) for number in each.children]
        sizes.append(sum(child.needs if child else each.pod_set.min // len(own) for child in own))
        ends = (child.completed_at if child and child.completed_at is not None else math.inf for child in own)
        ended_at[each.job] = max([ended_at.get(each.job, 0.0), *ends])
    return tuple(
        each.pod_set._replace(
            min=size, max=size, due_at=max([0.0, *(ended_at.get(job, 0.0) for job in each.after_end_of)])
        )
        for each, size in zip(replicated, sizes, strict=True)
    )
