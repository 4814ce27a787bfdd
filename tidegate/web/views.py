"""What each view of the cluster shows, as JSON."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from admission.cluster.resources import CAPACITY_POOLS, QUEUE_POLICIES, Resource
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.keys import JobKey, Json
from admission.model.quantities import clamped
from admission.model.reasons import State
from admission.planner import queries
from admission.planner.queries import JobReport, NodeUse, Part, Use
from tidegate.naming import cannot_list
from tidegate.reports import occupancy
from tidegate.reports.explain import admitted
from tidegate.reports.explain.report import describe, moment_of
from tidegate.reports.job_filter import JobFilter
from tidegate.reports.occupancy import describe_node, nodes_by_pool, share_of, summarize_pool, whole
from tidegate.reports.snapshot import JOBS, Snapshot, UnmanagedPod
from tidegate.reports.summary import summarize, summarize_all
from tidegate.reports.usage import as_tree, pool_usage, queue_usage

PAGE = 100  # jobs
MOST_NAMED = 6  # holders of one kind in a pool
MOST_PODS = 500
UNMANAGED = "Unmanaged"
_ZONE = "topology.kubernetes.io/zone"
Query = Mapping[str, str]


def _queue_names(snapshot: Snapshot) -> list[str]:
    """Their order gives them their colours."""
    return sorted(name for name, policy in queries.policies(snapshot.view).items() if not policy.children)


def _row(snapshot: Snapshot, report: JobReport) -> Json:
    grant, demand = report.status.grant, report.resolved.demand
    resources = {
        keys.GPU,
        *(snapshot.pools[e.pool].resource for e in report.policy.quotas if e.pool in snapshot.pools),
    }
    size = grant.gpus if grant else whole(max(map(demand.charge, resources)))
    size = None if report.job.blocker or report.state is State.FINISHED else size
    return summarize(snapshot, report) | {"gpus": size, "path": _path(report.key)}


def _path(key: JobKey) -> str:
    return f"/jobs/{key.namespace}/{KINDS[key.kind].title.lower()}/{key.name}"


def _hidden_jobs(snapshot: Snapshot) -> str | None:
    if snapshot.scopes.keys().isdisjoint(JOBS):
        return str(cannot_list(None))
    namespaces = {snapshot.scopes[kind] for kind in snapshot.confined.intersection(JOBS)}
    if namespaces:
        return f"you see only the jobs of namespace {namespaces.pop()}"
    denied = [kind.plural for kind in JOBS if kind in snapshot.denied]
    return f"you may not list {', '.join(denied)}" if denied else None


def overview(snapshot: Snapshot, _query: Query) -> Json:
    sees = snapshot.sees_all(occupancy.NEEDS)
    found = nodes_by_pool(snapshot) if sees else {}
    waiting = sorted((each for each in snapshot.jobs if each.waiting), key=lambda each: each.status.queued_at)
    stored = _stored(snapshot, CAPACITY_POOLS)
    return {
        "pools": [_briefly(summarize_pool(snapshot, *each)) for each in found.items()],
        "reportedPools": [] if sees else list(map(pool_usage, stored)),
        "hidden": None if sees else occupancy.DENIED,
        "hiddenJobs": _hidden_jobs(snapshot),
        "queues": _queue_names(snapshot),
        "states": Counter(each.state.value for each in snapshot.jobs),
        "unmanaged": len({(key[0], pod.workload) for key, pod in snapshot.unmanaged.items()}),
        "troubledNodes": sum(bool(each.trouble) for nodes in found.values() for each in nodes),
        "longestWaits": [_row(snapshot, each) for each in waiting[:6]],
    }


def _stored(snapshot: Snapshot, kind: Resource) -> list[Json]:
    return [snapshot.policies[kind, name] for name in sorted(n for k, n in snapshot.policies if k is kind)]


def _briefly(pool: Json) -> Json:
    """The largest holders of each kind by name, and the rest together."""
    parts = []
    for use in Use:
        own = [each for each in pool["parts"] if each["use"] == use]
        named = len(own) if len(own) <= MOST_NAMED + 1 else MOST_NAMED
        parts += [each | {"nodes": len(each["nodes"])} for each in own[:named]]
        if rest := own[named:]:
            nodes = len({name for each in rest for name in each["nodes"]})
            amount = sum(each["amount"] for each in rest)
            parts.append(rest[0] | {"name": None, "more": len(rest), "amount": amount, "nodes": nodes})
    return pool | {"parts": parts}


def _rack_labels(snapshot: Snapshot, pool: str, nodes: list[NodeUse]) -> tuple[str, ...]:
    """Without a topology in the pool, any label that seems to name racks, or else zones."""
    labels = nodes[0].node.labels if nodes else {}
    guesses = [key for key in sorted(labels) if key.endswith("rack")] + [_ZONE] * (_ZONE in labels)
    return queries.topology(snapshot.view, pool) or tuple(guesses[:1])


def nodes(snapshot: Snapshot, query: Query) -> Json:
    """A node is its name, size, trouble and parts. A part is a number in `shares`, and an amount."""
    if not snapshot.sees_all(occupancy.NEEDS):
        return {"hidden": occupancy.DENIED}
    numbers, pools, selected = dict[Part, int](), [], None
    for pool, own in nodes_by_pool(snapshot).items():
        labels, racks = _rack_labels(snapshot, pool, own), defaultdict[str, list[object]](list)
        for each in own:
            parts = [(numbers.setdefault(part, len(numbers)), whole(n)) for part, n in each.parts.items()]
            rack = " / ".join(each.node.labels.get(label, "(none)") for label in labels)
            racks[rack].append((each.node.name, whole(each.size), each.trouble, parts))
            if each.node.name == query.get("node"):
                selected = describe_node(snapshot, pool, each) | {"rack": rack}
        pools.append({"name": pool, "resource": snapshot.pools[pool].resource, "racks": list(racks.items())})
    shares = [(*share_of(snapshot, part), part.job and _path(part.job)) for part in numbers]
    failing = {each.name: each.message for each in queries.failing_nodes(snapshot.view)}
    return {
        "pools": pools,
        "shares": shares,
        "queues": _queue_names(snapshot),
        "selected": selected and selected | {"message": failing.get(selected["name"])},
    }


def queues(snapshot: Snapshot, query: Query) -> Json:
    stored = list(map(queue_usage, _stored(snapshot, QUEUE_POLICIES)))
    tree, chosen = [], query.get("queue")
    for lines, queue in as_tree(stored):
        figures = ("used", "guaranteed", "limit")
        pools = [each | {name: whole(clamped(each[name])) for name in figures} for each in queue["pools"]]
        tree.append(queue | {"depth": len(lines) // 3, "pools": pools})
    waiting = [
        each
        for each in snapshot.jobs
        if each.waiting and (not chosen or chosen in (each.job.queue, *each.policy.ancestors))
    ]
    waiting.sort(key=lambda each: (snapshot.position(each.key) or len(snapshot.jobs) + 1, each.job.queue))
    denied = "you may not list QueuePolicies; ask an administrator for the ClusterRole tidegate-queue-reader"
    return {
        "tree": tree,
        "queues": _queue_names(snapshot),
        "hidden": denied if QUEUE_POLICIES in snapshot.denied else None,
        "hiddenJobs": _hidden_jobs(snapshot),
        "waiting": [_row(snapshot, each) for each in waiting[:PAGE]],
        "total": len(waiting),
    }


def _workloads(snapshot: Snapshot) -> list[Json]:
    """Those of no queue, as far as they are like jobs."""
    grouped = defaultdict[tuple[str, str], list[UnmanagedPod]](list)
    for (namespace, _), pod in snapshot.unmanaged.items():
        grouped[namespace, pod.workload].append(pod)
    return [
        dict.fromkeys(("user", "outcome", "path"))
        | dict(zip(("kind", "name"), workload.split("/", 1), strict=True))
        | {
            "namespace": namespace,
            "queue": "",
            "state": UNMANAGED,
            "reason": "Pending" if (waiting := sum(each.waits for each in pods)) else "Running",
            "message": f"pods with a node: {len(pods) - waiting} of {len(pods)}",
            "gpus": whole(sum(each.accelerators for each in pods)),
            "ageSeconds": round(snapshot.now - min(each.created for each in pods)),
        }
        for (namespace, workload), pods in sorted(grouped.items())
    ]


def jobs(snapshot: Snapshot, query: Query) -> Json:
    wanted = JobFilter(
        query.get("namespace"), query.get("queue"), query.get("user"), search=query.get("q", "")
    )
    everything = summarize_all(snapshot) + _workloads(snapshot)
    order: list[str] = [State.ADMITTED, State.QUEUED, State.PAUSED, UNMANAGED, State.FINISHED]
    found = sorted(wanted.among(everything, snapshot), key=lambda job: job["state"] == State.FINISHED)
    states = Counter(job["state"] for job in found)
    if state := query.get("state"):
        found = JobFilter(states=frozenset([state])).among(found, snapshot)
    pages, asked = max(1, -(-len(found) // PAGE)), query.get("page", "")
    page = min(pages, max(1, int(asked))) if asked.isdecimal() and len(asked) < 10 else 1
    return {
        "jobs": [_with_size(snapshot, job) for job in found[(page - 1) * PAGE : page * PAGE]],
        "total": len(found),
        "page": page,
        "pages": pages,
        "states": [(each, states[each]) for each in order],
        "choices": {
            name: sorted({job[name] for job in everything} - {None, ""}) for name in JobFilter._fields[:3]
        },
        "queues": _queue_names(snapshot),
        "hiddenJobs": _hidden_jobs(snapshot),
    }


def _with_size(snapshot: Snapshot, job: Json) -> Json:
    report = job["state"] != UNMANAGED and find_report(snapshot, job["namespace"], job["kind"], job["name"])
    return _row(snapshot, report) if report else job


def find_report(snapshot: Snapshot, namespace: str, kind: str, name: str) -> JobReport | None:
    kinds = (each.name for each in KINDS.values() if each.title.lower() == kind.lower())
    reports = (queries.report(snapshot.view, JobKey(namespace, name, each)) for each in kinds)
    return next((each for each in reports if each and not each.gone), None)


def job(snapshot: Snapshot, report: JobReport, events: list[Json] | None) -> Json:
    pods = sorted(admitted.current(report), key=lambda pod: (pod.worker, pod.position.pod_set, pod.rank))
    return {
        "job": _row(snapshot, report),
        "explanation": describe(snapshot, report, events).sections,
        "queues": _queue_names(snapshot),
        "pods": [
            {
                "name": pod.name,
                "role": report.job.pod_set_at(pod.position).noun,
                "node": pod.node,
                "doing": admitted.doing(report, pod),
            }
            for pod in pods[:MOST_PODS]
        ],
        "morePods": max(0, len(pods) - MOST_PODS),
        "events": events
        and [
            {"at": moment_of(each), **{name: each.get(name) for name in ("type", "reason", "message")}}
            for each in events[: -PAGE - 1 : -1]
        ],
    }
