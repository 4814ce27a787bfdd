"""The programs from Debian that the nodes and the image build need."""

import shlex
from pathlib import Path

from sandbox.binaries import cached
from sandbox.real_nodes import debian

PACKAGES = ("buildah", "containerd", "containernetworking-plugins", "iproute2", "nftables", "runc")
# Each with the arguments that it always gets. With --rootless, runc does without cgroups that it cannot make.
PROGRAMS = {
    "buildah": "",
    "containerd": "",
    "containerd-shim-runc-v2": "",
    "ctr": "",
    "ip": "",
    "nft": "",
    "runc": "--rootless=true",
}


def directory() -> Path:
    """For PATH."""
    return _prefix() / "bin"


def network_plugins() -> Path:
    return _prefix() / "root/usr/lib/cni"


def buildah() -> list[str]:
    """In mounts of its own: it keeps a cache in /var/lib, and calls itself without LD_LIBRARY_PATH."""
    layers = shlex.quote(f"lowerdir=/usr/lib:{_prefix()}/root/usr/lib")
    mounts = f"mount -t tmpfs lib /var/lib && mount -t overlay lib -o {layers} /usr/lib"
    return ["unshare", "--mount", "sh", "-c", f'{mounts} && exec buildah "$@"', "sh"]


def _prefix() -> Path:
    return cached("node-tools", (PACKAGES, PROGRAMS), _install)


def _install(prefix: Path) -> None:
    root = prefix / "root"
    debian.unpack(root, PACKAGES, without=["libc6"])  # which must match this machine's loader
    libraries = ":".join(str(path) for lib in ("lib", "usr/lib") for path in root.glob(f"{lib}/*-linux-gnu"))
    (prefix / "bin").mkdir()
    for name, arguments in PROGRAMS.items():
        places = (root / place / name for place in ("usr/bin", "usr/sbin", "bin", "sbin"))
        program = shlex.quote(str(next(filter(Path.is_file, places))))
        wrapper = prefix / "bin" / name
        wrapper.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {program} {arguments} "$@"\n'
        )
        wrapper.chmod(0o755)
