"""A world whose only queue is in an autoscaled pool."""

from tests.support.world import World


def rented(nodes=0, queue=None, **cloud):
    world = World()
    group = world.cloud(**cloud)
    for _ in range(nodes):
        group.join(world, world.now)
    world.queue("research", **{"guaranteed": 8, "pool": "cloud", "minRuntime": "0s"} | (queue or {}))
    return world, group
