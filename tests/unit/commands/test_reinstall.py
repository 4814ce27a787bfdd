"""Advice to apply the manifests again keeps the install's options."""

import shlex

import pytest
from click.testing import CliRunner

from admission.cluster.preflight import INSTALL
from tidegate import install
from tidegate.cli import main
from tidegate.operations.doctor.reinstall import CERT_MANAGER_ANNOTATION, advice

IMAGE = "example.com:5000/ml/tidegate:7"


def installed(**options):
    objects = install.objects(IMAGE, **options)
    [configuration] = (each for each in objects if each["kind"] == "MutatingWebhookConfiguration")
    return [each for each in objects if each["kind"] == "Deployment"], configuration


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize(
    ("url", "monitoring"), [(None, False), ("https://[::1]:9443", True), ("https://hooks.test/", False)]
)
def test_the_advised_command_prints_the_same_install(url, monitoring, lost):
    deployments, configuration = installed(webhook_url=url)
    said = advice(deployments, None if lost else configuration, monitoring)
    _, *words = shlex.split(said.split("`")[1].partition(" | ")[0])
    assert CliRunner().invoke(main, words).stdout == install.to_yaml(install.objects(IMAGE, url, monitoring))


def test_an_install_with_cert_manager_is_sent_to_its_overlay():
    deployments, configuration = installed()
    configuration["metadata"]["annotations"][CERT_MANAGER_ANNOTATION] = "tidegate-system/ca"
    by_annotation = advice(deployments, configuration, False)
    deployments[1]["spec"]["template"]["spec"]["containers"][0]["args"] += ["--cert-dir", "/tls"]
    for said in (by_annotation, advice(deployments, None, False)):
        assert "apply --server-side -k" in said and "tidegate manifests" not in said


def test_an_install_with_other_changes_is_told_what_the_command_would_undo():
    deployments, configuration = installed()
    deployments[0]["spec"]["replicas"] = 3
    deployments[1]["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "registry"}]
    said = advice(deployments, configuration, False)
    assert said.startswith("apply your overlay") and "imagePullSecrets, replicas" in said


def test_no_command_is_given_when_the_image_is_not_known():
    deployments, configuration = installed()
    deployments[0]["spec"]["template"]["spec"]["containers"][0]["image"] = "other:1"
    assert advice(deployments, configuration, False) == advice([], None, False) == INSTALL
    assert "--image" in INSTALL and "| kubectl" not in INSTALL
