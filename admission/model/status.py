"""The status annotation: all that Tidegate stores about a job. Later releases must read this format.

Replicas of two releases run side by side during an upgrade. So what a later release has added is carried
along unread, and a reason or cause that the first release did not know belongs to a feature that is off until
it is asked for.
"""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import NamedTuple

import orjson

from admission.model import keys
from admission.model.autoscaling import NodeRequest, Shortfall
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json
from admission.model.progress import Progress
from admission.model.quantities import LARGEST, Amounts, format_amount, stored_amounts
from admission.model.reasons import Cause, Outcome, Reason
from admission.model.records import record
from admission.model.selectors import Requirement, Selector
from admission.model.shapes import Shape, Toleration, in_checking_order, parse_tolerations
from admission.model.times import format_time, parse_time

VERSION = 1
_ALWAYS_WRITTEN = {"version", "reason", "message", "submittedAt", "queuedAt"}
_OWN_FIELDS = {"worker": "measuredWorker", "launcher": "measuredLauncher"}  # of pod sets with these names
# The API server gives these to every pod, and they open no node to it.
_EVERY_PODS = [
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute")
    for key in ("not-ready", "unreachable")
]


class Backfill(NamedTuple):
    """A job went ahead of a waiting one, on the promise to have left by that one's reserved start."""

    until: float
    ahead_of: JobKey


class Estimate(NamedTuple):
    starts_by: float | None
    note: str  # what it assumes, or why there is none


@record
class Grant:
    """A job's admission: where it may run, and with how many processes."""

    pool: str  # empty for a job that asks for no pool's resource
    min_np: int
    max_np: int
    admitted_at: float
    resized_at: float
    max_drain: int  # the queue's cap, for the pod webhook to apply
    running_at: float | None = None
    degraded_at: float | None = None  # since when it has been below its minimum
    from_kueue: bool = False
    pods: int | None = None  # of all its sets, for a job whose need can change as it runs
    gpus: float | None = None  # of the pool's resource; None in what the first release stored
    counted_at: float | None = None  # up to when its GPU time is in the status, if beyond its admission
    time_limit: float | None = None
    backfill: Backfill | None = None
    hears_reports: bool = False  # for the pod webhook
    elsewhere: tuple[tuple[str, int], ...] = ()  # how many of its workers are in each spareOnly pool


class Requeue(NamedTuple):
    cause: Cause
    message: str


