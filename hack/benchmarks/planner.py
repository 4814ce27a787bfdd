"""The planner alone, on a full cluster with a long queue. Times are the CPU time of single passes."""

import gc
import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from admission.model import keys
from admission.model.jobs import Template
from admission.model.needs import Needs
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import NODES, Allotment, QueuePolicy, Quota
from admission.model.quantities import ONE
from admission.model.shapes import NOTHING, PodInfo
from admission.planner.plan import plan
from benchmarks.instruments import Figures
from tidegate.simulator.cluster import NAMESPACE, TraceCluster

QUEUES = 100
SHAPES = 50
PODS_PER_NODE = 8
JOBS_PER_NODE = 2
WARM_UP = 100  # endings during which indexes are still being built for the first time
ENDINGS = 300


class _Busy(TraceCluster):
    """Jobs of 50 shapes: 1 to 32 workers of 1 to 8 GPUs, each shape with its own CPU, a fifth elastic."""

    def __init__(self, nodes: int) -> None:
        """Three fifths of the nodes are guaranteed, evenly, to the queues, and a fifth to the queue `big`."""
        super().__init__(keys.GPU)
        allocatable = {keys.GPU: 8 * ONE, "cpu": 128 * ONE, "pods": 110 * ONE}
        for index in range(nodes):
            self.put_node(Node(f"n{index}", {}, allocatable))
        shares = {f"q{index}": nodes * ONE * 3 // 5 // QUEUES for index in range(QUEUES)}
        for name, share in (shares | {"big": nodes * ONE // 5}).items():
            self.put_queue(QueuePolicy(name, (Quota("default", Allotment(NODES, share)),)))
        self.random, self.serial, self.cpu = random.Random(0), 0, 0
        self.shapes = [
            (self.random.choice([1, 2, 2, 4, 4, 8, 16, 32]), self.random.choice([1, 2, 4, 8, 8]))
            for _ in range(SHAPES)
        ]

    def template(self, gpus: int) -> Template:
        needs = Needs((((keys.GPU, gpus * ONE), ("cpu", gpus * 8 * ONE + self.cpu if gpus else 500)),), ())
        return Template(PodInfo(NOTHING, NAMESPACE, {}), needs)

    def add_job(self) -> None:
        self.cpu = self.random.randrange(SHAPES)
        (workers, gpus), most = self.shapes[self.cpu], 2 if self.cpu % 5 == 0 else 1
        self.serial, self.now = self.serial + 1, self.now + 0.001
        queue, priority = f"q{self.random.randrange(QUEUES)}", self.random.choice([0, 0, 0, 1])
        self.submit(f"j{self.serial}", queue, (workers * gpus, most * workers * gpus), gpus, priority)

    def timed_pass(self) -> float:
        """Times the pass that meets a change, and then lets the cluster come to rest."""
        began = time.process_time()
        decided = plan(self.view, self.now)
        took = time.process_time() - began
        for change in decided.changes:
            self.write(change)
        self.react()
        self.settle()
        return took

    def running(self) -> list[str]:
        return [name for name, job in self.jobs.items() if job.status.grant]

    def fill(self, nodes: int) -> None:
        """Runs jobs until the cluster is full, tops the queue up, and adds other people's small pods."""
        while (waiting := len(self.jobs) - len(self.running())) < JOBS_PER_NODE * nodes:
            for _ in range(JOBS_PER_NODE * nodes - waiting):
                self.add_job()
            self.settle()
        daemon = PodInfo(NOTHING.having(requests=(("cpu", 100), ("pods", ONE))), "system", {})
        for index in range(PODS_PER_NODE * nodes - len(self.pods)):
            pod = Pod("system", f"d{index}", str(index), daemon, node=f"n{index % nodes}", bound=True)
            self.view.put_pod(pod.key, pod)
        self.ripen()

    def ripen(self) -> None:
        """Lets every gang have its minRuntime, so that evictions are weighed too."""
        self.now += 601
        self.settle()


def run() -> Iterator[tuple[str, Figures]]:
    for nodes in (500, 5000):
        # In a process of its own, or the memory figure would mean nothing.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield f"{nodes:,} nodes", process.submit(measure, nodes).result()


def measure(nodes: int) -> Figures:
    before = _peak_mib()
    cluster = _Busy(nodes)
    cluster.fill(nodes)
    gc.freeze()  # as the controller does once it has loaded its view

    endings = []
    for _ in range(WARM_UP + ENDINGS):
        cluster.now += 1
        cluster.delete(cluster.random.choice(cluster.running()))
        endings.append(cluster.timed_pass())
        cluster.add_job()
        cluster.settle()
    figures = {
        "one job ends, median ms": 1000 * statistics.median(endings[WARM_UP:]),
        "one job ends, p99 ms": 1000 * statistics.quantiles(endings[WARM_UP:], n=100)[98],
        "one job ends, p99 with the warm-up, ms": 1000 * statistics.quantiles(endings, n=100)[98],
    }

    cluster.ripen()
    gpus = 8 * nodes // 5
    for figure in ("make room for a gang on a fifth of the nodes, ms", "place that gang on free nodes, ms"):
        cluster.submit("large", "big", (gpus, gpus), 8, 0)
        figures[figure] = 1000 * cluster.timed_pass()
        assert cluster.gpus("large") == gpus, cluster.why("large")
        cluster.delete("large")  # The second finds these nodes free.
    return figures | {"memory, MiB": _peak_mib() - before}


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
