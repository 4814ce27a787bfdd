"""A seeded random cluster, with random jobs, events, late and failed writes, and restarts."""

import random
from collections import Counter

from admission.model import keys
from admission.model.needs import effective_requests
from admission.model.pods import EVICTED
from admission.planner.decisions import Change
from admission.planner.plan import plan
from sandbox import claims
from sandbox.builders import container, horovodrun
from tests.support.invariants import check_cache, check_change, check_the_table
from tests.support.rules import apart, near, spread, workers_of
from tests.support.world import World

QUEUES = ("a", "b", "c")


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
        self.world.apply(
            *claims.bound_claim("in-rack", on={"rack": "r0"}),
            *claims.bound_claim("one-node", "ReadWriteOnce"),
        )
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
            {"worker": apart(keys.HOSTNAME, {keys.JOB_NAME: name})},
            {"worker": apart(pick([keys.HOSTNAME, "rack"]), {keys.JOB_NAME: pick([name, *self.world.jobs])})},
            {"worker": near(pick(["rack", "block"]), workers_of(name))},
            {"worker": spread("rack", workers_of(name))},
            {"worker": claims.mounting(pick(["in-rack", "one-node"]))},
            {"launcher": {"containers": [container(1, command=horovodrun(workers, up_to or workers))]}},
        ]
        fields = pick([{}, {}, pick(constraints)])
        self.world.submit(
            name, workers, up_to, priority, queue=pick(QUEUES), gpus=pick([1, 2, 4, 8, 8]), **fields
        )

    def disturb(self):
        world, pick, cluster = self.world, self.random.choice, self.world.view._cluster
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
            case 11 if workers := [pod for pod in pods if pod.worker]:
                world.put_pod(pick(workers), phase="Failed", ready=False)
            case 12:
                world.foreign(next(self.names), pick([1, 8]), priority=pick([0, 0, -1]))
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
                gang
                for key, gang in cluster.gangs.items()
                if key in cluster.pending and not gang.write.in_flight
            ]:
                gang = pick(waiting)  # Its reason is being written.
                world.view.begin_write(gang.key)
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
                pool: world.view._cluster.quotas.peek(change.job.queue, pool).limit for pool in self.pools
            }
        check_cache(world)
        check_the_table(world, self.random)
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
            each = dict(effective_requests(job.workers.template.needs))[keys.GPU]
            gpus[grant.pool] += grant.max_np // job.procs_per_worker * each
    return gpus
