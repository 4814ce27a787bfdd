"""`nodes`, `explain -f`, the options of `jobs` and `pause`, positions, and completion."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import foreign_pod, mpijob
from sandbox.kinds import batch_job, plain_pod, pod_group, replicas_of
from sandbox.processes import Process
from tests.support.steps import add_queue, elastic, wait_training


def names(cli, line):
    return [job["name"] for job in cli.json(f"jobs {line}")["items"]]


def test_nodes_accounts_for_every_gpu(box, tidegate, cli, cli_as):
    box.add_nodes(5)
    box.api.create(foreign_pod("notebook", 3, "node-2"))
    box.cordon("node-3")
    box.kubelet.set_node_ready("node-4", False)
    add_queue(box, guaranteed=3)
    box.submit(mpijob("runs", 1)).wait_running()
    box.submit(mpijob("waits", 2)).wait_reason("InsufficientNodes", "Fragmented")

    [pool] = cli.json("nodes")["pools"]
    assert [(each["use"], each["name"], each["amount"]) for each in pool["parts"]] == [
        ("queue", "research", 8),
        ("unmanaged", "default/pod/notebook", 3),
        ("held", "default/waits", 8),
        ("fragmented", None, 5),
        ("cordoned", None, 8),
        ("notReady", None, 8),
    ]
    reader = cli_as("operator", everywhere="tidegate-cluster-reader")
    printed = wait_for(lambda: reader("nodes -o wide", None).stdout)
    assert (
        "40 nvidia.com/gpu on 5 nodes, 28% in use, 1 job waiting" in printed and "8 default/runs" in printed
    )
    assert "tidegate-cluster-reader" in cli_as("ada", "view").error("nodes")
    assert "name one of default" in cli.error("nodes --pool h100")


def test_explain_says_what_would_happen_to_a_file_and_creates_nothing(box, tidegate, cli, tmp_path):
    def ask(*objects, code=0):
        (path := tmp_path / "job.yaml").write_text(yaml.safe_dump_all(objects))
        return cli.error(f"explain -f {path}") if code else cli.json(f"explain -f {path}")

    for number in range(3):
        box.add_node(f"node-{number}", taints=[{"key": keys.GPU, "effect": "NoSchedule"}])
    box.add_node("head", gpus=0)
    add_queue(box)
    assert ask({"apiVersion": "v1", "kind": "ConfigMap"}, mpijob("new", 3))["verdict"] == "Starts"
    assert ask(*pod_group("pair"))["verdict"] == "Starts"
    assert ask(mpijob("new", 4))["verdict"] == "NeverFits"
    assert ask(mpijob("new", queue=None))["verdict"] == "Unmanaged"
    lost = ask(batch_job("new", queue="reserch"))
    assert (lost["verdict"], lost["position"]) == ("Blocked", None) and "reserch" in lost["explanation"][
        "warnings"
    ][0]
    assert "would be refused" in ask(mpijob("new", annotations={keys.TIME_LIMIT: "soon"}), code=1)
    assert "has no job" in ask({"apiVersion": "v1", "kind": "ConfigMap"}, code=1)
    assert ask(replicas_of("Deployment", "serve", 2, plain_pod("any")))["verdict"] == "Starts"
    assert "used twice" in ask(mpijob("new"), mpijob("new"), code=1)
    assert "correct it" in ask(batch_job("new", 10**30), code=1)
    assert "unknown field" in ask(batch_job("new") | {"sepc": {}}, code=1)
    assert not box.api.list("mpijobs") and not box.api.list("pods")

    wait_training(box.submit(elastic("grows", 1, 3)), 3)
    shrinks = ask(mpijob("grows", 2))
    assert shrinks["verdict"] == "MakesRoom" and "exists already" in shrinks["explanation"]["warnings"][0]
    assert "default/grows would be shrunk for it" in shrinks["explanation"]["outcome"]
    waits = ask(mpijob("new", 3))
    assert (waits["verdict"], waits["reason"], waits["position"]) == ("Waits", "InsufficientNodes", 1)
    box.submit(pod_group("pair")).wait_running(2)
    assert ask(*pod_group("pair"))["verdict"] == "Waits"


def test_a_user_sees_their_position_behind_jobs_that_they_may_not_see(box, tidegate, cli_as):
    box.add_nodes(1)
    box.add_namespace("secret")
    add_queue(box)
    jobs = [box.submit(mpijob(name, 1, namespace="secret")) for name in ("runs", "first", "second")]
    box.submit(mpijob("mine", 1))
    ada = cli_as("ada", "view")

    def position():
        return (answer := ada("jobs -o json", None).stdout) and json.loads(answer)["items"][0]["position"]

    wait_for(lambda: position() == 3)
    assert "number 3 of 3" in ada("explain mine").stdout
    jobs[1].delete()
    wait_for(lambda: position() == 2)
    published = str(box.api.get("configmaps", "tidegate-positions", keys.NAMESPACE)["data"])
    assert not any(word in published for word in ("secret", "second", "research"))


def test_jobs_are_chosen_by_label_state_and_queue(box, tidegate, cli):
    box.add_nodes(1)
    add_queue(box)
    add_queue(box, "department")
    add_queue(box, "other", parent="department")
    sweep = {"labels": {"sweep": "lr"}}
    runs = box.submit(mpijob("runs", 1, **sweep)).wait_running()
    waits = box.submit(batch_job("waits", 1, **sweep))
    box.submit(mpijob("huge", 9, queue="other")).wait_reason("NeverFits")

    assert names(cli, "-l sweep=lr") == ["runs", "waits"] and names(cli, "-l !sweep") == ["huge"]
    assert names(cli, "--state queued -l sweep") == ["waits"]
    assert names(cli, "--state Running,neverfits") == ["huge", "runs"]
    assert "is no state" in cli("jobs --state sleeping", 2).stderr and cli.error("jobs -l a=b=c")
    assert "either JOB" in cli("pause", 2).stderr and "either JOB" in cli("pause runs -l a", 2).stderr

    assert cli("pause -l sweep").stdout.startswith("job/waits paused\nmpijob/runs paused")
    assert (runs.state, waits.state) == ("Paused", "Paused") and "starts" not in waits.status
    assert cli("pause -A --queue department --hold").stdout == "default/mpijob/huge held\n"
    cli("resume --queue research")
    assert names(cli, "--state paused") == names(cli, "--queue department") == ["huge"]
    assert "No paused job matches" in cli("resume --queue research").stderr


@pytest.mark.slow
def test_watching_prints_each_change_until_it_is_stopped(box, tidegate):
    box.add_nodes(1)
    add_queue(box)
    first = box.submit(mpijob("first", 1)).wait_running()
    box.submit(mpijob("second", 1)).wait_reason("InsufficientNodes")
    argv = [sys.executable, "-m", "tidegate", "jobs", "-w"]
    watch = box.workspace.spawn_as(Process, "tidegate-watch", argv, {"KUBECONFIG": str(box.kubeconfig)})

    def printed(name, reason):
        return any(line.startswith(name) and line.endswith(reason) for line in watch.logs().splitlines())

    watch.wait_until(lambda: printed("second", "InsufficientNodes"))
    first.delete()
    watch.wait_until(lambda: printed("first", "Deleted") and printed("second", "Running"))
    assert watch.stop() == 0 and watch.logs().count("NAME") == 1


@pytest.mark.slow
def test_bash_completes_commands_jobs_and_queues(box, tidegate):
    add_queue(box)
    box.submit(mpijob("train"))
    box.submit(batch_job("sweep"))
    script = """
    eval "$(tidegate completion bash)"
    try() { COMP_WORDS=(tidegate "$@"); COMP_CWORD=$#; COMPREPLY=()
            _tidegate_completion tidegate; echo "${COMPREPLY[*]}"; }
    try no; try logs ''; try jobs --queue r; try --context nowhere explain ''
    """
    env = os.environ | {"KUBECONFIG": str(box.kubeconfig)}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, timeout=60)
    assert (done.stdout.splitlines(), done.stderr) == (["nodes", "job/sweep train", "research", ""], "")
