"""What holds for every job kind. A plain `hack/test` runs the first test, and `hack/test slow` the others."""

import json

import pytest

from admission.kinds.registry import role_of
from admission.model import keys
from admission.model.metadata import annotations_of, labels_of
from sandbox import ApiError, wait_for
from sandbox.builders import capacity_pool, container, foreign_pod, manifest, priority_class, queue_policy
from sandbox.kinds import batch_job
from sandbox.reset import reset
from tests.support.kinds import ALL
from tests.support.kueue_peer import Kueue
from tests.support.steps import add_nodes, add_queue, edit_queue

pytestmark = pytest.mark.usefixtures("tidegate")
NO_ROOM = ("InsufficientQuota", "InsufficientNodes")


def of(kinds, slow=True):
    marks = [pytest.mark.slow] if slow else []
    return pytest.mark.parametrize("kind", [pytest.param(each, id=each.name, marks=marks) for each in kinds])


every_kind = of(ALL)
every_gang = of(kind for kind in ALL if kind.most_pods > 1)
every_kind_that_comes_back = of(kind for kind in ALL if kind.comes_back)


def running(job, pods):
    job.wait_running(pods).wait_reason("Running")
    return job


def start(box, kind, name="train", pods=2, **options):
    return running(kind.submit(box, name, pods, **options), kind.size(pods))


def one_runs_and_one_waits(box, kind):
    """There are nodes for both, and quota for one."""
    size = kind.size(2)
    box.add_nodes(2 * size)
    add_queue(box, guaranteed=size, limit=size)
    first, second = start(box, kind, "first"), kind.submit(box, "second")
    second.wait_reason("InsufficientQuota")
    return first, second


def workers(job):
    return {pod["metadata"]["uid"] for pod in job.workers}


def wait_restarted(job, before):
    job.wait(lambda: len(job.ready_workers) == len(before) and not before & workers(job), "restarted")
    job.wait_reason("Running")
    assert "Failed" not in job.conditions


def wait_off_its_nodes(job):
    job.wait(lambda: not job.nodes, "off its nodes")


@of(ALL, slow=False)
def test_of_two_jobs_that_would_deadlock_one_runs_whole_and_then_the_other(box, kind):
    size = kind.size(3)
    box.add_nodes(2 * size - 1)
    add_queue(box, guaranteed=2 * size)
    both = [kind.submit(box, name, size) for name in ("one", "two")]
    first = wait_for(lambda: next((job for job in both if job.state == "Admitted"), None))
    [second] = set(both) - {running(first, size)}
    second.wait_reason(*NO_ROOM)
    assert (first.state, second.state) == ("Admitted", "Queued")
    assert len(set(first.nodes)) == size and not second.nodes
    assert not first.get()["metadata"].get("finalizers")

    if kind.ends:
        box.finish(first)
        assert first.wait_state("Finished").status["outcome"] == "Succeeded"
    else:
        box.api.delete("statefulsets", first.name)
    running(second, size)
    wait_for(lambda: second.events("Queued") and second.events("Admitted"))


@every_kind
def test_it_waits_for_real_room_and_says_why(box, kind):
    box.add_nodes(3)
    for index in range(2):
        box.api.create(foreign_pod(f"serving-{index}", 4, f"node-{index}"))
    box.cordon("node-2")
    box.api.create(queue_policy(reserveAfter="0s"))
    huge, lost = kind.submit(box, "huge", 1, gpus=9), kind.submit(box, "lost", 1, queue="mistyped")
    job = kind.submit(box, "train", 1)
    huge.wait_reason("NeverFits")
    lost.wait_reason("QueueNotFound")
    job.wait_reason("Fragmented")
    assert not job.nodes
    box.cordon("node-2", False)
    assert running(job, 1).nodes == ["node-2"]


@every_kind
def test_it_shares_one_quota_with_other_kinds_and_is_charged_once(box, kind):
    size = kind.size(2)
    box.add_nodes(size + 2)
    add_queue(box, guaranteed=size + 1, limit=size + 1)
    start(box, kind)
    other = running(box.submit(batch_job("other", 1)), 1)
    last = kind.submit(box, "last", 1)
    last.wait_reason("InsufficientQuota")
    other.delete()
    running(last, 1)


