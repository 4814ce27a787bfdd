"""What stops a command at its start is said in one line, with the fix."""

import asyncio
import json

import pytest

from admission.cluster.api import connect
from admission.cluster.errors import ClusterError
from admission.cluster.preflight import preflight
from sandbox import Sandbox
from sandbox.builders import manifest


def complaint(install, *args, kubeconfig=None):
    done = install.cli(*args, kubeconfig=kubeconfig, check=False)
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("{")]
    assert done.returncode == 1
    return line


def test_an_unreachable_cluster(box, install):
    config = json.loads(box.kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{box.workspace.free_port()}"
    kubeconfig = box.workspace.write("closed.kubeconfig", json.dumps(config))
    assert f"no answer from the API server at {server}" in complaint(
        install, "controller", kubeconfig=kubeconfig
    )


def test_a_port_in_use(box, install):
    taken = box.control_plane.url.removeprefix("https://")
    assert f"cannot listen on {taken}" in complaint(install, "webhooks", "--listen", taken)


def holding(**fields):
    return {"type": "object", "properties": fields}


async def test_missing_crds(monkeypatch):
    async def problem():
        async with connect() as api:
            with pytest.raises(ClusterError) as raised:
                await preflight(api)
        return str(raised.value)

    async def comes_to_say(text):
        async with asyncio.timeout(60):
            while text not in await problem():
                await asyncio.sleep(0.1)

    def serve(version, run_policy=None):
        schema = {"openAPIV3Schema": holding(spec=holding(runPolicy=run_policy)) if run_policy else holding()}
        spec = {
            "group": "kubeflow.org",
            "scope": "Namespaced",
            "names": {"kind": "MPIJob", "plural": "mpijobs"},
            "versions": [
                {"name": name, "served": name == version, "storage": name == "v1", "schema": schema}
                for name in ("v1", "v2beta1")
            ],
        }
        box.api.apply(
            manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "mpijobs.kubeflow.org", spec=spec)
        )
        box.wait_for(lambda: "mpijobs" in box.api.resources() and version in box.api.path("mpijobs"))

    with Sandbox(scheduler=False, controller_manager=False, kubelet=None, mpijob_crd=False) as box:
        monkeypatch.setenv("KUBECONFIG", str(box.kubeconfig))
        assert "no QueuePolicy CRD" in await problem()
        for version in ("v1", "v2beta1"):
            serve(version)
            assert "no QueuePolicy CRD" in await problem()

        monkeypatch.setenv("KUBECONFIG", str(box.user_kubeconfig("no-rights")))
        for recent in (holding(suspend={"type": "boolean"}), {"x-kubernetes-preserve-unknown-fields": True}):
            serve("v2beta1", holding(cleanPodPolicy={"type": "string"}))
            await comes_to_say("has no spec.runPolicy.suspend, so no job can be held back; upgrade")
            serve("v2beta1", recent)
            await comes_to_say("no QueuePolicy CRD")
