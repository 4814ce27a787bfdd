"""The figures of a replay, as JSON and as tables."""

import math
from collections.abc import Sequence
from statistics import fmean

from tabulate import tabulate

from admission.model.keys import Json
from admission.model.words import counted
from tidegate.simulator.replay import Outcome, Outcomes
from tidegate.simulator.setting import DEFAULT_QUEUE, Setting

_LINES = (
    ("Jobs finished", "finished_jobs", ","),
    ("Completion time, mean (s)", "mean_completion_seconds", ",.0f"),
    ("Completion time, p95 (s)", "p95_completion_seconds", ",.0f"),
    ("Completion time, p99 (s)", "p99_completion_seconds", ",.0f"),
    ("Waiting time, mean (s)", "mean_wait_seconds", ",.0f"),
    ("Waiting time, p95 (s)", "p95_wait_seconds", ",.0f"),
    ("First arrival to last finish (s)", "makespan_seconds", ",.0f"),
    ("GPU hours", "gpu_hours", ",.1f"),
    ("GPU use", "gpu_use", ".1%"),
    ("Resizes", "resizes", ","),
    ("Resizes a job", "mean_resizes", ".2f"),
    ("Evictions", "evictions", ","),
)
_LINES_IF_ANY = (
    ("Evictions a job", "mean_evictions", ".2f"),
    ("Jobs backfilled", "backfilled_jobs", ","),
    ("Jobs stopped at their limit", "time_limit_stops", ","),
)
_AUTOSCALER_LINES = (("Node hours", "node_hours", ",.1f"), ("Nodes added", "nodes_added", ","))
MOST_USERS = 20  # in the table; the JSON has all
_QUEUE_COLUMNS = {
    "finished_jobs": "Jobs",
    "mean_completion_seconds": "Completion\nmean (s)",
    "p95_completion_seconds": "\np95 (s)",
    "mean_wait_seconds": "Waiting\nmean (s)",
    "p95_wait_seconds": "\np95 (s)",
    "gpu_hours": "GPU\nhours",
    "resizes": "Resizes",
    "evictions": "Evictions",
}


def queue_of(outcome: Outcome) -> str:
    return outcome.job.queue or DEFAULT_QUEUE


def report(setting: Setting, outcomes: Outcomes, rigid: Outcomes) -> Json:
    cluster = {"nodes": setting.nodes, "gpus_per_node": setting.gpus_per_node}
    return cluster | _run(setting, outcomes) | {"rigid": _run(setting, rigid)}


def _run(setting: Setting, outcomes: Outcomes) -> Json:
    by_queue, by_user = dict[str, list[Outcome]](), dict[str, list[Outcome]]()
    for outcome in outcomes:
        by_queue.setdefault(queue_of(outcome), []).append(outcome)
        if outcome.job.user:
            by_user.setdefault(outcome.job.user, []).append(outcome)
    lives = [(each.job.submit, each.finish) for each in outcomes if each.finish is not None]
    first, last = min((start for start, _ in lives), default=0), max((end for _, end in lives), default=0)
    makespan, fixed = (
        last - first,
        sum(n for pool, n in setting.pool_sizes.items() if pool not in setting.autoscaled),
    )
    rented = (max(0, min(end, last) - max(start, first)) for start, end in outcomes.rentals)
    node_seconds = makespan * fixed + math.fsum(rented)
    return _figures(outcomes) | {
        "makespan_seconds": round(makespan, 3),
        "node_hours": round(node_seconds / 3600, 3),
        "nodes_added": len(outcomes.rentals),
        "gpu_use": round(_gpu_seconds(outcomes) / node_seconds / setting.gpus_per_node, 4)
        if makespan
        else None,
        "start_estimates": _estimates(outcomes),
        "queues": {queue: _figures(by_queue[queue]) for queue in sorted(by_queue)},
        "users": {user: _figures(by_user[user]) for user in sorted(by_user)},
        "jobs": [_job(outcome) for outcome in outcomes],
    }


def _gpu_seconds(outcomes: list[Outcome]) -> float:
    return math.fsum((end - start) * gpus for each in outcomes for start, end, gpus in each.spans())


