"""When a gang cannot start or loses a pod, it is mended or requeued whole. It is never stuck."""

import pytest

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import container, foreign_pod, manifest, mpijob, queue_policy
from sandbox.client import ApiError

pytestmark = pytest.mark.usefixtures("tidegate")


def requeues(job):
    """By UID, because an Event about an earlier test's job of this name can be posted late."""
    uid = job.get()["metadata"]["uid"]
    return [event for event in job.events("Requeued") if event["involvedObject"]["uid"] == uid]


def wait_requeued(job):
    event = job.wait(lambda: requeues(job), "requeued")[0]
    return event["message"]


def forbid_pod(box, name):
    """By a rule of the API server, which Tidegate cannot foresee."""
    group = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    check = {"expression": f"object.metadata.name != '{name}'", "message": "not that pod"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    box.api.create(manifest(group, "ValidatingAdmissionPolicy", name, spec=policy))
    binding = {"policyName": name, "validationActions": ["Deny"]}
    box.api.create(manifest(group, "ValidatingAdmissionPolicyBinding", name, spec=binding))

    def is_refused():
        try:
            box.api.create(foreign_pod(name), dryRun="All")
        except ApiError as error:
            return "not that pod" in error.message
        return False

    wait_for(is_refused)


def test_no_worker_is_bound_when_the_api_server_refuses_the_last(box):
    box.add_nodes(4)
    forbid_pod(box, "refused-worker-2")
    box.api.create(queue_policy())
    earlier = len(box.writes())
    job = box.submit(mpijob("refused", 3))
    job.wait_event("not that pod")
    box.api.patch("queuepolicies", "research", {"spec": {"startTimeout": "3s"}})
    assert "not that pod" in wait_requeued(job)
    wait_for(lambda: job.state == "Queued" and not job.pods())
    assert not [write for write in box.writes()[earlier:] if "/binding" in write["requestURI"]]


def test_a_gang_that_does_not_start_in_time_gives_its_nodes_to_the_next(box):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=2, startTimeout="2s"))
    box.api.create(queue_policy("patient", guaranteed=0))
    box.kubelet.slow_pull("stuck-worker-1")
    stuck = box.submit(mpijob("stuck"))
    wait_for(lambda: stuck.events("Admitted"))
    waiting = box.submit(mpijob("waiting", queue="patient"))
    wait_requeued(stuck)
    waiting.wait_running()
    assert stuck.state == "Queued"
    wait_for(lambda: not stuck.workers)


def test_a_worker_whose_node_is_taken_before_it_binds_goes_elsewhere(box):
    box.add_nodes(3)
    box.api.create(queue_policy(guaranteed=3))
    box.scheduler.kill()
    job = box.submit(mpijob("train"))
    pinned = wait_for(lambda: [pod for pod in job.workers if not pod["spec"].get("schedulingGates")])
    required = pinned[0]["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    [planned] = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
    box.api.create(foreign_pod("intruder", 8, planned))
    box.scheduler.start()
    assert planned not in job.wait_running().nodes


def test_a_rigid_job_that_loses_a_node_with_no_spare_is_requeued_whole(box):
    box.add_nodes(3)
    box.api.create(queue_policy(guaranteed=3, recoveryTimeout="1s"))
    job = box.submit(mpijob("train", 3, launcher={"nodeSelector": {keys.HOSTNAME: "node-0"}}))
    job.wait_running().wait_reason("Running")
    box.kubelet.lose_node("node-2")
    wait_requeued(job)
    wait_for(lambda: job.state == "Queued" and not job.pods())
    box.add_node("node-3")
    assert job.wait_running().nodes == ["node-0", "node-1", "node-3"]


def test_a_not_ready_node_requeues_the_gang_and_frees_the_healthy_nodes(box):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=2, recoveryTimeout="1s"))
    job = box.submit(mpijob("train", launcher={"nodeSelector": {keys.HOSTNAME: "node-0"}}))
    job.wait_running().wait_reason("Running")
    box.kubelet.set_node_ready("node-1", False)
    wait_requeued(job)
    assert box.submit(mpijob("small", 1)).wait_running().nodes == ["node-0"]


@pytest.mark.parametrize("role", ["worker", "launcher"])
def test_a_drained_gang_is_requeued_and_keeps_its_place(box, role):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=2))
    job = box.submit(mpijob("train")).wait_running()
    job.wait_reason("Running")
    behind = box.submit(mpijob("behind"))
    behind.wait_reason("InsufficientQuota", "InsufficientNodes")
    before = job.uids
    box.api.evict(job.pods(role)[0]["metadata"]["name"])
    wait_requeued(job)
    wait_for(lambda: len(job.ready_workers) == 2 and not before & {p["metadata"]["uid"] for p in job.workers})
    assert behind.state == "Queued"


@pytest.mark.parametrize("how", ["finish", "evict"])
def test_a_failed_worker_whose_pod_remains_does_not_strand_the_job(box, how):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=2, recoveryTimeout="1s"))
    job = box.submit(mpijob("train")).wait_running()
    job.wait_reason("Running")
    failed = job.workers[1]["metadata"]["uid"]
    box.kubelet.evict("train-worker-1") if how == "evict" else box.kubelet.finish(
        "train-worker-1", exit_code=1
    )
    wait_for(lambda: failed not in job.uids)
    job.wait_running(2).wait_state("Admitted")


def test_a_worker_that_grew_a_sidecar_is_planned_again_at_its_real_size(box, mutate_workers):
    sidecar = container(name="mesh", resources={"requests": {"cpu": "4"}})
    mutate_workers([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])
    box.add_node("tight", resources={"cpu": 2})
    box.api.create(queue_policy(guaranteed=1))
    job = box.submit(mpijob("train", 1))
    job.wait(lambda: job.events("Admitted"), "admitted on its declared size")
    job.wait_reason("NeverFits", "InsufficientNodes")
    assert not job.nodes
    box.add_node("wide", resources={"cpu": 4})
    assert job.wait_running().nodes == ["wide"]
    assert sum(event.get("count", 1) for event in requeues(job)) <= 1


def test_a_job_whose_launcher_succeeded_while_it_was_stopped_finishes_and_is_not_started_again(box, tidegate):
    box.add_nodes(2)
    box.api.create(queue_policy())
    job = box.submit(mpijob("close-call")).wait_running()
    job.annotate(keys.PAUSED, "true")
    wait_for(lambda: "Suspended" in job.conditions and not job.pods())
    box.operator.freeze()
    box.api.patch("jobs", "close-call-launcher", {"status": {"succeeded": 1}}, subresource="status")
    job.annotate(keys.PAUSED, None)
    wait_for(lambda: "its launcher has ended" in tidegate.controller.logs())
    box.operator.thaw()
    assert job.wait_state("Finished").status["starts"] == 1


def test_the_user_is_told_why_the_launcher_cannot_be_made(box, tidegate):
    box.add_nodes(2)
    box.api.create(queue_policy())
    job = box.submit(mpijob("train", launcher={"serviceAccountName": "mistyped"}))
    wait_for(lambda: "mistyped" in str(box.api.list("events", "default", fields="reason=FailedCreate")))
    explanation = " ".join(tidegate.cli("explain", "train").stdout.split())
    assert "launcher not created yet" in explanation and '"mistyped" not found' in explanation
    box.api.patch("queuepolicies", "research", {"spec": {"startTimeout": "1s"}})
    assert '"mistyped" not found' in wait_requeued(job)
