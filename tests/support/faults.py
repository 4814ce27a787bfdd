"""What goes wrong. Each fault is a generator that yields while it lasts, so that jobs go on meanwhile."""

import itertools
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from admission.model import keys
from admission.model.times import parse_time
from sandbox.client import ApiError
from sandbox.standin_autoscaler import ATOMIC
from sandbox.standin_kubelet import is_ready

RECONNECTING = 10  # seconds in which all watches are back after the API server is


def leader_among(controllers):
    return next((each for each in controllers if each.leads()), None)


def usage_written_until(box):
    """The moment of each record's last write."""
    return [parse_time(each["spec"]["until"]) for each in box.api.list("usagerecords")]


class Faults:
    def __init__(self, box, controllers, workload, rng, autoscaler):
        self.box, self.controllers, self.workload, self.rng = box, controllers, workload, rng
        self.autoscaler = autoscaler
        self.done = Counter()
        self.back_at = []  # when controllers that had crashed were watching again
        self.outages = []  # of the API server, each from and until all watch it again
        self.broken_nodes = []  # for good, though their objects stay
        self._names = (f"spare-{serial}" for serial in itertools.count())

    def of_control(self):
        return [self.kill_the_leader, self.freeze_the_leader, self.kill_both, self.restart_the_api_server]

    def of_nodes(self):
        return [
            self.lose_a_node,
            self.drain_a_node,
            self.stall_a_node,
            self.kill_a_node,
            self.make_a_node_reject_pods,
            self.reboot_a_node,
            self.reclaim_a_node,
        ]

    def of_the_cloud(self):
        return [self.deliver_slowly, self.deliver_partly, self.run_out_of_stock, self.ask_the_other_way]

    def in_turn(self, faults, rounds, jobs):
        """Each fault, once a round and in a seeded order, spread over the time that this many jobs take."""
        schedule = [fault for _ in range(rounds) for fault in self.rng.sample(faults, len(faults))]

        def run():
            for position, fault in enumerate(schedule):
                while self.workload.finished < 1 + position * jobs // (len(schedule) + 2):
                    yield
                yield from fault()
                self.done[fault.__name__] += 1

        return run()

    def kill_the_leader(self):
        leader = yield from self._leader(self.controllers)
        yield from self._crash([leader])

    def kill_both(self):
        yield from self._leader(self.controllers)
        yield from self._crash(self.controllers)

    def _crash(self, controllers):
        for controller in controllers:
            controller.kill()
            controller.start()
        while not all(controller.probe() for controller in controllers):
            yield
        self.back_at.append(time.time())

    def freeze_the_leader(self):
        """It thaws only when the other has taken over and moved on."""
        leader = yield from self._leader(self.controllers)
        leader.freeze()
        yield from self._leader([each for each in self.controllers if each is not leader])
        yield from self._until_a_job_ends()
        leader.thaw()

    def restart_the_api_server(self):
        """Between two writes of usage with no crash, so that what is not compared for it hides none."""
        yield from self._until_usage_is_written(time.time())
        while not all(controller.probe() for controller in self.controllers):
            yield  # One that is still starting would exit, as it should.
        down_at = time.time()
        self.box.restart_api_server()
        self.outages.append((down_at, watched_at := time.time() + RECONNECTING))
        yield from self._until_usage_is_written(watched_at)

    def lose_a_node(self):
        node = yield from self._busy_node()
        self.box.kubelet.lose_node(node)
        yield from self._replace(node)

    def drain_a_node(self):
        node = yield from self._busy_node()
        self.box.cordon(node)
        for pod in self._pods_on(node):
            with suppress(ApiError):
                self.box.api.evict(pod["metadata"]["name"])
        yield from self._until_a_job_ends()
        self.box.api.delete("nodes", node)
        yield from self._replace(node)

    def stall_a_node(self):
        node = yield from self._busy_node()
        self.box.kubelet.set_node_ready(node, False)
        yield from self._until_a_job_ends()
        self.box.kubelet.set_node_ready(node, True)

    def kill_a_node(self):
        """It falls silent for good, and nobody clears up after it."""
        node = yield from self._busy_node(rigid=not self.done["kill_a_node"])
        self.box.kubelet.set_node_ready(node, False)
        yield from self._until_a_job_ends()
        self._give_up_on(node)

    def make_a_node_reject_pods(self):
        """It stays ready, and so looks idle. As the first by name, it wins every tie in placement."""
        names = {each["metadata"]["name"] for each in self.box.api.list("nodes")}
        node = min(names - {"head", *self._spared()})
        self.box.kubelet.reject(node)
        while not any(pod["spec"]["nodeName"] == node for pod in self.box.kubelet.rejected):
            yield
        self._give_up_on(node)

    def reboot_a_node(self):
        node = yield from self._busy_node(rigid=not self.done["reboot_a_node"])
        self.box.kubelet.shut_down(node)
        yield from self._until_a_job_ends()
        self.box.kubelet.set_node_ready(node, True)

    def reclaim_a_node(self):
        node = yield from self._busy_node()
        notice = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}
        self.box.api.patch("nodes", node, {"spec": {"taints": [notice]}})
        yield from self._until_a_job_ends()
        self.box.kubelet.lose_node(node)
        yield from self._replace(node)

    def deliver_slowly(self):
        yield from self._with_the_cloud(boot_seconds=6)

    def deliver_partly(self):
        yield from self._with_the_cloud(stock=1, takes_orders_beyond_stock=True)

    def run_out_of_stock(self):
        yield from self._with_the_cloud(stock=0)

    def ask_the_other_way(self):
        now = self.box.api.get("capacitypools", "default")["spec"]["autoscaling"].get("provisioningClass")
        other = {"autoscaling": {"provisioningClass": None if now else ATOMIC}}
        self.box.api.patch("capacitypools", "default", {"spec": other})
        yield from self._until_a_job_ends()

    def _with_the_cloud(self, **changes):
        usual = self.autoscaler.cloud
        self.autoscaler.cloud = replace(usual, **changes)
        for _ in range(4):
            yield from self._until_a_job_ends()
        self.autoscaler.cloud = usual

    def _give_up_on(self, node):
        self.broken_nodes.append(node)
        self.box.add_node(next(self._names))

    def _replace(self, node):
        """The real pod garbage collector would take 40 s to remove what was left on the node."""
        yield from self._until_a_job_ends()
        for pod in self._pods_on(node):
            self.box.kubelet.remove(pod)
        self.box.add_node(next(self._names))

    def _busy_node(self, rigid=False):
        """One with a worker on it, since the loss of an idle node would test little.

        With `rigid`, the worker is of a running rigid job, which cannot get away by shrinking.
        """
        while True:
            workers = filter(is_ready, self.box.api.list("pods", labels=f"{keys.JOB_ROLE}=worker"))
            if rigid:
                jobs = self.workload.running_rigid_jobs()
                workers = (pod for pod in workers if pod["metadata"]["labels"][keys.JOB_NAME] in jobs)
            if nodes := sorted({pod["spec"]["nodeName"] for pod in workers} - self._spared()):
                return nodes[int(self.rng.random() * len(nodes))]
            yield

    def _spared(self):
        """The autoscaler may remove its own nodes at any moment."""
        return {*self.broken_nodes, *self.autoscaler.ordered}

    def _pods_on(self, node):
        return self.box.api.list("pods", fields=f"spec.nodeName={node}")

    def _leader(self, candidates):
        while not (leader := leader_among(candidates)):
            yield
        return leader

    def _until_a_job_ends(self):
        before = self.workload.finished
        while self.workload.finished == before:
            yield

    def _until_usage_is_written(self, moment):
        while all(each < moment for each in usage_written_until(self.box)):
            yield
