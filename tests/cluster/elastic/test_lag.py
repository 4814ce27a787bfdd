"""However late mpi-operator acts or a write lands, no worker is lost silently and no GPU leaks."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob
from sandbox.faultproxy import FaultProxy
from sandbox.standin_operator import StandInOperator
from tests.support.observer import Observer
from tests.support.steps import (
    add_nodes,
    add_queue,
    catch_up,
    elastic,
    leaving,
    listed,
    uid,
    wait_training,
    window,
)

pytestmark = pytest.mark.usefixtures("tidegate")


@pytest.fixture
def job(box):
    """It trains on all four nodes."""
    add_nodes(box, 4)
    add_queue(box)
    return wait_training(box.submit(elastic("train", 1, 4)), 4)


def test_a_shrink_and_a_growth_that_the_operator_sees_together_lose_no_worker(box, job):
    kept = set(map(uid, job.workers[:2]))
    box.operator.freeze()
    job.annotate(keys.MAX_NP, "2")
    assert listed(wait_training(job, 2)) == kept  # Tidegate removed the pods itself.
    job.annotate(keys.MAX_NP, "4")
    wait_for(lambda: window(job) == (1, 4))

    box.operator.thaw()
    assert kept < listed(wait_training(job, 4))


def test_a_growth_that_the_operator_has_not_acted_on_can_be_taken_back(box, job):
    job.annotate(keys.MAX_NP, "2")
    kept = listed(wait_training(job, 2))
    box.operator.freeze()
    job.annotate(keys.MAX_NP, "4")
    wait_for(lambda: window(job) == (1, 4))
    rigid = box.submit(mpijob("rigid", 2)).wait_state("Admitted")

    box.operator.thaw()
    rigid.wait_running()
    assert listed(wait_training(job, 2)) == kept


def test_a_shrink_and_a_pause_that_the_operator_sees_together_leave_no_worker_behind(box, job, tidegate):
    box.operator.freeze()
    commit = box.kubelet.never_exit("train-worker-*")
    job.annotate(keys.MAX_NP, "2")
    wait_for(lambda: job.replicas == 2)
    job.annotate(keys.PAUSED, "true")
    catch_up(box)
    assert tidegate.controller.metric("tidegate_quota_used", queue="research") == 32

    box.operator.thaw()
    commit.release()
    box.submit(mpijob("rigid", 4)).wait_running()
    wait_for(lambda: not job.pods())


def test_resizes_in_quick_succession_settle_behind_a_slow_operator(box, job):
    if not isinstance(box.operator, StandInOperator):
        pytest.skip("only the stand-in can be slowed")
    first, launcher = uid(job.workers[0]), uid(job.launcher)
    box.operator.lag = 0.3
    for size in (2, 4, 1, 3, 2, 4, 3):
        job.annotate(keys.MAX_NP, str(size))
        wait_for(lambda size=size: window(job) == (1, size))
    box.submit(mpijob("rigid", 1)).wait_running()
    assert first in listed(wait_training(job, 3))
    assert uid(job.launcher) == launcher


def test_a_shrink_that_was_cut_short_is_finished_by_the_next_controller(box, job, tidegate):
    commit = box.kubelet.never_exit("train-worker-*")
    rigid = box.submit(mpijob("rigid", 2))
    rigid.wait_reason("MakingRoom")
    wait_for(lambda: len(leaving(job)) == 2)
    kept, launcher = listed(job), uid(job.launcher)
    tidegate.stop_controllers()
    commit.release()
    wait_for(lambda: len(job.workers) == 2)
    assert listed(job) == kept  # Training needs no controller.

    tidegate.start()
    rigid.wait_running()
    assert (listed(wait_training(job, 2)), uid(job.launcher)) == (kept, launcher)
    assert not job.events("Grown")


def test_a_growth_that_gets_a_conflict_while_another_job_competes_stays_inside_the_limit(box, tidegate):
    add_nodes(box, 2)
    add_queue(box, guaranteed=3, limit=3)
    with FaultProxy(box) as proxy, Observer(box.api, {"research": 24}) as observer:
        tidegate.stop_controllers()
        account = box.service_account_kubeconfig("tidegate-controller", keys.NAMESPACE)
        tidegate.start_controller(env={"KUBECONFIG": str(proxy.kubeconfig(account))})
        job = wait_training(box.submit(observer.expect(elastic("train", 2, 4), minimum=2)), 2)
        wait_for(lambda: {"Running"} <= job.conditions and job.reason == "Running")
        catch_up(box)

        earlier = len(box.writes(keys.CONTROLLER_ACCOUNT))
        proxy.inject("stall", "mpijobs", "patch")
        proxy.calls.clear()
        box.add_nodes(3)
        wait_for(lambda: proxy.seen("patch", "mpijobs"))
        job.annotate("example.com/note", "written while the growth was on its way")
        rival = box.submit(observer.expect(mpijob("rival", 1), minimum=1))
        proxy.heal()

        rival.wait_running()
        wait_training(job, 2)
        writes = box.writes(keys.CONTROLLER_ACCOUNT)[earlier:]
        assert ("train", 409) in [(w["objectRef"].get("name"), w["responseStatus"]["code"]) for w in writes]
        rival.delete()
        wait_training(job, 3)
    assert not observer.violations
    assert observer.peak["research"] == 24
