"""From pods to records to hours, on the in-memory cluster."""

import base64
import random
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

import orjson
import pytest
import yaml

from admission.accounting import journal
from admission.accounting.counts import seconds_between
from admission.accounting.journal import Journal
from admission.accounting.ledger import Ledger
from admission.accounting.records import read_series
from admission.controller.recorder import guarantee_of
from admission.model import keys
from tests.support.storm import TreeStorm
from tests.support.world import World
from tidegate.reports.history.as_trace import as_trace
from tidegate.reports.history.hours import as_rows, hours_by
from tidegate.reports.history.tally import tally
from tidegate.simulator.reading import read_trace
from tidegate.spreadsheet import to_csv

HOUR = 3600


def rows_by(uses, by):
    return list(as_rows(hours_by(uses, by)))


class Books:
    """Records a world as its controller would. `truth` is kept apart, pod by pod."""

    def __init__(self, world):
        self.world, self.records, self.writes, self.truth, self._since = world, {}, 0, Counter(), {}
        put_pod, remove, put_job, delete = world.put_pod, world.remove, world.put_job, world.delete
        self.counted, self._counted_until = Counter(), world.now
        restart, write = world.restart, world.react

        def watched(change, note, name_of):
            def call(first, *arguments, **changes):
                key = name_of(first)
                change(first, *arguments, **changes)
                note(key)

            return call

        world.put_pod = watched(put_pod, self._note_pod, lambda pod: pod.key)
        world.remove = watched(remove, self._note_pod, lambda name: world.pods[name].key)
        world.put_job = watched(put_job, self._note_job, lambda job: job.key)
        world.delete = watched(delete, self._note_job, lambda name: world.jobs[name].key)
        world.restart = lambda: (self.record(), restart(), self.take_over())
        world.react = lambda: (self.ledger.settle(), write())
        self.take_over()

    def take_over(self):
        world = self.world
        self.ledger = Ledger(world.view, world.now)
        for pod in world.pods.values():
            since = self._since.get(pod.key, (world.now,))[0]
            self.ledger.put_pod(pod.key, pod, world.now, (since, since if pod.finished else world.now))
        world.view.sync(world.now)
        self.ledger.settle()
        series, _ = read_series(self.records.values())
        until = series[-1].until if series else world.now - 1
        self.journal = Journal(self.ledger, partial(guarantee_of, world.view), until)

    def _note_pod(self, key):
        world, pod = self.world, self.world.pods.get(key[1])
        self.ledger.put_pod(key, pod, world.now)
        holds = pod and pod.bound and not pod.finished
        if holds and key not in self._since:
            self._since[key] = world.now, pod.job and pod.job.name, pod.info.shape.amount(keys.GPU) / 1000
        elif not holds and key in self._since:
            since, job, gpus = self._since.pop(key)
            self.truth[job] += gpus * (world.now - since) / HOUR

    def _note_job(self, key):
        self.ledger.put_job(key, self.world.jobs.get(key.name), self.world.now)

    def record(self):
        self.world.now += 0.002
        self.ledger.settle()
        self.ledger.close_until(now := self.world.now)
        guarantees = partial(guarantee_of, self.world.view)
        for (_, _, what), seconds in seconds_between(
            self.ledger, guarantees, self._counted_until, now
        ).items():
            self.counted[what] += seconds / HOUR
        self._counted_until = now
        for record in self.journal.advance(self.world.now):
            self.records[record["metadata"]["name"]], self.writes = record, self.writes + 1
        self.ledger.forget_before(self.journal.until)

    def wait(self, hours):
        self.world.settle()
        self.record()
        self.world.wait(hours * HOUR)
        self.record()
        return self

    def uses(self, since=0, until=None, depth=None):
        series, problems = read_series(self.records.values())
        assert problems == []
        return tally(series, since, until or self.world.now, depth)

    def figures(self, by, *fields, **period):
        rows = rows_by(self.uses(**period), by)
        return {row["name"]: tuple(round(row[each], 1) for each in fields or ["hours"]) for row in rows}


def test_hours_are_split_by_what_the_queue_held_at_each_moment_and_for_any_period():
    books = Books(world := World(4, guaranteed=2))
    world.submit("long", 2, user="ann")
    middle = books.wait(30).world.now
    world.submit("short", 2, user="bo")
    books.wait(2)
    split = ("hours", "guaranteedHours", "borrowedHours")
    assert books.figures("queue", *split) == {"research": (544, 512, 32)}
    assert books.figures("user", *split) == {"ann": (512, 496, 16), "bo": (32, 16, 16)}
    assert books.figures("job", *split, since=middle - HOUR, until=middle + HOUR) == {
        "default/long": (32, 24, 8),
        "default/short": (16, 8, 8),
    }
    world.queue("research", 4)
    assert books.wait(1).figures("namespace", *split, since=world.now - HOUR) == {"default": (32, 32, 0)}


