"""All that the planner knows, and the updates that span several of its parts."""

import math
from collections import defaultdict
from dataclasses import replace

from admission.model.keys import JobKey
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import CapacityPool, QueuePolicy, Quota
from admission.model.reasons import State
from admission.planner.faults import SET_ASIDE_FOR, Subject, working_on
from admission.planner.quota.charges import charges_of
from admission.planner.quota.usage import Quotas, QuotaUsage
from admission.planner.state.backoff import SearchBackoff
from admission.planner.state.failing_nodes import FailingNodes
from admission.planner.state.feasibility import FeasibilityIndexes
from admission.planner.state.foreign_pods import ForeignPods
from admission.planner.state.gang import Gang, is_stuck
from admission.planner.state.gangs import DirtyGangs, Gangs
from admission.planner.state.kueue import KueueState
from admission.planner.state.nodes import NodeCache
from admission.planner.state.operator_progress import OperatorProgress
from admission.planner.state.pending import PendingEntry, PendingQueues
from admission.planner.state.pools import Pools
from admission.planner.state.resolve import Surroundings
from admission.planner.state.spare_workers import mark_spare_workers
from admission.planner.state.tables import put

_NO_POLICY = QueuePolicy("")


class ClusterState:
    def __init__(self, dry_runs: bool) -> None:
        # What events have said.
        self.queues: dict[str, QueuePolicy] = {}
        self.pool_specs: dict[str, CapacityPool] = {}
        self.surroundings = Surroundings()
        self.kueue = KueueState()
        self.dirty = DirtyGangs()
        self.gangs = Gangs(self.dirty)
        self.foreign = ForeignPods()

        # What earlier passes have learned.
        self.backoff = SearchBackoff()
        self.failing = FailingNodes()
        self.operators: dict[str, OperatorProgress] = defaultdict(OperatorProgress)  # by job kind
        self.set_aside: dict[Subject, float] = {}  # what has broken a pass, and until when it is left out
        self.awaiting_dry_run: dict[JobKey, Gang] = {}  # those that wait for a dry run of their pods
        self._dry_runs = dry_runs
        self._taint_keys: set[str] = set()  # all that have been seen in a pool

        self._derive([])

    def _derive(self, nodes: list[Node]) -> None:
        """Makes anew all that follows from the above. Each gang enters it in `account_for`."""
        self.cache = NodeCache()
        for node in nodes:
            self.cache.put_node(node.name, node)
        self.cache.add(self.foreign.assignments())
        self.feasibility = FeasibilityIndexes(self.cache)
        self.pools = Pools(self.pool_specs, self.cache)
        self.quotas = Quotas()
        self.pending = PendingQueues()
        self.nominated: dict[JobKey, Gang] = {}
        self.elastic: dict[JobKey, Gang] = {}  # those that are admitted

    # Questions.

    def queue_policy(self, gang: Gang) -> QueuePolicy:
        return self.policy_of(gang.job.queue)

    def policy_of(self, queue: str) -> QueuePolicy:
        """What runs in a queue that has been deleted goes on, under the default settings."""
        return self.queues.get(queue, _NO_POLICY)

    def open_pools(self, policy: QueuePolicy) -> list[str]:
        """Those in which a queue has quota, in its order of preference. Under Kueue, every pool is open."""
        quotas = map(Quota, self.pools) if policy.local_queue else policy.quotas
        return [quota.pool for quota in quotas]

    def pools_for(self, gang: Gang) -> list[str]:
        """Where a gang could be admitted, best first. A gang that uses no pool's resource gets [""]."""
        asked = {name for name, pool in self.pools.items() if gang.demand.charge(pool.spec.resource)}
        if len(asked) > 1:  # A pool of cpu or memory must not let a pod have its devices uncharged.
            resources = {self.pools.resource(name) for name in asked}
            devices = {resource for resource in resources if "/" in resource}
            users = [shape for shape in gang.demand.shapes if any(map(shape.amount, devices))]
            binding = devices | {each for each in resources if all(shape.amount(each) for shape in users)}
            asked = {name for name in asked if self.pools.resource(name) in binding}
        return [pool for pool in self.open_pools(self.queue_policy(gang)) if pool in asked] if asked else [""]

    def usages_for(self, gang: Gang) -> list[QuotaUsage]:
        return [self.quotas.usage(gang.job.queue, pool) for pool in self.pools_for(gang)]

    def charge(self, gang: Gang, pool: str) -> int:
        """What the gang, at its minimum, would add to its queue's usage there."""
        return gang.demand.charge(self.pools.resource(pool))

    def lost_at(self, gang: Gang, pod: Pod) -> float | None:
        """When a pod is given up, if its node is not ready. A deleted job's queue is on its pods."""
        node = self.cache.node_state(pod.node or "").node
        if node is None or node.unready_since is None:
            return None
        timeout = self.policy_of(pod.charged_to[0] if pod.charged_to else gang.job.queue).lost_node_timeout
        return node.unready_since + timeout if timeout < math.inf else None

    def may_start(self, gang: Gang, now: float) -> bool:
        """Whether nothing but capacity, and the end of its previous run, keeps a gang waiting."""
        policy = self.queues.get(gang.job.queue)
        return (
            gang.state is State.QUEUED
            and gang.job.state is not State.PAUSED
            and gang.key not in self.awaiting_dry_run
            and policy is not None
            and not (gang.gone or gang.job.finished or policy.held or gang.resolved.missing_class)
            and gang.resolved.allowed
            and (not policy.local_queue or gang.key in self.kueue.reservations)
            and now >= max(gang.status.not_before or 0, gang.write.retry_at)
            and not any(is_stuck(pod, now) for pod in gang.pods.values())
        )

    # Events that bear on several parts.

    def put_node(self, name: str, node: Node | None) -> None:
        old = self.cache.node_state(name).node
        mended = node is None or (old and (node.ready > old.ready or node.cordoned < old.cordoned))
        if mended and (relieved := self.failing.forgive(name)):
            self.dirty.touch(relieved)
        if node and old and node.unready_since and old.unready_since:  # False can turn into Unknown.
            node = replace(node, unready_since=old.unready_since)
        if node and node.failing != (name in self.failing.verdicts):
            node = replace(node, failing=not node.failing)
        if old == node:
            return
        state = self.cache.put_node(name, node)
        self.pools.assign(name, state)
        self.quotas.invalidate()
        self.dirty.touch(sorted(each.gang for each in state.assignments if each.gang))
        taints = self.pools[state.pool].tainted.get(name, ()) if state.pool else ()
        if unseen := {taint.key for taint in taints} - self._taint_keys:  # They may need a dry run now.
            self._taint_keys |= unseen
            self.dirty.touch(key for key in self.gangs if key in self.pending)

    def apply_verdict(self, name: str) -> None:
        """Makes a node show whether it is avoided at present."""
        self.put_node(name, self.cache.node_state(name).node)

    def put_pool(self, name: str, pool: CapacityPool | None) -> None:
        if put(self.pool_specs, name, pool):
            self.pools = Pools(self.pool_specs, self.cache)
            self.quotas.invalidate()
            self.dirty.touch(self.gangs)

    def put_queue(self, name: str, policy: QueuePolicy | None) -> None:
        if put(self.queues, name, policy):
            self.quotas.invalidate()
            self.dirty.touch(key for key, gang in self.gangs.items() if gang.job.queue == name)

    def rebuild(self, subject: Subject | None, now: float) -> None:
        if subject:
            self.set_aside[subject] = now + SET_ASIDE_FOR
        self._derive([state.node for state in self.cache.nodes.values() if state.node])
        for gang in self.gangs.values():
            gang.forget_assignments()
            gang.write.put_off(self.set_aside.get(gang.key, 0))

    # Keeping what is derived in step with the gangs.

    def sync(self, now: float) -> list[Gang]:
        """Takes in the events since the last pass. Returns the dirty gangs that may be decided about."""
        self.feasibility.trim_journals()
        for name in self.failing.expire(now):
            self.apply_verdict(name)
        self.set_aside = {subject: until for subject, until in self.set_aside.items() if until > now}
        self.quotas.refresh(self.queues.values(), self.pools)
        self.backoff.begin_pass(now, changed=self.dirty.changed)
        gangs = [gang for key in self.dirty.take(now) if (gang := self.gangs.get(key))]
        for gang in gangs:
            with working_on(gang.key):
                if gang.write.in_flight:
                    self._sync_while_writing(gang, now)
                elif gang.key in self.set_aside:
                    self._sync_pods_only(gang, now)
                else:
                    self._sync(gang, now)
        return [gang for gang in gangs if gang.key in self.gangs and not gang.write.in_flight]

    def _sync(self, gang: Gang, now: float) -> None:
        """Rebuilds a gang from observed state. Of earlier decisions, only planned assignments are kept."""
        gang.read_job()
        gang.failures.expire_avoidance(now)
        self.dirty.cancel_timer(gang.key)
        self._resolve(gang, now)
        self.operators[gang.key.kind].observe(gang)
        gang.read_pods(self.cache, now)
        if not gang.admitted:
            gang.forget_losses()
        self.account_for(gang, now)
        self.failing.track(gang)
        self.gangs.remove_if_empty(gang)

    def _sync_while_writing(self, gang: Gang, now: float) -> None:
        """Its decisions stand until the answer. But nobody is preempted for a job that has changed."""
        if gang.state is State.QUEUED:
            self._resolve(gang, now)
            self.account_for(gang, now)

    def _sync_pods_only(self, gang: Gang, now: float) -> None:
        gang.read_job()
        self.awaiting_dry_run.pop(gang.key, None)
        with gang.as_orphans():
            gang.read_pods(self.cache, now)
            self.account_for(gang, now)

    def _resolve(self, gang: Gang, now: float) -> None:
        demand, reservation = gang.demand, self.kueue.reservations.get(gang.key)
        pods = [pod for pod in gang.pods.values() if pod.live] if gang.admitted else ()
        gang.put_resolved(
            self.surroundings.resolve(gang.job, gang.status, self.queue_policy(gang), pods, reservation)
        )
        unsure = self._dry_runs and gang.write.retry_at <= now and self._needs_dry_run(gang)
        put(self.awaiting_dry_run, gang.key, gang if unsure else None)
        if gang.nomination is not None and (gang.demand != demand or not self.may_start(gang, now)):
            gang.drop_plans(self.cache)

    def _needs_dry_run(self, gang: Gang) -> bool:
        """Whether a taint keeps a waiting gang off nodes, unless admission gives its pods a toleration."""
        job = gang.job
        if job.state is not State.QUEUED or gang.gone or gang.dry_run:
            return False
        number, pod_set = next((n, each) for n, each in enumerate(job.pod_sets) if each.has_template)
        measured, shape = gang.status.measured.get(pod_set.name), gang.resolved.pod_infos[number].shape
        return (measured is None or measured.tolerations is None) and any(
            not any(each.tolerates(taint) for each in shape.tolerations)
            for pool in self.pools.values()
            for taint in pool.taints
        )

    def account_for(self, gang: Gang, now: float) -> None:
        """Updates the quota usage and the indexes after a gang's state or assignments have changed."""
        mark_spare_workers(gang, self.cache)
        self.quotas.put_charges(gang, charges_of(gang, self.pools))
        put(self.nominated, gang.key, gang if gang.nomination is not None else None)
        put(self.elastic, gang.key, gang if gang.admitted and gang.job.elastic else None)
        self.pending.put(gang, self._pending_entry(gang) if self.may_start(gang, now) else None)

    def _pending_entry(self, gang: Gang) -> PendingEntry:
        charges = tuple((usage.pool, self.charge(gang, usage.pool)) for usage in self.usages_for(gang))
        return PendingEntry(gang.job.queue, gang.rank, gang.status.queued_at, gang.demand, charges)
