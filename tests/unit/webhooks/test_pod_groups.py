"""Pods of an mpi-operator that runs with --gang-scheduling."""

import pytest

from admission.kinds.shared.gang_schedulers import LEFT_GROUP
from admission.model import keys
from sandbox.builders import horovodrun, mpijob
from tests.support.reviewed import admitted, worker
from webhooks.reviews.pods import review_pod

VOLCANO = "scheduling.k8s.io/group-name"
PLUGINS = "scheduling.x-k8s.io/pod-group"


def grouped(mark, group="train", role="worker"):
    pod = worker(schedulerName="gang")
    pod["metadata"]["annotations" if mark == VOLCANO else "labels"][mark] = group
    pod["metadata"]["labels"][keys.JOB_ROLE] = role
    return pod


def is_in_group(pod, mark):
    return mark in pod["metadata"]["labels"] | pod["metadata"]["annotations"]


def job(elastic=False, min_available=None):
    policy = None if min_available is None else {"schedulingPolicy": {"minAvailable": min_available}}
    command = horovodrun(2, 8) if elastic else ["mpirun"]
    return admitted(mpijob("train", 4, command=command, run_policy=policy), replicas=4)


@pytest.mark.parametrize("role", ["worker", "launcher"])
@pytest.mark.parametrize(("mark", "scheduler"), [(VOLCANO, "default-scheduler"), (PLUGINS, "gang")])
@pytest.mark.parametrize(("elastic", "min_available"), [(False, None), (False, 5), (True, None), (True, 3)])
def test_a_pod_leaves_a_group_that_would_wait_for_gated_pods(role, mark, scheduler, elastic, min_available):
    pod = review_pod(grouped(mark, role=role), owner := job(elastic, min_available))
    assert not is_in_group(pod, mark) and LEFT_GROUP in pod["metadata"]["labels"]
    assert pod["spec"]["schedulerName"] == scheduler
    assert review_pod(pod, owner) == pod


@pytest.mark.parametrize("mark", [VOLCANO, PLUGINS])
@pytest.mark.parametrize(("elastic", "min_available"), [(False, 4), (False, 0), (True, 2), (True, 1)])
def test_it_stays_in_one_that_the_minimum_of_workers_fills(mark, elastic, min_available):
    pod = review_pod(grouped(mark), job(elastic, min_available))
    assert is_in_group(pod, mark) and pod["spec"]["schedulerName"] == "gang"


def test_it_leaves_a_group_of_the_users_own_whose_size_is_unknown():
    assert not is_in_group(review_pod(grouped(PLUGINS, "mine"), job(min_available=1)), PLUGINS)


def test_a_released_jobs_pod_and_a_pod_in_no_group_keep_their_scheduler():
    assert is_in_group(review_pod(grouped(VOLCANO), mpijob("train")), VOLCANO)
    assert review_pod(worker(schedulerName="volcano"), job())["spec"]["schedulerName"] == "volcano"
