"""The planner alone, on a full cluster with a long queue."""

import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from admission.model import keys
from admission.model.jobs import Template
from admission.model.needs import Needs
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import NODES, Allotment, CapacityPool, MaintenanceWindow, QueuePolicy, Quota
from admission.model.quantities import ONE
from admission.model.selectors import from_labels
from admission.model.shapes import NOTHING, PodInfo
from admission.model.timing import NO_TIMING, Timing
from admission.planner import queries
from benchmarks.instruments import Figures
from benchmarks.timed import TimedCluster, in_own_process, own_mib
from tidegate.simulator.cluster import NAMESPACE

SHAPES = 50
PODS_PER_NODE = 8
WARM_UP = 50
ENDINGS = 300


class Size(NamedTuple):
    nodes: int = 5000
    waiting: int = 10_000
    queues: int = 100
    reserve_after: float = 3600
    elastic_shapes: int = 10
    distinct: bool = False  # Each job asks for its own amount of memory.
    timed: bool = False  # time limits, maintenance, and LeastServed in half of the queues
    trees: bool = False  # four levels with fair share, limits, and ten users in each queue


SIZES = {
    "5,000 nodes": Size(),
    "a tenth of all": Size(500, 1000, 10),
    "a tenth of the waiting jobs": Size(waiting=1000),
    "a tenth of the elastic jobs": Size(elastic_shapes=1),
    "1,000 queues": Size(queues=1000),
    "1,000 queues, all starved": Size(queues=1000, reserve_after=300),
    "distinct shapes": Size(distinct=True),
    "with time": Size(timed=True),
    "with time, one queue": Size(queues=1, timed=True),
    "with time, a tenth of all": Size(500, 1000, 10, timed=True),
    "with time, 1,000 queues, all starved": Size(queues=1000, reserve_after=300, timed=True),
    "1,000 queues on four levels": Size(queues=1000, trees=True),
    "the same, with time, all starved": Size(queues=1000, reserve_after=300, timed=True, trees=True),
}


