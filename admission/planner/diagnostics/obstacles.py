"""What keeps a gang waiting, however much is free."""

from admission.model.reasons import Reason
from admission.model.times import format_time
from admission.model.words import listed
from admission.planner.cluster_state import ClusterState
from admission.planner.standing import quota_left
from admission.planner.state.gang import Gang, is_stuck
from admission.planner.state.nodes import Scenario


def obstacle_for(cluster: ClusterState, gang: Gang, now: float) -> tuple[Reason, str] | None:
    status, queue = gang.status, gang.job.queue
    policy = cluster.queues.get(queue)
    requeued = f"requeued because {status.last_requeue.message}; " if status.last_requeue else ""
    if policy is None:
        return Reason.QUEUE_NOT_FOUND, f"there is no QueuePolicy {queue}; create it, or name another queue"
    if policy.children:
        fix = f"name one of them: {listed(list(policy.children))}"
        return Reason.QUEUE_HAS_CHILDREN, f"queue {queue} has children, and so takes no jobs; {fix}"
    if not gang.resolved.allowed:
        message = f"queue {queue} does not select namespace {gang.job.namespace}; name a queue that does"
        return Reason.NAMESPACE_NOT_ALLOWED, message
    if gang.resolved.blocker:
        return gang.resolved.blocker
    if policy.held:
        return Reason.QUEUE_HELD, f"queue {queue} admits nothing while {policy.why_held}"
    if status.not_before and status.not_before > now:
        return Reason.BACKOFF, f"{requeued}it is tried again at {format_time(status.not_before)}"
    if gang.previous_run_remains:
        return Reason.STOPPING, f"{requeued}waiting for {_old_pods(cluster, gang, now)}"
    if gang.key in cluster.awaiting_dry_run:
        return Reason.PENDING, "waiting for a dry run of its pods"
    if policy.local_queue and gang.key not in cluster.kueue.reservations:
        said = cluster.kueue.messages.get(gang.key)
        if said == "":  # Kueue's reason is on the way, and a message without it would stand for a while.
            return Reason.PENDING, "waiting for Kueue to consider it"
        message = f"waiting for quota in Kueue's LocalQueue {policy.local_queue}"
        return Reason.WAITING_FOR_KUEUE, f"{message}: {said}" if said else message
    if gang.nomination is not None:
        return _preempted_pods(cluster, gang)
    return _awaited_nodes(cluster, gang) if gang.key in cluster.scaling.waits else None


def _awaited_nodes(cluster: ClusterState, gang: Gang) -> tuple[Reason, str]:
    if (request := gang.status.node_request) is None:
        return Reason.PENDING, "about to ask for nodes"
    what = f"it has asked for nodes in pool {request.pool}, and lacks {request.nodes}"
    if not request.nodes:
        what = f"it waits for nodes that are on their way to pool {request.pool}"
    said = f" ({answer.message})" if (answer := cluster.scaling.answer_to(gang)) else ""
    until = format_time(request.since + cluster.pools.autoscaled[request.pool].timeout)
    failed = "".join(f"; in pool {e.pool}, {e.why}" for e in gang.status.shortfalls if e.pool != request.pool)
    return Reason.SCALING_UP, f"{what}{said}; it gives up at {until}{failed}"


def _old_pods(cluster: ClusterState, gang: Gang, now: float) -> str:
    old = [pod for pod in gang.pods.values() if not gang.is_no_obstacle(pod)]
    for pod in sorted(old, key=lambda pod: pod.name):
        node = cluster.cache.node_state(pod.node or "").node
        if node and not node.ready and pod.bound and not pod.finished:
            if (moment := cluster.lost_at(gang, pod)) is None:
                fix = "its queue's lostNodeTimeout is Never, so bring the node back or delete it"
            elif moment > now:
                fix = f"it is deleted by force at {format_time(moment)} (lostNodeTimeout)"
            else:
                continue
            return f"pod {pod.name} on node {node.name}, which is not ready; {fix}"
    stuck = sorted(pod.name for pod in gang.pods.values() if is_stuck(pod, now))
    if stuck:
        return f"pod {listed(stuck)}, which will not go"
    deadlines = [pod.deadline for pod in old if not pod.finished]
    if deadlines and None not in deadlines:
        return f"its old pods to end, as they must by {format_time(max(filter(None, deadlines)))}"
    return "its old pods to end" if gang.job.pods_first else f"{gang.job.operator} to stop its old pods"


def _preempted_pods(cluster: ClusterState, gang: Gang) -> tuple[Reason, str]:
    nodes = cluster.cache.nodes
    if not all(nodes[each.node].has_room_for(each, Scenario.NOW) for each in gang.assignments.members()):
        return Reason.MAKING_ROOM, "nodes are held for it; it starts when the pods on them have left"
    if quota_left(cluster, gang, gang.pool, Scenario.NOW) < 0:
        return Reason.MAKING_ROOM, "quota is held for it; it starts when the pods that use it have left"
    return Reason.PENDING, "about to be admitted"
