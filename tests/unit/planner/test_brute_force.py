"""On small clusters the planner's choice of victims is as good as trying every choice."""

import os
import random
from collections import Counter

import pytest

from tests.support.brute_force import Case
from tests.support.world import World


def compare(seeds, trees):
    outcomes = {seed: Case(seed, trees).faults() for seed in seeds}
    assert {seed: faults for seed, (faults, _) in outcomes.items() if faults} == {}
    done = Counter(done for _, done in outcomes.values())
    print(dict(done))
    assert len(done) == 4 and min(done.values()) > len(seeds) / 50


@pytest.mark.parametrize("trees", [False, True])
def test_no_gang_is_refused_and_nobody_is_evicted_without_need(trees):
    compare(range(100), trees)


def test_nor_when_only_the_queues_in_the_way_are_looked_at_as_on_a_large_cluster(monkeypatch):
    monkeypatch.setattr("admission.planner.preemption.simulate.SMALL_CLUSTER", -1000)
    compare(range(2100, 2160), trees=True)


@pytest.mark.slow
@pytest.mark.parametrize("trees", [False, True])
def test_nor_in_two_thousand_more_cases(trees):
    compare(range(100, 2100), trees)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIDEGATE_SEEDS", 20))))
def test_on_a_large_cluster_of_whole_node_workers_a_gang_gets_all_that_the_sums_promise(seed):
    """There the search is bounded, and brute force is out of reach. But where a worker goes cannot matter."""
    rng, world, jobs = random.Random(seed), World(nodes=150), {}
    guarantees = {queue: rng.choice([0, 10, 30, 50]) for queue in "abc"}
    for queue, guaranteed in guarantees.items():
        world.queue(queue, guaranteed, minRuntime="0s", reserveAfter="100h")
    while sum(least for _, least, _ in jobs.values()) < rng.randrange(110, 140):
        name = f"j{len(jobs)}"
        queue, least, priority = jobs[name] = (
            rng.choice("abc"),
            rng.choice([1, 1, 2, 7]),
            rng.choice([0, 0, 1]),
        )
        world.submit(name, least, least + 9 if rng.random() < 0.04 else None, priority, queue=queue)
    sizes = world.wait(3600).sizes()

    used, spare = Counter(), Counter()
    for name, (queue, least, _) in jobs.items():
        used[queue] += least
        spare[queue] += sizes[name] - least
    free = 150 - sum(sizes.values())
    lower = sum(least for queue, least, priority in jobs.values() if queue == "a" and not priority)
    borrowed = sum(max(0, used[queue] - guarantees[queue]) for queue in "bc")
    as_reclaimer = min(guarantees["a"] - used["a"], free + spare.total() + borrowed)
    most = max(1, lower + max(free + spare["a"], as_reclaimer))
    workers = rng.choice([most, rng.randint(1, most)])

    world.submit("urgent", workers, queue="a", priority=1)
    assert world.settle().sizes().get("urgent") == workers
    evicted = [jobs[name][1] for name in world.told("Preempted")]
    assert not evicted or free + spare["a"] + sum(evicted) - min(evicted) < workers
