"""The planner's view of the cluster, as far as the user's rights go.

It lacks what only the controller remembers: planned assignments, and reservations of nodes and of Kueue's
quota. So the reason that a job waits is always taken from its status annotation.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property, partial
from typing import NamedTuple

from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.preflight import preflight
from admission.cluster.resources import Resource
from admission.controller.observer import Feed, Observer, key_of
from admission.controller.reporting.positions import CONFIG_MAP, digest, lines_of, published_places
from admission.kinds.registry import KINDS, kind_marked_on
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json, Key
from admission.model.metadata import labels_of, value_at
from admission.model.quantities import clamped
from admission.model.recent_use import RecentUse, UseKey
from admission.model.times import parse_time
from admission.model.workloads import workload_of
from admission.planner import queries
from admission.planner.queries import JobReport, PoolReport
from admission.planner.view import View
from tidegate.naming import job_key_of

JOBS = tuple(dict.fromkeys(kind.resource for kind in KINDS.values()))
FOR_ORDER = (*JOBS, resources.QUEUE_POLICIES, resources.PRIORITY_CLASSES)
FOR_CAPACITY = (
    *resources.OPERATORS_JOBS,
    resources.QUEUE_POLICIES,
    resources.CAPACITY_POOLS,
    resources.NODES,
    resources.PODS,
)
_WORKED_OUT = ("pools", "jobs", "lines", "recent_use", "places")


class UnmanagedPod(NamedTuple):
    """One that asks for accelerators."""

    workload: str
    created: float
    accelerators: int
    waits: bool


class Snapshot:
    def __init__(self, kinds: Collection[Resource] | None = None, selector: str | None = None) -> None:
        """With `kinds`, only those are read. The jobs that a label `selector` matches go into `selected`."""
        self.view = View()
        self.observer = Observer(self.view)
        self.now = time.time()
        self.scopes: dict[Resource, str | None] = {}  # where each kind can be listed; None is everywhere
        self.denied: dict[Resource, ApiError] = {}  # kinds of which nothing could be listed
        self.damaged: dict[JobKey, tuple[Json, str]] = {}  # jobs that cannot be read, and why
        self.policies: dict[tuple[Resource, str], Json] = {}  # as stored
        self.unmanaged: dict[Key, UnmanagedPod] = {}
        self.selected: dict[tuple[Resource, Key], JobKey] = {}
        self._published: dict[str, tuple[int, int]] = {}
        feeds = [each for each in self.observer.feeds if kinds is None or each.resource in kinds]
        if kinds is not None:  # Of the pods, only those that are jobs.
            feeds = [e._replace(labels=keys.STATE) if e.resource is resources.PODS else e for e in feeds]
        self.feeds = [each._replace(put=partial(self._put, each)) for each in feeds]
        if selector:
            self.feeds += (Feed(e, partial(self._select, e), f"{keys.STATE},{selector}") for e in JOBS)

    @property
    def confined(self) -> set[Resource]:
        """The kinds that can be listed, but only in one namespace."""
        return {kind for kind, scope in self.scopes.items() if scope}

    def sees_all(self, kinds: Collection[Resource]) -> bool:
        return not any(kind in self.denied or self.scopes.get(kind) for kind in kinds)

    @property
    def sees_priorities(self) -> bool:
        return self.sees_all((resources.QUEUE_POLICIES, resources.PRIORITY_CLASSES))

    def sees_capacity_for(self, report: JobReport) -> bool:
        claims = [each.template.info.claims for each in report.job.pod_sets]
        volumes = any(each.volumes or each.ephemeral for each in claims)
        devices = any(each.devices or each.device_templates for each in claims)
        return self.sees_all(
            (*FOR_CAPACITY, *resources.FOR_VOLUMES * volumes, *resources.FOR_DEVICES * devices)
        )

    def status_of(self, kind: Resource, name: str) -> Json:
        reported = self.observer.reported.get((kind, name))
        return reported.status if reported else {}

    @cached_property
    def pools(self) -> dict[str, PoolReport]:
        return queries.pools(self.view)

    @cached_property
    def jobs(self) -> list[JobReport]:
        """In the order of their ranks."""
        return sorted(
            (each for each in queries.reports(self.view) if not each.gone), key=lambda each: each.rank
        )

    @cached_property
    def lines(self) -> dict[str, list[JobReport]]:
        return lines_of(self.jobs, self.observer, self.now)

    @cached_property
    def recent_use(self) -> dict[UseKey, RecentUse]:
        return self.observer.recent_use()

    @cached_property
    def places(self) -> dict[JobKey, tuple[int, int]]:
        """Each waiting job's position and the length of its line: as seen, or else as the controller says."""
        if self.sees_all(FOR_ORDER):
            lines = self.lines.values()
            return {e.key: (position, len(line)) for line in lines for position, e in enumerate(line, 1)}
        said = ((each.key, self._published.get(digest(each.job.uid))) for each in self.jobs if each.waiting)
        return {key: place for key, place in said if place}

    def position(self, key: JobKey) -> int | None:
        return self.places[key][0] if key in self.places else None

    async def load(self, api: Api, namespace: str | None) -> None:
        """What cannot be listed in every namespace is listed in `namespace`."""

        async def read(feed: Feed, scope: str | None) -> None:
            async for page in api.pages(feed.resource, scope, feed.labels):
                for item in page["items"]:
                    feed.put(key_of(item), item)

        await preflight(api)
        await asyncio.gather(*(self._as_far_as_allowed(api, each, namespace, read) for each in self.feeds))
        await self.read_positions(api)
        self.refresh()

    async def survey(self, api: Api, namespace: str | None) -> None:
        """Finds out what `load` could list, and reads nothing."""

        async def peek(feed: Feed, scope: str | None) -> None:
            await anext(api.pages(feed.resource, scope, size=1))

        feeds = {each.resource: each for each in self.feeds}.values()
        await asyncio.gather(*(self._as_far_as_allowed(api, each, namespace, peek) for each in feeds))

    async def read_positions(self, api: Api) -> None:
        try:
            if not self.sees_all(FOR_ORDER):
                stored = await api.get(resources.CONFIG_MAPS, CONFIG_MAP, keys.NAMESPACE)
                self._published = published_places(stored)
        except ApiError as error:
            if error.status not in (403, 404):
                raise

    def refresh(self) -> None:
        """Takes in what the feeds have been given."""
        for name in _WORKED_OUT:
            vars(self).pop(name, None)
        self.observer.assemble()
        self.observer.recall_failing_nodes()
        self.now = time.time()
        self.view.sync(self.now)

    async def _as_far_as_allowed(
        self, api: Api, feed: Feed, namespace: str | None, read: Callable[[Feed, str | None], Awaitable[None]]
    ) -> None:
        kind, refusal = feed.resource, None
        for scope in (None, namespace) if namespace and kind.namespaced else (None,):
            try:
                await read(feed, scope)
            except ApiError as error:
                # Rights are checked first, so a kind that is not served is refused to most users.
                if feed.optional and error.status in (403, 404) and not await api.discover(kind):
                    if kind in resources.FOR_DEVICES:
                        self.view.put_devices_served(False)
                    return
                if error.status != 403:
                    raise
                refusal = error
            else:
                self.scopes[kind] = scope
                return
        if refusal:
            self.denied[kind] = refusal

    def _select(self, resource: Resource, name: Key, item: Json | None) -> None:
        if item is None:
            self.selected.pop((resource, name), None)
        else:
            self.selected[resource, name] = job_key_of(resource, item)

    def _put(self, feed: Feed, name: Key, item: Json | None) -> None:
        feed.put(name, item)
        if feed.resource in (resources.QUEUE_POLICIES, resources.CAPACITY_POOLS):
            self.policies.pop((feed.resource, name[1]), None)
            self.policies.update({(feed.resource, name[1]): item} if item else {})
        if feed.resource is resources.PODS:
            self.unmanaged.pop(name, None)
            if item and (pod := _as_unmanaged(item)):
                self.unmanaged[name] = pod
        for kind in KINDS.values() if self.damaged else ():
            if kind.resource is feed.resource:
                self.damaged.pop(JobKey(*name, kind.name), None)
        if item and feed.resource in JOBS and keys.STATE in labels_of(item):
            key = JobKey(*name, job_key_of(feed.resource, item).kind)
            try:
                if (job := queries.job(self.view, key)) is None or job.deleted:
                    KINDS[key.kind].parse(item)
            except InvalidField as error:
                self.damaged[key] = item, str(error)


def _as_unmanaged(pod: Json) -> UnmanagedPod | None:
    spec, metadata = pod["spec"], pod["metadata"]
    if kind_marked_on(pod) or value_at(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    limits = (value_at(each, "resources", "limits") or {} for each in spec["containers"])
    accelerators = sum(clamped(amount) for each in limits for name, amount in each.items() if "/" in name)
    if keys.NODE_REQUEST in labels_of(pod) or not (accelerators or spec.get("resourceClaims")):
        return None
    created = parse_time(metadata["creationTimestamp"]) or 0.0
    return UnmanagedPod(
        workload_of(pod) or f"pod/{metadata['name']}", created, accelerators, "nodeName" not in spec
    )
