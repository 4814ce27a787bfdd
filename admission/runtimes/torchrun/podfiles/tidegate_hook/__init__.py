"""Turns torchrun into a supervisor, at the point where it has read its flags and would start its agent."""

import os
from functools import partial
from typing import Any

MODULE = "torch.distributed.launcher.api"
SUPERVISED = "TIDEGATE_SUPERVISED"  # in the ranks' environment: a torchrun that they start is their own


def adapt(module: Any) -> None:
    if SUPERVISED not in os.environ:
        module.launch_agent = partial(_supervise, module.launch_agent)


def _supervise(*arguments: Any, **options: Any) -> Any:
    from .supervisor import supervise

    os.environ[SUPERVISED] = "1"
    return supervise(*arguments, **options)
