"""What the conditions of queues and pools report."""

from admission.planner import queries
from tests.support.world import World


def reasons(world):
    view = world.settle().view
    return [
        {
            name: [problem.reason for problem in each.problems]
            for name, each in reports.items()
            if each.problems
        }
        for reports in (queries.queues(view), queries.pools(view))
    ]


def test_a_sound_set_up_has_no_problem_although_the_default_pool_matches_other_pools_nodes():
    world = World(nodes=2, guaranteed=1)
    world.node("n0", labels={"kind": "fast"})
    world.pool("fast", {"kind": "fast"})
    assert reasons(world) == [{}, {}]


def test_a_node_in_two_pools_is_reported_by_both_and_counts_in_one():
    world = World(nodes=1, guaranteed=0, pool="a")
    world.pool("a"), world.pool("b")
    assert reasons(world)[1] == {
        "a": ["PoolsOverlap"],
        "b": ["EmptyPool", "PoolsOverlap"],
        "default": ["EmptyPool"],
    }


def test_guarantees_above_the_pool_and_mixed_nodes_are_reported():
    world = World(nodes=2)
    world.node("n1", gpus=4)
    assert reasons(world)[0] == {"research": ["MixedNodes", "Overcommitted"]}
    world.pool("default", perNode=4)
    assert reasons(world) == [{}, {}]


def test_a_quota_on_a_missing_pool_or_in_another_resource_is_reported():
    world = World(nodes=1, quotas=[{"pool": "absent"}, {"pool": "default", "limit": {"amd.com/gpu": 8}}])
    assert reasons(world)[0] == {"research": ["PoolNotFound", "WrongResource"]}
