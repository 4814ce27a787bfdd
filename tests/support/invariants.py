"""What must hold after every pass. These look at the planner's own state."""

from admission.model import keys
from admission.model.needs import effective_requests
from admission.model.quantities import ONE
from admission.model.reasons import Cause, State
from admission.planner import queries
from admission.planner.decisions import EventReason
from admission.planner.state.nodes import Scenario
from tests.support.filters import lets_on, repelled


def check_change(world, change):
    cluster, job = world.view._cluster, change.job
    gang = cluster.gangs[job.key]
    happened, grant = {event.reason for event in change.events if event.about is job}, gang.status.grant
    if happened & {EventReason.ADMITTED, EventReason.GROWN}:
        for pool in {gang.pool_of(each) for each in gang.assignments.planned()}:
            for account in cluster.quotas.peek(job.queue, pool).limits(job.user):
                assert account.in_use <= account.limit, "a queue or a user is above its limit"
    if EventReason.ADMITTED in happened:
        assert _is_whole(gang) and gang.assigned_workers == gang.size, "a partial gang"
    if grant:
        assert grant.max_np >= grant.min_np >= job.min_workers * job.procs_per_worker, "below its minimum"
    if change.ungates:
        _check_ungating(world, change, grant)
    if any(
        event.cause in (Cause.PREEMPTED, Cause.RECLAIMED) or "make room for default/j" in event.message
        for event in change.events
        if event.cause is not Cause.NEIGHBOUR
    ):
        preemptor = cluster.gangs[gang.status.preemptors[-1]]
        assert _is_whole(preemptor), "room made for a gang that has none"
        for each in preemptor.assignments.planned():
            assert cluster.cache.nodes[each.node].has_room_for(each, Scenario.VACATED)
    if EventReason.PREEMPTED in happened:
        assert world.now >= job.status.grant.admitted_at + cluster.queue_policy(gang).min_runtime - 1e-3


def granted(world):
    """Each stored grant's job, pool and GPUs."""
    return [
        (job, pool, workers * dict(effective_requests(job.workers.template.needs))[keys.GPU])
        for job in world.jobs.values()
        if (grant := job.status.grant) and not job.finished
        for pool, workers in (
            (grant.pool, job.workers_in(grant) - sum(dict(grant.elsewhere).values())),
            *grant.elsewhere,
        )
    ]


def check_requests(world):
    cluster, report = world.view._cluster, queries.scaling(world.view)
    for gang in cluster.gangs.values():
        assert not any(
            cluster.cache.nodes[each.node].node.prospective_in
            for each in gang.assignments.members()
            if cluster.cache.nodes[each.node].node
        )
    for wanted in report.wanted if report else ():
        gang = cluster.gangs[wanted.job.key]
        assert gang.admitted or (gang.state is State.QUEUED and not gang.gone), (
            "nodes for a job that does not wait"
        )
        assert gang.admitted or wanted.request.pool != "spot", "spot nodes for a minimum"


def _lineage(queues, name):
    """A queue and its ancestors, by the policies as they are written."""
    names = []
    while name in queues and name not in names:
        names.append(name)
        name = queues[name].parent
    return [] if name else names


def limits_on(world, job):
    """Each limit that bears on a job at present: its name, what a grant counts toward it, and its size."""
    queues, limits = dict(world.queues), []

    def counting(queue, pool=None, user=None):
        def counted(other, its_pool, gpus):
            applies = queue in _lineage(queues, other.queue) and user in (None, other.user)
            return applies * (1 if pool is None else gpus * (pool == its_pool))

        return counted

    for name in _lineage(queues, job.queue):
        if job.user:
            limits.append(
                (f"maxJobsPerUser of {name}", counting(name, user=job.user), queues[name].max_jobs_per_user)
            )
        for pool, _, limit, per_user, _ in queues[name].quotas:
            if limit:
                limits.append((f"the limit of {name}", counting(name, pool), 8 * limit.amount))
            if per_user and job.user:
                limits.append((f"perUser of {name}", counting(name, pool, job.user), 8 * per_user.amount))
    return limits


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
        fillers = (p.info for p in world.pods.values() if p.node == node and p.info.priority < 0)
        free = world.free(node)[keys.GPU] + sum(each.shape.amount(keys.GPU) for each in fillers)
        assert not need or free >= need, "a node is promised more than it has"
        spare = world.view._cluster.policy_of(job.queue).spare_pools
        assert not need or nodes[node].pool in (grant.pool, *spare), "a pod is sent out of its pool"
        assert nodes[node].pool not in spare or (job.elastic and all(pod.worker for pod in pods)), "on spot"
    sent = [
        (pod.info, world.nodes[pod.node])
        for pod in world.pods.values()
        if pod.node in world.nodes and not pod.finished
    ]
    for each in change.ungates:
        assert not repelled(each.pod.info, world.nodes[each.node], sent), "anti-affinity rules its node out"
        sent.append((each.pod.info, world.nodes[each.node]))
    if label := workers and job.required_topology:
        used = (world.nodes.get(each.node) for each in (*workers, *placed))
        assert len({node.labels[label] for node in used if node}) == 1, "workers in several domains"


def check_cache(world):
    """The node cache holds exactly the assignments that somebody owns, and its sums are right."""
    cluster = world.view._cluster
    gangs = (gang.assignments for gang in cluster.gangs.values())
    cached = [each for state in cluster.cache.nodes.values() for each in state.assignments]
    assert {each for own in gangs for each in (*own.members(), *own.former)} == {a for a in cached if a.gang}
    foreign = [pod for pod in world.pods.values() if pod.job is None and not pod.finished]
    assert len(foreign) == sum(not each.gang for each in cached)
    for usage in (each for each in cluster.quotas.with_branches() if each.children):
        for scenario in Scenario:
            assert usage.used(scenario) == sum(each.used(scenario) for each in usage.children)
    for state in cluster.cache.nodes.values():
        used = sum(each.info.shape.amount(keys.GPU) for each in state.assignments)
        assert state.free[Scenario.NOW].get(keys.GPU, 0) == (8 * ONE if state.node else 0) - used


def check_the_table(world, pick):
    """A column that has been left alone for any number of passes and searches catches up exactly."""
    cluster = world.view._cluster
    if cluster.gangs:
        shape, scenario = (
            pick.choice(list(cluster.gangs.values())).worker.shape,
            pick.choice(list(Scenario)[1:]),
        )
        pool, expected = pick.choice(list(cluster.pools)), {}
        for name, state in cluster.cache.nodes.items():
            if (
                state.pool == pool
                and shape.requests
                and lets_on(state.node, shape)
                and not (state.node.failing or state.node.notice or state.node.prospective_in)
            ):
                fits = min(
                    state.free[scenario].get(resource, 0) // amount for resource, amount in shape.requests
                )
                expected |= {name: min(fits, 1) if shape.alone else fits} if fits > 0 else {}
        found = cluster.feasibility.of(shape, pool, scenario)
        if shape.requests:
            assert {
                cluster.table.names[row]: fits for row, fits in zip(found.rows, found.fits, strict=True)
            } == expected
