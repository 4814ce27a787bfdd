"""Watches a cluster as an outsider would, and notes every moment at which a promise is broken.

It reads only the API, and uses none of the planner's arithmetic. Each check of a moment needs one kind of
object alone, because a watch orders the changes of one kind and not those of two. The check for stuck
gangs reads all kinds, and so reports only what lasts.
"""

import json
import math
import time
from collections import Counter, defaultdict

from admission.model import keys
from sandbox.reconciler import Reconciler, key_of
from sandbox.standin_kubelet import ENDED, is_ready

LOOK_EVERY = 0.25  # seconds


class Observer(Reconciler):
    """`limits` gives each queue's limit in GPUs. Tell it of each job, with `expect`, before submitting it.

    With `patience`, no job may be at a standstill for that many seconds while there is room for its minimum.
    """

    resources = ("mpijobs", "pods", "nodes")

    def __init__(self, api, limits, patience=None):
        super().__init__(api)
        self.limits, self.patience = limits, patience
        self.violations = {}  # as an ordered set
        self.peak = Counter()  # by queue, the most GPUs that its pods held at once
        self.changes = 0
        self.longest_standstill = 0  # in seconds, of a job that had room
        self.launches = set()  # the UIDs of launcher pods whose gate was lifted
        self._queues, self._minimums = {}, {}
        self._ready_since_made = defaultdict(set)  # by gated launcher, the workers that have been ready
        self._tenures = {}  # by pod's UID: its GPUs, and from when until when it held them
        self._listing = False
        self._rejecting_nodes = set()
        self._stuck_since = {}

    def __enter__(self):
        self.start()
        if self.patience:
            self.enqueue(("", "stuck gangs"))
        return self

    def __exit__(self, *_):
        self.stop()

    def expect(self, mpijob, minimum):
        name = mpijob["metadata"]["name"]
        self._queues[name], self._minimums[name] = mpijob["metadata"]["labels"][keys.QUEUE], minimum
        return mpijob

    def snapshot(self, resource):
        with self._wake:
            return list(self.cache[resource].values())

    def is_running(self, job):
        """Whether its launcher and its minimum of workers are ready, so that it can make progress."""
        ready = Counter(
            pod["metadata"]["labels"][keys.JOB_ROLE]
            for pod in self.snapshot("pods")
            if _job_of(pod) == job and _is_serving(pod)
        )
        return ready["launcher"] > 0 and ready["worker"] >= self._minimums[job]

    def reconcile(self, key):
        with self._wake:
            self._check_progress(time.monotonic())
        self.enqueue(key, LOOK_EVERY)

    def affected(self, resource, obj):
        self.changes += 1
        if resource == "pods":
            self._note_tenure(obj)
        if resource == "pods" and obj["status"].get("reason") == "UnexpectedAdmissionError":
            self._rejecting_nodes.add(obj["spec"]["nodeName"])
        if not self._listing:
            self._check(resource)
        return ()

    def _note_tenure(self, pod):
        uid, now = pod["metadata"]["uid"], time.time()
        if key_of(pod) in self.cache["pods"] and _holds_a_node(pod) and _job_of(pod):
            self._tenures.setdefault(uid, [_gpus(pod), now, math.inf])
        elif uid in self._tenures:
            self._tenures[uid][2] = min(now, self._tenures[uid][2])

    def gpu_hours(self, since, until):
        spans = ((gpus, min(end, until) - max(begin, since)) for gpus, begin, end in self._tenures.values())
        return sum(gpus * max(0, seconds) for gpus, seconds in spans) / 3600

    def _list(self, resource):
        """A list is one moment. Halfway through it, the cache shows a state that never was."""
        with self._wake:
            self._listing = True
            try:
                version = super()._list(resource)
            finally:
                self._listing = False
            self._check(resource)
        return version

    def _check(self, resource):
        objects = self.cache[resource].values()
        if resource == "mpijobs":
            self._check_grants(objects)
        elif resource == "pods":
            self._check_pods(objects)

    def _check_pods(self, everyones):
        by_job = defaultdict(list)
        for pod in everyones:
            if (job := _job_of(pod)) in self._queues:
                by_job[job].append(pod)
        self._check_use(by_job)
        for job, pods in by_job.items():
            self._check_launch(job, pods)

    def _check_grants(self, jobs):
        granted = defaultdict(dict)
        for job in jobs:
            name, spec = key_of(job)[1], job["spec"]
            if name not in self._queues or job["metadata"]["labels"][keys.STATE] != "Admitted":
                continue
            status = json.loads(job["metadata"]["annotations"][keys.STATUS])
            workers = status["maxNp"] // spec.get("slotsPerWorker", 1)
            if workers < self._minimums[name]:
                self.violations[f"{name} was granted {workers} workers, below its minimum"] = None
            if "completionTime" not in job.get("status", {}):
                granted[self._queues[name]][name] = workers * _gpus_per_worker(job)
        self._check_limits(granted, "was granted")

    def _check_use(self, by_job):
        used = defaultdict(dict)
        for job, pods in by_job.items():
            if gpus := sum(map(_gpus, filter(_holds_a_node, pods))):
                used[self._queues[job]][job] = gpus
        self.peak |= Counter({queue: sum(jobs.values()) for queue, jobs in used.items()})
        self._check_limits(used, "had pods on")

    def _check_limits(self, by_queue, verb):
        for queue, jobs in by_queue.items():
            if (total := sum(jobs.values())) > self.limits[queue]:
                self.violations[f"queue {queue} {verb} {total} GPUs of {self.limits[queue]}: {jobs}"] = None

    def _check_launch(self, job, pods):
        """A worker may be lost while the launcher's release is on the way, so it counts if it was ready."""
        launchers = [pod for pod in pods if pod["metadata"]["labels"][keys.JOB_ROLE] == "launcher"]
        for launcher in launchers:
            uid = launcher["metadata"]["uid"]
            if uid in self.launches:
                continue
            ready = self._ready_since_made[uid]
            ready |= {pod["metadata"]["name"] for pod in pods if pod not in launchers and _is_serving(pod)}
            if not launcher["spec"].get("schedulingGates"):
                self.launches.add(uid)
                if len(self._ready_since_made.pop(uid)) < self._minimums[job]:
                    self.violations[f"the launcher of {job} started with only {sorted(ready)} ready"] = None

    def _check_progress(self, now):
        earlier, self._stuck_since = self._stuck_since, {}
        for (_, name), job in self.cache["mpijobs"].items():
            if name not in self._queues or "completionTime" in job.get("status", {}) or self.is_running(name):
                continue
            if nodes := self._room_for(name, _gpus_per_worker(job)):
                said = job["metadata"]["annotations"][keys.STATUS]
                start = name, json.loads(said).get("starts")  # A job that is admitted again has moved.
                self._stuck_since[start] = since = earlier.get(start, now)
                self.longest_standstill = max(self.longest_standstill, now - since)
                if now - since >= self.patience:
                    self.violations[f"{name} is stuck although {nodes} could hold it: {said}"] = None

    def _room_for(self, job, gpus):
        """The healthy nodes with room for a worker, if its minimum fits on them and in its queue's limit."""
        queue, workers = self._queues[job], self._minimums[job]
        others = [
            pod
            for pod in self.cache["pods"].values()
            if _holds_a_node(pod) and _job_of(pod) not in (job, None)
        ]
        used = sum(_gpus(pod) for pod in others if self._queues.get(_job_of(pod)) == queue)
        if used + workers * gpus > self.limits[queue]:
            return []
        free = {
            name: int(node["status"]["allocatable"].get(keys.GPU, 0))
            - sum(_gpus(pod) for pod in others if pod["spec"]["nodeName"] == name)
            for (_, name), node in self.cache["nodes"].items()
            if _is_open(node) and name not in self._rejecting_nodes
        }
        fitting = {name: amount // gpus for name, amount in free.items() if amount >= gpus}
        return sorted(fitting) if sum(fitting.values()) >= workers else []


def _job_of(pod):
    return pod["metadata"].get("labels", {}).get(keys.JOB_NAME)


def _holds_a_node(pod):
    return "nodeName" in pod["spec"] and pod["status"]["phase"] not in ENDED


def _is_serving(pod):
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def _is_open(node):
    return is_ready(node) and not node["spec"].get("unschedulable") and not node["spec"].get("taints")


def _gpus_per_worker(job):
    return _gpus(job["spec"]["mpiReplicaSpecs"]["Worker"]["template"])


def _gpus(pod):
    limits = (container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"])
    return sum(int(each.get(keys.GPU, 0)) for each in limits)
