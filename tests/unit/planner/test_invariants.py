"""What must always hold, over seeded random clusters, jobs, events, late and failed writes, and restarts."""

import os
import random
from collections import Counter
from itertools import product

import pytest

from admission.model import keys
from admission.model.constraints import REQUIRED
from admission.model.needs import effective_requests
from admission.model.pods import EVICTED, LAUNCHER
from admission.model.quantities import ONE
from admission.model.reasons import Cause, State
from admission.planner.decisions import Change, EventReason
from admission.planner.plan import plan
from admission.planner.state.nodes import Scenario
from sandbox.builders import container, horovodrun
from tests.support.world import World

SEEDS = range(int(os.environ.get("TIDEGATE_SEEDS", 25)))
QUEUES = ("a", "b", "c")


def apart_from(app):
    term = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {keys.JOB_NAME: app}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


class Storm:
    """Does random things to a world, and checks every decision that the planner makes about it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.world, self.pending, self.names = World(), [], (f"j{i}" for i in range(10_000))
        self.node_count = self.random.randint(3, 10)
        fast = self.random.choice([0, self.random.randint(1, self.node_count - 1)])
        self.pool_of = ["fast"] * fast + ["default"] * (self.node_count - fast)
        self.pools = sorted(set(self.pool_of))
        for pool in self.pools:
            self.put_pool(pool)
        for index in range(self.node_count):
            self.put_node(index)
        self.guarantees, self.limits = {}, {}  # limits by job, as they stood at its last decision
        left = Counter(self.pool_of)
        for queue in QUEUES:
            pools = self.random.sample(self.pools, self.random.randint(1, len(self.pools)))
            self.guarantees[queue] = {pool: self.random.randint(0, left[pool]) for pool in pools}
            left.subtract(self.guarantees[queue])
            self.put_queue(queue)

    def put_pool(self, name):
        topology = self.random.choice([[], ["rack"], ["block", "rack"]])
        self.world.pool(name, {"model": name} if name != "default" else {}, topology=topology)

    def put_node(self, index, **state):
        labels = {"block": f"b{index // 6}", "rack": f"r{index // 3}", "model": self.pool_of[index]}
        self.world.node(f"n{index}", labels=labels, **state)

    def put_queue(self, name):
        pick, quotas = self.random.choice, []
        for pool, nodes in self.guarantees[name].items():
            limit = pick([{}, {"limit": {"nodes": nodes}}, {"limit": {"nodes": nodes + 2}}])
            quotas.append({"pool": pool, "guaranteed": {"nodes": nodes}} | limit)
        timers = {
            "minRuntime": pick(["0s", "2m"]),
            "reserveAfter": pick(["0s", "3m", "1h"]),
            "growDelay": pick(["0s", "60s"]),
        }
        self.world.queue(name, quotas=quotas, weight=pick([1, 1, 3]), **timers)

    def submit(self):
        pick, workers, name = self.random.choice, self.random.randint(1, 4), next(self.names)
        up_to, priority = pick([None, workers + self.random.randint(1, 8)]), pick([0, 0, 1, 2])
        constraints = [
            {"annotations": {keys.REQUIRED_TOPOLOGY: pick(["rack", "block"])}},
            {"worker": {"nodeSelector": {"rack": pick(["r0", "r1"])}}},
            {"worker": apart_from(name)},
            {"worker": apart_from(pick([name, *self.world.jobs]))},
            {"launcher": {"containers": [container(1, command=horovodrun(workers, up_to or workers))]}},
        ]
        fields = pick([{}, {}, pick(constraints)])
        self.world.submit(
            name, workers, up_to, priority, queue=pick(QUEUES), gpus=pick([1, 2, 4, 8, 8]), **fields
        )

    def disturb(self):
        world, pick = self.world, self.random.choice
        running = [name for name, job in world.jobs.items() if job.status.grant and not job.finished]
        pods = [pod for pod in world.pods.values() if pod.bound and pod.live]
        node = self.random.randrange(self.node_count)
        match self.random.randrange(25):
            case 0 | 1 | 2 | 3 | 4:
                self.submit()
            case 5 | 6 if running:
                pick([world.finish, world.finish, world.pause, world.delete])(pick(running))
            case 7:
                self.put_node(node, **pick([{}, {}, {"unschedulable": True}, {"ready": False}]))
            case 8 if f"n{node}" in world.nodes:
                world.lose_node(f"n{node}")
            case 9:
                self.put_node(node)
            case 10 if pods:
                world.terminate(pick(pods), disruption=pick([None, EVICTED]))
            case 11 if workers := [pod for pod in pods if pod.slot != LAUNCHER]:
                world.put_pod(pick(workers), phase="Failed", ready=False)
            case 12:
                world.foreign(next(self.names), pick([1, 8]))
            case 13:
                self.put_queue(pick(QUEUES))
            case 14:
                self.pending.clear()
                world.restart()
            case 15:
                world.lingering = set(self.random.sample(running, len(running) // 2))
            case 16 | 17:
                world.now += pick([1, 20, 200])
            case 18:
                world.rejecting = pick([set(), {f"n{node}"}])
            case 19 if waiting := [
                g for g in world.view.gangs.values() if g.pending_entry and not g.write_in_flight
            ]:
                gang = pick(waiting)  # Its reason is being written.
                gang.write_in_flight = True
                self.pending.append(Change(gang.job))
                if gang.job.name in world.jobs:
                    pick([world.pause, world.delete, len])(gang.job.name)
            case 20 if len(world.queues) == len(QUEUES):
                world.delete_queue(pick(QUEUES))
            case 21:
                self.put_pool(pick(self.pools))
            case 22:
                self.restore_queues()

    def restore_queues(self):
        for queue in QUEUES:
            if queue not in self.world.queues:
                self.put_queue(queue)

    def step(self):
        """One pass, whose writes may be late or fail, and perhaps the cluster's reaction."""
        world = self.world
        changes = plan(world.view, world.now).changes
        for change in changes:
            check_change(world, change)
            self.limits[change.job.name] = {
                pool: world.view.usage(change.job.queue, pool).limit for pool in self.pools
            }
        check_books(world)
        check_an_index(world, self.random)
        self.pending += changes
        for change in list(self.pending):
            if self.random.random() < 0.8:
                self.pending.remove(change)
                before = granted(world, change.job.queue)
                world.write(change, fails=self.random.random() < 0.05)
                for pool, after in granted(world, change.job.queue).items():
                    limit = self.limits[change.job.name][pool] if after > before[pool] else after
                    assert after <= limit, "the stored grants are above the limit"
        if self.random.random() < 0.8:
            world.react()

    def rage(self, steps=120):
        for _ in range(steps):
            self.disturb()
            self.step()
        for change in self.pending:
            self.world.write(change)
        self.world.lingering, self.world.rejecting = set(), set()
        return self.world

    def heal(self):
        self.world.rejecting = set()
        self.restore_queues()
        for index in range(self.node_count):
            self.put_node(index)
        for pod in [pod for pod in self.world.pods.values() if pod.job is None]:
            self.world.remove(pod.name)


