"""Gathers all that is said about one job, whatever its state, and says what could not be seen."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import EVENTS, PODS
from admission.controller.observer import key_of
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.reasons import Reason, State
from admission.model.times import format_duration, parse_time
from admission.model.words import counted
from admission.planner import queries
from admission.planner.queries import JobReport
from tidegate.kubectl import list_if_allowed
from tidegate.leases import warn_if_leaderless
from tidegate.naming import Found, JobName, find_managed_job, shortest
from tidegate.reports.explain import admitted, capacity, fair_share, waiting
from tidegate.reports.explain.waiting import objects_of
from tidegate.reports.snapshot import JOBS, Snapshot
from tidegate.reports.summary import summarize, waited
from tidegate.reports.times import describe_start, describe_time

EVENTS_SHOWN = 5


class Report(NamedTuple):
    summary: Json
    sections: dict[str, list[str]]  # sentences, under headings in camel case


async def explain(api: Api, name: JobName, namespace: str) -> Report:
    job, snapshot = await find_managed_job(api, name, namespace), Snapshot()
    put_job(snapshot, job)  # A user may be allowed to get it, but not to list it.
    await snapshot.load(api, namespace)
    report = queries.report(snapshot.view, job.key)
    if report is None or report.gone:
        raise ClusterError(f"{job.kind.title} {job.name} is being deleted")
    events = await events_of(api, report)
    await warn_if_leaderless(api)
    return describe(snapshot, report, events)


def put_job(snapshot: Snapshot, job: Found) -> None:
    kind = job.kind
    for item in job.objects:
        try:
            kind.parse(item)
        except InvalidField as error:
            raise ClusterError(f"Tidegate cannot read {kind.title} {job.name}: {error}") from error
        put = snapshot.observer.put_pod if kind.resource is PODS else partial(snapshot.observer.put_job, kind)
        put(key_of(item), item)


async def events_of(api: Api, report: JobReport) -> list[Json] | None:
    """The oldest first. None if the user may not list them."""
    kind, namespace = KINDS[report.key.kind], report.job.namespace
    own = f"involvedObject.uid={kind.subject(report.job)['uid']}"
    if (events := await list_if_allowed(api, EVENTS, namespace, fields=own)) is None:
        return None
    if report.state is State.ADMITTED:
        created = {pod.position.pod_set for pod in report.pods}
        for number, selector in kind.creation_failures(report.job).items():
            if number not in created and own not in selector:
                events += await list_if_allowed(api, EVENTS, namespace, fields=selector) or []
    # Time stamps are whole seconds, so the order of writing settles ties.
    events.sort(key=lambda event: (moment_of(event), int(event["metadata"]["resourceVersion"])))
    return [each for each in events if each.get("reason") not in kind.echoes]


def moment_of(event: Json) -> float:
    stamp = event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    return parse_time(stamp) or 0


def describe(snapshot: Snapshot, report: JobReport, events: list[Json] | None) -> Report:
    sections = {
        "job": [f"{report.job.namespace}/{shortest(report.key)}"],
        "user": [report.job.user] if report.job.user else [],
        "queue": [
            report.job.queue
            + "".join(f", in {name}" for name in report.policy.ancestors)
            + (f", at priority {report.resolved.priority}" if snapshot.sees_priorities else "")
        ],
        "state": [_state(snapshot, report)],
        "reason": [f"{report.status.reason}: {report.status.message}"],
        "starts": [describe_start(report, snapshot.now)] if report.waiting else [],
        "time": list(describe_time(report, snapshot.now)),
        **_particulars(snapshot, report),
        "fairShare": fair_share.describe(snapshot, report) if report.waiting or report.status.grant else [],
        "requeues": list(_requeues(report)),
        "events": [_event(each, snapshot.now) for each in (events or [])[-EVENTS_SHOWN:]],
        "notSeen": list(_not_seen(snapshot, report, events is not None)),
    }
    return Report(summarize(snapshot, report), {name: lines for name, lines in sections.items() if lines})


def _state(snapshot: Snapshot, report: JobReport) -> str:
    wait = format_duration(waited(report, snapshot.now) or 0)
    if grant := report.status.grant:
        return f"Admitted {format_duration(snapshot.now - grant.admitted_at)} ago, after a wait of {wait}"
    if report.state is State.QUEUED:
        place = snapshot.places.get(report.key)
        return f"Queued for {wait}" + (f", number {place[0]} of {place[1]} in line" if place else "")
    if report.state is State.FINISHED:
        return f"Finished: it {'succeeded' if report.job.succeeded else 'failed'}"
    return report.state


def _particulars(snapshot: Snapshot, report: JobReport) -> dict[str, list[str]]:
    if report.state is State.ADMITTED:
        sections = admitted.sections(snapshot, report)
        missing = report.job.replicas - sum(pod.worker for pod in admitted.current(report))
        if missing > 0 and PODS not in snapshot.denied:
            sections["pods"].append(f"{counted(missing, report.job.workers.noun)} not created yet")
        return sections
    pods = {"pods": admitted.pods(snapshot.view, report)}
    if report.state is State.QUEUED:
        return pods | waiting.sections(snapshot, report)
    if report.state is State.PAUSED:
        resume = f"run `tidegate resume {shortest(report.key)} -n {report.job.namespace}`"
        resume = f"an administrator must {resume}" if report.job.held else resume
        if report.status.reason is Reason.TIME_LIMIT:
            objects = f"{objects_of(report)} -n {report.job.namespace}"
            resume = f"run `kubectl annotate {objects} --overwrite {keys.TIME_LIMIT}=LIMIT`"
        return pods | {"needs": list(capacity.needs(report)), "toStart": [resume]}
    return pods


def _requeues(report: JobReport) -> Iterator[str]:
    if last := report.status.last_requeue:
        yield f"{report.status.requeues}, the last because {last.message} ({last.cause})"


def _event(event: Json, now: float) -> str:
    return f"{format_duration(now - moment_of(event))} ago, {event.get('reason')}: {event.get('message', '')}"


def _not_seen(snapshot: Snapshot, report: JobReport, saw_events: bool) -> Iterator[str]:
    hidden = sorted(kind.plural for kind in (*snapshot.denied, *(() if saw_events else (EVENTS,))))
    elsewhere = [kind.plural for kind in JOBS if kind in snapshot.confined]
    if hidden:
        yield f"you may not list {', '.join(hidden)}"
    if elsewhere:
        yield f"you may not list {', '.join(elsewhere)} outside namespace {report.job.namespace}"
    if (hidden or elsewhere) and report.state is State.QUEUED:
        yield "the reason above comes from the controller, which sees the whole cluster"
