"""An upgrade must understand what earlier releases left on jobs and pods. Each release adds a file."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from admission.cluster.resources import MPIJOBS_V1
from admission.controller.observer import Observer, key_of
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.quantities import ONE
from admission.model.reasons import Cause, Reason
from admission.model.status import Requeue, parse_status, status_json
from admission.planner import queries
from admission.planner.plan import plan
from admission.planner.view import View

RELEASES = sorted(Path(__file__).parent.glob("*.yaml"))
# The fields of version 1 that a cluster at rest does not show.
SELDOM_SEEN = """{"version": 1, "reason": "Recovering", "message": "",
"pool": "h100", "minNp": 8, "maxNp": 16, "maxDrainSeconds": 600, "fromKueue": true,
"admittedAt": "2026-01-01T00:00:02.000000Z", "resizedAt": "2026-01-01T00:00:04.000000Z",
"runningAt": "2026-01-01T00:00:03.000000Z", "degradedAt": "2026-01-01T00:00:05.000000Z",
"declared": {"minNp": 8, "maxNp": 32}, "submittedReplicas": 2,
"submittedAt": "2026-01-01T00:00:00.000000Z", "queuedAt": "2026-01-01T00:00:01.000000Z",
"starts": 3, "requeues": 2, "failedStarts": 1, "notBefore": "2026-01-01T00:00:01.500000Z",
"lastRequeue": {"cause": "PlacementLost", "message": ""}, "leavingFor": ["vision/urgent"],
"measuredWorker": {"requests": {"cpu": "4", "pods": "1"}, "selector": [],
                   "terms": [[{"key": "zone", "operator": "In", "values": ["a"]}]]},
"measuredLauncher": {"requests": {"pods": "1"}, "terms": null,
                     "selector": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}}"""
# Those of other kinds, time limits, backfill, reports and start estimates.
ADDED_LATER = """{"pods": 2, "procsPerWorker": 8, "gpus": 16, "countedAt": "2026-01-01T00:00:04.000000Z",
"timeLimitSeconds": 3600, "runSeconds": 12.5, "gpuSeconds": 200, "hearsReports": true,
"backfill": {"until": "2026-01-01T02:00:00.000000Z", "aheadOf": "vision/large"},
"progress": {"done": 0.25, "gpuSeconds": 150, "rates": [[2, 10.5]]},
"startsBy": "2026-01-01T03:00:00Z", "startsByNote": "if nothing changes"}"""

FIRST_REASONS = """Pending Invalid QueueNotFound NamespaceNotAllowed QueueHeld NeverFits InsufficientQuota
InsufficientNodes Fragmented BehindStarvedJob MakingRoom Stopping Backoff WaitingForKueue Starting Running
Recovering NotResizable Paused Finished PodsRemain"""
FIRST_CAUSES = """SpareCapacity WaitingGang Rebalance QuotaLowered RangeEdited NodeCordoned WorkerLost
Neighbour Preempted Reclaimed Kueue StartTimeout RecoveryTimeout PodEvicted PlacementLost QueueDrained"""


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def stored(request):
    return yaml.safe_load(request.param.read_text())


def test_a_new_controller_has_the_same_accounts_and_at_most_rewords_a_message(stored):
    view = View()
    for feed in Observer(view).feeds:
        for obj in stored.get(feed.resource.plural, ()) if feed.resource is not MPIJOBS_V1 else ():
            feed.put(key_of(obj), obj)

    for change in plan(view, stored["at"]).changes:
        job, update = change.job, change.update
        assert not (change.memberships or change.deletions or change.ungates)
        assert (update.state, update.replicas) == (job.state, job.replicas)
        assert replace(update.status, message=job.status.message) == job.status
    assert {
        name: (gang.state, gang.assigned_workers) for (_, name, _), gang in view._cluster.gangs.items()
    } == {
        "rigid": ("Admitted", 2),
        "elastic": ("Admitted", 3),  # of four replicas: worker 1 is a hole
        "evicted": ("Queued", 0),
        "paused": ("Paused", 0),
        "finished": ("Finished", 0),
    }
    assert queries.queues(view)["research"].usage[0].figures.used == 40 * ONE


def test_new_webhooks_pass_a_stored_job_unchanged(stored):
    for job in stored["mpijobs"]:
        reviewed, _ = review(MPIJOB, job, job, None)
        assert (reviewed["spec"], reviewed["metadata"]["labels"]) == (job["spec"], job["metadata"]["labels"])
        before, after = (json.loads(each["metadata"]["annotations"][keys.STATUS]) for each in (job, reviewed))
        assert before.items() <= after.items()


def test_every_field_of_a_version_1_status_survives():
    document = json.loads(SELDOM_SEEN) | json.loads(ADDED_LATER)
    status = parse_status(json.dumps(document))
    assert document.items() <= status_json(status).items() and not status.unread


def from_a_later_release():
    document = json.loads(SELDOM_SEEN) | {"reason": "WaitingForNodes", "served": {"gpuSeconds": 5}}
    document["lastRequeue"] = {"cause": "PowerCut", "message": "", "window": "r7"}
    document["declared"]["step"] = 8
    return document


def test_what_a_later_release_added_survives_the_controllers_writes():
    later = from_a_later_release()
    status = parse_status(json.dumps(later))
    assert later.items() <= status_json(status).items()
    rewritten = status_json(replace(status, starts=4, last_requeue=Requeue(Cause.PREEMPTED, "why")))
    assert rewritten == later | {"starts": 4, "lastRequeue": {"cause": "Preempted", "message": "why"}}


def test_what_a_later_release_added_survives_a_users_write_and_stops_no_job(stored):
    job = next(job for job in stored["mpijobs"] if job["metadata"]["name"] == "rigid")
    annotations = job["metadata"]["annotations"]
    added = {name: from_a_later_release()[name] for name in ("reason", "served", "lastRequeue")}
    annotations[keys.STATUS] = json.dumps(json.loads(annotations[keys.STATUS]) | added)
    reviewed, _ = review(MPIJOB, job, job, None)
    assert added.items() <= json.loads(reviewed["metadata"]["annotations"][keys.STATUS]).items()
    assert reviewed["spec"] == job["spec"]


def test_the_first_release_knows_every_reason_and_cause_that_this_one_writes():
    """It calls a job with any other damaged. A new one must wait for a feature that is off by default."""
    of_other_kinds = {Reason.INCOMPLETE}  # It reads only mpi-operator's MPIJobs.
    of_features = {Reason.TIME_LIMIT, Reason.USER_LIMIT, Reason.QUEUE_HAS_CHILDREN}
    of_features |= {Reason.SCALING_UP, Reason.SCALE_UP_FAILED}
    assert set(Reason) - of_other_kinds - of_features == set(FIRST_REASONS.split())
    never_stored = {Cause.NODE_TERMINATING, Cause.SCALE_DOWN}  # They only shrink a job.
    assert set(Cause) - never_stored - {Cause.MAINTENANCE} == set(FIRST_CAUSES.split())
