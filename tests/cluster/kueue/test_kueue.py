"""Queues whose quota Kueue owns. These run against the stand-in and the real program alike."""

import json

import pytest
import yaml
from click.testing import CliRunner

from admission.model import keys
from sandbox.builders import (
    container,
    kueue_object,
    manifest,
    mpijob,
    priority_class,
    queue_policy,
)
from sandbox.faultproxy import FaultProxy
from sandbox.jobs import Job
from sandbox.waiting import wait_for
from tests.support.kueue_peer import elastic, launcher_uid, true_conditions
from tests.support.steps import alive, catch_up
from tidegate.cli import main
from tidegate.install import MANIFESTS

pytestmark = pytest.mark.slow


def leaving(job):
    return [pod for pod in job.workers if "deletionTimestamp" in pod["metadata"]]


def workload_writes(box):
    writes = box.writes(keys.CONTROLLER_ACCOUNT)
    return [each for each in writes if each["objectRef"]["resource"] == "workloads"]


def apply_example(box, name):
    for obj in yaml.safe_load_all((MANIFESTS / "examples" / name).read_text()):
        box.api.create(obj, fieldValidation="Strict")


def run(kubeconfig, line, code=0):
    env = {"KUBECONFIG": str(kubeconfig)}
    result = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    return result.stdout


def test_kueue_installed_later_needs_no_restart(box, tidegate, no_kueue):
    box.add_nodes(3)
    box.api.create(queue_policy("plain", guaranteed=1))
    no_kueue.policy()
    job = box.submit(mpijob("train", 2))
    plain = box.submit(mpijob("plain", 1, queue="plain")).wait_running()
    no_kueue.wait_says(job, "Kueue is not installed")
    no_kueue.wait_ready_reason("KueueNotInstalled")

    no_kueue.install()
    no_kueue.flavor("gpu")
    no_kueue.queues(gpu=2)
    job.wait_running()
    no_kueue.wait_ready_reason("Ready")
    assert no_kueue.held(job) == 2
    assert no_kueue.workloads(plain) == []


def test_the_example_grows_shrinks_for_a_batch_job_and_grows_back(box, kueue):
    box.add_node("unflavored")
    for index in range(5):
        box.add_node(f"gpu-{index}", labels={"nvidia.com/gpu.present": "true"})
    apply_example(box, "kueue.yaml")
    job = Job(box.api, "train").wait_running(2)
    launcher = launcher_uid(job)
    kueue.wait_ready_reason("Ready", "shared")
    box.api.patch("queuepolicies", "shared", {"spec": {"growDelay": "0s"}})
    assert "unflavored" not in job.wait_running(4).nodes
    wait_for(lambda: kueue.count(job, "PodsReady") == 3)
    wait_for(lambda: len(kueue.workloads(job, "extra")) == 3)  # One waits for the free node.

    drain = box.kubelet.never_exit("train-worker-*")
    apply_example(box, "kueue-batch-job.yaml")
    wait_for(lambda: leaving(job))
    assert job.status["maxNp"] == 3 * 8
    assert "Kueue took back quota" in job.wait_event("Shrunk")["message"]
    assert kueue.held(job) == 4
    assert box.api.get("jobs", "batch")["spec"]["suspend"]
    drain.release()
    wait_for(lambda: kueue.running_pods("batch") == 1)
    assert kueue.held(job) == 3

    box.api.delete("jobs", "batch")
    job.wait_running(4)
    assert launcher_uid(job) == launcher

    box.finish(job)
    wait_for(lambda: ["Finished" in true_conditions(each) for each in kueue.workloads(job)] == [True])
    job.delete()
    wait_for(lambda: not kueue.workloads(job))


