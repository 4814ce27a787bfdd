"""The planner on unkind workloads, at 5,000 nodes. No pass may hold the event loop for long."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from admission.controller.observer import Observer, key_of
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.limits import MAX_CLAIMS, MAX_HOST_PORTS, MAX_NODE_TERMS
from admission.model.policies import parse_queue_policy
from admission.model.reasons import Reason
from admission.model.rules import MAX_TERMS
from admission.model.selectors import REQUIRED
from admission.planner import queries
from admission.planner.view import View
from benchmarks.instruments import Figures
from benchmarks.timed import TimedCluster, in_own_process, own_mib
from sandbox import claims, nodes
from sandbox.builders import capacity_pool, container, foreign_pod, mpijob, queue_policy
from sandbox.client import Json

NODES = 5000
JOBS = 10_000
ZONE = "topology.kubernetes.io/zone"


class _Cluster(TimedCluster):
    """Objects go through the controller's own parsers, and that is timed too."""

    def __init__(self, gpus: int = 8, taken: int = 0, size: int = NODES) -> None:
        """On each node, somebody else's pod has `taken` GPUs."""
        super().__init__()
        self._feeds = {feed.resource.kind: feed.put for feed in Observer(self.view).feeds}
        self.reading = 0.0
        for index in range(size):
            self.apply(
                nodes.node(f"n{index}", gpus, labels={ZONE: f"z{index % 3}", "rack": f"r{index // 16}"})
            )
            if taken:
                self.apply(foreign_pod(f"p{index}", taken, f"n{index}"))
        self.put_queue(parse_queue_policy(queue_policy(guaranteed=0)))
        self.settle().passes.clear()

    def apply(self, *items: Json) -> None:
        for item in items:
            item["metadata"]["uid"] = item["metadata"]["name"]
            self._feeds[item["kind"]](key_of(item), item)

    def add(self, name: str, workers: int = 1, **worker: object) -> None:
        stored, _ = review(MPIJOB, mpijob(name, workers, worker=worker), None, None)
        self.now, began = self.now + 0.001, time.process_time()
        job = MPIJOB.parse(stored)
        self.put_job(job, uid=name, status=replace(job.status, submitted_at=self.now, queued_at=self.now))
        self.reading += time.process_time() - began


def _asking(memory: int) -> list[Json]:
    return [container(resources={"limits": {keys.GPU: 8, "memory": f"{memory}Mi"}})]


def _sweep(step: int, taken: int = 1) -> _Cluster:
    """No node has room, and one is tainted."""
    cluster = _Cluster(taken=taken)
    cluster.apply(nodes.node("n0", taints=[{"key": "reserved", "effect": "NoSchedule"}]))
    for index in range(JOBS):
        cluster.add(f"j{index}", containers=_asking(1000 + step * index))
    return cluster


def _one_for_each_node() -> _Cluster:
    cluster = _Cluster(taken=1)
    cluster.apply(nodes.node("spare"))
    for index in range(JOBS):
        cluster.add(
            f"j{index}", nodeSelector={keys.HOSTNAME: f"n{index % NODES}", ZONE: f"z{index % NODES % 3}"}
        )
    return cluster


