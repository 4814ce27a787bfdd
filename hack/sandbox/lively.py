"""A busy cluster for the page to show: racks, departments, people, a backlog, and a few things gone wrong."""

import itertools
import random
from contextlib import suppress

from admission.model import keys
from sandbox import ApiError, Sandbox, wait_for
from sandbox.builders import capacity_pool, foreign_pod, horovodrun, mpijob, queue_policy
from sandbox.client import Json
from sandbox.jobs import Job
from sandbox.kinds import batch_job

RACK, POOL = "example.com/rack", "h100"
RACKS, NODES_IN_A_RACK = 4, 8
# Each with its parent, and its guarantee in nodes.
QUEUES = {
    "language": (None, 21),
    "pretraining": ("language", 18),
    "alignment": ("language", 3),
    "perception": (None, 11),
    "vision": ("perception", 7),
    "speech": ("perception", 4),
}
# Name, queue, workers, GPUs of each, and the most workers of an elastic one.
RUNNING = (
    ("llm-70b", "pretraining", 10, 8, None),
    ("reward-model", "alignment", 3, 8, None),
    ("detector", "vision", 4, 8, None),
    ("segmenter", "vision", 3, 6, None),
    ("asr-large", "speech", 2, 8, 3),
    ("tts-sweep", "speech", 3, 2, None),
)
WAITING = (
    ("llm-ablation", "pretraining", 8, 8, None),
    ("video-encoder", "vision", 8, 8, None),
    ("preference-tuning", "alignment", 7, 8, None),
)
MOST_JOBS = 2000


class Lively:
    def __init__(self, box: Sandbox) -> None:
        self.box, self._rng, self._serial = box, random.Random(7), itertools.count(1)
        self._short: list[Job] = []

    def set_up(self) -> None:
        box = self.box
        box.api.create(capacity_pool(POOL, {"example.com/gpu": POOL}, topology=[RACK]))
        for rack, number in itertools.product("abcd"[:RACKS], range(1, NODES_IN_A_RACK + 1)):
            box.add_node(f"gpu-{rack}{number}", labels={"example.com/gpu": POOL, RACK: f"rack-{rack}"})
        for name, (parent, nodes) in QUEUES.items():
            timers = {"growDelay": "5s", "reserveAfter": "10m", "defaultTimeLimit": "6h"} if parent else {}
            box.api.create(queue_policy(name, nodes, pool=POOL, parent=parent, delegates=["admin"], **timers))
        for namespace in ("language", "perception", "notebooks"):
            box.add_namespace(namespace)
        box.api.create(foreign_pod("jupyter-0", 4, "gpu-d6", "notebooks"))
        box.cordon("gpu-d7")
        box.kubelet.set_node_ready("gpu-d8", False)
        for job in [box.submit(self._job(*each)) for each in RUNNING]:
            job.wait_reason("Running")
        for job in [box.submit(self._job(*each)) for each in WAITING]:
            wait_for(lambda: job.reason != "Pending")  # noqa: B023

    def step(self) -> None:
        """A short job comes, or the oldest goes."""
        if len(self._short) > self._rng.randint(1, 4):
            with suppress(ApiError):
                self._short.pop(0).delete()
        elif (serial := next(self._serial)) <= MOST_JOBS:
            queue = self._rng.choice([name for name, (parent, _) in QUEUES.items() if parent])
            job = batch_job(
                f"eval-{serial}", self._rng.randint(1, 2), gpus=self._rng.choice((1, 2, 4, 8)), queue=queue
            )
            job["metadata"] |= {
                "namespace": QUEUES[queue][0],
                "annotations": {keys.TIME_LIMIT: "20m", keys.USER: "evaluations"},
            }
            self._short.append(self.box.submit(job))

    def _job(self, name: str, queue: str, workers: int, gpus: int, most: int | None) -> Json:
        elastic = {"command": horovodrun(workers * gpus, most * gpus)} if most else {}
        namespace = str(QUEUES[queue][0])
        return mpijob(
            name,
            workers,
            queue=queue,
            namespace=namespace,
            gpus=gpus,
            slotsPerWorker=gpus,
            annotations={keys.USER: f"{queue}-team"},
            **elastic,
        )
