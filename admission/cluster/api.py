"""The Kubernetes API as plain JSON, with time-outs and bounded retries.

The `kubernetes` library supplies the configuration only. Its generated clients spend several times the
CPU on each request, have no default time-out, and do not retry a throttled patch.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Literal
from urllib.parse import urlencode

import orjson
import tenacity
from aiohttp import ClientTimeout

from admission.cluster.credentials import Credentials, load_credentials
from admission.cluster.errors import ApiError, Unreachable
from admission.cluster.long_lists import ListDecoder
from admission.cluster.resources import LEASES, PODS, Resource
from admission.cluster.wire import NotSent, Wire
from admission.model.keys import Json

PAGE_SIZE = 500

_TIMEOUT = ClientTimeout(total=15, sock_connect=3)
_LIST_TIMEOUT = ClientTimeout(total=60, sock_connect=3, sock_read=15)
_STREAM_TIMEOUT = ClientTimeout(sock_connect=3, sock_read=60)
_CHUNK = 2**17
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_BACKOFF = tenacity.wait_exponential(multiplier=0.1) + tenacity.wait_random(0, 0.05)
_GIVE_UP = tenacity.stop_after_attempt(5) | tenacity.stop_before_delay(20)


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self.namespace = credentials.namespace
        self.guard: Callable[[], None] | None = None
        """Called just before each attempt at a write is sent, unless it is to a Lease. May raise."""
        self._wire = Wire(credentials, lambda: self.guard() if self.guard else None)

    @property
    def credentials(self) -> Credentials:
        return self._wire.credentials

    def hear_warnings(self, hear: Callable[[str], None] | None) -> None:
        self._wire.on_warning = hear

    async def close(self) -> None:
        await self._wire.close()

    async def get(self, res: Resource, name: str, namespace: str | None = None) -> Json:
        return await self._call("get", res, res.path(namespace, name))

    async def discover(self, res: Resource) -> bool:
        """Whether the cluster serves this kind. Every account may ask."""
        try:
            served = await self._call("get", res, res.root)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return any(entry["name"] == res.plural for entry in served.get("resources", ()))

    async def pages(
        self,
        res: Resource,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        size: int | None = None,
    ) -> AsyncIterator[Json]:
        """One consistent list, a page at a time."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": size or PAGE_SIZE}
        while True:
            page = await self._call("list", res, _target(res.path(namespace), query))
            query["continue"] = page["metadata"].get("continue")
            yield page
            if not query["continue"]:
                return

    async def cached_pages(
        self, res: Resource, labels: str | None = None, fields: str | None = None
    ) -> AsyncIterator[Json]:
        """A list from the server's cache, which may be behind. Only the last page has its resourceVersion.

        A consistent list can come from etcd, and custom resources then cost the server ten times as much.
        """
        query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": "0"}
        decoder = ListDecoder()
        async with self._wire.open("list", _target(res.path(), query), _STREAM_TIMEOUT) as response:
            try:
                async for chunk in response.content.iter_chunked(_CHUNK):
                    yield {"metadata": {"resourceVersion": ""}, "items": decoder.feed(chunk)}
                yield decoder.envelope()
            except ValueError as error:
                raise self._not_json() from error

    async def events(
        self,
        res: Resource,
        since: str,
        seconds: int,
        labels: str | None = None,
        fields: str | None = None,
        namespace: str | None = None,
    ) -> AsyncGenerator[Json, None]:
        """One watch request, which the server ends after `seconds`. It is not retried."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        timeout = ClientTimeout(sock_connect=3, sock_read=seconds + 3)
        async with self._wire.open("watch", _target(res.path(namespace), query), timeout) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    event = self._decode(line)
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise ApiError.from_response(status.get("code", 500), orjson.dumps(status))
                    yield event

    async def log(self, namespace: str, pod: str, options: Json) -> AsyncIterator[bytes]:
        """One request, which is not retried."""
        target = _target(f"{PODS.path(namespace, pod)}/log", options)
        async with self._wire.open("get", target, ClientTimeout(sock_connect=3)) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    async def create(
        self, res: Resource, body: Json, namespace: str | None = None, *, dry_run: bool = False
    ) -> Json:
        path = res.path(namespace or body.get("metadata", {}).get("namespace"))
        return await self._call("create", res, path + ("?dryRun=All" if dry_run else ""), _typed(res, body))

    async def replace(self, res: Resource, body: Json) -> Json:
        path = res.path(body["metadata"].get("namespace"), body["metadata"]["name"])
        return await self._call("update", res, path, _typed(res, body))

    async def patch(
        self,
        res: Resource,
        name: str,
        body: Json | Sequence[Json],
        namespace: str | None = None,
        *,
        kind: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Json:
        target = res.path(namespace, name)
        if subresource:
            target += f"/{subresource}"
        if dry_run:
            target += "?dryRun=All"
        return await self._call("patch", res, target, body, _PATCH_TYPES[kind])

    async def delete(
        self,
        res: Resource,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        grace: int | None = None,
    ) -> Json:
        options = {
            "preconditions": {"uid": uid},
            "gracePeriodSeconds": grace,
            "propagationPolicy": "Background",
        }
        return await self._call("delete", res, res.path(namespace, name), options)

    async def delete_all(self, res: Resource, labels: str) -> None:
        await self._call("delete", res, _target(res.path(), {"labelSelector": labels}), {})

    async def _call(
        self,
        verb: str,
        res: Resource,
        target: str,
        body: Json | Sequence[Json] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        data = None if body is None else orjson.dumps(body)
        timeout = _LIST_TIMEOUT if verb == "list" else _TIMEOUT
        guarded = data is not None and res != LEASES
        doubt: BaseException | None = None

        async def send() -> Json:
            async with self._wire.open(verb, target, timeout, data, content_type, guarded) as response:
                return self._decode(await response.read())

        async def attempt() -> Json:
            nonlocal doubt
            credentials = self.credentials
            try:
                try:
                    return await send()
                except ApiError as error:
                    if error.status != 401 or not await self._wire.has_newer_credentials(credentials):
                        raise
                    return await send()
            except (ApiError, Unreachable) as error:
                if data is not None and _may_have_happened(error):
                    doubt = error
                raise

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_passing), wait=_pause, stop=_GIVE_UP, reraise=True
        )
        try:
            return await retrying(attempt)
        except ApiError as error:
            if doubt is None:
                raise
            # A conflict on a retry may be with our own first attempt, so it is no definite "no".
            raise Unreachable(f"the {verb} of {target} may or may not have happened: {doubt}") from error

    def _decode(self, text: bytes) -> Json:
        try:
            decoded: Json = orjson.loads(text)
        except ValueError as error:
            raise self._not_json() from error
        return decoded

    def _not_json(self) -> Unreachable:
        server = self.credentials.server
        return Unreachable(f"{server} did not answer in JSON; check that it is an API server")

    # Last in the class, because it hides the built-in of the same name.
    async def list(
        self,
        res: Resource,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
    ) -> list[Json]:
        return [item async for page in self.pages(res, namespace, labels, fields) for item in page["items"]]


@asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator[Api]:
    api = Api(await asyncio.to_thread(load_credentials, context))
    try:
        yield api
    finally:
        await api.close()


def _target(path: str, query: Json) -> str:
    return f"{path}?{urlencode({key: value for key, value in query.items() if value})}"


def _typed(res: Resource, body: Json) -> Json:
    return {"apiVersion": res.api_version, "kind": res.kind, **body}


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.status == 429 or error.status >= 500
    return isinstance(error, Unreachable)


def _may_have_happened(error: ApiError | Unreachable) -> bool:
    if isinstance(error, ApiError):
        # Storage can time out after committing. Webhooks are called before anything is stored.
        return error.status >= 500 and "webhook" not in error.message
    return not isinstance(error, NotSent)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), error.retry_after if isinstance(error, ApiError) else 0)
