"""What the benchmarks measure with. They all look at a program from outside."""

import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import orjson
from urllib3.exceptions import HTTPError

from sandbox import Sandbox
from sandbox.client import Client, Json
from sandbox.install import Replica
from sandbox.processes import Process

Figures = dict[str, float]
PATIENCE = 600.0
_T = TypeVar("_T")


class Timeline:
    """Watches one kind, and notes when each object is first seen to pass each milestone."""

    def __init__(self, api: Client, resource: str, **milestones: Callable[[Json], object]) -> None:
        self._milestones = milestones
        self._passed: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._news = threading.Condition()
        now = api.request("GET", api.path(resource), limit="1")["metadata"]["resourceVersion"]
        self._watch = api.watch(resource, now)

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._watch.shutdown()

    def wait(self, milestone: str, count: int) -> dict[str, float]:
        """The moments by name, once this many objects have passed it."""
        with self._news:
            if not self._news.wait_for(lambda: len(self._passed[milestone]) >= count, PATIENCE):
                raise TimeoutError(f"only {len(self._passed[milestone])} of {count} objects were {milestone}")
            return dict(self._passed[milestone])

    def _follow(self) -> None:
        partial = b""
        with suppress(HTTPError, OSError, ValueError):
            for chunk in self._watch.stream(None):
                now = time.perf_counter()
                *lines, partial = (partial + chunk).split(b"\n")
                with self._news:
                    for event in map(orjson.loads, lines):
                        for milestone, passes in self._milestones.items():
                            if event["type"] in ("ADDED", "MODIFIED") and passes(event["object"]):
                                self._passed[milestone].setdefault(event["object"]["metadata"]["name"], now)
                    self._news.notify_all()


class Pulse:
    """Asks a replica for /healthz twenty times a second. It answers only while its event loop is free."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._stopped, self._longest = replica, threading.Event(), 0.0
        threading.Thread(target=self._ask, daemon=True).start()

    def stop(self) -> float:
        """Returns the longest wait for an answer."""
        self._stopped.set()
        return self._longest

    def _ask(self) -> None:
        while not self._stopped.wait(0.05) and self._replica.running:
            began = time.perf_counter()
            self._replica.probe("/healthz")
            self._longest = max(self._longest, time.perf_counter() - began)


def unsuspended(job: Json) -> bool:
    return not job["spec"].get("runPolicy", {}).get("suspend")


def in_parallel(action: Callable[[_T], object], items: Iterable[_T], threads: int = 8) -> None:
    with ThreadPoolExecutor(threads) as pool:
        for _ in pool.map(action, items):
            pass


def writes(box: Sandbox, user: str) -> Counter[str]:
    """A user's write requests so far by resource, failed ones too, but not those to a Lease."""
    resources = (event.get("objectRef", {}).get("resource", "") for event in box.writes(user))
    return Counter(resource for resource in resources if resource != "leases")


def until_quiet(box: Sandbox, user: str, seconds: float = 3.0) -> Counter[str]:
    """Waits until a user has written nothing for this long. Returns its writes so far."""
    deadline, count = time.monotonic() + PATIENCE, writes(box, user)
    while time.monotonic() < deadline:
        time.sleep(seconds)
        before, count = count, writes(box, user)
        if count == before:
            return count
    raise TimeoutError(f"{user} does not stop writing")


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(process: Process, *, peak: bool = False) -> float:
    """Resident memory."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return (
        next(int(line.split()[1]) for line in lines if line.startswith("VmHWM" if peak else "VmRSS")) / 1024
    )
