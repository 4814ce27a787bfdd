"""Every Python process in the pod imports this, so it does nothing until the launcher is imported."""

import importlib.util
import sys
from typing import Any


class Finder:
    """Lets the usual machinery import `hook.MODULE`, and has the hook adapt the module once it has run."""

    def __init__(self, hook: Any) -> None:
        self._hook = hook
        self._finding = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._hook.MODULE or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    self._hook.adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def arm(hook: Any) -> None:
    sys.meta_path.insert(0, Finder(hook))
