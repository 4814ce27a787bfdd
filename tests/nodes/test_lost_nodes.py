"""A node is cut off, and stays so: its pods run on, and no kubelet confirms their deletion."""

import pytest

from sandbox import wait_for
from tests.support.training import PATIENCE
from tests.support.workloads import node_of


@pytest.fixture(autouse=True)
def impatient_queue(real_box, tidegate):
    real_box.api.patch("queuepolicies", "research", {"spec": {"lostNodeTimeout": "5s"}})


def next_launcher(job, first):
    def started():
        launcher = job.launcher
        return launcher if launcher and launcher["metadata"]["uid"] != first["metadata"]["uid"] else None

    return wait_for(started, f"another launcher of {job.name}", PATIENCE)


def test_a_rigid_job_starts_again_on_the_other_nodes(real_box, gangs):
    job = gangs.submit("rigid")
    first = gangs.wait_met(job)
    lost = next(node for node in job.nodes if node != node_of(first))

    real_box.cut_off(lost)
    next_launcher(job, first)
    assert set(job.nodes) == real_box.nodes.keys() - {lost}
    gangs.finish(job)


def test_an_elastic_job_trains_on_and_replaces_its_worker(real_box, training):
    training.limit(1, 2)
    training.submit().wait_ranks(2, steps=3)
    lost = training.other_node

    real_box.cut_off(lost)
    training.wait(lambda: set(training.job.nodes) == real_box.nodes.keys() - {lost}, "a replacement")
    training.wait_ranks(2, steps=3)
    training.finish(repeated=2)


def test_an_elastic_job_that_loses_its_launcher_starts_again_on_the_other_nodes(real_box, training):
    training.limit(2, 2)
    training.submit().wait_ranks(2)
    lost = node_of(training.launcher_pod)

    real_box.cut_off(lost)
    training.launcher_pod = next_launcher(training.job, training.launcher_pod)
    training.wait_ranks(2)
    assert lost not in map(node_of, training.job.pods())
    training.finish()
