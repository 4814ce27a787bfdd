"""A cluster in memory for the planner to act on. mpi-operator, the scheduler and the kubelet answer at once.

Nothing here knows how long a job runs, so the planner cannot either.
"""

from dataclasses import replace
from itertools import count

from admission.model.jobs import Job, Template
from admission.model.needs import Needs, effective_requests
from admission.model.pods import LAUNCHER, Pod
from admission.model.quantities import ONE
from admission.model.reasons import State
from admission.model.shapes import NOTHING, Member
from admission.model.status import Status
from admission.model.surroundings import PriorityClass
from admission.planner.decisions import Change
from admission.planner.diagnostics.reasons import Diagnoser
from admission.planner.plan import plan
from tidegate.simulator.setting import Setting

NAMESPACE = "trace"
MOST_PASSES = 10_000  # at one moment


class Cluster:
    def __init__(self, setting: Setting) -> None:
        self.view, self._resource = setting.view(), setting.resource
        self.wake_at = float("inf")
        self._jobs: dict[str, Job] = {}
        self._pods: dict[str, dict[int, Pod]] = {}  # by job, then slot
        self._uids = map(str, count())

    def submit(
        self, name: str, queue: str, gpus: tuple[int, int], per_worker: int, priority: int, now: float
    ) -> None:
        """Adds a job as the webhook would leave it. `gpus` is its least and its most."""
        view, (low, high) = self.view, gpus
        if str(priority) not in view.surroundings.priority_classes:
            view.put_surrounding(view.surroundings.priority_classes, str(priority), PriorityClass(priority))
        status = Status(submitted_at=now, queued_at=now, declared=gpus if low < high else None)
        launcher, worker = self._template(0), self._template(per_worker)
        job = Job(NAMESPACE, name, name, queue, State.QUEUED, status, launcher, worker, low // per_worker)
        self._pods[name] = {}
        self._put_job(replace(job, slots=per_worker, priority_class=str(priority), shown_suspended=True))

    def remove(self, name: str) -> None:
        for pod in list(self._pods[name].values()):
            self._delete(name, pod.slot)
        del self._pods[name]
        self.view.put_job(self._jobs.pop(name).key, None)

    def settle(self, now: float) -> tuple[set[str], list[str]]:
        """Runs the planner until it rests. Returns the jobs that it changed, and those that it stopped."""
        changed, stopped = set[str](), list[str]()
        for _ in range(MOST_PASSES):
            decided = plan(self.view, now)
            for change in decided.changes:
                name = change.job.name
                if name in self._jobs:
                    was_running = self.gpus(name) > 0
                    self._write(change, now)
                    changed.add(name)
                    if was_running and self._jobs[name].suspended:
                        stopped.append(name)
                self.view.end_write(change.job.key)
            self.wake_at = decided.wake_at
            if not self.view.changed and decided.wake_at > now:
                return changed, stopped
        raise RuntimeError(f"the planner does not come to rest; it goes on changing {sorted(changed)}")

    def gpus(self, name: str) -> int:
        """What a job trains on: its workers' GPUs, once its launcher runs."""
        pods = self._pods[name]
        if LAUNCHER not in pods or not pods[LAUNCHER].bound:
            return 0
        return (sum(pod.bound for pod in pods.values()) - 1) * self._jobs[name].slots

    def why_waiting(self, name: str, now: float) -> str:
        return Diagnoser(self.view, now).diagnose(self.view.gangs[NAMESPACE, name]).message

    def _template(self, gpus: int) -> Template:
        needs = Needs((((self._resource, gpus * ONE),),), ())
        return Template(Member(NOTHING.having(requests=effective_requests(needs)), NAMESPACE, {}), needs)

    def _write(self, change: Change, now: float) -> None:
        job, pods = self._jobs[change.job.name], self._pods[change.job.name]
        if change.hosts:
            self._put_pod(job, replace(pods[LAUNCHER], hosts=change.hosts[1]))
        if update := change.update:
            idle = update.state is not State.ADMITTED
            job = replace(job, state=update.state, status=update.status, replicas=update.replicas)
            job = replace(job, suspended=idle, shown_suspended=idle)
            self._put_job(job)
        for deletion in change.deletions:
            self._delete(job.name, deletion.pod.slot)
        for release in change.ungates:
            pod = replace(
                release.pod,
                gated=False,
                node=release.node,
                account=release.account,
                hosts=release.hosts,
                bound=True,
                phase="Running",
                ready=True,
                since=now,
            )
            self._put_pod(job, pod)
        self._operate(job, now)

    def _operate(self, job: Job, now: float) -> None:
        """Does as mpi-operator does: one gated pod for each index, and none for a suspended job."""
        pods, wanted = self._pods[job.name], range(0) if job.suspended else range(LAUNCHER, job.replicas)
        for slot in [slot for slot in pods if slot not in wanted]:
            self._delete(job.name, slot)
        for slot in (slot for slot in wanted if slot not in pods):
            template = job.worker if job.worker and slot != LAUNCHER else job.launcher
            pod = Pod(
                NAMESPACE,
                f"{job.name}/{slot}",
                next(self._uids),
                template.member,
                job=job.name,
                slot=slot,
                owner=job.uid,
                gated=True,
                since=now,
            )
            self._put_pod(job, pod)

    def _put_job(self, job: Job) -> None:
        self._jobs[job.name] = job
        self.view.put_job(job.key, job)

    def _put_pod(self, job: Job, pod: Pod) -> None:
        self._pods[job.name][pod.slot] = pod
        self.view.put_pod(pod.key, pod)

    def _delete(self, name: str, slot: int) -> None:
        self.view.put_pod(self._pods[name].pop(slot).key, None)
