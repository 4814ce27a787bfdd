"""Elastic workers that will not stop or cannot train. Each wait is shorter than the drain timeout."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.standin_kubelet import is_ready
from tests.support.training import KILL_RANKS
from tests.support.workloads import node_of

NO_SSH = "table ip broken { chain forward { type filter hook forward priority 0; tcp dport 22 reject; }; }"


@pytest.fixture
def node_without_ssh(real_box):
    node = real_box.nodes["node-1"]
    node.run("nft", NO_SSH)
    yield node.name
    node.run("nft", "delete table ip broken")


def test_a_worker_that_ignores_sigterm_ends_after_its_own_grace_period(tidegate, training):
    training.worker["command"] = ["sh", "-c", "trap '' TERM; /usr/sbin/sshd; sleep infinity"]
    training.worker_spec["terminationGracePeriodSeconds"] = 2
    training.limit(1, 2)
    training.submit().wait_ranks(2)

    training.job.annotate(keys.MAX_NP, "1")
    wait_for(lambda: len(training.job.workers) == 1)
    training.finish()
    assert training.sizes == [2, 1]


def test_an_evicted_jobs_workers_get_only_their_own_grace_period(real_box, tidegate, training):
    training.worker["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", "infinity"]}}}
    training.worker_spec["terminationGracePeriodSeconds"] = 2
    training.limit(2, 2)
    training.submit().wait_ranks(2)
    wait_for(lambda: is_ready(training.job.launcher))

    real_box.api.patch("queuepolicies", "research", {"spec": {"stopPolicy": "HoldAndDrain"}})
    wait_for(lambda: not training.job.pods())


def test_a_worker_that_ssh_cannot_reach_is_replaced_on_another_node(
    real_box, tidegate, training, node_without_ssh
):
    real_box.cordon(node_without_ssh)
    real_box.cordon("node-2")
    training.limit(1, 2)
    training.submit().wait_ranks(1)
    real_box.cordon(node_without_ssh, False)
    training.wait(lambda: node_without_ssh in training.job.nodes, "a second worker")
    real_box.cordon("node-2", False)

    training.wait_ranks(2)
    assert training.job.nodes == ["node-0", "node-2"]
    training.finish()


def test_a_worker_whose_ranks_keep_crashing_is_replaced_on_another_node(real_box, tidegate, training):
    training.limit(1, 2)
    training.submit().wait_ranks(2)
    bad = training.other_node
    (worker,) = (pod["metadata"]["name"] for pod in training.job.workers if node_of(pod) == bad)

    for _ in range(3):
        training.wait_ranks(2, steps=3)
        real_box.kubectl("exec", worker, "--", *KILL_RANKS)
        training.wait_ranks(1)

    training.wait(lambda: set(training.job.nodes) == real_box.nodes.keys() - {bad}, "a replacement")
    training.wait_ranks(2)
    training.finish(repeated=6)
