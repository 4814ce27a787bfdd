"""The set-ups that cannot work, and the one that the manual shows."""

import re

import pytest
import yaml

from admission.capacity.kueue.setup import Setup, parse_cluster_queue, parse_flavor
from admission.model.policies import parse_queue_policy
from sandbox.builders import kueue_object, queue_policy
from tidegate.install import MANIFESTS

NAMESPACES = {"a": {"team": "yes"}, "b": {"team": "yes"}, "other": {}}


def problems(local=None, in_use="a", flavor=None, preemption="LowerPriority", inactive=None):
    spec = {
        "preemption": {"withinClusterQueue": preemption},
        "resourceGroups": [{"flavors": [{"name": "f"}]}],
    }
    active = {"type": "Active", "status": str(not inactive), "reason": inactive, "message": "Kueue's words"}
    queue = kueue_object("ClusterQueue", "gpus", **spec) | {"status": {"conditions": [active]}}
    setup = Setup(
        {("a", "training"): "gpus"} if local is None else local,
        {("", "gpus"): parse_cluster_queue(queue)},
        {("", "f"): parse_flavor(kueue_object("ResourceFlavor", "f", **flavor or {}))},
    )
    policy = queue_policy(
        kueue={"localQueue": "training"}, namespaceSelector={"matchLabels": {"team": "yes"}}
    )
    return list(setup.problems(parse_queue_policy(policy), NAMESPACES, set(in_use.split())))


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ({"in_use": "a b"}, "LocalQueueNotFound", "in namespace b;"),
        ({"local": {("other", "training"): "gpus"}, "in_use": ""}, "LocalQueueNotFound", "any namespace"),
        ({"local": {("a", "training"): "typo"}}, "ClusterQueueNotFound", "no ClusterQueue typo"),
        ({"inactive": "FlavorNotFound"}, "ClusterQueueInactive", "Kueue's words"),
        ({"preemption": "Never"}, "NoPreemption", "withinClusterQueue to LowerPriority"),
        ({"flavor": {"topologyName": "racks"}}, "TopologyAwareFlavor", "flavor f of ClusterQueue gpus"),
        ({"local": {("a", "training"): "gpus", ("a", "default"): "gpus"}}, "KueueManagesJobs", "namespace a"),
    ],
)
def test_a_set_up_that_cannot_work_is_named(fault, reason, words):
    [problem] = problems(**fault)
    assert problem.reason == reason
    assert words in problem.message
    assert "; " in problem.message  # `doctor` shows what follows as the fix.


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"preemption": "LowerOrNewerEqualPriority"},
        {"inactive": "Stopped"},
        {"in_use": "a other"},
        {"local": {("a", "training"): "gpus", ("other", "default"): "gpus"}},
    ],
    ids=str,
)
def test_a_sound_set_up_has_no_problem(variant):
    assert problems(**variant) == []


def test_the_manual_shows_the_example_that_the_cluster_tests_apply():
    manual = (MANIFESTS.parent / "docs/kueue.md").read_text()
    [shown] = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    example = (MANIFESTS / "examples/kueue.yaml").read_text()
    assert list(yaml.safe_load_all(shown)) == list(yaml.safe_load_all(example))
