"""The planner on jobs of made-up kinds, which it knows only as pod sets."""

from dataclasses import replace

from admission.model import keys
from admission.model.jobs import Job, PodSet, Template
from admission.model.keys import JobKey
from admission.model.needs import Needs
from admission.model.pods import EVICTED
from admission.model.quantities import ONE
from admission.model.reasons import State
from admission.model.shapes import NOTHING, PodInfo
from admission.model.status import Status, parse_status, render_status
from admission.planner import queries
from admission.planner.plan import plan
from tests.support.world import NS, World, job_key


def pod_set(name, count, gpus=0, cpus=1, **fields):
    needs = Needs((((keys.GPU, gpus * ONE), ("cpu", cpus * ONE)),), ())
    return PodSet(name, Template(PodInfo(NOTHING, NS, {}), needs), count, count, **fields)


def made_up(name, *pod_sets, **fields):
    key = JobKey(NS, name, "MadeUp")
    return Job(key, "made-up", "research", State.QUEUED, Status(), pod_sets, pod_sets[0].min, **fields)


def three_sets(**server):
    """Learners that wait for their servers, and a judge that waits for the learners."""
    return made_up(
        "rl",
        pod_set("learner", 2, gpus=8, starts_after=(1,)),
        pod_set("server", 2, **{"gpus": 4} | server),
        pod_set("judge", 1, starts_after=(0,)),
    )


def running(world):
    return sorted(name for name, pod in world.pods.items() if pod.bound and pod.live)


def test_one_pod_set_runs_once_all_its_pods_do_whatever_their_probes_say():
    world = World(nodes=2)
    world.hanging.add("n1")
    world.enqueue(made_up("plain", pod_set("task", 2, gpus=8)))
    assert world.settle().jobs["plain"].status.reason == "Starting"
    world.put_pod(next(pod for pod in world.pods.values() if pod.node == "n1"), phase="Running", ready=False)
    assert world.settle().jobs["plain"].status.reason == "Running"


def test_every_pod_set_is_charged_and_the_gang_waits_for_all_of_them():
    world = World(nodes=2, guaranteed=3)
    world.enqueue(three_sets())
    assert (world.settle().pods, world.why("rl").reason) == ({}, "NeverFits")
    world.node("n2")
    assert len(running(world.settle())) == 5
    assert world.usage() == {("research", "default"): 24 * ONE}


def test_pod_sets_start_in_their_order():
    world = World(nodes=3)
    world.unready |= {"rl-server-1", "rl-learner-0"}
    world.enqueue(three_sets())
    assert running(world.settle()) == ["rl-server-0", "rl-server-1"]
    world.put_pod(world.pods["rl-server-1"], ready=True)
    assert running(world.settle()) == ["rl-learner-0", "rl-learner-1", "rl-server-0", "rl-server-1"]
    world.put_pod(world.pods["rl-learner-0"], ready=True)
    assert "rl-judge-0" in running(world.settle())


def test_the_reason_names_the_pod_set_that_has_no_room():
    world = World(nodes=3)
    world.enqueue(three_sets(cpus=100))
    assert world.settle().why("rl").message.startswith("needs a node for its server")


def test_an_evicted_pod_is_replaced_or_requeues_the_gang_as_its_set_says():
    for on_loss, requeued in (("replace", []), ("requeue", ["rl"])):
        world = World(nodes=3)
        world.enqueue(three_sets(on_loss=on_loss))
        world.terminate(world.settle().pods["rl-server-0"], disruption=EVICTED)
        assert (len(running(world.wait(5))), world.told("Requeued")) == (5, requeued)


def test_kinds_preempt_each_other_and_the_stored_preemptor_keeps_its_kind():
    world = World(nodes=3, minRuntime="0s")
    world.submit("low", 3, priority=0)
    world.settle().enqueue(replace(three_sets(), priority_class=world.priority_class(5)))
    assert (world.settle().sizes(), world.told("Preempted")) == ({"rl": 2}, ["low"])
    stored = render_status(world.jobs["low"].status)
    assert parse_status(stored).preemptors == (JobKey(NS, "rl", "MadeUp"),)


def test_jobs_of_two_kinds_may_have_one_name():
    world, other = World(nodes=2), made_up("train", pod_set("task", 1, gpus=8))
    world.submit("train")
    world.view.put_job(other.key, other)
    admitted = {each.job.key: each.update.state for each in plan(world.view, world.now).changes}
    assert admitted == {job_key("train"): "Admitted", other.key: "Admitted"}
    assert len(queries.holders(world.view, "default")) == 2
