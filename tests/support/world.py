"""The in-memory cluster with builders, a scheduler that checks what fits, and faults to switch on."""

from collections import Counter
from dataclasses import replace

from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.mpijob.parse import KIND, worker_range, worker_set
from admission.model import keys
from admission.model.keys import JobKey
from admission.model.nodes import parse_node
from admission.model.pods import parse_pod
from admission.model.policies import parse_capacity_pool, parse_queue_policy
from admission.model.reasons import Reason, State
from admission.model.status import parse_status, render_status
from admission.model.times import format_time
from admission.planner import queries
from admission.planner.plan import plan
from admission.simulation.cluster import InMemoryCluster
from sandbox.builders import capacity_pool, foreign_pod, horovodrun, mpijob, queue_policy

NS = "default"


def job_key(name):
    return JobKey(NS, name, KIND)


class World(InMemoryCluster):
    MOST_PASSES = 200

    def __init__(self, nodes=0, **queue):
        super().__init__(now=1_000_000.0)
        self.lingering = set()  # jobs whose terminating pods do not go
        self.unready = set()  # pods, by name, that never become ready
        self.rejecting = set()  # nodes whose kubelet rejects every pod
        self.hanging = set()  # nodes on which pods stay Pending
        self.rejected = []  # the node of each rejected pod
        self.scheduling = True  # Otherwise the scheduler refuses every pod.
        self.operator_pace = 0  # the seconds that the operator takes to make one pod
        self._operator_free_at = 0
        self.podless = set()  # jobs whose pods the API server refuses
        self.inject = lambda info: info  # another webhook
        self.first_grace = {}  # by pod's name: the grace period that its kubelet keeps to
        self.events, self.ungates = [], []
        for index in range(nodes):
            self.node(f"n{index}")
        if nodes:
            self.queue("research", **{"guaranteed": nodes} | queue)

    # What people do.

    def node(self, name, gpus=8, labels=None, ready=True, allocatable=None, **spec):
        offers = {"cpu": "64", "memory": "512Gi", "pods": "110"} | ({keys.GPU: gpus} if gpus else {})
        status = {
            "allocatable": offers | (allocatable or {}),
            "conditions": [
                {"type": "Ready", "status": str(ready), "lastTransitionTime": format_time(self.now)}
            ],
        }
        metadata = {"name": name, "labels": {keys.HOSTNAME: name} | (labels or {})}
        self.put_node(parse_node({"metadata": metadata, "spec": spec, "status": status}))

    def lose_node(self, name):
        del self.nodes[name]
        self.view.put_node(name, None)
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            self.remove(pod.name)

    def queue(self, name, guaranteed=0, **spec):
        self.put_queue(parse_queue_policy(queue_policy(name, guaranteed, **spec)))

    def delete_queue(self, name):
        del self.queues[name]
        self.view.put_queue(name, None)

    def pool(self, name, labels=None, **spec):
        self.put_pool(parse_capacity_pool(capacity_pool(name, labels or {}, **spec)))

    def submit(self, name, workers=1, up_to=None, priority=None, **fields):
        """An MPIJob. With `up_to`, it is elastic. Returns its name."""
        if up_to:
            fields["command"] = horovodrun(workers, up_to)
        if priority is not None:
            fields["run_policy"] = {"schedulingPolicy": {"priorityClass": self.priority_class(priority)}}
        stored, _ = MPIJOB.review(mpijob(name, workers, **fields), None, None)
        return self.enqueue(MPIJOB.parse(stored))

    def enqueue(self, job):
        self.now += 0.5
        status = replace(job.status, submitted_at=self.now, queued_at=self.now)
        self.put_job(job, uid=f"uid-{next(self._serial)}", status=status)
        return job.name

    def finish(self, name):
        self.put_job(self.jobs[name], finished=True)
        for pod in self.pods_of(name):
            if pod.coordinator:
                self.put_pod(pod, phase="Succeeded", ready=False)

    def pause(self, name):
        job = self.jobs[name]
        status = replace(job.status, grant=None, reason=Reason.PAUSED)
        self.put_job(job, state=State.PAUSED, suspended=True, status=status)

    def declare(self, name, low, high):
        self._resize(self.jobs[name], status=replace(self.jobs[name].status, declared=(low, high)))

    def set_replicas(self, name, replicas):
        self._resize(self.jobs[name], replicas=replicas)

    def _resize(self, job, **changes):
        job = replace(job, **changes)
        size = worker_range(job.replicas, job.procs_per_worker, job.status.declared)
        workers = worker_set(job.key, job.workers.template, size, job.elastic)
        self.put_job(job, pod_sets=(workers, *job.pod_sets[1:]))

    def foreign(self, name, gpus=8, node=None, labels=None, **spec):
        """Somebody else's pod. Without a node, the scheduler has failed to place it."""
        pod = foreign_pod(name, gpus, node, **spec)
        pod["metadata"] |= {"uid": name, "labels": labels or {}}
        self.put_pod(parse_pod(pod), unschedulable_since=None if node else self.now)

    # What there is to see.

    def workers(self, name):
        """The nodes of a job's live workers, by ordinal."""
        pods = sorted(self.pods_of(name), key=lambda pod: pod.position)
        return [pod.node for pod in pods if pod.worker and pod.bound and pod.live]

    def sizes(self):
        """The granted workers of each admitted job."""
        admitted = ((name, job) for name, job in self.jobs.items() if job.status.grant)
        return {name: job.status.grant.max_np // job.procs_per_worker for name, job in admitted}

    def told(self, reason):
        """The jobs that had this Event, in order."""
        return [event.about.name for event in self.events if event.reason == reason]

    def free(self, node):
        free = Counter(self.nodes[node].allocatable)
        for pod in self.pods.values():
            if pod.node == node and pod.bound and not pod.finished:
                free.subtract(dict(pod.info.shape.requests))
        return free

    def usage(self):
        """What each queue uses in each pool, if anything."""
        reports = queries.queues(self.view).items()
        return {
            (name, u.pool): u.figures.used for name, each in reports for u in each.usage if u.figures.used
        }

    def failing_nodes(self):
        return [each.name for each in queries.failing_nodes(self.view)]

    # The controller.

    def pass_alone(self):
        """One pass and its writes, to which nothing reacts yet."""
        for change in plan(self.view, self.now).changes:
            self.write(change)

    def write(self, change, fails=False):
        if fails:
            self.view.end_write(change.job.key)
            return False
        if update := change.update:  # Only what the annotation can hold is kept.
            change = replace(
                change, update=update._replace(status=parse_status(render_status(update.status)))
            )
        ungates = [each for each in change.ungates if self._current(each.pod)]
        if written := super().write(change):
            self.events += change.events
            self.ungates += ungates
        return written

    # Habits.

    def react(self):
        """One step only, so that the planner sees the states in between."""
        for job in list(self.jobs.values()):
            self.operate(job)
        for pod in list(self.pods.values()):
            if pod.terminating:
                node = self.nodes.get(pod.node)
                if not (pod.job and pod.job.name in self.lingering) and (node is None or node.ready):
                    self.remove(pod.name)
            elif not pod.bound and not pod.gated:
                self.schedule(pod)

    def create(self, job, position):
        if job.name not in self.podless and self.now >= self._operator_free_at:
            self._operator_free_at = self.now + self.operator_pace
            pod = self.new_pod(job, position)
            draining = {"grace": 330, "own_grace": 30} if job.elastic and pod.worker else {}
            self.put_pod(pod, info=self.inject(pod.info), **draining)

    def schedule(self, pod):
        shape = pod.info.shape
        for name in [pod.node] if pod.node else self.nodes:
            suits = self.scheduling and name in self.nodes and not self.nodes[name].objection(shape)
            suits = suits and not self._repelled(pod, name)
            if suits and all(self.free(name)[resource] >= amount for resource, amount in shape.requests):
                started = {"phase": "Running", "ready": pod.name not in self.unready}
                if name in self.hanging:
                    started = {}
                if name in self.rejecting:
                    self.rejected.append(name)
                    started = {"phase": "Failed", "kubelet_reason": "UnexpectedAdmissionError"}
                self.put_pod(pod, node=name, bound=True, since=self.now, unschedulable_since=None, **started)
                return
        if pod.unschedulable_since is None:
            self.put_pod(pod, unschedulable_since=pod.since)  # as it was not scheduled while gated

    def _repelled(self, pod, node):
        others = (
            each for each in self.pods.values() if each.node == node and each.bound and not each.finished
        )
        return any(pod.info.repels(each.info) or each.info.repels(pod.info) for each in others)

    def terminate(self, pod, grace=30, **changes):
        if not pod.bound or pod.finished or not grace:
            self.remove(pod.name)
        elif not pod.terminating:
            self.first_grace[pod.name] = grace
            self.put_pod(pod, deadline=self.now + max(grace, pod.grace), grace=grace, **changes)
        elif grace < pod.grace:
            self.put_pod(pod, grace=grace, **changes)
