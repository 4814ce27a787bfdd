"""A seeded random cluster, with random jobs, events, late and failed writes, and restarts."""

import random
from collections import Counter
from dataclasses import replace

from admission.model import keys
from admission.model.pods import EVICTED
from admission.planner.decisions import Change
from admission.planner.plan import plan
from sandbox import claims
from sandbox.builders import container, horovodrun
from tests.support.invariants import (
    check_cache,
    check_change,
    check_requests,
    check_the_table,
    granted,
    limits_on,
)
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
        self.put_policy(name, quotas=quotas, weight=pick([1, 1, 3]), **timers)

    def put_policy(self, name, **spec):
        self.world.queue(name, **spec)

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
        queue, gpus = pick(QUEUES), pick([1, 2, 4, 8, 8])
        self.world.submit(name, workers, up_to, priority, queue=queue, gpus=gpus, user=self.user(), **fields)

    def user(self):
        return None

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
            case 20 if world.queues.keys() >= {*QUEUES}:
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
            self.limits[change.job.name] = limits_on(world, change.job)
        check_cache(world)
        check_the_table(world, self.random)
        self.pending += changes
        for change in list(self.pending):
            if self.random.random() < 0.8:
                self.pending.remove(change)
                before = granted(world)
                world.write(change, fails=self.random.random() < 0.05)
                after = granted(world)
                for what, counted, most in self.limits.get(change.job.name, ()):
                    was, total = (sum(counted(*each) for each in grants) for grants in (before, after))
                    assert total <= max(most, was), f"the stored grants are above {what}"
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


class TreeStorm(Storm):
    """With parents that come, go and form cycles, and with users, their limits and perhaps fair share."""

    PARENTS = ("ab", "bc", "top")

    def __init__(self, seed, fair=True):
        self.fair, self.parents = fair, {}
        super().__init__(seed)
        self.mend_the_trees()

    def user(self):
        return self.random.choice(["ann", "ann", "bo", "cy", None])

    def put_policy(self, name, quotas, **spec):
        pick = self.random.choice
        spec |= pick([{}, {}, {"maxJobsPerUser": pick([1, 2])}])
        spec |= pick([{}, {"fairShare": {"halfLife": pick(["10m", "72h"])}}]) if self.fair else {}
        quotas = [each | pick([{}, {}, {"perUser": {"nodes": pick([1, 2, 3])}}]) for each in quotas]
        parent = self.parents.get(name)
        self.world.queue(name, quotas=quotas, **spec | ({"parent": parent} if parent else {}))

    def put_parent(self, name):
        """With room for all that its descendants are guaranteed."""
        quotas = []
        for pool in self.pools:
            below = [queue for queue in QUEUES if name in self.ancestors(queue)]
            nodes = sum(self.guarantees[queue].get(pool, 0) for queue in below)
            guaranteed = self.random.choice([{}, {"guaranteed": {"nodes": nodes}}])
            limit = self.random.choice([{}, {"limit": {"nodes": nodes}}, {"limit": {"nodes": nodes + 1}}])
            quotas.append({"pool": pool} | guaranteed | limit)
        self.put_policy(name, quotas, weight=self.random.choice([1, 2]))

    def ancestors(self, queue):
        found = []
        while (queue := self.parents.get(queue)) and queue not in found:
            found.append(queue)
        return found

    def mend_the_trees(self):
        pick = self.random.choice
        self.parents = {"a": "ab", "b": pick(["ab", "bc"]), "c": pick(["bc", "top", None])}
        self.parents |= {"ab": pick(["top", "bc", None]), "bc": pick(["top", None])}
        for name in self.PARENTS:
            self.put_parent(name)
        for name in QUEUES:
            self.put_queue(name)

    def disturb(self):
        pick = self.random.choice
        match self.random.randrange(40):
            case 0:
                self.parents[name := pick(QUEUES)] = pick([*self.PARENTS, *QUEUES, None, "missing"])
                self.put_queue(name)
            case 1:
                self.parents[name := pick(self.PARENTS)] = pick([*self.PARENTS, None])
                self.put_parent(name)
            case 2 if (name := pick(self.PARENTS)) in self.world.queues:
                self.world.delete_queue(name)
            case 3 | 4:
                self.mend_the_trees()
            case _:
                super().disturb()

    def heal(self):
        super().heal()
        self.mend_the_trees()


class CloudStorm(Storm):
    """With an autoscaled pool that runs out of stock, and a spot pool whose nodes get notices."""

    def __init__(self, seed):
        super().__init__(seed)
        pick = self.random.choice
        spare = [{}, {"keepNodesFor": "1m"}, {"keepNodesFor": "Forever"}, {"addNodes": True}]
        self.groups = [
            self.world.cloud(name, pick([2, 5]), timeout="5m", spareWorkers=pick(spare))
            for name in ("cloud", "spot")
        ]

    def put_policy(self, name, quotas, **spec):
        limit = self.random.choice([{}, {"limit": {"nodes": 2}}])
        rented = [{"pool": "cloud"} | limit, {"pool": "spot", "spareOnly": True} | limit]
        self.world.queue(name, quotas=self.random.sample(quotas + rented, len(quotas) + 2), **spec)

    def disturb(self):
        group, world = self.random.choice(self.groups), self.world
        node = self.random.choice([None, *group.ordered_at])
        match self.random.randrange(30):
            case 0 | 1:
                group.stock = self.random.choice([0, 1, 100])
            case 2 if node:
                world.put_node(replace(world.nodes[node], notice="spot-itn"))
            case 3 if node:
                del group.ordered_at[node]
                world.lose_node(node)
            case 4 | 5:
                world.now += 100
            case _:
                super().disturb()

    def step(self):
        super().step()
        check_requests(self.world)
        self.world.autoscale()

    def rage(self, steps=120):
        world = super().rage(steps)
        for group in self.groups:
            group.stock = 100
            for node in [each for each in group.ordered_at if world.nodes[each].notice]:
                del group.ordered_at[node]
                world.lose_node(node)
        return world
