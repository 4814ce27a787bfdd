"""An upgrade as the Deployments carry it out: the manifests again, and then one replica at a time."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob
from tests.support.steps import add_nodes, add_queue, catch_up, elastic, uid, wait_training


def versions(job):
    """These change with any write to the job's spec, to Tidegate's record of it, or to one of its pods."""
    pods = {uid(pod): pod["metadata"]["resourceVersion"] for pod in job.pods()}
    return job.get()["metadata"]["generation"], job.state, job.status, pods


@pytest.mark.slow
def test_a_rolling_restart_writes_nothing_to_any_job_or_pod(box, install):
    install.stop_controllers()
    first, second = (install.start_controller(wait=False) for _ in range(2))
    webhooks = install.start_webhooks(replicas=2)
    add_nodes(box, 6)
    add_queue(box, guaranteed=6)
    rigid = box.submit(mpijob("rigid")).wait_running()
    stretchy = wait_training(box.submit(elastic("stretchy", 2, 4)), 4)
    drained = stretchy.workers[1]  # It leaves a hole, which is the least obvious state to rebuild.
    box.cordon(drained["spec"]["nodeName"])
    box.api.evict(drained["metadata"]["name"])
    wait_for(lambda: len(now := stretchy.workers) == 4 and uid(drained) not in map(uid, now))
    wait_training(stretchy, 3)
    waiting = box.submit(mpijob("waiting", 3))
    paused = box.submit(mpijob("paused", annotations={keys.PAUSED: "true"}))
    waiting.wait_reason("InsufficientNodes")
    for job in (rigid, stretchy):
        job.wait_reason("Running")
    catch_up(box)
    jobs = (rigid, stretchy, paused)
    before, place = list(map(versions, jobs)), waiting.status["submittedAt"]

    install.apply()
    for replica in webhooks:
        assert replica.stop() == 0
        rigid.annotate("note", replica.name)  # The other replica reviews this.
        replica.start()
        replica.wait_until(replica.probe)
    for old in sorted((first, second), key=lambda each: not each.leads()):
        install.start_controller()
        assert old.stop() == 0
        catch_up(box)

    assert list(map(versions, jobs)) == before
    assert (waiting.state, waiting.status["submittedAt"], waiting.pods()) == ("Queued", place, [])
    launcher = uid(stretchy.launcher)
    box.cordon(drained["spec"]["nodeName"], False)
    assert uid(wait_training(stretchy, 4).launcher) == launcher
