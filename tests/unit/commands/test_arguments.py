"""kubectl's habits, and what the commands say when there is no cluster to ask."""

import socket

import pytest
import tenacity
import yaml
from click.testing import CliRunner

from tidegate.cli import COMMANDS, main
from tidegate.naming import JOB
from tidegate.terminal import safe

LINES = ("queues", "jobs", "explain a", "pause a", "resume a", "doctor", "release --all")


@pytest.fixture
def run(tmp_path):
    def invoke(line):
        env = {"KUBECONFIG": str(tmp_path / "absent"), "KUBERNETES_SERVICE_HOST": None}
        return CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)

    return invoke


@pytest.fixture
def deaf_cluster(tmp_path, monkeypatch):
    """A kubeconfig for a port that this test holds, and on which nothing listens."""
    monkeypatch.setattr("admission.cluster.api._GIVE_UP", tenacity.stop_after_attempt(1))
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{held.getsockname()[1]}"
        config = {
            "clusters": [{"name": "deaf", "cluster": {"server": server}}],
            "contexts": [{"name": "deaf", "context": {"cluster": "deaf"}}],
            "current-context": "deaf",
            "users": [],
        }
        (path := tmp_path / "config").write_text(yaml.safe_dump(config))
        yield path, server


@pytest.mark.parametrize("line", LINES)
def test_no_kubeconfig_or_no_answer_is_one_line(run, deaf_cluster, line):
    path, server = deaf_cluster
    for result, cause in ((run(line), "no kubeconfig at"), (run(f"{line} --kubeconfig {path}"), server)):
        [message] = result.stderr.splitlines()
        assert (result.exit_code, result.stdout) == (1, "") and cause in message


def test_flags_may_come_before_the_command(run, deaf_cluster):
    path, server = deaf_cluster
    assert server in run(f"--kubeconfig {path} -n queues -A --context=deaf jobs -o wide").stderr
    assert "List jobs" in run("--help jobs").stdout
    assert "version" in run("--version jobs").stdout


def test_help_lists_every_command(run):
    listed = run("--help").stdout.partition("Commands:\n")[2]
    assert tuple(line.split()[0] for line in listed.splitlines()) == COMMANDS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("queue", "Did you mean 'queues'?"),
        ("explain team/train", "give a namespace with -n"),
        ("explain Train", "is not a name"),
        ("jobs -n ../nodes", "is not a name"),
        ("jobs -o yaml", "'json', 'wide'"),
        ("jobs --kubeconfig nothing", "does not exist"),
        ("pause", "give either JOB"),
        ("release", "exactly one of"),
        ("release train --all", "exactly one of"),
        ("release train -A", "-A does not go with"),
        ("release --all -A -n team", "-A does not go with"),
    ],
)
def test_a_bad_command_line_is_refused(run, line, message):
    result = run(line)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("kind", ["", "mpijob/", "MPIJobs/", "mpijob.kubeflow.org/"])
def test_a_job_is_named_as_kubectl_names_it(kind):
    assert JOB.convert(f"{kind}train", None, None).name == "train"


def test_text_cannot_steer_the_terminal():
    assert safe("é 训\x1b[2J\n\u202e") == "é 训\\x1b[2J\\n\\u202e"
