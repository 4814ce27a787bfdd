"""`tidegate simulate` on a month of a large cluster, under a light load and under more than it can run."""

import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import orjson

from benchmarks.instruments import Figures

JOBS, NODES, GPUS_PER_NODE, MONTH = 100_000, 1000, 8, 30 * 86_400
SIZES = [1] * 8 + [2, 2, 4, 4, 8, 8, 8, 16, 16, 32, 64, 128]
SPREAD = 1.2  # of the logarithm of the run times
# The share of the cluster's GPU time that is asked for, whether jobs have limits of twice their run time,
# and options.
LOADS = {
    "light": (0.6, False, ""),
    "overloaded, with time limits": (1.1, True, ""),
    "the same, LeastServed": (1.1, True, "--order LeastServed"),
    "light, elastic": (0.6, False, "--elastic 0.5:2"),
}


def _trace(load: float, limits: bool) -> str:
    pick = random.Random(0)
    mean_seconds = load * NODES * GPUS_PER_NODE * MONTH / (JOBS * mean(SIZES))
    rows = ["name,submit_seconds,gpus,gpus_per_worker,run_seconds,time_limit_seconds"]
    for number, at in enumerate(sorted(pick.randrange(MONTH) for _ in range(JOBS))):
        gpus = pick.choice(SIZES)
        seconds = math.ceil(pick.lognormvariate(math.log(mean_seconds) - SPREAD**2 / 2, SPREAD))
        rows.append(f"job-{number},{at},{gpus},{min(gpus, GPUS_PER_NODE)},{seconds},{2 * seconds * limits}")
    return "\n".join(rows)


def run() -> Iterator[tuple[str, Figures]]:
    for name, (load, limits, options) in LOADS.items():
        with TemporaryDirectory() as folder:
            trace, output = Path(folder, "trace.csv"), Path(folder, "report.json")
            trace.write_text(_trace(load, limits))
            cluster = f"--nodes {NODES} --gpus-per-node {GPUS_PER_NODE} {options} -o json".split()
            began = time.perf_counter()
            with output.open("wb") as out:
                command = [Path(sys.executable).with_name("tidegate"), "simulate", trace, *cluster]
                _, status, used = os.wait4(subprocess.Popen(command, stdout=out).pid, 0)
            took = time.perf_counter() - began
            if status:
                raise RuntimeError(f"tidegate simulate failed on the load '{name}'")
            report = orjson.loads(output.read_bytes())
        yield (
            name,
            {
                "time, s": took,
                "CPU of both runs, s": used.ru_utime + used.ru_stime,
                "peak memory of one run, MiB": used.ru_maxrss / 1024,
                "mean completion, s": report["mean_completion_seconds"],
                "rigid: mean completion, s": report["rigid"]["mean_completion_seconds"],
                "GPU use, %": 100 * report["gpu_use"],
                "rigid: GPU use, %": 100 * report["rigid"]["gpu_use"],
            },
        )
