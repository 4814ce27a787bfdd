"""Runs the commands inside the test's process, which saves each a second of imports."""

import json

import pytest
from click.testing import CliRunner

from tidegate.cli import main


class Cli:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def __call__(self, line, code=0):
        """With a `code` of None, any exit code will do."""
        env = {"KUBECONFIG": str(self.kubeconfig)}
        result = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
        assert code in (None, result.exit_code), result.output
        return result

    def json(self, line, code=0):
        return json.loads(self(f"{line} -o json", code).stdout)

    def error(self, line):
        [message] = self(line, 1).stderr.splitlines()
        return message


@pytest.fixture(autouse=True)
def brief_patience(monkeypatch):
    """A release looks again until nothing is left to do, so only the pace of its rounds changes."""
    monkeypatch.setattr("tidegate.operations.release.SETTLE_SECONDS", 0.2)


@pytest.fixture
def cli_on():
    return Cli


@pytest.fixture
def cli(box):
    return Cli(box.kubeconfig)


@pytest.fixture
def cli_as(box):
    """For a user who has one ClusterRole in a namespace, and another everywhere."""

    def bind(user, role=None, namespace="default", everywhere=None):
        subjects = {"subjects": [{"kind": "User", "name": user}]}
        for kind, name in (("RoleBinding", role), ("ClusterRoleBinding", everywhere)):
            if name:
                binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, **subjects}
                metadata = {"name": user, "namespace": namespace}
                box.api.create(
                    binding | {"metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": name}}
                )
        return Cli(box.user_kubeconfig(user))

    return bind
