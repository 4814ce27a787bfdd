"""Passes are bounded, and what they put off still happens."""

from admission.planner import queries
from admission.planner.plan import plan
from admission.planner.state.parking import FEW_QUEUES, LONGEST
from sandbox.builders import container
from tests.support.world import World


def test_nothing_is_admitted_until_all_of_a_burst_has_been_read():
    world = World(nodes=1)
    for index in range(1200):
        world.submit(f"j{index}", priority=int(index == 1199))
    first = plan(world.view, world.now)
    assert (first.changes, first.wake_at) == ([], world.now)
    assert world.settle().sizes() == {"j1199": 1}


def test_events_that_outrun_the_passes_do_not_put_decisions_off_for_good():
    world = World(nodes=1)
    for index in range(600):
        world.submit(f"j{index}")
    for _ in range(60):
        world.view.touch(queries.all_keys(world.view))
        if changes := plan(world.view, world.now).changes:
            break
    assert [change.job.name for change in changes] == ["j0"]


def test_the_one_job_of_a_sweep_that_fits_is_found():
    world = World(nodes=1)
    for index in reversed(range(50)):
        world.submit(
            f"j{index}",
            worker={
                "containers": [container(resources={"limits": {"nvidia.com/gpu": 8, "cpu": 64 + index}})]
            },
        )
    assert world.settle().sizes() == {"j0": 1}


def many_queues(**policy):
    """One node, which is in use, and a job that waits in each of many queues."""
    world = World(nodes=1, guaranteed=0)
    world.submit("running")
    for index in range(2 * FEW_QUEUES):
        world.queue(f"q{index}", 0, **policy)
        world.settle().submit(f"j{index}", queue=f"q{index}")
    return world.wait(2 * LONGEST)


def test_parked_queues_take_a_freed_node_at_once_and_in_order():
    for policy in ({}, {"reserveAfter": "0s"}):
        world = many_queues(**policy)
        assert len(world.view._cluster.parking.queues) == 2 * FEW_QUEUES
        for index, name in enumerate(("running", "j0", "j1")):
            world.finish(name)
            assert world.settle().sizes() == {f"j{index}": 1}


def test_a_pass_that_goes_on_from_another_looks_at_more_queues(monkeypatch):
    monkeypatch.setattr("admission.planner.actions.turns.EFFORT_PER_PASS", 1)
    monkeypatch.setattr("admission.planner.actions.turns.LEAST_PROGRESS", 100)
    world = many_queues(reserveAfter="0s")
    parked, counts = world.view._cluster.parking.queues, []
    parked.clear()
    for _ in range(2):
        assert plan(world.view, world.now).wake_at == world.now
        counts.append(len(parked))
    assert 0 < 4 * counts[0] < counts[1]
    assert world.settle().sizes() == {"running": 1} and len(parked) == 2 * FEW_QUEUES


def test_a_parked_queue_keeps_its_reservation():
    world = many_queues()
    world.node("n1"), world.submit("half", gpus=4, priority=1)
    world.wait(3600).submit("small", gpus=4)
    assert world.settle().why("small").reason == "BehindStarvedJob"


def test_a_parked_queue_learns_of_a_new_borrower_and_then_all_is_quiet():
    world = many_queues()
    world.queue("research", 1, minRuntime="0s"), world.queue("q5", 1)
    world.wait(600).queue("research", 0, minRuntime="0s")
    assert world.wait(LONGEST).sizes() == {"j5": 1}
    assert world.wait(7200).wake_at == float("inf") and queries.dirty_keys(world.view) == []


def test_parked_queues_under_fair_share_come_to_rest():
    world = World(nodes=1, guaranteed=0)
    world.submit("running")
    world.queue("all", 0, fairShare={"halfLife": "10m"})
    for index in range(FEW_QUEUES + 8):
        world.queue(f"q{index}", 0, parent="all", reserveAfter="0s")
        world.settle().submit(f"j{index}", queue=f"q{index}")
    assert world.wait(900).wake_at == float("inf")


def test_sharing_that_is_too_costly_for_any_pass_still_happens(monkeypatch):
    monkeypatch.setattr("admission.planner.cycle.EFFORT_PER_PASS", 2)
    monkeypatch.setattr("admission.planner.cycle.Cycle.has_done_enough", False)
    world = World(nodes=2)
    world.submit("stretchy", 1, up_to=4)
    world.wait(600).node("n8"), world.node("n9")
    assert world.wait(600).sizes() == {"stretchy": 4}
