"""`--elastic` gives rigid jobs ranges, and `--scaling` says how fast they are in them."""

import pytest

from tidegate.simulator.elastic import Elasticity
from tidegate.simulator.reading import read_trace

HEADER = "name,submit_seconds,gpus,min_gpus,gpus_per_worker,run_seconds\n"


def widened(row, least=0.5, most=2):
    return Elasticity(least, most, 0.9).widen(read_trace((HEADER + row).encode()).jobs[0])


@pytest.mark.parametrize(
    ("row", "sizes"),
    [
        ("a,0,1,,,900", (1, 2)),
        ("a,0,5,,,900", (3, 10)),
        ("a,0,24,,8,900", (16, 48)),
        ("a,0,8,,8,900", (8, 16)),
        ("a,0,8,7,,900", (7, 8)),
        ("a,0,8,,,6:1000 8:900 12:800", (6, 12)),
        ("a,0,9000,,,900", (4500, 10000)),
    ],
)
def test_a_range_is_in_whole_workers_and_within_what_the_trace_says(row, sizes):
    job = widened(row)
    assert (job.min_gpus, job.max_gpus) == sizes


def test_each_doubling_gains_the_same():
    job = widened("a,0,4,,,3240", 0.25, 4)
    seconds = [1 / job.speed(gpus) for gpus in (1, 2, 4, 8, 16)]
    assert seconds == pytest.approx([10497.6, 5832, 3240, 1800, 1000])


@pytest.mark.parametrize(
    ("options", "gpus", "seconds"),
    [("--elastic", 8, 500), ("--elastic --scaling 0.75", 8, 600), ("--elastic 0.5:1", 4, 900)],
)
def test_the_rigid_run_stays_as_it_was(simulate, options, gpus, seconds):
    document = simulate.json(HEADER + "a,0,4,,,900", options)
    [job], [rigid] = document["jobs"], document["rigid"]["jobs"]
    assert (job["sizes"], job["finish_seconds"], rigid["finish_seconds"]) == ([[0, gpus]], 30 + seconds, 930)


def test_the_assumption_is_stated(simulate):
    trace, options = HEADER + "a,0,4,,,900\nb,0,2,1,,900", "--elastic 0.25:2 --scaling 0.8"
    stated = simulate.json(trace, options)["trace"]
    assert stated["elastic"] == {"min_factor": 0.25, "max_factor": 2, "scaling": 0.8, "jobs": 1}
    [assumption] = stated["assumptions"]
    assert "twice the GPUs make a job 1.6 times as fast" in assumption
    assert assumption in " ".join(simulate(trace, options).stdout.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--elastic 2:8", "0 < MIN <= 1 <= MAX"),
        ("--elastic 0:2", "0 < MIN <= 1 <= MAX"),
        ("--elastic --scaling 90", "write from 0.5"),
        ("--elastic --scaling nan", "write from 0.5"),
        ("--scaling 0.9", "--scaling needs --elastic"),
    ],
)
def test_a_bad_option(simulate, options, message):
    assert message in simulate(HEADER + "a,0,4,,,900", options, code=2).stderr
