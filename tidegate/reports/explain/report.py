"""Gathers all that is said about one job, whatever its state, and says what could not be seen."""

from collections.abc import Iterator
from typing import NamedTuple

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.resources import EVENTS, MPIJOBS, PODS
from admission.controller.observer import key_of
from admission.model.errors import InvalidField
from admission.model.jobs import launcher_failures, parse_job
from admission.model.keys import Json
from admission.model.pods import LAUNCHER
from admission.model.reasons import State
from admission.model.times import format_duration, parse_time
from admission.model.words import counted
from admission.planner.state.gang import Gang
from tidegate.kubectl import get_managed_job, list_if_allowed
from tidegate.leases import warn_if_leaderless
from tidegate.reports.explain import admitted, capacity, waiting
from tidegate.reports.snapshot import Snapshot
from tidegate.reports.summary import summarize, waited

EVENTS_SHOWN = 5
_ECHOES = ("MPIJobCreated", "MPIJobSuspended", "MPIJobResumed")  # mpi-operator's, of what Tidegate did


class Report(NamedTuple):
    summary: Json
    sections: dict[str, list[str]]  # sentences, under headings in camel case


async def explain(api: Api, name: str, namespace: str) -> Report:
    job = await get_managed_job(api, name, namespace)
    try:
        parse_job(job)
    except InvalidField as error:
        raise ClusterError(f"Tidegate cannot read MPIJob {name}: {error}") from error
    snapshot = Snapshot()
    snapshot.observer.put_job(key_of(job), job)  # A user may be allowed to get it, but not to list it.
    await snapshot.load(api, namespace)
    gang = snapshot.view.gangs.get(key_of(job))
    if gang is None or gang.gone:
        raise ClusterError(f"MPIJob {name} is being deleted")
    events = await list_if_allowed(api, EVENTS, namespace, fields=f"involvedObject.uid={gang.job.uid}")
    if events is not None and gang.admitted and not any(pod.slot == LAUNCHER for pod in gang.pods.values()):
        events += await list_if_allowed(api, EVENTS, namespace, fields=launcher_failures(gang.job)) or []
    await warn_if_leaderless(api)

    sections = {
        "job": [gang.name],
        "queue": [gang.job.queue + (f", at priority {gang.priority}" if snapshot.sees_priorities else "")],
        "state": [_state(snapshot, gang)],
        "reason": [f"{gang.status.reason}: {gang.status.message}"],
        **_particulars(snapshot, gang),
        "requeues": list(_requeues(gang)),
        "events": _events(events or [], snapshot.now),
        "notSeen": list(_not_seen(snapshot, gang, events is not None)),
    }
    return Report(summarize(snapshot, gang), {name: lines for name, lines in sections.items() if lines})


def _state(snapshot: Snapshot, gang: Gang) -> str:
    wait = format_duration(waited(gang, snapshot.now) or 0)
    if grant := gang.status.grant:
        return f"Admitted {format_duration(snapshot.now - grant.admitted_at)} ago, after a wait of {wait}"
    if gang.state is State.QUEUED:
        position = snapshot.positions.get(gang.key)
        place = f", number {position} of {len(snapshot.lines[gang.job.queue])} in line" if position else ""
        return f"Queued for {wait}{place}"
    if gang.state is State.FINISHED:
        return f"Finished: it {'succeeded' if gang.job.succeeded else 'failed'}"
    return gang.state


def _particulars(snapshot: Snapshot, gang: Gang) -> dict[str, list[str]]:
    if gang.admitted:
        sections = admitted.sections(snapshot, gang)
        made = sum(pod.slot >= 0 for pod in gang.pods.values())
        if made < gang.replicas and PODS not in snapshot.denied:
            sections["pods"].append(f"{counted(gang.replicas - made, 'worker')} not created yet")
        return sections
    pods = {"pods": admitted.pods(snapshot.view, gang)}
    if gang.state is State.QUEUED:
        return pods | waiting.sections(snapshot, gang)
    if gang.state is State.PAUSED:
        resume = f"run `tidegate resume {gang.job.name} -n {gang.job.namespace}`"
        return pods | {"needs": list(capacity.needs(gang)), "toStart": [resume]}
    return pods


def _requeues(gang: Gang) -> Iterator[str]:
    if last := gang.status.last_requeue:
        yield f"{gang.status.requeues}, the last because {last.message} ({last.cause})"


def _events(events: list[Json], now: float) -> list[str]:
    def moment(event: Json) -> float:
        stamp = event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
        return parse_time(stamp) or 0

    events = [event for event in events if event.get("reason") not in _ECHOES]
    # Time stamps are whole seconds, so the order of writing settles ties.
    events = sorted(events, key=lambda event: (moment(event), int(event["metadata"]["resourceVersion"])))
    return [
        f"{format_duration(now - moment(event))} ago, {event.get('reason')}: {event.get('message', '')}"
        for event in events[-EVENTS_SHOWN:]
    ]


def _not_seen(snapshot: Snapshot, gang: Gang, saw_events: bool) -> Iterator[str]:
    hidden = sorted(kind.plural for kind in (*snapshot.denied, *(() if saw_events else (EVENTS,))))
    elsewhere = [kind.plural for kind in (MPIJOBS, PODS) if kind in snapshot.partial]
    if hidden:
        yield f"you may not list {', '.join(hidden)}"
    if elsewhere:
        yield f"you may not list {' or '.join(elsewhere)} outside namespace {gang.job.namespace}"
    if (hidden or elsewhere) and gang.state is State.QUEUED:
        yield "the reason above comes from the controller, which sees the whole cluster"
