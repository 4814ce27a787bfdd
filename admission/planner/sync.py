"""Takes in the events since the last pass: rebuilds each dirty gang, and what is derived from it.

A pass does only so much of this. While more remains, it decides nothing, and the next follows at once.
"""

import math

from admission.model.reasons import State
from admission.planner.cluster_state import ClusterState
from admission.planner.faults import working_on
from admission.planner.state.gang import Gang
from admission.planner.state.resolve import correct, predict
from admission.planner.state.schedule import schedule_of

EFFORT_PER_PASS = 8000
DEVICE_EFFORT_PER_PASS = 4000


def sync(cluster: ClusterState, now: float, *, bounded: bool) -> bool:
    """Returns whether it has caught up. Unless `bounded`, it also counts all new sets of devices."""
    caught_up = _sync(cluster, now, bounded)
    while not bounded and cluster.surroundings.devices.supply.busy:
        _sync(cluster, now, bounded)
    return caught_up


def _sync(cluster: ClusterState, now: float, bounded: bool) -> bool:
    dirty = cluster.dirty
    until = cluster.cache.effort + EFFORT_PER_PASS * dirty.urgency if bounded else math.inf
    cluster.expire(now)
    while not _sync_devices(cluster):
        if cluster.cache.effort > until:
            devices = cluster.surroundings.devices
            return dirty.note_progress(len(dirty.keys) + len(devices.changed) + len(devices.supply.changed))
    cluster.refresh_quotas(now)
    for backoff in (cluster.placement_backoff, cluster.preemption_backoff):
        backoff.begin_pass(now, changed=dirty.changed)
    keys = dirty.take(now)
    for number, key in enumerate(keys):
        if cluster.cache.effort > until:
            dirty.touch(keys[number:])
            return dirty.note_progress(len(keys) - number)
        if gang := cluster.gangs.get(key):
            with working_on(key):
                if gang.write.in_flight:
                    _sync_while_writing(cluster, gang, now)
                elif key in cluster.set_aside:
                    _sync_pods_only(cluster, gang, now)
                else:
                    _sync_gang(cluster, gang, now)
            cluster.cache.spend(30 + 4 * len(gang.pods) + gang.resolved.effort)
            dirty.note_synced(key, key in cluster.gangs and not gang.write.in_flight)
    return dirty.note_progress(0)


def _sync_devices(cluster: ClusterState) -> bool:
    """Returns whether nodes and pods show their DRA devices. New device sets may be unfinished."""
    devices = cluster.surroundings.devices
    if devices.supply.busy or devices.changed:
        before = devices.supply.facts()
        nodes = [
            *devices.supply.evaluate(DEVICE_EFFORT_PER_PASS),
            *devices.take_changed(DEVICE_EFFORT_PER_PASS // 60),
        ]
        for node in filter(None, dict.fromkeys(nodes)):
            cluster.recount_devices(node)
            cluster.cache.spend(60)
        devices.supply.forget_selections(but=cluster.readers)
        cluster.note_changed(
            each for each, facts in devices.supply.facts().items() if facts != before.get(each)
        )
    return not (devices.supply.changed or devices.changed)


def _sync_gang(cluster: ClusterState, gang: Gang, now: float) -> None:
    """Rebuilds a gang from observed state. Of earlier decisions, only planned assignments are kept."""
    gang.read_job()
    gang.failures.expire_avoidance(now)
    cluster.dirty.cancel_timer(gang.key)
    if gang.gone and not gang.pods:
        _forget(cluster, gang)
    else:
        _resolve(cluster, gang, now)
    cluster.operators[gang.key.kind].observe(gang)
    gang.read_pods(cluster.cache, now)
    if not gang.admitted:
        gang.forget_losses()
    cluster.account_for(gang, now)
    cluster.failing.track(gang)
    cluster.gangs.remove_if_empty(gang)


def _sync_while_writing(cluster: ClusterState, gang: Gang, now: float) -> None:
    """Its decisions stand until the answer. But nobody is preempted for a job that has changed."""
    if gang.state is State.QUEUED:
        _resolve(cluster, gang, now)
        cluster.account_for(gang, now)


def _sync_pods_only(cluster: ClusterState, gang: Gang, now: float) -> None:
    gang.read_job()
    cluster.await_dry_run(gang, False)
    cluster.scaling.end(gang)
    with gang.as_orphans():
        gang.read_pods(cluster.cache, now)
        cluster.account_for(gang, now)


def _forget(cluster: ClusterState, gang: Gang) -> None:
    cluster.readers.put(gang.key, frozenset())
    cluster.await_dry_run(gang, False)
    cluster.scaling.end(gang)
    gang.drop_plans(cluster.cache)


def _resolve(cluster: ClusterState, gang: Gang, now: float) -> None:
    demand, reservation = gang.demand, cluster.kueue.reservations.get(gang.key)
    pods = [pod for pod in gang.numbered_pods() if pod.live] if gang.admitted else ()
    policy = cluster.queue_policy(gang)
    schedule = schedule_of(gang.job, gang.status, pods, policy, cluster.maintenance, now)
    around, job = cluster.surroundings, gang.job
    prediction = predict(around, job, gang.status, policy, schedule.runs_past, gang.prediction)
    resolved = correct(around, job, prediction, policy, schedule.runs_past, pods, reservation)
    gang.put_resolved(prediction, resolved, schedule)
    cluster.readers.put(gang.key, frozenset() if gang.gone or gang.job.finished else gang.resolved.reads)
    cluster.await_dry_run(
        gang, cluster.dry_runs and gang.write.retry_at <= now and _needs_dry_run(cluster, gang)
    )
    if gang.nomination is not None and (gang.demand != demand or not cluster.may_start(gang, now)):
        gang.drop_plans(cluster.cache)
    _resume_wait(cluster, gang, now)


def _resume_wait(cluster: ClusterState, gang: Gang, now: float) -> None:
    """A gang waits for nodes for as long as its status says that it has asked, and it could use them."""
    request, wait = gang.status.node_request, cluster.scaling.waits.get(gang.key)
    stands = request and request.pool in cluster.prospective.models and gang.nomination is None
    if not (request and stands and cluster.may_start(gang, now) and request.pool in cluster.pools_for(gang)):
        cluster.scaling.end(gang)
    elif wait is None or (wait.pool, wait.demand) != (request.pool, gang.demand):
        cluster.scaling.begin(gang, request.pool)


def _needs_dry_run(cluster: ClusterState, gang: Gang) -> bool:
    """Whether a taint keeps a waiting gang off nodes, unless admission gives its pods a toleration."""
    job = gang.job
    if job.state is not State.QUEUED or gang.gone or gang.dry_run or job.pods_first or job.blocker:
        return False
    number, pod_set = next((n, each) for n, each in enumerate(job.pod_sets) if each.has_template)
    measured, shape = gang.status.measured.get(pod_set.name), gang.resolved.pod_infos[number].shape
    return (measured is None or measured.tolerations is None) and any(
        not any(each.tolerates(taint) for each in (*shape.tolerations, *pool.spec.tolerations))
        for pool in cluster.pools.values()
        for taint in pool.taints
    )
