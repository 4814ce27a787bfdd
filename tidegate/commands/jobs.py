"""`tidegate jobs`: where each managed job stands."""

import asyncio
import json
import time
from collections.abc import Callable
from functools import partial

import click

from admission.cluster.api import Api
from admission.kinds.registry import KINDS
from admission.model.errors import quoted
from admission.model.keys import JobKey, Json
from admission.model.reasons import Outcome, Reason, State
from admission.model.times import format_duration
from tidegate.kubectl import NAME, ask, cluster_options, namespace_option, selector_option
from tidegate.leases import warn_if_leaderless
from tidegate.naming import cannot_list, shortest
from tidegate.reports.job_filter import JobFilter
from tidegate.reports.live import Live
from tidegate.reports.snapshot import FOR_ORDER, JOBS, Snapshot
from tidegate.reports.summary import summarize_all
from tidegate.terminal import print_json, print_rows, print_table, say

_NEWS = ("queue", "state", "reason", "outcome", "position", "window", "range", "startsBy", "requeues")
_DELETED = {"state": "Deleted", "reason": "Deleted", "position": None, "window": None}


def _span(span: Json | None) -> str | None:
    return "-".join(map(str, dict.fromkeys(span.values()))) if span else None


def _duration(seconds: int | None) -> str | None:
    if seconds is not None and seconds >= 2 * 86400:
        return f"{seconds // 86400}d"
    return None if seconds is None else format_duration(seconds)


def _reason(job: Json) -> str:
    if not job["outcome"]:
        return str(job["reason"])
    details = ", ".join(filter(None, (job["exitCode"] and f"exit {job['exitCode']}", job["failureCause"])))
    ending = f"{job['outcome']} ({details})" if details else str(job["outcome"])
    return f"{ending}, {job['reason']}" if job["reason"] == Reason.PODS_REMAIN else ending


Columns = dict[str, Callable[[Json], object]]
_NAMESPACE: Columns = {"NAMESPACE": lambda job: job["namespace"]}
_COLUMNS: Columns = {
    "NAME": lambda job: shortest(JobKey("", job["name"], job["kind"])),
    "QUEUE": lambda job: job["queue"],
    "STATE": lambda job: job["state"],
    "POSITION": lambda job: job["position"],
    "WINDOW": lambda job: _span(job["window"]),
    "RANGE": lambda job: _span(job["range"]),
    "WAIT": lambda job: _duration(job["waitSeconds"]),
    "AGE": lambda job: _duration(job["ageSeconds"]),
    "REASON": _reason,
}
_STARTS: Columns = {"STARTS-BY": lambda job: job["startsBy"]}
_WIDE: Columns = {
    "USER": lambda job: job["user"],
    "POOL": lambda job: job["pool"],
    "PRIORITY": lambda job: job["priority"],
    "REQUEUES": lambda job: job["requeues"],
    "RUN": lambda job: _duration(job["runSeconds"]),
    "LIMIT": lambda job: _duration(job["timeLimitSeconds"]),
    "MESSAGE": lambda job: job["message"],
}


