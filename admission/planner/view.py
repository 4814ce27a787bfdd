"""Events in: the only way to change the planner's picture of the cluster from outside.

An object of None has been deleted. An event is cheap: it stores the object and marks the gangs that it bears
on as dirty, and the next pass does the rest.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from admission.model.autoscaling import Answer
from admission.model.devices import DeviceClaim, ResourceSlice
from admission.model.elastic import Complaint
from admission.model.jobs import DryRun, Job
from admission.model.keys import JobKey, Key
from admission.model.nodes import Node, Verdict
from admission.model.pods import Pod
from admission.model.policies import CapacityPool, Problem, QueuePolicy
from admission.model.progress import Report
from admission.model.reasons import State
from admission.model.recent_use import RecentUse, UseKey
from admission.model.reservations import QuotaReservation
from admission.model.resource_quotas import ResourceQuota
from admission.model.selectors import Labels
from admission.model.surroundings import DisruptionBudget, LimitRange, PriorityClass, RuntimeClass
from admission.model.volumes import CSIDriver, NodeDriver, StorageClass, Volume, VolumeClaim
from admission.planner.cluster_state import ClusterState
from admission.planner.faults import Subject
from admission.planner.sync import sync


class View:
    def __init__(self, *, dry_runs: bool = False) -> None:
        """`dry_runs` promises a `put_dry_run` for each job that `queries.awaiting_dry_run` names."""
        self._cluster = ClusterState(dry_runs)  # plan.py and queries.py read it too.

    @property
    def changed(self) -> bool:
        """Whether an event has come that the last pass did not see."""
        return self._cluster.dirty.changed

    def touch(self, keys: Iterable[JobKey] = ()) -> None:
        """Asks for a pass, which looks at these jobs again."""
        self._cluster.dirty.touch(keys)

    # Nodes and policies.

    def put_node(self, name: str, node: Node | None) -> None:
        self._cluster.put_node(name, node)

    def put_verdict(self, name: str, verdict: Verdict) -> None:
        """That a node is avoided, as an earlier leader decided."""
        if self._cluster.cache.node_state(name).node:
            self._cluster.failing.adopt(name, verdict)
            self._cluster.apply_verdict(name)

    def put_pool(self, name: str, pool: CapacityPool | None) -> None:
        self._cluster.put_pool(name, pool)

    def put_queue(self, name: str, policy: QueuePolicy | None) -> None:
        self._cluster.put_queue(name, policy)

    def recall_recent_use(self, uses: dict[UseKey, RecentUse]) -> None:
        """As an earlier leader has stored it."""
        self._cluster.meters.recall(uses)
        self.touch()

    # What completes a job's templates.

    def put_namespace(self, name: str, labels: Labels | None) -> None:
        if self._cluster.surroundings.put_namespace(name, labels):
            self._touch_namespace(name)

    def put_limit_range(self, key: Key, limit_range: LimitRange | None) -> None:
        if self._cluster.surroundings.put_limit_range(key, limit_range):
            self._touch_namespace(key[0])

    def put_runtime_class(self, name: str, runtime: RuntimeClass | None) -> None:
        if self._cluster.surroundings.put_runtime_class(name, runtime):
            self.touch(self._cluster.gangs)

    def put_priority_class(self, name: str, priority: PriorityClass | None) -> None:
        if self._cluster.surroundings.put_priority_class(name, priority):
            self.touch(self._cluster.gangs)

    def put_resource_quota(self, key: Key, quota: ResourceQuota | None) -> None:
        cache = self._cluster.cache
        self._cluster.note_changed(
            self._cluster.surroundings.claim_quotas.put(key, quota.on_claims if quota else ())
        )
        if cache.resource_quotas.get(key) != (quota := quota and quota._replace(on_claims=())):
            cache.resource_quotas.put(key, quota, cache.pods.in_namespace(key[0]))
            self._cluster.surroundings.note_change()
            self._touch_namespace(key[0])

    def put_disruption_budget(self, key: Key, budget: DisruptionBudget | None) -> None:
        self._cluster.surroundings.budgets.put(key, budget)  # It only orders victims, so no pass is needed.

    def _touch_namespace(self, namespace: str) -> None:
        self.touch(key for key in self._cluster.gangs if key.namespace == namespace)

    # Volumes.

    def put_volume_claim(self, key: Key, claim: VolumeClaim | None) -> None:
        self._cluster.note_changed(self._cluster.surroundings.volumes.put_claim(key, claim))

    def put_volume(self, name: str, volume: Volume | None) -> None:
        self._cluster.note_changed(self._cluster.surroundings.volumes.put_volume(name, volume))

    def put_storage_class(self, name: str, storage_class: StorageClass | None) -> None:
        self._cluster.note_changed(self._cluster.surroundings.volumes.put_class(name, storage_class))

    def put_csi_driver(self, name: str, driver: CSIDriver | None) -> None:
        self._cluster.note_changed(self._cluster.surroundings.volumes.put_driver(name, driver))

    def put_csi_node(self, name: str, drivers: tuple[NodeDriver, ...] | None) -> None:
        self._cluster.note_changed(self._cluster.surroundings.volumes.put_node_drivers(name, drivers))
        self.touch()

    # DRA devices.

    def put_devices_served(self, served: bool) -> None:
        """Where the API server has no resource.k8s.io/v1, a claim that has not been seen may yet exist."""
        self._cluster.note_changed(self._cluster.surroundings.devices.put_served(served))

    def put_device_class(self, name: str, selectors: tuple[str, ...] | None) -> None:
        self._devices_changed(self._cluster.surroundings.devices.put_class(name, selectors))

    def put_resource_slice(self, name: str, resource_slice: ResourceSlice | None) -> None:
        self._cluster.surroundings.devices.supply.put_slice(name, resource_slice)
        self._devices_changed([])

    def put_device_claim(self, key: Key, claim: DeviceClaim | None) -> None:
        self._devices_changed(self._cluster.surroundings.devices.put_claim(key, claim))

    def put_device_claim_template(self, key: Key, template: DeviceClaim | None) -> None:
        self._devices_changed(self._cluster.surroundings.devices.put_template(key, template))

    def _devices_changed(self, reads: list[Hashable]) -> None:
        self._cluster.note_changed(reads)
        self.touch()

    # Jobs and pods.

    def put_job(self, key: JobKey, job: Job | None) -> None:
        self._cluster.gangs.put_job(key, job)

    def put_pod(self, key: Key, pod: Pod | None) -> None:
        self._cluster.put_pod(key, pod)

    def put_complaints(self, reporter: Key, uid: str, complaints: Mapping[str, Complaint]) -> None:
        """The workers, by UID, that a pod says it cannot use. Only an elastic job's lead pod is heard."""
        gang = self._cluster.gangs.of_pod(reporter)
        lead = gang.assignments.by_position.get(gang.job.lead) if gang and gang.job.elastic else None
        if gang and lead and lead.pod and lead.pod.uid == uid:
            gang.pod_events.add_complaints(complaints)
            self.touch([gang.key])

    def put_report(self, reporter: Key, uid: str, report: Report) -> None:
        """How far a pod says that its job has come. It is heard only where its queue asks for that."""
        gang = self._cluster.gangs.of_pod(reporter)
        if gang and gang.admitted and gang.grant.hears_reports and gang.pods[reporter[1]].uid == uid:
            gang.pod_events.add_report(report)
            self.touch([gang.key])

    def put_dry_run(self, key: JobKey, dry_run: DryRun) -> None:
        if gang := self._cluster.gangs.get(key):
            gang.put_dry_run(dry_run)
            self.touch([key])

    # Kueue.

    def put_quota_reservation(
        self, key: JobKey, reservation: QuotaReservation | None, message: str | None = None
    ) -> None:
        """`message` says why the job has none. It is empty while Kueue's answer is expected."""
        if self._cluster.kueue.put_reservation(key, reservation, message):
            self.touch([key])

    def put_kueue_problems(self, problems: Mapping[str, Sequence[Problem]]) -> bool:
        """By queue. Returns whether they differ from the last."""
        return self._cluster.kueue.put_problems(problems)

    def forget_kueue(self) -> None:
        self._cluster.kueue.clear()

    # Autoscalers.

    def put_answer(self, key: JobKey, answer: Answer | None) -> None:
        """To a job's request for nodes."""
        if self._cluster.scaling.put_answer(key, answer):
            self.touch()

    # Writes.

    def begin_write(self, key: JobKey) -> None:
        """Nothing is decided about the job until `end_write`. `plan` does this for each of its changes."""
        self._cluster.gangs[key].write.begin()

    def end_write(self, key: JobKey, failed_at: float | None = None) -> None:
        """The next pass rebuilds this gang from observed state, dropping decisions that were not applied.

        So put the API server's answers here first. After a failure, the gang backs off.
        """
        self._cluster.gangs[key].write.end(failed_at)
        self.touch([key])

    # The controller's own life.

    def sync(self, now: float, *, bounded: bool = False) -> bool:
        """Takes in the events so far and decides nothing: for a standby replica, and before a report.

        Returns whether it has taken in all, which with `bounded` may need several calls.
        """
        return sync(self._cluster, now, bounded=bounded)

    def forget_plans(self) -> None:
        """Drops all that was decided but is not stored. Another controller may have led meanwhile."""
        gangs = self._cluster.gangs.values()
        gangs_with_plans = [
            g
            for g in gangs
            if g.state is not State.QUEUED or g.pods or g.write.in_flight or g.nomination is not None
        ]
        for gang in gangs_with_plans:
            gang.drop_plans(self._cluster.cache)
            gang.write.abandon()
            gang.forget_losses()
        self._cluster.scaling.put_reserved(None)
        self.touch(gang.key for gang in gangs_with_plans)

    def recover(self, subject: Subject | None, now: float) -> None:
        """After an error, with no write in flight: sets its subject aside, and rebuilds all derived state."""
        self._cluster.rebuild(subject, now)
        self.forget_plans()
        self.touch(self._cluster.gangs)