def test_a_preempted_base_requeues_the_job_and_keeps_its_place(box, kueue):
    kueue.set_up(nodes=3, quota=3)
    box.api.create(priority_class("urgent", 100))
    job = box.submit(elastic()).wait_running(3)
    base = kueue.base(job)["metadata"]["uid"]

    drain = box.kubelet.never_exit("train-worker-0")
    kueue.submit_batch_job("batch", pods=3, priorityClassName="urgent")
    job.wait_reason("Stopping")
    wait_for(lambda: len(job.workers) == 1)
    kueue.wait_held(job, 2)
    assert job.status["lastRequeue"]["cause"] == "Kueue"
    assert "Preempted to accommodate" in job.status["lastRequeue"]["message"]
    drain.release()
    wait_for(lambda: kueue.running_pods("batch") == 3)
    job.wait_reason("WaitingForKueue")
    assert len(kueue.workloads(job)) == 1

    box.api.delete("jobs", "batch")
    job.wait_running(3)
    assert kueue.base(job)["metadata"]["uid"] == base
    assert job.status["requeues"] == 1


def test_a_deactivated_or_stopped_job_waits_until_kueue_lets_it_go_on(box, kueue):
    kueue.set_up(nodes=2, quota=2)
    job = box.submit(mpijob("train", 2)).wait_running()
    kueue.activate(job, False)
    kueue.wait_says(job, "is deactivated; set its spec.active to true")
    kueue.wait_held(job, 0)
    kueue.activate(job, True)
    job.wait_running()

    box.api.patch("clusterqueues", "gpus", {"spec": {"stopPolicy": "HoldAndDrain"}})
    kueue.wait_held(job, 0)
    assert alive(job) == []
    box.api.patch("clusterqueues", "gpus", {"spec": {"stopPolicy": "None"}})
    job.wait_running()
    assert job.status["starts"] == 3


def test_quota_goes_back_when_the_nodes_do_not_fit(box, kueue):
    kueue.set_up(nodes=2, quota=3, startTimeout="2s")
    job = box.submit(mpijob("train", 3))
    wait_for(lambda: kueue.base(job).get("status", {}).get("requeueState", {}).get("count"))
    assert job.pods() == []
    kueue.submit_batch_job("batch", pods=1)
    wait_for(lambda: kueue.running_pods("batch") == 1)

    box.add_nodes(1)
    box.api.delete("jobs", "batch")
    job.wait(lambda: job.status.get("starts"), "started")


def test_pods_and_extras_stay_in_the_flavors_that_kueue_gave(box, kueue):
    taint = {"key": "spot", "effect": "NoSchedule"}
    for index in range(3):
        box.add_node(f"a-{index}", labels={"reserved": "yes"})
        box.add_node(f"b-{index}", labels={"spot": "yes"}, taints=[taint])
    kueue.flavor("reserved", nodeLabels={"reserved": "yes"})
    kueue.flavor("spot", nodeLabels={"spot": "yes"}, tolerations=[taint | {"operator": "Exists"}])
    kueue.queues(reserved=1, spot=4)
    kueue.policy()
    job = box.submit(elastic()).wait_running(3)
    assert job.nodes == ["b-0", "b-1", "b-2"]
    assert len(kueue.workloads(job)) == 2  # No fourth node is free in that flavor, so no quota is asked for.

    with_gpus = {"containers": [container(8, command=["mpirun"])], "nodeSelector": {"reserved": "yes"}}
    job.delete()
    split = box.submit(mpijob("split", 2, launcher=with_gpus)).wait_running()
    assert split.launcher["spec"]["nodeName"].startswith("a-")
    assert all(node.startswith("b-") for node in split.nodes)


