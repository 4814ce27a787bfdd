"""Tidegate takes what asks for it and nothing else, and says so where the label does nothing."""

import pytest

from admission.model import keys
from sandbox import Sandbox, wait_for
from sandbox.builders import manifest, mpijob
from sandbox.install import Tidegate
from sandbox.kinds import batch_job, jobset, plain_pod, pytorchjob, replicas_of
from tests.support.steps import add_queue

LABEL = {keys.QUEUE: "research"}


def is_managed(box, obj):
    return keys.STATE in box.api.create(obj, dryRun="All")["metadata"].get("labels", {})


def test_a_default_queue_takes_other_kinds_only_when_asked_and_only_pods_with_accelerators(box, tidegate):
    def taken():
        unlabelled = {"queue": None, "namespace": "team"}
        jobs = [build("a", **unlabelled) for build in (mpijob, batch_job, jobset, pytorchjob, plain_pod)]
        return [is_managed(box, each) for each in (*jobs, plain_pod("web", gpus=0, **unlabelled))]

    box.add_namespace("team", {keys.DEFAULT_QUEUE: "research"})
    wait_for(lambda: taken() == [True, False, False, False, False, False])
    box.add_namespace("team", {keys.DEFAULT_QUEUE: "research", keys.ALL_KINDS: "true"})
    wait_for(lambda: taken() == [True, True, True, True, True, False])

    box.add_nodes(2)
    add_queue(box)
    box.submit(jobset("train", queue=None, namespace="team")).wait_running(2)
    assert not box.api.list("pods", "team", keys.STATE) and not box.api.list("jobs", "team", keys.STATE)


def test_the_webhooks_are_not_called_for_what_did_not_opt_in_or_for_system_namespaces(box, install):
    box.add_namespace("team", {keys.DEFAULT_QUEUE: "research"})
    box.add_namespace("kube-public", {keys.DEFAULT_QUEUE: "research", keys.ALL_KINDS: "true"})
    install.stop_webhooks()
    for namespace, queue in (("default", None), ("team", None), ("kube-public", "research")):
        for build in (batch_job, jobset, pytorchjob, plain_pod):
            assert not is_managed(box, build("a", queue=queue, namespace=namespace))
            assert any("system namespace" in each for each in box.api.warnings) == bool(queue)
    box.add_namespace("kube-public")


def test_the_label_where_it_does_nothing_gets_a_warning_and_a_finding(box, tidegate, cli):
    def warned(obj):
        box.api.create(obj)
        return " ".join(each for each in box.api.warnings if keys.QUEUE in each)

    def labelled(obj):
        return obj | {"metadata": obj["metadata"] | {"labels": LABEL}}

    unqueued, queued = plain_pod("", queue=None), plain_pod("")
    assert "its pod templates" in warned(labelled(replicas_of("StatefulSet", "misplaced", 0, unqueued)))
    assert not warned(labelled(replicas_of("StatefulSet", "right", 0, queued)))
    assert not warned(labelled(manifest("v1", "ConfigMap", "settings")))
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": batch_job("")["spec"]}}
    assert "spec.jobTemplate.metadata" in warned(labelled(manifest("batch/v1", "CronJob", "cron", spec=spec)))
    hidden = {"metadata": {"labels": {"app": "cron"}}, "spec": batch_job("")["spec"]}
    hidden["spec"]["template"]["metadata"] = {"labels": LABEL}
    cron = manifest("batch/v1", "CronJob", "hidden", spec=spec | {"jobTemplate": hidden})
    assert "in a CronJob's pod template" in warned(cron)
    box.kubectl("create", "job", "tonight", "--from=cronjob/hidden")
    wait_for(lambda: box.api.list("pods"))
    inner = batch_job("inner", queue=None, labels={"app": "inner"}, suspend=True)
    inner["spec"]["template"]["metadata"] = {"labels": LABEL}
    assert "the job's own metadata.labels" in warned(inner)

    said = " ".join(cli("doctor", None).stdout.split())
    assert "nothing on StatefulSet default/misplaced" in said and "nothing on CronJob default/cron" in said
    assert "the job that owns it is not managed" in said and "default/right" not in said


@pytest.mark.slow
def test_an_install_captures_nothing_and_operators_may_come_later(cli_on):
    with Sandbox(mpijob_crd=False) as box:
        box.add_nodes(6)
        earlier = [box.submit(each) for each in (batch_job("old", 1, backoffLimit=9), plain_pod("lone"))]
        wait_for(lambda: all(job.ready_workers for job in earlier))
        tidegate, cli = Tidegate(box).start(), cli_on(box.kubeconfig)
        add_queue(box, guaranteed=4, limit=4)
        box.submit(batch_job("new", 1)).wait_running(1)
        for job in earlier:
            job.annotate("note", "edited")
        assert [job["name"] for job in cli.json("jobs")["items"]] == ["new"]
        assert "Job default/old has tidegate.io/queue, but is in no queue" in " ".join(
            cli("doctor", None).stdout.split()
        )
        assert "submit it again" in cli.error("pause old")

        box.add_operator("jobset")
        box.add_mpi_operator()
        later = [box.submit(each) for each in (jobset("set", 1), mpijob("mpi", 2))]
        for job in later:
            job.wait_running()
        assert len(tidegate.controllers) == 1 and all(job.ready_workers and not job.state for job in earlier)
