"""A snapshot that follows the cluster, for `jobs -w` and the page."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.preflight import preflight
from admission.cluster.watch import ROUND_SECONDS, Watch
from tidegate.reports.snapshot import Snapshot

TICK = 0.25
POSITIONS_EVERY = 2.0
SURVEY_EVERY, SURVEY_IN_TROUBLE = 30.0, 2.0  # for rights that were given or taken, and for new kinds


class _WatchOrPoll(Watch):
    """Some users may list a kind, but not watch it."""

    async def _follow(self, seconds: int) -> bool:
        try:
            return await super()._follow(seconds)
        except ApiError as error:
            if error.status != 403:
                raise
        await asyncio.sleep(ROUND_SECONDS / 2)
        await self._list()
        return True


class Live:
    def __init__(self, api: Api, namespace: str | None, make: Callable[[], Snapshot] = Snapshot) -> None:
        self._api, self._namespace, self._make = api, namespace, make
        self._watches: list[Watch] = []
        self._changed = False
        self._snapshot: Snapshot | None = None
        self.error: ClusterError | None = None  # why it is not current, once that is known

    @property
    def synced(self) -> bool:
        return self._snapshot is not None

    @property
    def stale_for(self) -> float | None:
        return None if all(each.fresh for each in self._watches) else max(each.age for each in self._watches)

    def current(self) -> Snapshot | None:
        """None until all has been listed. Use it before the next `await`."""
        if self._snapshot and (self._changed or time.time() > self._snapshot.now + 1):
            self._changed = False
            self._snapshot.refresh()
        return self._snapshot

    async def run(self) -> None:
        while True:
            try:
                await preflight(self._api)
                await (snapshot := self._make()).survey(self._api, self._namespace)
            except ClusterError as error:
                self.error = error
                await asyncio.sleep(SURVEY_IN_TROUBLE)
                continue
            self.error = None
            self._watches = [
                feed.watch(self._api, self._note_event, snapshot.scopes[feed.resource], _WatchOrPoll)
                for feed in snapshot.feeds
                if feed.resource in snapshot.scopes
            ]
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(each.run()) for each in self._watches]
                tasks.append(group.create_task(self._keep_up(snapshot)))
                await self._until_rights_change(snapshot)
                for task in tasks:
                    task.cancel()
            self._snapshot, self._watches = None, []

    def _note_event(self) -> None:
        self._changed = True

    async def _keep_up(self, snapshot: Snapshot) -> None:
        """So that a report has little to take in first."""
        while not all(each.synced for each in self._watches):
            await asyncio.sleep(TICK / 5)
        while True:
            snapshot.observer.assemble()
            while not snapshot.view.sync(time.time(), bounded=True):
                await asyncio.sleep(0)
            with suppress(ClusterError):  # The watches tell of that.
                await snapshot.read_positions(self._api)
            self._snapshot, self._changed = snapshot, True
            await asyncio.sleep(POSITIONS_EVERY)

    async def _until_rights_change(self, snapshot: Snapshot) -> None:
        while True:
            began = time.monotonic()
            while time.monotonic() < began + (SURVEY_IN_TROUBLE if self.stale_for else SURVEY_EVERY):
                await asyncio.sleep(TICK)
            try:
                await (again := self._make()).survey(self._api, self._namespace)
            except ClusterError as error:
                self.error = error
                continue
            self.error = None
            if (again.scopes, again.denied.keys()) != (snapshot.scopes, snapshot.denied.keys()):
                return
