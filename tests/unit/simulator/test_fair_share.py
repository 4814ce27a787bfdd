"""Trees, users and fair share in a replay."""

import csv
import io
import random
from collections import Counter

import pytest
import yaml

from sandbox.builders import queue_policy

WEEKS = 2 * 7 * 86400
LARGE = "--nodes 8 --gpus-per-node 8"
WEIGHTS = {"small": 1, "medium": 2, "large": 3}


def policy(**fair_share):
    top = queue_policy("all", 1, **fair_share)
    return yaml.dump_all([top, *(queue_policy(n, 0, parent="all", weight=w) for n, w in WEIGHTS.items())])


def as_csv(rows):
    writer = csv.writer(out := io.StringIO())
    writer.writerows([("name", "submit_seconds", "gpus", "run_seconds", "queue", "user"), *rows])
    return out.getvalue()


def shares(document, by):
    hours = Counter()
    for job in document["jobs"]:
        [(start, gpus)] = job["sizes"]
        hours[job[by]] += gpus * max(0, min(job["finish_seconds"], WEEKS) - start)
    return {name: each / hours.total() for name, each in hours.items()}


def constant_demand(place):
    """Each always has jobs waiting. Their sizes and lengths are far apart."""
    pick, rows = random.Random(1), []
    for name, gpus, hours in (("small", 16, 4), ("medium", 8, 8), ("large", 8, 24)):
        for number in range(round(0.6 * 64 * WEEKS / 3600 / gpus / hours)):
            rows.append(
                (f"{name}-{number}", 0, gpus, round(3600 * hours * pick.uniform(0.5, 1.5)), *place(name))
            )
    return as_csv(rows)


def test_two_weeks_of_constant_demand_end_within_five_percent_of_the_weights(simulate):
    document = simulate.json(constant_demand(lambda name: (name, "")), LARGE, policy=policy(fairShare={}))
    wanted = {name: weight / 6 for name, weight in WEIGHTS.items()}
    print(shares(document, "queue"), shares(document["rigid"], "queue"))
    assert shares(document, "queue") == pytest.approx(wanted, rel=0.05)


@pytest.mark.slow
def test_so_do_the_users_of_one_queue(simulate):
    document = simulate.json(
        constant_demand(lambda name: ("", name)),
        LARGE,
        policy=yaml.dump(queue_policy(guaranteed=2, fairShare={})),
    )
    print(shares(document, "user"), shares(document["rigid"], "user"))
    assert shares(document, "user") == pytest.approx(dict.fromkeys(WEIGHTS, 1 / 3), rel=0.05)
    assert list(document["users"]) == ["large", "medium", "small"]


def test_a_newcomer_waits_for_one_job_of_a_sweep_and_not_for_fifty(simulate):
    trace = as_csv(
        [*((f"sweep-{n}", 0, 4, 3570, "", "ann") for n in range(50)), ("new", 600, 4, 60, "", "bo")]
    )
    options = {"policy": yaml.dump(queue_policy(guaranteed=2, fairShare={}))}
    document = simulate.json(trace, **options)
    assert [run["users"]["bo"]["mean_wait_seconds"] for run in (document, document["rigid"])] == [3000, 89400]
    assert "User" in simulate(trace, **options).stdout


def test_a_broken_tree_is_a_warning_and_a_job_in_a_parent_is_told_why_it_never_runs(simulate):
    text = policy() + "---\n" + yaml.dump(queue_policy("lost", 0, parent="gone"))
    said = simulate(as_csv([("a", 0, 1, 10, "small", ""), ("b", 0, 1, 10, "all", "")]), policy=text).stderr
    assert "has the parent gone, which does not exist" in said and "queue all has children" in said
