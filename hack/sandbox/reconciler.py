"""What the stand-ins share: caches fed by watches, and one thread that makes each object right."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar

import orjson
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from sandbox.client import ApiError, Client, Json

Key = tuple[str, str]  # namespace (empty if it has none) and name

log = logging.getLogger(__name__)


def key_of(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Reconciler:
    """A subclass names its `resources`, maps a changed object to keys, and reconciles one key."""

    resources: ClassVar[tuple[str, ...]]

    def __init__(self, api: Client) -> None:
        self.api = api
        self.cache: dict[str, dict[Key, Json]] = {resource: {} for resource in self.resources}
        self.lag = 0.0  # seconds between seeing a change and acting on it
        self._due: dict[Key, float] = {}
        self._failures: dict[Key, int] = {}
        self._wake = threading.Condition()
        self._busy = threading.RLock()
        self._frozen = False
        self._stopped = threading.Event()
        self._watches: dict[str, BaseHTTPResponse] = {}

    def affected(self, resource: str, obj: Json) -> Iterable[Key]:
        """The keys to reconcile now that this object has changed or gone."""
        return [key_of(obj)]

    def reconcile(self, key: Key) -> None:
        raise NotImplementedError

    def start(self) -> None:
        for resource in self.resources:
            threading.Thread(target=self._follow, args=(resource, self._list(resource)), daemon=True).start()
        threading.Thread(target=self._work, daemon=True).start()

    def stop(self) -> None:
        with self._busy, self._wake:
            self._stopped.set()
            self._wake.notify()
        for watch in list(self._watches.values()):
            with suppress(OSError, RuntimeError, ValueError):  # it has already ended
                watch.shutdown()

    def freeze(self) -> None:
        """Act on nothing until `thaw`, and then on all changes together."""
        with self._busy:
            self._frozen = True

    def thaw(self) -> None:
        with self._busy, self._wake:
            if self._frozen:  # so that it does not act on the first of several changes alone
                for resource in self.resources:
                    self._list(resource)
            self._frozen = False
            self._wake.notify()

    def enqueue(self, key: Key, delay: float = 0) -> None:
        with self._wake:
            due = time.monotonic() + delay
            self._due[key] = min(due, self._due.get(key, due))
            self._wake.notify()

    def _observe(self, resource: str, obj: Json, gone: bool = False) -> None:
        with self._wake:
            cache, key = self.cache[resource], key_of(obj)
            if key in cache and _version(cache[key]) > _version(obj):
                return
            if gone:
                cache.pop(key, None)
            else:
                cache[key] = obj
            for affected in self.affected(resource, obj):
                self.enqueue(affected, self.lag)

    def _list(self, resource: str) -> str:
        with self._wake:
            listing = self.api.request("GET", self.api.path(resource))
            present = {key_of(obj): obj for obj in listing["items"]}
            for key in self.cache[resource].keys() - present.keys():
                self._observe(resource, self.cache[resource][key], gone=True)
            for obj in present.values():
                self._observe(resource, obj)
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, resource: str, version: str | None) -> None:
        while not self._stopped.is_set():
            with suppress(ApiError, HTTPError, OSError, ValueError):  # the API server is away, or we stopped
                self._watches[resource] = watch = self.api.watch(resource, version or self._list(resource))
                partial = b""
                for chunk in watch.stream(None):
                    *lines, partial = (partial + chunk).split(b"\n")
                    for event in map(orjson.loads, lines):
                        if event.get("type") in ("ADDED", "MODIFIED", "DELETED"):
                            self._observe(resource, event["object"], gone=event["type"] == "DELETED")
            version = None
            # A server that is starting tells a list to retry in 5 s, and that would be under the lock.
            while not (self._stopped.wait(0.2) or self.api.ready()):
                pass

    def _work(self) -> None:
        while keys := self._take_due():
            for key in keys:
                with self._busy:
                    if self._frozen or self._stopped.is_set():
                        self.enqueue(key)
                    else:
                        self._attempt(key)

    def _take_due(self) -> list[Key]:
        with self._wake:
            while not self._stopped.is_set():
                if self._frozen or not self._due:
                    self._wake.wait()
                    continue
                now = time.monotonic()
                if keys := [key for key, due in self._due.items() if due <= now]:
                    for key in keys:
                        del self._due[key]
                    return keys
                self._wake.wait(min(self._due.values()) - now)
        return []

    def _attempt(self, key: Key) -> None:
        try:
            self.reconcile(key)
            self._failures.pop(key, None)
        except Exception as error:
            if not isinstance(error, ApiError | HTTPError):
                log.exception("%s failed on %s", type(self).__name__, key)
            self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 7)
            self.enqueue(key, 0.01 * 2**failures)


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])