class Measured(NamedTuple):
    """What a pod really asked for, after admission plugins and other webhooks had changed it."""

    requests: Amounts
    selector: Selector = ()
    terms: tuple[Selector, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None  # None in what the first release stored
    dry_run: bool = False  # The pod was not one of the job's own.

    @classmethod
    def of(cls, shape: Shape, dry_run: bool = False) -> "Measured":
        requests = tuple((name, min(amount, LARGEST)) for name, amount in shape.requests)
        tolerations = tuple(each for each in shape.tolerations if each not in _EVERY_PODS)
        return cls(requests, shape.selector, shape.terms, tolerations, dry_run)


class Ending(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None  # the coordinator's, or else that of the last pod to fail
    cause: str | None = None  # of a failure, in Kubernetes's word, such as OOMKilled or DeadlineExceeded


class Unread(NamedTuple):
    """A field that this release cannot write as it was stored. Both forms are JSON."""

    name: str
    stored: bytes
    understood: bytes  # While this release would still write this, it writes what was stored.


@record
class Status:
    reason: Reason = Reason.PENDING
    message: str = ""
    submitted_at: float = 0.0  # its place in the queue
    queued_at: float = 0.0  # when its present wait began
    declared: tuple[int, int] | None = None  # the elastic range, in processes
    submitted_replicas: int | None = None
    procs_per_worker: int | None = None  # where only the job's command says so
    grant: Grant | None = None
    starts: int = 0
    requeues: int = 0
    failed_starts: int = 0  # in a row
    has_evicted: bool = False  # It has evicted others, and has not run since.
    not_before: float | None = None
    last_requeue: Requeue | None = None
    preemptors: tuple[JobKey, ...] = ()  # the jobs for which its pods are leaving
    measured: Mapping[str, Measured] = field(default_factory=dict)  # by pod set's name
    ending: Ending | None = None
    run_seconds: float = 0.0  # of the starts that have ended
    gpu_seconds: float = 0.0
    progress: Progress | None = None
    estimate: Estimate | None = None
    node_request: NodeRequest | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    unread: tuple[Unread, ...] = ()


def _moment(moment: float | None) -> str | None:
    return None if moment is None else format_time(moment, "microseconds")


def _reference(key: JobKey) -> str:
    return str(key) if key.kind == keys.FIRST_KIND else f"{key}/{key.kind}"


def _referred_to(reference: str) -> JobKey:
    namespace, _, rest = reference.partition("/")
    name, _, kind = rest.partition("/")
    return JobKey(namespace, name, kind or keys.FIRST_KIND)


def _measured_json(measured: Measured) -> Json:
    document: Json = {
        "requests": {name: format_amount(amount, name) for name, amount in measured.requests},
        "selector": [each.to_json() for each in measured.selector],
        "terms": measured.terms and [[each.to_json() for each in term] for term in measured.terms],
    }
    if measured.tolerations is not None:
        document["tolerations"] = [each.to_json() for each in measured.tolerations]
    return document | ({"dryRun": True} if measured.dry_run else {})


def status_json(status: Status) -> Json:
    document: Json = {"version": VERSION, "reason": status.reason, "message": status.message}
    if grant := status.grant:
        document |= {
            "pool": grant.pool,
            "minNp": grant.min_np,
            "maxNp": grant.max_np,
            "admittedAt": _moment(grant.admitted_at),
            "resizedAt": _moment(grant.resized_at),
            "maxDrainSeconds": grant.max_drain,
            "runningAt": _moment(grant.running_at),
            "degradedAt": _moment(grant.degraded_at),
            "fromKueue": grant.from_kueue or None,
            "pods": grant.pods,
            "gpus": grant.gpus,
            "countedAt": _moment(grant.counted_at),
            "timeLimitSeconds": grant.time_limit,
            "backfill": grant.backfill
            and {"until": _moment(grant.backfill.until), "aheadOf": _reference(grant.backfill.ahead_of)},
            "hearsReports": grant.hears_reports or None,
            "spareWorkersIn": dict(grant.elsewhere) or None,
        }
    document |= {
        "declared": status.declared and {"minNp": status.declared[0], "maxNp": status.declared[1]},
        "submittedReplicas": status.submitted_replicas,
        "procsPerWorker": status.procs_per_worker,
        "submittedAt": _moment(status.submitted_at),
        "queuedAt": _moment(status.queued_at),
        "starts": status.starts or None,
        "requeues": status.requeues or None,
        "failedStarts": status.failed_starts or None,
        "hasEvicted": status.has_evicted or None,
        "notBefore": _moment(status.not_before),
        "lastRequeue": status.last_requeue and status.last_requeue._asdict(),
        "leavingFor": list(map(_reference, status.preemptors)) or None,
        "runSeconds": status.run_seconds or None,
        "gpuSeconds": status.gpu_seconds or None,
    }
    if progress := status.progress:
        rates = [list(each) for each in progress.rates]
        document["progress"] = {"done": progress.done, "gpuSeconds": progress.gpu_seconds, "rates": rates}
    if estimate := status.estimate:
        starts_by = estimate.starts_by and format_time(estimate.starts_by)
        document |= {"startsBy": starts_by, "startsByNote": estimate.note}
    if request := status.node_request:
        document["nodeRequest"] = request._asdict() | {"since": _moment(request.since)}
    document["shortfalls"] = [e._asdict() | {"until": _moment(e.until)} for e in status.shortfalls] or None
    measured = {name: _measured_json(each) for name, each in sorted(status.measured.items())}
    document |= {stored: measured.pop(name, None) for name, stored in _OWN_FIELDS.items()}
    document["measured"] = measured or None
    if ending := status.ending:
        document |= {"outcome": ending.outcome, "exitCode": ending.exit_code, "failureCause": ending.cause}
    for name, stored, understood in status.unread:
        if orjson.dumps(document.get(name)) == understood:
            document[name] = orjson.loads(stored)
    return {name: value for name, value in document.items() if value is not None}


def render_status(status: Status) -> str:
    return orjson.dumps(status_json(status)).decode()


def _selector(expressions: list[Json]) -> Selector:
    return tuple(Requirement(e["key"], e["operator"], tuple(e.get("values", ()))) for e in expressions)


def _measured(document: Json) -> Measured:
    terms, tolerations = document["terms"], document.get("tolerations")
    return Measured(
        in_checking_order(stored_amounts(document["requests"])),
        _selector(document["selector"]),
        None if terms is None else tuple(map(_selector, terms)),
        None if tolerations is None else parse_tolerations(tolerations),
        bool(document.get("dryRun")),
    )


def _ending(document: Json) -> Ending | None:
    if "outcome" not in document:
        return None
    return Ending(Outcome(document["outcome"]), document.get("exitCode"), document.get("failureCause"))


def _grant(document: Json) -> Grant | None:
    if "pool" not in document:
        return None
    promise = document.get("backfill")
    return Grant(
        pool=str(document["pool"]),
        min_np=int(document["minNp"]),
        max_np=int(document["maxNp"]),
        admitted_at=parse_time(document["admittedAt"]) or 0.0,
        resized_at=parse_time(document["resizedAt"]) or 0.0,
        max_drain=int(document["maxDrainSeconds"]),
        running_at=parse_time(document.get("runningAt")),
        degraded_at=parse_time(document.get("degradedAt")),
        from_kueue=bool(document.get("fromKueue")),
        pods=document.get("pods"),
        gpus=document.get("gpus"),
        counted_at=parse_time(document.get("countedAt")),
        time_limit=document.get("timeLimitSeconds"),
        backfill=promise and Backfill(parse_time(promise["until"]) or 0.0, _referred_to(promise["aheadOf"])),
        hears_reports=bool(document.get("hearsReports")),
        elsewhere=tuple((pool, int(each)) for pool, each in document.get("spareWorkersIn", {}).items()),
    )


def _progress(document: Json) -> Progress:
    rates = tuple((int(size), float(rate)) for size, rate in document["rates"])
    return Progress(float(document["done"]), float(document["gpuSeconds"]), rates)


def _node_request(stored: Json) -> NodeRequest:
    since = parse_time(stored["since"]) or 0.0
    return NodeRequest(str(stored["pool"]), since, int(stored["nodes"]), int(stored["number"]))


def _shortfall(stored: Json) -> Shortfall:
    until = parse_time(stored["until"]) or 0.0
    return Shortfall(str(stored["pool"]), until, int(stored["times"]), str(stored["why"]))


def _status(document: Json) -> Status:
    declared, requeue, note = (document.get(name) for name in ("declared", "lastRequeue", "startsByNote"))
    measured = document.get("measured", {}) | {
        name: document[stored] for name, stored in _OWN_FIELDS.items() if document.get(stored) is not None
    }
    return Status(
        reason=Reason(document["reason"]),
        message=str(document["message"]),
        submitted_at=parse_time(document["submittedAt"]) or 0.0,
        queued_at=parse_time(document["queuedAt"]) or 0.0,
        declared=(int(declared["minNp"]), int(declared["maxNp"])) if declared else None,
        submitted_replicas=document.get("submittedReplicas"),
        procs_per_worker=document.get("procsPerWorker"),
        grant=_grant(document),
        starts=int(document.get("starts", 0)),
        requeues=int(document.get("requeues", 0)),
        failed_starts=int(document.get("failedStarts", 0)),
        has_evicted=bool(document.get("hasEvicted")),
        not_before=parse_time(document.get("notBefore")),
        last_requeue=Requeue(Cause(requeue["cause"]), str(requeue["message"])) if requeue else None,
        preemptors=tuple(map(_referred_to, document.get("leavingFor", ()))),
        measured={name: _measured(each) for name, each in measured.items()},
        ending=_ending(document),
        run_seconds=float(document.get("runSeconds", 0)),
        gpu_seconds=float(document.get("gpuSeconds", 0)),
        progress=_progress(document["progress"]) if "progress" in document else None,
        estimate=Estimate(parse_time(document.get("startsBy")), str(note)) if note else None,
        node_request=_node_request(document["nodeRequest"]) if "nodeRequest" in document else None,
        shortfalls=tuple(map(_shortfall, document.get("shortfalls", ()))),
    )


def _with_unread(status: Status, document: Json) -> Status:
    """Finds the fields that are unknown, and those that have unknown parts."""
    if document.keys() <= _ALWAYS_WRITTEN:
        return status
    ours = status_json(status)
    unread = tuple(
        Unread(name, orjson.dumps(value), orjson.dumps(ours.get(name)))
        for name, value in document.items()
        if name not in ours or (isinstance(value, dict) and value != ours[name])
    )
    return replace(status, unread=unread) if unread else status


def parse_status(text: str | None) -> Status:
    where = f"metadata.annotations[{keys.STATUS}]"
    try:
        document = orjson.loads(text or "")
        version = document["version"]
        status = _with_unread(_status(document), document) if version == VERSION else None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidField(where, "is missing or damaged; delete the job and submit it again") from error
    if status is None:
        raise InvalidField(where, f"has a format other than version {VERSION}; upgrade Tidegate")
    return status
