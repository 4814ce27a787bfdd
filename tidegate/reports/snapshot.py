"""The planner's view of the cluster, listed once, as far as the user's rights go.

It lacks what only the controller remembers: planned seats, held nodes and Kueue's allowances. So the reason
that a job waits is always taken from its status annotation.
"""

import asyncio
import time
from collections.abc import Collection
from functools import cached_property

from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.preflight import preflight
from admission.cluster.resources import Resource
from admission.controller.observer import Feed, Observer, key_of
from admission.model.errors import InvalidField
from admission.model.jobs import parse_job
from admission.model.keys import Json, Key
from admission.model.reasons import Reason, State
from admission.planner.state.gang import Gang
from admission.planner.view import View

FOR_ORDER = (resources.MPIJOBS, resources.QUEUE_POLICIES, resources.PRIORITY_CLASSES)
FOR_CAPACITY = (
    resources.MPIJOBS,
    resources.QUEUE_POLICIES,
    resources.CAPACITY_POOLS,
    resources.NODES,
    resources.PODS,
)
# However long such a job waits, it does not start, so it is ahead of nobody.
_OUT_OF_LINE = (Reason.INVALID, Reason.QUEUE_NOT_FOUND, Reason.NAMESPACE_NOT_ALLOWED, Reason.NEVER_FITS)


class Snapshot:
    def __init__(self) -> None:
        self.view = View()
        self.observer = Observer(self.view)
        self.now = time.time()
        self.denied: dict[Resource, ApiError] = {}  # kinds of which nothing could be listed
        self.partial: list[Resource] = []  # those that could be, but only in one namespace
        self.damaged: dict[Key, tuple[Json, str]] = {}  # jobs that cannot be read, and why

    def sees_all(self, kinds: Collection[Resource]) -> bool:
        return not any(kind in self.denied or kind in self.partial for kind in kinds)

    @property
    def sees_priorities(self) -> bool:
        return self.sees_all((resources.QUEUE_POLICIES, resources.PRIORITY_CLASSES))

    def status_of(self, kind: Resource, name: str) -> Json:
        reported = self.observer.reported.get((kind, name))
        return reported.status if reported else {}

    @cached_property
    def lines(self) -> dict[str, list[Gang]]:
        """Each queue's waiting jobs, in the order in which they are considered. Kueue keeps its own."""
        lines: dict[str, list[Gang]] = {}
        for gang in sorted(self.view.gangs.values(), key=lambda gang: gang.rank):
            waits = gang.state is State.QUEUED and not gang.gone and gang.status.reason not in _OUT_OF_LINE
            if waits and not self.view.policy(gang).local_queue:
                lines.setdefault(gang.job.queue, []).append(gang)
        return lines

    @cached_property
    def positions(self) -> dict[Key, int]:
        """Empty for a user who cannot see everybody's jobs and what they are worth."""
        lines = self.lines.values() if self.sees_all(FOR_ORDER) else ()
        return {gang.key: position for line in lines for position, gang in enumerate(line, 1)}

    async def load(self, api: Api, namespace: str | None, kinds: Collection[Resource] | None = None) -> None:
        """What cannot be listed in every namespace is listed in `namespace`."""
        await preflight(api)
        feeds = [feed for feed in self.observer.feeds if kinds is None or feed.resource in kinds]
        await asyncio.gather(*(self._load(api, feed, namespace) for feed in feeds))
        self.observer.recall_failing_nodes()
        self.now = time.time()
        self.view.catch_up(self.now)

    async def _load(self, api: Api, feed: Feed, namespace: str | None) -> None:
        kind = feed.resource
        for scope in (None, namespace) if namespace and kind.namespaced else (None,):
            try:
                async for page in api.pages(kind, scope, feed.labels):
                    for item in page["items"]:
                        self._put(feed, item)
            except ApiError as error:
                if error.status != 403:
                    raise
                self.denied[kind] = error
            else:
                if self.denied.pop(kind, None):
                    self.partial.append(kind)
                return

    def _put(self, feed: Feed, item: Json) -> None:
        key = key_of(item)
        feed.put(key, item)
        gang = self.view.gangs.get(key)
        if feed.resource is resources.MPIJOBS and (gang is None or gang.gone):
            try:
                parse_job(item)
            except InvalidField as error:
                self.damaged[key] = item, str(error)
