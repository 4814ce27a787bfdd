"""The chart, rendered by the real Helm, against `tidegate manifests` and kustomize."""

import json
import subprocess
from importlib.metadata import version

import pytest
import yaml

from sandbox import binaries
from tidegate import install


def helm(*args):
    return subprocess.run([binaries.helm(), *args], capture_output=True, text=True, timeout=60)


def by_name(objects):
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def load(text):
    return by_name(filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))


def render(values, *args):
    settings = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    done = helm("template", "tidegate", install.MANIFESTS, "--namespace=default", *settings, *args)
    assert done.returncode == 0, done.stderr
    objects = load(done.stdout)
    for (kind, _), each in objects.items():
        if kind == "CustomResourceDefinition":
            assert each["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    return objects


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({}, {}),
        ({"observe": True}, {"observe": True}),
        (
            {
                "image.repository": "example.com/t",
                "image.tag": "2",
                "webhookUrl": "https://h:1/",
                "monitoring.enabled": True,
            },
            {"image": "example.com/t:2", "webhook_url": "https://h:1/", "monitoring": True},
        ),
    ],
)
def test_it_has_the_same_objects_as_the_command(values, options):
    assert render(values, "--no-hooks") == by_name(install.objects(**options))


def test_with_cert_manager_it_has_the_same_objects_as_the_overlay():
    built = subprocess.check_output(
        [binaries.kubernetes("kubectl"), "kustomize", install.MANIFESTS / "cert-manager"]
    )
    assert render({"certManager.enabled": True}, "--no-hooks") == load(built)


def test_an_observer_has_no_hook_that_could_change_a_job():
    assert render({"observe": True}) == render({"observe": True}, "--no-hooks")


def test_values_reach_the_pods_and_stay_text():
    odd, secrets = "{{ fail }}\n---\na: b", [{"name": "registry"}]
    controller = {"replicas": 3, "extraArgs": [odd], "nodeSelector": {"role": "system"}}
    objects = render({"controller": controller, "imagePullSecrets": secrets}, "--namespace=tidegate-system")
    deployment = objects["Deployment", "tidegate-controller"]["spec"]
    assert deployment["replicas"] == 3 and deployment["template"]["spec"]["containers"][0]["args"][-1] == odd
    for pod in (
        deployment["template"]["spec"],
        objects["Job", "tidegate-uninstall"]["spec"]["template"]["spec"],
    ):
        assert pod["imagePullSecrets"] == secrets
        assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "role": "system"}
    assert ("Namespace", "tidegate-system") not in objects


@pytest.mark.parametrize(
    "value", ["controler.replicas=2", "webhooks.replicas=0", "webhookUrl=http://h", "observe=yes"]
)
def test_the_schema_refuses_a_mistake_by_name(value):
    done = helm("template", install.MANIFESTS, f"--set={value}")
    assert done.returncode and value.partition("=")[0].partition(".")[0] in done.stderr


def test_it_passes_lint_and_has_the_programs_version():
    chart = yaml.safe_load((install.MANIFESTS / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version("tidegate")
    assert helm("lint", "--strict", install.MANIFESTS).returncode == 0
