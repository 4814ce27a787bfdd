"""Feeds the planner's view. Raw objects are parsed here and go no further."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from admission.accounting.ledger import Ledger
from admission.capacity.autoscaler.marks import Marks, marks_on
from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.resources import Resource
from admission.cluster.watch import Watch
from admission.controller.reporting import metrics
from admission.kinds.assembly import Assembly
from admission.kinds.base import JobKind
from admission.kinds.pods.group import POD_GROUP
from admission.kinds.pods.single import POD
from admission.kinds.registry import KINDS, kind_marked_on, role_of
from admission.model import devices, keys, surroundings, volumes
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import JobKey, Json, Key
from admission.model.metadata import labels_of
from admission.model.nodes import Verdict, parse_node, shared_labels
from admission.model.pods import parse_pod, tenure_of
from admission.model.policies import parse_capacity_pool, parse_queue_policy
from admission.model.recent_use import RecentUse, UseKey, parse_recent_use
from admission.model.records import amended
from admission.model.resource_quotas import parse_resource_quota
from admission.model.times import parse_time
from admission.model.workloads import workload_of
from admission.planner import queries
from admission.planner.view import View

log = logging.getLogger(__name__)
_T = TypeVar("_T")


class Feed(NamedTuple):
    """One kind that the view needs. `put` is given None for an object that has been deleted."""

    resource: Resource
    put: Callable[[Key, Json | None], None]
    labels: str | None = None

    @property
    def optional(self) -> bool:
        """Whether a cluster may not serve it."""
        return self.resource in (*resources.FOR_DEVICES, *resources.OPERATORS_JOBS)

    def watch(
        self,
        api: Api,
        after_each: Callable[[], None],
        namespace: str | None = None,
        kind: type[Watch] = Watch,
    ) -> Watch:
        def put(key: Key, item: Json | None) -> None:
            self.put(key, item)
            after_each()

        return kind(
            api,
            self.resource,
            on_put=lambda item: put(key_of(item), item),
            on_delete=lambda namespace, name: put((namespace, name), None),
            labels=self.labels,
            namespace=namespace,
            optional=self.optional,
            begins_from_cache=True,
        )


class Reported(NamedTuple):
    """A policy's status as it stands, and why its spec cannot be read, if it cannot."""

    generation: int
    status: Json
    problem: str | None = None


def key_of(item: Json) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _is_older(item: Json, uid: str, version: int) -> bool:
    """The answer to a write can overtake the watch, which then delivers what came before it."""
    return item["metadata"]["uid"] == uid and int(item["metadata"]["resourceVersion"]) <= version


def _readable(key: tuple[str, ...], parse: Callable[[Json], _T], item: Json) -> _T | None:
    try:
        return parse(item)
    except InvalidField as error:
        log.warning("job left alone", extra={"fields": {"job": "/".join(key[:2]), "error": str(error)}})
        return None


def _by_name(
    resource: Resource, put: Callable[[str, _T | None], None], parse: Callable[[Json], _T | None]
) -> Feed:
    return Feed(resource, lambda key, item: put(key[1], parse(item) if item else None))


def _by_key(
    resource: Resource, put: Callable[[Key, _T | None], None], parse: Callable[[Json], _T | None]
) -> Feed:
    return Feed(resource, lambda key, item: put(key, parse(item) if item else None))


def _namespace_labels(namespace: Json) -> dict[str, str]:
    return shared_labels(namespace["metadata"])


