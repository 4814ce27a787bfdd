"""The status of each QueuePolicy and CapacityPool: how full, how many wait, and what is wrong."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import CAPACITY_POOLS, QUEUE_POLICIES, Resource
from admission.controller.observer import Observer, Reported
from admission.controller.reporting import metrics
from admission.controller.reporting.events import Announcer
from admission.model.keys import Json
from admission.model.policies import QueuePolicy
from admission.model.quantities import format_amount
from admission.model.reasons import State
from admission.model.times import format_time
from admission.planner.diagnostics.audit import Problem, audit, guaranteed_in
from admission.planner.state.nodes import Scenario
from admission.planner.view import View

log = logging.getLogger(__name__)

PAUSE = 1.0  # between rounds
PAUSE_PER_WRITE = 0.1
MOST_FAILING_NODES = 50  # in one status


class Conditions:
    def __init__(self, api: Api, observer: Observer, announcer: Announcer) -> None:
        self._api, self._observer, self._announcer = api, observer, announcer
        self.due = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self.due.wait()
            self.due.clear()
            await self._announcer.lull()
            reported = self._observer.reported
            try:
                changed = [each for each in statuses(self._observer) if each[2] != reported[each[:2]].status]
            except Exception:  # Jobs start without these.
                log.exception("fault")
                metrics.FAULTS.inc()
                changed = []
            for resource, name, status in changed:
                try:
                    await self._api.patch(resource, name, {"status": status}, subresource="status")
                except ClusterError as error:
                    log.warning(
                        "cannot write a status", extra={"fields": {"name": name, "error": str(error)}}
                    )
                    self.due.set()
            await asyncio.sleep(PAUSE + PAUSE_PER_WRITE * len(changed))


def statuses(observer: Observer) -> Iterator[tuple[Resource, str, Json]]:
    view = observer.view
    of_queues, of_pools = audit(view)
    jobs = Counter((gang.job.queue, gang.state) for gang in view.gangs.values() if not gang.gone)
    demands = {
        (g.job.queue, g.demand): g for g in view.gangs.values() if g.state is State.QUEUED and not g.gone
    }
    alike = Counter(
        (g.job.queue, g.demand) for g in view.gangs.values() if g.state is State.QUEUED and not g.gone
    )
    waiting = Counter[str]()
    for kind, gang in demands.items():
        waiting.update({account.pool: alike[kind] for account in view.usages_for(gang)})

    for (resource, name), reported in observer.reported.items():
        problems = (of_queues if resource is QUEUE_POLICIES else of_pools).get(name, [])
        problems = [Problem("InvalidSpec", reported.problem)] if reported.problem else problems
        reason, message = problems[0].reason if problems else "Ready", "; ".join(p.message for p in problems)
        status: Json = {"conditions": [_condition(reported, "Ready", not problems, reason, message)]}
        if resource is QUEUE_POLICIES and (policy := view.queues.get(name)):
            status |= {"waiting": jobs[name, State.QUEUED], "admitted": jobs[name, State.ADMITTED]}
            status |= _queue_usage(view, policy)
            stop = policy.stop_policy if policy.held else "Admitting"
            said = f"stopPolicy is {stop}" if policy.held else ""
            status["conditions"].append(_condition(reported, "Admitting", not policy.held, stop, said))
        elif resource is CAPACITY_POOLS and name in view.pool_specs:
            status |= _pool_usage(view, name) | {"waiting": waiting[name]}
        yield resource, name, status | {"observedGeneration": reported.generation}


def _condition(reported: Reported, kind: str, true: bool, reason: str, message: str) -> Json:
    state = str(true)
    same = (c for c in reported.status.get("conditions", ()) if (c["type"], c["status"]) == (kind, state))
    since = next((condition["lastTransitionTime"] for condition in same), format_time(time.time()))
    return {
        "type": kind,
        "status": state,
        "reason": reason,
        "message": message,
        "observedGeneration": reported.generation,
        "lastTransitionTime": since,
    }


def usage_by_pool(view: View, policy: QueuePolicy) -> Iterator[tuple[str, dict[str, int]]]:
    """A queue's amounts in each pool in which it has quota, or still runs something."""
    for name, pool in view.pools.items():
        account = view.usages.get((policy.name, name))
        if account and (account.gangs or any(quota.pool == name for quota in policy.quotas)):
            guaranteed, used = int(account.guaranteed), account.in_use
            limit = pool.capacity if account.limit == math.inf else int(account.limit)
            borrowed = 0 if policy.local_queue else max(0, used - guaranteed)
            yield name, {"guaranteed": guaranteed, "limit": limit, "used": used, "borrowed": borrowed}


def _queue_usage(view: View, policy: QueuePolicy) -> Json:
    pools = []
    for name, amounts in usage_by_pool(view, policy):
        resource = view.pools.resource(name)
        pool: Json = {"pool": name, "resource": resource}
        pool |= {field: format_amount(amount, resource) for field, amount in amounts.items()}
        pools.append(pool | ({"failingNodes": failing} if (failing := _failing_nodes(view, name)) else {}))
    return {
        "pools": pools,
        "usage": ", ".join("{pool} {used}/{limit} {resource}".format(**each) for each in pools),
    }


def _failing_nodes(view: View, pool: str) -> list[Json]:
    """A node outside every pool can hold any queue's launchers."""
    return [
        {"name": name, "until": format_time(until), "message": message}
        for name, (until, message) in sorted(view.failing.verdicts.items())
        if view.cache.node_state(name).pool in (pool, "")
    ][:MOST_FAILING_NODES]


def _pool_usage(view: View, name: str) -> Json:
    pool, resource = view.pools[name], view.pools.resource(name)
    nodes = (view.cache.nodes[node].node for node in pool.nodes)
    amounts = {
        "perNode": pool.per_node,
        "capacity": pool.capacity,
        "free": view.feasibility.free(resource, name, Scenario.NOW),
        "guaranteed": guaranteed_in(view, name),
    }
    counts = {
        "nodes": len(pool.nodes),
        "readyNodes": sum(bool(n and n.ready and not (n.cordoned or n.failing)) for n in nodes),
    }
    return counts | {field: format_amount(amount, resource) for field, amount in amounts.items()}
