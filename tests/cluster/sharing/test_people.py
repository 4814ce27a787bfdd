"""Departments, users, holds and usage, on the real API server."""

import csv
import io
import time

import orjson
import pytest

from admission.controller.recorder import EVERY
from admission.model import keys
from admission.model.times import format_time
from sandbox import wait_for
from sandbox.builders import foreign_pod, manifest, mpijob, queue_policy
from sandbox.client import ApiError
from sandbox.kinds import pod_group
from tests.support.steps import add_nodes

RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture
def person(box, cli_as):
    """Makes a user who may edit jobs. Returns their kubectl and their tidegate."""
    rules = [{"apiGroups": ["kubeflow.org", ""], "resources": ["mpijobs", "pods"], "verbs": ["*"]}]
    box.api.apply(manifest(RBAC, "ClusterRole", "job-editor", rules=rules))

    def make(name, everywhere=None):
        cli = cli_as(name, "job-editor", everywhere=everywhere)

        def kubectl(line, obj=None):
            stdin = obj and orjson.dumps(obj).decode()
            return box.kubectl(*line.split(), stdin=stdin, kubeconfig=cli.kubeconfig, check=False)

        wait_for(lambda: not kubectl("auth can-i create mpijobs").returncode)
        return kubectl, cli

    return make


def user_of(box, name, resource="mpijobs"):
    return box.api.get(resource, name)["metadata"]["annotations"].get(keys.USER)


def test_no_user_can_forge_or_change_who_submitted_a_job(box, tidegate, person, cli):
    box.api.create(queue_policy("company", delegates=["argo"]))
    box.api.create(queue_policy(parent="company"))
    (ann, _), (argo, _) = person("ann"), person("argo")
    forged = mpijob("forged", annotations={keys.USER: "bo"})
    assert "only the queue's spec.delegates may name another user" in ann("create -f -", forged).stderr
    for line in (
        f"annotate --overwrite mpijob forged {keys.USER}=bo",
        f"annotate mpijob forged {keys.USER}-",
    ):
        assert not ann(line).returncode
    assert not ann("replace -f -", mpijob("forged")).returncode
    assert user_of(box, "forged") == "ann"

    argo("create -f -", mpijob("synced", annotations={keys.USER: "bo"})), argo("create -f -", mpijob("own"))
    assert "is no user's name" in argo("create -f -", mpijob("odd", annotations={keys.USER: "a\nb"})).stderr
    assert (user_of(box, "synced"), user_of(box, "own")) == ("bo", "argo")
    assert [job["name"] for job in cli.json("jobs --user bo")["items"]] == ["synced"]
    assert cli.json("explain forged")["user"] == "ann"

    box.api.create(queue_policy("team", parent="company")), box.api.create(queue_policy("stranger"))
    argo("annotate --overwrite mpijob synced tidegate.io/paused=true")
    argo(f"annotate mpijob synced {keys.DELEGATE}-")
    move = f"label --overwrite mpijob synced {keys.QUEUE}="
    wait_for(lambda: not argo(move + "team").returncode)
    assert "is not a delegate of that queue" in argo(move + "stranger").stderr

    # The webhooks do not see writes to a job that is being deleted.
    box.api.patch("mpijobs", "forged", {"metadata": {"finalizers": ["example.com/keep"]}})
    ann("delete --wait=false mpijob forged")
    assert "cannot change" in ann(f"annotate --overwrite mpijob forged {keys.USER}=bo").stderr


@pytest.mark.slow
def test_a_pod_group_stays_with_the_user_of_its_oldest_pod(box, tidegate, person, cli):
    add_nodes(box, 2)
    box.api.create(queue_policy())
    first, second = pod_group("pair")
    person("ann")[0]("create -f -", first), box.api.create(second)
    wait_for(lambda: box.api.get("pods", "pair-0").get("status", {}).get("phase") == "Running")
    box.api.patch("pods", "pair-0", {"status": {"phase": "Succeeded"}}, subresource="status")
    assert cli.json("explain pair")["user"] == "ann"


def test_only_an_administrator_sets_or_lifts_a_hold(box, tidegate, person):
    add_nodes(box, 2)
    box.api.create(queue_policy())
    (ann, anns_cli), (_, admin) = person("ann"), person("chief", everywhere="tidegate-hold")
    job = box.submit(mpijob("train")).wait_running()
    assert "only an administrator" in anns_cli.error("pause train --hold")
    assert 'must be "true"' in ann(f"annotate mpijob train {keys.HOLD}=false").stderr
    assert admin("pause train --hold").stdout == "mpijob/train held; its pods are stopping\n"
    wait_for(lambda: not job.workers)

    assert "cannot resume train: only an administrator" in anns_cli.error("resume train")
    for change in (f"{keys.PAUSED}-", f"{keys.HOLD}-", f"{keys.PAUSED}=false"):
        assert "only an administrator" in ann(f"annotate --overwrite mpijob train {change}").stderr
    assert "only an administrator" in ann(f"label --overwrite mpijob train {keys.QUEUE}=other").stderr
    ann("replace -f -", mpijob("train"))
    shown = anns_cli.json("explain train")
    assert (shown["state"], shown["held"]) == ("Paused", True) and "held by an administrator" in shown[
        "message"
    ]

    admin("resume train")
    job.wait_running()
    anns_cli("pause train"), anns_cli("resume train")


