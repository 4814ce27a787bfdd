"""What the stand-in does not know: cohorts, Kueue's own time-outs, and its MPIJob integration."""

import pytest

from sandbox import real_kueue
from sandbox.builders import kueue_object, mpijob
from sandbox.waiting import wait_for
from tests.support.kueue_peer import elastic, launcher_uid

pytestmark = pytest.mark.skipif(not real_kueue.is_available(), reason="needs KUEUE_BIN and KUEUE_CRDS")


def test_a_job_borrows_in_its_cohort_and_shrinks_when_the_lender_reclaims(box, kueue):
    kueue.set_up(nodes=4, quota=2)
    spec = box.api.get("clusterqueues", "gpus")["spec"] | {"cohortName": "all"}
    lender = spec | {"preemption": {"reclaimWithinCohort": "Any"}}
    box.api.create(kueue_object("ClusterQueue", "lender", **lender))
    box.api.create(kueue_object("LocalQueue", "lender", clusterQueue="lender"))
    box.api.patch("clusterqueues", "gpus", {"spec": spec})
    job = box.submit(elastic()).wait_running(4)
    launcher = launcher_uid(job)
    kueue.submit_batch_job("batch", pods=2, queue="lender")
    wait_for(lambda: kueue.running_pods("batch") == 2)
    assert launcher_uid(job.wait_running(2)) == launcher
    assert kueue.held(job) == 2


def test_kueues_pods_ready_timeout_evicts_only_a_job_that_does_not_start(box, no_kueue):
    no_kueue.install(waitForPodsReady={"timeout": "8s", "requeuingStrategy": {"backoffBaseSeconds": 1}})
    try:
        no_kueue.set_up(nodes=4, quota=4)
        sound = box.submit(elastic("sound", high=3)).wait_running(3)
        uids = sound.uids
        pull = box.kubelet.slow_pull("slow-worker-*")
        slow = box.submit(mpijob("slow", 1))
        slow.wait(lambda: slow.status.get("requeues"), "requeued")
        assert "PodsReady timeout" in slow.status["lastRequeue"]["message"]
        pull.release()
        slow.wait_running()
        assert sound.uids == uids
    finally:
        no_kueue.stop()


def test_a_job_that_kueues_own_integration_takes_is_not_fought_over(box, no_kueue):
    no_kueue.install(manageJobsWithoutQueueName=True)
    try:
        no_kueue.set_up(nodes=1, quota=0)
        job = box.submit(mpijob("train", 1))
        assert "manageJobsWithoutQueueName" in no_kueue.wait_ready_reason("KueueManagesJobs")
        no_kueue.wait_says(job, "Kueue's own integration has taken the job")
        assert len(box.api.list("workloads")) == 1
    finally:
        no_kueue.stop()
