"""Tidegate's source at some commit, its manifests, and the image that its own Dockerfile builds.

buildah builds it with no network, over a stand-in for the base image, from wheels that were fetched before.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from sandbox.binaries import cache_dir, cached
from sandbox.processes import output_of
from sandbox.real_nodes import images, tools

CHECKOUT = Path(__file__).parents[3]
UPGRADED_FROM = "abba890"
BASE = "python:3.11-slim"
WHEELS = "/var/cache/wheels"
KEPT_IMAGES = 4


class Release:
    def __init__(self, source: Path = CHECKOUT) -> None:
        self.source = source
        self.image = f"tidegate:{_fingerprint(source)}"

    def manifests(self) -> str:
        tidegate = ["env", f"--chdir={self.source}", sys.executable, "-m", "tidegate"]
        return output_of(*tidegate, "manifests", "--image", self.image)

    def wheels(self) -> Path:
        """Of all that it needs to be built and to run, for the base image's Python."""
        project = tomllib.loads((self.source / "pyproject.toml").read_text())
        needs = [*project["build-system"]["requires"], *project["project"]["dependencies"]]

        def fetch(directory: Path) -> None:
            print("Fetching the wheels that Tidegate's image needs", file=sys.stderr)
            only = [f"--python-version={_base_python()}", "--only-binary=:all:"]
            output_of(sys.executable, "-m", "pip", "download", *only, "--dest", directory, *needs)

        return cached("wheels", (needs, _base()), fetch)

    def archive(self) -> Path:
        """Every edit of the source makes another, so only those last used are kept."""
        directory = cached("tidegate-image", (self.image, _base()), self._build)
        directory.touch()
        built = (marker.parent for marker in cache_dir().glob("tidegate-image-*/.complete"))
        for unused in sorted(built, key=lambda path: path.stat().st_mtime)[:-KEPT_IMAGES]:
            shutil.rmtree(unused, ignore_errors=True)
        return directory / images.ARCHIVE

    def _build(self, directory: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            policy = Path(scratch, "policy.json")
            policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
            storage = [f"--root={scratch}/root", f"--runroot={scratch}/run", "--storage-driver=overlay"]
            buildah = [*tools.buildah(), *storage]
            trust = f"--signature-policy={policy}"
            output_of(*buildah, "pull", trust, f"docker-archive:{_base()}")
            offline = ["--isolation=chroot", "--pull-never", f"--volume={self.wheels()}:{WHEELS}:ro"]
            output = f"--tag=docker-archive:{directory / images.ARCHIVE}:{self.image}"
            output_of(*buildah, "build", trust, *offline, output, self.source)


def earlier() -> Release | None:
    """The release from which an upgrade is tested, unless this clone lacks its commit."""
    git = ["git", "-C", str(CHECKOUT)]
    if subprocess.run([*git, "cat-file", "-e", UPGRADED_FROM], capture_output=True).returncode:
        return None

    def export(directory: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            output_of(*git, "archive", f"--output={archive.name}", UPGRADED_FROM)
            output_of("tar", "--extract", "--file", archive.name, "--directory", directory)

    return Release(cached("source", UPGRADED_FROM, export))


def _base() -> Path:
    """Like the real one it is Debian with Python, but the Python is Debian's own.

    The real one has libstdc++ because apt needs it, and manylinux wheels count on it.
    """
    files = {"etc/pip.conf": f"[global]\nno-index = true\nfind-links = {WHEELS}\n"}
    return images.from_packages(BASE, ("libstdc++6", "passwd", "python3-venv"), files)


def _base_python() -> str:
    with tarfile.open(_base()) as image, tarfile.open(fileobj=image.extractfile("layer.tar")) as layer:
        return layer.getmember("./usr/bin/python3").linkname.removeprefix("python")


def _fingerprint(source: Path) -> str:
    """Of the Dockerfile and its context."""
    admitted = [line[1:] for line in (source / ".dockerignore").read_text().split() if line.startswith("!")]
    digest = hashlib.sha256()
    for top in ("Dockerfile", *admitted):
        for path in (source / top, *sorted((source / top).rglob("*"))):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path.relative_to(source)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]
