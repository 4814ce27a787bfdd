"""The in-memory cluster with builders, a scheduler that checks what fits, and faults to switch on."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

from admission.controller.observer import Observer, key_of
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.mpijob.shape import KIND, worker_set
from admission.kinds.shared.marks import worker_range
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.keys import JobKey
from admission.model.needs import effective_requests
from admission.model.nodes import parse_node
from admission.model.pods import parse_pod
from admission.model.policies import parse_capacity_pool, parse_queue_policy
from admission.model.progress import Report
from admission.model.reasons import Reason, State
from admission.model.recent_use import parse_recent_use, render_recent_use
from admission.model.status import parse_status, render_status
from admission.model.time_used import without_grant
from admission.model.times import format_time
from admission.planner import queries
from admission.planner.plan import plan
from admission.simulation.autoscaler import Autoscaler, NodeGroup
from admission.simulation.cluster import InMemoryCluster
from sandbox import claims
from sandbox.builders import capacity_pool, foreign_pod, horovodrun, manifest, mpijob, queue_policy
from tests.support import filters
from tests.support.rules import ZONE

NS = "default"


def job_key(name):
    return JobKey(NS, name, KIND)


class World(InMemoryCluster):
    MOST_PASSES = 200

    def __init__(self, nodes=0, **queue):
        super().__init__(now=1_000_000.0)
        self.lingering = set()  # jobs whose terminating pods do not go, and other such pods
        self.unready = set()  # pods, by name, that never become ready
        self.rejecting = set()  # nodes whose kubelet rejects every pod
        self.hanging = set()  # nodes on which pods stay Pending
        self.rejected = []  # the node of each rejected pod
        self.scheduling = True  # Otherwise the scheduler refuses every pod.
        self.operator_pace = 0  # the seconds that the operator takes to make one pod
        self._operator_free_at = 0
        self.unschedulable = set()  # jobs whose pods it refuses all the same
        self.podless = set()  # jobs whose pods the API server refuses
        self.inject = lambda info: info  # another webhook
        self.first_grace = {}  # by pod's name: the grace period that its kubelet keeps to
        self.autoscaler = Autoscaler(self, startup=120, idle_removal=600)
        self.started = {}  # each job's first grant
        self.events, self.ungates, self.objects = [], [], {}
        for index in range(nodes):
            self.node(f"n{index}")
        if nodes:
            self.queue("research", **{"guaranteed": nodes} | queue)

    # What people do.

    def node(self, name, *args, **fields):
        self.put_node(self._node(name, *args, **fields))

    def _node(self, name, gpus=8, labels=None, ready=True, allocatable=None, **spec):
        offers = {"cpu": "64", "memory": "512Gi", "pods": "110"} | ({keys.GPU: gpus} if gpus else {})
        status = {
            "allocatable": offers | (allocatable or {}),
            "conditions": [
                {"type": "Ready", "status": str(ready), "lastTransitionTime": format_time(self.now)}
            ],
        }
        metadata = {"name": name, "labels": {keys.HOSTNAME: name} | (labels or {})}
        return parse_node({"metadata": metadata, "spec": spec, "status": status})

    def lose_node(self, name):
        self.remove_node(name)
        for pod in [pod for pod in self.pods.values() if pod.node == name]:
            self.remove(pod.name)

    def queue(self, name, guaranteed=0, **spec):
        self.put_queue(parse_queue_policy(queue_policy(name, guaranteed, **spec)))

    def delete_queue(self, name):
        del self.queues[name]
        self.view.put_queue(name, None)

    def pool(self, name, labels=None, **spec):
        self.put_pool(parse_capacity_pool(capacity_pool(name, labels or {}, **spec)))

    def cloud(self, name="cloud", max_nodes=8, stock=math.inf, taints=(), tolerations=(), gpus=8, **scaling):
        """A pool with an autoscaler, whose nodes take two minutes to come and go after ten idle ones."""
        labels, offers = {"pool": name}, {keys.GPU: gpus, "cpu": "64", "memory": "512Gi"}
        node = {"allocatable": offers, "taints": list(taints)}
        self.pool(
            name, labels, tolerations=tolerations, autoscaling={"maxNodes": max_nodes, "node": node} | scaling
        )
        make = partial(self._node, gpus=gpus, labels=labels, taints=list(taints))
        self.autoscaler.add(group := NodeGroup(name, make, stock, scaling.get("minNodes", 0)))
        return group

    def requested(self):
        """By job, the pool and the nodes that an autoscaler is asked for."""
        return {each.job.name: each.request[::2] for each in queries.scaling(self.view).wanted}

    def maintenance(self, begins_in, lasts, **labels):
        """A window for the default pool. Returns when it starts."""
        start = round(self.now + begins_in)
        window = {"start": format_time(start), "end": format_time(start + lasts)}
        self.pool("default", maintenance=[window | {"nodeSelector": {"matchLabels": labels}}])
        return start

    def submit(self, name, workers=1, up_to=None, priority=None, limit=None, restartable=False, **fields):
        """An MPIJob. With `up_to`, it is elastic. Returns its name."""
        timing = {keys.TIME_LIMIT: limit and f"{limit}s", keys.RESTARTABLE: restartable and "true"}
        timing[keys.USER] = fields.pop("user", None)
        fields["annotations"] = fields.get("annotations", {}) | {k: v for k, v in timing.items() if v}
        if up_to:
            fields["command"] = horovodrun(workers, up_to)
        if priority is not None:
            fields["run_policy"] = {"schedulingPolicy": {"priorityClass": self.priority_class(priority)}}
        stored, _ = review(MPIJOB, mpijob(name, workers, **fields), None, None)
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
        status = replace(without_grant(job, job.status, self.now), reason=Reason.PAUSED)
        self.put_job(job, state=State.PAUSED, suspended=True, status=status)

    def set_limit(self, name, seconds):
        self.put_job(self.jobs[name], timing=self.jobs[name].timing._replace(time_limit=seconds))

    def report(self, name, *report):
        pod = self.pods_of(name)[0]
        self.view.put_report(pod.key, pod.uid, Report(*report))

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

    def apply(self, *objects):
        """Objects of the kinds that only the planner reads here, such as claims and quotas."""
        for item in objects:
            self.objects[item["kind"], key_of(item)] = item
            self._feed(item["kind"], key_of(item), item)

    def unjudged(self):
        """A part of a pod spec that only the scheduler can judge."""
        driver = manifest("storage.k8s.io/v1", "CSIDriver", claims.CSI_DRIVER, spec={"storageCapacity": True})
        self.apply(driver, claims.storage_class("scarce"))
        return claims.mounting(claims.claim_spec(storage_class="scarce"))

    def unapply(self, item):
        del self.objects[item["kind"], key_of(item)]
        self._feed(item["kind"], key_of(item), None)

    def _feed(self, kind, key, item):
        next(each for each in Observer(self.view).feeds if each.resource.kind == kind).put(key, item)

    def restart(self):
        self.view.sync(self.now)
        stored = {n: render_recent_use(each.recent_use) for n, each in queries.queues(self.view).items()}
        super().restart()
        uses = (parse_recent_use(name, {"recentUse": each}) for name, each in stored.items())
        self.view.recall_recent_use({key: use for each in uses for key, use in each.items()})
        self.apply(*self.objects.values())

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

    def estimates(self):
        return {step[0].name: step[1] for step in queries.forecast(self.view, self.now) if step}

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
            if update and update.status.grant:
                self.started.setdefault(change.job.name, update.status.grant)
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
                if (pod.job.name if pod.job else pod.name) not in self.lingering and (
                    node is None or node.ready
                ):
                    self.remove(pod.name)
            elif not pod.bound and not pod.gated:
                self.schedule(pod)

    def create(self, job, position):
        if job.name not in self.podless and self.now >= self._operator_free_at:
            self._operator_free_at = self.now + self.operator_pace
            pod = self.new_pod(job, position)
            draining = {"grace": 330, "own_grace": 30} if job.elastic and pod.worker else {}
            limits = effective_requests(job.pod_set_at(position).template.limits)
            info = pod.info._replace(footprint=pod.info.footprint._replace(limits=limits))
            self.put_pod(pod, info=self.inject(info), **draining)

    def schedule(self, pod):
        for name in [pod.node] if pod.node else self.nodes:
            if self._passes_filters(pod, name) and self._has_room(pod, name):
                started = {"phase": "Running", "ready": pod.name not in self.unready}
                if name in self.hanging:
                    started = {}
                if name in self.rejecting:
                    self.rejected.append(name)
                    started = {"phase": "Failed", "kubelet_reason": "UnexpectedAdmissionError"}
                self.put_pod(pod, node=name, bound=True, since=self.now, unschedulable_since=None, **started)
                return
        if pod.job and pod.node and self._passes_filters(pod, pod.node):
            self._preempt_for(pod)
        if pod.unschedulable_since is None:  # as it was not scheduled while gated
            self.put_pod(pod, unschedulable_since=pod.since, refusal="0 nodes are available")

    def placed(self):
        """Each pod that holds a node, with that node."""
        holding = (
            pod for pod in self.pods.values() if pod.bound and not pod.finished and pod.node in self.nodes
        )
        return [(pod.info, self.nodes[pod.node]) for pod in holding]

    def _passes_filters(self, pod, name):
        node, info = self.nodes.get(name), pod.info
        if pod.job and pod.job.name in self.unschedulable:
            return False
        if not (self.scheduling and node and filters.lets_on(node, info.shape)):
            return False
        placed = self.placed()
        return not filters.repelled(info, node, placed) and filters.attracted(info, node, placed)

    def _has_room(self, pod, node, without=()):
        free = self.free(node)
        for other in without:
            free.update(dict(other.info.shape.requests))
        return all(free[resource] >= amount for resource, amount in pod.info.shape.requests)

    def _preempt_for(self, pod):
        others = (each for each in self.pods.values() if each.node == pod.node and not each.job)
        lower = sorted(
            (e for e in others if e.info.priority < pod.info.priority), key=lambda e: e.info.priority
        )
        for count in range(1, len(lower) + 1) if pod.info.preempts else ():
            if self._has_room(pod, pod.node, without=lower[:count]):
                for victim in lower[:count]:
                    self.terminate(victim)
                return

    def terminate(self, pod, grace=30, **changes):
        if not pod.bound or pod.finished or not grace:
            self.remove(pod.name)
        elif not pod.terminating:
            self.first_grace[pod.name] = grace
            self.put_pod(pod, deadline=self.now + max(grace, pod.grace), grace=grace, **changes)
        elif grace < pod.grace:
            self.put_pod(pod, grace=grace, **changes)


def zoned(**nodes):
    """A world with so many nodes in each zone, called a0, a1, b0, and a queue that may evict at once."""
    world = World()
    for zone, count in nodes.items():
        for index in range(count):
            world.node(f"{zone}{index}", labels={ZONE: zone})
    world.queue("research", sum(nodes.values()), minRuntime="0s")
    return world
