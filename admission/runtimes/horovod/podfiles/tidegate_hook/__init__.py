"""Hands `horovodrun` the controller's host list, however it was called.

Every Python process in the launcher imports this, so it does nothing until Horovod's launcher is imported.
"""

import importlib.util
import sys
from typing import Any

LAUNCH = "horovod.runner.launch"


class LaunchFinder:
    """Lets the usual machinery import Horovod's launcher, and adapts the module once it has run."""

    def __init__(self) -> None:
        self._finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != LAUNCH or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                from .launch import adapt

                execute(module)
                if module.__name__ == LAUNCH:
                    adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def arm() -> None:
    sys.meta_path.insert(0, LaunchFinder())
