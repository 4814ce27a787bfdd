"""Container images made of Debian's packages, as archives that containerd and buildah load."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandbox.binaries import cached
from sandbox.builders import IMAGE
from sandbox.processes import output_of
from sandbox.real_nodes import debian

ARCHIVE = "image.tar"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ESSENTIALS = ("base-files", "bash", "coreutils", "dash", "grep", "hostname", "python3", "sed")
# What the packages' install scripts would have made.
SYSTEM_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/usr/sbin/nologin\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}
LINKS = {"usr/bin/python": "python3", "usr/bin/mpirun": "mpirun.openmpi"}
# As in mpi-operator's images: the keys are in a world-writable volume, and hosts are new each time.
SSH_FILES = {
    "etc/ssh/sshd_config": "HostKey /root/.ssh/id_rsa\nStrictModes no\nUsePAM no\n",
    "etc/ssh/ssh_config": "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n",
    "run/sshd/.keep": "",
}


def trainer() -> Path:
    """The builders' image: a shell, Python, OpenSSH, Open MPI and mpi4py. With no command it sleeps."""
    packages = ("openmpi-bin", "openssh-client", "openssh-server", "python3-mpi4py")
    return from_packages(IMAGE, packages, SSH_FILES)


def from_packages(name: str, packages: Sequence[str], files: Mapping[str, str]) -> Path:
    packages, files = (*ESSENTIALS, *packages), SYSTEM_FILES | dict(files)

    def build(directory: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            debian.unpack(root, packages)
            for path, text in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
            for path, target in LINKS.items():
                if os.path.lexists((root / path).with_name(target)):
                    (root / path).symlink_to(target)
            _pack(root, name, directory / ARCHIVE)

    return cached("image", (name, packages, files, LINKS), build) / ARCHIVE


def _pack(root: Path, name: str, archive: Path) -> None:
    """In the format of `docker save`, with one layer."""
    parts = root.parent
    unread = [f"--exclude=./usr/share/{directory}" for directory in ("doc", "info", "locale", "man")]
    output_of("tar", "--create", "--file", parts / "layer.tar", "--directory", root, *unread, ".")
    with (parts / "layer.tar").open("rb") as layer:
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
    config = {
        "architecture": output_of("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "config": {"Env": [f"PATH={PATH}"], "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    (parts / "config.json").write_text(json.dumps(config))
    (parts / "manifest.json").write_text(json.dumps(manifest))
    output_of(
        "tar",
        "--create",
        "--file",
        archive,
        "--directory",
        parts,
        "manifest.json",
        "config.json",
        "layer.tar",
    )