def test_a_department_is_measured_against_its_own_guarantee():
    books = Books(world := World(4))
    for team in "ab":
        world.queue(team, 1, parent="research"), world.submit(team, 2, queue=team)
    books.wait(1)
    assert books.figures("queue", "hours", "borrowedHours") == {"a": (16, 8), "b": (16, 8)}
    assert books.figures("queue", "hours", "borrowedHours", depth=1) == {"research": (32, 0)}


def test_a_team_that_moves_leaves_its_past_hours_with_its_old_department():
    books = Books(world := World(1))
    for department in ("nlp", "vision"):
        world.queue(department, 1, parent="research")
    world.queue("team", 1, parent="nlp"), world.submit("job", queue="team")
    books.wait(2).world.queue("team", 1, parent="vision")
    assert books.wait(1).figures("queue", depth=2) == {"nlp": (16,), "vision": (8,)}
    [row] = rows_by(books.uses(depth=1).under("nlp"), "queue")
    assert (row["name"], round(row["hours"])) == ("research", 16)


@pytest.mark.parametrize(("restartable", "lost"), [(False, 20), (True, 4)])
def test_an_eviction_loses_the_whole_start_or_for_a_job_that_saves_only_its_drain(restartable, lost):
    books = Books(world := World(1))
    world.submit("victim", restartable=restartable)
    books.wait(2).world.submit("urgent", priority=1)
    world.lingering = {"victim"}
    books.wait(0.5).world.lingering = set()
    books.wait(1).world.finish("urgent")
    figures = books.wait(1).figures("job", "hours", "evictedHours", "failedStartHours")
    assert figures == {"default/victim": (28, lost, 0), "default/urgent": (8, 0, 0)}


def test_the_tasks_that_a_job_has_done_are_not_lost_with_it():
    books = Books(world := World(1))
    job = world.jobs[world.submit("tasks")]
    world.put_job(job, pod_sets=(job.workers._replace(independent=True), *job.pod_sets[1:]))
    books.wait(2).world.submit("urgent", priority=1)
    assert books.wait(1).figures("job", "hours", "evictedHours")["default/tasks"] == (16, 0)


@pytest.mark.parametrize(("restartable", "lost"), [(False, 8 * 80), (True, 8 * 30)])
def test_so_it_is_for_a_start_and_a_drain_that_span_days(restartable, lost):
    books = Books(world := World(1))
    world.submit("victim", restartable=restartable)
    books.wait(50).world.submit("urgent", priority=1)
    world.lingering = {"victim"}
    assert books.wait(30).figures("job", "evictedHours", "jobs") == {"default/victim": (lost, 1)}


def test_the_counters_get_the_same_losses():
    books = Books(world := World(1))
    world.submit("victim"), world.wait(HOUR).submit("urgent", priority=1), world.settle()
    books.ledger.settle()
    [loss] = books.ledger.losses
    assert (loss.holder.name, loss.stop, round(loss.seconds / 1000 / HOUR, 1)) == ("victim", "Evicted", 8)


def test_a_start_that_never_gets_ready_is_lost_and_a_pause_is_not():
    books = Books(world := World(2))
    world.unready = {"slow-worker-0"}
    world.submit("slow"), world.submit("paused")
    books.wait(0.26).world.pause("paused"), world.delete("slow")
    figures = books.wait(1).figures("job", "hours", "evictedHours", "failedStartHours")
    assert figures == {"default/slow": (2, 0, 2), "default/paused": (2.1, 0, 0)}


def test_unmanaged_pods_are_shown_by_namespace():
    books = Books(world := World(2))
    world.foreign("notebook", 2), world.foreign("another", 1), world.foreign("web", 0), world.submit("job")
    assert books.wait(2).figures("queue", "hours", "unmanaged") == {
        "research": (16, 0),
        "(unmanaged) default": (6, 1),
    }


def test_an_idle_cluster_writes_nothing_and_a_busy_one_a_page_at_a_time():
    books = Books(world := World(100))
    assert books.wait(100).writes == 0
    assert (books.figures("job"), as_trace(books.uses(), 0)["name"]) == ({}, [])
    for number in range(100):
        world.submit(f"j{number}")
    assert books.wait(0.1).writes == 2
    for name in list(world.jobs):
        world.delete(name)
    assert books.wait(100).writes == 3
    world.restart()
    assert books.wait(1).writes == 3


def test_a_deposed_leaders_late_write_counts_nothing_twice():
    books = Books(world := World(1))
    world.submit("job")
    old = books.wait(1).journal
    books.take_over()
    books.wait(1)
    books.records |= {each["metadata"]["name"]: each for each in old.advance(world.now)}
    assert books.figures("job") == {"default/job": (16,)}


def test_after_an_outage_the_pods_that_still_run_are_counted_for_it():
    books = Books(world := World(1))
    world.submit("job")
    books.wait(1).world.now += 50 * HOUR
    books.take_over()
    assert books.wait(1).figures("job") == {"default/job": (8 * 52,)}


