"""All that the planner knows, and the updates that span several of its parts."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from admission.model.keys import JobKey, Key
from admission.model.nodes import Node
from admission.model.pods import Pod
from admission.model.policies import CapacityPool, QueuePolicy, Quota
from admission.model.queue_tree import in_trees
from admission.model.reasons import State
from admission.model.termination import KARPENTER
from admission.planner.faults import SET_ASIDE_FOR, Subject
from admission.planner.quota.charges import charges_of
from admission.planner.quota.growth import Growth, growth_of
from admission.planner.quota.quotas import Quotas
from admission.planner.quota.recent_use import Meters
from admission.planner.state.backoff import Pace, SearchBackoff
from admission.planner.state.cache import NodeCache
from admission.planner.state.failing_nodes import FailingNodes
from admission.planner.state.feasibility import Feasibility
from admission.planner.state.foreign_pods import ForeignPods
from admission.planner.state.gang import Gang, is_stuck
from admission.planner.state.gangs import DirtyGangs, Gangs
from admission.planner.state.kueue import KueueState
from admission.planner.state.maintenance import Maintenance
from admission.planner.state.node_table import NodeTable
from admission.planner.state.operator_progress import OperatorProgress
from admission.planner.state.parking import Parking
from admission.planner.state.pending import PendingEntry, PendingQueues
from admission.planner.state.pools import Pools
from admission.planner.state.prospective import ProspectiveNodes
from admission.planner.state.scaling import Scaling
from admission.planner.state.spare_workers import mark_spare_workers, workers_away
from admission.planner.state.surroundings import Readers, Surroundings
from admission.planner.state.tables import put
from admission.planner.state.timeline import Timeline

_NO_POLICY = QueuePolicy("")


class Sharing(NamedTuple):
    """When spare capacity was last shared out: as of what, and until when that holds."""

    stamp: tuple[int, ...] = ()
    void_at: float = 0.0


class ClusterState:
    def __init__(self, dry_runs: bool) -> None:
        # What events have said.
        self.queues: dict[str, QueuePolicy] = {}  # A pass begins by giving them their places in the trees.
        self._written: dict[str, QueuePolicy] = {}
        self._queues_changed = False
        self.pool_specs: dict[str, CapacityPool] = {}
        self.surroundings = Surroundings()
        self.readers = Readers()
        self._nodes: dict[str, Node] = {}  # without their DRA devices
        self.maintenance = Maintenance()
        self.prospective = ProspectiveNodes()
        self.kueue = KueueState()
        self.dirty = DirtyGangs()
        self.gangs = Gangs(self.dirty)
        self.foreign = ForeignPods()

        # What earlier passes have learned.
        self.placement_backoff, self.preemption_backoff = SearchBackoff(), SearchBackoff()
        self.backfill_pace, self.sharing_pace = Pace(), Pace()
        self.failing, self.meters = FailingNodes(), Meters()
        self.operators: dict[str, OperatorProgress] = defaultdict(OperatorProgress)  # by job kind
        self.set_aside: dict[Subject, float] = {}  # what has broken a pass, and until when it is left out
        self.awaiting_dry_run: dict[JobKey, Gang] = {}  # those that wait for a dry run of their pods
        self.dry_runs = dry_runs
        self._taint_keys: set[str] = set()  # all that have been seen in a pool

        self._derive([])

    def _derive(self, nodes: list[Node]) -> None:
        """Makes anew all that follows from the above. Each gang enters it in `account_for`."""
        self.surroundings.resource_quotas.reset()
        self.cache = NodeCache(self.surroundings.resource_quotas)
        for node in nodes:
            self.cache.put_node(node.name, node)
        self.cache.add(self.foreign.assignments())
        self.table = NodeTable(self.cache)
        self.feasibility = Feasibility(self.cache, self.table)
        self.pools = Pools(self.pool_specs, self.cache)
        self._note_spare_pools()
        self.scaling = Scaling()
        self.quotas, self.timeline = Quotas(self.meters), Timeline(self.table)
        self.pending, self.parking = PendingQueues(), Parking(self.table)
        self.version = 0  # changes with any charge, elastic gang or foreign pod
        self.last_sharing = Sharing()
        self.nominated: dict[JobKey, Gang] = {}
        self.elastic: dict[JobKey, Gang] = {}  # those that are admitted
        self._growth: dict[Gang, list[Growth]] = {}
        self._may_want_more: dict[JobKey, Gang] = {}  # The other elastic gangs are known to want nothing.

    # Questions.

    def queue_policy(self, gang: Gang) -> QueuePolicy:
        return self.policy_of(gang.job.queue)

    def policy_of(self, queue: str) -> QueuePolicy:
        """What runs in a queue that has been deleted goes on, under the default settings."""
        return self.queues.get(queue, _NO_POLICY)

    def open_pools(self, policy: QueuePolicy) -> list[str]:
        """Those in which a queue has quota, in its order of preference. Under Kueue, every pool is open."""
        quotas = map(Quota, self.pools) if policy.local_queue else policy.quotas
        return [quota.pool for quota in quotas if not quota.spare_only]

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

    def charge(self, gang: Gang, pool: str) -> int:
        """What the gang, at its minimum, would add to its queue's usage there."""
        return gang.demand.charge(self.pools.resource(pool))

    def lane_of(self, gang: Gang) -> str:
        return gang.job.user if self.queue_policy(gang).by_user else ""

    def growth(self, gang: Gang) -> list[Growth]:
        """In its own pool, and then in each that its queue has for spare workers."""
        if (known := self._growth.get(gang)) is None:
            policy, reservation = self.queue_policy(gang), self.kueue.reservations.get(gang.key)
            known = self._growth[gang] = []
            for pool in dict.fromkeys((gang.pool, *policy.spare_pools)):
                resource = self.pools.resource(pool)
                if pool == gang.pool or (gang.pool and gang.worker.shape.amount(resource)):
                    usage = self.quotas.usage(gang.job.queue, pool)
                    known.append(growth_of(gang, usage, policy, resource, reservation))
        return known

    def wanting_more(self) -> list[Gang]:
        """The elastic gangs that are below their maximum."""
        self._may_want_more = {
            key: gang for key, gang in self._may_want_more.items() if self.growth(gang)[0].wants_more
        }
        return list(self._may_want_more.values())

    def lost_at(self, gang: Gang, pod: Pod) -> float | None:
        """When a pod is given up, if its node is not ready. A deleted job's queue is on its pods."""
        node = self.cache.node_state(pod.node or "").node
        if node is None or node.unready_since is None:
            return None
        timeout = self.policy_of(pod.charged_to[0] if pod.charged_to else gang.job.queue).lost_node_timeout
        return node.unready_since + timeout if timeout < math.inf else None

    @property
    def has_time_limits(self) -> bool:
        return bool(self.pending.limited or self.timeline.limited)

    def may_start(self, gang: Gang, now: float) -> bool:
        """Whether nothing but capacity, and the end of its previous run, keeps a gang waiting."""
        policy = self.queues.get(gang.job.queue)
        return (
            gang.state is State.QUEUED
            and gang.job.state is not State.PAUSED
            and gang.key not in self.awaiting_dry_run
            and policy is not None
            and not (
                gang.gone or gang.job.finished or policy.held or policy.children or gang.resolved.blocker
            )
            and gang.resolved.allowed
            and not gang.schedule.out_of_time
            and (not policy.local_queue or gang.key in self.kueue.reservations)
            and now >= max(gang.status.not_before or 0, gang.write.retry_at)
            and not any(is_stuck(pod, now) for pod in gang.pods.values())
        )

    # Events that bear on several parts.

    def put_node(self, name: str, node: Node | None) -> None:
        put(self._nodes, name, node)
        old, node = self.cache.node_state(name).node, node and self.surroundings.devices.complete(node)
        mended = node is None or (old and (node.ready > old.ready or node.cordoned < old.cordoned))
        if mended and (relieved := self.failing.forgive(name)):
            self.dirty.touch(relieved)
        if node and old and node.unready_since and old.unready_since:  # False can turn into Unknown.
            node = replace(node, unready_since=old.unready_since)
        if node and node.failing != (name in self.failing.verdicts):
            node = replace(node, failing=not node.failing)
        if node and self.maintenance.windows:
            node = replace(node, closes_at=self.maintenance.closes_at(node, self.pools.of(node)))
        if node and node.notice:
            node = replace(node, closes_at=0.0) if self._heeds_notice(node) else replace(node, notice="")
        if old == node:
            return
        state = self.cache.put_node(name, node)
        self.pools.assign(name, state)
        self.dirty.touch(sorted(each.gang for each in state.assignments if each.gang))
        taints = self.pools[state.pool].tainted.get(name, ()) if state.pool else ()
        if unseen := {taint.key for taint in taints} - self._taint_keys:  # They may need a dry run now.
            self._taint_keys |= unseen
            self.dirty.touch(key for key in self.gangs if key in self.pending)

    def _heeds_notice(self, node: Node) -> bool:
        """In a pool with no such settings, a job may be keeping Karpenter waiting on purpose."""
        pool, spot = self.pools.of(node), node.labels.get("karpenter.sh/capacity-type") == "spot"
        return (
            node.notice != KARPENTER or spot or pool in self.pools.autoscaled or pool in self.pools.for_spare
        )

    def _reread_notices(self) -> None:
        for name, node in list(self._nodes.items()):
            if node.notice:
                self.put_node(name, node)

    def _note_spare_pools(self) -> None:
        self.pools.put_spare_pools(
            tuple(sorted({p for each in self._written.values() for p in each.spare_pools}))
        )

    def apply_verdict(self, name: str) -> None:
        """Makes a node show whether it is avoided at present."""
        self.put_node(name, self._nodes.get(name))

    def put_pod(self, key: Key, pod: Pod | None) -> None:
        devices = self.surroundings.devices
        if changed := devices.put_pod(key, pod):
            self.note_changed(changed)
        pod = pod and devices.with_devices(pod)
        self.gangs.put_pod(key, pod if pod and pod.job else None)
        foreign = pod if pod and not pod.job and not pod.finished else None
        if self.cache.resource_quotas.put_finished(key, bool(pod and pod.finished)):
            self.version += 1
            self.dirty.touch()
        if self.foreign.put_unschedulable(key, foreign):
            self.dirty.touch()
        if self.foreign.put_assignment(self.cache, key, foreign):
            self.version += 1
            self._touch_unbound_on(foreign.node if foreign else None)

    def _touch_unbound_on(self, node: str | None) -> None:
        """Somebody else may have taken the place of a gang's pod that is not bound yet."""
        rivals = self.cache.node_state(node).assignments if node else ()
        self.dirty.touch(
            sorted(each.gang for each in rivals if each.gang and not (each.pod and each.pod.bound))
        )

    def recount_devices(self, node: str) -> None:
        devices = self.surroundings.devices
        self.put_node(node, self._nodes.get(node))
        for pod in devices.pods_on(node):
            self.put_pod(pod.key, pod)
        self.foreign.put_devices(self.cache, node, *devices.held_by_nobody(node))
        self._touch_unbound_on(node)

    def note_changed(self, reads: Iterable[Hashable]) -> None:
        if keys := self.readers.of(reads):
            self.dirty.touch(keys)

    def expire(self, now: float) -> None:
        if self.pools.autoscaled or self.prospective.models:
            changes = self.prospective.changes(self.pools, self.cache, self.table.refresh().nodes_version)
            for name, new in list(changes):
                self.put_node(name, new)
        if self.maintenance.advance(now):
            self.dirty.touch()
            for name, node in list(self._nodes.items()):
                self.put_node(name, node)
        for name in self.failing.expire(now):
            self.apply_verdict(name)
        for name in self.foreign.expire(self.cache, now):
            self._touch_unbound_on(name)
        if self.set_aside:
            self.set_aside = {subject: until for subject, until in self.set_aside.items() if until > now}

    def put_pool(self, name: str, pool: CapacityPool | None) -> None:
        if put(self.pool_specs, name, pool):
            self.pools = Pools(self.pool_specs, self.cache)
            self._note_spare_pools()
            self._reread_notices()
            self.maintenance.put_pools(self.pool_specs.values())
            self.surroundings.devices.put_pools(self.pool_specs.values(), self._nodes)
            self.surroundings.note_change()
            self.quotas.invalidate()
            self.dirty.touch(self.gangs)

    def put_queue(self, name: str, policy: QueuePolicy | None) -> None:
        if put(self._written, name, policy):
            put(self.queues, name, policy)
            self._queues_changed = True
            self.dirty.touch(key for key, gang in self.gangs.items() if gang.job.queue == name)

    def refresh_quotas(self, now: float) -> None:
        """Takes in the policies that have changed, and lets recent use fade."""
        if self._queues_changed:
            old, self.queues, self._queues_changed = self.queues, in_trees(self._written), False
            changed = {name for name in old | self.queues if old.get(name) != self.queues.get(name)}
            self.dirty.touch(key for key, gang in self.gangs.items() if gang.job.queue in changed)
            self.quotas.invalidate()
            self._note_spare_pools()
            self._reread_notices()
        if self.quotas.refresh(self.queues, self.pools, now):
            self._growth, self.parking, self.version = {}, Parking(self.table), self.version + 1
            self._may_want_more = dict(self.elastic)
        for queue, _, _ in self.meters.review(now):
            self.parking.unpark(queue)
            self.version += 1

    def rebuild(self, subject: Subject | None, now: float) -> None:
        if subject:
            self.set_aside[subject] = now + SET_ASIDE_FOR
        self._derive([state.node for state in self.cache.nodes.values() if state.node])
        for gang in self.gangs.values():
            gang.forget_assignments()
            gang.write.put_off(self.set_aside.get(gang.key, 0))

    # Keeping what is derived in step with the gangs.

    def note_sharing(self, sharing: Sharing) -> None:
        self.last_sharing = sharing

    def await_dry_run(self, gang: Gang, awaits: bool) -> None:
        put(self.awaiting_dry_run, gang.key, gang if awaits else None)

    def account_for(self, gang: Gang, now: float) -> None:
        """Updates the quota usage and the indexes after a gang's state or assignments have changed."""
        self.parking.unpark(gang.job.queue)
        self._growth.pop(gang, None)
        if gang.job.elastic or gang.away:
            gang.note_away(workers_away(gang, self.cache, self.queue_policy(gang).spare_pools))
            mark_spare_workers(gang, self.cache)
        if gang.state is not State.QUEUED or gang.nomination is not None:
            self.scaling.end(gang)
        wait = self.scaling.waits.get(gang.key)
        charges = charges_of(gang, self.pools, wait.pool if wait else None)
        recharged = self.quotas.put_charges(gang, charges, wait is not None, now)
        self.version += recharged or gang.key in self.elastic
        put(self.nominated, gang.key, gang if gang.nomination is not None else None)
        put(self.elastic, gang.key, gang if gang.admitted and gang.job.elastic else None)
        put(self._may_want_more, gang.key, self.elastic.get(gang.key))
        self.timeline.put(gang, self.queue_policy(gang), now)
        if (was := self.pending.entries.get(gang.key)) and was.queue != gang.job.queue:
            self.parking.unpark(was.queue)
        self.pending.put(gang, self._pending_entry(gang) if not wait and self.may_start(gang, now) else None)

    def _pending_entry(self, gang: Gang) -> PendingEntry:
        job, charges = gang.job, tuple((pool, self.charge(gang, pool)) for pool in self.pools_for(gang))
        metered_in = job.namespace if job.namespace in self.cache.resource_quotas.namespaces else None
        return PendingEntry(
            job.queue,
            self.lane_of(gang),
            gang.rank,
            gang.status.queued_at,
            gang.demand,
            charges,
            gang.displaces_below,
            metered_in,
            gang.schedule.duration,
        )
