"""List and watch one kind, and know whether what was delivered is current.

A silent connection looks the same as a quiet cluster. So each watch request asks the server to end it
after a few seconds, and a request that ends on time proves that everything until then has arrived.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from admission.cluster.api import PAGE_SIZE, Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import Resource
from admission.model.keys import Json

log = logging.getLogger(__name__)

ROUND_SECONDS = 4
STALE_SECONDS = 7
TURN_SECONDS = 0.01


class Watch:
    def __init__(
        self,
        api: Api,
        res: Resource,
        on_put: Callable[[Json], None],
        on_delete: Callable[[str, str], None],
        *,
        labels: str | None = None,
        fields: str | None = None,
        namespace: str | None = None,
        optional: bool = False,
        begins_from_cache: bool = False,
    ) -> None:
        """With `begins_from_cache`, the first list may be behind. Call `catch_up` before acting on it."""
        self.resource = res
        self.synced = False
        """The first list has been delivered whole."""
        self.available = False
        """The cluster serves this kind. An optional kind that it does not serve counts as empty."""
        self._api = api
        self._on_put = on_put
        self._on_delete = on_delete
        self._labels = labels
        self._fields = fields
        self._namespace = namespace
        self._optional = optional
        self._begins_from_cache = begins_from_cache and not namespace
        self._known: dict[str, tuple[str, str]] = {}  # namespace/name -> uid, resourceVersion
        self._position: str | None = None  # Where the next watch starts; None calls for a list.
        self._current_at = time.monotonic()
        self._turn_ends = 0.0
        self._failures = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._idle: asyncio.Timeout | None = None

    @property
    def age(self) -> float:
        """Seconds since the last moment up to which every change is known to have been delivered."""
        return time.monotonic() - self._current_at

    @property
    def fresh(self) -> bool:
        return self.synced and not self._failures and self.age < STALE_SECONDS

    async def catch_up(self) -> None:
        """Returns once everything written before the call has been delivered. `run` must be running."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if self._idle and not self._idle.expired():
            self._idle.reschedule(0)
        await waiter

    async def run(self) -> None:
        while True:
            try:
                await self._step()
            except ClusterError as error:
                await self._recover(error)

    async def _step(self) -> None:
        waiters = self._waiters[:]  # Those who come later need a step that starts later.
        if self._position is None or (waiters and len(self._known) < PAGE_SIZE):
            await self._list()
        elif waiters:
            # Too many to list again. A consistent read, even of nothing, makes the server bring its
            # cache up to date, and the shortest possible watch then drains that cache.
            await self._api.list(self.resource, "default", fields="metadata.name=tidegate-barrier")
            if not await self._follow(1):
                return
        else:
            await self._follow_until_asked()
        for waiter in waiters:
            self._waiters.remove(waiter)
            if not waiter.done():
                waiter.set_result(None)

    async def _follow_until_asked(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._idle:
                    if self.available:
                        # Be quick about the next proof when the last one is old.
                        await self._follow(ROUND_SECONDS if self.fresh and self.age < 1 else 1)
                    else:
                        self._position = None
                        await asyncio.sleep(ROUND_SECONDS)
        finally:
            self._idle = None

    async def _list(self) -> None:
        started = time.monotonic()
        self._position = None
        missing = set(self._known)
        position = ""
        if self._begins_from_cache and not self.synced and not self._waiters:
            pages = self._api.cached_pages(self.resource, self._labels, self._fields)
        else:
            pages = self._api.pages(self.resource, self._namespace, self._labels, self._fields)
        try:
            async for page in pages:
                position = page["metadata"]["resourceVersion"]
                for item in page.pop("items") or ():
                    missing.discard(self._put(item))
                    await self._share_the_loop()
            self.available = True
        except ApiError as error:
            if error.status != 404 or not self._optional:
                raise
            self.available = False
        for key in missing:
            self._delete(key)
        self._position = position
        self.synced = True
        self._prove(started)

    async def _follow(self, seconds: int) -> bool:
        """One watch request. False if the server ended it early, which proves nothing."""
        assert self._position
        due = time.monotonic() + seconds
        events = self._api.events(
            self.resource, self._position, seconds, self._labels, self._fields, self._namespace
        )
        async with aclosing(events):
            async for event in events:
                item = event["object"]
                if event["type"] == "DELETED":
                    self._delete(_key(item))
                elif event["type"] != "BOOKMARK":
                    self._put(item)
                self._position = item["metadata"]["resourceVersion"]
                await self._share_the_loop()
        if time.monotonic() < due - 0.05:
            await asyncio.sleep(0.1)
            return False
        self._prove(min(due, time.monotonic()))
        return True

    async def _share_the_loop(self) -> None:
        """Reading from a full buffer never waits, and so would let nothing else run."""
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + TURN_SECONDS

    def _prove(self, moment: float) -> None:
        if self._failures:
            log.info("watch recovered", extra={"fields": {"resource": self.resource.plural}})
        self._failures = 0
        self._current_at = moment

    async def _recover(self, error: ClusterError) -> None:
        self._failures += 1
        pause = min(0.1 * 2 ** min(self._failures, 5), 2) * random.uniform(0.5, 1)
        if isinstance(error, ApiError):
            pause = max(pause, error.retry_after)
            # The history is gone, the kind is gone, or a restored etcd is behind our position.
            if error.status in (404, 410) or "Too large resource version" in error.message:
                self._position = None
        if self._failures % 30 == 1:
            fields = {"resource": self.resource.plural, "error": str(error), "failures": self._failures}
            log.warning("watch interrupted", extra={"fields": fields})
        await asyncio.sleep(pause)

    def _put(self, item: Json) -> str:
        key = _key(item)
        version = (item["metadata"]["uid"], item["metadata"]["resourceVersion"])
        known = self._known.get(key)
        if known != version:
            if known and known[0] != version[0]:
                self._delete(key)
            self._known[key] = version
            self._deliver(key, self._on_put, item)
        return key

    def _delete(self, key: str) -> None:
        if self._known.pop(key, None):
            self._deliver(key, self._on_delete, *key.split("/", 1))

    def _deliver(self, key: str, callback: Callable[..., None], *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception:
            fields = {"resource": self.resource.plural, "object": key}
            log.exception("cannot take in an object", extra={"fields": fields})


def _key(item: Json) -> str:
    metadata = item["metadata"]
    return f"{metadata.get('namespace', '')}/{metadata['name']}"
