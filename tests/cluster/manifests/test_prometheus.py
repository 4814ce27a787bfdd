"""A real Prometheus scrapes Tidegate and the API server, with the shipped rules as they are."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
import yaml

from sandbox import binaries
from sandbox.builders import capacity_pool, foreign_pod, mpijob, queue_policy
from sandbox.client import ApiError
from tidegate.install import MANIFESTS
from webhooks.serving import certificates

RULES_FILE = MANIFESTS / "monitoring" / "rules.yaml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((MANIFESTS / "monitoring" / "tidegate-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
VARIABLES = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
REJECTIONS = "apiserver_admission_webhook_rejection_count"


class Prometheus:
    def __init__(self, box):
        self.box = box
        self.address = f"127.0.0.1:{box.workspace.free_port()}"
        self.scrape()
        api_server = {
            "job_name": "apiserver",
            "scheme": "https",
            "scrape_interval": "2s",
            "static_configs": [{"targets": [box.control_plane.url.removeprefix("https://")]}],
            "tls_config": {"ca_file": str(box.control_plane.ca_file)},
            "authorization": {
                "credentials": json.loads(box.kubeconfig.read_text())["users"][0]["user"]["token"]
            },
            "metric_relabel_configs": [
                {"source_labels": ["__name__"], "regex": REJECTIONS, "action": "keep"}
            ],
        }
        tidegate = {
            "job_name": "tidegate",
            "file_sd_configs": [{"files": ["targets.json"], "refresh_interval": "1s"}],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES_FILE)],
            "scrape_configs": [tidegate, api_server],
        }
        self.process = box.workspace.spawn(
            "prometheus",
            [
                binaries.prometheus(),
                f"--config.file={box.workspace.write('prometheus/config.yaml', yaml.safe_dump(config))}",
                f"--storage.tsdb.path={box.dir / 'prometheus/data'}",
                f"--web.listen-address={self.address}",
            ],
        )

    def scrape(self, *replicas):
        targets = [f"127.0.0.1:{replica.port()}" for replica in replicas]
        self.box.workspace.write("prometheus/targets.json", json.dumps([{"targets": targets}]))

    def get(self, path, **query):
        try:
            response = urllib3.request(
                "GET", f"http://{self.address}/api/v1/{path}", fields=query, retries=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError("not listening yet") from error
        assert response.status == 200, (query, response.data)
        return response.json()["data"]

    def query(self, expression):
        expression = re.sub(r"\$(queue|pool)", ".*", expression).replace("$__rate_interval", "1m")
        return self.get("query", query=expression)["result"]

    def alerts(self):
        """Pending or firing."""
        alerts = self.get("alerts")["alerts"]
        return {(alert["labels"]["alertname"], alert["annotations"]["description"]) for alert in alerts}


@pytest.fixture
def prometheus(box):
    server = Prometheus(box)
    yield server
    server.process.kill()


def declared(*replicas):
    """Each metric's type, even if it has no sample until something happens."""
    text = "\n".join(replica.metrics_text() for replica in replicas)
    types = re.findall(r"^# TYPE tidegate_(\w+) (\w+)$", text, re.M)
    return {name: kind for name, kind in types if not name.endswith("_created")}


def serve_a_certificate_with_an_hour_left(tidegate):
    box = tidegate.box
    long_ago = datetime.now(UTC) - certificates.LIFETIME + timedelta(hours=1)
    pair, authority = certificates.issue(["127.0.0.1"], long_ago)
    box.workspace.write("expiring/tls.crt", pair.chain_pem.decode())
    box.workspace.write("expiring/tls.key", pair.key_pem.decode())
    bundle = base64.b64encode(certificates.write_bundle([authority])).decode()
    patch = [{"op": "add", "path": f"/webhooks/{n}/clientConfig/caBundle", "value": bundle} for n in range(3)]
    box.api.patch("mutatingwebhookconfigurations", "tidegate", patch)
    return tidegate.start_webhooks(args=["--cert-dir", str(box.dir / "expiring")])


def rules_are_loaded_and_none_would_page(prometheus):
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert [(rule["name"], rule["health"]) for rule in rules] == [(rule["alert"], "ok") for rule in RULES]
    assert not [rule["name"] for rule in rules if rule["alerts"] and rule["labels"]["severity"] == "critical"]
    return True


def panels_have_data(prometheus):
    for query in QUERIES:
        series = prometheus.query(query)
        assert series or "errors" in query or "failing" in query, query
        for labels in re.findall(r"by \((?:le,? ?)?(.*?)\)", query):
            assert all(set(re.findall(r"\w+", labels)) <= each["metric"].keys() for each in series), query
    return True


def test_the_rules_the_panels_and_the_manual_name_the_metrics_that_exist(tidegate, pytestconfig):
    exported = declared(tidegate.controller, *tidegate.webhooks)
    expressions = " ".join([rule["expr"] for rule in RULES] + QUERIES + VARIABLES)
    used = set(re.findall(r"tidegate_(\w+)", expressions))
    histograms = {f"{name}_bucket" for name, kind in exported.items() if kind == "histogram"}
    assert used <= histograms | {name for name, kind in exported.items() if kind != "histogram"}

    manual = (pytestconfig.rootpath / "docs/monitoring.md").read_text().partition("## Metrics")[2]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", manual, re.M))
    assert set(re.findall(r"\w+", first_cells)) == exported.keys()


def test_prometheus_sees_health_and_then_each_fault(box, tidegate, prometheus):
    prometheus.scrape(tidegate.controller, *tidegate.webhooks)
    box.add_nodes(3)
    box.api.create(capacity_pool("rented", {"rented": "yes"}, autoscaling={"maxNodes": 1}))
    box.add_node("rented", labels={"rented": "yes"})
    box.api.create(foreign_pod("notebook", node="rented"))
    box.api.create(queue_policy("research", guaranteed=3))
    box.submit(mpijob("runs", workers=2)).wait_running()
    box.wait_for(lambda: rules_are_loaded_and_none_would_page(prometheus))

    # A job waits beside an idle node, and a queue has quota in a pool that does not exist.
    box.submit(mpijob("waits", workers=2))
    box.api.create(queue_policy("typo", pool="missing"))
    expected = {
        ("TidegateIdleWhileWaiting", "Pool default is 33.33% idle."),
        ("TidegateQueueMisconfigured", "Queue typo reports PoolNotFound."),
    }
    box.wait_for(lambda: expected <= prometheus.alerts())
    box.wait_for(lambda: panels_have_data(prometheus))

    # The webhooks go down, and the API server fails to call them.
    def unreachable():
        with pytest.raises(ApiError, match="failed calling webhook"):
            box.api.create(mpijob("refused"))
        return {name for name, _ in prometheus.alerts()} >= {
            "TidegateWebhooksDown",
            "TidegateWebhooksUnreachable",
        }

    tidegate.stop_webhooks()
    box.wait_for(unreachable)

    # They come back with a certificate that nobody renewed, which pages at once.
    prometheus.scrape(tidegate.controller, *serve_a_certificate_with_an_hour_left(tidegate))
    (page,) = box.wait_for(lambda: prometheus.query('ALERTS{alertstate="firing"}'))
    assert (page["metric"]["alertname"], page["metric"]["severity"]) == (
        "TidegateCertificateExpiring",
        "critical",
    )