@pytest.mark.parametrize("seed", range(12))
def test_in_any_storm_the_records_agree_with_the_pods(seed, monkeypatch):
    monkeypatch.setattr(journal, "FULL", 10)
    monkeypatch.setattr(journal, "LARGEST", 600)
    storm, pick = TreeStorm(seed), random.Random(seed)
    books = Books(world := storm.world)
    for _ in range(150):
        storm.disturb(), storm.step()
        world.now += pick.choice([0, 1, 5, 2000])
        if pick.random() < 0.2:
            books.record()
    for name in list(world.pods):
        world.remove(name)
    books.record()
    rows = [row for row in rows_by(books.uses(), "job") if not row["unmanaged"]]
    recorded = Counter()
    for row in rows:
        recorded[row["name"].partition("/")[2]] += row["hours"]
        assert row["evictedHours"] + row["failedStartHours"] <= row["hours"] + 1e-5
        assert row["guaranteedHours"] + row["borrowedHours"] == pytest.approx(row["hours"], abs=1e-4)
    for job in recorded.keys() | books.truth.keys() - {None}:
        assert recorded[job] == pytest.approx(books.truth[job], abs=0.01), job


@pytest.mark.parametrize("seed", range(8))
def test_in_any_storm_the_counters_agree_with_the_records(seed):
    storm, pick = TreeStorm(seed), random.Random(seed)
    restart, books = storm.world.restart, Books(world := storm.world)

    def fail_over():
        """To a replica that has followed the pods all along."""
        restart()
        books.ledger._view = world.view
        books.journal._guarantees = partial(guarantee_of, world.view)
        world.view.sync(world.now)

    world.restart = fail_over
    for _ in range(100):
        storm.disturb(), storm.step()
        books.record()
        world.now += pick.choice([0, 1, 5, 2000])
        books.record()
    for name in list(world.pods):
        world.remove(name)
    books.record()
    uses = books.uses()
    ours, theirs = uses.where(~uses.unmanaged), uses.where(uses.unmanaged)
    recorded = {
        "guaranteed": ours.guaranteed,
        "borrowed": ours.hours - ours.guaranteed,
        "eviction": ours.evicted,
        "failed_start": ours.failed,
        "unmanaged": theirs.hours,
    }
    assert ours.hours.sum() > 1
    for what, hours in recorded.items():
        assert books.counted[what] == pytest.approx(hours.sum(), abs=0.01), what


def test_the_trace_replays_what_ran():
    books = Books(world := World(4))
    world.submit("rigid", 2, gpus=4, priority=7, limit=3 * HOUR, user="=ann")
    books.wait(1).world.submit("elastic", 1, up_to=3, restartable=True)
    books.wait(1)
    rigid, elastic = read_trace(to_csv(as_trace(books.uses(), 0)).encode()).jobs
    assert (rigid.name, rigid.queue, rigid.user, rigid.priority) == ("default/rigid", "research", "=ann", 7)
    assert (rigid.gpus, rigid.gpus_per_worker, rigid.time_limit, rigid.restartable) == (8, 4, 3 * HOUR, False)
    assert (elastic.min_gpus, elastic.max_gpus, elastic.restartable) == (8, 24, True)
    times = [rigid.submit, rigid.run_seconds, elastic.submit, elastic.run_seconds]
    assert times == pytest.approx([0, 2 * HOUR, HOUR, 3 * HOUR], abs=1)


def stored():
    return list(yaml.safe_load_all(Path(__file__).with_name("usage-1.yaml").read_text()))


def test_records_of_version_1_stay_readable():
    series, problems = read_series(stored())
    rows = rows_by(tally(series, 0, 2**32), "user")
    figures = [(each["name"], round(each["hours"]), round(each["evictedHours"])) for each in rows]
    assert (figures, problems) == ([("ann", 16, 16), ("bo", 8, 0), ("(unmanaged) default", 6, 0)], [])


def with_changes(**columns):
    tables = orjson.loads(zlib.decompress(base64.b64decode(stored()[0]["spec"]["data"])))
    tables["changes"] = {"at": [0], "holder": [0], "by": [1]} | columns
    return {"data": base64.b64encode(zlib.compress(orjson.dumps(tables))).decode()}


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ({"version": 2}, "has format 2; upgrade Tidegate"),
        ({"data": "?"}, "is damaged"),
        ({"data": base64.b64encode(zlib.compress(orjson.dumps({"holders": 1}))).decode()}, "is damaged"),
        *((with_changes(holder=each), "is damaged") for each in ([99], ["0"], [0, 0])),
        ({"page": 1}, "follows a page that is missing"),
    ],
)
def test_a_page_that_cannot_be_read_is_named_and_the_rest_are_read(damage, said):
    first, *rest = stored()
    series, [problem] = read_series([first | {"spec": first["spec"] | damage}, *rest])
    assert len(series) == len(rest) > 0 and f"UsageRecord {first['metadata']['name']} {said}" in problem
