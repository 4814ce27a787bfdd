"""How full the queues and pools are. It is read from their status, so it takes no right to see a job."""

from admission.model.keys import Json
from admission.model.quantities import clamped
from admission.model.queue_tree import bare_trees, depth_first

BAR = 20
LEGEND = "# used within the guarantee, + borrowed, - guaranteed but unused, . may be borrowed"


def is_stale(policy: Json) -> bool:
    """Whether the controller has yet to see this version of a QueuePolicy or CapacityPool."""
    return bool((policy.get("status") or {}).get("observedGeneration") != policy["metadata"]["generation"])


def unmet_conditions(policy: Json) -> list[Json]:
    conditions = (policy.get("status") or {}).get("conditions") or ()
    return [condition for condition in conditions if condition["status"] != "True"]


def _health(policy: Json) -> Json:
    problems = [{"reason": each["reason"], "message": each["message"]} for each in unmet_conditions(policy)]
    problems = list({each["message"]: each for each in problems}.values())
    if is_stale(policy):
        message = "the controller has not reported on this version yet; if that lasts, run `tidegate doctor`"
        problems.insert(0, {"reason": "Stale", "message": message})
    return {"status": ",".join(each["reason"] for each in problems) or "Ready", "problems": problems}


def failing_nodes(policies: list[Json]) -> list[Json]:
    """From the status of QueuePolicies. Queues that share a pool list the same nodes."""
    pools = (pool for policy in policies for pool in (policy.get("status") or {}).get("pools") or ())
    return list({node["name"]: node for pool in pools for node in pool.get("failingNodes", ())}.values())


def queue_usage(policy: Json) -> Json:
    status = policy.get("status") or {}
    return {
        "name": policy["metadata"]["name"],
        "parent": policy["spec"].get("parent"),
        "kueueLocalQueue": (policy["spec"].get("kueue") or {}).get("localQueue"),
        "admitted": status.get("admitted"),
        "waiting": status.get("waiting"),
        "pools": status.get("pools") or [],
        **_health(policy),
    }


def as_tree(queues: list[Json]) -> list[tuple[str, Json]]:
    """Each queue before its children, with the lines that lead to its name."""
    by_name = {each["name"]: each for each in queues}
    placed = bare_trees({name: each["parent"] for name, each in by_name.items()})
    drawn, indents = [], dict[str, str]()
    for policy in depth_first(placed):
        lines = indents[policy.name] = ""
        if policy.ancestors:
            above, last = (
                indents[policy.ancestors[0]],
                placed[policy.ancestors[0]].children[-1] == policy.name,
            )
            lines, indents[policy.name] = (
                above + each for each in (("└─ ", "   ") if last else ("├─ ", "│  "))
            )
        drawn.append((lines, by_name[policy.name]))
    return drawn


def pool_usage(pool: Json) -> Json:
    status = pool.get("status") or {}
    figures = ("nodes", "readyNodes", "capacity", "free", "guaranteed", "waiting")
    return {
        "name": pool["metadata"]["name"],
        "resource": pool["spec"].get("resource"),
        **{name: status.get(name) for name in figures},
        **_health(pool),
    }


def bar(charged_to: Json) -> str:
    """One queue's use of one pool. The whole bar is its limit, and any use at all shows."""
    used, guaranteed, limit = (clamped(charged_to[name]) for name in ("used", "guaranteed", "limit"))
    whole = max(used, guaranteed, limit, 1)
    filled, owed = (-(-amount * BAR // whole) for amount in (used, guaranteed))
    within = min(filled, owed, filled - (used > guaranteed))
    return ("#" * within + "+" * (filled - within)).ljust(owed, "-").ljust(BAR, ".")
