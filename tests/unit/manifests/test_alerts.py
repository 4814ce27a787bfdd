"""Every alert, firing and quiet, under `promtool test rules`. Series have one sample a minute."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import pytest
import yaml

from tidegate import install

RULES_FILE = install.MANIFESTS / "monitoring" / "rules.yaml"
GROUPS = yaml.safe_load(RULES_FILE.read_text())["groups"]
RULES = {(rule["alert"], rule["labels"]["severity"]): rule for group in GROUPS for rule in group["rules"]}


@dataclass
class Case:
    alert: str
    story: str
    minute: int
    series: dict[str, str]
    fires: tuple = ()  # of (severity, labels, description)


def fires(severity, description, **labels):
    return ((severity, labels, description),)


LEADER, STANDBY = 'tidegate_leader{instance="a"}', 'tidegate_leader{instance="b"}'
LEADER_FRESH, STANDBY_FRESH = 'tidegate_view_fresh{instance="a"}', 'tidegate_view_fresh{instance="b"}'
EXPIRY = 'tidegate_certificate_expiry_timestamp_seconds{instance="a"}'
OTHER_EXPIRY = 'tidegate_certificate_expiry_timestamp_seconds{instance="b"}'
PATCHES, API_ERRORS = (
    'tidegate_api_requests_total{verb="patch"}',
    'tidegate_api_errors_total{verb="patch",code="%d"}',
)
REVIEWS = 'tidegate_webhook_reviews_total{webhook="pods",result="%s"}'
REJECTIONS = 'apiserver_admission_webhook_rejection_count{name="%s",error_type="%s"}'
STARVED, GANGS, PODS = (
    f'tidegate_{name}{{queue="q"}}' for name in ("starved_jobs", "stuck_gangs", "stuck_pods")
)
GIVEN_UP = 'tidegate_failed_scale_ups_total{pool="p"}'
IDLE, CAPACITY = 'tidegate_idle_while_waiting{pool="p"}', 'tidegate_pool_capacity{pool="p"}'
RESIZES, ADMITTED = 'tidegate_resizes_total{queue="q"}', 'tidegate_admitted_jobs{queue="q",reason="Running"}'
EVICTIONS, ADMISSIONS = 'tidegate_evictions_total{queue="q"}', 'tidegate_admissions_total{queue="q"}'
MISCONFIGURED = 'tidegate_queue_misconfigured{queue="q",reason="EmptyPool"}'
FAILING, FAULTS = 'tidegate_node_failing{node="n",pool="p"}', "tidegate_controller_faults_total"
DAY = 86400

NO_LEADER = fires("critical", "No managed MPIJob is admitted, placed or resized. Those that run carry on.")
DOWN = fires("critical", "Managed MPIJobs cannot be created or edited, and their pods cannot be created.")
EXPIRED = fires("critical", "Once it has expired, managed MPIJobs and their pods are refused.")

# fmt: off
CASES = [
    Case("NoLeader", "both stand by", 6, {LEADER: "0x10", STANDBY: "0x10"}, NO_LEADER),
    Case("NoLeader", "both are gone", 8, {LEADER: "1 1 stale"}, NO_LEADER),
    Case("NoLeader", "a failover", 6, {LEADER: "1 1 stale", STANDBY: "0 0 0 0 1x6"}),
    Case("StaleView", "the leader's watches stall", 7, {LEADER: "1x10", LEADER_FRESH: "1 0x9"},
         fires("critical", "Controller a admits nothing until its watches recover.", instance="a")),
    Case("StaleView", "the API server restarts", 6, {LEADER: "1x10", LEADER_FRESH: "1 1 1 1 0 0 0 1"}),
    Case("StaleView", "only the standby is stale", 20,
         {LEADER: "1x20", LEADER_FRESH: "1x20", STANDBY: "0x20", STANDBY_FRESH: "0x20"}),
    Case("StaleStandby", "its watches stall", 20, {STANDBY: "0x20", STANDBY_FRESH: "0x20"},
         fires("warning", "Controller b could not take over from the leader.", instance="b")),
    Case("StaleStandby", "it is warm", 20, {STANDBY: "0x20", STANDBY_FRESH: "0 1x20"}),
    Case("ApiErrors", "half are forbidden", 30, {PATCHES: "0+10x30", API_ERRORS % 403: "0+5x30"},
         fires("warning", "Of its patch requests, 50% fail.", verb="patch")),
    Case("ApiErrors", "half conflict", 30, {PATCHES: "0+10x30", API_ERRORS % 409: "0+5x30"}),
    Case("WebhooksDown", "both are gone", 8, {EXPIRY: "9 9 stale", OTHER_EXPIRY: "9 stale"}, DOWN),
    Case("WebhooksDown", "they never started", 6, {LEADER: "1x10"}, DOWN),
    Case("WebhooksDown", "one is left", 8, {EXPIRY: "9 9 stale", OTHER_EXPIRY: "9x10"}),
    Case("WebhooksUnreachable", "a firewall drops the calls", 15,
         {REJECTIONS % ("pods.tidegate.io", "calling_webhook_error"): "0+3x15"},
         fires("critical", "Calls to pods.tidegate.io keep failing, so the writes behind them are refused.",
               name="pods.tidegate.io")),
    Case("WebhooksUnreachable", "refusals, a blip, and another product's trouble", 15,
         {REJECTIONS % ("mpijobs.tidegate.io", "no_error"): "0+3x15",
          REJECTIONS % ("pods.tidegate.io", "calling_webhook_error"): "0x12 9 9 9",
          REJECTIONS % ("pods.example.com", "calling_webhook_error"): "0+3x15"}),
    Case("WebhooksFailing", "half the reviews crash", 15,
         {REVIEWS % "error": "0+5x15", REVIEWS % "allowed": "0+5x15"},
         fires("critical", "Of the reviews by pods, 50% end in an error.", webhook="pods")),
    Case("WebhooksFailing", "many refusals and a rare error", 15,
         {REVIEWS % "error": "0+1x15", REVIEWS % "refused": "0+50x15"}),
    Case("CertificateExpiring", "three days left on one replica", 120,
         {EXPIRY: f"{3 * DAY + 7200}x120", OTHER_EXPIRY: f"{90 * DAY}x120"},
         fires("warning", "It has 3d 0h 0m 0s left.")),
    Case("CertificateExpiring", "an hour left", 1, {EXPIRY: "3600x1"}, EXPIRED),
    Case("CertificateExpiring", "a month left, and a replica still starting", 120,
         {EXPIRY: f"{30 * DAY}x120", OTHER_EXPIRY: "0x120"}),
    Case("JobStarved", "for over two hours", 125, {STARVED: "2x125"},
         fires("warning", "Starved jobs in queue q: 2.", queue="q")),
    Case("JobStarved", "its reservation worked", 125, {STARVED: "2x100 0x25"}),
    Case("IdleWhileWaiting", "half the pool", 65, {IDLE: "16x65", CAPACITY: "32x65"},
         fires("warning", "Pool p is 50% idle.", pool="p")),
    Case("IdleWhileWaiting", "a few left over", 65, {IDLE: "4x65", CAPACITY: "32x65"}),
    Case("IdleWhileWaiting", "an empty pool", 65, {IDLE: "0x65", CAPACITY: "0x65"}),
    Case("GangStuck", "before the default startTimeout requeues it", 7, {GANGS: "1x7"},
         fires("warning", "Stuck gangs in queue q: 1.", queue="q")),
    Case("GangStuck", "a slow pull ends", 7, {GANGS: "1x3 0x4"}),
    Case("DrainStuck", "a pod never exits", 12, {PODS: "1x12"},
         fires("warning", "Stuck pods that hold GPUs in queue q: 1.", queue="q")),
    Case("DrainStuck", "it exits late", 12, {PODS: "1x8 0x4"}),
    Case("NodeFailing", "it is avoided", 3, {FAILING: "1x3"},
         fires("warning", "Node n has failed several jobs, so all avoid it for now.", node="n")),
    Case("NodeFailing", "the jobs turn out to be at fault", 3, {FAILING: "1 stale"}),
    Case("WebhooksDown", "it only observes", 20, {"tidegate_observing": "1x20"}),
    Case("NodesNotComing", "the cloud is out of stock", 20, {GIVEN_UP: "0x15 1x5"},
         fires("warning", "A request for nodes in pool p was given up in the last hour.", pool="p")),
    Case("NodesNotComing", "the next request was met", 90, {GIVEN_UP: "0x15 1x75"}),
    Case("ControllerFaults", "one job breaks a pass", 5, {FAULTS: "0 0 1x3"},
         fires("warning", "It has recovered, but leaves the job or queue behind the error alone. "
               "Its log names it.")),
    Case("ControllerFaults", "that job was deleted", 30, {FAULTS: "0 0 1x28"}),
    Case("UsageNotRecorded", "the CRD is missing", 20, {"tidegate_usage_record_failures_total": "0+4x20"},
         fires("warning", "Jobs are not affected. The usage since the last record is lost if the leader "
               "stops.")),
    Case("UsageNotRecorded", "a short outage", 20, {"tidegate_usage_record_failures_total": "0 4 8x18"}),
    Case("ResizeChurn", "two jobs, one resize a minute", 120, {RESIZES: "0+1x120", ADMITTED: "2x120"},
         fires("warning", "Jobs in queue q are resized 30 times an hour each.", queue="q")),
    Case("ResizeChurn", "as many over fifty jobs", 120, {RESIZES: "0+1x120", ADMITTED: "50x120"}),
    Case("EvictionChurn", "every start is evicted", 120, {EVICTIONS: "0+1x120", ADMISSIONS: "0+1x120"},
         fires("warning", "Queue q had 60 evictions in an hour.", queue="q")),
    Case("EvictionChurn", "one reclaim evicts many gangs, and none starts", 65,
         {EVICTIONS: "0x10 20x55", ADMISSIONS: "30x65"}),
    Case("EvictionChurn", "a busy queue", 120, {EVICTIONS: "0+1x120", ADMISSIONS: "0+10x120"}),
    Case("QueueMisconfigured", "quota on an empty pool", 20, {MISCONFIGURED: "1x20"},
         fires("warning", "Queue q reports EmptyPool.", queue="q", reason="EmptyPool")),
    Case("QueueMisconfigured", "the pool's nodes arrive", 20, {MISCONFIGURED: "1x10 stale"}),
]
# fmt: on


@pytest.fixture(scope="module")
def promtool():
    path = shutil.which("promtool")
    if not path and not os.environ.get("CI"):
        pytest.skip("promtool is not on PATH; it is in Debian's prometheus package")
    assert path, "CI must install promtool, from Debian's prometheus package"
    return path


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.alert}: {case.story}")
def test_alert(case, promtool, tmp_path):
    name = f"Tidegate{case.alert}"
    expected = [
        {
            "exp_labels": labels | {"severity": severity},
            "exp_annotations": RULES[name, severity]["annotations"] | {"description": description},
        }
        for severity, labels, description in case.fires
    ]
    test = {
        "interval": "1m",
        "input_series": [{"series": series, "values": values} for series, values in case.series.items()],
        "alert_rule_test": [{"alertname": name, "eval_time": f"{case.minute}m", "exp_alerts": expected}],
    }
    file = tmp_path / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    done = subprocess.run([promtool, "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_has_a_firing_and_a_quiet_case():
    assert {(f"Tidegate{case.alert}", alert[0]) for case in CASES for alert in case.fires} == RULES.keys()
    assert {f"Tidegate{case.alert}" for case in CASES if not case.fires} == {name for name, _ in RULES}


def test_every_alert_links_to_its_runbook_entry(pytestconfig):
    headings = re.findall(
        r"^## (Tidegate\w+)$", (pytestconfig.rootpath / "docs/runbook.md").read_text(), re.M
    )
    assert set(headings) == {name for name, _ in RULES}
    for (name, _), rule in RULES.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"


def test_the_prometheus_rule_is_the_rules_file():
    (wrapped,) = (obj for obj in install.objects(monitoring=True) if obj["kind"] == "PrometheusRule")
    assert wrapped["spec"] == {"groups": GROUPS}, "run hack/wrap-rules"
