"""Mixed jobs run to their end while controllers, the API server, nodes and the cloud fail around them.

The default is a short form. `FULL_FAULT_TEST=SEED` runs the full one. The seed fixes the jobs and the order
of the faults, but not how the processes interleave.
"""

import json
import os
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from urllib3.exceptions import HTTPError

from admission.accounting.records import read_series
from admission.model import keys
from sandbox import wait_for
from sandbox.builders import capacity_pool, priority_class
from sandbox.client import ApiError
from sandbox.standin_autoscaler import Cloud, StandInAutoscaler
from tests.support.faults import Faults, leader_among, usage_written_until
from tests.support.observer import Observer
from tests.support.random_jobs import QUOTAS, Workload
from tests.support.steps import add_nodes, add_queue
from tidegate.reports.history.tally import tally

SEED = os.environ.get("FULL_FAULT_TEST")
JOBS, ROUNDS = (200, 3) if SEED else (30, 1)
NODES = 8
AUTOSCALING = {"minNodes": NODES, "maxNodes": 14, "timeout": "4s", "spareWorkers": {"keepNodesFor": "1s"}}
STUCK_AFTER = 180  # seconds in which no job ends
PATIENCE = 90  # seconds for which one job may stand still beside room for it
TIMERS = {
    "growDelay": "500ms",
    "minRuntime": "1s",
    "reserveAfter": "10s",
    "recoveryTimeout": "3s",
    "lostNodeTimeout": "8s",
}
OVER = object()


def status_of(job):
    return json.loads(job["metadata"]["annotations"][keys.STATUS])


def drive(workload, lanes, controllers):
    """Jobs keep coming until there have been enough, and every fault is over."""
    finished, deadline = 0, time.monotonic() + STUCK_AFTER
    while lanes or finished < max(JOBS, len(workload.submitted)):
        if lanes or len(workload.submitted) < JOBS:
            workload.top_up()
        workload.run_launchers()
        lanes = [lane for lane in lanes if next(lane, OVER) is not OVER]
        assert not workload.observer.violations, "\n".join(workload.observer.violations)
        for controller in controllers:
            assert controller.running, f"{controller.name} exited:\n{controller.logs()[-4000:]}"
        if workload.finished > finished:
            finished, deadline = workload.finished, time.monotonic() + STUCK_AFTER
        assert time.monotonic() < deadline, f"stuck:\n{unfinished(workload.observer)}"
        time.sleep(0.1)


def unfinished(observer):
    jobs = (job for job in observer.snapshot("mpijobs") if status_of(job)["reason"] != "Finished")
    return "\n".join(f"{job['metadata']['name']}: {status_of(job)} {job.get('status')}" for job in jobs)


def outcome(job):
    true = {each["type"] for each in job["status"]["conditions"] if each["status"] == "True"}
    return "Succeeded" if "Succeeded" in true else "Failed"


@contextmanager
def noting_writes(box):
    """The moments up to which usage was written. Between two, the records keep hours and not every change."""
    moments, done = set(), threading.Event()

    def poll():
        while not done.wait(0.5):
            with suppress(ApiError, HTTPError):
                moments.update(usage_written_until(box))

    (thread := threading.Thread(target=poll)).start()
    try:
        yield moments
    finally:
        done.set()
        thread.join()


