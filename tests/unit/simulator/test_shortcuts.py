"""The passes that the simulator saves, and the jobs that sharing leaves out, change no outcome."""

import random

import pytest

from admission.planner.actions import share
from tidegate.simulator.cluster import TraceCluster
from tidegate.simulator.elastic import Elasticity
from tidegate.simulator.reading import read_trace
from tidegate.simulator.replay import replay
from tidegate.simulator.setting import arrange, one_queue


def bursts(seed):
    """Elastic and rigid jobs on a cluster that is now idle and now overloaded."""
    pick, at = random.Random(seed), 0
    rows = ["name,submit_seconds,gpus,gpus_per_worker,run_seconds,time_limit_seconds"]
    for number in range(40):
        at += pick.choice([0, 10, 100, 3000])
        gpus, seconds = pick.choice([1, 2, 4, 8, 16]), pick.randrange(60, 4000)
        rows.append(f"j{number},{at},{gpus},{min(gpus, 4)},{seconds},{pick.choice([0, seconds // 3, 9000])}")
    jobs = read_trace("\n".join(rows).encode()).jobs
    return [Elasticity(0.5, 2, 0.9).widen(job) if pick.random() < 0.7 else job for job in jobs]


@pytest.mark.parametrize("least_served", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_replay_is_the_same_without_them(seed, least_served, monkeypatch):
    setting = arrange(one_queue(8), 8, 4, {}).with_queues(least_served=least_served)
    quick = replay(bursts(seed), setting)
    monkeypatch.setattr(TraceCluster, "_starts_whole", lambda *_: False)
    monkeypatch.setattr(share, "_has_enough_for", lambda *_: False)
    assert replay(bursts(seed), setting) == quick and any(each.resizes for each in quick)
