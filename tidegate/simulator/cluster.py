"""A trace's jobs in the in-memory cluster: an elastic one as an MPIJob, and a rigid one as a group of pods.

Such a group starts in the fewest passes. Nothing here knows how long a job runs, so the planner cannot.
"""

from typing import Any

from admission.kinds.mpijob.shape import KIND, LAUNCHER, OPERATOR, launcher_set, worker_set
from admission.model.jobs import Job, Template
from admission.model.keys import JobKey
from admission.model.needs import Needs
from admission.model.patches import JobUpdate, Ungate
from admission.model.pods import WORKERS, Pod, Position
from admission.model.progress import Report
from admission.model.quantities import ONE
from admission.model.reasons import Reason, State
from admission.model.records import amended
from admission.model.shapes import NOTHING, PodInfo
from admission.model.status import Status
from admission.model.timing import NO_TIMING, Timing
from admission.planner import queries
from admission.planner.decisions import Change, Plan
from admission.runtimes.horovod.runtime import HOROVOD
from admission.simulation.cluster import InMemoryCluster

NAMESPACE = "trace"


class TraceCluster(InMemoryCluster):
    POD_GROUPS = True  # Otherwise rigid jobs are MPIJobs too.

    def __init__(self, resource: str) -> None:
        """`resource` is what the trace calls a GPU."""
        super().__init__()
        self._resource = resource
        self._written: set[str] = set()
        self._stopped: list[str] = []
        self._only_started = False  # whether the last pass did nothing but start jobs that run at once
        self._wanting: set[str] = set()  # the jobs that wait, or could grow

    def submit(
        self,
        name: str,
        queue: str,
        gpus: tuple[int, int],
        per_worker: int,
        priority: int,
        timing: Timing = NO_TIMING,
        user: str = "",
    ) -> None:
        """Adds a job as the webhook would leave it. `gpus` is its least and its most."""
        key, elastic = JobKey(NAMESPACE, name, KIND), gpus[0] < gpus[1]
        size, template = (gpus[0] // per_worker, gpus[1] // per_worker), self.template(per_worker)
        workers, group = worker_set(key, template, size, elastic), self.POD_GROUPS and not elastic
        job = Job(
            key=key,
            uid=name,
            queue=queue,
            user=user,
            state=State.QUEUED,
            status=Status(submitted_at=self.now, queued_at=self.now, declared=gpus if elastic else None),
            pod_sets=(workers,) if group else (workers, launcher_set(self.template(0))),
            replicas=size[0],
            procs_per_worker=per_worker,
            coordinator=None if group else LAUNCHER,
            runtime=HOROVOD if elastic else None,
            operator=OPERATOR,
            priority_class=self.priority_class(priority),
            timing=timing,
            pods_first=group,
            shown_suspended=True,
        )
        self.put_job(job)
        if group:
            self.operate(self.jobs[name])

    def put_job(self, job: Job, **changes: Any) -> None:
        super().put_job(job, **changes)
        job = self.jobs[job.name]
        wants = job.state is not State.ADMITTED or job.replicas < job.max_workers
        (self._wanting.add if wants else self._wanting.discard)(job.name)

    def delete(self, name: str) -> None:
        super().delete(name)
        self._wanting.discard(name)

    def operate(self, job: Job) -> None:
        if not job.pods_first:
            super().operate(job)
        elif job.state is State.QUEUED and not self.pods_of(job.name):
            for ordinal in range(job.replicas):
                self.create(job, Position(WORKERS, ordinal))

    def template(self, gpus: int) -> Template:
        return Template(PodInfo(NOTHING, NAMESPACE, {}), Needs((((self._resource, gpus * ONE),),), ()))

    def gpus(self, name: str) -> int:
        """What a job trains on: its workers' GPUs, once its launcher runs."""
        job, bound = self.jobs[name], [pod for pod in self.pods_of(name) if pod.bound]
        launched = not job.coordinator or any(pod.coordinator for pod in bound)
        return sum(pod.worker for pod in bound) * job.procs_per_worker if launched else 0

    def report(self, name: str, report: Report) -> None:
        """As the job's first pod would."""
        pod = self.pods_of(name)[0]
        self.view.put_report(pod.key, pod.uid, report)

    def estimate(self, name: str) -> float | None:
        """The `startsBy` that the controller would write now."""
        found = queries.estimate(self.view, self.jobs[name].key, self.now)
        return found.starts_by if found else None

    def run(self) -> tuple[set[str], list[str]]:
        """Settles. Returns the jobs that the planner changed, and those that it stopped."""
        self._written, self._stopped = set(), []
        self.settle()
        return self._written, self._stopped

    def plan(self) -> Plan:
        """A job runs as soon as its workers are let go. That is stored at once, which saves it passes."""
        decided = super().plan()
        self._only_started = bool(decided.changes) and all(map(self._starts_whole, decided.changes))
        self._only_started &= not any(pool.autoscaling for pool in self.pools.values())
        for change in decided.changes if self._only_started else ():
            if (job := change.job).runtime:
                change.ungates.append(self._launch(job, change.ungates))
            update = change.update or JobUpdate(job.state, job.status, job.replicas)
            status = self._running(update.status)
            change.update = update._replace(status=status)
            if status.grant and status.grant.time_limit:  # The planner has yet to set that timer.
                decided.wake_at = min(
                    decided.wake_at, self.now + status.grant.time_limit - status.run_seconds
                )
        return decided

    def is_at_rest(self, decided: Plan) -> bool:
        """Those starts leave nothing more to decide, so the planner hears of them with the next event."""
        return super().is_at_rest(decided) or (self._only_started and decided.wake_at > self.now)

    def _starts_whole(self, change: Change) -> bool:
        job, update = change.job, change.update
        if job.runtime:  # Once it runs it can be shrunk, so nobody may be waiting for that.
            starts = job.status.reason is Reason.STARTING and not self._wanting and not update
            return starts and sum(each.pod.worker for each in change.ungates) == job.replicas
        whole = update and update.status.reason is Reason.STARTING and len(change.ungates) == job.min_pods
        return bool(whole and job.pods_first and self.queues[job.queue].min_runtime)

    def _launch(self, job: Job, ungates: list[Ungate]) -> Ungate:
        """What the next pass would do: the launcher goes to the first worker's node, with the host list."""
        workers = sorted(ungates, key=lambda each: each.pod.position)
        launcher = next(pod for pod in self.pods_of(job.name) if pod.coordinator)
        assert job.status.grant
        hosts = HOROVOD.publish(job, job.status.grant.min_np, [each.pod for each in workers])
        return amended(workers[0], pod=launcher, membership=hosts.text)

    def _running(self, status: Status) -> Status:
        return amended(
            status,
            grant=amended(status.grant, running_at=self.now),
            reason=Reason.RUNNING,
            message=status.message.replace("admitted", "running"),
            failed_starts=0,
            has_evicted=False,
        )

    def ungate(self, pod: Pod, how: Ungate, **changes: Any) -> None:
        super().ungate(pod, how, bound=True, phase="Running", ready=True, since=self.now, **changes)

    def write(self, change: Change) -> bool:
        if (name := change.job.name) in self.jobs:
            self._written.add(name)
            if change.update and change.update.state is not State.ADMITTED and self.gpus(name):
                self._stopped.append(name)
        return super().write(change)
