"""The status of each QueuePolicy and CapacityPool: how full, how many wait, and what is wrong."""

import asyncio
import logging
import time
from collections.abc import Iterator

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import QUEUE_POLICIES, Resource
from admission.controller.observer import Observer, Reported
from admission.controller.reporting import metrics
from admission.controller.reporting.events import Announcer
from admission.model.keys import Json
from admission.model.policies import Problem
from admission.model.quantities import format_amount
from admission.model.recent_use import render_recent_use
from admission.model.times import format_time
from admission.planner import queries
from admission.planner.queries import FailingNode, PoolReport, QueueReport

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
    queues, pools, failing = queries.queues(view), queries.pools(view), queries.failing_nodes(view)
    for (resource, name), reported in observer.reported.items():
        report = queues.get(name) if resource is QUEUE_POLICIES else pools.get(name)
        problems = report.problems if report else ()
        problems = (Problem("InvalidSpec", reported.problem),) if reported.problem else problems
        reason, message = problems[0].reason if problems else "Ready", "; ".join(p.message for p in problems)
        status: Json = {"conditions": [_condition(reported, "Ready", not problems, reason, message)]}
        if isinstance(report, QueueReport):
            status |= _queue_status(report, failing)
            if report.recent_use or "recentUse" in reported.status:
                status["recentUse"] = render_recent_use(report.recent_use)
            policy = report.policy
            stopped = policy.stop_policy, policy.why_held.removeprefix("its ")
            why = policy.detached or stopped if policy.held else ("Admitting", "")
            status["conditions"].append(_condition(reported, "Admitting", not policy.held, *why))
        elif report and report.defined:
            status |= _pool_status(report)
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


def _queue_status(report: QueueReport, failing: list[FailingNode]) -> Json:
    pools = []
    for name, resource, figures in report.usage:
        pool: Json = {"pool": name, "resource": resource}
        pool |= {field: format_amount(amount, resource) for field, amount in figures._asdict().items()}
        # A node outside every pool can hold any queue's pods that use no pool's resource.
        nodes = [
            {"name": node.name, "until": format_time(node.until), "message": node.message}
            for node in failing
            if node.pool in (name, "")
        ]
        pools.append(pool | ({"failingNodes": nodes[:MOST_FAILING_NODES]} if nodes else {}))
    return {
        "waiting": report.waiting,
        "admitted": report.admitted,
        "pools": pools,
        "usage": ", ".join("{pool} {used}/{limit} {resource}".format(**each) for each in pools),
    }


def _pool_status(report: PoolReport) -> Json:
    amounts = {
        "perNode": report.per_node,
        "capacity": report.capacity,
        "free": report.free,
        "guaranteed": report.guaranteed,
    }
    counts = {"nodes": report.nodes, "readyNodes": report.ready_nodes, "waiting": report.waiting}
    counts["requestedNodes"] = report.requested_nodes
    return counts | {field: format_amount(amount, report.resource) for field, amount in amounts.items()}
