"""What must hold after every pass. These look at the planner's own state."""

from itertools import product

from admission.model import keys
from admission.model.quantities import ONE
from admission.model.reasons import Cause
from admission.planner.decisions import EventReason
from admission.planner.state.nodes import Scenario


def check_change(world, change):
    cluster, job = world.view._cluster, change.job
    gang = cluster.gangs[job.key]
    happened, grant = {event.reason for event in change.events if event.about is job}, gang.status.grant
    if happened & {EventReason.ADMITTED, EventReason.GROWN}:
        usage = cluster.quotas.peek(job.queue, grant.pool)
        assert usage.in_use <= usage.limit, "a queue is above its limit"
    if EventReason.ADMITTED in happened:
        assert _is_whole(gang) and gang.assigned_workers == gang.size, "a partial gang"
    if grant:
        assert grant.max_np >= grant.min_np >= job.min_workers * job.procs_per_worker, "below its minimum"
    if change.ungates:
        _check_ungating(world, change, grant)
    if any(event.cause in (Cause.PREEMPTED, Cause.RECLAIMED, Cause.WAITING_GANG) for event in change.events):
        preemptor = cluster.gangs[gang.status.preemptors[-1]]
        assert _is_whole(preemptor), "room made for a gang that has none"
        for each in preemptor.assignments.planned():
            assert cluster.cache.nodes[each.node].has_room_for(each, Scenario.VACATED)
    if EventReason.PREEMPTED in happened:
        assert world.now >= job.status.grant.admitted_at + cluster.queue_policy(gang).min_runtime - 1e-3


def _is_whole(gang):
    return gang.assigned_workers >= gang.minimum and not gang.unassigned_auxiliaries()


def _check_ungating(world, change, grant):
    job, nodes = change.job, world.view._cluster.cache.nodes
    workers = [each for each in change.ungates if each.pod.worker]
    placed = [pod for pod in world.pods_of(job.name) if pod.worker and pod.node and pod.live]
    if workers and grant.running_at is None:
        assert len(workers) + len(placed) >= job.min_workers, "part of a gang was ungated"
    if any(each.pod.coordinator for each in change.ungates):
        assert sum(pod.ready for pod in placed) >= job.min_workers, "a launcher before its workers"
    for node in {each.node for each in change.ungates}:
        pods = [each.pod for each in change.ungates if each.node == node]
        need = sum(pod.info.shape.amount(keys.GPU) for pod in pods)
        assert not need or world.free(node)[keys.GPU] >= need, "a node is promised more than it has"
        assert not need or nodes[node].pool == grant.pool, "a pod is sent out of its pool"
        others = [pod for pod in world.pods.values() if pod.node == node and not pod.finished]
        for pod, other in product(pods, others + pods):
            clash = pod.info.repels(other.info) or other.info.repels(pod.info)
            assert pod is other or not clash, "a pod is sent to a node that its anti-affinity rules out"
    if label := workers and job.required_topology:
        used = (world.nodes.get(each.node) for each in (*workers, *placed))
        assert len({node.labels[label] for node in used if node}) == 1, "workers in several domains"


def check_cache(world):
    """The node cache holds exactly the assignments that somebody owns, and its sums are right."""
    cluster = world.view._cluster
    gangs = (gang.assignments for gang in cluster.gangs.values())
    cached = [each for state in cluster.cache.nodes.values() for each in state.assignments]
    assert {each for own in gangs for each in (*own.members(), *own.former)} == {a for a in cached if a.gang}
    foreign = [pod for pod in world.pods.values() if pod.job is None and pod.node and not pod.finished]
    assert len(foreign) == sum(not each.gang for each in cached)
    for state in cluster.cache.nodes.values():
        used = sum(each.info.shape.amount(keys.GPU) for each in state.assignments)
        assert state.free[Scenario.NOW].get(keys.GPU, 0) == (8 * ONE if state.node else 0) - used


def check_an_index(world, pick):
    """An index that has been left alone for any number of passes and searches catches up exactly."""
    cluster = world.view._cluster
    if cluster.gangs:
        shape, scenario = pick.choice(list(cluster.gangs.values())).worker.shape, pick.choice(list(Scenario))
        pool = pick.choice(list(cluster.pools))
        nodes = ((name, state) for name, state in cluster.cache.nodes.items() if state.pool == pool)
        fits = {name: n for name, state in nodes if (n := state.capacity_for(shape, scenario))}
        index = cluster.feasibility.of(shape, pool, scenario)
        assert {node: fit for _, node, fit, _ in index.fullest_first()} == fits
        assert index.total == sum(fits.values())