def _states(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    known = {word.lower(): word.value for words in (State, Reason, Outcome) for word in words}
    known["waiting"] = State.QUEUED
    words = [word.strip() for each in given for word in each.split(",")]
    if unknown := [word for word in words if word.lower() not in known]:
        fix = f"write {', '.join(State)}, or a reason such as Running or Failed"
        raise click.BadParameter(f"{quoted(unknown[0])} is no state; {fix}")
    return frozenset(known[word.lower()] for word in words)


@click.command("jobs")
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="List the jobs of every namespace.")
@click.option("--queue", type=NAME, help="List only this queue's jobs.")
@click.option("--user", help="List only the jobs that this user has submitted.")
@click.option(
    "--state",
    "states",
    multiple=True,
    callback=_states,
    shell_complete=lambda _context, _option, start: [e for e in State if e.lower().startswith(start.lower())],
    help="List only the jobs in these states, or with these reasons.",
)
@selector_option
@click.option("-w", "--watch", is_flag=True, help="Then print each job again when it changes.")
@cluster_options
@click.option("-o", "--output", type=click.Choice(["json", "wide"]), help="Print JSON, or more columns.")
def command(
    namespace: str | None,
    all_namespaces: bool,
    queue: str | None,
    user: str | None,
    states: frozenset[str],
    selector: str | None,
    watch: bool,
    context: str | None,
    output: str | None,
) -> None:
    """List jobs: state, position, window, wait and reason.

    WINDOW is the processes that a job is granted, and RANGE those that an elastic job asks for.
    """

    async def show(api: Api) -> None:
        scope = None if all_namespaces else namespace or api.namespace
        make, wanted = partial(Snapshot, FOR_ORDER, selector), JobFilter(scope, queue, user, states)
        await (snapshot := make()).load(api, scope)
        if snapshot.scopes.keys().isdisjoint(JOBS):
            raise cannot_list(scope)
        if denied := [kind.plural for kind in JOBS if kind in snapshot.denied]:
            where = f"namespace {scope}" if scope else "every namespace"
            say(f"You may not list {', '.join(denied)} in {where}, so those are left out.", err=True)
        await warn_if_leaderless(api)
        jobs = wanted.among(_selected(snapshot, selector).values(), snapshot)
        columns = (_NAMESPACE if all_namespaces else {}) | _COLUMNS
        columns |= (_STARTS if any(job["startsBy"] for job in jobs) else {}) | (_WIDE if output else {})
        if watch:
            await _watch(Live(api, scope, make), selector, wanted, None if output == "json" else columns)
        elif output == "json":
            print_json({"items": jobs})
        elif jobs:
            print_table(list(columns), _rows(columns, jobs))
        else:
            whose = (f" of user {user}" if user else "") + (f" of queue {queue}" if queue else "")
            where = (f" in namespace {scope}" if scope else "") + (" match" if states or selector else "")
            say(f"No managed jobs{whose}{where}.", err=True)

    ask(context, show, until_stopped=watch)


def _rows(columns: Columns, jobs: list[Json]) -> list[list[object]]:
    return [[cell(job) for cell in columns.values()] for job in jobs]


def _name(job: Json) -> tuple[str, str, str]:
    return job["namespace"], job["name"], job["kind"]


def _selected(snapshot: Snapshot, selector: str | None) -> dict[tuple[str, str, str], Json]:
    jobs = {_name(job): job for job in summarize_all(snapshot)}
    chosen = {(key.namespace, key.name, KINDS[key.kind].title) for key in snapshot.selected.values()}
    return {name: job for name, job in jobs.items() if name in chosen} if selector else jobs


async def _watch(live: Live, selector: str | None, wanted: JobFilter, columns: Columns | None) -> None:
    """A job is printed once more when it leaves the list. Without columns, each is a line of JSON."""
    shown: dict[tuple[str, str, str], Json] = {}
    widths, was_stale = list[int](), False
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(live.run())
        while True:
            began = time.perf_counter()
            if was_stale != (was_stale := live.stale_for is not None and live.error is not None):
                say(
                    f"Warning: this is out of date: {live.error}" if was_stale else "Up to date again.",
                    err=True,
                )
            if snapshot := live.current():
                jobs = _selected(snapshot, selector)
                listed = {_name(job): job for job in wanted.among(jobs.values(), snapshot)}
                news = [job for name, job in listed.items() if _facts(job) != _facts(shown.get(name, {}))]
                news += (jobs.get(name, job | _DELETED) for name, job in shown.items() if name not in listed)
                shown = listed
                if columns is None:
                    for job in news:
                        click.echo(json.dumps(job))
                elif widths:
                    print_rows(_rows(columns, news), widths)
                elif news:
                    widths = print_table(list(columns), _rows(columns, news))
            await asyncio.sleep(max(0.5, 4 * (time.perf_counter() - began)))


def _facts(job: Json) -> list[object]:
    return [job.get(name) for name in _NEWS]
