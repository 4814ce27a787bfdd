"""Small random clusters of mixed nodes, and every legal way to make room in them, by enumeration.

It knows the rules of docs/policies.md, and none of the planner's code.
"""

import random
from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

from admission.model import keys
from sandbox.builders import container, horovodrun
from tests.support.world import World


class Spec(NamedTuple):
    queue: str
    workers: int
    up_to: int | None
    priority: int
    worker: tuple[int, int, int]  # GPUs, cores and GiB
    launcher: tuple[int, int, int]

    @property
    def charge(self):
        return self.workers * self.worker[0] + self.launcher[0]


def _limits(amounts):
    named = zip((keys.GPU, "cpu", "memory"), amounts, ("", "", "Gi"), strict=True)
    return {"limits": {name: f"{amount}{unit}" for name, amount, unit in named if amount}}


def _room(free, need):
    return min([have // each for have, each in zip(free, need, strict=True) if each] or [99])


def _less(free, need):
    return tuple(have - each for have, each in zip(free, need, strict=True))


def _subsets(items):
    return (set(each) for size in range(len(items) + 1) for each in combinations(items, size))


class Case:
    """A cluster in which jobs have run past their minRuntime, and a probe that is about to be submitted."""

    def __init__(self, seed):
        rng, world = random.Random(seed), World()
        self.world, self._rng, self._rich, self._elastic = (
            world,
            rng,
            rng.random() < 0.6,
            rng.choice([0, 0.5]),
        )
        sizes = [
            (rng.choice([2, 4, 4, 8, 8]), rng.choice([16, 32, 64]), rng.choice([64, 128]))
            for _ in range(rng.randint(2, 4))
        ]
        self.nodes = {f"n{number}": size for number, size in enumerate(sizes)}
        for name, (gpus, cores, memory) in self.nodes.items():
            world.node(name, gpus, allocatable={"cpu": str(cores), "memory": f"{memory}Gi"})
        total = sum(size[0] for size in sizes)
        low, high = sorted(rng.randint(0, total) for _ in range(2))
        self.guarantees = rng.choice(
            [{"a": low, "b": total - low}, {"a": low, "b": high - low, "c": total - high}]
        )
        for queue, gpus in self.guarantees.items():
            world.queue(queue, quotas=[{"pool": "default", "guaranteed": {keys.GPU: gpus}}])
        self.specs = {}
        for number in range(rng.randint(2, 7)):
            self.submit(name := f"j{number}", self._spec())
            if name not in world.settle().sizes():
                world.delete(name)
        world.wait(1000).events.clear()
        self.probe = self._spec(probe=True)
        self.sizes = world.sizes()
        self.pods = [(pod.job.name, pod.node, pod.worker) for pod in world.pods.values() if pod.bound]

    def _spec(self, probe=False):
        rng, rich = self._rng, self._rich
        workers, elastic = rng.randint(1, 3), not probe and rng.random() < self._elastic
        return Spec(
            rng.choice(sorted(self.guarantees)),
            workers,
            workers + rng.randint(1, 4) if elastic else None,
            rng.choice([0, 0, 1]) + probe * rng.choice([0, 1]),
            (rng.choice([1, 1, 2, 2, 4]), rich * rng.choice([0, 4, 8, 16]), rich * rng.choice([0, 16, 32])),
            (0 if elastic else rng.choice([0, 0, 0, 1, 2]), rich * rng.choice([0, 1, 8]), 0),
        )

    def submit(self, name, spec):
        self.specs[name] = spec
        command = horovodrun(spec.workers, spec.up_to) if spec.up_to else ["mpirun", "train"]
        self.world.submit(
            name,
            spec.workers,
            spec.up_to,
            spec.priority,
            queue=spec.queue,
            worker={"containers": [container(resources=_limits(spec.worker))]},
            launcher={"containers": [container(command=command, resources=_limits(spec.launcher))]},
        )

    def fits_beside(self, pods):
        free, probe = dict(self.nodes), self.probe
        for job, node, worker in pods:
            free[node] = _less(free[node], self.specs[job].worker if worker else self.specs[job].launcher)
        return any(
            sum(
                _room(_less(each, probe.launcher) if name == host else each, probe.worker)
                for name, each in free.items()
            )
            >= probe.workers
            for host in free
            if _room(free[host], probe.launcher) > 0
        )

    def _firm(self, queue, without=()):
        return sum(
            self.specs[n].charge for n in self.sizes if self.specs[n].queue == queue and n not in without
        )

    def is_entitled(self, evicted):
        return self._firm(self.probe.queue, evicted) + self.probe.charge <= self.guarantees[self.probe.queue]

    def may_evict(self, evicted):
        for queue, guarantee in self.guarantees.items():
            if victims := [self.specs[name] for name in evicted if self.specs[name].queue == queue]:
                if queue == self.probe.queue:
                    legal = all(each.priority < self.probe.priority for each in victims)
                else:
                    still_borrows = (
                        self._firm(queue, evicted) + max(each.charge for each in victims) > guarantee
                    )
                    legal = still_borrows and self.is_entitled(evicted)
                if not legal:
                    return False
        return True

    def makes_room(self, evicted):
        """With any choice of the spare workers that the probe is sure to have a right to."""
        rest = Counter(pod for pod in self.pods if pod[0] not in evicted)
        choices = []
        for name, size in self.sizes.items():
            spec = self.specs[name]
            if name not in evicted and (spec.queue == self.probe.queue or self.is_entitled(evicted)):
                workers = sorted(pod for pod in self.pods if pod[0] == name and pod[2])
                choices.append(set(combinations(workers, size - spec.workers)))
        return any(self.fits_beside((rest - Counter(sum(each, ()))).elements()) for each in product(*choices))

    def legal_evictions(self):
        return [each for each in _subsets(self.sizes) if self.may_evict(each) and self.makes_room(each)]

    def faults(self):
        """Submits the probe. Returns what the planner did wrong, and what it did."""
        world, legal = self.world, self.legal_evictions()
        self.submit("probe", self.probe)
        started = "probe" in world.wait(30).sizes()
        for_probe = [e for e in world.events if "default/probe" in e.message and e.about.name in self.sizes]
        evicted = {e.about.name for e in for_probe if e.reason == "Preempted"}
        wrong = {
            "refused, though it could legally get room": legal and not started,
            "disturbed others, and did not start": for_probe and not started,
            "disturbed others, though it fitted": for_probe and self.fits_beside(self.pods),
            "evicted against the rules": not self.may_evict(evicted),
            "evicted where a shrink would do": evicted and set() in legal,
            "evicted a gang that could have been spared": any(each < evicted for each in legal),
        }
        done = "evicted" if evicted else "shrank or moved" if for_probe else "fitted" if started else "waited"
        return [name for name, found in wrong.items() if found], done
