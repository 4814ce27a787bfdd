"""What only a kubelet that runs processes can show."""

import itertools
import time

from sandbox import wait_for
from sandbox.standin_kubelet import is_ready
from tests.support.kubelets import NODE, probe, script


def pre_stop(seconds, exit_code):
    return {"preStop": {"exec": {"command": script("hook", seconds, exit_code)}}}


def exit_code(pod):
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]


def failures(cluster, name):
    """How often each message was reported."""
    return {event["message"]: event["count"] for event in cluster.events(name, "Unhealthy")}


def readiness(cluster, name):
    return [ready for ready, _ in itertools.groupby(map(is_ready, cluster.versions[name]))]


def test_sigterm_comes_when_the_hook_is_done_or_has_used_up_the_grace_period(cluster):
    cluster.create("quick", "serve", lifecycle=pre_stop(1, exit_code=7))
    cluster.create("slow", "serve", lifecycle=pre_stop(300, exit_code=7))
    cluster.wait_ready("quick", "slow")
    deleted_at = time.monotonic()
    cluster.api.delete("pods", "slow", grace=4)
    cluster.api.delete("pods", "quick")

    assert exit_code(cluster.wait_gone("slow")) == 143
    assert time.monotonic() - deleted_at >= 4
    assert exit_code(cluster.wait_gone("quick")) == 7


def test_a_shortened_grace_period_does_not_cut_a_hook_short(cluster):
    cluster.create("draining", "serve", lifecycle=pre_stop(6, exit_code=7))
    cluster.wait_ready("draining")
    cluster.api.delete("pods", "draining")
    cluster.wait_stopping("draining")
    cluster.api.delete("pods", "draining", grace=1)
    assert exit_code(cluster.wait_gone("draining")) == 7


def test_readiness_changes_only_after_enough_results_in_a_row(cluster):
    results = "PF" + "PP" + "FFP" + "FFF" + "PF" + "P"
    flapping = probe(script("probe", results, "not yet"), successThreshold=2, failureThreshold=3)
    cluster.create("flapping", "serve", readinessProbe=flapping)

    wait_for(
        lambda: failures(cluster, "flapping") == {"Readiness probe failed: not yet\n": results.count("F")}
    )
    cluster.wait_ready("flapping")
    assert readiness(cluster, "flapping") == [False, True, False, True]
    [event] = cluster.events("flapping", "Unhealthy")
    assert (event["type"], event["source"]) == ("Warning", {"component": "kubelet", "host": NODE})
    assert event["involvedObject"]["uid"] == cluster.pod("flapping")["metadata"]["uid"]
    assert event["involvedObject"]["fieldPath"] == "spec.containers{main}"


def test_the_readiness_probe_waits_for_the_startup_probe_and_fails_if_it_takes_too_long(cluster):
    startup = probe(script("probe", "FFP"), failureThreshold=100)
    cluster.create("slow", "serve", startupProbe=startup, readinessProbe=probe(script("probe", "F")))
    cluster.create("hung", "serve", readinessProbe=probe(["sleep", "30"], timeoutSeconds=1))

    wait_for(lambda: "Readiness probe failed: run 5\n" in failures(cluster, "slow"))
    assert sorted(failures(cluster, "slow"), key=lambda message: int(message.split()[-1]))[:3] == [
        "Startup probe failed: run 1\n",
        "Startup probe failed: run 2\n",
        "Readiness probe failed: run 4\n",
    ]
    [message] = wait_for(lambda: failures(cluster, "hung"))
    assert message == 'Readiness probe failed: command timed out: "sleep 30" timed out after 1s'
    assert readiness(cluster, "hung") == [False]


def test_events_are_combined_from_the_tenth_message_and_stop_after_twenty_five(cluster):
    cluster.create("noisy", "serve", readinessProbe=probe(script("probe", "F" * 27 + "P")))
    cluster.wait_ready("noisy")
    separate = {f"Readiness probe failed: run {run}\n": 1 for run in range(1, 10)}
    combined = {"(combined from similar events): Readiness probe failed: run 25\n": 16}
    assert failures(cluster, "noisy") == separate | combined