def test_a_job_that_leaves_the_line_gives_its_quota_back(box, tidegate, kueue):
    kueue.set_up(nodes=3, quota=2)
    job = box.submit(mpijob("train", 3))
    kueue.wait_says(job, "couldn't assign flavors")
    [kueues_own] = (
        c["message"] for c in kueue.base(job)["status"]["conditions"] if c["type"] == "QuotaReserved"
    )
    assert kueues_own in " ".join(run(box.kubeconfig, "explain train").split())
    job.patch({"spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 2}}}})
    job.wait_running(2)
    assert kueue.held(job) == 2

    base = kueue.base(job)["metadata"]["uid"]
    wait_for(lambda: kueue.count(job, "PodsReady"))
    box.api.evict("train-worker-0")
    job.wait(lambda: job.status["starts"] == 2, "started again")
    assert any(c.get("reason") == "JobRequeued" for c in kueue.base(job)["status"]["conditions"])
    assert kueue.base(job)["metadata"]["uid"] == base

    job.annotate(keys.PAUSED, "true")
    wait_for(lambda: not kueue.workloads(job))
    assert not [pod for pod in alive(job) if "nodeName" in pod["spec"]]
    job.annotate(keys.PAUSED, None)
    job.wait_running()
    kueue.policy(stopPolicy="HoldAndDrain")
    wait_for(lambda: not kueue.workloads(job))
    kueue.policy()
    job.wait_running()

    job.patch({"metadata": {"labels": {keys.STATE: None}, "annotations": {keys.RELEASED: "true"}}})
    wait_for(lambda: not kueue.workloads(job))


def test_changing_or_deleting_the_policy_stops_nothing_that_runs(box, tidegate, kueue):
    kueue.set_up(nodes=5, quota=3)
    job = box.submit(elastic(high=3)).wait_running(3)
    uids = job.uids
    waiting = box.submit(mpijob("waiting", 2))
    kueue.wait_says(waiting, "couldn't assign flavors")

    box.api.apply(queue_policy(guaranteed=5))
    waiting.wait_running()
    uids |= waiting.uids
    wait_for(lambda: not kueue.workloads(waiting))
    kueue.policy()
    third = box.submit(mpijob("third", 2))
    third.wait_reason("WaitingForKueue")

    tidegate.stop_controllers()
    box.api.delete("queuepolicies", "research")
    tidegate.start_controller()
    third.wait_reason("QueueNotFound")
    wait_for(lambda: not kueue.workloads(third))
    assert job.uids | waiting.uids == uids
    assert kueue.held(job) == 3


def test_killing_the_controller_at_each_step_leaks_no_quota(box, tidegate, kueue):
    def crash(meanwhile):
        tidegate.stop_controllers()
        meanwhile()
        tidegate.start_controller(wait=False)

    def admit():
        kueue.queues(gpu=4)
        kueue.wait_held(job, 2)

    def preempt():
        kueue.submit_batch_job("batch", pods=1)
        wait_for(lambda: kueue.count(job, "Evicted") == 1)

    def end_shrink():
        drain.release()
        wait_for(lambda: len(job.workers) == 3)

    def end_requeue():
        drain.release()
        # Killed before it suspended the job, the controller leaves gated successors, which have no node.
        wait_for(lambda: not job.nodes)

    def free_quota():
        box.api.delete("jobs", "batch")
        wait_for(lambda: not box.api.list("pods", labels="job-name=batch"))

    kueue.set_up(nodes=4, quota=0)
    job = box.submit(elastic())
    base = kueue.base(job)["metadata"]["uid"]
    crash(admit)
    wait_for(lambda: kueue.workloads(job, "extra"))
    crash(lambda: None)
    launcher = launcher_uid(job.wait_running(4))

    drain = box.kubelet.never_exit("train-worker-*")
    crash(preempt)
    wait_for(lambda: leaving(job))
    assert kueue.held(job) == 4
    crash(end_shrink)
    wait_for(lambda: kueue.running_pods("batch"))
    assert kueue.held(job) == 3
    crash(free_quota)
    assert launcher_uid(job.wait_running(4)) == launcher
    assert len(kueue.workloads(job)) == 3

    drain = box.kubelet.never_exit("train-worker-*")
    crash(lambda: kueue.activate(job, False))
    wait_for(lambda: len(leaving(job)) == 4)
    crash(end_requeue)
    wait_for(lambda: not job.workers)
    kueue.wait_held(job, 0)
    wait_for(lambda: [each["metadata"]["uid"] for each in kueue.workloads(job)] == [base])
    assert job.status["requeues"] == 1

    # Nothing is left that shows a need for Kueue but the Workload itself.
    crash(lambda: box.api.delete("queuepolicies", "research"))
    wait_for(lambda: not kueue.workloads(job))


def test_release_frees_the_quota_while_the_controller_is_down(box, tidegate, kueue):
    role = {"kind": "ClusterRole", "name": "tidegate-release"}
    binding = {"roleRef": role, "subjects": [{"kind": "User", "name": "releaser"}]}
    box.api.create(manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "releaser", **binding))
    kueue.set_up(nodes=2, quota=2)
    job = box.submit(mpijob("train", 2)).wait_running()
    tidegate.stop_controllers()
    run(box.user_kubeconfig("releaser"), "release train")
    assert kueue.workloads(job) == []
    assert len(job.ready_workers) == 2


def test_trouble_with_kueue_stops_no_other_queue_and_no_running_job(box, tidegate, kueue):
    kueue.set_up(nodes=4, quota=4)
    box.api.create(queue_policy("plain", guaranteed=1))
    job = box.submit(elastic(low=1, high=2)).wait_running(2)
    uids = job.uids
    tidegate.stop_controllers()
    with FaultProxy(box) as proxy:
        proxy.inject(403, "workloads")
        kubeconfig = proxy.kubeconfig(box.service_account_kubeconfig("tidegate-controller", keys.NAMESPACE))
        tidegate.start_controller(env={"KUBECONFIG": str(kubeconfig)})
        second = box.submit(mpijob("second", 1))
        box.submit(mpijob("plain", 1, queue="plain")).wait_running()
        kueue.wait_says(second, "cannot read Kueue's objects")
        kueue.wait_ready_reason("KueueUnreadable")

        proxy.heal()
        proxy.inject("lose", "workloads", "create", times=1)
        second.wait_running()
        assert len(kueue.workloads(second)) == 1
        assert job.uids == uids
        tidegate.stop_controllers()


def test_a_queue_names_the_set_ups_that_cannot_work(box, tidegate, kueue):
    box.add_nodes(1)
    kueue.policy()
    job = box.submit(mpijob("train", 1))
    kueue.wait_says(job, "LocalQueue training doesn't exist")
    wait_for(lambda: "training in namespace default" in kueue.wait_ready_reason("LocalQueueNotFound"))
    kueue.flavor("gpu")
    kueue.queues(preemption="Never", gpu=1)
    assert "withinClusterQueue" in kueue.wait_ready_reason("NoPreemption")
    findings = json.loads(run(box.kubeconfig, "doctor -o json", code=1))["items"]
    [finding] = (each for each in findings if "(NoPreemption)" in each["message"])
    assert finding["verdict"] == "fail"
    assert finding["fix"] == "set its preemption.withinClusterQueue to LowerPriority"
    assert tidegate.controller.metric("tidegate_queue_misconfigured", reason="NoPreemption") == 1

    job.wait_running()
    wait_for(lambda: kueue.count(job, "PodsReady"))
    catch_up(box)  # A write can be read before it is in the audit log.
    before = workload_writes(box)
    kueue.queues(gpu=1)
    kueue.wait_ready_reason("Ready")
    box.api.create(kueue_object("LocalQueue", "default", clusterQueue="gpus"))
    assert "LocalQueue named default" in kueue.wait_ready_reason("KueueManagesJobs")
    assert workload_writes(box) == before

    box.api.delete("localqueues", "default")
    kueue.flavor("racked", nodeLabels={"racked": "yes"}, topologyName="racks")
    kueue.queues(gpu=1, racked=1)
    wait_for(
        lambda: "flavor racked of ClusterQueue gpus is topology-aware" in run(box.kubeconfig, "doctor", None)
    )


def test_a_limit_ranges_maximum_holds_for_each_container_and_not_for_their_sum(box, kueue):
    kueue.set_up(nodes=4, quota=4)  # The launcher gets the maximum as its default.
    limit = {"type": "Container", "max": {keys.GPU: 4}}
    box.api.create(manifest("v1", "LimitRange", "small", spec={"limits": [limit]}))
    job = box.submit(elastic(high=3, worker={"containers": [container(4), container(4, "second")]}))
    job.wait_running(3)
    kueue.wait_held(job, 3)
