"""The controller starts on a full cluster of 5,000 nodes, with 10,000 new jobs to admit or explain."""

import itertools
import random
import time
from collections.abc import Iterator
from datetime import datetime

from admission.model import keys
from benchmarks import page
from benchmarks.contenders import job
from benchmarks.instruments import (
    Figures,
    Pulse,
    Timeline,
    cpu_seconds,
    in_parallel,
    memory_mib,
    unsuspended,
    until_quiet,
)
from sandbox import Sandbox, browser
from sandbox.builders import container, foreign_pod, queue_policy
from sandbox.client import Json
from sandbox.install import Tidegate
from sandbox.processes import Process

NODES = 5000
PODS = 20_000
JOBS = 10_000
QUEUES = 100
SHAPES = 50
FREE_NODES = 40


def run() -> Iterator[tuple[str, Figures]]:
    with Sandbox(scheduler=False, controller_manager=False, kubelet=None, operator=False, audit=True) as box:
        tidegate = Tidegate(box)
        [webhooks] = tidegate.start_webhooks()
        _populate(box)
        with Timeline(box.api, "mpijobs", admitted=unsuspended) as timeline:
            began = time.perf_counter()
            controller = tidegate.start_controller(wait=False)
            pulse = Pulse(controller)
            first = min(timeline.wait("admitted", 1).values()) - began
        until_quiet(box, keys.CONTROLLER_ACCOUNT, 10)
        controller.metrics_text()
        held = pulse.stop()
        written = box.writes(keys.CONTROLLER_ACCOUNT)
        renewals = [_moment(e) for e in written if e["objectRef"]["resource"] == "leases"]
        jobs = [_moment(e) for e in written if e["objectRef"]["resource"] == "mpijobs"]
        lease = box.api.get("leases", "tidegate-controller", keys.NAMESPACE)["spec"]
        settling = _percent_of_a_core(controller, 80)  # Parked queues are looked at once more.
        figures = {
            "start to first admission, s": first,
            "then until every job has its reason, s": max(jobs) - min(jobs),
            "longest wait for /healthz, ms": 1000 * held,
            "longest gap between Lease renewals, s": max(b - a for a, b in itertools.pairwise(renewals)),
            "times that the Lease changed hands": lease.get("leaseTransitions", 0),
            "the 80 s after its last write: percent of a core": settling,
            "idle: percent of a core": _percent_of_a_core(controller, 20),
            "controller's peak memory, MiB": memory_mib(controller, peak=True),
            "webhooks' peak memory, MiB": memory_mib(webhooks, peak=True),
        }
        yield "Tidegate", figures
        if browser.program():
            yield "The page", page.measure(box)


def _percent_of_a_core(process: Process, seconds: float) -> float:
    spent = cpu_seconds(process)
    time.sleep(seconds)
    return 100 * (cpu_seconds(process) - spent) / seconds


def _populate(box: Sandbox) -> None:
    """Other people's pods fill all but a few nodes."""
    in_parallel(lambda index: box.add_node(f"node-{index}", labels={"rack": f"r{index // 40}"}), range(NODES))
    in_parallel(box.api.create, map(_pod, range(PODS)))
    in_parallel(box.api.create, (queue_policy(f"q{index}", NODES // QUEUES) for index in range(QUEUES)))
    in_parallel(box.api.create, map(_job, range(JOBS)))


def _pod(index: int) -> Json:
    node = index % NODES
    environment = [{"name": f"SETTING_{number}", "value": f"{index}-{number}"} for number in range(10)]
    main = container(0 if node < FREE_NODES else 2, env=environment)
    pod = foreign_pod(f"pod-{index}", node=f"node-{node}", containers=[main])
    pod["metadata"]["labels"] = {"app": f"service-{index % 200}", "pod-template-hash": f"{index % 200:010x}"}
    return pod


def _job(index: int) -> Json:
    shape, queue = index % SHAPES, f"q{random.Random(index).randrange(QUEUES)}"
    resources = {"limits": {keys.GPU: 2 ** (shape % 4)}, "requests": {"cpu": f"{1000 + shape}m"}}
    worker = {"containers": [container(resources=resources)]}
    return job(f"job-{index}", 2 + shape % 7, queue=queue, worker=worker)


def _moment(event: Json) -> float:
    return datetime.fromisoformat(event["stageTimestamp"]).timestamp()
