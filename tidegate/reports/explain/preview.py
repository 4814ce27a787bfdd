"""What would happen to jobs that were submitted now. The real planner decides, on a snapshot."""

from collections.abc import Iterator
from dataclasses import replace

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.controller.reporting.positions import OUT_OF_LINE
from admission.kinds.batch.trainjob import TRAIN_JOB
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json
from admission.model.reasons import Reason, State
from admission.model.words import counted, pool_or_cluster
from admission.planner import queries
from admission.planner.decisions import Change, EventReason
from admission.planner.plan import plan
from admission.planner.queries import Explainer, JobReport
from tidegate.naming import shortest
from tidegate.reports.explain import capacity
from tidegate.reports.explain.report import Report, describe, put_job
from tidegate.reports.explain.submission import Submission, submit
from tidegate.reports.snapshot import Snapshot

MOST_PASSES = 1000
_VERBS = {EventReason.SHRUNK: "shrunk", EventReason.PREEMPTED: "evicted"}
_OF_THE_PAST = ("job", "state", "pods", "deadline", "growth", "time")


async def preview(api: Api, items: list[Json], namespace: str | None) -> list[Report]:
    try:
        submissions, snapshot = await submit(api, items, namespace), Snapshot()
    except InvalidField as error:
        raise ClusterError(f"it would be refused: {error}") from error
    await snapshot.load(api, submissions[0].job.key.namespace)
    for each in submissions:
        if each.job.managed:
            put_job(snapshot, each.job)
    snapshot.refresh()
    changes: list[Change] = []
    for _ in range(MOST_PASSES):
        changes += (decided := plan(snapshot.view, snapshot.now)).changes
        if decided.wake_at > snapshot.now:
            break
    return [_report(snapshot, each, changes) for each in submissions]


def _report(snapshot: Snapshot, submission: Submission, changes: list[Change]) -> Report:
    job, view = submission.job, snapshot.view
    summary: Json = {"namespace": job.key.namespace, "name": job.name, "kind": job.kind.title}
    said: dict[str, list[str]] = {}
    if not job.managed or (report := queries.report(view, job.key)) is None:
        verdict = "Unmanaged", f"it would run outside every queue; to queue it, add the label {keys.QUEUE}"
    else:
        if report.waiting:
            reason, message = Explainer(view, snapshot.now).diagnose(job.key)
            estimate = queries.estimate(view, job.key, snapshot.now)
            report = report._replace(
                status=replace(report.status, reason=reason, message=message, estimate=estimate)
            )
        verdict, (summary, said) = _verdict(snapshot, report), describe(snapshot, report, [])
        if verdict[0] == "Unknown":
            said = {
                name: said[name] for name in ("queue", "needs", "quota", "free", "notSeen") if name in said
            }
            said["notSeen"] = [each for each in said.get("notSeen", ()) if each.startswith("you may not")]
            summary |= dict.fromkeys(("state", "reason", "message", "position", "pool", "window", "startsBy"))
        elif verdict[0] in ("NeverFits", "Blocked"):
            said = {name: lines for name, lines in said.items() if name not in ("starts", "ahead")}
            summary["position"] = None
        elif verdict[0] == "Starts":
            said = {name: lines for name, lines in said.items() if name not in ("reason", "quota")}
    sections = {
        "job": [f"{job.key.namespace}/{shortest(job.key)}, if it were submitted now"],
        "outcome": [verdict[1], *capacity.at_most(list(_victims(job.key, changes)))],
        "warnings": submission.warnings,
    } | {name: lines for name, lines in said.items() if name not in _OF_THE_PAST}
    return Report(
        summary | {"verdict": verdict[0]}, {name: lines for name, lines in sections.items() if lines}
    )


def _verdict(snapshot: Snapshot, report: JobReport) -> tuple[str, str]:
    reason = report.status.reason
    if report.state is State.PAUSED:
        return "Waits", "it would be paused"
    if report.key.kind == TRAIN_JOB.name:
        return "Unknown", "it would be queued; its size is known only once Trainer has made its JobSet"
    if report.policy.local_queue:
        return "Unknown", "it would be queued, and Kueue would decide"
    if not snapshot.sees_capacity_for(report):
        return "Unknown", "it would be queued; to say when it starts takes the right to see the whole cluster"
    if grant := report.status.grant:
        return "Starts", f"it would start at once, in {pool_or_cluster(grant.pool)}"
    if reason is Reason.MAKING_ROOM:
        return "MakesRoom", "it would start once other pods have made room for it"
    if reason in OUT_OF_LINE:
        return (
            "NeverFits" if reason is Reason.NEVER_FITS else "Blocked",
            "it would not start, however long it waited",
        )
    ahead = (snapshot.position(report.key) or 1) - 1
    return "Waits", "it would wait" + (f", behind {counted(ahead, 'job')} in its queue" if ahead else "")


def _victims(key: JobKey, changes: list[Change]) -> Iterator[str]:
    for change in changes:
        if change.update and key in change.update.status.preemptors:
            for verb in {_VERBS[each.reason] for each in change.events if each.reason in _VERBS}:
                yield f"{change.job.namespace}/{shortest(change.job.key)} would be {verb} for it"
