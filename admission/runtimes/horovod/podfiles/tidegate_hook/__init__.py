"""Hands `horovodrun` the controller's host list, however it was called."""

from typing import Any

MODULE = "horovod.runner.launch"


def adapt(module: Any) -> None:
    from . import launch

    launch.adapt(module)
