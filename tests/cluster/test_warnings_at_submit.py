"""What a user hears from the real API server about a job's mistakes."""

from admission.model import keys
from sandbox.builders import mpijob, priority_class, queue_policy
from sandbox.faultproxy import FaultProxy


def test_each_mistake_is_told_once_and_a_new_queue_is_no_mistake(box, tidegate):
    box.add_namespace("team", {keys.DEFAULT_QUEUE: "research"})  # Two webhooks see its jobs.
    classes = {"priorityClassName": "urgent", "runtimeClassName": "absent"}
    box.submit(mpijob("lost", queue="typo", namespace="team", worker=classes))
    assert [each.split()[3] for each in box.api.warnings] == ["QueuePolicy", "PriorityClass", "RuntimeClass"]

    box.api.create(priority_class("urgent", 5))
    box.api.create(queue_policy("fresh", namespaceSelector={"matchLabels": {keys.DEFAULT_QUEUE: "research"}}))
    job = box.submit(mpijob("sound", queue="fresh", namespace="team", worker={"priorityClassName": "urgent"}))
    assert box.api.warnings == []
    job.annotate(keys.REQUIRED_TOPOLOGY, "rack")
    [warning] = box.api.warnings
    assert "no pool of queue fresh has the topology label" in warning


def test_webhooks_that_may_not_read_the_queues_start_and_accept_jobs(box, install):
    with FaultProxy(box) as proxy:
        proxy.inject(403, "queuepolicies")
        proxy.inject("stall", "runtimeclasses")
        account = box.service_account_kubeconfig("tidegate-webhooks", keys.NAMESPACE)
        install.start_webhooks(env={"KUBECONFIG": str(proxy.kubeconfig(account))})
        classes = {"priorityClassName": "absent", "runtimeClassName": "absent"}
        job = box.submit(mpijob("train", queue="typo", worker=classes))
        [warning] = box.api.warnings
    assert "there is no PriorityClass" in warning and job.state == "Queued"
