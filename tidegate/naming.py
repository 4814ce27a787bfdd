"""How people name a job, as NAME or KIND/NAME, and how it is found."""

import asyncio
import re
from typing import Any, NamedTuple

import click
from click.shell_completion import CompletionItem

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import Resource
from admission.kinds.base import JobKind
from admission.kinds.pods.group import POD_GROUP
from admission.kinds.registry import KINDS, kind_marked_on, kind_of
from admission.model import keys
from admission.model.errors import quoted
from admission.model.keys import JobKey, Json
from admission.model.metadata import annotations_of, labels_of, owner_of
from tidegate.kubectl import NAME, complete, find, list_if_allowed

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class JobName(NamedTuple):
    name: str
    kinds: tuple[JobKind, ...] = tuple(KINDS.values())

    def __str__(self) -> str:
        return self.name


def qualified(kind: JobKind, name: str) -> str:
    return f"{kind.title.lower()}/{name}"


def shortest(key: JobKey) -> str:
    """As lists and hints give it. An MPIJob goes by its name alone."""
    kind = KINDS[key.kind]
    return key.name if kind.title == keys.FIRST_KIND else qualified(kind, key.name)


def _spellings(kind: JobKind) -> set[str]:
    group, _, version = kind.resource.api_version.rpartition("/")
    endings = ("", f".{group}", f".{version}.{group}") if group else ("",)
    return {f"{kind.title.lower()}{plural}{ending}" for plural in ("", "s") for ending in endings}


class _JobParameter(click.ParamType[JobName]):
    name = "JOB"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        async def names(api: Api) -> list[str]:
            jobs = await select_jobs(api, ctx.params.get("namespace") or api.namespace)
            return [qualified(e.kind, e.name) if "/" in incomplete else shortest(e.key) for e in jobs]

        return complete(ctx, incomplete, names)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> JobName:
        word, slash, name = value.rpartition("/")
        kinds = tuple(kind for kind in KINDS.values() if not slash or word.lower() in _spellings(kind))
        if not kinds:
            known = ", ".join(dict.fromkeys(kind.title.lower() for kind in KINDS.values()))
            problem = f"{quoted(value)} is not NAME or KIND/NAME, with a KIND of {known}"
            self.fail(f"{problem}; give a namespace with -n NAMESPACE", param, ctx)
        is_group = kinds == (POD_GROUP,) and _LABEL_VALUE.fullmatch(name)
        return JobName(name if is_group else NAME.convert(name, param, ctx), kinds)


JOB = _JobParameter()


class Found(NamedTuple):
    kind: JobKind
    name: str
    objects: list[Json]  # the one that is the job, or a pod group's pods

    @property
    def key(self) -> JobKey:
        return JobKey(self.objects[0]["metadata"]["namespace"], self.name, self.kind.name)

    @property
    def managed(self) -> bool:
        return any(keys.STATE in labels_of(each) for each in self.objects)

    @property
    def released(self) -> bool:
        return any(keys.RELEASED in annotations_of(each) for each in self.objects)


def job_key_of(resource: Resource, item: Json) -> JobKey:
    """For an item of a list, which may not name its type. A pod of a group stands for the group."""
    kind = kind_of({"apiVersion": resource.api_version, "kind": resource.kind} | item)
    name = labels_of(item)[keys.POD_GROUP] if kind is POD_GROUP else item["metadata"]["name"]
    return JobKey(item["metadata"]["namespace"], name, kind.name)


async def _find(api: Api, kind: JobKind, name: str, namespace: str) -> Found | None:
    if kind is POD_GROUP:
        selector = f"{kind.name_label}={name}"
        pods = await api.list(kind.resource, namespace, selector) if _LABEL_VALUE.fullmatch(name) else []
        return Found(kind, name, pods) if pods else None
    item = await find(api, kind.resource, name, namespace)
    if item and kind_of(item) is POD_GROUP:
        return await _find(api, POD_GROUP, labels_of(item)[keys.POD_GROUP], namespace)
    return Found(kind, name, [item]) if item else None


async def find_job(api: Api, job: JobName, namespace: str) -> Found:
    """Of several with that name, the one that is Tidegate's."""
    asked = (_find(api, kind, job.name, namespace) for kind in job.kinds)
    answers = await asyncio.gather(*asked, return_exceptions=True)
    found = list({each.key: each for each in answers if isinstance(each, Found)}.values())
    denied = [each for each in answers if isinstance(each, ApiError) and each.status == 403]
    for failure in (each for each in answers if isinstance(each, BaseException) and each not in denied):
        raise failure
    ours = [each for each in found if each.managed] or [each for each in found if each.released]
    if len(ours) > 1:
        names = " or ".join(qualified(each.kind, each.name) for each in ours)
        raise ClusterError(f"several jobs in namespace {namespace} are named {job.name}; write {names}")
    if found:
        return (ours or found)[0]
    if len(denied) == len(answers):
        raise denied[0]
    what = "job" if len(job.kinds) == len(KINDS) else job.kinds[0].title
    seen = " that you may read" if denied else ""
    raise ClusterError(
        f"there is no {what} {job.name}{seen} in namespace {namespace}; see `tidegate jobs -A`"
    )


async def select_jobs(api: Api, namespace: str | None, selector: str | None = None) -> list[Found]:
    """The managed jobs that the user may list. A pod group is selected whole, by any of its pods."""
    resources = list(dict.fromkeys(kind.resource for kind in KINDS.values()))
    labels = ",".join(filter(None, (keys.STATE, selector)))
    lists = await asyncio.gather(
        *(list_if_allowed(api, each, namespace, labels=labels) for each in resources)
    )
    if all(each is None for each in lists):
        raise cannot_list(namespace)
    jobs: dict[JobKey, Found] = {}
    for resource, items in zip(resources, lists, strict=True):
        for item in items or ():
            key = job_key_of(resource, item)
            jobs.setdefault(key, Found(KINDS[key.kind], key.name, [])).objects.append(item)
    for key in [key for key in jobs if key.kind == POD_GROUP.name and selector]:
        jobs[key] = await find_managed_job(api, JobName(key.name, (POD_GROUP,)), key.namespace)
    return list(jobs.values())


def cannot_list(namespace: str | None) -> ClusterError:
    where = f"namespace {namespace}" if namespace else "every namespace"
    return ClusterError(f"you may not list jobs in {where}; name a namespace of yours with -n")


def not_managed(job: Found) -> ClusterError:
    item = job.objects[0]
    owner, kind = owner_of(item["metadata"]), kind_marked_on(item)
    if job.released:
        why = f"it was released to {job.kind.operator or 'the scheduler'}; submit it again to queue it"
    elif kind and (name := labels_of(item).get(kind.name_label) or owner.get("name")):
        why = f"it is a part of {qualified(kind, name)}; name that"
    elif keys.QUEUE in labels_of(item):
        why = "it was created while Tidegate did not govern it; submit it again"
    else:
        why = f"it was submitted without the label {keys.QUEUE}; submit it again with that label"
    return ClusterError(f"{job.kind.title} {job.name} is not managed by Tidegate: {why}")


async def find_managed_job(api: Api, job: JobName, namespace: str) -> Found:
    found = await find_job(api, job, namespace)
    if not found.managed:
        raise not_managed(found)
    return found._replace(objects=[each for each in found.objects if keys.STATE in labels_of(each)])
