"""Whatever the API server has stored is read, and counted as the scheduler and the kubelet count it."""

import pytest

from admission.kinds.registry import role_of
from admission.model import keys
from admission.model.nodes import parse_node
from admission.model.pods import parse_pod
from admission.model.quantities import LARGEST, ONE
from admission.model.status import Measured, Status, parse_status, render_status
from admission.model.surroundings import parse_limit_range, parse_runtime_class
from admission.model.times import parse_time
from sandbox import nodes
from sandbox.builders import container, foreign_pod

HUGE = ["10E", "1e1000", "9" * 80, "9223372036854775808"]
MEMBER = {"name": "train-worker-0", "labels": {keys.MANAGED: "true", keys.JOB_NAME: "train"}}


def pod(metadata=(), status=None, **spec):
    item = foreign_pod("p", node="n0", **spec)
    item["metadata"] |= {"uid": "u", **dict(metadata)}
    return parse_pod(item | {"status": status}, role_of(item))


@pytest.mark.parametrize("huge", HUGE, ids=lambda text: text[:8])
def test_a_quantity_beyond_64_bits_hides_no_object(huge):
    limited = container(resources={"requests": {"memory": "1Gi"}, "limits": {keys.GPU: 8, "memory": huge}})
    for spec in (
        {"containers": [limited]},
        {"initContainers": [container(name="init", resources={"requests": {"memory": huge}})]},
        {"overhead": {"memory": huge}},
        {"resources": {"limits": {"memory": huge}}},
    ):
        assert pod(**spec).info.shape.amount(keys.GPU) == 8 * ONE
    node = parse_node(nodes.node("n", resources={"ephemeral-storage": huge}))
    assert (node.allocatable["ephemeral-storage"], node.allocatable[keys.GPU]) == (LARGEST, 8 * ONE)
    limits = [{"type": "Container", "defaultRequest": {"cpu": huge}}]
    assert parse_limit_range({"spec": {"limits": limits}}).requests == (("cpu", LARGEST),)
    assert parse_runtime_class({"overhead": {"podFixed": {"cpu": huge}}}).overhead == (("cpu", LARGEST),)


def test_a_measured_sum_beyond_64_bits_is_stored_as_a_quantity():
    halves = [container(name=name, resources={"requests": {"memory": "7Ei"}}) for name in "ab"]
    status = Status(measured={"worker": Measured.of(pod(containers=halves).info.shape)})
    assert parse_status(render_status(status)) == status
    assert dict(status.measured["worker"].requests)["memory"] == LARGEST


def test_odd_annotations_and_times_hide_no_pod():
    annotations = {keys.OWN_GRACE: "9" * 5000, keys.ACCOUNT: "//"}
    status = {
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "0000-06-01T00:00:00Z"}]
    }
    assert pod(MEMBER | {"annotations": annotations}, status).info.shape.amount(keys.GPU) == 8 * ONE


@pytest.mark.parametrize(
    ("pending", "counted"),
    [
        ({}, 500),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}, 500),
        ({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}, 2),
        ({"resize": "Infeasible"}, 2),
    ],
)
def test_a_resize_counts_at_its_new_size_unless_it_is_infeasible(pending, counted):
    running = {"name": "main", "allocatedResources": {"cpu": "2"}, "resources": {"requests": {"cpu": "1"}}}
    wants = [container(resources={"requests": {"cpu": "500"}})]
    resized = pod(status={"containerStatuses": [running]} | pending, containers=wants)
    assert resized.info.shape.amount("cpu") == counted * ONE


@pytest.mark.parametrize(("asked", "kept"), [(30, 330), (330, 330), (600, 600)])
def test_a_shorter_grace_period_does_not_bring_the_deadline_forward(asked, kept):
    deletion = {"deletionTimestamp": "2026-01-01T01:00:00Z", "deletionGracePeriodSeconds": asked}
    leaving = pod(MEMBER | deletion, terminationGracePeriodSeconds=330)
    assert leaving.deleted_at == parse_time("2026-01-01T01:00:00Z") - asked
    assert leaving.deadline == leaving.deleted_at + kept


def test_the_exit_is_the_first_containers_even_after_a_restart_or_else_a_failed_init_containers():
    def ended(name, code, state="state"):
        return {"name": name, state: {"terminated": {"exitCode": code, "reason": "Error"}}}

    spec = {"containers": [container(), container(name="log")], "initContainers": [container(name="init")]}
    restarted = {"containerStatuses": [ended("log", 1), ended("main", 3, "lastState")]}
    assert pod(MEMBER, restarted, **spec).exit == (3, "Error")
    assert pod(MEMBER, {"initContainerStatuses": [ended("init", 4)]}, **spec).exit == (4, "Error")
    assert pod(MEMBER, {"initContainerStatuses": [ended("init", 0)]}, **spec).exit is None
