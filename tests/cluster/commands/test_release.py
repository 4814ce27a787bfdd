"""`release` hands jobs back in every state, with Tidegate up or down, and uninstalling strands nothing."""

import pytest

from admission.cluster.api import Api
from admission.cluster.errors import Unreachable
from admission.model import keys
from sandbox import Sandbox
from sandbox.builders import horovodrun, mpijob, queue_policy
from sandbox.client import ApiError
from sandbox.install import Tidegate
from sandbox.waiting import wait_for


def traces(job):
    """Tidegate's labels and gates on a job, its templates and its pods."""
    stored = job.get()
    templates = [role["template"] for role in stored["spec"]["mpiReplicaSpecs"].values()]
    pods = job.pods()
    labels = [
        name for each in (stored, *templates, *pods) for name in each.get("metadata", {}).get("labels", ())
    ]
    gates = [gate["name"] for pod in pods for gate in pod["spec"].get("schedulingGates", ())]
    return [name for name in labels + gates if name.startswith("tidegate.io/")]


def hosts(job):
    return job.launcher["metadata"]["annotations"][keys.HOSTS].splitlines()


def could_replace_launcher(box, job):
    """Asks by a dry run, since the Job controller waits 10 s before it replaces a lost pod."""
    template = box.api.get("jobs", f"{job.name}-launcher")["spec"]["template"]
    metadata = {"name": "next", "labels": template["metadata"]["labels"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    try:
        return "schedulingGates" not in box.api.create(pod, dryRun="All")["spec"]
    except ApiError as error:
        assert "failed calling webhook" in str(error)
        return False


@pytest.fixture
def cut_short(monkeypatch):
    """Runs a command again and again, losing the connection after each run's first write."""

    def run(cli, line):
        budget = 0

        def limited(write):
            async def call(*args, **kwargs):
                nonlocal budget
                if (budget := budget - 1) < 0:
                    raise Unreachable("the connection was lost")
                return await write(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(Api, "patch", limited(Api.patch))
            patch.setattr(Api, "delete", limited(Api.delete))
            for runs in range(1, 50):
                budget = 1
                result = cli(line, None)
                if result.exit_code == 0:
                    return runs
                assert "run this command again" in result.stderr
        pytest.fail(result.output)

    return run


def test_one_job_or_one_queue_with_tidegate_up(box, tidegate, cli, cli_as):
    box.add_nodes(3)
    for name in ("research", "other"):
        box.api.create(queue_policy(name, guaranteed=1, limit=1))
    running = box.submit(mpijob("running", 1)).wait_running()
    waiting, bystander = box.submit(mpijob("waiting", 1)), box.submit(mpijob("bystander", 2, queue="other"))
    waiting.wait_reason("InsufficientQuota")
    uids = running.uids

    editor = cli_as("editor", "edit")
    wait_for(lambda: "you may not release mpijobs" in editor.error("release waiting"))
    plan = cli("release --queue research --dry-run").stdout
    assert "default/waiting would be released: it starts now" in plan and "lift suspend" in plan
    assert (running.state, waiting.state) == ("Admitted", "Queued")

    releaser = cli_as("releaser", everywhere="tidegate-release")
    wait_for(lambda: releaser("release waiting --dry-run", None).exit_code == 0)
    assert cli("release --queue typo").stderr == "No managed jobs of queue typo to release.\n"
    assert releaser("release mpijob/waiting").stdout == "default/waiting released: it starts now\n"
    waiting.wait_running()
    assert releaser("release --queue research").stdout == "default/running released: it runs on\n"
    assert not traces(running) and not traces(waiting)
    assert running.uids == uids
    assert bystander.state == "Queued"
    assert "released already" in cli("release waiting").stderr
    assert "it was released" in cli.error("explain waiting")


@pytest.mark.slow
def test_jobs_in_every_state_with_tidegate_down_and_then_uninstalled(cli_on, cut_short):
    with Sandbox() as box:
        tidegate, cli = Tidegate(box).start(), cli_on(box.kubeconfig)
        box.add_nodes(7)
        box.api.create(queue_policy(guaranteed=7, growDelay="0s"))
        pull = box.kubelet.slow_pull("starting-worker-*")
        finished, paused = (box.submit(mpijob(name, 1)) for name in ("finished", "paused"))
        rigid, starting = (box.submit(mpijob(name, 1)) for name in ("rigid", "starting"))
        elastic = box.submit(mpijob("elastic", 1, command=horovodrun(1, 3)))
        box.finish(finished.wait_running())
        finished.wait_state("Finished")
        paused.wait_running()
        cli("pause paused")
        wait_for(lambda: not paused.pods() and not finished.workers)
        rigid.wait_running()
        elastic.wait_running(3)
        wait_for(lambda: len(hosts(elastic)) == 1 + 3 and starting.nodes)
        queued = box.submit(mpijob("queued", 2, queue="missing"))
        queued.wait_reason("QueueNotFound")

        # A hole: worker 1 comes back gated, and no controller is there to place it.
        tidegate.stop_controllers()
        before, lost = hosts(elastic), box.api.get("pods", "elastic-worker-1")["metadata"]["uid"]
        box.api.delete("pods", "elastic-worker-1", grace=0)
        hole = wait_for(lambda: box.api.find("pods", "elastic-worker-1"))
        assert hole["metadata"]["uid"] != lost and hole["spec"]["schedulingGates"]
        tidegate.stop_webhooks()
        uids = {job: job.uids for job in (rigid, elastic, finished)}

        assert "tidegate doctor" in cli.error("pause rigid")
        assert cut_short(cli, "release --queue research") > 15
        assert "default/queued released" in cli("release --all").stdout
        assert cli("release --all").stderr == "No managed jobs to release.\n"

        # The webhook configuration is still in force, and nothing answers it.
        pull.release()
        for job in (starting, queued, elastic, rigid):
            job.wait_running()
        assert {job: job.uids for job in uids} == uids
        by_name = f"elastic-worker-1.elastic.default.svc {hole['metadata']['uid']} -"
        assert hosts(elastic) == [*before[:2], by_name, before[3]]
        assert paused.suspended and not paused.workers
        assert not [trace for job in (*uids, starting, queued, paused) for trace in traces(job)]
        assert not could_replace_launcher(box, rigid)  # A started Job's template keeps its label.

        manifests = cli("manifests").stdout
        box.kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", stdin=manifests)
        wait_for(lambda: "has no QueuePolicy CRD" in cli("doctor", None).stdout)
        assert cli("release --all").stderr == "No managed jobs to release.\n"
        assert {job: job.uids for job in uids} == uids

        # Lost pods come back, a paused job can be started, and every job can end and be deleted.
        paused.patch({"spec": {"runPolicy": {"suspend": False}}})
        box.finish(queued)
        box.api.delete("pods", "rigid-worker-0", grace=0)
        rigid.wait(lambda: rigid.uids - uids[rigid], "given a new worker")
        rigid.wait_running()
        wait_for(lambda: could_replace_launcher(box, rigid))
        paused.wait_running()
        wait_for(lambda: "Succeeded" in queued.conditions)
        assert finished.uids == uids[finished]
        box.kubectl("delete", "mpijobs", "--all")
        wait_for(lambda: not box.api.list("pods"))