def test_the_tree_is_drawn_its_faults_are_conditions_and_explain_has_the_figures(box, tidegate, person, cli):
    add_nodes(box, 1)
    box.api.create(queue_policy("research", 1, parent="nlp", fairShare={}))

    def condition(name):
        return box.api.get("queuepolicies", name).get("status", {}).get("conditions", [{}])[0]

    wait_for(lambda: condition("research").get("reason") == "ParentNotFound")
    box.api.create(queue_policy("nlp", 1, fairShare={"halfLife": "1h"}))
    box.api.create(queue_policy("speech", 0, parent="nlp", weight=2))
    (ann, _), (bo, _) = person("ann"), person("bo")
    for kubectl, name in ((ann, "first"), (ann, "second"), (bo, "new")):
        kubectl("create -f -", mpijob(name, 1))

    wait_for(
        lambda: (cli.json("queues")["queues"][0]["admitted"], cli.json("explain new")["position"]) == (1, 1)
    )
    assert [line.split("  ")[0] for line in cli("queues").stdout.splitlines()[1:4]] == [
        "nlp",
        "├─ research",
        "└─ speech",
    ]
    figures = "\n".join(cli.json("explain second")["explanation"]["fairShare"])
    assert "queue research is number 2 of 2" in figures and "user ann is number 2 of 2" in figures
    assert "- ann: recent mean 0.00, holds 8, load 8.0" in figures


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"parent": "Not A Name"}, "not a QueuePolicy's name"),
        ({"fairShare": {"halfLife": "0s"}}, "write at least 1s"),
        ({"fairShare": {"halfLife": "3d"}}, "a day is 24h"),
        ({"maxJobsPerUser": 0}, "greater than or equal to 1"),
        ({"quotas": [{"perUser": {"gpus": 1}}]}, "the unit is nodes"),
        ({"kueue": {"localQueue": "q"}, "parent": "nlp"}, "under Kueue, use its cohorts"),
    ],
)
def test_a_bad_policy_is_refused_with_the_fix(box, install, spec, said):
    with pytest.raises(ApiError, match=said):
        box.api.create(queue_policy(**spec))


@pytest.mark.slow
def test_usage_outlives_the_job_and_the_controller_and_an_idle_cluster_writes_none(
    box, tidegate, cli, cli_as
):
    add_nodes(box, 3)
    box.api.create(queue_policy(guaranteed=1))
    expired = manifest(
        "tidegate.io/v1alpha1",
        "UsageRecord",
        "expired",
        spec=dict.fromkeys(("from", "until"), "2020-01-01T00:00:00Z") | {"version": 1, "page": 0, "data": ""},
    )
    expired["metadata"]["labels"] = {"tidegate.io/day": "20200101"}
    box.api.create(expired)
    since = f"--since {format_time(time.time(), 'milliseconds')}"
    box.api.create(foreign_pod("notebook", 1))
    job, began = box.submit(mpijob("train")).wait_running(), time.time()
    wait_for(
        lambda: tidegate.controller.metric("tidegate_gpu_seconds_total", quota="borrowed") > 40, timeout=60
    )
    tidegate.controller.kill(), tidegate.stop_controllers(), tidegate.start()
    box.finish(job)
    wait_for(lambda: not job.ready_workers)
    hours = 16 * (time.time() - began) / 3600
    box.api.delete("mpijobs", "train"), box.api.delete("pods", "notebook", grace=0)

    def complete():
        rows = cli.json(f"usage {since} --by job")
        return rows and rows[0]["hours"] == pytest.approx(hours, abs=16 * 1.5 / 3600) and rows

    train, notebook = wait_for(complete, timeout=60)
    assert train["guaranteedHours"] == pytest.approx(train["borrowedHours"], rel=0.1)
    assert (train["name"], train["pool"], notebook["name"]) == (
        "default/train",
        "default",
        "(unmanaged) default",
    )
    assert next(csv.DictReader(io.StringIO(cli(f"usage {since} -o csv").stdout)))["name"] == "research"
    assert cli(f"usage {since} --by user").stdout.split()[:3] == ["USER", "POOL", "HOURS"]
    (trace := box.dir / "trace.csv").write_text(cli(f"trace {since}").stdout)
    assert cli.json(f"simulate {trace} --nodes 2 --gpus-per-node 8")["finished_jobs"] == 1
    assert not box.api.find("usagerecords", "expired")

    assert "tidegate-usage-reader" in cli_as("ann", "edit").error("usage")
    assert cli_as("bo", everywhere="tidegate-usage-reader").json(f"usage {since}")
    time.sleep(EVERY + 1)  # for the last of the endings
    versions = [each["metadata"]["resourceVersion"] for each in box.api.list("usagerecords")]
    time.sleep(EVERY + 1)
    assert [each["metadata"]["resourceVersion"] for each in box.api.list("usagerecords")] == versions
