"""The files that a runtime puts into pods."""

import shutil
from pathlib import Path

from admission import runtimes

ROOT = Path(runtimes.__file__).parent


def pod_files(runtime):
    """By their path in the pod."""
    return {
        str(path.relative_to(folder)): path
        for folder in (ROOT / "podfiles", ROOT / runtime / "podfiles")
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and path != folder / "__init__.py"
    }


def mounted(runtime, volume):
    for name, path in pod_files(runtime).items():
        (volume / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, volume / name)
        (volume / name).chmod(0o755)
    return volume
