"""Jobs, JobSets and TrainJobs hold what they still need, and their own order of start-up is kept."""

import pytest

from admission.model import keys
from sandbox import operators, wait_for
from sandbox.kinds import batch_job, jobset, replicated_job, training_runtime, trainjob
from tests.support.steps import add_queue

pytestmark = [pytest.mark.usefixtures("tidegate"), pytest.mark.slow]
NO_ROOM = ("InsufficientQuota", "InsufficientNodes")


def ready(job, part=""):
    return [name for pod in job.ready_workers if part in (name := pod["metadata"]["name"])]


def finish(box, job, part, count):
    for name in job.wait(lambda: len(names := ready(job, part)) >= count and names, "running")[:count]:
        box.kubelet.finish(name)


@pytest.mark.parametrize("mode", ["Indexed", "NonIndexed"])
def test_a_sweep_holds_only_what_it_still_needs(box, mode):
    box.add_nodes(3)
    add_queue(box, guaranteed=3)
    sweep = box.submit(batch_job("sweep", 3, completions=5, completionMode=mode)).wait_running(3)
    waiting = box.submit(batch_job("waiting", 2))
    finish(box, sweep, "", 2)
    wait_for(lambda: sweep.get()["status"].get("succeeded") == 2)
    sweep.wait_running(3)
    assert waiting.wait_reason(*NO_ROOM) and not waiting.pods()

    finish(box, sweep, "", 2)
    waiting.wait_running(2)
    assert len(sweep.wait_running(1).nodes) == 1
    box.finish(sweep)
    assert {"outcome": "Succeeded", "starts": 1}.items() <= sweep.wait_state("Finished").status.items()


def test_a_sweep_that_is_stopped_comes_back_for_the_rest_only(box):
    box.add_nodes(3)
    add_queue(box, guaranteed=3)
    sweep = box.submit(batch_job("sweep", 3, completions=4)).wait_running(3)
    finish(box, sweep, "", 3)
    wait_for(lambda: sweep.get()["status"].get("succeeded") == 3)
    sweep.wait_running(1).annotate(keys.PAUSED, "true")
    box.submit(batch_job("other", 2)).wait_running(2)
    sweep.annotate(keys.PAUSED, None)
    sweep.wait(lambda: sweep.status["starts"] == 2, "started again")
    box.finish(sweep.wait_running(1))
    assert sweep.wait_state("Finished").status["outcome"] == "Succeeded"


@pytest.mark.parametrize("build", [batch_job, jobset])
def test_a_crash_fails_the_job_by_its_own_backoff_limit_and_says_how(box, build):
    box.add_nodes(2)
    add_queue(box)
    job = box.submit(build("train")).wait_running(2)
    box.kubelet.finish(crashed := ready(job)[1], exit_code=3)
    job.wait_state("Finished").wait(lambda: job.status.get("exitCode") == 3, "giving the exit code")
    assert job.status["outcome"] == "Failed" and crashed in job.status["message"]
    box.submit(batch_job("next")).wait_running(2)


def test_a_jobset_that_restarts_itself_runs_whole_again(box):
    box.add_nodes(2)
    add_queue(box)
    job = box.submit(jobset("train", failurePolicy={"maxRestarts": 1})).wait_running(2)
    before = job.uids
    box.kubelet.finish(ready(job)[0], exit_code=1)
    wait_for(lambda: not before & job.uids)
    box.finish(job.wait_running(2))
    assert job.wait_state("Finished").status["outcome"] == "Succeeded"


@pytest.mark.parametrize("order", ["InOrder", "dependsOn"])
def test_ordered_start_up_waits_for_the_whole_gangs_room_and_does_not_deadlock(box, order):
    after = {"dependsOn": [{"name": "leader", "status": "Ready"}]} if order == "dependsOn" else {}
    policy = {} if after else {"startupPolicy": {"startupPolicyOrder": order}}
    jobs = [replicated_job("leader", 1), replicated_job("follower", 2, **after)]
    box.add_nodes(2)
    add_queue(box)
    pull = box.kubelet.slow_pull("train-leader-*")
    job = box.submit(jobset("train", replicatedJobs=jobs, **policy))
    job.wait_reason("NeverFits", "InsufficientNodes")
    assert not job.pods()

    box.add_nodes(1)
    job.wait(lambda: job.nodes, "placed")
    box.submit(batch_job("other", 1)).wait_reason(*NO_ROOM)
    assert len(job.pods()) == 1
    pull.release()
    before = job.wait_running(3).uids

    job.annotate(keys.PAUSED, "true")
    wait_for(lambda: not before & job.uids)
    box.api.delete("jobs", "other")
    job.annotate(keys.PAUSED, None)
    job.wait_running(3)


def test_a_trainjobs_nodes_start_after_its_initializer_whose_room_is_then_given_back(box):
    box.add_nodes(3)
    add_queue(box)
    box.api.create(training_runtime("staged", replicated_job("dataset", 1)))
    job = box.submit(trainjob("train", runtime="staged")).wait_running(1)
    other = box.submit(batch_job("other", 1))
    other.wait_reason(*NO_ROOM)
    finish(box, job, "dataset", 1)
    other.wait_running(1)
    finish(box, job, "node", 2)
    assert {"outcome": "Succeeded", "starts": 1}.items() <= job.wait_state("Finished").status.items()


def test_the_label_on_every_level_admits_and_charges_only_the_top_owner(box, cli):
    box.add_nodes(2)
    add_queue(box, guaranteed=2, limit=2)
    manifest, label = jobset("train"), {"metadata": {"labels": {keys.QUEUE: "research"}}}
    child = manifest["spec"]["replicatedJobs"][0]["template"]
    child |= label
    child["spec"]["template"] |= label
    box.submit(manifest).wait_running(2)
    assert [(job["kind"], job["name"]) for job in cli.json("jobs")["items"]] == [("JobSet", "train")]
    assert "it is a part of jobset/train" in cli.error("pause job/train-node-0")


@pytest.mark.skipif(not operators.real_program("jobset"), reason="needs the real JobSet's pod webhooks")
def test_child_jobs_with_exclusive_topology_each_get_a_rack(box):
    for node in ("a-0", "b-0", "b-1", "c-0", "c-1"):
        box.add_node(node, labels={"rack": node[0]})
    add_queue(box, guaranteed=5)
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    job = box.submit(
        jobset("train", annotations=exclusive, replicatedJobs=[replicated_job("node", 2, replicas=2)])
    )
    racks = {
        (pod["metadata"]["name"][:12], pod["spec"]["nodeName"][0]) for pod in job.wait_running(4).workers
    }
    assert sorted(rack for _, rack in racks) == ["b", "c"]


def test_the_orphans_of_an_earlier_job_of_its_name_are_charged_and_hold_nothing_up(box):
    box.add_nodes(3)
    add_queue(box, guaranteed=3, limit=3)
    orphans = box.submit(batch_job("train")).wait_running(2).uids
    box.kubectl("delete", "job", "train", "--cascade=orphan")
    job = box.submit(batch_job("train", 1)).wait_running(3)
    box.add_nodes(1)
    box.submit(batch_job("later", 1)).wait_reason("InsufficientQuota")
    assert orphans < job.uids
