"""A cluster for the planner to act on, in which the operator, the scheduler and the kubelets answer at once.

It has one namespace, so jobs and pods go by name. Subclasses override the habits at the end to add delays
and faults.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any, Self

from admission.model.jobs import Job
from admission.model.needs import effective_requests
from admission.model.nodes import Node
from admission.model.patches import JobUpdate, Ungate
from admission.model.pods import DEFAULT_GRACE, WORKERS, Pod, Position
from admission.model.policies import CapacityPool, QueuePolicy
from admission.model.reasons import State
from admission.model.records import amended
from admission.model.surroundings import PriorityClass
from admission.planner.decisions import Change, Plan
from admission.planner.plan import plan
from admission.planner.queries import Diagnosis, Explainer
from admission.planner.view import View


class InMemoryCluster:
    MOST_PASSES = 10_000  # at one moment

    def __init__(self, now: float = 0.0) -> None:
        self.now, self.wake_at, self.view = now, math.inf, View()
        self.nodes: dict[str, Node] = {}
        self.pools: dict[str, CapacityPool] = {}
        self.queues: dict[str, QueuePolicy] = {}
        self.priority_classes: dict[str, PriorityClass] = {}
        self.jobs: dict[str, Job] = {}
        self.pods: dict[str, Pod] = {}
        self._pods_by_job: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._changed_jobs: dict[str, None] = {}  # or their pods, since `react` last looked
        self._serial = count(1)
        self.autoscale: Callable[[], float] = lambda: math.inf  # It returns when it next has something to do.

    # The API server.

    def put_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.view.put_node(node.name, node)

    def remove_node(self, name: str) -> None:
        del self.nodes[name]
        self.view.put_node(name, None)

    def put_pool(self, pool: CapacityPool) -> None:
        self.pools[pool.name] = pool
        self.view.put_pool(pool.name, pool)

    def put_queue(self, policy: QueuePolicy) -> None:
        self.queues[policy.name] = policy
        self.view.put_queue(policy.name, policy)

    def priority_class(self, value: int) -> str:
        """The name of a PriorityClass with this value."""
        if (name := f"p{value}") not in self.priority_classes:
            self.priority_classes[name] = PriorityClass(value)
            self.view.put_priority_class(name, self.priority_classes[name])
        return name

    def put_job(self, job: Job, **changes: Any) -> None:
        job = self.jobs[job.name] = amended(job, version=next(self._serial), **changes)
        self._changed_jobs[job.name] = None
        self.view.put_job(job.key, job)

    def delete(self, name: str) -> None:
        """A job, and then its pods."""
        self.view.put_job(self.jobs.pop(name).key, None)
        for pod in self.pods_of(name):
            self.terminate(pod)

    def put_pod(self, pod: Pod, **changes: Any) -> None:
        pod = self.pods[pod.name] = amended(pod, **changes) if changes else pod
        if pod.job:
            self._pods_by_job[pod.job.name][pod.name] = pod
            self._changed_jobs[pod.job.name] = None
        self.view.put_pod(pod.key, pod)

    def remove(self, name: str) -> None:
        """A pod, at once."""
        pod = self.pods.pop(name)
        if pod.job:
            del self._pods_by_job[pod.job.name][name]
            if not self._pods_by_job[pod.job.name]:
                del self._pods_by_job[pod.job.name]
            self._changed_jobs[pod.job.name] = None
        self.view.put_pod(pod.key, None)

    def pods_of(self, job: str) -> list[Pod]:
        return list(self._pods_by_job.get(job, {}).values())

    # The controller.

    def settle(self) -> Self:
        """Plans, writes and reacts until nothing more happens at this moment."""
        for _ in range(self.MOST_PASSES):
            decided = self.plan()
            for change in decided.changes:
                self.write(change)
            self.react()
            self.wake_at = min(decided.wake_at, self.autoscale())
            if self.is_at_rest(decided):
                return self
        names = sorted(change.job.name for change in decided.changes)
        raise RuntimeError(f"the planner does not come to rest; it goes on changing {names}")

    def is_at_rest(self, decided: Plan) -> bool:
        return not self.view.changed and decided.wake_at > self.now

    def plan(self) -> Plan:
        return plan(self.view, self.now)

    def wait(self, seconds: float) -> Self:
        """Runs only the passes that the planner asks for, so a timer that it forgets shows."""
        until = self.now + seconds
        while self.settle().wake_at <= until:
            self.now = self.wake_at
        self.now = until
        return self

    def write(self, change: Change) -> bool:
        """Returns False if the job has changed since the decision. Then only the memberships are written."""
        for pod, text in change.memberships:
            if current := self._current(pod):
                self.put_pod(current, membership=text)
        job = self.jobs.get(change.job.name)
        conflict = change.update and (job is None or job.version != change.job.version)
        if not conflict:
            if job and change.update:
                self._update(job, change.update)
            for pod in filter(None, map(self._current, change.untracks.values())):
                self.put_pod(pod, tracked=False)
            for pod, grace in change.deletions:
                if current := self._current(pod):
                    self.terminate(current, grace)
            for pod in filter(None, map(self._current, change.protections)):
                self.put_pod(pod, protected=True)
            for each in change.ungates:
                if current := self._current(each.pod):
                    self.ungate(current, each)
        self.view.end_write(change.job.key)
        return not conflict

    def _update(self, job: Job, update: JobUpdate) -> None:
        told = update.writes_suspend and update.state is not State.FINISHED
        suspended = update.state is not State.ADMITTED if told else job.suspended
        self.put_job(
            job, state=update.state, status=update.status, replicas=update.replicas, suspended=suspended
        )

    def _current(self, pod: Pod) -> Pod | None:
        current = self.pods.get(pod.name)
        return current if current and current.uid == pod.uid else None

    def restart(self) -> None:
        """A new controller, which knows only what is stored."""
        view = self.view = View()
        for name, priority in self.priority_classes.items():
            view.put_priority_class(name, priority)
        for name, pool in self.pools.items():
            view.put_pool(name, pool)
        for name, policy in self.queues.items():
            view.put_queue(name, policy)
        for name, node in self.nodes.items():
            view.put_node(name, node)
        for pod in self.pods.values():
            view.put_pod(pod.key, pod)
        for job in self.jobs.values():
            view.put_job(job.key, job)

    def why(self, name: str) -> Diagnosis:
        return Explainer(self.view, self.now).diagnose(self.jobs[name].key)

    # The operator.

    def operate(self, job: Job) -> None:
        """Gives a job one gated pod for each position, and a suspended job none."""
        if job.shown_suspended != job.suspended and not job.finished:
            self.put_job(job, shown_suspended=job.suspended, shown_at=self.now)
        pods = self.pods_of(job.name)
        if job.suspended:
            for pod in pods:  # It loses sight of workers above `replicas`.
                if not pod.finished and (not pod.worker or pod.position.ordinal < job.replicas):
                    self.terminate(pod, pod.grace)
        elif not job.finished:
            present = {pod.position for pod in pods if not (pod.coordinator and pod.phase == "Failed")}
            for position in (*(Position(WORKERS, n) for n in range(job.replicas)), *job.auxiliaries()):
                if position not in present:
                    self.create(job, position)

    def new_pod(self, job: Job, position: Position) -> Pod:
        """A coordinator has a controller of its own between it and the job, which replaces it if it fails."""
        pod_set, coordinator = job.pod_set_at(position), position == job.coordinator
        info = pod_set.template.info
        priority = self.priority_classes.get(pod_set.template.priority_class or "")
        info = info._replace(priority=priority.value, preempts=priority.preempts) if priority else info
        return Pod(
            job.namespace,
            f"{job.name}-{pod_set.name}" + ("" if coordinator else f"-{position.ordinal}"),
            f"uid-{next(self._serial)}",
            info.having(requests=effective_requests(pod_set.template.needs)),
            job=job.key,
            position=position,
            coordinator=coordinator,
            owner="" if coordinator else job.uid,
            gated=True,
            since=self.now,
            created=self.now,
        )

    # Habits.

    def react(self) -> None:
        """All that the cluster does between two passes."""
        while self._changed_jobs:
            names, self._changed_jobs = self._changed_jobs, {}
            for name in names:
                if name in self.jobs:
                    self.operate(self.jobs[name])
            for pod in [pod for name in names for pod in self.pods_of(name)]:
                if pod.live and not pod.bound and not pod.gated:
                    self.schedule(pod)

    def create(self, job: Job, position: Position) -> None:
        self.put_pod(self.new_pod(job, position))

    def ungate(self, pod: Pod, how: Ungate, **changes: Any) -> None:
        if how.tolerations:
            changes["info"] = pod.info.having(tolerations=pod.info.shape.tolerations + how.tolerations)
        changes |= {
            "protected": how.protects,
            "node": how.node,
            "unpinned": how.fence is not None,
            "charged_to": how.charged_to,
        }
        self.put_pod(pod, gated=False, membership=how.membership, **changes)

    def schedule(self, pod: Pod) -> None:
        """Takes the planner's word that it fits on its node."""
        self.put_pod(pod, bound=True, phase="Running", ready=True, since=self.now)

    def terminate(self, pod: Pod, grace: int = DEFAULT_GRACE) -> None:
        self.remove(pod.name)
