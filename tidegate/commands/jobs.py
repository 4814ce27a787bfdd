"""`tidegate jobs`: where each managed job stands."""

from collections.abc import Callable

import click

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.model.keys import JobKey, Json
from admission.model.reasons import Reason, State
from admission.model.times import format_duration
from tidegate.kubectl import NAME, ask, cluster_options, namespace_option
from tidegate.leases import warn_if_leaderless
from tidegate.naming import shortest
from tidegate.reports.snapshot import FOR_ORDER, JOBS, Snapshot
from tidegate.reports.summary import summarize_all
from tidegate.terminal import print_json, print_table, say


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


@click.command("jobs")
@namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="List the jobs of every namespace.")
@click.option("--queue", type=NAME, help="List only this queue's jobs.")
@click.option("--user", help="List only the jobs that this user has submitted.")
@cluster_options
@click.option("-o", "--output", type=click.Choice(["json", "wide"]), help="Print JSON, or more columns.")
def command(
    namespace: str | None,
    all_namespaces: bool,
    queue: str | None,
    user: str | None,
    context: str | None,
    output: str | None,
) -> None:
    """List jobs: state, position, window, wait and reason.

    WINDOW is the processes that a job is granted, and RANGE those that an elastic job asks for.
    """
    snapshot = Snapshot()

    async def load(api: Api) -> str | None:
        scope = None if all_namespaces else namespace or api.namespace
        await snapshot.load(api, scope, FOR_ORDER)
        where = f"namespace {scope}" if scope else "every namespace"
        denied = [kind.plural for kind in JOBS if kind in snapshot.denied]
        if snapshot.listed.isdisjoint(JOBS):
            raise ClusterError(f"you may not list jobs in {where}; name a namespace of yours with -n")
        if denied:
            say(f"You may not list {', '.join(denied)} in {where}, so those are left out.", err=True)
        await warn_if_leaderless(api)
        return scope

    scope = ask(context, load)
    jobs = [
        job
        for job in summarize_all(snapshot)
        if scope in (None, job["namespace"]) and queue in (None, job["queue"]) and user in (None, job["user"])
    ]
    if output == "json":
        print_json({"items": jobs})
    elif not jobs:
        where = (f" of queue {queue}" if queue else "") + (f" in namespace {scope}" if scope else "")
        say(f"No managed jobs{f' of user {user}' if user else ''}{where}.", err=True)
    else:
        columns = (_NAMESPACE if all_namespaces else {}) | _COLUMNS
        columns |= (_STARTS if any(job["startsBy"] for job in jobs) else {}) | (_WIDE if output else {})
        print_table(list(columns), ([cell(job) for cell in columns.values()] for job in jobs))
        unplaced = any(job["state"] == State.QUEUED and not job["position"] for job in jobs)
        if unplaced and not snapshot.sees_all(FOR_ORDER):
            say("Positions need the right to list all jobs, QueuePolicies and PriorityClasses.", err=True)
