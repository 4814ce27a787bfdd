"""The README's install, from the image that the Dockerfile builds."""

from admission.model import keys
from sandbox.real_nodes.install import COMPONENTS
from sandbox.real_nodes.releases import CHECKOUT, Release


def in_image(box, *command, stdin=None):
    pod = ["--namespace", keys.NAMESPACE, "deployment/tidegate-controller"]
    return box.kubectl("exec", "--stdin", *pod, "--", *command, stdin=stdin, check=False)


def test_the_install_serves_from_pods_behind_its_service(real_box, install):
    install.apply(Release())
    real_box.kubectl("--namespace", keys.NAMESPACE, "rollout", "status", "deployment")
    real_box.kubectl("apply", "-f", CHECKOUT / "manifests/examples/queues.yaml")
    install.wait_ready()

    install.cli("doctor")
    (endpoints,) = real_box.api.list("endpointslices", keys.NAMESPACE)
    served = {endpoint["addresses"][0] for endpoint in endpoints["endpoints"]}
    assert served == {pod["status"]["podIP"] for pod in install.pods("webhooks")}
    assert [len(install.nodes(component)) for component in COMPONENTS] == [2, 2]


def test_the_image_simulates_but_has_no_plotting_library(real_box, tidegate):
    installed = in_image(real_box, "pip", "list", "--format=freeze").stdout.lower()
    names = {line.partition("==")[0] for line in installed.split()}
    assert "tidegate" in names
    assert not names & {"matplotlib", "pillow", "fonttools"}

    trace = (CHECKOUT / "examples/trace.csv").read_text()
    simulate = ["tidegate", "simulate", "-", "--nodes=4", "--gpus-per-node=8"]
    assert in_image(real_box, *simulate, stdin=trace).returncode == 0
    refused = in_image(real_box, *simulate, "--plot=/tmp/out.png", stdin=trace)
    assert refused.returncode == 2
    assert "needs matplotlib" in refused.stderr

    # The library for CEL is native code, and is loaded only when a cluster has DRA devices.
    selects = """DeviceSelector("device.driver == 'gpu'").selects("gpu", "[{}, {}, false]")"""
    script = f"from admission.model.device_selectors import DeviceSelector; print({selects})"
    assert in_image(real_box, "python", "-c", script).stdout == "True\n"
