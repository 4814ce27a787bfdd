"""What a job asks of Kueue, what it may do with the answer, and when the quota goes back."""

from dataclasses import replace

import pytest

from admission.capacity.kueue.decide import PENDING_EXTRAS, disown
from admission.capacity.kueue.setup import Flavor
from admission.model import keys
from admission.model.reasons import Cause
from tests.support.kueue_world import Books


def running(nodes=4, quota=4, **policy):
    books = Books(nodes, **policy)
    books.submit("train", 2, up_to=16)
    return books.fill(quota)


def pod_sets(books, workload):
    return {each["name"]: each["count"] for each in books.stored[workload.name]["spec"]["podSets"]}


def test_the_base_is_the_minimum_gang_at_the_capped_priority():
    books = Books(4, maxPriority=50)
    books.submit("train", 2, up_to=4, priority=70)
    [base] = books.settle().workloads()
    assert pod_sets(books, base) == {"launcher": 1, "worker": 2}
    assert books.stored[base.name]["spec"]["priority"] == 50
    assert (base.local_queue, base.requests) == ("training", {keys.GPU: "8"})
    [owner] = books.stored[base.name]["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (books.jobs["train"].uid, True)
    assert books.sizes() == {}
    assert books.admit(base).sizes() == {"train": 2}


def test_reserved_quota_is_not_enough_while_admission_checks_are_open():
    books = Books(2)
    books.submit("train", 2)
    base = books.settle().base()
    books.mark(base, "QuotaReserved", True)
    books.mark(base, "Admitted", False, message="not all checks are ready")
    assert books.settle().sizes() == {}
    assert books.holding().says() == "not all checks are ready"


@pytest.mark.parametrize(("nodes", "asked"), [(2, 0), (3, 1), (12, PENDING_EXTRAS)])
def test_extras_are_asked_for_only_where_nodes_are_free_and_a_few_at_a_time(nodes, asked):
    books = running(nodes, quota=2)
    extras = books.workloads("extra")
    assert [pod_sets(books, each) for each in extras] == [{"worker": 1}] * asked
    assert all(books.stored[each.name]["spec"]["priority"] < -(10**9) for each in extras)


def test_an_extra_is_withdrawn_when_its_node_is_taken():
    books = running(3, quota=2)
    [free] = books.nodes.keys() - books.workers("train")
    books.foreign("notebook", node=free)
    assert books.settle().workloads("extra") == []


def test_extras_admitted_one_by_one_make_one_resize():
    books = running(12, quota=10)
    assert books.sizes() == {"train": 10}
    assert books.told("Grown") == ["train"]
    assert sum(each.condition("PodsReady").true for each in books.workloads()) == 9


def test_no_extra_is_asked_for_before_the_job_may_grow():
    books = running(4, growDelay="60s")
    assert books.workloads("extra") == []
    assert len(books.wait(60).workloads("extra")) == 2


@pytest.mark.parametrize("victim", [0, 1])
def test_whichever_extra_is_preempted_its_quota_goes_back_after_a_worker_has_left(victim):
    books = running()
    extra = books.workloads("extra")[victim]
    books.lingering.add("train")
    books.evict(extra)
    assert (books.sizes(), books.held()) == ({"train": 3}, 4)
    books.lingering.clear()
    assert books.settle().held() == 3
    assert extra.uid not in {each.uid for each in books.workloads()}


def test_a_job_that_cannot_shrink_in_time_is_requeued():
    books = running(maxDrainTimeout="2m")
    [launcher] = (pod for pod in books.pods_of("train") if pod.coordinator)
    books.put_pod(launcher, ready=False)
    books.evict(books.workloads("extra")[0])
    assert books.wait(110).sizes() == {"train": 4}
    assert books.wait(15).jobs["train"].status.last_requeue.cause is Cause.KUEUE
    assert books.held() == 0


@pytest.mark.parametrize(
    ("reason", "back_in_line"),
    [("Preempted", True), ("PodsReadyTimeout", False), ("ClusterQueueStopped", False)],
)
def test_an_evicted_base_requeues_the_job_and_goes_back_after_the_pods(reason, back_in_line):
    books = running()
    books.lingering.add("train")
    books.evict(before := books.base(), reason)
    assert (books.sizes(), books.held()) == ({}, 4)
    books.lingering.clear()
    [base] = books.settle().workloads()
    assert (base.uid, base.reserved, base.used) == (before.uid, False, False)
    assert base.condition("Requeued").true is back_in_line
    assert books.admit(base).sizes() == {"train": 2}


def test_quota_goes_back_when_the_nodes_do_not_fit_for_longer_each_time():
    books = Books(1, startTimeout="10s")
    books.submit("train", 2)
    for backoff in (10, 20, 40):
        books.admit(books.settle().base())
        assert books.wait(9).held() == 2
        assert books.wait(1).held() == 0
        assert "the nodes did not fit within 10s" in books.holding().says()
        assert not books.wait(backoff - 2).base().condition("Requeued").true
        assert books.wait(2).base().condition("Requeued").true
    assert books.pods == {}


def test_an_admitted_gang_takes_nodes_from_extras_when_quota_exceeds_the_nodes():
    books = running()
    books.submit("second", 2)
    assert books.fill(2, "second").sizes() == {"train": 2, "second": 2}
    assert books.workloads("extra") == []


def test_an_extra_in_another_flavor_is_given_back_unused():
    books = running(3, quota=2)
    books.setup.flavors["", "spot"] = Flavor({})
    books.admit(*books.workloads("extra"), flavor="spot")
    assert (books.sizes(), books.held()) == ({"train": 2}, 2)
    assert books.workloads("extra")[0].condition("Requeued").reason == "NotInBaseFlavor"


def test_pods_ready_follows_the_minimum_gang():
    books = Books(2)
    books.submit("train", 2, up_to=3)
    books.unready.add("train-worker-1")
    assert books.fill(2).base().condition("PodsReady")[:2] == (False, "WaitForStart")
    books.put_pod(books.pods["train-worker-1"], ready=True)
    assert books.settle().base().condition("PodsReady").true
    books.lose_node("n1")
    assert books.settle().base().condition("PodsReady")[:2] == (False, "WaitForRecovery")


@pytest.mark.parametrize(("succeeded", "outcome"), [(True, "Succeeded"), (False, "Failed")])
def test_finished_is_reported_when_the_workers_have_gone(succeeded, outcome):
    books = running()
    books.lingering.add("train")
    books.put_job(books.jobs["train"], succeeded=succeeded)
    books.finish("train")
    assert books.settle().held() == 4
    for pod in books.pods_of("train"):
        books.remove(pod.name)
    [base] = books.settle().workloads()
    assert base.condition("Finished")[:2] == (True, outcome)


def test_an_edit_to_a_waiting_job_replaces_its_base():
    books = Books(4)
    books.submit("train", 2, up_to=4)
    books.settle().declare("train", 3, 4)
    assert books.settle().base().workers == 3
    assert [verb for verb, _ in books.sent] == ["create", "delete", "create"]


def test_only_tidegates_own_workloads_of_a_namesake_are_deleted():
    base = running().base()
    others = [replace(base, name="old", job_uid="gone"), replace(base, name="kueues", job_uid="x", role=None)]
    assert [(w.verb, w.name) for w in disown([base, *others], base.job_uid)] == [("delete", "old")]


def live_through(crash_after):
    """Grows, shrinks, grows back, is evicted, starts again and ends. Returns the quota and size at each."""
    books = Books(4)
    books.crash_after = crash_after
    books.submit("train", 2, up_to=4)
    steps = (
        lambda: books.fill(4),
        lambda: books.evict(books.workloads("extra")[0]),
        lambda: books.fill(4),
        lambda: books.evict(books.base()),
        lambda: books.fill(4),
        lambda: books.pause("train"),
    )
    seen = []
    for step in steps:
        step()
        seen.append((books.settle().held(), len(books.workers("train"))))
    return books, seen


def test_a_crash_after_any_write_changes_no_outcome():
    calm, expected = live_through(None)
    assert expected == [(4, 4), (3, 3), (4, 4), (0, 0), (4, 4), (0, 0)]
    for writes in range(1, len(calm.sent) + 1):
        books, seen = live_through(writes)
        assert (seen, books.stored) == (expected, {}), calm.sent[writes - 1]
