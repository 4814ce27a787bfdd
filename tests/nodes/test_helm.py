"""The chart's whole life under the real Helm, with a job that runs and one that waits throughout."""

import pytest

from admission.model import keys
from sandbox import binaries, wait_for
from sandbox.builders import mpijob, queue_policy
from sandbox.kinds import batch_job
from sandbox.processes import output_of
from sandbox.real_nodes.releases import CHECKOUT, Release
from tests.support.training import PATIENCE

CHART = CHECKOUT / "manifests"


@pytest.fixture
def release(real_box):
    """Nothing is installed before the test or after it.

    Helm would leave other tests its claim on the CRDs' fields, and a Lease that has yet to run out.
    """
    release = Release()
    real_box.load(release.archive())
    real_box.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=release.manifests())
    yield release
    real_box.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=release.manifests())


def test_install_upgrade_roll_back_and_uninstall(real_box, release, install, tmp_path):
    def helm(*args):
        place = [f"--kubeconfig={real_box.kubeconfig}", f"--namespace={keys.NAMESPACE}"]
        return output_of("env", f"HOME={tmp_path}", binaries.helm(), *args, *place, "--timeout=3m")

    def arguments():
        wait_for(install.rolled_out, "the Deployments to roll out", PATIENCE)
        return install.pods("controller")[0]["spec"]["containers"][0]["args"]

    helm(
        "install",
        "tidegate",
        CHART,
        "--create-namespace",
        f"--set-string=image.tag={release.image.partition(':')[2]}",
    )
    install.wait_ready()
    real_box.api.create(queue_policy(guaranteed=1, limit=1))
    runs = real_box.submit(mpijob("helm-runs", 1, command=["sleep", "900"])).wait_running()
    waits = real_box.submit(batch_job("helm-waits", 1, command=["sleep", "900"]))
    waits.wait_reason("InsufficientQuota")
    pods = runs.uids

    helm("upgrade", "tidegate", CHART, "--reuse-values", "--set=controller.extraArgs={--usage-days=30}")
    assert "--usage-days=30" in arguments()
    helm("rollback", "tidegate", "1")
    assert "--usage-days=30" not in arguments()
    install.cli("doctor")
    assert (runs.uids, runs.state, waits.state) == (pods, "Admitted", "Queued")
    records = {each["metadata"]["name"] for each in wait_for(lambda: real_box.api.list("usagerecords"))}

    helm("uninstall", "tidegate")
    wait_for(lambda: waits.ready_workers, "the waiting job to run", PATIENCE)
    assert (runs.uids, runs.state, waits.state) == (pods, None, None)
    assert real_box.api.get("queuepolicies", "research") and not real_box.api.list(
        "mutatingwebhookconfigurations"
    )
    assert records <= {each["metadata"]["name"] for each in real_box.api.list("usagerecords")}
    assert not real_box.api.list("clusterroles", labels="app.kubernetes.io/name=tidegate")
