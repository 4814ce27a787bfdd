"""One attempt at one HTTP request: connections, credentials, the write guard and the counters."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from prometheus_client import Counter
from yarl import URL

from admission.cluster.credentials import Credentials, load_credentials
from admission.cluster.errors import ApiError, ClusterError, Unreachable

log = logging.getLogger(__name__)

REQUESTS = Counter("tidegate_api_requests_total", "Requests to the API server, retries included.", ["verb"])
ERRORS = Counter(
    "tidegate_api_errors_total", "Failed requests by HTTP status, or 0 for no answer.", ["verb", "code"]
)

_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}
_WRITE_CONNECTIONS = 32
_CREDENTIALS_SECONDS = 60


class NotSent(Unreachable):
    """No connection could be made, so the request certainly had no effect."""


class _GuardedConnector(aiohttp.TCPConnector):
    """Asks the guard once a connection is in hand, since the wait for one can outlast a Lease."""

    def __init__(self, guard: Callable[[], None]) -> None:
        super().__init__(limit=_WRITE_CONNECTIONS)
        self._guard = guard

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        try:
            self._guard()
        except BaseException:
            connection.release()
            raise
        return connection


class Wire:
    def __init__(self, credentials: Credentials, guard: Callable[[], None]) -> None:
        self.credentials = credentials
        self.on_warning: Callable[[str], None] | None = None
        self._loaded = time.monotonic()
        self._reloading: asyncio.Task[None] | None = None
        # Two pools, so that watches and the Lease never wait behind a burst of writes.
        self._guarded = _session(_GuardedConnector(guard))
        self._free = _session(aiohttp.TCPConnector(limit=0))
        # aiohttp would resend an unanswered PUT or DELETE unseen, hiding that the first may have worked.
        self._guarded._retry_connection = False

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
        await self._guarded.close()
        await self._free.close()

    @asynccontextmanager
    async def open(
        self,
        verb: str,
        target: str,
        timeout: aiohttp.ClientTimeout,
        body: bytes | None = None,
        content_type: str = "application/json",
        guarded: bool = False,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields a successful response. Every failure, while reading it too, becomes a ClusterError."""
        self._reload_after(_CREDENTIALS_SECONDS)
        credentials = self.credentials
        headers = {"Content-Type": content_type}
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        REQUESTS.labels(verb).inc()
        try:
            async with (self._guarded if guarded else self._free).request(
                _METHODS.get(verb, "GET"),
                URL(credentials.server + target, encoded=True),
                data=body,
                headers=headers,
                timeout=timeout,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if self.on_warning:
                    for header in response.headers.getall("Warning", ()):  # CODE AGENT "TEXT"
                        self.on_warning(re.sub(r"\\(.)", r"\1", header.split(" ", 2)[-1][1:-1]))
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise ApiError.from_response(response.status, await response.read(), retry_after)
                yield response
        except ApiError as error:
            ERRORS.labels(verb, error.status).inc()
            if error.status == 401:
                self._reload_after(1)
            raise
        except (aiohttp.ClientError, OSError) as error:
            ERRORS.labels(verb, 0).inc()
            kind = NotSent if isinstance(error, aiohttp.ClientConnectorError) else Unreachable
            raise kind(
                f"no answer from the API server at {credentials.server} ({_cause(error)}); "
                "check that the cluster is up and that KUBECONFIG and the context point to it"
            ) from error

    async def has_newer_credentials(self, than: Credentials) -> bool:
        if self._reloading:
            await asyncio.shield(self._reloading)
        return self.credentials != than

    def _reload_after(self, seconds: float) -> None:
        """Tokens and client certificates rotate. Requests go on with the old ones meanwhile."""
        if time.monotonic() - self._loaded > seconds and not self._reloading:
            self._reloading = asyncio.create_task(self._reload())

    async def _reload(self) -> None:
        try:
            async with asyncio.timeout(30):
                self.credentials = await asyncio.to_thread(load_credentials, self.credentials.context)
        except (ClusterError, TimeoutError) as error:
            log.warning("cannot reload credentials", extra={"fields": {"error": _cause(error)}})
        finally:
            self._loaded = time.monotonic()
            self._reloading = None


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        # Compression would cost both ends more CPU than it saves inside a cluster.
        headers={"User-Agent": "tidegate", "Accept": "application/json", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return str(error) or type(error).__name__
