"""What becomes of users' writes to an MPIJob."""

from dataclasses import replace

import pytest

from admission.kinds.mpijob.adapter import MPIJOB
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.status import Measured, render_status
from sandbox.builders import container, horovodrun, mpijob
from tests.support.reviewed import LAUNCHER, REMOVED, WORKER, admitted, annotated, created, edited, review_job


def limits(**amounts):
    return {"containers": [container(resources={"limits": amounts})]}


def test_a_new_job_is_suspended_and_labelled_and_otherwise_left_as_written():
    written = mpijob("train")
    stored, warnings = review_job(written, None, None)
    expected = edited(written, "spec.runPolicy", {"suspend": True, "cleanPodPolicy": "Running"})
    for role in (WORKER, LAUNCHER):
        expected = edited(expected, f"{role}.template.metadata.labels", {keys.MANAGED: "true"})
    assert (stored["spec"], MPIJOB.parse(stored).state, warnings) == (expected["spec"], "Queued", [])
    assert written == mpijob("train")


def test_a_second_review_changes_nothing_but_the_time():
    once = created(mpijob("train", None, command=horovodrun(2, 4)))
    twice, _ = review_job(once, None, None)
    assert (twice["spec"], MPIJOB.parse(twice).status.declared, MPIJOB.parse(twice).replicas) == (
        once["spec"],
        (2, 4),
        2,
    )
    assert review_job(once, once, None) == (once, [])


def test_a_grant_cannot_be_forged_at_submit_or_later():
    forged = admitted(mpijob("train"))
    for job in (created(forged), review_job(forged, created(mpijob("train")), None)[0]):
        assert (MPIJOB.parse(job).state, MPIJOB.parse(job).suspended, MPIJOB.parse(job).status.grant) == (
            "Queued",
            True,
            None,
        )


def test_the_original_manifest_changes_nothing_in_a_job_that_has_grown():
    manifest = mpijob("train", 2, command=horovodrun(2, 8))
    running = admitted(manifest, replicas=6)
    assert review_job(manifest, running, None)[0] == running


def test_the_maximum_that_replicas_gave_outlives_a_shrink():
    manifest = mpijob(
        "train", 4, command=["horovodrun", "-np", "2", "--host-discovery-script", "x", "python", "t.py"]
    )
    shrunk = admitted(manifest, replicas=2)
    assert MPIJOB.parse(review_job(shrunk, shrunk, None)[0]).status.declared == (2, 4)


def test_a_default_queue_takes_every_job_and_survives_a_replace():
    manifest = mpijob("train", queue=None)
    stored = created(manifest, "team")
    assert (MPIJOB.parse(stored).queue, MPIJOB.parse(created(mpijob("train"), "team")).queue) == (
        "team",
        "research",
    )
    assert review_job(manifest, stored, None)[0] == stored


def test_removing_a_mistyped_queue_returns_a_job_to_the_default():
    stored = created(mpijob("train", queue="typo"), "team")
    corrected = edited(stored, ("metadata", "labels", keys.QUEUE), REMOVED)
    assert MPIJOB.parse(review_job(corrected, stored, None)[0]).queue == "team"


def test_pausing_ends_the_grant_survives_a_replace_and_ends_with_the_annotation():
    running = admitted(mpijob("train"))
    paused, _ = review_job(annotated(running, keys.PAUSED, "true"), running, None)
    assert (MPIJOB.parse(paused).state, MPIJOB.parse(paused).suspended) == ("Paused", True)
    assert review_job(mpijob("train"), paused, None)[0] == paused
    assert (
        MPIJOB.parse(review_job(annotated(paused, keys.PAUSED, REMOVED), paused, None)[0]).state == "Queued"
    )


def test_resuming_forgets_what_admission_did_to_its_pods():
    job = created(mpijob("train", annotations={keys.PAUSED: "true"}))
    status = replace(MPIJOB.parse(job).status, measured={"worker": Measured(()), "launcher": Measured(())})
    paused = annotated(job, keys.STATUS, render_status(status))
    resumed = MPIJOB.parse(review_job(annotated(paused, keys.PAUSED, REMOVED), paused, None)[0]).status
    assert resumed.measured == {}


def test_a_change_to_suspend_is_undone_with_a_warning_that_names_paused():
    running = admitted(mpijob("train"))
    stored, [warning] = review_job(edited(running, "spec.runPolicy.suspend", True), running, None)
    assert stored == running and keys.PAUSED in warning


def test_a_client_that_respells_quantities_has_edited_nothing():
    running = admitted(mpijob("train", worker=limits(cpu=2)))
    respelled = edited(running, f"{WORKER}.template.spec", limits(cpu="2000m") | {"resources": {}})
    assert MPIJOB.parse(review_job(respelled, running, None)[0]).state == "Admitted"


