"""Time limits do not run while mpi-operator is still working through earlier requests."""

from tests.support.world import World


def run(world, seconds):
    for _ in range(seconds // 5):
        world.wait(5)
    return world.settle()


def test_a_burst_that_outlasts_the_start_timeout_requeues_nobody():
    world = World(nodes=20, startTimeout="30s")
    world.operator_pace = 5
    names = [world.submit(f"j{index}") for index in range(20)]
    run(world, 220)
    assert {world.jobs[name].status.reason for name in names} == {"Running"}
    assert world.told("Requeued") == []


def test_nor_is_a_job_requeued_that_a_conflict_sent_behind_the_burst():
    world = World(nodes=21, startTimeout="30s")
    world.podless.add("first")
    world.submit("first")
    world.settle().wait(2).operator_pace = 5
    for index in range(8):
        world.submit(f"j{index}")
    world.settle().jobs["first"] = world.jobs.pop("first")  # to the end of the operator's line
    world.podless.clear()
    assert (run(world, 220).jobs["first"].status.reason, world.told("Requeued")) == ("Running", [])


def test_nor_does_one_gang_whose_pods_take_that_long_to_make():
    world = World(nodes=20, startTimeout="30s")
    world.operator_pace = 5
    world.submit("large", 20)
    assert (run(world, 120).jobs["large"].status.reason, world.told("Requeued")) == ("Running", [])


def test_a_running_job_waits_for_a_replacement_that_is_behind_a_burst():
    world = World(nodes=21, recoveryTimeout="30s")
    world.submit("running")
    world.settle().operator_pace = 5
    for index in range(20):
        world.submit(f"j{index}")
    world.settle().jobs["running"] = world.jobs.pop("running")  # to the end of the operator's line
    world.remove("running-worker-0")
    assert (run(world, 220).jobs["running"].status.reason, world.told("Requeued")) == ("Running", [])


def test_a_job_whose_pods_never_come_is_requeued_although_later_jobs_keep_starting():
    world = World(nodes=20, startTimeout="30s")
    world.podless.add("refused")
    world.submit("refused")
    for index in range(8):
        world.wait(5).submit(f"j{index}")
    assert world.settle().told("Requeued") == ["refused"]


def test_pausing_other_jobs_does_not_put_off_a_requeue():
    world = World(nodes=6)
    names = [world.submit(name) for name in "abcd"]
    world.submit("train", 2)
    world.settle().node(world.workers("train")[1], ready=False)
    for name in names:
        world.wait(29).pause(name)
    assert world.wait(5).told("Requeued") == ["train"]
