"""Time limits, backfill, estimates, maintenance and LeastServed, as the simulator reports them."""

import pytest

HEAD = "name,submit_seconds,gpus,run_seconds,time_limit_seconds,restartable\n"


def policy(queue="", pool=""):
    return f"""
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata: {{name: default}}
spec: {{namespaceSelector: {{}}, quotas: [{{guaranteed: {{nodes: 2}}}}], {queue}}}
---
apiVersion: tidegate.io/v1alpha1
kind: CapacityPool
metadata: {{name: default}}
spec: {{{pool}}}
"""


def test_a_job_is_stopped_at_its_limit_and_left_out_of_the_times(simulate):
    trace = HEAD + "exact,0,4,600,600,\nover,0,4,1000,250,\n"
    document = simulate.json(trace)
    exact, over = document["jobs"]
    assert (exact["finish_seconds"], over["stopped"]) == (
        630,
        "it reaches its time limit with 75% of its work left",
    )
    assert [document[key] for key in ("finished_jobs", "time_limit_stops", "evictions")] == [1, 1, 0]
    assert "stopped at its time limit: 1 job ('over')" in simulate(trace).stderr


def test_backfill_and_the_error_of_the_estimates_are_reported(simulate):
    trace = HEAD + "long,0,4,3000,3600,\nbig,10,8,100,200,\nshort,20,4,60,100,\n"
    document = simulate.json(trace, policy=policy("reserveAfter: 0s"))
    assert [job["sizes"][0][0] for job in document["jobs"]] == [0, 3030, 20]
    assert document["backfilled_jobs"] == 1 and document["jobs"][1]["starts_by_seconds"] == 3663
    assert document["start_estimates"] == {
        "jobs": 1,
        "kept": 1,
        "median_error_seconds": 633,
        "p95_error_seconds": 633,
        "median_wait_seconds": 3020,
    }
    assert "100% started by then" in simulate(trace, policy=policy("reserveAfter: 0s")).stdout


@pytest.mark.parametrize(("restartable", "finish"), [("true", 5190), ("", 5190), ("false", 6160)])
def test_an_evicted_job_starts_over_unless_it_is_restartable(simulate, restartable, finish):
    trace = HEAD.replace("time_limit_seconds", "priority")
    trace += f"low,0,8,5000,0,{restartable}\nhigh,1000,8,100,1,\n"
    assert simulate.lives(trace)["low"][1] == finish


@pytest.mark.parametrize(("restartable", "start"), [("true", 1000), ("false", 5030)])
def test_least_served_evicts_only_a_restartable_job_and_the_baseline_keeps_its_order(
    simulate, restartable, start
):
    trace = HEAD + f"long,0,8,5000,,{restartable}\nshort,1000,8,100,,\n"
    for document in (
        simulate.json(trace, "--order LeastServed"),
        simulate.json(trace, policy=policy("order: LeastServed")),
    ):
        assert [run["jobs"][1]["sizes"][0][0] for run in (document, document["rigid"])] == [start, 5030]


def test_with_reports_a_job_that_growth_slows_goes_back(simulate):
    trace = (
        "name,submit_seconds,gpus,min_gpus,max_gpus,run_seconds\nother,0,4,,,500\njob,1,4,4,8,4:5000 8:6000\n"
    )
    sizes = [
        [size for _, size in simulate.lives(trace, f"--order LeastServed {flag}")["job"][0]]
        for flag in ("", "--reports")
    ]
    assert sizes == [[4, 8], [4, 8, 4]]
    assert "add --order LeastServed" in simulate(trace, "--reports", code=2).stderr


@pytest.mark.parametrize(("arrival", "day"), [("0", "1970-01-01"), ("2027-01-12T00:00:00Z", "2027-01-12")])
def test_a_maintenance_window_is_placed_by_the_traces_dates(simulate, arrival, day):
    window = f"maintenance: [{{start: {day}T01:00:00Z, end: '{day}T02:00:00Z'}}]"
    lives = simulate.lives(
        HEAD + f"short,{arrival},4,60,100,\nlong,{arrival},4,60,,\n", policy=policy(pool=window)
    )
    assert [sizes[0][0] for sizes, _ in lives.values()] == [0, 7200]


@pytest.mark.parametrize(
    ("queue", "pool", "error"),
    [
        ("defaultTimeLimit: 2h, maxTimeLimit: 1h", "", "is above maxTimeLimit"),
        ("maxTimeLimit: 0s", "", "leaves no time to run"),
        ("order: Shortest", "", "write Age or LeastServed"),
        ("", "maintenance: [{start: 2027-01-12, end: 2027-01-13}]", "write one such as 2027-01-12T08:00:00Z"),
        ("", "maintenance: [{start: 2027-01-12T09:00:00Z, end: 2027-01-12T08:00:00Z}]", "is not after start"),
    ],
)
def test_a_bad_policy_is_refused(simulate, queue, pool, error):
    assert error in simulate.error(HEAD + "a,0,1,1,,\n", policy=policy(queue, pool))
