"""What is wrong with a queue or a pool as the administrator has set it up."""

from collections.abc import Iterator

from admission.model.policies import NODES, Problem, QueuePolicy
from admission.model.words import amount_of, listed
from admission.planner.cluster_state import ClusterState
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.pools import Pool


def pool_problems(cluster: ClusterState, pool: Pool) -> Iterator[Problem]:
    name, resource = pool.spec.name, pool.spec.resource
    if (devices := pool.spec.device_class) and (
        problem := cluster.surroundings.devices.problem_of(pool.spec)
    ):
        yield Problem("DeviceClassUnusable", f"pool {name} names DeviceClass {devices}, which {problem}")
    if pool.spec.autoscaling:
        if not (pool.nodes or pool.prospective):
            problem = f"pool {name} has no node to show what a new one would be like"
            fix = "describe one in spec.autoscaling.node, with labels that its nodeSelector matches"
            yield Problem("NoNodeTemplate", f"{problem}; {fix}")
    elif not pool.nodes:
        yield Problem("EmptyPool", f"pool {name} has no node that offers {resource}; check its nodeSelector")
    # The default pool, unless somebody defined it, is by definition what the others leave.
    rivals = (each for each in cluster.pools.values() if each.spec.name in cluster.pool_specs)
    shared = sorted({node for each in rivals for node in each.ceded if each is pool or node in pool.nodes})
    if shared:
        where = listed([f"{node} (counted in {cluster.cache.nodes[node].pool})" for node in shared])
        yield Problem("PoolsOverlap", f"more than one pool matches {where}; narrow a nodeSelector")
    for window in cluster.maintenance.windows.get(name, ()) if pool.nodes else ():
        if not cluster.table.sets.matching(window.selector) & cluster.table.sets.in_pool(name):
            number = pool.spec.maintenance.index(window)
            problem = f"spec.maintenance[{number}] of pool {name} selects none of its nodes"
            yield Problem("MaintenanceSelectsNothing", f"{problem}; check its nodeSelector")
    if len(pool.sizes) > 1 and pool.spec.per_node is None:
        worth = amount_of(pool.per_node, resource)
        yield Problem(
            "MixedNodes", f"pool {name} has nodes of several sizes, so a node counts as {worth}; set perNode"
        )
    if pool.most_capacity and (guaranteed := cluster.quotas.guaranteed_in(name)) > pool.most_capacity:
        message = (
            f"the guarantees in pool {name} add up to {amount_of(guaranteed, resource)}, but it has "
            f"{amount_of(pool.most_capacity, resource)}; lower a guarantee or add nodes"
        )
        yield Problem("Overcommitted", message)


def queue_problems(
    cluster: ClusterState, policy: QueuePolicy, of_pools: dict[str, list[Problem]]
) -> Iterator[Problem]:
    yield from [policy.detached] if policy.detached else ()
    yield from cluster.kueue.problems.get(policy.name, ())
    for name, pool in cluster.pools.items() if policy.children or policy.ancestors else ():
        usage = cluster.quotas.subtree(policy.name, name)
        for parent in (usage, usage.parent) if usage.guaranteed else (usage,):
            if parent and parent.overpromised:
                yield _overpromised(parent, pool.spec.resource)
    for quota in policy.quotas:
        if quota.pool not in cluster.pools:
            yield Problem(
                "PoolNotFound", f"there is no CapacityPool {quota.pool}; create it, or correct the name"
            )
            continue
        pool, units = cluster.pools[quota.pool], {each.unit for each in quota.allotments}
        for unit in sorted(units - {NODES, pool.spec.resource}):
            fix = f"write {NODES} or {pool.spec.resource}"
            yield Problem(
                "WrongResource", f"pool {quota.pool} does not count {unit}, so that quota is zero; {fix}"
            )
        yield from (each for each in of_pools[quota.pool] if each.reason != "MixedNodes" or NODES in units)


def _overpromised(parent: QuotaUsage, resource: str) -> Problem:
    has = amount_of(parent.guaranteed, resource)
    return Problem(
        "ChildrenOvercommitted",
        f"the children of queue {parent.queue} are guaranteed {amount_of(parent.promised, resource)} in pool "
        f"{parent.pool}, but it is guaranteed only {has}; raise its guarantee and limit, or lower theirs",
    )
