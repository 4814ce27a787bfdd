import asyncio
import time

import pytest

from admission.cluster import watch as watching
from admission.cluster.resources import NODES, Resource
from admission.cluster.watch import Watch
from sandbox.builders import manifest


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(watching, "ROUND_SECONDS", 1)


@pytest.fixture
def follow(api, background, until):
    """Starts a watch, and returns it with its record of "+name" and "-name"."""

    async def start(res=NODES, **options):
        record = []

        def put(item):
            if item["metadata"]["name"] == "bad":
                raise ValueError("cannot parse this")
            record.append(f"+{item['metadata']['name']}")

        watch = Watch(api, res, put, lambda _, name: record.append(f"-{name}"), **options)
        assert not watch.fresh
        background(watch.run())
        await until(lambda: watch.fresh)
        return watch, record

    return start


async def test_changes_arrive_in_order_past_a_bad_object(box, follow, until, caplog):
    box.add_node("a", labels={"pool": "x"})
    box.add_node("unselected")
    _, record = await follow(labels="pool=x")
    box.add_node("bad", labels={"pool": "x"})
    box.cordon("a")
    box.api.patch("nodes", "a", {"metadata": {"labels": {"pool": "y"}}})
    await until(lambda: "-a" in record)
    assert record == ["+a", "+a", "-a"]
    assert "cannot parse this" in caplog.text


async def test_a_first_list_from_the_cache_misses_nothing(box, follow):
    box.add_nodes(40), box.add_node("late", labels={"pool": "x"})
    watch, record = await follow(begins_from_cache=True)
    await watch.catch_up()
    assert sorted(record) == sorted(f"+{node['metadata']['name']}" for node in box.api.list("nodes"))


async def test_a_quiet_watch_proves_itself_without_listing_again(follow, proxy, until):
    watch, _ = await follow()
    await until(lambda: len(proxy.seen("watch", "nodes")) == 2)
    assert watch.fresh
    assert time.monotonic() - watch.age >= proxy.seen("watch", "nodes")[0].at
    assert len(proxy.seen("list", "nodes")) == 1


async def test_a_relist_tells_only_what_changed(box, follow, proxy, until):
    for name in ("same", "changed", "deleted", "reborn"):
        box.add_node(name)
    watch, record = await follow()
    proxy.inject(410, "nodes")
    await until(lambda: proxy.seen("list", "nodes")[1:])
    assert not watch.fresh
    record.clear()
    box.cordon("changed")
    box.api.delete("nodes", "deleted")
    box.api.delete("nodes", "reborn")
    box.add_node("reborn")
    proxy.heal()
    await until(lambda: watch.fresh)
    assert record == ["+changed", "-reborn", "+reborn", "-deleted"]


@pytest.mark.parametrize("fault", [403, 429, "lose"])
async def test_an_interrupted_watch_is_stale_and_then_resumes(box, follow, proxy, until, fault):
    box.add_node("a")
    watch, record = await follow()
    proxy.inject(fault, "nodes")
    await until(lambda: not watch.fresh)
    box.api.delete("nodes", "a")
    proxy.heal()
    await until(lambda: watch.fresh)
    assert record == ["+a", "-a"]
    assert len(proxy.seen("list", "nodes")) == 1


async def test_a_frozen_process_is_stale_the_moment_it_wakes(follow, until, monkeypatch):
    watch, _ = await follow()
    monkeypatch.setattr(watching, "STALE_SECONDS", 1)
    time.sleep(1)  # The freeze itself.
    assert not watch.fresh
    await until(lambda: watch.fresh)


@pytest.mark.parametrize("large", [False, True])
async def test_catching_up_waits_for_earlier_writes(
    box, follow, proxy, background, until, monkeypatch, large
):
    if large:
        monkeypatch.setattr(watching, "PAGE_SIZE", 0)
    watch, record = await follow()
    proxy.inject("stall", "nodes")
    box.add_node("a")
    caught_up = background(watch.catch_up())
    await until(lambda: len(proxy.seen("list", "nodes")) == 2)
    assert not caught_up.done()
    proxy.heal()
    await asyncio.wait_for(caught_up, 30)
    assert record == ["+a"]


async def test_an_optional_kind_may_come_and_go(box, follow, until):
    watch, record = await follow(Resource("example.com/v1", "Toy", "toys"), optional=True)
    assert (watch.synced, watch.available) == (True, False)
    await watch.catch_up()

    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Toy", "plural": "toys"},
        "versions": [version],
    }
    box.api.create(
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "toys.example.com", spec=spec)
    )
    box.api.create(manifest("example.com/v1", "Toy", "top"))
    await until(lambda: record and watch.available)
    box.api.delete("customresourcedefinitions", "toys.example.com")
    await until(lambda: watch.fresh and not watch.available)
    assert record == ["+top", "-top"]
