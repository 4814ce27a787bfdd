"""Which of an elastic gang's workers make up its minimum, and which are spare."""

from collections.abc import Container

from admission.planner.state.cache import NodeCache
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Preemptibility


def most_needed_first(gang: Gang, cache: NodeCache) -> list[Assignment]:
    """A gang's workers, in an order from whose end a shrink takes.

    Last come those on dead nodes, before them those that are being moved, those in spareOnly pools, the
    planned ones, those that do not train yet, and those on nodes that are cordoned or due for maintenance. Of
    the rest, those on the coordinator's node come first, and then the lowest ordinals. Workers that share a
    node stay together, so that a shrink frees whole nodes.
    """
    training, moving = gang.elastic_state.training, gang.moving
    workers = sorted(gang.assignments.workers(), key=lambda each: each.position)
    lowest_on = {each.node: each.position.ordinal for each in reversed(workers)}
    if lead := gang.assignments.by_position.get(gang.job.lead):
        lowest_on[lead.node] = -1

    def dispensability(assignment: Assignment) -> tuple[int, ...]:
        state, uid = cache.node_state(assignment.node), assignment.pod.uid if assignment.pod else None
        cordoned = state.node is None or state.node.cordoned or gang.outlasts(state)
        return (
            not state.alive,
            uid in moving,
            assignment in gang.away,
            uid is None,
            uid not in training,
            cordoned,
            lowest_on[assignment.node],
        )

    return sorted(workers, key=dispensability)


def trains(gang: Gang, worker: Assignment, cache: NodeCache) -> bool:
    """Such workers can stand in for one another in the gang's minimum."""
    state, training = cache.nodes[worker.node], gang.elastic_state.training
    stays = state.alive and not gang.outlasts(state) and worker not in gang.away
    return bool(stays and worker.pod and worker.pod.uid in training)


def workers_away(gang: Gang, cache: NodeCache, spare_pools: Container[str]) -> dict[Assignment, str]:
    """One stays charged to such a pool for as long as it runs there, whatever becomes of the quota."""
    away = {}
    for each in gang.assignments.workers() if gang.job.elastic and gang.admitted else ():
        present = cache.nodes[each.node].pool
        pool = each.pod.charged_to[1] if each.pod and each.pod.charged_to else present
        if pool != gang.pool and (pool in spare_pools or (each.pod and pool and pool == present)):
            away[each] = pool
    return away


def mark_spare_workers(gang: Gang, cache: NodeCache) -> None:
    if not (gang.job.elastic and gang.admitted):
        return
    resizable, minimum = gang.resizable, gang.minimum
    for index, worker in enumerate(most_needed_first(gang, cache)):
        if not resizable:
            mark = Preemptibility.FIRM
        elif index < minimum:
            mark = Preemptibility.MOVABLE if trains(gang, worker, cache) else Preemptibility.FIRM
        else:
            mark = (
                Preemptibility.LEAVING
                if worker.pod and worker.pod.uid in gang.moving
                else Preemptibility.SPARE
            )
        cache.set_preemptibility(worker, mark)
