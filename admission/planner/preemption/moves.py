"""Frees whole nodes by moving elastic workers into the fragments of others. No job ends up smaller.

A gang that can spare the workers stops them first, and their successors start elsewhere. One that cannot
starts the successors first, which needs quota for both, and `extras.py` stops the old ones once those train.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from admission.model.reasons import Cause
from admission.model.shapes import Shape
from admission.model.words import counted, listed
from admission.planner.cycle import Cycle
from admission.planner.decisions import EventReason
from admission.planner.placement.pod_rules import breaking_rules
from admission.planner.placement.prefilter import feasible_nodes
from admission.planner.placement.requests import Request, more_members
from admission.planner.placement.search import place
from admission.planner.placement.transaction import Transaction
from admission.planner.preemption.simulate import Preemption, Simulation
from admission.planner.preemption.workers import node_by_node, spare_count
from admission.planner.quota.accounts import Account
from admission.planner.standing import quota_left
from admission.planner.state.gang import Gang
from admission.planner.state.nodes import Assignment, Scenario

RETRY_EFFORT = 1500  # for further searches, after one whose workers had nowhere to go


class Move(NamedTuple):
    gang: Gang
    leaving: list[Assignment]
    arriving: list[Assignment]


class MoveSearch:
    def __init__(self, cycle: Cycle, request: Request) -> None:
        self._cycle, self._cluster, self._request = cycle, cycle.cluster, request
        self._room: dict[Shape, int] = {}  # for moved workers
        self.next_due = math.inf  # when a gang that was resized too lately may be moved

    def find(self) -> tuple[list[Move], list[Assignment]] | None:
        """The moves, and the waiting gang's assignments. None of these are in the cache yet."""
        request, until = self._request, self._cluster.cache.effort + RETRY_EFFORT
        while self._cluster.cache.effort < until:
            simulation = Simulation(self._cluster, request)
            found = simulation.run(list(node_by_node(simulation, self._allowance)))
            if found is None:
                return None
            moves, stuck = self._rehouse(found)
            if not stuck:
                return moves, found.assignments
            request = replace(request, avoid={*request.avoid, stuck})
        return None

    def _allowance(self, gang: Gang) -> int | None:
        cycle, policy = self._cycle, self._cluster.queue_policy(gang)
        if gang.moving or gang.pool != self._request.pool or policy.held or not policy.name:
            return None
        if not (room := self._room_for(gang.worker.shape)):
            return None
        due_at = max(
            gang.grant.resized_at + policy.grow_delay, gang.write.retry_at, gang.failures.no_moves_until
        )
        if not cycle.is_due(due_at):
            self.next_due = min(self.next_due, due_at)
            return None
        unit = gang.worker.shape.amount(self._cluster.pools.resource(gang.pool))
        quota = quota_left(self._cluster, gang, gang.pool, Scenario.NOW)
        surge = 0 if gang.grant.from_kueue else min(gang.assigned_workers, quota / unit if unit else math.inf)
        return min(room, max(int(surge), spare_count(self._cluster, gang)))

    def _room_for(self, shape: Shape) -> int:
        if shape not in self._room:
            nodes = feasible_nodes(self._cluster, shape, self._request.pool, Scenario.NOW)
            reserved = self._request.reserved
            self._room[shape] = (nodes if reserved is None else nodes.within(~reserved)).total
            self._cluster.cache.spend(16)
        return self._room[shape]

    def _rehouse(self, found: Preemption) -> tuple[list[Move], str | None]:
        """Or else a node whose workers have nowhere to go. The largest workers choose first."""
        cluster, moves, by_gang = self._cluster, [], dict[Gang, list[Assignment]]()
        for target in sorted(found.targets, key=lambda each: -each.charge):
            if target.gang:
                by_gang.setdefault(target.gang, []).extend(target.assignments)
        surges = Counter[Account]()
        with Transaction(cluster) as transaction:
            transaction.add(found.assignments)
            for gang, leaving in by_gang.items():
                surge = len(leaving) > spare_count(cluster, gang)
                limits = (
                    cluster.quotas.usage(gang.job.queue, gang.pool).limits(gang.job.user) if surge else []
                )
                charge = len(leaving) * gang.worker.shape.amount(cluster.pools.resource(gang.pool))
                surges.update(dict.fromkeys(limits, charge))
                arriving = self._successors(transaction, gang, leaving, surge)
                if arriving is None or any(surges[each] > each.left(Scenario.NOW) for each in limits):
                    return [], leaving[0].node
                moves.append(Move(gang, leaving, arriving))
        return moves, None

    def _successors(
        self, transaction: Transaction, gang: Gang, leaving: list[Assignment], surge: bool
    ) -> list[Assignment] | None:
        """They must keep the gang's rules without the old workers, and in a surge also beside them."""
        request = more_members(self._cluster, gang, len(leaving), reserved=self._request.reserved)
        if surge and request.shortage(self._cluster, Scenario.NOW):
            return None
        if surge and self._cluster.maintenance.windows:  # They will be its minimum, and must be able to stay.
            last, _ = self._cluster.maintenance.starts_around(gang.stopped_by)
            request = replace(request, worker=request.worker.having(runs_past=last))
        avoid = {*request.avoid, *(each.node for each in leaving)}
        transaction.remove(leaving)
        arriving = place(transaction, replace(request, avoid=avoid, metered=False), Scenario.NOW)
        transaction.add(leaving)
        return (
            None if surge and any(breaking_rules(self._cluster, arriving or (), Scenario.NOW)) else arriving
        )


def commit_moves(cycle: Cycle, preemptor: Gang, moves: list[Move]) -> None:
    for gang, leaving, arriving in moves:
        nodes = listed(sorted({each.node for each in leaving}))
        why = f"{counted(len(leaving), 'worker')} off node {nodes}, to make room for {preemptor.key}"
        cycle.cache.add(arriving)
        if len(leaving) > spare_count(cycle.cluster, gang):
            cycle.unassign(gang, [each for each in leaving if each.pod is None])  # They need not wait.
            gang.start_moving(leaving)
            cycle.assign(gang, arriving)
            cycle.resize(gang, Cause.WAITING_GANG, f"to move {why}", preemptor.key)
        else:
            cycle.replace_workers(gang, leaving, arriving, preemptor.key)
            cycle.post(gang, EventReason.WORKER_REPLACED, f"moving {why}")
