"""Where each pool's GPUs are, for `tidegate nodes` and the page."""

from collections import Counter, defaultdict
from typing import NamedTuple

from admission.cluster.resources import CAPACITY_POOLS, NODES, PODS
from admission.model.keys import Json
from admission.model.quantities import ONE
from admission.model.reasons import Reason
from admission.model.words import counted
from admission.planner import queries
from admission.planner.queries import NodeUse, Part, Use
from tidegate.naming import shortest
from tidegate.reports.snapshot import Snapshot

NEEDS = (NODES, PODS, CAPACITY_POOLS)
DENIED = (
    "you may not list nodes, CapacityPools and the pods of every namespace; "
    "ask an administrator for the ClusterRole tidegate-cluster-reader"
)
_WHY = {
    Use.HELD: "kept for that job until its pods can start",
    Use.FRAGMENTED: "the gaps are too small for any waiting pod",
    Use.UNSUITABLE: "taints, labels or size keep every waiting pod off",
    Use.CORDONED: "closed to new pods until uncordoned",
    Use.FAILING: "avoided for having failed several jobs",
    Use.NOT_READY: "the kubelet is down or silent",
    Use.MAINTENANCE: "in a maintenance window",
    Use.TERMINATING: "about to be removed by the cloud or an autoscaler",
}
_FOR_NODES = (Reason.INSUFFICIENT_NODES, Reason.FRAGMENTED, Reason.SCALE_UP_FAILED, Reason.BEHIND_STARVED_JOB)


class Share(NamedTuple):
    """A part of a node, in words."""

    use: Use
    name: str  # the queue, the unmanaged workload, or the job that it is held for
    job: str = ""  # as NAMESPACE/[KIND/]NAME


def whole(amount: int) -> float:
    return amount / ONE if amount % ONE else amount // ONE


def share_of(snapshot: Snapshot, part: Part) -> Share:
    job = f"{part.job.namespace}/{shortest(part.job)}" if part.job else ""
    if part.use is not Use.UNMANAGED:
        return Share(part.use, part.queue if part.use is Use.QUEUED else job, job)
    if part.pod is None:
        return Share(part.use, "(devices that no pod holds)")
    known = snapshot.unmanaged.get(part.pod)
    return Share(part.use, f"{part.pod[0]}/{known.workload if known else f'pod/{part.pod[1]}'}")


def nodes_by_pool(snapshot: Snapshot) -> dict[str, list[NodeUse]]:
    """Without the implicit pool, if it has no nodes."""
    found = queries.occupancy(snapshot.view, snapshot.now)
    return {name: nodes for name, nodes in found.items() if nodes or snapshot.pools[name].defined}


def summarize_pool(snapshot: Snapshot, name: str, nodes: list[NodeUse]) -> Json:
    amounts, where = Counter[Share](), defaultdict[Share, set[str]](set)
    shares = {part: share_of(snapshot, part)._replace(job="") for part in {p for e in nodes for p in e.parts}}
    for each in nodes:
        for part, amount in each.parts.items():
            amounts[shares[part]] += amount
            where[shares[part]].add(each.node.name)
    totals = Counter(dict.fromkeys(Use, 0))
    for share, amount in amounts.items():
        totals[share.use] += amount
    pool, order, used = snapshot.pools[name], list(Use), totals[Use.QUEUED] + totals[Use.UNMANAGED]
    reasons, workloads = _reasons(snapshot, name), _waiting_workloads(snapshot)
    why = _WHY | {Use.FREE: _why_free(reasons, workloads)}
    return {
        "name": name,
        "resource": pool.resource,
        "nodes": pool.nodes,
        "maxNodes": pool.max_nodes,
        "requestedNodes": pool.requested_nodes,
        "capacity": whole(pool.capacity),
        "used": whole(used),
        "idle": whole(totals.total() - used),
        "waiting": dict(reasons.most_common()),
        "waitingUnmanaged": workloads,
        "totals": {use.value: whole(amount) for use, amount in totals.items()},
        "parts": [
            {
                "use": share.use,
                "name": share.name or None,
                "amount": whole(amounts[share]),
                "nodes": sorted(where[share]),
                "why": why.get(share.use),
            }
            for share in sorted(amounts, key=lambda each: (order.index(each.use), -amounts[each], each.name))
        ],
    }


def describe_node(snapshot: Snapshot, pool: str, node: NodeUse) -> Json:
    amounts = Counter[Share]()
    for part, amount in node.parts.items():
        amounts[share_of(snapshot, part)] += amount
    return {
        "name": node.node.name,
        "pool": pool,
        "capacity": whole(node.size),
        "trouble": node.trouble,
        "topology": {key: node.node.labels.get(key) for key in queries.topology(snapshot.view, pool)},
        "parts": [
            {"use": use, "name": name or None, "job": job or None, "amount": whole(amount)}
            for (use, name, job), amount in amounts.items()
        ],
    }


def _reasons(snapshot: Snapshot, pool: str) -> Counter[str]:
    """Of the jobs that wait in queues which use the pool."""
    policies, resource = queries.policies(snapshot.view), snapshot.pools[pool].resource
    queues = {name for name, e in policies.items() if e.local_queue or any(q.pool == pool for q in e.quotas)}
    waiting = (each for each in snapshot.jobs if each.waiting and each.job.queue in queues)
    return Counter(each.status.reason.value for each in waiting if each.resolved.demand.charge(resource))


def _waiting_workloads(snapshot: Snapshot) -> int:
    return len({(key[0], pod.workload) for key, pod in snapshot.unmanaged.items() if pod.waits})


def _why_free(reasons: Counter[str], workloads: int) -> str:
    for_nodes = sum(reasons[each] for each in _FOR_NODES)
    others = [f"{number} {reason}" for reason, number in reasons.most_common() if reason not in _FOR_NODES]
    said = [f"too little for {counted(for_nodes, 'waiting job')}"] if for_nodes else []
    said += [f"jobs wait, but not for free nodes ({', '.join(others[:4])})"] if others else []
    said += [f"{counted(workloads, 'unmanaged workload')} with pods that have no node"] if workloads else []
    return "; ".join(said) or "no job waits for it"