def granted(world, queue):
    """The GPUs in a queue's stored grants, by pool."""
    gpus = Counter()
    for job in world.jobs.values():
        if job.queue == queue and (grant := job.status.grant) and not job.finished:
            each = dict(effective_requests(job.worker.needs))[keys.GPU]
            gpus[grant.pool] += grant.max_np // job.slots * each
    return gpus


def check_change(world, change):
    view, job = world.view, change.job
    gang, happenings = (
        view.gangs[job.key],
        {note.reason for note in change.notes if note.about is job},
    )
    grant = gang.status.grant
    if happenings & {EventReason.ADMITTED, EventReason.GROWN}:
        account = view.usage(job.queue, grant.pool)
        assert account.in_use <= account.limit, "a queue is above its limit"
    if EventReason.ADMITTED in happenings:
        assert LAUNCHER in gang.assignments and gang.assigned_workers == gang.size >= job.min_workers, (
            "a partial gang"
        )
    if grant:
        assert grant.max_np >= grant.min_np >= job.min_workers * job.slots, "shrunk below its minimum"

    workers = [release for release in change.ungates if release.pod.slot != LAUNCHER]
    placed = [pod for pod in world.pods_of(job.name) if pod.slot != LAUNCHER and pod.node and pod.live]
    if workers and grant.running_at is None:
        assert len(workers) + len(placed) >= job.min_workers, "part of a gang was released"
    if len(workers) < len(change.ungates):
        assert sum(pod.ready for pod in placed) >= job.min_workers, "a launcher before its workers"
    for node in {release.node for release in change.ungates}:
        pods = [release.pod for release in change.ungates if release.node == node]
        need = sum(pod.member.shape.amount(keys.GPU) for pod in pods)
        assert not need or world.free(node)[keys.GPU] >= need, "a node is promised more than it has"
        assert not need or view.cache.nodes[node].pool == grant.pool, "a pod is sent out of its pool"
        others = [pod for pod in world.pods.values() if pod.node == node and not pod.finished]
        for pod, other in product(pods, others + pods):
            clash = pod.member.repels(other.member) or other.member.repels(pod.member)
            assert pod is other or not clash, "a pod is sent to a node that its anti-affinity rules out"
    if label := workers and job.required_topology:
        nodes = (world.nodes.get(each.node) for each in (*workers, *placed))
        assert len({node.labels[label] for node in nodes if node}) == 1, "workers in several domains"

    if any(note.cause in (Cause.PREEMPTED, Cause.RECLAIMED, Cause.WAITING_GANG) for note in change.notes):
        taker = view.gangs[gang.status.leaving_for[-1]]
        assignments = taker.assignments.values()
        assert taker.assigned_workers >= taker.minimum and LAUNCHER in taker.assignments, (
            "room made for a gang that has none"
        )
        assert all(
            view.cache.nodes[assignment.node].bears(assignment, Scenario.SOON)
            for assignment in assignments
            if not assignment.pod
        )
    if EventReason.PREEMPTED in happenings:
        assert world.now >= job.status.grant.admitted_at + view.policy(gang).min_runtime - 1e-3


