"""One control plane for each pytest worker, emptied before every test.

Ask for `box` for the cluster alone, `install` to add Tidegate's manifests, or `tidegate` to have one
controller and one webhook server running too. Objects come from `sandbox.builders`.
"""

from contextlib import ExitStack

import pytest

from sandbox import Sandbox
from sandbox.install import Tidegate
from sandbox.reset import reset
from tests.support.cli import Cli
from tests.support.other_webhook import patching_workers

LOG_STARTS = pytest.StashKey()


@pytest.fixture(scope="session")
def shared_box():
    with Sandbox(audit=True) as box:
        yield box


@pytest.fixture(scope="session")
def shared_install(shared_box):
    return Tidegate(shared_box)


@pytest.fixture
def box(shared_box, request):
    reset(shared_box)
    sizes = {process: process.log.stat().st_size for process in shared_box.workspace.processes}
    request.node.stash[LOG_STARTS] = shared_box, sizes
    return shared_box


@pytest.fixture
def install(box, shared_install):
    """Replicas may be running from an earlier test. Those that this test disturbs are ended after it."""
    yield shared_install
    if not _is_plain(shared_install.controllers):
        shared_install.stop_controllers()
    if not _is_plain(shared_install.webhooks):
        shared_install.stop_webhooks()


@pytest.fixture
def tidegate(install):
    return install.start()


@pytest.fixture
def mutate_workers(box):
    """Call it with a JSON patch, which another webhook then applies to every new worker."""
    with ExitStack() as stack:
        yield lambda patch: stack.enter_context(patching_workers(box, patch))


@pytest.fixture
def brief_patience(monkeypatch):
    """A release looks again until nothing is left to do, so only the pace of its rounds changes."""
    monkeypatch.setattr("tidegate.operations.release.SETTLE_SECONDS", 0.2)


@pytest.fixture
def cli_on(brief_patience):
    return Cli


@pytest.fixture
def cli(box, brief_patience):
    return Cli(box.kubeconfig)


@pytest.fixture
def cli_as(box, brief_patience):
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


def _is_plain(replicas):
    return len(replicas) == 1 and replicas[0].plain and replicas[0].probe()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure comes with what Tidegate logged during the test, and with the pods as they stand."""
    report = yield
    if report.failed and call.when != "teardown" and LOG_STARTS in item.stash:
        box, sizes = item.stash[LOG_STARTS]
        for process in box.workspace.processes:
            if process.name.startswith("tidegate") and (logs := process.logs(sizes.get(process, 0))):
                report.sections.append((process.name, logs[-20_000:]))
        report.sections.append(("pods", box.kubectl("get", "pods", "-A", "-o", "wide", check=False).stdout))
    return report
