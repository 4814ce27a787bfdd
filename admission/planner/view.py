"""The planner's picture of the cluster. Events change it one object at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from admission.model.jobs import Job, orphans_job
from admission.model.keys import Key
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import CapacityPool, QueuePolicy, Quota
from admission.model.reasons import State
from admission.planner.faults import SET_ASIDE_FOR, Subject, working_on
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state import assignments as seating
from admission.planner.state.backoff import SearchBackoff
from admission.planner.state.failing_nodes import FailingNodes, Verdict
from admission.planner.state.feasibility import FeasibilityIndexes
from admission.planner.state.gang import Gang, PendingEntry, QuotaKey, QuotaReservation
from admission.planner.state.nodes import Assignment, NodeCache, Preemptibility
from admission.planner.state.operator_progress import OperatorProgress
from admission.planner.state.pending import PendingQueue
from admission.planner.state.pools import Pools
from admission.planner.state.resolve import Surroundings, needs_preview

_NO_POLICY = QueuePolicy("")
_K = TypeVar("_K")
_T = TypeVar("_T")


@dataclass
class Neighbour:
    """Somebody else's pod that the scheduler cannot place."""

    pod: Pod
    fits_since: float | None = None


class View:
    def __init__(self) -> None:
        self.cache = NodeCache()
        self.feasibility = FeasibilityIndexes(self.cache)
        self.pool_specs: dict[str, CapacityPool] = {}
        self.pools = Pools({}, self.cache)
        self.queues: dict[str, QueuePolicy] = {}
        self.usages: dict[QuotaKey, QuotaUsage] = {}
        self.surroundings = Surroundings()
        self.quota_reservations: dict[Key, QuotaReservation] = {}
        self.kueue_says: dict[Key, str] = {}  # why Kueue has not admitted a job
        self.kueue_problems: dict[str, list[tuple[str, str]]] = {}  # by queue: reasons and messages
        self.gangs: dict[Key, Gang] = {}
        self.neighbours: dict[Key, Neighbour] = {}
        self._foreign: dict[Key, Assignment] = {}
        self._gang_of_pod: dict[Key, Gang] = {}

        self.changed = True  # since the last pass
        self.stale: dict[Key, None] = {}  # gangs to look at in the next pass
        self.timers: dict[Key, float] = {}  # and those to look at later
        self.pending: dict[str, PendingQueue] = {}  # by queue
        self.nominated: dict[Key, Gang] = {}
        self.elastic: dict[Key, Gang] = {}  # admitted
        self.blockers: dict[QuotaKey, Key] = {}  # who was not to be overtaken there, in the last pass
        self.backoff = SearchBackoff()
        self.failing = FailingNodes()
        self.operator = OperatorProgress()
        self.set_aside: dict[Subject, float] = {}  # what has broken a pass, and until when it is left out
        self.previewing = False  # whether somebody makes the dry runs that these gangs wait for:
        self.unpreviewed: dict[Key, Gang] = {}
        self._taint_keys: set[str] = set()  # all that have been seen in a pool
        self._quotas_known = False

    # Events. An object of None has been deleted.

    def put_node(self, name: str, node: Node | None) -> None:
        old = self.cache.node_state(name).node
        seen_to = node is None or (old and (node.ready > old.ready or node.cordoned < old.cordoned))
        if seen_to and (relieved := self.failing.forgive(name)):
            self.touch(relieved)
        if node and old and node.unready_since and old.unready_since:  # False can turn into Unknown.
            node = replace(node, unready_since=old.unready_since)
        if node and node.failing != (name in self.failing.verdicts):
            node = replace(node, failing=not node.failing)
        if old != node:
            node_state = self.cache.put_node(name, node)
            self.pools.assign(name, node_state)
            self._quotas_known = False
            self.touch(sorted(assignment.gang for assignment in node_state.assignments if assignment.gang))
            taints = self.pools[node_state.pool].tainted.get(name, ()) if node_state.pool else ()
            if unseen := {taint.key for taint in taints} - self._taint_keys:
                self._taint_keys |= unseen
                self.touch(key for key, gang in self.gangs.items() if gang.pending_entry)

    def put_verdict(self, name: str, verdict: Verdict) -> None:
        """One that another process reached."""
        if node := self.cache.node_state(name).node:
            self.failing.verdicts.setdefault(name, verdict)
            self.put_node(name, node)

    def put_pool(self, name: str, pool: CapacityPool | None) -> None:
        if _put(self.pool_specs, name, pool):
            self.pools = Pools(self.pool_specs, self.cache)
            self._quotas_known = False
            self.touch(self.gangs)

    def put_queue(self, name: str, policy: QueuePolicy | None) -> None:
        if _put(self.queues, name, policy):
            self._quotas_known = False
            self.touch(key for key, gang in self.gangs.items() if gang.job.queue == name)

    def put_surrounding(self, table: dict[str, _T], name: str, value: _T | None, namespace: str = "") -> None:
        """Changes one of the tables in `surroundings`, which bears on one namespace or on all."""
        if _put(table, name, value):
            self.touch(key for key in self.gangs if namespace in ("", key[0]))

    def put_quota_reservation(self, key: Key, reservation: QuotaReservation | None) -> None:
        if _put(self.quota_reservations, key, reservation):
            self.touch([key])

    def put_job(self, key: Key, job: Job | None) -> None:
        gang = self.gangs.get(key)
        gone = job is None or job.deleted
        if gang is None or gang.gone != gone or gang.job != job:
            self.touch([key])
        if gang and job and (job.worker != gang.job.worker or job.state is State.PAUSED):
            gang.start_afresh()
        if gang:
            gang.job, gang.gone = job or gang.job, gone
        elif job:
            self.gangs[key] = Gang(key, job, gone=gone)

    def put_pod(self, key: Key, pod: Pod | None) -> None:
        self._put_member(key, pod if pod and pod.job else None)
        self._put_foreign(key, pod if pod and not pod.job and not pod.finished else None)

    def put_unusable(self, launcher: Key, uid: str, workers: dict[str, str]) -> None:
        gang = self._gang_of_pod.get(launcher)
        if gang and gang.job.elastic and gang.launcher_pod and gang.launcher_pod.uid == uid:
            gang.unusable |= workers
            self.touch([gang.key])

    def member(self, key: Key) -> Pod | None:
        gang = self._gang_of_pod.get(key)
        return gang.pods[key[1]] if gang else None

    def _put_member(self, key: Key, pod: Pod | None) -> None:
        old = self.member(key)
        if gang := self._gang_of_pod.pop(key, None):
            del gang.pods[key[1]]
            if old != pod:
                self.touch([gang.key])
        if pod and pod.job:
            owner = (pod.namespace, pod.job)
            gang = self.gangs.get(owner) or self.gangs.setdefault(
                owner, Gang(owner, orphans_job(owner), gone=True)
            )
            self._gang_of_pod[key], gang.pods[pod.name] = gang, pod
            if old != pod:
                gang.observe(old if old and old.uid == pod.uid else None, pod)
                self.touch([owner])

    def _put_foreign(self, key: Key, pod: Pod | None) -> None:
        waiting = pod if pod and not pod.node and pod.live and pod.unschedulable_since is not None else None
        known = self.neighbours.get(key)
        if (known.pod if known else None) != waiting:
            self.changed = _put(self.neighbours, key, Neighbour(waiting) if waiting else None) or self.changed
        old = self._foreign.get(key)
        new = Assignment(pod.node, pod.member, Preemptibility.FIXED) if pod and pod.node else None
        if (old and (old.node, old.member)) == (new and (new.node, new.member)):
            return
        self.changed = True
        if old:
            self.cache.remove([self._foreign.pop(key)])
        if new:
            self._foreign[key] = new
            self.cache.add([new])
            assignments = self.cache.nodes[new.node].assignments
            self.touch(
                sorted(
                    assignment.gang
                    for assignment in assignments
                    if assignment.gang and not (assignment.pod and assignment.pod.bound)
                )
            )

    def touch(self, keys: Iterable[Key]) -> None:
        self.changed = True
        self.stale.update(dict.fromkeys(keys))

    def end_write(self, key: Key, rest_until: float = 0.0) -> None:
        """A gang's writes have been answered, and the answers put here. What they did not do is forgotten."""
        gang = self.gangs[key]
        gang.write_in_flight, gang.resting_until = False, rest_until
        self.touch([key])

    def forget_plans(self) -> None:
        """Another controller may have led since these were made."""
        for gang in self.gangs.values():
            self._unplan(gang)
            gang.write_in_flight, gang.lost, gang.evicted, gang.just_failed = False, 0, None, ()
        self.touch(self.gangs)

    def _unplan(self, gang: Gang) -> None:
        planned = [slot for slot, assignment in gang.assignments.items() if assignment.pod is None]
        self.cache.remove(gang.assignments.pop(slot) for slot in planned)
        gang.nomination = None

    def recover(self, subject: Subject | None, now: float) -> None:
        """After an error, with no write in flight: sets its subject aside, and reads the books anew."""
        if subject:
            self.set_aside[subject] = now + SET_ASIDE_FOR
        nodes = [node_state.node for node_state in self.cache.nodes.values() if node_state.node]
        self.cache = NodeCache()
        for node in nodes:
            self.cache.put_node(node.name, node)
        self.cache.add(self._foreign.values())
        self.feasibility, self.pools = FeasibilityIndexes(self.cache), Pools(self.pool_specs, self.cache)
        self.usages, self.pending, self.nominated, self.elastic, self._quotas_known = {}, {}, {}, {}, False
        for gang in self.gangs.values():
            gang.assignments, gang.departed, gang.charges, gang.pending_entry = {}, [], {}, None
            gang.resting_until = max(gang.resting_until, self.set_aside.get(gang.key, 0))
        self.forget_plans()

    # Questions.

    def policy(self, gang: Gang) -> QueuePolicy:
        return self.policy_of(gang.job.queue)

    def policy_of(self, queue: str) -> QueuePolicy:
        """What runs in a queue that has been deleted goes on, under the default settings."""
        return self.queues.get(queue, _NO_POLICY)

    def lost_at(self, gang: Gang, pod: Pod) -> float | None:
        """When a pod is given up, if its node is not ready. A deleted job's queue is on its pods."""
        node = self.cache.node_state(pod.node or "").node
        if node is None or node.unready_since is None:
            return None
        timeout = self.policy_of(pod.account[0] if pod.account else gang.job.queue).lost_node_timeout
        return node.unready_since + timeout if timeout < math.inf else None

    def quotas(self, policy: QueuePolicy) -> tuple[Quota, ...]:
        """Where Kueue keeps the count, every pool is open."""
        return tuple(map(Quota, self.pools)) if policy.local_queue else policy.quotas

    def usage(self, queue: str, pool: str) -> QuotaUsage:
        return self.usages.get((queue, pool)) or self.usages.setdefault(
            (queue, pool), QuotaUsage(queue, pool)
        )

    def usages_for(self, gang: Gang) -> list[QuotaUsage]:
        """Where a gang could be admitted, in its queue's order of preference."""
        asked = {name for name, pool in self.pools.items() if gang.demand.charge(pool.spec.resource)}
        if len(asked) > 1:  # A pool of cpu or memory must not let a pod have its devices uncharged.
            resources = {self.pools.resource(name) for name in asked}
            devices = {resource for resource in resources if "/" in resource}
            shapes = (gang.demand.worker, gang.demand.launcher)
            users = [shape for shape in shapes if shape and any(map(shape.amount, devices))]
            binding = devices | {each for each in resources if all(shape.amount(each) for shape in users)}
            asked = {name for name in asked if self.pools.resource(name) in binding}
        pools = [quota.pool for quota in self.quotas(self.policy(gang)) if quota.pool in asked]
        return [self.usage(gang.job.queue, pool) for pool in (pools if asked else [""])]

    # Keeping the books.

    def catch_up(self, now: float) -> list[Gang]:
        """Brings the books up to date with the events, and returns the gangs that need a look."""
        self.feasibility.tidy()
        for name in self.failing.expire(now):
            self.put_node(name, self.cache.node_state(name).node)
        for subject in [subject for subject, until in self.set_aside.items() if until <= now]:
            del self.set_aside[subject]
        if not self._quotas_known:
            self._read_quotas()
        for key in [key for key, moment in self.timers.items() if moment <= now]:
            self.stale[key] = None
            del self.timers[key]
        gangs = [gang for key in self.stale if (gang := self.gangs.get(key))]
        self.stale = {}
        self.backoff.tidy(now, news=self.changed)
        for gang in gangs:
            with working_on(gang.key):
                if gang.key in self.set_aside and not gang.write_in_flight:
                    self._refresh_pods_only(gang, now)
                elif not gang.write_in_flight:
                    self._refresh(gang, now)
                elif gang.state is State.QUEUED:  # What it was waiting for may be gone, or the job itself.
                    self._describe(gang, now)
                    self.book(gang, now)
        self.changed = False
        return [gang for gang in gangs if gang.key in self.gangs and not gang.write_in_flight]

    def _read_quotas(self) -> None:
        self.usages = {key: usage for key, usage in self.usages.items() if usage.gangs}
        for usage in self.usages.values():
            usage.guaranteed, usage.limit, usage.victims = 0, QuotaUsage.limit, None
        for policy in self.queues.values():
            for quota in policy.quotas:
                if pool := self.pools.get(quota.pool):
                    usage = self.usage(policy.name, quota.pool)
                    usage.guaranteed, usage.limit = (
                        pool.worth(quota.guaranteed, 0),
                        pool.worth(quota.limit),
                    )
                    usage.weight = policy.weight
        self._quotas_known = True

    def _refresh(self, gang: Gang, now: float) -> None:
        job = gang.job
        gang.state, gang.status, gang.replicas = job.state, job.status, job.replicas
        gang.avoid = {node: until for node, until in gang.avoid.items() if until > now}
        self.timers.pop(gang.key, None)
        self._describe(gang, now)
        self.operator.observe(gang)
        if not gang.admitted:
            gang.lost, gang.evicted, gang.just_failed = 0, None, ()
        seating.read_assignments(gang, self.cache, now)
        self.book(gang, now)
        self.failing.track(gang)
        if gang.gone and not gang.pods:
            del self.gangs[gang.key]

    def _refresh_pods_only(self, gang: Gang, now: float) -> None:
        """Its job has broken a pass, so its pods are counted and charged as if they were orphans."""
        job, gone = gang.job, gang.gone
        gang.state, gang.status, gang.replicas = job.state, job.status, job.replicas
        gang.job, gang.gone = orphans_job(gang.key), True
        self.unpreviewed.pop(gang.key, None)
        try:
            seating.read_assignments(gang, self.cache, now)
            self.book(gang, now)
        finally:
            gang.job, gang.gone = job, gone

    def _describe(self, gang: Gang, now: float) -> None:
        demand = gang.demand
        self.surroundings.describe(gang, self.policy(gang), self.quota_reservations.get(gang.key))
        unsure = self.previewing and gang.resting_until <= now and needs_preview(gang, self.pools)
        _put(self.unpreviewed, gang.key, gang if unsure else None)
        if gang.nomination is not None and (gang.demand != demand or not self.may_start(gang, now)):
            self._unplan(gang)

    def may_start(self, gang: Gang, now: float) -> bool:
        """Whether nothing but capacity, and the end of its previous run, keeps a gang waiting."""
        policy = self.queues.get(gang.job.queue)
        return (
            gang.state is State.QUEUED
            and gang.job.state is not State.PAUSED
            and gang.key not in self.unpreviewed
            and policy is not None
            and not (gang.gone or gang.job.finished or policy.held or gang.missing_class)
            and gang.allowed
            and (not policy.local_queue or gang.key in self.quota_reservations)
            and now >= max(gang.status.not_before or 0, gang.resting_until)
            and not any(seating.is_stuck(pod, now) for pod in gang.pods.values())
        )

    def book(self, gang: Gang, now: float) -> None:
        """Enters a gang's present seats in the accounts and the indexes."""
        seating.mark_spare_workers(gang, self.cache)
        old, gang.charges = gang.charges, seating.charges_of(gang, self.pools)
        for sign, charges in ((-1, old), (+1, gang.charges)):
            for key, amounts in charges.items():
                usage = self.usage(*key)
                usage.enter(amounts, sign)
                _put(usage.gangs, gang.key, gang if sign > 0 else None)
        _put(self.nominated, gang.key, gang if gang.nomination is not None else None)
        _put(self.elastic, gang.key, gang if gang.admitted and gang.job.elastic else None)
        place = self._place_of(gang) if self.may_start(gang, now) else None
        if place != gang.pending_entry:
            if gang.pending_entry:
                pending = self.pending[gang.pending_entry.queue]
                pending.remove(gang.pending_entry)
                _put(self.pending, gang.pending_entry.queue, pending if pending.gangs else None)
            if place:
                (self.pending.get(place.queue) or self.pending.setdefault(place.queue, PendingQueue())).add(
                    place, gang
                )
            gang.pending_entry = place

    def _place_of(self, gang: Gang) -> PendingEntry:
        pools = (usage.pool for usage in self.usages_for(gang))
        charges = tuple((pool, gang.demand.charge(self.pools.resource(pool))) for pool in pools)
        return PendingEntry(gang.job.queue, gang.rank, gang.status.queued_at, gang.demand, charges)


def _put(table: dict[_K, _T], key: _K, value: _T | None) -> bool:
    """Sets an entry, or for None removes it. Says whether that changed anything."""
    changed = table.get(key) != value
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return changed
