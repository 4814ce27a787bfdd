"""Whether mpi-operator and Tidegate's controller are alive, and are getting to the jobs."""

import time
from collections import defaultdict

from admission.cluster.api import Api
from admission.cluster.lease import LEASE_NAME
from admission.cluster.preflight import UPGRADE_OPERATOR
from admission.cluster.resources import LEASES, MPIJOBS, PODS
from admission.controller.observer import key_of
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.registry import KINDS, kind_of
from admission.kinds.shared.gang_schedulers import LEFT_GROUP, VOLCANO
from admission.kinds.shared.handback import is_unfinished_release
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import labels_of
from admission.model.reasons import Reason
from admission.model.words import counted, listed
from tidegate.kubectl import find, list_if_allowed
from tidegate.leases import silence_of
from tidegate.operations.doctor.findings import Finding, Findings, Verdict, read_logs

OPERATOR_LEASE = "mpi-operator"
PATIENCE = 60.0  # how long a new job may go unnoticed


async def leader(api: Api) -> Findings:
    lease = await find(api, LEASES, LEASE_NAME, keys.NAMESPACE)
    if (silence := await silence_of(api, lease)) or not lease:
        message = f"no controller leads, so no job is admitted (Lease {LEASE_NAME}: {silence})"
        yield Finding(Verdict.FAIL, message, read_logs("controller"))
    else:
        yield Finding(Verdict.OK, f"{lease['spec']['holderIdentity']} leads")


async def operator(api: Api) -> Findings:
    if not await api.discover(MPIJOBS):
        return
    leases = await api.list(LEASES, fields=f"metadata.name={OPERATOR_LEASE}")
    lease = max(leases, key=lambda each: (each.get("spec") or {}).get("renewTime") or "", default=None)
    if lease is None:
        message = f"no namespace has the Lease {OPERATOR_LEASE}, which a running mpi-operator holds"
        yield Finding(Verdict.WARN, message, "install mpi-operator; without it an admitted job gets no pods")
    elif silence := await silence_of(api, lease):
        fix = f"see `kubectl get pods -n {key_of(lease)[0]}`, and mpi-operator's log"
        yield Finding(Verdict.FAIL, f"not running (Lease {'/'.join(key_of(lease))}: {silence})", fix)
    else:
        yield Finding(Verdict.OK, f"running, and holds the Lease {'/'.join(key_of(lease))}")


async def jobs(api: Api) -> Findings:
    items: list[Json] = []
    for resource in dict.fromkeys(kind.resource for kind in KINDS.values()):
        # A release that was cut short has left the queue label.
        found = await api.list(resource, labels=keys.QUEUE) if await api.discover(resource) else ()
        items += ({"apiVersion": resource.api_version, "kind": resource.kind} | item for item in found)
    for finding in judge_jobs(items, time.time()):
        yield finding
    if pods := await list_if_allowed(api, PODS, labels=f"{keys.MANAGED},{LEFT_GROUP}={VOLCANO}"):
        names = sorted({f"{key_of(pod)[0]}/{labels_of(pod)[keys.JOB_NAME]}" for pod in pods})
        yield Finding(
            Verdict.WARN,
            f"the pods of {listed(names)} bypass Volcano, whose PodGroup would wait for the launcher, "
            "and Volcano may keep room for the empty group",
            "submit jobs with runPolicy.schedulingPolicy.minAvailable: 1, "
            "or run mpi-operator without --gang-scheduling",
        )


def _ran_while_suspended(item: Json) -> bool:
    """For a suspended job. An mpi-operator that honours `suspend` gives such a job a condition."""
    status = item.get("status") or {}
    said = any(each["type"] == "Suspended" for each in status.get("conditions") or ())
    return bool(status.get("startTime") and not said and not status.get("completionTime"))


def judge_jobs(items: list[Json], now: float) -> list[Finding]:
    managed = [item for item in items if keys.STATE in labels_of(item)]
    unread, unconsidered, unheld = [], [], []
    untouched = defaultdict[str, list[Json]](list)  # by operator
    count = set[object]()
    for item in managed:
        kind = kind_of(item)
        count.add((kind.name, key_of(item)[0], labels_of(item).get(keys.POD_GROUP) or key_of(item)[1]))
        try:
            job = kind.parse(item)
        except InvalidField:
            unread.append(item)
            continue
        if now - job.status.queued_at > PATIENCE and not job.deleted:
            if not (job.pods_first or (item.get("status") or {}).get("conditions")):
                untouched[kind.operator].append(item)
            if job.status.reason is Reason.PENDING:
                unconsidered.append(item)
            if kind is MPIJOB and job.suspended and _ran_while_suspended(item):
                unheld.append(item)
    halfway = list(filter(is_unfinished_release, items))
    troubles = (
        (unconsidered, Verdict.FAIL, "the controller has not looked at", read_logs("controller")),
        *(
            (found, Verdict.FAIL, f"{operator} has not looked at", "see its log, and its --namespace flag")
            for operator, found in untouched.items()
        ),
        (unheld, Verdict.FAIL, "mpi-operator ignores runPolicy.suspend of", UPGRADE_OPERATOR),
        (unread, Verdict.WARN, "Tidegate cannot read", "`tidegate explain JOB` says what is wrong"),
        (halfway, Verdict.FAIL, "a release was cut short for", "run `tidegate release JOB` again"),
    )
    return [
        Finding(verdict, f"{words} {listed(['/'.join(key_of(item)) for item in found])}", fix)
        for found, verdict, words, fix in troubles
        if found
    ] or [Finding(Verdict.OK, f"{counted(len(count), 'managed job')}, none overlooked")]