def _second_wave(jobs: int) -> _Cluster:
    """The first wave fills the pool. The second starts at its minimum, and is owed a share."""
    cluster = _Cluster(size=jobs * 5 // 2)
    for index in range(100):
        cluster.put_queue(parse_queue_policy(queue_policy(f"q{index}", jobs // 70)))
    for wave in range(2):
        cluster.wait(301)
        for index in range(jobs // 2):
            cluster.submit(f"e{wave}-{index}", f"q{index % 100}", (8, 40), 8, 0)
    return cluster


def _host_ports() -> _Cluster:
    """A job at the limit, beside another's pod that is far beyond it."""

    def ports(first: int, count: int) -> list[Json]:
        return [{"containerPort": each, "hostPort": each} for each in range(first, first + count)]

    cluster = _Cluster()
    cluster.apply(foreign_pod("wide", node="n1", containers=[container(ports=ports(30_000, 10_000))]))
    cluster.add("ports", 100, containers=[container(8, ports=ports(1000, MAX_HOST_PORTS))])
    return cluster


def _node_terms() -> _Cluster:
    cluster = _Cluster()
    hosts = ([f"n{index}" for index in range(term, NODES, MAX_NODE_TERMS)] for term in range(MAX_NODE_TERMS))
    terms = [
        {"matchExpressions": [{"key": keys.HOSTNAME, "operator": "In", "values": each}]} for each in hosts
    ]
    cluster.add("terms", 1000, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    return cluster


def _rules() -> _Cluster:
    """Each job must stay in one rack, with one worker to a node. A large one is spread over the zones."""
    cluster = _Cluster()

    def own(name: str, key: str) -> Json:
        return {
            "topologyKey": key,
            "labelSelector": {"matchLabels": {keys.JOB_NAME: name, keys.JOB_ROLE: "worker"}},
        }

    spread = own("wide", ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    cluster.add("wide", 1000, topologySpreadConstraints=[spread])
    for name in (f"j{index}" for index in range(2000)):
        affinity = {
            "podAffinity": {REQUIRED: [own(name, "rack")]},
            "podAntiAffinity": {REQUIRED: [own(name, keys.HOSTNAME)]},
        }
        cluster.add(name, 9, affinity=affinity)
    return cluster


def _claims() -> _Cluster:
    """GPUs are DRA devices, jobs mount zonal volumes, and a ResourceQuota lets half the nodes work."""
    cluster = _Cluster(gpus=0)
    quota = claims.resource_quota("pods", {"pods": NODES // 2})
    request = claims.device_request(8, f"device.attributes['{claims.GPU_CLASS}'].model == 'H100'")
    cluster.apply(quota, claims.device_class(), claims.device_template("gpus", request))
    cluster.apply(capacity_pool("default", {}, deviceClass=claims.GPU_CLASS))
    for index in range(NODES):
        cluster.apply(claims.resource_slice(f"n{index}"))
    for zone in range(3):
        cluster.apply(*claims.bound_claim(f"data-{zone}", on={ZONE: f"z{zone}"}))
    for index in range(2000):
        spec = claims.mounting(f"data-{index % 3}") | claims.claiming("gpus")
        cluster.add(
            f"j{index}",
            8,
            containers=[container(resources={"limits": {"memory": f"{1000 + index}Mi"}})],
            **spec,
        )
    return cluster


def _budgets() -> _Cluster:
    """Every job has a PodDisruptionBudget that allows nothing, and an urgent one arrives."""
    cluster = _Cluster()
    cluster.put_queue(parse_queue_policy(queue_policy(guaranteed=NODES, minRuntime="0s")))
    for index in range(1000):
        cluster.add(f"j{index}", 5)
        cluster.apply(claims.disruption_budget(f"b{index}", {keys.JOB_NAME: f"j{index}"}))
    cluster.wait(60)
    cluster.add("urgent", 5, priorityClassName=cluster.priority_class(1))
    return cluster


def _many_terms() -> _Cluster:
    """Among 20,000 pods: anti-affinity that no index helps with, and three spreads that cannot all hold."""
    cluster = _Cluster()
    for index in range(4 * NODES):
        cluster.apply(foreign_pod(f"d{index}", 0, f"n{index % NODES}"))
    absent = (
        [{"key": f"l{term}-{n}", "operator": "DoesNotExist"} for n in range(30)] for term in range(MAX_TERMS)
    )
    terms = [{"topologyKey": "row", "labelSelector": {"matchExpressions": each}} for each in absent]
    cluster.add("shy", 2, affinity={"podAntiAffinity": {REQUIRED: terms}})
    spread = {
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {keys.JOB_NAME: "wide"}},
    }
    spreads = [spread | {"topologyKey": key} for key in (ZONE, "rack", keys.HOSTNAME)]
    cluster.add("wide", 4000, topologySpreadConstraints=spreads)
    return cluster


def _many_volumes() -> _Cluster:
    """Jobs that each claim one of 10,000 local volumes, and one at the limit of claims, under 500 quotas."""
    cluster = _Cluster()
    cluster.apply(claims.storage_class("local", "kubernetes.io/no-provisioner"))
    cluster.apply(*(claims.resource_quota(f"q{index}", {"pods": JOBS + index}) for index in range(500)))
    for index in range(2 * NODES):
        node = f"n{index % NODES}"
        local = claims.volume(f"v{index}", "ReadWriteOnce", {keys.HOSTNAME: node}, storageClassName="local")
        cluster.apply(local, claims.csi_node(node, 2 * MAX_CLAIMS))
    for index in range(100):
        cluster.apply(claims.volume_claim(f"own{index}", "ReadWriteOnce", "local"))
        cluster.add(f"j{index}", **claims.mounting(f"own{index}"))
    shared = [f"shared{index}" for index in range(MAX_CLAIMS)]
    cluster.apply(*(each for name in shared for each in claims.bound_claim(name)))
    cluster.add("wide", 2000, **claims.mounting(*shared))
    return cluster


WORKLOADS: dict[str, Callable[[], _Cluster]] = {
    "10,000 equal jobs": partial(_sweep, 0),
    "10,000 distinct jobs": partial(_sweep, 1),
    "10,000 jobs that each name a node": _one_for_each_node,
    "200 elastic jobs": partial(_second_wave, 200),
    "2,000 elastic jobs": partial(_second_wave, 2000),
    "host ports": _host_ports,
    "node affinity terms": _node_terms,
    "pod affinity and spread": _rules,
    "volumes, DRA and a ResourceQuota": _claims,
    "1,000 disruption budgets": _budgets,
    "terms at their limits": _many_terms,
    "local volumes, claims and quotas": _many_volumes,
}


def run() -> Iterator[tuple[str, Figures]]:
    for name in WORKLOADS:
        yield name, in_own_process(measure, name)


def measure(name: str) -> Figures:
    cluster = WORKLOADS[name]()
    cluster.wait(301)
    began, explainer = time.process_time(), queries.Explainer(cluster.view, cluster.now)
    for key in queries.waiting(cluster.view):
        explainer.diagnose(key)
    whole = cluster.reading + sum(cluster.passes) + time.process_time() - began
    figures = {"longest pass, ms": 1000 * max(cluster.passes), "reading, planning and reasons, s": whole}
    figures["longest report, ms"] = 1000 * max(_reports(cluster.view))
    cluster.view.touch()
    figures["one more pass, ms"] = 1000 * sum(cluster.timed())
    figures["peak memory, MiB"], objects = own_mib(), _objects()
    for job in list(cluster.jobs):
        cluster.delete(job)
    del explainer
    cluster.wait(60)
    return figures | {"objects left once the jobs are deleted, percent": 100 * _objects() / objects}


def _reports(view: View) -> Iterator[float]:
    """The time of each question that the gauges and the policies' status ask in one piece."""
    of_waiting = (
        partial(each, reasons=set(Reason)) for each in (queries.awaited_pools, queries.nodes_lacking)
    )
    for ask in (queries.queues, queries.pools, *of_waiting):
        began = time.process_time()
        ask(view)
        yield time.process_time() - began


def _objects() -> int:
    gc.unfreeze()
    return len(gc.get_objects())