def check_usage(box, observer, began, faults, writes):
    """A crash may lose what the controllers had not written yet. All the rest must be there, once."""
    ended = time.time()

    def complete():
        series, _ = read_series(box.api.list("usagerecords"))
        return series and observer.gpu_hours(series[-1].until + 1, ended) == 0 and series

    series = wait_for(complete, timeout=60)

    def recorded(since, until):
        return sum(tally(series, since, until).only("queue", each).hours.sum() for each in QUOTAS)

    def hours_outside(blind):
        spans, since = [], began
        for first, last in sorted(blind):
            spans.append((since, max([since, *(each for each in writes.copy() if each <= first)])))
            since = max(since, min([ended, *(each for each in writes.copy() if each >= last)]))
        spans.append((since, ended))
        return [sum(count(*span) for span in spans) for count in (recorded, observer.gpu_hours)]

    # After an outage, the observer and the controllers each learn of the changes when they next reconnect.
    # So either may count more there.
    outages, crashes = faults.outages, []
    for back_at in faults.back_at:
        # Each series but the first begins at the last write of the one before.
        last_write = max([began, *(each.begins for each in series[1:] if each.begins <= back_at)])
        crashes += [(last_write, back_at)] if back_at - last_write <= 60 else []
    ours, theirs = hours_outside(outages + crashes)
    with_crashes, whole = hours_outside(outages), observer.gpu_hours(began, ended)
    margin = 0.01 * whole
    print(f"GPU hours: {ours:.4f} of {theirs:.4f}")
    print(f"with the crashes: {with_crashes[0]:.4f} of {with_crashes[1]:.4f}")
    print(f"in all: {recorded(began, ended):.4f} of {whole:.4f}")
    print(f"outages: {[(round(down - began), round(up - began)) for down, up in faults.outages]}")
    print(f"series: {[(round(e.begins - began), round(e.until - began)) for e in series]}")
    print(f"back from crashes at: {[round(each - began) for each in faults.back_at]}")
    assert ours == pytest.approx(theirs, abs=margin) and with_crashes[0] <= with_crashes[1] + margin


@pytest.mark.slow
def test_no_fault_breaks_a_limit_starts_a_launcher_early_or_strands_a_job(box, tidegate):
    add_nodes(box, NODES)
    box.api.create(capacity_pool("default", {}, autoscaling=AUTOSCALING))
    box.api.create(priority_class("high", 100))
    for queue, (guaranteed, limit) in QUOTAS.items():
        add_queue(box, queue, guaranteed, limit, **TIMERS)
    tidegate.stop_controllers()
    controllers = [tidegate.start_controller(wait=False, args=["--lease-seconds", "4"]) for _ in range(2)]

    began = time.time()
    limits = {queue: 8 * limit for queue, (_, limit) in QUOTAS.items()}
    with (
        Observer(box.api, limits, PATIENCE) as observer,
        noting_writes(box) as writes,
        StandInAutoscaler(box, Cloud(unneeded_seconds=1)) as autoscaler,
    ):
        workload = Workload(box, observer, random.Random(f"jobs {SEED}"))
        faults = Faults(box, controllers, workload, random.Random(f"faults {SEED}"), autoscaler)
        kinds = faults.of_control(), faults.of_nodes(), faults.of_the_cloud()
        lanes = [faults.in_turn(kind, ROUNDS, JOBS) for kind in kinds]
        drive(workload, lanes, controllers)
        holding = "status.phase!=Failed,status.phase!=Succeeded"  # One that ended with its job is kept.
        wait_for(lambda: not box.api.list("pods", labels=f"{keys.JOB_ROLE}=worker", fields=holding))
        check_usage(box, observer, began, faults, writes)
        asking = ("pods", "provisioningrequests", "podtemplates")
        wait_for(lambda: not any(box.api.list(each, labels=keys.NODE_REQUEST) for each in asking))
        wait_for(lambda: not autoscaler.nodes)
    assert autoscaler.ordered and not observer.violations

    jobs = box.api.list("mpijobs")
    expected = {
        name: "Failed" if work.exit_code else "Succeeded" for name, work in workload.submitted.items()
    }
    assert {job["metadata"]["name"]: outcome(job) for job in jobs} == expected
    assert len(observer.launches) >= len(jobs)

    for node in faults.broken_nodes:
        box.api.delete("nodes", node)

    def nothing_leaked():
        leader = wait_for(lambda: leader_among(controllers))
        return (leader.metric("tidegate_quota_used"), leader.metric("tidegate_pool_free")) == (0, 8 * NODES)

    wait_for(nothing_leaked)
    for controller in controllers:
        assert "Traceback" not in controller.logs()

    events = Counter(
        e["reason"] for e in box.api.list("events") if e["source"].get("component") == "tidegate"
    )
    print(f"jobs: {dict(workload.kinds)}\nfaults: {dict(faults.done)}\nEvents: {dict(events)}")
    print(
        f"{len(box.kubelet.rejected)} pods rejected; longest standstill {observer.longest_standstill:.0f} s"
    )
    print(
        f"{observer.changes} changes checked, {len(observer.launches)} launches; peak {dict(observer.peak)}"
    )
