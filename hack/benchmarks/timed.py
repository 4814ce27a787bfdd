"""An in-memory cluster that times the planner, and nothing else. Times are CPU time."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from admission.controller.collector import freeze_what_lasts
from admission.model import keys
from admission.planner.decisions import Plan
from benchmarks.instruments import Figures
from tidegate.simulator.cluster import TraceCluster


class TimedCluster(TraceCluster):
    POD_GROUPS = False

    def __init__(self) -> None:
        super().__init__(keys.GPU)
        freeze_what_lasts()  # as the controller does
        self.passes: list[float] = []

    def plan(self) -> Plan:
        began = time.process_time()
        decided = super().plan()
        self.passes.append(time.process_time() - began)
        return decided

    def timed(self) -> list[float]:
        """The passes that it takes to come to rest."""
        self.passes = []
        self.settle()
        return self.passes


def in_own_process(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """So that peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def own_mib(field: str = "VmHWM") -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
