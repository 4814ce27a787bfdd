"""The parts of `queues`, `explain` and `doctor` that need no cluster."""

from pathlib import Path

import pytest

from admission.model import keys
from admission.model.reasons import Reason
from admission.model.status import Status, render_status
from sandbox.builders import mpijob, queue_policy
from tidegate.operations.doctor.admission import fix_for
from tidegate.operations.doctor.controllers import judge_jobs
from tidegate.reports.explain.waiting import REMEDIES
from tidegate.reports.usage import bar, queue_usage

NOW = 10_000


@pytest.mark.parametrize(
    ("used", "guaranteed", "limit", "drawn"),
    [
        ("0", "0", "0", "...................."),
        ("0", "8", "32", "-----..............."),
        ("8", "16", "32", "#####-----.........."),
        ("16", "8", "32", "#####+++++.........."),
        ("32", "32", "32", "####################"),
        ("1", "0", "4000", "+..................."),
        ("1001", "1000", "1001", "###################+"),
        ("40", "10", "20", "#####+++++++++++++++"),  # The limit was lowered under it.
        ("500m", "1", "2", "#####-----.........."),
    ],
)
def test_a_queues_bar(used, guaranteed, limit, drawn):
    assert bar({"used": used, "guaranteed": guaranteed, "limit": limit}) == drawn


def test_a_status_from_before_the_last_edit_is_not_called_ready():
    policy = queue_policy() | {"metadata": {"name": "a", "generation": 2}}
    states = [queue_usage(policy | {"status": {"observedGeneration": seen}})["status"] for seen in (1, 2)]
    assert states == ["Stale", "Ready"]


def test_every_reason_to_wait_has_a_remedy():
    assert list(REMEDIES) == list(Reason)[: list(Reason).index(Reason.STARTING)]


def test_every_reason_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    assert [reason for reason in Reason if f"| `{reason}` |" not in manual] == []


@pytest.mark.parametrize(
    ("cause", "fix"),
    [
        ("dial tcp 127.0.0.1:9443: connect: connection refused", "see `kubectl get pods"),
        ('no endpoints available for service "tidegate-webhooks"', "see `kubectl get pods"),
        ("context deadline exceeded", "let the API server reach port 9443"),
        ("dial tcp 127.0.0.1:9443: i/o timeout", "let the API server reach port 9443"),
        ("tls: failed to verify certificate: x509: unknown authority", "the API server does not trust"),
    ],
)
def test_doctor_fits_the_fix_to_why_a_webhook_failed(cause, fix):
    assert fix_for(f'Post "https://127.0.0.1:9443/pods?timeout=10s": {cause}').startswith(fix)


def stored(reason=Reason.INSUFFICIENT_NODES, age=600, seen=True, state="Queued", annotations=None):
    status = render_status(Status(reason, submitted_at=NOW - age, queued_at=NOW - age))
    labels = {keys.STATE: state} if state else {}
    job = mpijob("train", labels=labels, annotations={keys.STATUS: status} | (annotations or {}))
    job["metadata"] |= {"uid": "1", "resourceVersion": "1"}
    return job | ({"status": {"conditions": [{"type": "Created", "status": "True"}]}} if seen else {})


@pytest.mark.parametrize(
    ("job", "finding"),
    [
        (stored(), "ok 1 managed job, none overlooked"),
        (stored(Reason.PENDING, age=5, seen=False), "ok 1 managed job, none overlooked"),
        (stored(Reason.PENDING), "FAIL the controller has not looked at default/train"),
        (stored(seen=False), "FAIL mpi-operator has not looked at default/train"),
        (stored(annotations={keys.STATUS: "junk"}), "warn Tidegate cannot read default/train"),
        (
            stored(state=None, annotations={keys.RELEASED: "x"}),
            "FAIL a release was cut short for default/train",
        ),
    ],
)
def test_doctor_finds_jobs_that_are_overlooked(job, finding):
    assert [f"{each.verdict} {each.message}" for each in judge_jobs([job], NOW)] == [finding]


@pytest.mark.parametrize(("conditions", "verdict"), [(["Created"], "FAIL"), (["Created", "Suspended"], "ok")])
def test_doctor_finds_an_operator_that_starts_suspended_jobs(conditions, verdict):
    job = stored()
    job["spec"]["runPolicy"] = {"suspend": True}
    met = [{"type": kind, "status": "True"} for kind in conditions]
    job["status"] = {"startTime": "2026-01-01T00:00:00Z", "conditions": met}
    [finding] = judge_jobs([job], NOW)
    assert finding.verdict == verdict and (verdict == "ok" or "0.4 or later" in finding.fix)
