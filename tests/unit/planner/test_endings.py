"""What a finished job's status says about how it ended."""

from dataclasses import replace

import pytest

from admission.model.pods import EVICTED, Exit
from admission.model.status import status_json
from tests.support.world import World

LOG = "for its log, run `kubectl logs -n default train-launcher`"
NO_LOG = "`kubectl logs` has nothing to show, because the launcher's pod has been deleted"
RETRIES = {"failure": "BackoffLimitExceeded"}

# fmt: off
ENDINGS = {
    "success": ({"exit": Exit(0, "Completed")}, {"succeeded": True}, ("Succeeded", 0, None), "succeeded"),
    "an error": ({"exit": Exit(3, "Error")}, RETRIES, ("Failed", 3, "BackoffLimitExceeded"),
                 "failed: its launcher exited with code 3, with no retry left (BackoffLimitExceeded)"),
    "no memory": ({"exit": Exit(137, "OOMKilled")}, RETRIES, ("Failed", 137, "OOMKilled"),
                  "failed: its launcher exited with code 137 (OOMKilled)"),
    "a drain": ({"exit": Exit(143, "Error"), "disruption": EVICTED}, RETRIES, ("Failed", 143, EVICTED),
                f"failed: its launcher exited with code 143 ({EVICTED})"),
    "a rejection": ({"kubelet_reason": "OutOfcpu"}, RETRIES, ("Failed", None, "OutOfcpu"),
                    "failed: its launcher failed (OutOfcpu)"),
    "a deadline": ({"exit": Exit(143, "Error")}, {"failure": "DeadlineExceeded"},
                   ("Failed", None, "DeadlineExceeded"),
                   "failed: it ran past its activeDeadlineSeconds (DeadlineExceeded)"),
}
# fmt: on


def running():
    world = World(1)
    world.submit("train")
    return world.settle()


def stored(world):
    document = status_json(world.settle().jobs["train"].status)
    return tuple(map(document.get, ("outcome", "exitCode", "failureCause"))), document["message"]


@pytest.mark.parametrize(("launcher", "job", "fields", "words"), ENDINGS.values(), ids=ENDINGS)
def test_the_outcome_is_stored_and_outlasts_the_launcher_and_the_controller(launcher, job, fields, words):
    world = running()
    world.put_pod(
        world.pods["train-launcher"], phase="Succeeded" if "succeeded" in job else "Failed", **launcher
    )
    world.put_job(world.jobs["train"], finished=True, **job)
    assert stored(world) == (fields, f"{words}; {LOG}")
    world.remove("train-launcher")
    world.restart()
    assert stored(world) == (fields, f"{words}; {NO_LOG}")


def test_the_exit_code_is_that_of_the_crash_and_not_of_the_deletion_that_follows():
    world = running()
    world.put_pod(world.pods["train-launcher"], exit=Exit(3, "Error"))
    world.terminate(world.pods["train-launcher"], exit=Exit(143, "Error"))
    world.remove("train-launcher")
    world.put_job(world.jobs["train"], finished=True, **RETRIES)
    assert stored(world)[0] == ("Failed", 3, "BackoffLimitExceeded")


def test_an_exit_code_that_arrives_after_the_jobs_end_is_added():
    world = running()
    world.put_job(world.jobs["train"], finished=True, **RETRIES)
    assert stored(world)[0] == ("Failed", None, "BackoffLimitExceeded")
    world.put_pod(world.pods["train-launcher"], phase="Failed", exit=Exit(3, "Error"))
    assert stored(world)[0] == ("Failed", 3, "BackoffLimitExceeded")


def test_a_job_that_an_earlier_release_finished_is_not_written_again():
    world = running()
    world.finish("train")
    job = world.settle().jobs["train"]
    world.put_job(job, status=replace(job.status, ending=None, message="finished"))
    assert stored(world) == ((None, None, None), "finished")