class _Busy(TimedCluster):
    """Jobs of 50 shapes: 1 to 32 workers of 1 to 8 GPUs, each shape with its own CPU."""

    def __init__(self, size: Size) -> None:
        """Three fifths of the nodes are guaranteed, evenly, to the queues, and a fifth to the queue `big`."""
        super().__init__()
        self.size = size
        allocatable = {keys.GPU: 8 * ONE, "cpu": 128 * ONE, "memory": 2**40 * ONE, "pods": 110 * ONE}
        for index in range(size.nodes):
            self.put_node(Node(f"n{index}", {"rack": f"r{index % 10}"}, allocatable))
        shares = {f"q{index}": size.nodes * ONE * 3 // 5 // size.queues for index in range(size.queues)}
        for name, share in (shares | {"big": size.nodes * ONE // 5}).items():
            quotas = (Quota("default", Allotment(NODES, share)),)
            least_served = size.timed and name[-1] in "02468"
            policy = QueuePolicy(name, quotas, reserve_after=size.reserve_after, least_served=least_served)
            self.put_queue(self._in_tree(policy) if size.trees else policy)
        if size.timed:
            window = MaintenanceWindow(12 * 3600, 16 * 3600, from_labels({"rack": "r7"}))
            self.put_pool(CapacityPool("default", maintenance=(window,)))
        self.random, self.serial, self.shape = random.Random(0), 0, 0
        self.shapes = [
            (self.random.choice([1, 2, 2, 4, 4, 8, 16, 32]), self.random.choice([1, 2, 4, 8, 8]))
            for _ in range(SHAPES)
        ]

    def _in_tree(self, leaf: QueuePolicy) -> QueuePolicy:
        """One root, 10 departments, 100 groups. A department may have a seventh of the nodes."""
        fair = QueuePolicy("", (Quota("default"),), half_life=72 * 3600)
        self.put_queue(replace(fair, name="all"))
        if leaf.name == "big":
            return replace(leaf, parent="all")
        number, limit = int(leaf.name[1:]), Allotment(NODES, self.size.nodes * ONE // 7)
        department, group = f"d{number // 100}", f"g{number // 10}"
        self.put_queue(replace(fair, name=department, parent="all", quotas=(Quota("default", limit=limit),)))
        self.put_queue(replace(fair, name=group, parent=department))
        quota = leaf.quotas[0]._replace(per_user=Allotment(NODES, 40 * ONE))
        return replace(leaf, quotas=(quota,), parent=group, half_life=fair.half_life, max_jobs_per_user=8)

    def template(self, gpus: int) -> Template:
        memory = (2**33 + self.serial * 2**20 * self.size.distinct) * ONE
        requests = ((keys.GPU, gpus * ONE), ("cpu", gpus * 8 * ONE + self.shape), ("memory", memory))
        return Template(PodInfo(NOTHING, NAMESPACE, {}), Needs((requests if gpus else (("cpu", 500),),), ()))

    def add_job(self) -> None:
        self.shape = self.random.randrange(SHAPES)
        elastic = self.shape % 5 == 0 and self.shape // 5 < self.size.elastic_shapes
        (workers, gpus), most = self.shapes[self.shape], 2 if elastic else 1
        self.serial, self.now = self.serial + 1, self.now + 0.001
        queue, priority = f"q{self.random.randrange(self.size.queues)}", self.random.choice([0, 0, 0, 1])
        timing = Timing(self.random.uniform(1, 24) * 3600, restartable=True) if self.size.timed else NO_TIMING
        sizes, user = (workers * gpus, most * workers * gpus), f"u{self.serial % 10}" * self.size.trees
        self.submit(f"j{self.serial}", queue, sizes, gpus, priority, timing, user)

    def running(self) -> list[str]:
        return [name for name, job in self.jobs.items() if job.status.grant]

    def fill(self) -> None:
        """Runs jobs until the cluster is full, tops the queue up, and adds other people's small pods."""
        while (lacking := self.size.waiting - len(self.jobs) + len(self.running())) > 0:
            for _ in range(lacking):
                self.add_job()
            self.settle()
        daemon = PodInfo(NOTHING.having(requests=(("cpu", 100), ("pods", ONE))), "system", {})
        for index in range(PODS_PER_NODE * self.size.nodes - len(self.pods)):
            pod = Pod(
                "system", f"d{index}", str(index), daemon, node=f"n{index % self.size.nodes}", bound=True
            )
            self.view.put_pod(pod.key, pod)
        self.ripen()

    def ripen(self) -> None:
        """Lets every gang have its minRuntime, so that evictions are weighed too."""
        self.now += 601
        self.settle()


def run() -> Iterator[tuple[str, Figures]]:
    for name, size in SIZES.items():
        yield name, in_own_process(measure, size)


def measure(size: Size) -> Figures:
    before, cluster = own_mib(), _Busy(size)
    cluster.fill()
    figures = {"fill the cluster and the queues, s": sum(cluster.passes)}

    endings, timers = [], 0.0
    for _ in range(WARM_UP + ENDINGS):
        cluster.passes = []
        timers += sum(cluster.wait(1).passes)
        cluster.delete(cluster.random.choice(cluster.running()))
        endings.append(cluster.timed())
        cluster.add_job()
        cluster.settle()
    first = [passes[0] for passes in endings[WARM_UP:]]
    figures |= {
        "one job ends, median ms": 1000 * statistics.median(first),
        "one job ends, p99 ms": 1000 * statistics.quantiles(first, n=100)[98],
        "the same, with all passes that follow, median ms": 1000 * statistics.median(map(sum, endings)),
        "timers between endings a second apart, ms": 1000 * timers / len(endings),
    }

    if size.timed:
        moments = [
            time.process_time(),
            *(time.process_time() for _ in queries.forecast(cluster.view, cluster.now)),
        ]
        figures["a forecast, s"] = moments[-1] - moments[0]
        figures["its longest step, ms"] = 1000 * max(after - before for before, after in pairwise(moments))

    cluster.ripen()
    gpus = 8 * size.nodes // 5
    for figure in ("make room for a gang on a fifth of the nodes, ms", "place that gang on free nodes, ms"):
        cluster.submit("large", "big", (gpus, gpus), 8, 0, Timing(3600) if size.timed else NO_TIMING)
        cluster.timed()
        for _ in range(4):  # Jobs that have just started have their minRuntime, and moves take a while.
            if not cluster.gpus("large"):
                cluster.wait(200)
        figures[figure] = 1000 * max(cluster.passes)
        assert cluster.gpus("large") == gpus, cluster.why("large")
        cluster.delete("large")  # The second finds these nodes free.
    return figures | {"memory, MiB": own_mib() - before}
