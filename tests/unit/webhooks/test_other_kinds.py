"""The review of every kind: it is idempotent, and bad input is refused by the field's name."""

import pytest

from admission.model import keys
from admission.model.errors import InvalidField
from sandbox.kinds import batch_job, jobset, plain_pod, pod_group, pytorchjob, trainjob
from tests.support.kinds import ALL
from tests.support.reviewed import annotated, created, edited, review_job

MANIFESTS = {kind.name: kind.manifests("train", 2)[-1] for kind in ALL if kind.name != "StatefulSet"}


@pytest.mark.parametrize("name", MANIFESTS)
def test_applying_the_manifest_again_changes_nothing(name):
    stored = created(MANIFESTS[name])
    assert review_job(stored, stored)[0] == stored
    assert review_job(MANIFESTS[name], stored)[0] == stored


def paths(value, above=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*above, key)
        yield from paths(child, (*above, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


@pytest.mark.parametrize("name", MANIFESTS)
def test_any_value_in_any_field_is_accepted_or_refused_in_words(name):
    """A CRD's schema is applied only after the webhook."""
    refusals = 0
    for path in paths(MANIFESTS[name]["spec"], ("spec",)):
        for value in (None, -1, 10**12, 1.5, "x", [], [1], {}, {"x": 1}):
            try:
                review_job(replaced(MANIFESTS[name], path, value))
            except InvalidField:
                refusals += 1
    assert refusals


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (batch_job("a", 0), "spec.parallelism: is 0; write at least 1"),
        (batch_job("a", 10_001), "the limit is 10000"),
        (batch_job("a", managedBy="kueue.x-k8s.io/multikueue"), "spec.managedBy"),
        (jobset("a", 0), "makes no pods"),
        (edited(pytorchjob("a"), "spec.pytorchReplicaSpecs", {}), "add a Worker"),
        (trainjob("a", 0), "spec.trainer.numNodes"),
        (plain_pod("a", labels={keys.POD_GROUP: "g"}), "pod-group-size.: is missing"),
        (pod_group("a", annotations={keys.POD_GROUP_SIZE: "two"})[0], "write the number of pods"),
    ],
)
def test_a_job_that_could_never_start_is_refused(manifest, words):
    with pytest.raises(InvalidField, match=words):
        created(manifest)


def test_a_drain_is_excused_before_a_gangs_own_rules_unless_they_speak_of_it():
    def rules(*own, **spec):
        stored = created(batch_job("a", podFailurePolicy={"rules": list(own)}, **spec))
        return [rule["action"] for rule in stored["spec"]["podFailurePolicy"]["rules"]]

    on_any_error = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    assert rules(on_any_error) == ["Ignore", "FailJob"]
    assert rules({"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]}) == ["Count"]
    assert rules(on_any_error, completions=9) == ["FailJob"]


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 2)])
def test_a_new_parallelism_leaves_the_immutable_failure_policy_alone(before, after):
    stored = created(batch_job("a", before, completions=4))
    reviewed, _ = review_job(batch_job("a", after, completions=4), stored)
    assert reviewed["spec"].get("podFailurePolicy") == stored["spec"].get("podFailurePolicy")


def test_a_job_that_was_scaled_past_the_webhook_can_be_paused():
    broken = edited(created(pytorchjob("a")), "spec.pytorchReplicaSpecs.Worker.replicas", 0)
    reviewed, _ = review_job(annotated(broken, keys.PAUSED, "true"), broken)
    assert reviewed["metadata"]["labels"][keys.STATE] == "Paused"
