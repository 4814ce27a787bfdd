"""The annotations about time, and what a pod is fitted with for the notice."""

import json
from dataclasses import replace

import pytest

from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.pods.single import POD
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.reasons import Reason, State
from admission.model.status import render_status
from admission.model.timing import NO_TIMING, Timing
from sandbox.builders import container, horovodrun, mpijob
from sandbox.kinds import plain_pod
from tests.support.reviewed import REMOVED, admitted, annotated, created, edited, review_job, worker
from webhooks.reviews.pods import review_pod

NOTICE = {keys.DRAIN_TIMEOUT: "2m"}


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        (keys.TIME_LIMIT, "2d", "write one such as 90s, 5m or 1h30m"),
        (keys.TIME_LIMIT, "01:30:00", "write one such as 90s, 5m or 1h30m"),
        (keys.TIME_LIMIT, "-1h", "is not a duration"),
        (keys.TIME_LIMIT, "0", "write at least 1s, or remove it"),
        (keys.NOTICE_SIGNAL, "KILL", "write one of USR1, USR2"),
        (keys.NOTICE_SIGNAL, "USR1; reboot", "write one of USR1, USR2"),
        (keys.RESTARTABLE, "yes", 'write "true" or "false"'),
    ],
)
def test_a_bad_value_is_refused_but_one_from_the_first_release_stops_no_job(key, value, fix):
    with pytest.raises(InvalidField, match=fix) as refusal:
        created(mpijob("train", annotations={key: value}))
    assert refusal.value.field == f"metadata.annotations[{key}]"
    stored = annotated(admitted(mpijob("train")), key, value)
    assert MPIJOB.parse(review_job(stored, stored)[0]).timing == NO_TIMING


@pytest.mark.parametrize("signal", ["USR1", "SIGUSR1", "usr1", "10"])
def test_the_annotations_are_read_without_a_warning(signal):
    annotations = {keys.TIME_LIMIT: "1h30m", keys.NOTICE_SIGNAL: signal, keys.RESTARTABLE: "true"}
    job, warnings = review_job(
        mpijob("train", annotations=annotations, run_policy={"activeDeadlineSeconds": 60})
    )
    assert (MPIJOB.parse(job).timing, warnings) == (Timing(5400, 60, True, 10, True), [])


def test_a_pause_keeps_the_time_run_and_no_write_of_a_users_lifts_a_time_limit():
    running = admitted(mpijob("train"))
    paused, _ = review_job(annotated(running, keys.PAUSED, "true"), running)
    status = MPIJOB.parse(paused).status
    assert status.run_seconds > 10**9 and status.gpu_seconds == pytest.approx(16 * status.run_seconds)

    at_limit = annotated(paused, keys.STATUS, render_status(replace(status, reason=Reason.TIME_LIMIT)))
    at_limit = annotated(at_limit, keys.PAUSED, REMOVED)
    forged = annotated(at_limit, keys.STATUS, render_status(replace(status, run_seconds=0)))
    job = MPIJOB.parse(review_job(edited(forged, "spec.runPolicy.suspend", False), at_limit)[0])
    assert (job.state, job.suspended, job.status.run_seconds) == (State.PAUSED, True, status.run_seconds)


def test_a_rigid_pod_is_fitted_only_if_its_job_asks():
    own = {"preStop": {"exec": {"command": ["goodbye"]}}}
    pod = worker(containers=[container(8, command=["/usr/sbin/sshd", "-De"], lifecycle=own)])
    assert "volumes" not in review_pod(pod, admitted(mpijob("train")))["spec"]

    job = admitted(mpijob("train", annotations=NOTICE))
    fitted = review_pod(pod, job)
    [main] = fitted["spec"]["containers"]
    assert main["command"] == ["/bin/sh", "/opt/tidegate/begin.sh", "/usr/sbin/sshd", "-De"]
    assert main["lifecycle"]["preStop"]["exec"]["command"][1:] == [
        "/opt/tidegate/notice.sh",
        "120",
        "150",
        "goodbye",
    ]
    assert fitted["spec"]["terminationGracePeriodSeconds"] == 150 and "livenessProbe" not in main
    assert review_pod(fitted, job) == fitted


def test_a_plain_pod_is_fitted_at_once_and_is_planned_with_its_own_grace_period():
    pod, _ = review_job(plain_pod("train", annotations=NOTICE))
    again, warnings = review_job(pod, pod)
    assert (again["spec"], warnings) == (pod["spec"], [])
    assert pod["spec"]["terminationGracePeriodSeconds"] == 150 and POD.parse(pod).workers.template.grace == 30


@pytest.mark.parametrize("own_probe", [None, {"exec": {"command": ["alive"]}}])
def test_reports_take_the_liveness_probe_unless_the_user_has_one(own_probe):
    job = admitted(mpijob("train", command=horovodrun(2, 4)))
    status = json.loads(job["metadata"]["annotations"][keys.STATUS]) | {"hearsReports": True}
    pod = worker(containers=[container(8, **({"livenessProbe": own_probe} if own_probe else {}))])
    probe = review_pod(pod, annotated(job, keys.STATUS, json.dumps(status)))["spec"]["containers"][0][
        "livenessProbe"
    ]
    assert probe["exec"]["command"][-1] == ("alive" if own_probe else "/opt/tidegate/report.sh")
