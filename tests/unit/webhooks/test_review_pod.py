"""What becomes of a managed job's new pods."""

from admission.model import keys
from sandbox.builders import horovodrun, mpijob
from tests.support.reviewed import admitted, worker
from webhooks.reviews.pods import review_pod


def test_a_rigid_worker_gets_the_gate_beside_its_own_and_cannot_name_its_node_or_account():
    forged = {keys.NODE: "n0", keys.ACCOUNT: "other/default"}
    pod = review_pod(worker(forged, schedulingGates=[{"name": "own"}]), admitted(mpijob("train")))
    assert pod == worker(schedulingGates=[{"name": "own"}, {"name": keys.GATE}])


def test_an_elastic_workers_drain_is_capped_by_its_queue_and_nothing_is_added_twice():
    job = admitted(mpijob("train", command=horovodrun(2, 4), annotations={keys.DRAIN_TIMEOUT: "720h"}))
    pod = review_pod(worker(), job)
    assert pod["spec"]["terminationGracePeriodSeconds"] == 600
    assert review_pod(pod, job) == pod


def test_the_pod_of_a_released_job_is_let_go_and_that_of_a_vanished_job_is_not():
    released = review_pod(worker(), mpijob("train"))
    assert "schedulingGates" not in released["spec"] and keys.MANAGED not in released["metadata"]["labels"]
    assert review_pod(worker(), None)["spec"]["schedulingGates"] == [{"name": keys.GATE}]
