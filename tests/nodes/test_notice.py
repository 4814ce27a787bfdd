"""Real mpirun and Horovod jobs save on notice, and so lose no step to a stop."""

import shutil
from pathlib import Path

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import priority_class
from tests.support.training import PATIENCE
from tests.support.workloads import numbers_in


@pytest.mark.parametrize("signal", [{}, {keys.NOTICE_SIGNAL: "USR1"}], ids=["file", "signal"])
def test_an_mpirun_job_resumes_with_no_step_lost(real_box, tidegate, gangs, signal):
    """Its drain timeout is longer than this test waits, so it must be stopped as soon as it has saved."""
    real_box.api.patch("queuepolicies", "research", {"spec": {"minRuntime": "0s"}})
    job = gangs.start_saver("--signal" if signal else "", signal)
    if signal:
        job.annotate(keys.TIME_LIMIT, "1s")
        wait_for(lambda: not job.pods(), "its pods to go", PATIENCE)
        saved = int((gangs.control / "checkpoint").read_text())
        job.annotate(keys.TIME_LIMIT, "1h")
    else:
        real_box.api.create(priority_class("high", 100))
        urgent = gangs.submit("urgent", run_policy={"schedulingPolicy": {"priorityClass": "high"}})
        gangs.wait_met(urgent)
        saved = int((gangs.control / "checkpoint").read_text())
        gangs.finish(urgent)
    gangs.finish_saver(job, saved)


def test_elastic_horovod_reports_its_progress_and_saves_when_it_is_paused(real_box, tidegate, training):
    real_box.api.patch("queuepolicies", "research", {"spec": {"order": "LeastServed"}})
    shutil.copy(Path(__file__).parents[1] / "support/saving_horovod.py", training.control)
    command = training.launcher["command"]
    command[command.index("/control/paced.py") :] = ["/control/saving_horovod.py"]
    training.manifest["metadata"].setdefault("annotations", {})[keys.DRAIN_TIMEOUT] = "9m"
    training.limit(2, 3)
    job = training.submit().job
    progress = wait_for(lambda: job.status.get("progress"), "a report", PATIENCE)
    assert 0 < progress["done"] < 0.5 and progress["rates"][0][0] in (2, 3)

    job.annotate(keys.PAUSED, "true")
    wait_for(lambda: not job.pods(), "its pods to go", PATIENCE)
    saved = int((training.control / "checkpoint").read_text())
    job.annotate(keys.PAUSED, None)
    wait_for(lambda: len(numbers_in(training.control / "steps")) > saved + 5, "further steps", PATIENCE)
    training.hurry()
    wait_for(lambda: "Succeeded" in job.conditions, "a success", PATIENCE)
    steps = numbers_in(training.control / "steps")
    assert steps == list(range(1, len(steps) + 1))