def check_books(world):
    """The ledger holds exactly the seats that somebody owns, and its sums are right."""
    view = world.view
    owned = {
        assignment
        for gang in view.gangs.values()
        for assignment in (*gang.assignments.values(), *gang.departed)
    }
    assert owned == {
        assignment
        for node_state in view.cache.nodes.values()
        for assignment in node_state.assignments
        if assignment.gang
    }
    foreign = [pod for pod in world.pods.values() if pod.job is None and pod.node and not pod.finished]
    assert len(foreign) == sum(
        not assignment.gang
        for node_state in view.cache.nodes.values()
        for assignment in node_state.assignments
    )
    for node_state in view.cache.nodes.values():
        used = sum(assignment.member.shape.amount(keys.GPU) for assignment in node_state.assignments)
        assert node_state.free[Scenario.NOW].get(keys.GPU, 0) == (8 * ONE if node_state.node else 0) - used


def check_an_index(world, pick):
    """An index that has been left alone for any number of passes and searches catches up exactly."""
    view = world.view
    if view.gangs:
        shape, scenario = pick.choice(list(view.gangs.values())).worker.shape, pick.choice(list(Scenario))
        pool = pick.choice(list(view.pools))
        nodes = (
            (name, node_state) for name, node_state in view.cache.nodes.items() if node_state.pool == pool
        )
        fits = {name: n for name, node_state in nodes if (n := node_state.capacity_for(shape, scenario))}
        room = view.feasibility.of(shape, pool, scenario)
        assert {node: fit for _, node, fit, _ in room.fullest_first()} == fits
        assert room.total == sum(fits.values())


def accounts(world):
    return {key: account.in_use for key, account in world.view.usages.items() if account.in_use}


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_storm_it_comes_to_rest_and_a_restart_changes_nothing(seed):
    world = Storm(seed).rage().wait(7200)
    before, pods = accounts(world), dict(world.pods)
    by_pods = Counter()
    for pod in world.pods.values():
        if pod.job and pod.bound and not pod.finished:
            by_pods[pod.account] += pod.member.shape.amount(keys.GPU)
    assert before == +by_pods

    world.view.touch(world.view.gangs)
    assert plan(world.view, world.now).changes == []
    world.restart()
    assert plan(world.view, world.now).changes == []
    assert (accounts(world), world.pods) == (before, pods)


@pytest.mark.parametrize("seed", SEEDS)
def test_evictions_and_resizes_never_loop(seed):
    storm = Storm(seed)
    storm.rage(60)
    storm.heal()
    for _ in range(10):
        storm.submit()
    world = storm.world.wait(6 * 3600)
    world.notes.clear()
    assert world.wait(48 * 3600).notes == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_inside_its_guarantee_starts_although_others_keep_coming(seed):
    storm = Storm(seed)
    world = storm.rage(40)
    storm.heal()
    nodes, queue, pool = max((n, q, pool) for q in QUEUES for pool, n in storm.guarantees[q].items())
    if not nodes:
        nodes = storm.guarantees[queue][pool] = 1
        storm.put_queue(queue)
    world.submit("patient", nodes, priority=2, queue=queue)
    for _ in range(150):
        storm.submit()
        world.wait(120)
        if world.jobs["patient"].status.starts:
            return
        for job in list(world.jobs.values()):
            if job.state is State.ADMITTED and world.now > job.status.grant.admitted_at + 300:
                world.finish(job.name)
    raise AssertionError(world.why("patient"))
