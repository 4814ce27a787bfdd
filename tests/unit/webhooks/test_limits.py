"""A job that is far larger than any real one is refused at submit, with the field and the limit."""

import pytest

from admission.model import keys, limits
from admission.model.errors import InvalidField
from admission.model.rules import MAX_TERMS
from admission.model.selectors import REQUIRED
from sandbox.builders import container, mpijob
from sandbox.claims import claiming, mounting
from tests.support.reviewed import WORKER, annotated, created, edited, review_job
from tests.support.rules import term


def node_terms(terms, expressions=1, values=1):
    expression = {"key": "rack", "operator": "In", "values": ["r"] * values}
    return {
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression] * expressions}] * terms}
            }
        }
    }


SIZES = {
    "containers": (
        limits.MAX_CONTAINERS,
        lambda n: {"containers": [container(name=f"c{i}") for i in range(n)]},
    ),
    "resources": (
        limits.MAX_RESOURCES,
        lambda n: {"containers": [container(resources={"limits": {f"a.io/r{i}": 1 for i in range(n)}})]},
    ),
    "host ports": (
        limits.MAX_HOST_PORTS,
        lambda n: {
            "hostNetwork": True,
            "containers": [container(ports=[{"containerPort": 1 + i} for i in range(n)])],
        },
    ),
    "node terms": (limits.MAX_NODE_TERMS, node_terms),
    "expressions": (limits.MAX_EXPRESSIONS, lambda n: node_terms(1, n)),
    "node selector": (limits.MAX_EXPRESSIONS, lambda n: {"nodeSelector": {f"k{i}": "v" for i in range(n)}}),
    "values": (limits.MAX_VALUES, lambda n: node_terms(1, 1, n)),
    "pod affinity": (MAX_TERMS, lambda n: {"affinity": {"podAffinity": {REQUIRED: [term("rack", {})] * n}}}),
    "anti-affinity": (
        MAX_TERMS,
        lambda n: {"affinity": {"podAntiAffinity": {REQUIRED: [term("rack", {})] * n}}},
    ),
    "spread": (
        MAX_TERMS,
        lambda n: {
            "topologySpreadConstraints": [term("rack", {}, maxSkew=1, whenUnsatisfiable="DoNotSchedule")] * n
        },
    ),
    "tolerations": (limits.MAX_TOLERATIONS, lambda n: {"tolerations": [{"operator": "Exists"}] * n}),
    "volumes": (limits.MAX_CLAIMS, lambda n: mounting(*(f"c{i}" for i in range(n)))),
    "class name": (limits.MAX_NAME, lambda n: {"priorityClassName": "p" * n}),
    "runtime name": (limits.MAX_NAME, lambda n: {"runtimeClassName": "r" * n}),
    "claim name": (limits.MAX_NAME, lambda n: mounting("c" * n)),
    "template name": (limits.MAX_NAME, lambda n: claiming("t" * n)),
    "label key": (limits.MAX_KEY, lambda n: {"nodeSelector": {"k" * n: "v"}}),
}


@pytest.mark.parametrize(("most", "spec"), SIZES.values(), ids=SIZES)
def test_a_template_is_accepted_up_to_each_limit(most, spec):
    created(mpijob("train", worker=spec(most)))
    with pytest.raises(
        InvalidField, match=rf"^spec.mpiReplicaSpecs.Worker.template.spec.*the limit is {most};"
    ):
        created(mpijob("train", worker=spec(most + 1)))


def test_so_is_the_name_of_the_jobs_own_priority_class():
    with pytest.raises(InvalidField, match=r"priorityClass: has a name of 300000 characters"):
        created(mpijob("train", run_policy={"schedulingPolicy": {"priorityClass": "p" * 300_000}}))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"readOnly": True}}]}, "lacks 'claimName'"),
        ({"affinity": {"podAffinity": {REQUIRED: [{"labelSelector": {}}]}}}, "lacks 'topologyKey'"),
        (
            {"topologySpreadConstraints": [term("rack", {}, maxSkew="x", whenUnsatisfiable="DoNotSchedule")]},
            "whole number",
        ),
    ],
)
def test_a_claim_or_rule_that_cannot_be_read_is_named(spec, words):
    with pytest.raises(InvalidField, match=words):
        created(mpijob("train", worker=spec))


def test_a_job_from_before_a_limit_can_still_be_paused():
    old = edited(created(mpijob("train")), f"{WORKER}.template.spec.priorityClassName", "p" * 300)
    assert (
        review_job(annotated(old, keys.PAUSED, "true"), old, None)[0]["metadata"]["labels"][keys.STATE]
        == "Paused"
    )
