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

    def __init__(self, seed, trees=False):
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
        self.leaves, self.parents, self.limits = sorted(self.guarantees), {}, {}
        if trees:
            self._grow_trees(total)
        for queue, gpus in self.guarantees.items():
            limit = {"limit": {keys.GPU: self.limits[queue]}} if queue in self.limits else {}
            parent = {"parent": self.parents[queue]} if queue in self.parents else {}
            world.queue(queue, quotas=[{"pool": "default", "guaranteed": {keys.GPU: gpus}} | limit], **parent)
        self.specs = {}
        for number in range(rng.randint(2, 7)):
            self.submit(name := f"j{number}", self._spec())
            if name not in world.settle().sizes():
                world.delete(name)
        world.wait(1000).events.clear()
        self.probe = self._spec(probe=True)
        self.sizes = world.sizes()
        self.pods = [(pod.job.name, pod.node, pod.worker) for pod in world.pods.values() if pod.bound]

    def _grow_trees(self, total):
        """Four leaves, under parents that may keep a part of their guarantees to themselves."""
        rng, self.leaves = self._rng, list("abcd")
        self.parents = rng.choice(
            [
                {"a": "x", "b": "x", "c": "y", "d": "y"},
                {"a": "x", "b": "x", "c": "y", "x": "y"},
                {"a": "x", "b": "x", "c": "y", "x": "z", "y": "z", "d": "z"},
            ]
        )
        self.guarantees = dict.fromkeys((*self.leaves, *self.parents.values()), 0)
        owners = rng.sample(sorted(self.guarantees), 3)
        for _ in range(total):
            for queue in self._path(rng.choice(owners)):
                self.guarantees[queue] += 1
        self.limits = {
            q: n + rng.choice([0, 2, 4]) for q, n in self.guarantees.items() if rng.random() < 0.25
        }

    def _path(self, queue):
        return [queue, *self._path(self.parents[queue])] if queue in self.parents else [queue]

    def _side(self, queue, other):
        """The part of its path that the other does not share."""
        return [each for each in self._path(queue) if each not in self._path(other)]

    def _spec(self, probe=False):
        rng, rich = self._rng, self._rich
        workers, elastic = rng.randint(1, 3), not probe and rng.random() < self._elastic
        return Spec(
            rng.choice(self.leaves),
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
        used = Counter(dict.fromkeys(self._path(probe.queue), probe.charge))
        for job, node, worker in pods:
            need = self.specs[job].worker if worker else self.specs[job].launcher
            free[node] = _less(free[node], need)
            used.update(dict.fromkeys(self._path(self.specs[job].queue), need[0]))
        return all(used[each] <= self.limits.get(each, 999) for each in self._path(probe.queue)) and any(
            sum(
                _room(_less(each, probe.launcher) if name == host else each, probe.worker)
                for name, each in free.items()
            )
            >= probe.workers
            for host in free
            if _room(free[host], probe.launcher) > 0
        )

    def _firm(self, queue, without=()):
        running = (self.specs[name] for name in self.sizes if name not in without)
        return sum(each.charge for each in running if queue in self._path(each.queue))

    def is_entitled(self, evicted, against):
        own = [name for name in evicted if self.specs[name].queue == self.probe.queue]
        side = self._side(self.probe.queue, against)
        return any(self._firm(each, own) + self.probe.charge <= self.guarantees[each] for each in side)

    def may_evict(self, evicted):
        victims = [self.specs[name] for name in evicted]
        for victim in victims:
            if victim.queue == self.probe.queue:
                if victim.priority >= self.probe.priority:
                    return False
            elif not self.is_entitled(evicted, victim.queue):
                return False
            for queue in self._side(victim.queue, self.probe.queue):
                largest = max(each.charge for each in victims if queue in self._path(each.queue))
                if self._firm(queue, evicted) + largest <= self.guarantees[queue]:
                    return False
        return True

    def makes_room(self, evicted):
        """With any choice of the spare workers that the probe is sure to have a right to."""
        rest = Counter(pod for pod in self.pods if pod[0] not in evicted)
        choices = []
        for name, size in self.sizes.items():
            spec = self.specs[name]
            if name not in evicted and (
                spec.queue == self.probe.queue or self.is_entitled(evicted, spec.queue)
            ):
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
