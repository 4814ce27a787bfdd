import asyncio
import gc
import json
import ssl
import uuid
from base64 import b64decode

import pytest
import urllib3

from admission.cluster.resources import NAMESPACES
from admission.model import keys
from sandbox.builders import foreign_pod, mpijob
from sandbox.client import ApiError
from webhooks.reviews.lookups import Lookups
from webhooks.serving.engine import admission_engine
from webhooks.serving.server import parse_review


@pytest.fixture
def server(install):
    return next((r for r in install.webhooks if r.running), None) or install.start_webhooks()[0]


def reviews(server, webhook, result):
    return server.metric("tidegate_webhook_reviews_total", webhook=webhook, result=result)


def review_of(job, **changes):
    resource = {"group": "kubeflow.org", "version": "v2beta1", "resource": "mpijobs"}
    request = {"uid": "1", "resource": resource, "operation": "CREATE", "userInfo": {}, "object": job}
    return {"request": request | changes}


def test_patches_warnings_and_refusals_reach_the_user(box, server):
    refused = reviews(server, "mpijobs", "refused")
    earlier = server.log.stat().st_size  # It may have served a test that took the API server away.
    job = box.submit(mpijob("a", run_policy={"cleanPodPolicy": "None"}))
    assert any("cleanPodPolicy" in warning for warning in box.api.warnings)
    assert job.state is not None and job.suspended
    with pytest.raises(ApiError, match=f"denied the request: .*{keys.DRAIN_TIMEOUT}") as refusal:
        job.annotate(keys.DRAIN_TIMEOUT, "soon")
    assert refusal.value.code == 400
    assert reviews(server, "mpijobs", "refused") == refused + 1
    assert server.metric("tidegate_webhook_seconds_count", webhook="mpijobs") >= 2
    assert all(json.loads(line)["level"] == "info" for line in server.logs(earlier).splitlines())


def test_the_default_queue_is_read_afresh(box, server):
    for queue in ("first", "second"):
        box.add_namespace("team", {keys.DEFAULT_QUEUE: queue})
        created = box.wait_for(  # The API server matches namespaces from a cache.
            lambda: box.api.create(mpijob("a", queue=None, namespace="team"), dryRun="All")["metadata"].get(
                "labels"
            )
        )
        assert created[keys.QUEUE] == queue


def test_a_job_near_the_size_limit_is_reviewed(box, server):
    job = box.submit(mpijob("large", command=["mpirun", "<" * 200_000]))
    job.annotate("note", "an update carries the job twice, at six bytes a character")
    assert job.suspended


@pytest.mark.parametrize("label", ["gone", "a/b", ""])
def test_a_pod_whose_job_cannot_exist_gets_a_verdict(box, server, label):
    pod = foreign_pod("stray")
    pod["metadata"]["labels"] = {keys.MANAGED: "true", keys.JOB_NAME: label}
    verdicts = reviews(server, "pods", "allowed") + reviews(server, "pods", "refused")
    try:
        box.api.create(pod, dryRun="All")
    except ApiError as error:
        assert error.code < 500
    assert reviews(server, "pods", "allowed") + reviews(server, "pods", "refused") > verdicts


def test_anything_but_an_expected_review_is_turned_away(box, server, install):
    webhook = box.api.get("mutatingwebhookconfigurations", "tidegate")["webhooks"][0]
    tls = ssl.create_default_context(cadata=b64decode(webhook["clientConfig"]["caBundle"]).decode())
    pool = urllib3.HTTPSConnectionPool("127.0.0.1", install.webhook_port, ssl_context=tls, retries=False)

    def status(path, **changes):
        return pool.request("POST", path, json=review_of(mpijob("a"), **changes)).status

    assert status("/mpijobs") == 200
    assert status("/") == status("/mpijobs/x") == 404
    assert status("/pods") == status("/mpijobs", operation="DELETE") == status("/mpijobs", object=None) == 400
    assert pool.request("POST", "/mpijobs", body=b"{").status == 400


async def test_nothing_is_kept_of_a_reviewed_job(api):
    async def objects_after(updates):
        for _ in range(updates):
            job = mpijob("a", queue=None)
            job["metadata"]["uid"] = str(uuid.uuid4())
            body = json.dumps(review_of(job, operation="UPDATE", oldObject=job)).encode()
            assert (await review(parse_review("mpijobs", body), webhook="mpijobs"))["response"]["allowed"]
        gc.collect()
        return len(gc.get_objects())

    async with admission_engine(api) as (review, _):
        warm = await objects_after(10)
        assert await objects_after(300) - warm < 300


async def test_lookups_are_shared_but_never_older_than_the_call(box, api, proxy, background, until):
    lookups = Lookups(api)
    proxy.inject("stall", "namespaces")
    first = background(lookups.get(NAMESPACES, "default"))
    await until(lambda: proxy.calls)
    later = asyncio.gather(*(lookups.get(NAMESPACES, "default") for _ in range(20)))
    await asyncio.sleep(0)
    first.cancel()  # One caller hanging up must not fail the others.
    proxy.heal()
    assert {namespace["metadata"]["name"] for namespace in await later} == {"default"}
    assert len(proxy.calls) == 2
    assert await lookups.get(NAMESPACES, "missing") is None
    assert not lookups._newest
