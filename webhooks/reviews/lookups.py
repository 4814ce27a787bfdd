"""The reads that a review needs. A gang's pods arrive together, and share them."""

import asyncio
import re
from functools import partial

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, Unreachable
from admission.cluster.resources import Resource
from admission.model.keys import Json

_Key = tuple[Resource, str, str | None]
_Read = asyncio.Task[Json | None]
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_TIMEOUT_SECONDS = 4  # Two in a row must fit in the 10 s that the API server waits for a review.


class Lookups:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._newest: dict[_Key, _Read] = {}
        self._unsent: set[_Key] = set()

    async def get(self, res: Resource, name: str, namespace: str | None = None) -> Json | None:
        """The object as of this call or later, or None if there is none. It is shared: do not change it.

        A read already sent may predate the write that caused this review, so callers share the next one.
        """
        if not _NAME.fullmatch(name):  # The API server validates a review's object only afterwards.
            return None
        key = (res, name, namespace)
        if key not in self._unsent:
            self._unsent.add(key)
            self._newest[key] = asyncio.create_task(self._read(key, after=self._newest.get(key)))
            self._newest[key].add_done_callback(partial(self._forget, key))
        return await asyncio.shield(self._newest[key])

    async def _read(self, key: _Key, after: _Read | None) -> Json | None:
        if after:
            await asyncio.wait([after])
        self._unsent.remove(key)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._api.get(*key)
        except TimeoutError as error:
            raise Unreachable(f"the API server took too long to return {key[0].kind} {key[1]}") from error
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _forget(self, key: _Key, read: _Read) -> None:
        if not read.cancelled():
            read.exception()  # Or asyncio would log it, when every caller has given up.
        if self._newest.get(key) is read:
            del self._newest[key]