@every_kind
def test_it_preempts_and_is_preempted_and_that_is_no_failure(box, kind):
    size = kind.size(2)
    box.add_nodes(size)
    box.api.create(priority_class("high", 100))
    add_queue(box, guaranteed=size)
    victim = start(box, kind, "victim")
    before = workers(victim)
    urgent = start(box, kind, "urgent", pod={"priorityClassName": "high"})
    assert "priority 100 against 0" in victim.wait_event("Preempted")["message"]
    urgent.wait_event("Preempting")
    if not kind.comes_back:
        assert not victim.pods()
        return
    wait_for(lambda: victim.status.get("lastRequeue", {}).get("cause") == "Preempted")
    box.api.delete("statefulsets", "urgent") if kind.name == "StatefulSet" else urgent.delete()
    wait_restarted(victim, before)


@every_kind
def test_what_it_borrowed_is_reclaimed_only_once_its_pods_are_gone(box, kind):
    size = kind.size(2)
    box.add_nodes(size)
    add_queue(box, guaranteed=0)
    add_queue(box, "owner", guaranteed=size)
    borrower = start(box, kind, "borrower")
    hang = box.kubelet.never_exit("borrower*")
    owner = box.submit(batch_job("owner", size, queue="owner"))
    owner.wait_reason("MakingRoom")
    borrower.wait_event("Preempted")
    assert not owner.pods()
    hang.release()
    running(owner, size)


@every_kind
def test_a_pause_holds_it_and_frees_its_nodes(box, kind, cli):
    size = kind.size(2)
    box.add_nodes(size)
    add_queue(box, guaranteed=size, stopPolicy="Hold")
    job = kind.submit(box, "train")
    job.wait_reason("QueueHeld")
    cli(f"pause {kind.word}/train")
    job.wait_reason("Paused")
    edit_queue(box, stopPolicy="None")
    other = running(box.submit(batch_job("other", size)), size)
    other.delete()
    wait_off_its_nodes(other)
    assert job.state == "Paused" and not job.nodes
    cli("resume train")
    before = workers(running(job, size))

    if kind.comes_back:
        job.annotate(keys.PAUSED, "true")
        job.wait(lambda: not before & job.uids and job.reason == "Paused", "paused, with its pods gone")
        cli("resume train")
        wait_restarted(job, before)


@every_kind
def test_its_manifest_can_be_applied_again_and_again_with_no_restart_and_no_bypass(box, kind):
    first, second = one_runs_and_one_waits(box, kind)
    before = first.uids
    size = kind.size(2)
    items = [*kind.manifests("first", size), *kind.manifests("second", size)] * 3
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    for how in (["apply"], ["apply", "--server-side", "--force-conflicts"]):
        box.kubectl(*how, "--validate=false", "-f", "-", stdin=text)

    forged = {"labels": {keys.STATE: "Admitted"}, "annotations": {keys.STATUS: json.dumps(first.status)}}
    spec = second.get()["spec"]
    start_now = {"runPolicy": {"suspend": False}} if "runPolicy" in spec else {"suspend": False}
    second.patch({"metadata": forged, "spec": {"schedulingGates": []} if "containers" in spec else start_now})
    box.submit(batch_job("marker", queue="missing")).wait_reason("QueueNotFound")
    assert (first.uids, first.state, second.state, second.nodes) == (before, "Admitted", "Queued", [])


@every_gang
def test_no_pod_is_bound_when_a_resource_quota_would_refuse_the_last(box, kind):
    box.add_nodes(3)
    add_queue(box)
    box.api.create(manifest("v1", "ResourceQuota", "few", spec={"hard": {f"requests.{keys.GPU}": 16}}))
    wait_for(lambda: box.api.get("resourcequotas", "few")["status"].get("used"))
    if kind.name == "PodGroup":
        with pytest.raises(ApiError, match="exceeded quota"):
            kind.submit(box, "train", 3)
        wait_for(lambda: "not all of its 3 pods" in str(box.api.get("pods", "train-0")))
    else:
        job = kind.submit(box, "train", 3)
        job.wait(lambda: "ResourceQuota" in job.status.get("message", ""), "blaming the ResourceQuota")
    assert not [pod for pod in box.api.list("pods") if pod["spec"].get("nodeName")]


@every_kind
def test_when_it_does_not_start_in_time_its_nodes_go_to_the_next(box, kind):
    size = kind.size(2)
    box.add_nodes(size)
    add_queue(box, guaranteed=size, startTimeout="3s")
    add_queue(box, "patient", guaranteed=0)
    box.kubelet.slow_pull("stuck*")
    stuck = kind.submit(box, "stuck")
    stuck.wait_event("Admitted")
    waiting = box.submit(batch_job("waiting", size, queue="patient"))
    assert "not running within 3s" in stuck.wait_event("Requeued")["message"]
    running(waiting, size)


