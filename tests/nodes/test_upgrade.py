"""Rolling upgrades, and where they leave the replicas."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob, queue_policy
from sandbox.install import reviews_jobs
from sandbox.real_nodes import releases
from sandbox.real_nodes.install import COMPONENTS, PATIENCE
from tests.support.workloads import node_of, starts


def roll(box, install):
    box.kubectl("--namespace", keys.NAMESPACE, "rollout", "restart", "deployment")
    install.wait_ready()


def test_an_upgrade_restarts_no_pod_and_refuses_no_submit(real_box, install, training, gangs):
    earlier, current = releases.earlier(), releases.Release()
    if not earlier:
        pytest.skip(f"this clone lacks commit {releases.UPGRADED_FROM}; run `git fetch --unshallow`")
    real_box.load(current.archive())
    install.apply(earlier)
    install.wait_ready()
    real_box.api.create(queue_policy(growDelay="0s"))
    rigid = gangs.submit("rigid", gpus=1)
    training.worker["resources"]["limits"][keys.GPU] = 1
    training.limit(1, 2)
    training.submit().wait_ranks(2)
    gangs.wait_met(rigid)
    before = starts(rigid), starts(training.job)

    submitted = []

    def submit_until_rolled_out():
        """A refusal raises. Real jobs go one at a time, with dry runs in between."""
        job = mpijob(f"short-{len(submitted)}", 1, gpus=1, command=["true"])
        if submitted and "Succeeded" not in submitted[-1].conditions:
            real_box.api.create(job, dryRun="All")
        else:
            submitted.append(real_box.submit(job))
        return install.rolled_out()

    install.apply(current)
    wait_for(submit_until_rolled_out, "the upgrade to roll out", PATIENCE)

    replicas = [pod for component in COMPONENTS for pod in install.pods(component)]
    assert {pod["spec"]["containers"][0]["image"] for pod in replicas} == {current.image}
    assert [len(install.nodes(component)) for component in COMPONENTS] == [2, 2]
    wait_for(lambda: "Succeeded" in submitted[-1].conditions)
    assert (starts(rigid), starts(training.job)) == before

    training.job.annotate(keys.MAX_NP, "1")
    training.wait_ranks(1)
    training.finish()
    gangs.finish(rigid)


def test_a_cluster_of_one_node_can_upgrade(real_box, tidegate):
    real_box.cordon("node-1")
    real_box.cordon("node-2")
    roll(real_box, tidegate)
    assert [tidegate.nodes(component) for component in COMPONENTS] == [{"node-0"}] * 2


def test_after_an_upgrade_losing_either_of_two_nodes_leaves_both_serving(real_box, tidegate):
    """Two nodes are the hard case: a new replica has no empty node to go to."""
    real_box.cordon("node-2")
    roll(real_box, tidegate)
    real_box.cordon("node-2", False)
    assert [tidegate.nodes(component) for component in COMPONENTS] == [{"node-0", "node-1"}] * 2

    leading = node_of(wait_for(tidegate.leader))
    for lost in (leading, *({"node-0", "node-1"} - {leading})):
        real_box.cut_off(lost)
        wait_for(lambda: reviews_jobs(real_box.api))
        job = real_box.submit(mpijob(f"without-{lost}", 1, command=["true"]))
        job.wait(lambda job=job: "Succeeded" in job.conditions, "a success")
        real_box.reconnect(lost)
        tidegate.wait_ready()
