"""Debian's packages, unpacked and never installed: no script of theirs runs, and no service starts."""

import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from sandbox.processes import output_of


def unpack(root: Path, packages: Sequence[str], without: Collection[str] = ()) -> None:
    """With all that they depend on, whatever this machine has installed."""
    print(f"Fetching {', '.join(packages)} with apt-get", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        for directory in ("lists", "archives"):
            Path(scratch, directory, "partial").mkdir(parents=True)
        settings = {"State::Lists": f"{scratch}/lists", "State::status": "/dev/null", "Cache": scratch}
        apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in settings.items())]
        output_of(*apt, "update")
        output_of(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        root.mkdir(parents=True, exist_ok=True)
        for package in sorted(Path(scratch, "archives").glob("*.deb")):
            if package.name.partition("_")[0] not in without:
                output_of("dpkg-deb", "--extract", package, root)
