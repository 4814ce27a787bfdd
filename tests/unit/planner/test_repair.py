"""What happens to an admitted gang when the world does not go to plan."""

from admission.model import keys
from admission.model.pods import EVICTED
from admission.model.quantities import ONE
from tests.support.world import World


def with_sidecar(resource, amount):
    def inject(info):
        requests = dict(info.shape.requests)
        if keys.GPU in requests:
            requests[resource] = requests.get(resource, 0) + amount * ONE
        return info._replace(shape=info.shape.having(requests=tuple(requests.items())))

    return inject


def test_the_launcher_waits_for_the_slowest_worker_and_a_failed_start_backs_off():
    world = World(nodes=2)
    world.unready.add("train-worker-1")
    world.submit("train", 2)
    assert world.wait(899).pods["train-launcher"].gated
    status = world.wait(2).jobs["train"].status
    assert (
        status.message
        == "requeued because it was not running within 15m: only 1 of its 2 worker pods were ready"
    )
    assert world.wait(55).sizes() == {}
    assert world.wait(10).sizes() == {"train": 2}
    assert world.wait(900 + 100).sizes() == {}


def test_a_planned_node_that_somebody_takes_is_replaced():
    world = World(nodes=3)
    world.submit("train", 2)
    world.pass_alone()
    world.foreign("other", 8, "n0")
    assert sorted(world.settle().workers("train")) == ["n1", "n2"]
    assert world.told("Requeued") == []


def test_with_no_other_node_the_gang_is_requeued_before_any_pod_is_released():
    world = World(nodes=2)
    world.submit("train", 2)
    world.pass_alone()
    world.foreign("other", 8, "n0")
    assert (world.settle().told("Requeued"), world.pods_of("train")) == (["train"], [])
    world.remove("other")
    assert world.settle().sizes() == {"train": 2}


def test_an_injected_sidecar_moves_the_worker_to_a_node_that_holds_it():
    world = World(nodes=1)
    world.node("roomy", allocatable={"cpu": "128"})
    world.inject = with_sidecar("cpu", 100)
    world.submit("train")
    assert (world.settle().workers("train"), world.told("Requeued")) == (["roomy"], [])


def test_a_pod_that_turns_out_too_large_is_requeued_once_even_across_a_restart():
    world = World(nodes=2)
    world.inject = with_sidecar("cpu", 100)
    world.submit("train")
    world.wait(3600).restart()
    assert (world.wait(3600).told("Requeued"), world.why("train").reason) == (["train"], "NeverFits")


def test_injected_gpus_cannot_take_a_queue_above_its_limit():
    world = World(nodes=2, guaranteed=1, limit=1)
    world.inject = with_sidecar(keys.GPU, 1)
    world.submit("train", 2, gpus=4)
    assert (world.wait(3600).sizes(), world.why("train").reason) == ({}, "NeverFits")


def test_a_failed_worker_is_replaced_before_a_waiting_gang_can_take_its_node():
    world = World(nodes=2)
    world.submit("train", 2), world.submit("waiting")
    failed = world.settle().pods["train-worker-1"]
    world.put_pod(failed, phase="Failed", ready=False)
    assert world.settle().pods["train-worker-1"].uid != failed.uid
    assert (world.sizes(), world.jobs["train"].status.reason) == ({"train": 2}, "Running")


def test_a_rigid_worker_that_has_done_its_work_is_not_started_again():
    world = World(nodes=2)
    world.submit("train", 2)
    world.put_pod(world.settle().pods["train-worker-1"], phase="Succeeded", ready=False)
    assert world.wait(3600).pods["train-worker-1"].phase == "Succeeded"
    assert world.told("Requeued") == []


def test_a_rigid_gang_that_loses_a_node_for_good_is_requeued_after_the_recovery_timeout():
    world = World(nodes=2)
    world.submit("train", 2)
    world.settle().lose_node("n1")
    assert world.wait(119).jobs["train"].status.reason == "Recovering"
    assert (world.wait(2).told("Requeued"), world.pods_of("train")) == (["train"], [])


def test_an_evicted_gang_keeps_its_place_while_its_pods_leave():
    world = World(nodes=2)
    world.submit("train", 2), world.submit("younger", 2)
    world.lingering.add("train")
    world.terminate(world.settle().pods["train-worker-0"], disruption=EVICTED)
    assert world.settle().sizes() == {}
    world.lingering.clear()
    assert (world.settle().sizes(), world.told("Requeued")) == ({"train": 2}, ["train"])


def test_a_pod_that_never_exits_keeps_its_own_node_only_and_is_named_once():
    world = World(nodes=2)
    world.submit("old", 2), world.submit("large", 2), world.submit("small")
    world.lingering.add("old")
    world.settle().pause("old")
    world.settle().remove("old-worker-0")
    world.remove("old-launcher")
    assert world.wait(600).sizes() == {"small": 1}
    assert world.usage() == {("research", "default"): 16 * ONE}
    assert world.told("PodStuck") == ["old"]


def test_workers_that_a_finished_job_keeps_stay_charged():
    world = World(nodes=2)
    world.submit("done", 2, run_policy={"cleanPodPolicy": "None"}), world.submit("next")
    world.settle().finish("done")
    assert world.wait(3600).sizes() == {}
    assert (world.jobs["done"].status.reason, world.told("PodsRemain")) == ("PodsRemain", ["done"])
    world.delete("done")
    assert world.settle().sizes() == {"next": 1}


def test_deleting_or_shrinking_a_queue_kills_nothing_but_draining_it_does():
    world = World(nodes=2)
    world.submit("train", 2)
    world.settle().queue("research", 0, limit=0)
    world.wait(3600).delete_queue("research")
    world.queue("other", 2)
    world.submit("rival", queue="other")
    assert world.wait(3600).sizes() == {"train": 2}
    world.queue("research", 2, stopPolicy="HoldAndDrain")
    assert world.settle().sizes() == {"rival": 1}


def test_after_a_restart_unpinned_gangs_get_their_nodes_before_anything_new():
    world = World(nodes=2)
    world.submit("first", 2)
    world.pass_alone()
    world.submit("urgent", 2, priority=9)
    world.restart()
    assert world.settle().sizes() == {"first": 2}


def test_a_finished_job_frees_its_nodes_although_its_launcher_runs_on():
    world = World(2)
    world.submit("first", 2)
    world.submit("second", 2)
    world.put_job(world.settle().jobs["first"], finished=True)
    assert world.settle().sizes() == {"second": 2}
    assert [pod.name for pod in world.pods_of("first")] == ["first-launcher"]
