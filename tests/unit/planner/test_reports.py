"""Reading a report changes nothing."""

import pytest

from admission.model.reasons import Reason
from admission.planner import queries
from tests.support.storm import Storm


def read_everything(world):
    view, explainer = world.view, queries.Explainer(world.view, world.now)
    for key in queries.waiting(view):
        explainer.diagnose(key)
        for pool in queries.pools_for(view, key):
            queries.fit(view, key, pool)
            explainer.ruled_out(key, 0, pool)
    queries.reports(view), queries.queues(view), queries.pools(view)
    queries.nodes_lacking(view, set(Reason))


def history(seed, reading):
    storm, seen = Storm(seed), []
    world = storm.world
    for _ in range(80):
        storm.disturb()
        storm.step()
        if reading:
            read_everything(world)
        cluster = world.view._cluster
        usages = [(each.queue, each.pool, each.in_use) for each in cluster.quotas]
        seen.append(
            (dict(world.jobs), dict(world.pods), world.view.changed, list(cluster.dirty.keys), usages)
        )
    return seen


@pytest.mark.parametrize("seed", range(8))
def test_a_cluster_that_is_looked_at_after_every_pass_goes_the_same_way(seed):
    assert history(seed, reading=True) == history(seed, reading=False)