class Observer:
    def __init__(self, view: View, ledger: Ledger | None = None, *, workloads: bool = False) -> None:
        """With `workloads`, the ledger is told which workload each unmanaged pod belongs to."""
        self.view, self._ledger, self._assembly = view, ledger, Assembly()
        self.reported: dict[tuple[Resource, str], Reported] = {}
        self.node_marks: dict[str, Marks] = {}
        queue = partial(self._put_policy, resources.QUEUE_POLICIES, parse_queue_policy, view.put_queue)
        pool = partial(self._put_policy, resources.CAPACITY_POOLS, parse_capacity_pool, view.put_pool)
        self.feeds = [
            Feed(resources.QUEUE_POLICIES, queue),
            Feed(resources.CAPACITY_POOLS, pool),
            _by_name(resources.RUNTIME_CLASSES, view.put_runtime_class, surroundings.parse_runtime_class),
            _by_name(resources.PRIORITY_CLASSES, view.put_priority_class, surroundings.parse_priority_class),
            _by_name(resources.NAMESPACES, view.put_namespace, _namespace_labels),
            _by_key(resources.LIMIT_RANGES, view.put_limit_range, surroundings.parse_limit_range),
            _by_key(resources.RESOURCE_QUOTAS, view.put_resource_quota, parse_resource_quota),
            _by_key(
                resources.DISRUPTION_BUDGETS, view.put_disruption_budget, surroundings.parse_disruption_budget
            ),
            _by_key(resources.VOLUME_CLAIMS, view.put_volume_claim, volumes.parse_volume_claim),
            _by_name(resources.VOLUMES, view.put_volume, volumes.parse_volume),
            _by_name(resources.STORAGE_CLASSES, view.put_storage_class, volumes.parse_storage_class),
            _by_name(resources.CSI_DRIVERS, view.put_csi_driver, volumes.parse_csi_driver),
            _by_name(resources.CSI_NODES, view.put_csi_node, volumes.parse_csi_node),
            _by_name(resources.DEVICE_CLASSES, view.put_device_class, devices.parse_device_class),
            _by_name(resources.RESOURCE_SLICES, view.put_resource_slice, devices.parse_resource_slice),
            _by_key(resources.DEVICE_CLAIMS, view.put_device_claim, devices.parse_device_claim),
            _by_key(
                resources.DEVICE_CLAIM_TEMPLATES,
                view.put_device_claim_template,
                devices.parse_device_claim_template,
            ),
            Feed(resources.NODES, self._put_node),
            *(
                Feed(kind.resource, partial(self.put_job, kind), keys.STATE)
                for kind in KINDS.values()
                if kind.resource is not resources.PODS
            ),
            *(
                Feed(resource, partial(self._put_part, resource), f"{keys.MEMBER_OF},!{keys.STATE}")
                for resource in (resources.BATCH_JOBS, resources.JOBSETS)
            ),
            Feed(resources.PODS, self.put_pod),
        ]
        self._names_workloads = workloads
        if ledger and workloads:
            owners = (kind for kind in KINDS.values() if kind.resource is not resources.PODS)
            self.feeds += (Feed(kind.resource, partial(ledger.workloads.put_owner, kind)) for kind in owners)

    def _put_node(self, key: Key, item: Json | None) -> None:
        self.view.put_node(name := key[1], parse_node(item) if item else None)
        old = self.node_marks.pop(name, {})
        if marks := marks_on(item) if item else {}:
            self.node_marks[name] = marks
        if marks != old:
            self.view.touch()

    def put_job(self, kind: JobKind, name: Key, item: Json | None) -> None:
        key = JobKey(*name, kind.name)
        known = self._assembly.job(key) if kind.has_parts else queries.job(self.view, key)
        if item and known and _is_older(item, known.uid, known.version):
            return
        job = _readable(key, kind.parse, item) if item and keys.STATE in labels_of(item) else None
        if kind.has_parts:
            self._assembly.put_job(key, job)
            self.view.touch()
        else:
            self._put_whole(job.key if job else key, job)

    def _put_whole(self, key: JobKey, job: Job | None) -> None:
        self.view.put_job(key, job)
        if self._ledger:
            self._ledger.put_job(key, job, time.time())

    def _put_part(self, resource: Resource, key: Key, item: Json | None) -> None:
        kind = kind_marked_on(item) if item else None
        part = _readable(key, partial(kind.part_of, resource), item) if item and kind else None
        if self._assembly.put_part(resource, key, part):
            self.view.touch()

    def put_pod(self, key: Key, item: Json | None) -> None:
        if item and key[0] == keys.NAMESPACE and keys.NODE_REQUEST in labels_of(item):
            return  # A placeholder makes way for any other pod.
        known = queries.managed_pod(self.view, key)
        if item and known and _is_older(item, known.uid, known.version):
            return
        if item is None and known and known.deleted_at and known.bound and known.own_grace is not None:
            metrics.DRAIN_SECONDS.observe(max(0, time.time() - known.deleted_at))
        kind = kind_marked_on(item) if item else None
        self.view.put_pod(key, pod := parse_pod(item, role_of(item)) if item else None)
        if self._ledger:
            tenure = tenure_of(item) if item and not self._ledger.has_begun else None
            if self._names_workloads and item and pod and not pod.job:
                created = parse_time(item["metadata"]["creationTimestamp"]) or 0.0
                pod = amended(pod, workload=workload_of(item), created=created)
            self._ledger.put_pod(key, pod, time.time(), tenure)
        was = KINDS[known.job.kind] if known and known.job else None
        if POD in (kind, was):
            self.put_job(POD, key, item if kind is POD else None)
        if POD_GROUP in (kind, was):
            self._put_part(resources.PODS, key, item)

    def assemble(self) -> None:
        """Brings the jobs that have parts up to date in the view. Call it before the view is used."""
        for key, job in self._assembly.take_changed():
            self._put_whole(key, job)

    def recall(self) -> None:
        """Takes over what the last leader left in the queues' status."""
        self.view.recall_recent_use(self.recent_use())
        self.recall_failing_nodes()

    def recent_use(self) -> dict[UseKey, RecentUse]:
        stored = (parse_recent_use(name, each.status) for (_, name), each in self.reported.items())
        return {key: use for uses in stored for key, use in uses.items()}

    def recall_failing_nodes(self) -> None:
        pools = (pool for each in self.reported.values() for pool in each.status.get("pools", ()))
        for node in (node for pool in pools for node in pool.get("failingNodes", ())):
            if (until := parse_time(node["until"]) or 0) > time.time():
                self.view.put_verdict(node["name"], Verdict(until, node["message"]))

    def _put_policy(
        self,
        resource: Resource,
        parse: Callable[[Json], _T],
        put: Callable[[str, _T | None], None],
        key: Key,
        item: Json | None,
    ) -> None:
        """A policy that cannot be read leaves the last good one in force."""
        name = key[1]
        if item is None:
            self.reported.pop((resource, name), None)
            put(name, None)
            return
        reported = Reported(item["metadata"].get("generation", 0), item.get("status") or {})
        try:
            put(name, parse(item))
        except InvalidField as error:
            reported = reported._replace(problem=str(error))
        before = self.reported.get((resource, name))
        if before is None or before.generation != reported.generation:
            self.view.touch()  # Its status is written after a pass.
        self.reported[resource, name] = reported
