"""Time limits, backfill, start estimates and maintenance, with the real API server and scheduler."""

import time

import pytest

from admission.model import keys
from admission.model.times import format_time, parse_time
from sandbox import ApiError, wait_for
from sandbox.builders import capacity_pool, mpijob, queue_policy

pytestmark = pytest.mark.usefixtures("tidegate")


def limited(name, workers, limit, **rest):
    return mpijob(name, workers, annotations={keys.TIME_LIMIT: limit}, **rest)


def test_a_limit_above_the_queues_maximum_is_refused_at_submit_and_in_an_edit(box):
    box.api.create(queue_policy(maxTimeLimit="72h"))
    box.api.create(queue_policy("debug", maxTimeLimit="10m"))
    with pytest.raises(ApiError, match="73h is above the maxTimeLimit of queue research; write at most 72h"):
        box.submit(limited("train", 1, "73h"))
    job = box.submit(limited("train", 1, "72h"))
    with pytest.raises(ApiError, match="maxTimeLimit of queue research"):
        job.annotate(keys.TIME_LIMIT, "100h")
    with pytest.raises(ApiError, match="maxTimeLimit of queue debug"):
        job.patch({"metadata": {"labels": {keys.QUEUE: "debug"}}})
    box.api.patch("queuepolicies", "research", {"spec": {"maxTimeLimit": "1h"}})
    job.annotate(keys.PAUSED, "true")
    assert job.state == "Paused"


def test_a_short_job_is_backfilled_and_the_waiting_gang_is_told_when_it_starts(box, cli):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=2, reserveAfter="0s"))
    long = box.submit(limited("long", 1, "1h")).wait_running()
    big = box.submit(mpijob("big", 2))
    starts_by = big.wait(lambda: big.status.get("startsBy"), "given an estimate")
    assert parse_time(starts_by) - parse_time(long.status["admittedAt"]) == pytest.approx(3632.5, abs=0.5)

    late, short = box.submit(limited("late", 1, "2h")), box.submit(limited("short", 1, "1m"))
    assert short.wait_running().status["backfill"]["aheadOf"] == "default/big"
    late.wait(lambda: "no time limit" in late.status.get("startsByNote", ""), "told why there is no estimate")
    rows = {each["name"]: each for each in cli.json("jobs")["items"]}
    assert (rows["big"]["startsBy"], rows["late"]["startsBy"], rows["long"]["timeLimitSeconds"]) == (
        starts_by,
        None,
        3600,
    )
    assert starts_by in cli("jobs").stdout
    assert f"{starts_by}, in 1h" in cli("explain big").stdout.replace("59m", "1h")

    long.annotate(keys.TIME_LIMIT, "3h")
    big.wait(
        lambda: parse_time(big.status["startsBy"]) - parse_time(starts_by) == pytest.approx(7200, abs=1),
        "put off",
    )
    for job in (late, long, short):
        job.delete()
    assert "startsBy" not in big.wait_running().status


def test_nodes_are_emptied_for_maintenance_and_used_again_after_it(box):
    box.add_nodes(1)
    box.api.create(queue_policy())
    job = box.submit(mpijob("train", 1)).wait_running()
    window = {"start": format_time(time.time() + 20), "end": format_time(time.time() + 3600)}
    box.api.create(capacity_pool("default", {}, maintenance=[window]))
    job.wait_event(f"is due for maintenance at {window['start']}")
    wait_for(lambda: not job.pods())
    job.wait(lambda: job.status.get("startsBy") == window["end"], "told of the window's end")

    window = {"start": format_time(time.time() - 10), "end": format_time(time.time() + 2)}
    box.api.patch("capacitypools", "default", {"spec": {"maintenance": [window]}})
    assert parse_time(job.wait_running().status["admittedAt"]) >= parse_time(window["end"])
