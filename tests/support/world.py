"""A cluster in memory for the planner. mpi-operator, the scheduler and the kubelet answer at once."""

from collections import Counter
from dataclasses import replace
from itertools import count

from admission.kinds.mpijob.review import review_job
from admission.model import keys
from admission.model.jobs import parse_job
from admission.model.needs import effective_requests
from admission.model.nodes import parse_node
from admission.model.patches import job_patch
from admission.model.pods import LAUNCHER, Pod, parse_pod
from admission.model.policies import parse_capacity_pool, parse_queue_policy
from admission.model.reasons import Reason, State
from admission.model.status import parse_status, render_status
from admission.model.surroundings import PriorityClass
from admission.model.times import format_time
from admission.planner.diagnostics.reasons import Diagnoser
from admission.planner.plan import plan
from admission.planner.view import View
from sandbox.builders import capacity_pool, foreign_pod, horovodrun, mpijob, queue_policy

NS = "default"


class World:
    def __init__(self, nodes=0, **queue):
        self.now = 1_000_000.0
        self.nodes, self.queues, self.pools, self.jobs, self.pods = {}, {}, {}, {}, {}
        self.priorities = set()
        self.lingering = set()  # jobs whose terminating pods do not go
        self.unready = set()  # pods, by name, that never become ready
        self.rejecting = set()  # nodes whose kubelet rejects every pod
        self.hanging = set()  # nodes on which pods stay Pending
        self.rejected = []  # the node of each rejected pod
        self.scheduling = True  # Otherwise the scheduler refuses every pod.
        self.operator_pace = 0  # the seconds that mpi-operator takes to make one pod
        self._operator_free_at = 0
        self.podless = set()  # jobs whose pods the API server refuses
        self.inject = lambda member: member  # another webhook
        self.first_grace = {}  # by pod's name: the grace period that its kubelet keeps to
        self.notes, self.ungates = [], []
        self._serial = count(1)
        self.view = View()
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
        self.nodes[name] = parse_node({"metadata": metadata, "spec": spec, "status": status})
        self.view.put_node(name, self.nodes[name])

    def lose_node(self, name):
        del self.nodes[name]
        self.view.put_node(name, None)
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            self.remove(pod.name)

    def queue(self, name, guaranteed=0, **spec):
        self.queues[name] = parse_queue_policy(queue_policy(name, guaranteed, **spec))
        self.view.put_queue(name, self.queues[name])

    def delete_queue(self, name):
        del self.queues[name]
        self.view.put_queue(name, None)

    def pool(self, name, labels=None, **spec):
        self.pools[name] = parse_capacity_pool(capacity_pool(name, labels or {}, **spec))
        self.view.put_pool(name, self.pools[name])

    def submit(self, name, workers=1, up_to=None, priority=None, **fields):
        """With `up_to`, the job is elastic. Returns its name."""
        if up_to:
            fields["command"] = horovodrun(workers, up_to)
        if priority is not None:
            self.priorities.add(priority)
            self._put_priority(priority)
            fields["run_policy"] = {"schedulingPolicy": {"priorityClass": f"p{priority}"}}
        stored, _ = review_job(mpijob(name, workers, **fields), None, None)
        stored["metadata"]["uid"] = f"uid-{next(self._serial)}"
        self.now += 0.5
        job = parse_job(stored)
        self.put_job(job, status=replace(job.status, submitted_at=self.now, queued_at=self.now))
        return name

    def finish(self, name):
        self.put_job(self.jobs[name], finished=True)
        for pod in self.pods_of(name):
            if pod.slot == LAUNCHER:
                self.put_pod(pod, phase="Succeeded", ready=False)

    def pause(self, name):
        job = self.jobs[name]
        status = replace(job.status, grant=None, reason=Reason.PAUSED)
        self.put_job(job, state=State.PAUSED, suspended=True, status=status)

    def declare(self, name, low, high):
        self.put_job(self.jobs[name], status=replace(self.jobs[name].status, declared=(low, high)))

    def delete(self, name):
        self.view.put_job(self.jobs.pop(name).key, None)
        for pod in self.pods_of(name):
            self.terminate(pod)

    def foreign(self, name, gpus=8, node=None, labels=None, **spec):
        """Somebody else's pod. Without a node, the scheduler has failed to place it."""
        pod = foreign_pod(name, gpus, node, **spec)
        pod["metadata"] |= {"uid": name, "labels": labels or {}}
        self.put_pod(parse_pod(pod), unschedulable_since=None if node else self.now)

    def terminate(self, pod, grace=30, **changes):
        if not pod.bound or pod.finished or not grace:
            self.remove(pod.name)
        elif pod.deadline is None:
            self.first_grace[pod.name] = grace
            self.put_pod(pod, deadline=self.now + max(grace, pod.grace), grace=grace, **changes)
        elif grace < pod.grace:
            self.put_pod(pod, grace=grace, **changes)

    def restart(self):
        view = self.view = View()
        for priority in self.priorities:
            self._put_priority(priority)
        for put, table in (
            (view.put_pool, self.pools),
            (view.put_queue, self.queues),
            (view.put_node, self.nodes),
        ):
            for name, value in table.items():
                put(name, value)
        for pod in self.pods.values():
            view.put_pod(pod.key, pod)
        for job in self.jobs.values():
            view.put_job(job.key, job)

    # What there is to see.

    def pods_of(self, name):
        return [pod for pod in self.pods.values() if pod.job == name]

    def workers(self, name):
        """The nodes of a job's live workers, by index."""
        pods = sorted(self.pods_of(name), key=lambda pod: pod.slot)
        return [pod.node for pod in pods if pod.slot != LAUNCHER and pod.bound and pod.live]

    def sizes(self):
        """The granted workers of each admitted job."""
        return {
            name: job.status.grant.max_np // job.slots for name, job in self.jobs.items() if job.status.grant
        }

    def why(self, name):
        return Diagnoser(self.view, self.now).diagnose(self.view.gangs[NS, name])

    def told(self, reason):
        """The jobs that had this Event, in order."""
        return [note.about.name for note in self.notes if note.reason == reason]

    def free(self, node):
        free = Counter(self.nodes[node].allocatable)
        for pod in self.pods.values():
            if pod.node == node and pod.bound and not pod.finished:
                free.subtract(dict(pod.member.shape.requests))
        return free

    # How time passes.

    def settle(self):
        for _ in range(200):
            decided = plan(self.view, self.now)
            for change in decided.changes:
                self.write(change)
            self.react()
            if not self.view.changed and decided.wake_at > self.now:
                self.wake_at = decided.wake_at
                return self
        raise AssertionError(f"the planner never comes to rest: {decided}")

    def wait(self, seconds):
        """Only the passes that the planner asks for are run, so a forgotten timer shows."""
        until = self.now + seconds
        while self.settle().wake_at <= until:
            self.now = self.wake_at
        self.now = until
        return self

    def write(self, change, fails=False):
        job = self.jobs.get(change.job.name)
        if change.hosts and not fails and (launcher := self._current(change.hosts[0])):
            self.put_pod(launcher, hosts=change.hosts[1])
        conflict = change.update and (job is None or job.version != change.job.version)
        if not fails and not conflict:
            if update := change.update:
                run_policy = job_patch(job, update)["spec"].get("runPolicy", {})
                suspended = run_policy.get("suspend", job.suspended)
                status = parse_status(render_status(update.status))
                self.put_job(
                    job, state=update.state, status=status, replicas=update.replicas, suspended=suspended
                )
            self.notes += change.notes
            for pod, grace in change.deletions:
                if pod := self._current(pod):
                    self.terminate(pod, grace)
            for release in change.ungates:
                if pod := self._current(release.pod):
                    loose = release.fence is not None
                    self.ungates.append(release)
                    self.put_pod(
                        pod,
                        gated=False,
                        node=release.node,
                        account=release.account,
                        hosts=release.hosts,
                        loose=loose,
                    )
        self.view.end_write(change.job.key)

    def react(self):
        for job in list(self.jobs.values()):
            self._operate(job)
        for pod in list(self.pods.values()):
            if pod.deadline is not None:
                node = self.nodes.get(pod.node)
                if pod.job not in self.lingering and (node is None or node.ready):
                    self.remove(pod.name)
            elif not pod.bound and not pod.gated:
                self._schedule(pod)

    def _operate(self, job):
        if job.shown_suspended != job.suspended and not job.finished:
            self.put_job(job, shown_suspended=job.suspended, shown_at=self.now)
        if job.suspended:
            for pod in self.pods_of(job.name):
                if pod.slot < job.replicas and not pod.finished:
                    self.terminate(pod, pod.grace)
        elif not job.finished and job.name not in self.podless:
            # The Job controller replaces a launcher that has failed.
            pods = self.pods_of(job.name)
            present = {pod.slot for pod in pods if (pod.slot, pod.phase) != (LAUNCHER, "Failed")}
            for slot in {LAUNCHER, *range(job.replicas)} - present:
                if self.now >= self._operator_free_at:
                    self._operator_free_at = self.now + self.operator_pace
                    self._create(job, slot)

    def _create(self, job, slot):
        template = job.launcher if slot == LAUNCHER else job.worker
        shape = template.member.shape.having(requests=effective_requests(template.needs))
        name = f"{job.name}-launcher" if slot == LAUNCHER else f"{job.name}-worker-{slot}"
        member = self.inject(template.member._replace(shape=shape))
        pod = Pod(
            NS, name, f"uid-{next(self._serial)}", member, job=job.name, slot=slot, gated=True, since=self.now
        )
        draining = {"grace": 330, "own_grace": 30} if job.elastic and slot != LAUNCHER else {}
        self.put_pod(pod, owner="" if slot == LAUNCHER else job.uid, created=self.now, **draining)

    def _schedule(self, pod):
        shape = pod.member.shape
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
        return any(pod.member.repels(each.member) or each.member.repels(pod.member) for each in others)

    def put_job(self, job, **changes):
        job = self.jobs[job.name] = replace(job, version=next(self._serial), **changes)
        self.view.put_job(job.key, job)

    def put_pod(self, pod, **changes):
        pod = self.pods[pod.name] = replace(pod, **changes)
        self.view.put_pod(pod.key, pod)

    def remove(self, name):
        self.view.put_pod(self.pods.pop(name).key, None)

    def _current(self, pod):
        current = self.pods.get(pod.name)
        return current if current and current.uid == pod.uid else None

    def _put_priority(self, value):
        self.view.put_surrounding(self.view.surroundings.priority_classes, f"p{value}", PriorityClass(value))
