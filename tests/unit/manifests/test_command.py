"""`tidegate manifests`: its options, and its refusals."""

import pytest
import yaml
from click.testing import CliRunner

from tidegate.cli import main


def run(*args):
    return CliRunner().invoke(main, ["manifests", *args])


def printed(*args):
    result = run(*args)
    assert result.exit_code == 0, result.output
    return list(yaml.load_all(result.stdout, yaml.CSafeLoader))


def test_one_apply_works_on_an_empty_cluster():
    kinds = [obj["kind"] for obj in printed()]
    assert kinds[0] == "Namespace"
    assert kinds.index("PriorityClass") < kinds.index("Deployment")
    assert kinds[-1] == "MutatingWebhookConfiguration"


@pytest.mark.parametrize("image", ["tidegate:dev", "example.com:5000/ml/tidegate@sha256:" + "0" * 64])
def test_image_reaches_both_deployments(image):
    pods = [
        obj["spec"]["template"]["spec"] for obj in printed("--image", image) if obj["kind"] == "Deployment"
    ]
    assert [container["image"] for pod in pods for container in pod["containers"]] == [image, image]


@pytest.mark.parametrize(
    "url", ["https://127.0.0.1:9443", "https://[::1]:9443/", "https://hooks.example.com"]
)
def test_webhook_url_replaces_the_service_and_keeps_the_paths(url):
    paths = [webhook["clientConfig"]["service"]["path"] for webhook in printed()[-1]["webhooks"]]
    assert paths[:3] == ["/mpijobs", "/mpijobs-default-queue", "/pods"]
    webhooks = printed("--webhook-url", url)[-1]["webhooks"]
    assert [each["clientConfig"] for each in webhooks] == [{"url": url.rstrip("/") + path} for path in paths]


def test_aks_is_told_to_leave_the_webhook_configuration_alone():
    assert printed()[-1]["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


def test_monitoring_only_adds():
    base, whole = printed(), printed("--monitoring")
    assert whole[: len(base)] == base
    assert [obj["kind"] for obj in whole[len(base) :]] == ["PodMonitor", "PrometheusRule", "ConfigMap"]


@pytest.mark.parametrize(
    "url",
    ["", "host:9443", "http://host:80", "https://", "https://host:99999", "https://host:0", "https://host/pods",
     "https://user@host", "https://host?x=1", "https://[:::]:1", "https://host:1\n"],
)  # fmt: skip
def test_a_url_that_the_api_server_cannot_call_is_refused(url):
    result = run("--webhook-url", url)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "write https://HOST:PORT" in result.stderr


@pytest.mark.parametrize("image", ["", "two words", "tidegate:1\nkind: Pod", "https://example.com/tidegate"])
def test_a_malformed_image_is_refused(image):
    result = run("--image", image)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "NAME:TAG" in result.stderr


def test_the_service_the_budgets_and_the_pod_monitor_select_the_right_pods():
    objects = printed("--monitoring")
    pods = {
        obj["metadata"]["name"]: obj["spec"]["template"] for obj in objects if obj["kind"] == "Deployment"
    }

    def selected(labels, port="metrics"):
        return [
            name
            for name, pod in pods.items()
            if labels.items() <= pod["metadata"]["labels"].items()
            and port in [each["name"] for each in pod["spec"]["containers"][0]["ports"]]
        ]

    specs = {(obj["kind"], obj["metadata"]["name"]): obj.get("spec") for obj in objects}
    service, monitor = specs["Service", "tidegate-webhooks"], specs["PodMonitor", "tidegate"]
    assert (
        selected(service["selector"])
        == selected({}, service["ports"][0]["targetPort"])
        == ["tidegate-webhooks"]
    )
    assert selected(monitor["selector"]["matchLabels"], monitor["podMetricsEndpoints"][0]["port"]) == list(
        pods
    )
    for name in pods:
        assert selected(specs["PodDisruptionBudget", name]["selector"]["matchLabels"]) == [name]
