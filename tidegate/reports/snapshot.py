"""The planner's view of the cluster, listed once, as far as the user's rights go.

It lacks what only the controller remembers: planned assignments, and reservations of nodes and of Kueue's
quota. So the reason that a job waits is always taken from its status annotation.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property

from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.preflight import preflight
from admission.cluster.resources import Resource
from admission.controller.observer import Feed, Observer, key_of
from admission.kinds.registry import KINDS, kind_of
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json
from admission.model.metadata import labels_of
from admission.model.reasons import Reason
from admission.model.recent_use import RecentUse, UseKey
from admission.planner import queries
from admission.planner.queries import JobReport, PoolReport
from admission.planner.view import View

JOBS = tuple(dict.fromkeys(kind.resource for kind in KINDS.values()))
FOR_ORDER = (*JOBS, resources.QUEUE_POLICIES, resources.PRIORITY_CLASSES)
FOR_CAPACITY = (
    *resources.OPERATORS_JOBS,
    resources.QUEUE_POLICIES,
    resources.CAPACITY_POOLS,
    resources.NODES,
    resources.PODS,
)
# However long such a job waits, it does not start, so it is ahead of nobody.
_OUT_OF_LINE = (
    Reason.INVALID,
    Reason.INCOMPLETE,
    Reason.QUEUE_NOT_FOUND,
    Reason.NAMESPACE_NOT_ALLOWED,
    Reason.QUEUE_HAS_CHILDREN,
    Reason.NEVER_FITS,
)


class Snapshot:
    def __init__(self) -> None:
        self.view = View()
        self.observer = Observer(self.view)
        self.now = time.time()
        self.listed: set[Resource] = set()
        self.denied: dict[Resource, ApiError] = {}  # kinds of which nothing could be listed
        self.partial: set[Resource] = set()  # those that could be, but only in one namespace
        self.damaged: dict[JobKey, tuple[Json, str]] = {}  # jobs that cannot be read, and why

    def sees_all(self, kinds: Collection[Resource]) -> bool:
        return not any(kind in self.denied or kind in self.partial for kind in kinds)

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
        """Each queue's waiting jobs, in the order in which they are considered. Kueue keeps its own."""
        lines: dict[str, list[JobReport]] = {}
        for each in self.jobs:
            if each.waiting and each.status.reason not in _OUT_OF_LINE and not each.policy.local_queue:
                lines.setdefault(each.job.queue, []).append(each)
        return {
            queue: self._by_fair_share(line) if line[0].policy.half_life else line
            for queue, line in lines.items()
        }

    @cached_property
    def recent_use(self) -> dict[UseKey, RecentUse]:
        return self.observer.recent_use()

    def _by_fair_share(self, line: list[JobReport]) -> list[JobReport]:
        """Each job that starts adds to its user's load, so users take turns."""
        policy, loads, places = line[0].policy, defaultdict[str, float](float), {}
        for (queue, _, user), use in self.recent_use.items():
            if queue == policy.name and user is not None and policy.half_life:
                loads[user] += use.load_at(self.now, policy.half_life)
        counted = {
            each["resource"]
            for each in self.status_of(resources.QUEUE_POLICIES, policy.name).get("pools", ())
        }
        for report in line:
            places[report.key] = report.rank[0], loads[report.job.user]
            loads[report.job.user] += max(map(report.resolved.demand.charge, counted), default=0)
        return sorted(line, key=lambda report: places[report.key])

    @cached_property
    def positions(self) -> dict[JobKey, int]:
        """Only in queues of which the user can see every waiting job, and what those are worth."""
        waiting = Counter(each.job.queue for each in self.jobs if each.waiting)

        def is_whole(queue: str) -> bool:
            counted = self.status_of(resources.QUEUE_POLICIES, queue).get("waiting") == waiting[queue]
            return self.sees_all(JOBS) or (counted and self.sees_all(resources.OPERATORS_JOBS))

        lines = (line for queue, line in self.lines.items() if self.sees_priorities and is_whole(queue))
        return {report.key: position for line in lines for position, report in enumerate(line, 1)}

    async def load(self, api: Api, namespace: str | None, kinds: Collection[Resource] | None = None) -> None:
        """What cannot be listed in every namespace is listed in `namespace`."""
        await preflight(api)
        feeds = [feed for feed in self.observer.feeds if kinds is None or feed.resource in kinds]
        if kinds is not None:  # Of the pods, only those that are jobs.
            feeds = [
                each._replace(labels=keys.STATE) if each.resource is resources.PODS else each
                for each in feeds
            ]
        await asyncio.gather(*(self._load(api, feed, namespace) for feed in feeds))
        self.observer.assemble()
        self.observer.recall_failing_nodes()
        self.now = time.time()
        self.view.sync(self.now)

    async def _load(self, api: Api, feed: Feed, namespace: str | None) -> None:
        kind, refusal = feed.resource, None
        for scope in (None, namespace) if namespace and kind.namespaced else (None,):
            try:
                async for page in api.pages(kind, scope, feed.labels):
                    for item in page["items"]:
                        self._put(feed, item)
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
                self.listed.add(kind)
                if refusal:
                    self.partial.add(kind)
                return
        if refusal:
            self.denied[kind] = refusal

    def _put(self, feed: Feed, item: Json) -> None:
        feed.put(key_of(item), item)
        if feed.resource in JOBS and keys.STATE in labels_of(item):
            kind = kind_of({"apiVersion": feed.resource.api_version, "kind": feed.resource.kind} | item)
            key = JobKey(*key_of(item), kind.name)
            report = queries.report(self.view, key)
            try:
                if report is None or report.gone:
                    kind.parse(item)
            except InvalidField as error:
                self.damaged[key] = item, str(error)
