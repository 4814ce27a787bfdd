"""Programs from conda-forge, fetched on first use and kept in the user's cache directory."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd")


def cache_dir() -> Path:
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidegate"
    path.mkdir(parents=True, exist_ok=True)
    return path


def cached(name: str, inputs: object, make: Callable[[Path], None]) -> Path:
    """A directory that `make` fills, once for these inputs. Other callers wait for the first."""
    directory = cache_dir() / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    complete = directory / ".complete"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            complete.touch()
    return directory


def conda_prefix(name: str, *specs: str) -> Path:
    """The prefix that holds these packages. Only the first call needs the network."""

    def fetch(prefix: Path) -> None:
        print(f"Fetching {', '.join(specs)} from conda-forge into {prefix}", file=sys.stderr)
        with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
            thread.submit(asyncio.run, _install(specs, prefix)).result()

    return cached(name, specs, fetch)


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)


def kubernetes(program: str) -> Path:
    """etcd, kubectl, the kubelet or one of the kube-* servers."""
    return conda_prefix("kubernetes", *KUBERNETES) / "bin" / program


def coredns() -> Path:
    return conda_prefix("coredns", "coredns") / "bin" / "coredns"


def helm() -> Path:
    return conda_prefix("helm", "kubernetes-helm") / "bin" / "helm"


def prometheus() -> Path:
    return conda_prefix("prometheus", "prometheus") / "bin" / "prometheus"
