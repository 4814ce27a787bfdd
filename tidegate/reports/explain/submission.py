"""A file's jobs as they would be stored. The API server is asked in a dry run, so nothing is created."""

import secrets
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import orjson

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.resources import BATCH_JOBS, PODS, Resource
from admission.controller.dry_runs import measure
from admission.kinds.base import JobKind
from admission.kinds.pods.group import POD_GROUP
from admission.kinds.registry import BY_TYPE, KINDS, kind_of
from admission.kinds.shared.review import review
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json
from admission.model.metadata import labels_of, value_at
from admission.model.status import render_status
from tidegate.kubectl import list_if_allowed
from tidegate.naming import Found, job_key_of
from tidegate.object_files import read_objects
from tidegate.simulator.table import decode

MOST_PODS = 1000
_MAKERS = {
    ("batch/v1", "CronJob"): ("jobTemplate", BATCH_JOBS),
    ("apps/v1", "Deployment"): ("template", PODS),
    ("apps/v1", "StatefulSet"): ("template", PODS),
}


class Submission(NamedTuple):
    job: Found
    warnings: list[str]


def _made_by(item: Json) -> list[Json]:
    """What would be queued: the object itself, a CronJob's Job, or the pod or pod group of a Deployment."""
    if (str(item["apiVersion"]), str(item["kind"])) in BY_TYPE:
        return [item]
    made = _MAKERS.get((str(item["apiVersion"]), str(item["kind"])))
    template = made and value_at(item, "spec", made[0])
    if not (made and isinstance(template, dict) and isinstance(template.get("metadata", {}), dict)):
        return []
    size = str(value_at(template, "metadata", "annotations", keys.POD_GROUP_SIZE))
    count = min(int(size), MOST_PODS) if size.isdecimal() and len(size) < 9 else 1
    name, namespace = (value_at(item, "metadata", each) for each in ("name", "namespace"))
    own = ({"name": name and f"{name}-{number}", "namespace": namespace} for number in range(count))
    typed = template | {"apiVersion": made[1].api_version, "kind": made[1].kind}
    return [typed | {"metadata": template.get("metadata", {}) | each} for each in own]


def read_jobs(data: bytes) -> list[Json]:
    """Raises InvalidField. Objects that are no jobs are passed over."""
    jobs, seen = [], set[str]()
    for place, item in ((place, job) for place, each in read_objects(decode(data)) for job in _made_by(each)):
        name, namespace, prefix = (
            value_at(item, "metadata", e) for e in ("name", "namespace", "generateName")
        )
        if not (name or prefix):
            raise InvalidField(f"{place}, metadata.name", "is missing; give the job a name")
        if name and (identity := f"{item['kind']} {namespace}/{name}") in seen:
            raise InvalidField(f"{place}, metadata.name", "is used twice; rename or remove one")
        seen.add(identity if name else "")
        try:
            jobs.append(orjson.loads(orjson.dumps(item)))
        except TypeError as error:
            raise InvalidField(
                place, f"has a value that no API server takes ({error}); correct it"
            ) from error
    if not jobs:
        known = ", ".join(f"{kind} of {version}" for version, kind in reversed(BY_TYPE))
        raise InvalidField("the file", f"has no job; write one of {known}")
    return jobs


async def submit(api: Api, items: list[Json], namespace: str | None) -> list[Submission]:
    submissions: dict[JobKey, Submission] = {}
    for item in items:
        own = item["metadata"].get("namespace")
        if namespace and own and own != namespace:
            raise ClusterError(f"the file says namespace {own}, and -n says {namespace}; leave one out")
        kind, warnings = BY_TYPE[item["apiVersion"], item["kind"]], list[str]()
        stored = await _create(api, kind, item, str(own or namespace or api.namespace), warnings)
        stored["metadata"].setdefault("resourceVersion", "0")
        if unknown := [each for each in warnings if each.startswith("unknown field")]:
            raise ClusterError(
                f"kubectl would refuse {kind.title} {stored['metadata']['name']}: {unknown[0]}"
            )
        if kind_of(stored) is POD_GROUP:
            await _keep_apart(api, stored, warnings)
        if keys.STATE not in labels_of(stored) and keys.QUEUE in labels_of(stored):
            stored, notes = review(kind_of(stored), stored, None, None)
            warnings += [
                "no webhook would queue it, as when Tidegate only observes; this is if one did",
                *notes,
            ]
        if keys.STATE in labels_of(stored):
            await _measure_pods(api, stored)
        key = job_key_of(kind.resource, stored)
        known = submissions.setdefault(key, Submission(Found(KINDS[key.kind], key.name, []), []))
        known.job.objects.append(stored)
        known.warnings.extend(each for each in warnings if each not in known.warnings)
    return list(submissions.values())


async def _create(api: Api, kind: JobKind, item: Json, namespace: str, warnings: list[str]) -> Json:
    metadata = item["metadata"] | {"namespace": namespace, "resourceVersion": None}
    name = str(metadata.get("name") or metadata["generateName"])
    if not await api.discover(kind.resource):
        raise ClusterError(
            f"this cluster has no {kind.title} of {kind.resource.api_version}; install its operator"
        )
    api.hear_warnings(warnings.append)
    try:
        try:
            return await api.create(kind.resource, item | {"metadata": metadata}, dry_run=True)
        except ApiError as error:
            if error.status != 409:
                raise
        # As long as the name itself, which can make a worker's too long.
        other = name[: max(1, len(name) - 5)] + secrets.token_hex(3)[:5]
        warnings[:] = [f"{kind.title} {name} exists already, so this is for another named {other}"]
        return await api.create(kind.resource, item | {"metadata": metadata | {"name": other}}, dry_run=True)
    except ApiError as error:
        said = error.message.rpartition("denied the request: ")[2]
        raise ClusterError(f"{kind.title} {name} would be refused: {said}") from error
    finally:
        api.hear_warnings(None)


async def _keep_apart(api: Api, pod: Json, warnings: list[str]) -> None:
    """Or it would be taken for one more pod of a group that is there already."""
    group, namespace = labels_of(pod)[keys.POD_GROUP], pod["metadata"]["namespace"]
    if await list_if_allowed(api, PODS, namespace, labels=f"{keys.POD_GROUP}={group}"):
        other = pod["metadata"]["labels"][keys.POD_GROUP] = f"{group[:57]}-again"
        warnings[:] = [each for each in warnings if "exists already" not in each]
        warnings.append(f"pod group {group} exists already, so this is for another named {other}")


async def _measure_pods(api: Api, item: Json) -> None:
    """As the controller would: admission may give them tolerations. The user may lack the right."""

    async def get(_resource: Resource, _name: str) -> Json:
        return item

    job, measured = kind_of(item).parse(item), {}
    for number, pod_set in enumerate(() if job.pods_first or job.blocker else job.pod_sets):
        with suppress(ApiError, LookupError, ValueError):
            measured[pod_set.name] = await measure(api, job, number, get)
    item["metadata"]["annotations"][keys.STATUS] = render_status(replace(job.status, measured=measured))