def _figures(outcomes: list[Outcome]) -> Json:
    times = [_times(outcome) for outcome in outcomes if outcome.finish is not None]
    figures: Json = {"finished_jobs": len(times), "unfinished_jobs": len(outcomes) - len(times)}
    for name in ("completion_seconds", "wait_seconds"):
        values = sorted(each[name] for each in times)
        figures[f"mean_{name}"] = round(fmean(values), 3) if values else None
        figures |= {f"p{percent}_{name}": _percentile(values, percent) for percent in (95, 99)}
    resizes, evictions = (sum(each.resizes for each in outcomes), sum(each.evictions for each in outcomes))
    return figures | {
        "gpu_hours": round(_gpu_seconds(outcomes) / 3600, 3),
        "resizes": resizes,
        "mean_resizes": round(resizes / len(times), 3) if times else None,
        "evictions": evictions,
        "mean_evictions": round(evictions / len(times), 3) if times else None,
        "backfilled_jobs": sum(outcome.backfilled for outcome in outcomes),
        "time_limit_stops": sum(outcome.out_of_time for outcome in outcomes),
    }


def _percentile(ordered: list[float], percent: int) -> float | None:
    """By nearest rank."""
    return ordered[math.ceil(percent * len(ordered) / 100) - 1] if ordered else None


def _estimates(outcomes: list[Outcome]) -> Json | None:
    """How the sampled jobs started, against the `startsBy` that they had at their arrival."""
    sampled = [(each, each.starts_by) for each in outcomes if each.starts_by is not None and each.sizes]
    if not sampled:
        return None
    errors = [round(each.sizes[0][0] - starts_by, 3) for each, starts_by in sampled]
    sizes = sorted(map(abs, errors))
    return {
        "jobs": len(sampled),
        "kept": round(fmean(error <= 0 for error in errors), 4),
        "median_error_seconds": _percentile(sizes, 50),
        "p95_error_seconds": _percentile(sizes, 95),
        "median_wait_seconds": _percentile(
            sorted(round(e.sizes[0][0] - e.job.submit, 3) for e, _ in sampled), 50
        ),
    }


def _times(outcome: Outcome) -> Json:
    """A job waits whenever it holds no GPUs: before its start, and after an eviction."""
    if outcome.finish is None:
        return {"completion_seconds": None, "wait_seconds": None}
    completion = outcome.finish - outcome.job.submit
    wait = max(0.0, completion - sum(end - start for start, end, _ in outcome.spans()))
    return {"completion_seconds": round(completion, 3), "wait_seconds": round(wait, 3)}


def _job(outcome: Outcome) -> Json:
    job = outcome.job
    particulars = {
        "user": job.user,
        "stopped" if outcome.out_of_time else "never_runs": outcome.obstacle,
        "backfilled": outcome.backfilled,
        "starts_by_seconds": outcome.starts_by,
    }
    return {
        "name": job.name,
        "queue": queue_of(outcome),
        "submit_seconds": job.submit,
        "finish_seconds": outcome.finish,
        **_times(outcome),
        "resizes": outcome.resizes,
        "evictions": outcome.evictions,
        "sizes": outcome.sizes,
    } | {name: value for name, value in particulars.items() if value}


def render(document: Json) -> str:
    runs = {"Tidegate": document, "Rigid": document["rigid"]}
    cluster = f"{counted(document['nodes'], 'node')} of {counted(document['gpus_per_node'], 'GPU')}"
    lines = [*_LINES, *(each for each in _LINES_IF_ANY if any(run[each[1]] for run in runs.values()))]
    if any(run["nodes_added"] for run in runs.values()):
        cluster, lines = f"up to {cluster}", [*lines, *_AUTOSCALER_LINES]
    totals = [[title, *(_cell(run[key], form) for run in runs.values())] for title, key, form in lines]
    parts = [f"{counted(len(document['jobs']), 'job')} on {cluster}", _table(totals, ["", *runs], 1)]
    for noun, field in (("Queue", "queues"), ("User", "users")):
        names = list(document[field])
        if field == "users":
            names = sorted(names, key=lambda name: -document["users"][name]["gpu_hours"])[:MOST_USERS]
        rows = [
            [name, title, *(_cell(run[field][name][key], ",.0f") for key in _QUEUE_COLUMNS)]
            for name in names
            for title, run in runs.items()
        ]
        headings = [each if "\n" in each else f"\n{each}" for each in (noun, "Run", *_QUEUE_COLUMNS.values())]
        parts += [_table(rows, headings, 2)] if len(names) > 1 else []
    if estimates := document["start_estimates"]:
        parts.append(
            "Start estimates, at the arrival of {jobs:,} jobs that waited a median of "
            "{median_wait_seconds:,.0f} s: {kept:.0%} started by then.\n"
            "They were out by a median of {median_error_seconds:,.0f} s "
            "(p95: {p95_error_seconds:,.0f} s).".format(**estimates)
        )
    return "\n\n".join(parts)


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _table(rows: list[list[str]], headings: Sequence[str], labels: int) -> str:
    alignment = ["left"] * labels + ["right"] * (len(headings) - labels)
    return tabulate(rows, headings, disable_numparse=True, colalign=alignment)