@of(kind for kind in ALL if kind.name != "PodGroup")
def test_a_pod_whose_node_is_taken_before_it_binds_goes_elsewhere(box, kind):
    size = kind.size(2)
    box.add_nodes(size + 1)
    add_queue(box)
    box.scheduler.kill()
    job = kind.submit(box, "train")
    [planned, *_] = wait_for(
        lambda: [node for pod in job.workers if (node := annotations_of(pod).get(keys.NODE))]
    )
    box.api.create(foreign_pod("intruder", 8, planned))
    box.scheduler.start()
    assert planned not in running(job, size).nodes


@every_kind_that_comes_back
def test_when_it_loses_a_node_with_no_spare_it_is_requeued_whole(box, kind):
    add_nodes(box, 2)
    add_queue(box, recoveryTimeout="1s", lostNodeTimeout="1s")
    job = start(box, kind)
    before, launchers = workers(job), {pod["spec"]["nodeName"] for pod in job.pods("launcher")}
    box.kubelet.set_node_ready(max(set(job.nodes) - launchers), False)
    job.wait_event("Requeued")
    wait_off_its_nodes(job)
    box.add_node("spare")
    wait_restarted(job, before)
    assert "spare" in job.nodes


@every_kind_that_comes_back
def test_when_a_drain_evicts_a_pod_it_is_requeued_and_keeps_its_place(box, kind):
    box.add_nodes(2)
    add_queue(box, guaranteed=2)
    # Under Never, the training operator fails a PyTorchJob as soon as a pod is terminating.
    job = start(box, kind, **({"restart": "OnFailure", "runPolicy": {}} if kind.name == "PyTorchJob" else {}))
    behind = box.submit(batch_job("behind"))
    behind.wait_reason(*NO_ROOM)
    before, name, submitted = workers(job), job.workers[-1]["metadata"]["name"], job.status["submittedAt"]
    slow = box.kubelet.never_exit(name)
    box.api.evict(name)
    job.wait_event("Requeued")
    slow.release()
    if kind.name == "StatefulSet":  # While it has no pods, it does not exist.
        behind.delete()
    wait_restarted(job, before)
    assert job.status["submittedAt"] == submitted
    assert kind.name == "StatefulSet" or behind.state == "Queued"


@every_kind
def test_a_pod_that_fails_never_strands_its_job_or_its_nodes(box, kind):
    size = kind.size(2)
    box.add_nodes(size)
    add_queue(box, guaranteed=size, recoveryTimeout="1s")
    job = start(box, kind)
    failed = job.workers[-1]["metadata"]
    box.kubelet.finish(failed["name"], exit_code=3)

    def mended_or_over():
        mended = failed["uid"] not in workers(job) and len(job.ready_workers) == size
        return mended or not job.nodes

    job.wait(mended_or_over, "whole again, or off its nodes")


@every_kind_that_comes_back
def test_a_pod_that_grew_a_sidecar_is_planned_again_at_its_real_size(box, kind, mutate_workers):
    sidecar = container(name="mesh", resources={"requests": {"cpu": "4"}})
    mutate_workers([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])
    box.add_node("tight", resources={"cpu": 2})
    add_queue(box, guaranteed=1)
    job = kind.submit(box, "train", 1)
    job.wait_reason("NeverFits", "InsufficientNodes")
    assert not job.nodes
    box.add_node("wide", resources={"cpu": 4})
    assert running(job, 1).nodes == ["wide"]


@every_kind
def test_with_tidegate_down_it_runs_on_and_a_new_controller_disturbs_nothing(box, tidegate, kind):
    size = kind.size(2)
    box.add_nodes(2 * size)
    add_queue(box, guaranteed=size, limit=size)
    job, waiting, doomed = start(box, kind), kind.submit(box, "waiting"), kind.submit(box, "doomed")
    doomed.wait_reason("InsufficientQuota")
    before = job.uids
    tidegate.stop_controllers()
    tidegate.stop_webhooks()
    box.api.delete("statefulsets", "doomed") if kind.name == "StatefulSet" else doomed.delete()
    wait_for(lambda: not doomed.pods())
    unmanaged = kind.submit(box, "unmanaged", queue=None, gpus=0)
    unmanaged.wait(lambda: len(unmanaged.ready_workers) == size, "running")

    tidegate.start()
    box.submit(batch_job("marker", queue="missing")).wait_reason("QueueNotFound")
    assert (job.uids, job.reason, waiting.reason) == (before, "Running", "InsufficientQuota")


