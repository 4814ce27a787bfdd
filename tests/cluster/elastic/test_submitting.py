"""What the author of an elastic job hears from the API server, and what then becomes of the job."""

from pathlib import Path

import pytest

from admission.model import keys
from sandbox.builders import horovodrun, mpijob
from sandbox.client import ApiError
from sandbox.jobs import Job
from tests.support.steps import add_nodes, add_queue, catch_up, wait_training

pytestmark = pytest.mark.usefixtures("tidegate")

EXAMPLE = Path(__file__).parents[3] / "manifests/examples/elastic-pytorch"


def test_the_example_is_told_its_range_and_grows_to_it(box):
    add_nodes(box, 1)
    add_queue(box)
    said = box.kubectl("apply", "-k", EXAMPLE).stderr
    assert "Warning: this job is elastic: Tidegate will resize it between 2 and 4 processes" in said
    wait_training(Job(box.api, "elastic-pytorch"), 4)


def test_elastic_flags_on_mpirun_get_a_warning_and_the_job_keeps_its_size(box):
    add_nodes(box, 3)
    add_queue(box)
    command = ["mpirun", "python", "train.py", "--host-discovery-script", "x", "--min-np", "1"]
    job = box.submit(mpijob("train", 2, command=command))
    [warning] = box.api.warnings
    assert "not elastic" in warning and "horovodrun -np" in warning
    job.wait_running(2)
    catch_up(box)
    assert job.replicas == 2


def test_a_bad_range_is_refused_at_submit_and_on_a_running_job(box):
    add_nodes(box, 2)
    add_queue(box)
    with pytest.raises(ApiError, match="mpirun, which cannot resize; remove the range"):
        box.submit(mpijob("train", annotations={keys.MIN_NP: "1", keys.MAX_NP: "2"}))
    job = wait_training(box.submit(mpijob("train", command=horovodrun(2, 4))), 2)
    with pytest.raises(ApiError, match="min-np 2 is above max-np 1; lower the first or raise the second"):
        job.annotate(keys.MAX_NP, "1")
    assert tuple(job.status["declared"].values()) == (2, 4)
