"""A finished job says how it ended, and where its log is."""

import json
import re

from sandbox import wait_for
from sandbox.builders import mpijob
from tests.support.steps import add_queue


def test_success_a_kill_and_a_deadline_are_told_apart(box, tidegate):
    box.add_nodes(3)
    add_queue(box)
    good = box.submit(mpijob("good", 1))
    killed = box.submit(mpijob("killed", 1, run_policy={"backoffLimit": 0}))
    late = box.submit(mpijob("late", 1, run_policy={"activeDeadlineSeconds": 2}))
    box.finish(good)
    launcher = killed.wait(lambda: killed.launcher, "running")["metadata"]["name"]
    box.kubelet.finish(launcher, exit_code=137, reason="OOMKilled")
    wait_for(lambda: all("outcome" in job.status for job in (good, late)) and "exitCode" in killed.status)

    items = json.loads(tidegate.cli("jobs", "-o", "json").stdout)["items"]
    assert {job["name"]: (job["outcome"], job["exitCode"], job["failureCause"]) for job in items} == {
        "good": ("Succeeded", 0, None),
        "killed": ("Failed", 137, "OOMKilled"),
        "late": ("Failed", None, "DeadlineExceeded"),
    }
    assert re.search(r"killed .* Failed \(exit 137, OOMKilled\)", tidegate.cli("jobs").stdout)
    assert f"`kubectl logs -n default {launcher}`" in tidegate.cli("explain", "killed").stdout