@pytest.mark.parametrize(
    ("path", "value", "fix"),
    [
        (("metadata", "labels", keys.QUEUE), "other", "pause the job"),
        (("metadata", "labels", keys.QUEUE), REMOVED, "cannot be opted out"),
        (("metadata", "annotations", keys.RELEASED), "true", "needs the verb"),
        (f"{WORKER}.replicas", 3, "pause the job"),
        (f"{WORKER}.template.spec.nodeSelector", {"a": "b"}, "pause the job"),
        ("spec.slotsPerWorker", 8, "pause the job"),
        (f"{LAUNCHER}.template.spec.nodeSelector", {"a": "b"}, "would ignore it"),
        ("spec.runPolicy.backoffLimit", 1, "would ignore it"),
        ("spec.runPolicy.activeDeadlineSeconds", 1, "would ignore it"),
    ],
)
def test_an_edit_that_would_be_ignored_or_break_the_accounts_is_refused(path, value, fix):
    running = admitted(mpijob("train"))
    with pytest.raises(InvalidField, match=fix):
        review_job(edited(running, path, value), running, None)


def test_an_existing_job_cannot_be_opted_in_but_one_from_before_the_install_is_not_touched():
    with pytest.raises(InvalidField, match="cannot be opted in"):
        review_job(mpijob("train"), mpijob("train", queue=None), None)
    assert review_job(mpijob("train", 0), mpijob("train", 0), None) == (mpijob("train", 0), [])


@pytest.mark.parametrize(
    ("job", "field"),
    [
        (mpijob("x" * 55), "metadata.name"),
        (mpijob("x" * 54, 11), "metadata.name"),
        (mpijob("1st"), "metadata.name"),
        (mpijob("a.b"), "metadata.name"),
        (mpijob("train", 0), f"{WORKER}.replicas"),
        (mpijob("train", None), f"{WORKER}.replicas"),
        (mpijob("train", "two"), f"{WORKER}.replicas"),
        (mpijob("train", 2**31), f"{WORKER}.replicas"),
        (mpijob("train", command=horovodrun(1, 10_001)), keys.MAX_NP),
        (mpijob("train", command=horovodrun(5000, 5000)), keys.MIN_NP),
        (mpijob("train", command=horovodrun(1, 2), runLauncherAsWorker=True), "runLauncherAsWorker"),
        (edited(mpijob("train"), f"{LAUNCHER}.replicas", 2), f"{LAUNCHER}.replicas"),
        (edited(mpijob("train"), LAUNCHER, REMOVED), LAUNCHER),
        (edited(mpijob("train"), f"{WORKER}.restartPolicy", "Always"), "restartPolicy"),
        (edited(mpijob("train"), "spec.mpiReplicaSpecs.worker", {}), "spec.mpiReplicaSpecs"),
        (mpijob("train", worker={"containers": []}), "containers"),
        (mpijob("train", worker={"containers": {"name": "main"}}), "containers"),
        (mpijob("train", worker={"nodeSelector": ["a"]}), "nodeSelector"),
        (mpijob("train", worker={"nodeName": "n0"}), "nodeName"),
        (mpijob("train", worker=limits(cpu=-1)), "limits[cpu]"),
        (mpijob("train", worker=limits(**{keys.GPU: "500m"})), f"limits[{keys.GPU}]"),
        (
            mpijob("train", worker={"containers": [container(resources={"requests": {keys.GPU: 1}})]}),
            "requests",
        ),
        (mpijob("train", annotations={keys.PAUSED: "yes"}), keys.PAUSED),
        (mpijob("train", annotations={keys.DRAIN_TIMEOUT: "5"}), keys.DRAIN_TIMEOUT),
        (mpijob("train", annotations={keys.REQUIRED_TOPOLOGY: "a rack"}), keys.REQUIRED_TOPOLOGY),
        (mpijob("train", labels={keys.KUEUE_QUEUE: "q"}), keys.KUEUE_QUEUE),
        (mpijob("train", labels={keys.QUEUE: ""}), keys.QUEUE),
        (mpijob("train", run_policy={"managedBy": "kueue.x-k8s.io/multikueue"}), "managedBy"),
    ],
)
def test_a_job_that_would_never_start_is_refused_with_the_field_and_the_fix(job, field):
    with pytest.raises(InvalidField) as refusal:
        created(job)
    assert field in refusal.value.field and "; " in refusal.value.problem


@pytest.mark.parametrize(
    "job",
    [
        mpijob("x" * 54, 10),
        mpijob("train", 10_000),
        edited(mpijob("train"), WORKER, REMOVED),
        edited(edited(mpijob("train"), "metadata.name", REMOVED), "metadata.generateName", "train-"),
    ],
)
def test_a_job_at_the_edge_of_what_is_allowed_is_accepted(job):
    assert created(job)["metadata"]["labels"][keys.STATE] == "Queued"


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (mpijob("train", run_policy={"cleanPodPolicy": "None"}), "keeps a finished job's GPUs"),
        (mpijob("train", run_policy={"suspend": True}), keys.PAUSED),
        (mpijob("train", annotations={"tidegate.io/minnp": "1"}), "means nothing"),
        (mpijob("train", command=horovodrun(1, 9000)), "all that its host list can hold"),
    ],
)
def test_a_likely_mistake_gets_a_warning(job, words):
    assert any(words in warning for warning in review_job(job, None, None)[1])
