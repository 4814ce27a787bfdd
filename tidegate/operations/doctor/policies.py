"""Whether the queues and pools can work. The controller judges them; this passes on its conditions."""

import asyncio

from admission.cluster.api import Api
from admission.cluster.resources import CAPACITY_POOLS, NAMESPACES, QUEUE_POLICIES, Resource
from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import labels_of
from admission.model.selectors import matches, parse_selector
from admission.model.words import counted
from tidegate.operations.doctor.findings import Finding, Findings, Verdict, read_logs
from tidegate.reports.usage import failing_nodes, is_stale, unmet_conditions

STATUS_SECONDS = 3  # how long the controller is given to report on a policy that has just changed
_HARMLESS = ("MixedNodes", "PoolsOverlap", "Overcommitted")  # Jobs still start.


async def _settled(api: Api, kind: Resource) -> list[Json]:
    for _ in range(STATUS_SECONDS * 2):
        if not any(map(is_stale, policies := await api.list(kind))):
            break
        await asyncio.sleep(0.5)
    return policies


def _judge(kind: Resource, policy: Json) -> list[Finding]:
    name = policy["metadata"]["name"]
    subject, edit = f"{kind.kind} {name}", f"`kubectl edit {kind.kind.lower()} {name}`"
    if is_stale(policy):
        message = f"{subject} has a stale status: the controller has not seen its latest version"
        return [Finding(Verdict.FAIL, message, read_logs("controller"))]
    findings = []
    for condition in unmet_conditions(policy):
        said = f"{subject} ({condition['reason']}): {condition['message']}"
        if condition["type"] == "Admitting":
            findings.append(Finding(Verdict.WARN, said, f"to admit jobs, set stopPolicy to None with {edit}"))
        else:
            # The controller's messages end in their fix.
            problem, _, fix = said.rpartition("; ")
            verdict = Verdict.WARN if condition["reason"] in _HARMLESS else Verdict.FAIL
            findings.append(Finding(verdict, problem, fix) if problem else Finding(verdict, said, edit))
    return findings


async def policies(api: Api) -> Findings:
    queues, pools = await asyncio.gather(_settled(api, QUEUE_POLICIES), _settled(api, CAPACITY_POOLS))
    findings = [finding for queue in queues for finding in _judge(QUEUE_POLICIES, queue)]
    findings += [finding for pool in pools for finding in _judge(CAPACITY_POOLS, pool)]
    for node in failing_nodes(queues):
        fix = f"drain it, see `kubectl describe node {node['name']}`, and uncordon it once it is mended"
        findings.append(
            Finding(Verdict.WARN, f"{node['message']}, and is avoided until {node['until']}", fix)
        )
    if not queues:
        findings.append(
            Finding(Verdict.WARN, "there is no queue, so no job can start", "create a QueuePolicy")
        )
    ready = f"{counted(len(queues), 'queue')} and {counted(len(pools), 'CapacityPool')}, all ready"
    for finding in findings or [Finding(Verdict.OK, ready)]:
        yield finding


async def default_queues(api: Api) -> Findings:
    queues = {queue["metadata"]["name"]: queue for queue in await api.list(QUEUE_POLICIES)}
    namespaces = await api.list(NAMESPACES, labels=keys.DEFAULT_QUEUE)
    sound = True
    for namespace in namespaces:
        name, queue = namespace["metadata"]["name"], labels_of(namespace)[keys.DEFAULT_QUEUE]
        relabel = f"`kubectl label namespace {name} --overwrite {keys.DEFAULT_QUEUE}=QUEUE`"
        if not queue:
            problem, fix = "has an empty default queue", f"run {relabel}"
        elif queue not in queues:
            problem, fix = f"defaults to queue {queue}, which does not exist", f"create it, or run {relabel}"
        elif not matches(parse_selector(queues[queue]["spec"]["namespaceSelector"]), labels_of(namespace)):
            problem = f"defaults to queue {queue}, which does not select it"
            fix = f"widen that queue's namespaceSelector, or run {relabel}"
        else:
            continue
        sound = False
        yield Finding(Verdict.FAIL, f"namespace {name} {problem}", fix)
    if sound:
        yield Finding(Verdict.OK, f"{counted(len(namespaces), 'namespace')} with a default queue")
