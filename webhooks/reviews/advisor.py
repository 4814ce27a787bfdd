"""Warns of a job's mistakes, at no cost to a job that has none.

A job is judged first against watched copies of the objects. Those can lag, so a mistake is reported only
if it is still there when the objects have been read again. What cannot be read in time is passed over.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

from admission.cluster import resources
from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import Resource
from admission.cluster.watch import Watch
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import labels_of
from admission.model.policies import parse_capacity_pool, parse_queue_policy
from admission.model.surroundings import parse_priority_class, parse_runtime_class
from webhooks.reviews.lookups import Lookups
from webhooks.reviews.mistakes import Facts, Wishes, find_mistakes, parse_wishes

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 0.5


class _Kind(Generic[T]):
    """The objects of one cluster-scoped kind, by name."""

    def __init__(self, api: Api, res: Resource, parse: Callable[[Json], T]) -> None:
        self.watched: dict[str, T] = {}
        self.watch = Watch(api, res, self._put, self._delete)
        self._api, self._res, self._parse = api, res, parse
        self._lookups = Lookups(api)

    def _put(self, item: Json) -> None:
        self._delete("", name := item["metadata"]["name"])
        with suppress(InvalidField):
            self.watched[name] = self._parse(item)

    def _delete(self, _namespace: str, name: str) -> None:
        self.watched.pop(name, None)

    def recall(self, names: Iterable[str]) -> dict[str, T | None]:
        return {name: self.watched.get(name) for name in names}

    async def read(self, names: Iterable[str]) -> dict[str, T | None]:
        """Leaves out those that cannot be read."""
        found: dict[str, T | None] = {}

        async def read_one(name: str) -> None:
            item = await self._lookups.get(self._res, name)
            found[name] = self._parse(item) if item else None

        await asyncio.gather(*(_if_possible(read_one(name)) for name in names))
        return found

    async def read_all(self) -> list[T]:
        return [self._parse(item) for item in await self._api.list(self._res)]


async def _if_possible(read: Awaitable[T]) -> T | None:
    with suppress(ClusterError, InvalidField, TimeoutError):
        return await asyncio.wait_for(read, PATIENCE_SECONDS)
    return None


class Advisor:
    def __init__(self, api: Api) -> None:
        self._queues = _Kind(api, resources.QUEUE_POLICIES, parse_queue_policy)
        self._namespaces = _Kind(api, resources.NAMESPACES, labels_of)
        self._priorities = _Kind(api, resources.PRIORITY_CLASSES, parse_priority_class)
        self._runtimes = _Kind(api, resources.RUNTIME_CLASSES, parse_runtime_class)
        self._pools = _Kind(api, resources.CAPACITY_POOLS, parse_capacity_pool)

    async def run(self) -> None:
        kinds = (self._queues, self._namespaces, self._priorities, self._runtimes, self._pools)
        async with asyncio.TaskGroup() as tasks:
            for kind in kinds:
                tasks.create_task(kind.watch.run())

    async def warnings(self, job: Json, old: Json | None) -> list[str]:
        """The mistakes that this write brings in. Never raises."""
        if keys.STATE not in labels_of(job):
            return []
        try:
            wishes, earlier = parse_wishes(job), parse_wishes(old) if old else None
            if wishes == earlier or not find_mistakes(wishes, self._recall(wishes)):
                return []
            facts = await self._read(wishes)
            known = find_mistakes(earlier, facts) if earlier else []
            return [mistake for mistake in find_mistakes(wishes, facts) if mistake not in known]
        except Exception:
            log.exception("cannot look for mistakes")
            return []

    def _recall(self, wishes: Wishes) -> Facts:
        return Facts(
            self._queues.recall([wishes.queue]),
            self._namespaces.recall([wishes.namespace]),
            self._priorities.recall(wishes.priority_classes),
            self._runtimes.recall(wishes.runtime_classes),
            list(self._pools.watched.values()),
        )

    async def _read(self, wishes: Wishes) -> Facts:
        found = await asyncio.gather(
            self._queues.read([wishes.queue]),
            self._namespaces.read([wishes.namespace]),
            self._priorities.read(wishes.priority_classes),
            self._runtimes.read(wishes.runtime_classes),
            _if_possible(self._pools.read_all()) if wishes.topology else asyncio.sleep(0),
        )
        return Facts(*found)
