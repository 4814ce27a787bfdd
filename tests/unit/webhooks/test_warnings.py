"""The warnings that depend on other objects, with the API server in memory."""

import asyncio
import time

import pytest

from admission.cluster.errors import ApiError
from admission.model import keys
from sandbox.builders import capacity_pool, manifest, mpijob, priority_class, queue_policy
from tests.support.reviewed import annotated, created, review_job
from webhooks.reviews.advisor import Advisor


class Cluster:
    """Its watches never tell of a change, as if they lagged."""

    def __init__(self, *objects):
        self.objects, self.reads, self.fault = list(objects), 0, None

    async def list(self, res):
        self.reads += 1
        if self.fault == "slow":
            await asyncio.Event().wait()
        if self.fault:
            raise self.fault
        return [each for each in self.objects if each["kind"] == res.kind]

    async def get(self, res, name, _namespace):
        for each in await self.list(res):
            if each["metadata"]["name"] == name:
                return each
        raise ApiError(404, "NotFound", "not found")

    async def pages(self, res, *_):
        items = await self.list(res)
        for each in items:
            each["metadata"] |= {"uid": "u", "resourceVersion": "1"}
        yield {"metadata": {"resourceVersion": "1"}, "items": items}

    async def events(self, *_):
        yield await asyncio.Future()


@pytest.fixture
async def cluster():
    cluster = Cluster(
        manifest("v1", "Namespace", "default"),
        queue_policy(pool="racks", maxPriority=100, maxDrainTimeout="5m"),
        queue_policy("flat"),
        queue_policy("shared", kueue={"localQueue": "training"}),
        queue_policy("closed", namespaceSelector={"matchLabels": {"team": "a"}}),
        capacity_pool("racks", {}, topology=["zone", "rack"]),
        capacity_pool("other", {}, topology=["block"]),
        priority_class("usual", 100),
        priority_class("urgent", 101),
        manifest("node.k8s.io/v1", "RuntimeClass", "nvidia"),
    )
    cluster.advisor = Advisor(cluster)
    watching = asyncio.create_task(cluster.advisor.run())
    while cluster.reads < 5:
        await asyncio.sleep(0)
    cluster.reads = 0
    yield cluster
    watching.cancel()


async def submit(cluster, **fields):
    return await cluster.advisor.warnings(created(mpijob("train", **fields)), None)


def priority(name):
    return {"run_policy": {"schedulingPolicy": {"priorityClass": name}}}


def topology(label):
    return {"annotations": {keys.REQUIRED_TOPOLOGY: label}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"queue": "typo"}, "there is no QueuePolicy 'typo'"),
        ({"queue": "closed"}, "queue closed does not select namespace default"),
        (priority("typo"), "there is no PriorityClass 'typo'"),
        (priority("usual") | {"worker": {"priorityClassName": "typo"}}, "there is no PriorityClass 'typo'"),
        ({"launcher": {"runtimeClassName": "typo"}}, "there is no RuntimeClass 'typo'"),
        (priority("urgent"), "so the job counts as 100"),
        ({"launcher": {"priorityClassName": "urgent"}}, "'urgent' (101) is above the maxPriority"),
        (topology("block"), "has the topology label 'block', so the job will wait; write rack or zone in"),
        (topology("rack") | {"queue": "flat"}, "remove tidegate.io/required-topology"),
        (topology("row") | {"queue": "shared"}, "write block or rack or zone"),
        ({"worker": {"terminationGracePeriodSeconds": 301}}, "Worker's terminationGracePeriodSeconds"),
        ({"launcher": {"terminationGracePeriodSeconds": 301}}, "so it is cut to 5m"),
        ({"annotations": {keys.DRAIN_TIMEOUT: "6m"}}, "tidegate.io/drain-timeout is above"),
    ],
)
async def test_a_mistake_gets_one_warning_and_the_same_one_at_a_second_call(cluster, fields, words):
    [warning] = await submit(cluster, **fields)
    assert words in warning
    assert await cluster.advisor.warnings(created(created(mpijob("train", **fields))), None) == [warning]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"queue": None},
        priority("usual") | topology("rack") | {"worker": {"runtimeClassName": "nvidia"}},
        topology("block") | {"queue": "shared"},
        {"worker": {"terminationGracePeriodSeconds": 300}, "annotations": {keys.DRAIN_TIMEOUT: "5m"}},
        {"worker": {"terminationGracePeriodSeconds": "long", "runtimeClassName": ["x"]}},
    ],
)
async def test_a_job_with_none_costs_no_request(cluster, fields):
    assert (await submit(cluster, **fields), cluster.reads) == ([], 0)


async def test_what_was_made_a_moment_ago_is_not_missed(cluster):
    cluster.objects[0]["metadata"]["labels"] = {"team": "a"}
    cluster.objects += [
        queue_policy("new", pool="new", namespaceSelector={"matchLabels": {"team": "a"}}),
        capacity_pool("new", {}, topology=["row"]),
        priority_class("new", 1),
    ]
    assert await submit(cluster, queue="new", **priority("new"), **topology("row")) == []


@pytest.mark.parametrize("fault", ["slow", ApiError(403, "Forbidden", "no"), RuntimeError("a bug")], ids=str)
async def test_a_look_up_that_fails_or_hangs_is_passed_over(cluster, fault):
    cluster.fault, started = fault, time.monotonic()
    assert await submit(cluster, queue="typo", **priority("typo"), **topology("row")) == []
    assert time.monotonic() - started < 2


async def test_an_edit_is_warned_only_of_the_mistake_that_it_brings(cluster):
    old = created(mpijob("train", **priority("typo")))
    assert await cluster.advisor.warnings(annotated(old, "note", "x"), old) == []
    assert cluster.reads == 0
    [warning] = await cluster.advisor.warnings(annotated(old, keys.DRAIN_TIMEOUT, "1h"), old)
    assert "drain-timeout" in warning


async def test_a_users_text_stays_short_and_on_one_line(cluster):
    text = "../a\n\x1b[2J" + "x" * 240
    warnings = await submit(cluster, queue=text, worker={"runtimeClassName": text}, **priority(text))
    warnings += review_job(mpijob("train", annotations={f"tidegate.io/{text}": ""}), None, None)[1]
    assert len(warnings) == 4 and all(each.isprintable() and len(each) < 256 for each in warnings)
