"""How pods end and how nodes fail: what every kind of kubelet can show."""

import time

from sandbox import wait_for
from sandbox.standin_kubelet import is_ready
from tests.support.kubelets import NODE, OTHER_NODE


def ending(pod):
    [container] = pod["status"]["containerStatuses"]
    state = container["state"]["terminated"]
    return pod["status"]["phase"], state["exitCode"], state["reason"]


def condition(obj, kind):
    return next((each for each in obj["status"].get("conditions", []) if each["type"] == kind), {})


def node_state(cluster):
    node = cluster.api.get("nodes", NODE)
    ready = condition(node, "Ready")
    taints = {(taint["key"], taint["effect"]) for taint in node["spec"].get("taints", [])}
    return ready["status"], ready["reason"], taints


def tainted(key):
    return {(f"node.kubernetes.io/{key}", effect) for effect in ("NoSchedule", "NoExecute")}


def test_the_exit_code_decides_the_phase(cluster):
    cluster.create("good", "exit", 0)
    cluster.create("bad", "exit", 3)
    assert ending(cluster.wait_ended("good")) == ("Succeeded", 0, "Completed")
    assert ending(cluster.wait_ended("bad")) == ("Failed", 3, "Error")
    assert not is_ready(cluster.pod("good"))


def test_a_deleted_pod_goes_as_soon_as_it_exits_and_sshd_succeeds(cluster):
    for name in ("serve", "sshd"):
        cluster.create(name, name)
    cluster.wait_ready("serve", "sshd")
    for name in ("serve", "sshd"):
        cluster.api.delete("pods", name)
    assert ending(cluster.wait_gone("serve")) == ("Failed", 143, "Error")
    assert ending(cluster.wait_gone("sshd")) == ("Succeeded", 0, "Completed")
    assert not condition(cluster.pod("serve"), "DisruptionTarget")


def test_a_pod_that_ignores_sigterm_is_killed_after_its_first_grace_period_and_not_a_shorter_one(cluster):
    cluster.create("stubborn", "stubborn")
    cluster.wait_ready("stubborn")
    deleted_at = time.monotonic()
    cluster.api.delete("pods", "stubborn", grace=6)
    cluster.wait_stopping("stubborn")
    cluster.api.delete("pods", "stubborn", grace=1)

    assert ending(cluster.wait_gone("stubborn")) == ("Failed", 137, "Error")
    assert time.monotonic() - deleted_at >= 6


def test_a_rejected_pod_fails_without_containers_and_stays_while_its_neighbour_runs_on(cluster):
    cluster.create("earlier", "serve")
    cluster.wait_ready("earlier")
    cluster.lack_gpus()
    cluster.create("greedy", "serve", gpus=9)

    status = cluster.wait_ended("greedy")["status"]
    assert status.keys() - {"observedGeneration"} == {"phase", "reason", "message", "startTime", "qosClass"}
    assert (status["phase"], status["reason"]) == ("Failed", "OutOfnvidia.com/gpu")
    [event] = wait_for(lambda: cluster.events("greedy", "OutOfnvidia.com/gpu"))
    assert (event["type"], status["message"]) == ("Warning", f"Pod was rejected: {event['message']}")
    assert "deletionTimestamp" not in cluster.api.get("pods", "greedy")["metadata"]
    assert is_ready(cluster.pod("earlier"))
    assert node_state(cluster) == ("True", "KubeletReady", set())


def test_on_a_silent_node_pods_are_not_ready_and_neither_start_nor_go_until_it_is_back(cluster):
    for name in ("kept", "deleted"):
        cluster.create(name, "serve")
    cluster.wait_ready("kept", "deleted")
    cluster.cut_off()
    wait_for(lambda: node_state(cluster) == ("Unknown", "NodeStatusUnknown", tainted("unreachable")))
    wait_for(lambda: not is_ready(cluster.pod("kept")))
    assert condition(cluster.pod("kept"), "ContainersReady")["status"] == "True"

    cluster.api.delete("pods", "deleted", grace=1)
    cluster.create("new", "serve")
    cluster.create("elsewhere", "stubborn", node=OTHER_NODE)
    cluster.wait_ready("elsewhere")
    cluster.api.delete("pods", "elsewhere", grace=1)
    cluster.wait_gone("elsewhere")
    phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in cluster.api.list("pods", "default")}
    assert phases == {"kept": "Running", "deleted": "Running", "new": "Pending"}

    cluster.reconnect()
    cluster.wait_gone("deleted")
    cluster.wait_ready("kept", "new")
    assert node_state(cluster) == ("True", "KubeletReady", set())


def test_a_node_that_shuts_down_ends_its_pods_as_disrupted_and_rejects_new_ones(cluster):
    shut_down = cluster.allow_shutdown()
    for name in ("serve", "sshd"):
        cluster.create(name, name)
    cluster.wait_ready("serve", "sshd")
    shut_down()

    wait_for(lambda: node_state(cluster) == ("False", "KubeletNotReady", tainted("not-ready")))
    failed, succeeded = cluster.wait_ended("serve"), cluster.wait_ended("sshd")
    assert (ending(failed), failed["status"].get("reason")) == (("Failed", 143, "Error"), "Terminated")
    assert (ending(succeeded), succeeded["status"].get("reason")) == (("Succeeded", 0, "Completed"), None)
    for pod in (failed, succeeded):
        disruption = condition(pod, "DisruptionTarget")
        assert (disruption["status"], disruption["reason"]) == ("True", "TerminationByKubelet")
        assert disruption["message"] == "Pod was terminated in response to imminent node shutdown."
        assert "deletionTimestamp" not in pod["metadata"]

    cluster.create("late", "serve")
    late = cluster.wait_ended("late")["status"]
    assert (late["phase"], late["reason"]) == ("Failed", "NodeShutdown")
    assert late["message"] == "Pod was rejected: Pod was rejected as the node is shutting down."
