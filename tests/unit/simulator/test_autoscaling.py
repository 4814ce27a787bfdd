"""Node start-up time, idle removal and node hours."""

import pytest

TRACE = "name,submit_seconds,gpus,run_seconds\na,0,8,3570\nb,4000,4,570\nc,20000,4,1470\n"
POLICY = """
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata: {name: default}
spec: {namespaceSelector: {}, quotas: [{pool: default}, {pool: spot, spareOnly: true}]}
---
apiVersion: tidegate.io/v1alpha1
kind: CapacityPool
metadata: {name: spot}
spec: {autoscaling: {maxNodes: 9, spareWorkers: {addNodes: %s}}}
"""


def test_jobs_wait_for_new_nodes_and_idle_ones_stop_costing(simulate):
    fixed, rented = simulate.json(TRACE), simulate.json(TRACE, "--node-startup 5m")
    assert [job["wait_seconds"] for job in rented["jobs"]] == [300, 0, 300]
    assert (fixed["node_hours"], fixed["nodes_added"]) == (pytest.approx(2 * 21500 / 3600, abs=1e-3), 0)
    assert (rented["node_hours"], rented["nodes_added"]) == (
        pytest.approx((4500 + 5200 + 1800) / 3600, abs=1e-3),
        3,
    )
    assert rented["gpu_use"] == pytest.approx((8 * 3600 + 4 * 600 + 4 * 1500) / (4 * 11500), abs=1e-4)


def test_quick_removal_trades_waiting_for_node_hours(simulate):
    result = simulate.json(TRACE, "--node-startup 5m --idle-removal 0s")
    assert [job["wait_seconds"] for job in result["jobs"]] == [300, 300, 300] and result["node_hours"] < 3
    assert (
        "Node hours" in simulate(TRACE, "--idle-removal 1m").stdout
        and "Node hours" not in simulate(TRACE).stdout
    )


@pytest.mark.parametrize(("adds", "sizes"), [("false", [4]), ("true", [4, 8])])
def test_a_policy_says_whether_spare_workers_add_spot_nodes(simulate, adds, sizes):
    trace = "name,submit_seconds,gpus,min_gpus,max_gpus,run_seconds\na,0,4,4,16,4:4000 16:1000\n"
    [job] = simulate.json(trace, "--pool spot=1", POLICY % adds)["jobs"]
    assert [gpus for _, gpus in job["sizes"]] == sizes


def test_a_start_up_beyond_the_timeout_and_a_job_beyond_the_pool_both_come_to_an_end(simulate):
    jobs = simulate.json(TRACE + "huge,0,64,10\n", "--node-startup 1h")["jobs"]
    assert jobs[0]["wait_seconds"] >= 3600 and "at its maxNodes" in jobs[-1]["never_runs"]


def test_a_bad_duration_is_refused(simulate):
    assert "is not a duration; write one such as" in simulate(TRACE, "--node-startup 5", code=2).stderr