@every_kind
def test_a_user_sees_it_listed_and_explained(box, kind, cli, cli_as):
    size = kind.size(2)
    box.add_nodes(size)
    add_queue(box, guaranteed=2 * size)
    start(box, kind, "first")
    kind.submit(box, "second").wait_reason("InsufficientNodes")
    user = cli_as("user", "view")
    wait_for(lambda: user("jobs", None).exit_code == 0)
    listed = [(job["kind"].lower(), job["name"], job["state"]) for job in user.json("jobs")["items"]]
    assert listed == [(kind.word, "first", "Admitted"), (kind.word, "second", "Queued")]
    said = user.json(f"explain {kind.word}/second")["explanation"]
    assert said["reason"][0].startswith("InsufficientNodes") and f"8 {keys.GPU}" in " ".join(said["needs"])
    assert "first" in cli.json("explain second")["explanation"]["heldBy"][0]
    assert "node-0" in cli("explain first").stdout
    wait_for(lambda: cli("queues").stdout.splitlines()[1].split()[3] == str(8 * size))


@every_kind
def test_a_release_lets_it_run_on_or_start_with_tidegate_down(box, tidegate, kind, cli):
    first, second = one_runs_and_one_waits(box, kind)
    before = first.uids
    tidegate.stop_controllers()
    tidegate.stop_webhooks()
    said = cli("release --all").stdout
    assert "first released: it runs on" in said and "second released: it starts now" in said
    if kind.name != "StatefulSet":  # whose template goes on asking for the queue
        second.wait(lambda: len(second.ready_workers) == kind.size(2), "running")
    assert first.uids == before
    assert not {keys.STATE, keys.QUEUE} & (labels_of(first.get()) | labels_of(second.get())).keys()
    assert not any(map(role_of, box.api.list("pods")))


@pytest.fixture
def kueue(box):
    kueue = Kueue(box)
    kueue.install()
    yield kueue
    reset(box)
    kueue.sweep()
    kueue.stop()


@every_kind
def test_kueue_can_own_its_quota(box, kind, kueue):
    size = kind.size(2)
    kueue.set_up(nodes=2 * size, quota=size)
    first, second = start(box, kind, "first"), kind.submit(box, "second")
    second.wait_reason("WaitingForKueue")
    assert len(box.api.list("workloads")) == 2 and not second.nodes
    kueue.activate(first, False)
    running(second, size)
    assert not first.nodes


@every_gang
def test_all_its_pods_keep_to_a_required_rack(box, kind):
    for node in ("a-0", "a-1", "b-0", "c-0", "c-1", "c-2"):
        box.add_node(node, labels={"rack": node[0]})
    box.api.create(capacity_pool("racked", {}, topology=["rack"]))
    add_queue(box, guaranteed=6, pool="racked")
    box.cordon("c-2")
    job = kind.submit(box, "train", 3, annotations={keys.REQUIRED_TOPOLOGY: "rack"})
    assert "rack" in job.wait_reason("Fragmented")["message"]
    box.cordon("c-2", False)
    assert running(job, 3).nodes == ["c-0", "c-1", "c-2"]


@every_kind
def test_a_job_is_paused_at_its_time_limit_and_goes_on_when_that_is_raised(box, kind):
    add_nodes(box, 2)
    add_queue(box, guaranteed=2)
    job = start(box, kind, annotations={keys.TIME_LIMIT: "1h"})
    before = workers(job)
    for pod in job.pods() if kind.word == "podgroup" else ():
        box.api.patch("pods", pod["metadata"]["name"], {"metadata": {"annotations": {keys.TIME_LIMIT: "1s"}}})
    if kind.word != "podgroup":
        job.annotate(keys.TIME_LIMIT, "1s")
    if kind.name == "StatefulSet":  # Its next pods have the template's limit, and so go on.
        job.wait_event("TimeLimit")
        wait_restarted(job, before)
        assert job.status["runSeconds"] >= 1
        return
    job.wait_event("paused at its time limit of 1s")
    wait_for(lambda: not job.workers)
    if kind.comes_back:
        assert (job.state, job.reason) == ("Paused", "TimeLimit") and job.status["runSeconds"] >= 1
        job.annotate(keys.TIME_LIMIT, "1h")
        wait_restarted(job, before)
