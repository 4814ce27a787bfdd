"""Which job kinds the cluster serves, and where the queue label does nothing."""

from admission.cluster.api import Api
from admission.cluster.preflight import drops_field
from admission.cluster.resources import (
    CRON_JOBS,
    DEPLOYMENTS,
    NAMESPACES,
    OPERATORS_JOBS,
    PODS,
    STATEFUL_SETS,
)
from admission.controller.observer import key_of
from admission.kinds.registry import BY_TYPE, KINDS
from admission.model import keys
from admission.model.metadata import labels_of, owner_of, value_at
from admission.model.words import listed
from tidegate.kubectl import list_if_allowed
from tidegate.operations.doctor.findings import Finding, Findings, Verdict

_TEMPLATES = {DEPLOYMENTS: "template", STATEFUL_SETS: "template", CRON_JOBS: "jobTemplate"}


async def served(api: Api) -> Findings:
    kinds = [
        kind
        for kind in KINDS.values()
        if kind.resource in OPERATORS_JOBS and await api.discover(kind.resource)
    ]
    yield Finding(
        Verdict.OK,
        f"{', '.join([*(kind.title for kind in kinds), 'QueuePolicy'])} and CapacityPool are served",
    )
    for kind in kinds:
        if await drops_field(api, kind.resource, *kind.suspend_path):
            problem = f"a {kind.title} has no {'.'.join(kind.suspend_path)}, so none can be held back"
            yield Finding(Verdict.FAIL, problem, f"upgrade {kind.operator} and its CRD")


async def idle_labels(api: Api) -> Findings:
    findings = [finding async for finding in _idle_labels(api)]
    for finding in findings or [Finding(Verdict.OK, f"nothing was seen on which {keys.QUEUE} does nothing")]:
        yield finding


async def _idle_labels(api: Api) -> Findings:
    for resource, template in _TEMPLATES.items():
        items = await list_if_allowed(api, resource, labels=keys.QUEUE)
        label = ("spec", template, "metadata", "labels", keys.QUEUE)
        if names := ["/".join(key_of(item)) for item in items or () if not value_at(item, *label)]:
            problem = f"{keys.QUEUE} does nothing on {resource.kind} {listed(names)}"
            yield Finding(Verdict.WARN, problem, f"put it in spec.{template}.metadata.labels")
    for resource, kind in {kind.resource: kind for kind in BY_TYPE.values()}.items():
        items = await list_if_allowed(
            api, resource, labels=f"{keys.QUEUE},!{keys.STATE},!{keys.MEMBER_OF},!{keys.MANAGED}"
        )
        tops, parts = list[str](), list[str]()
        for item in items or ():
            owner = owner_of(item["metadata"])
            is_part = (owner.get("apiVersion"), owner.get("kind")) in BY_TYPE
            (parts if is_part else tops).append("/".join(key_of(item)))
        for names, fix in (
            (tops, "it is older than the install, or in a system namespace; submit it again"),
            (parts if resource is PODS else [], "the job that owns it is not managed; put the label on that"),
        ):
            if names:
                yield Finding(
                    Verdict.WARN, f"{kind.title} {listed(names)} has {keys.QUEUE}, but is in no queue", fix
                )
    namespaces = await list_if_allowed(api, NAMESPACES, labels=keys.ALL_KINDS) or ()
    for labels, name in ((labels_of(each), each["metadata"]["name"]) for each in namespaces):
        if labels[keys.ALL_KINDS] not in ("true", "false") or (
            labels[keys.ALL_KINDS] == "true" and not labels.get(keys.DEFAULT_QUEUE)
        ):
            fix = f'write "true", and give the namespace the label {keys.DEFAULT_QUEUE}'
            yield Finding(Verdict.WARN, f"{keys.ALL_KINDS} does nothing on namespace {name}", fix)
