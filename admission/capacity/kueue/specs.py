"""The Workloads that a job asks for. Their names follow from its UID, so none can be made twice."""

import re
from collections import Counter
from collections.abc import Hashable
from hashlib import sha256

import orjson

from admission.capacity.kueue.setup import Setup
from admission.capacity.kueue.workloads import BASE, EXTRA, WORKER_SET, Workload
from admission.kinds.registry import KINDS
from admission.model import keys
from admission.model.devices import is_device_set
from admission.model.jobs import Job, Template
from admission.model.keys import Json
from admission.model.needs import Needs, effective_requests
from admission.model.policies import QueuePolicy
from admission.model.quantities import Amounts, format_amount
from admission.model.reasons import State
from admission.model.selectors import NODE_NAME, REQUIRED, Requirement, Selector
from admission.model.shapes import Shape
from admission.planner import queries
from admission.planner.view import View

MOST_POD_SETS = 8
EXTRA_PRIORITY = -(2**31)  # the lowest there is, so that anything may preempt an extra worker


def base_name(job: Job) -> str:
    """A pod's name may be as long as a Workload's, and a pod group's is a label's value."""
    stem = re.sub("[^a-z0-9-]", "-", job.name[:200].lower())
    return f"{stem}-{_hash(job.uid.encode())[:6]}"


def extra_name(job: Job, number: int) -> str:
    return f"{base_name(job)}-{EXTRA}-{number}"


def set_names(job: Job) -> list[str]:
    """What its Workload calls each pod set. Beyond Kueue's limit, those with equal demands are one."""
    names = [
        WORKER_SET,
        *(each.name if job.coordinator else f"set-{n}" for n, each in enumerate(job.pod_sets) if n),
    ]
    if len(names) <= MOST_POD_SETS:
        return names
    first: dict[Hashable, str] = {}
    demands = (
        (each.needs, each.runtime_class, each.info.shape.constraints)
        for each in (it.template for it in job.pod_sets)
    )
    return [first.setdefault(demand, name) for demand, name in zip(demands, names, strict=True)]


def set_counts(job: Job) -> Counter[str]:
    """The pods that it needs at present, at its minimum, by its Workload's names."""
    counts = Counter[str]()
    for name, pod_set in zip(set_names(job), job.pod_sets, strict=True):
        counts[name] += pod_set.min
    return counts


def base_for(view: View, job: Job, policy: QueuePolicy) -> Json | None:
    """The Workload for a waiting job's minimum gang. None if it is not Kueue that keeps the job waiting."""
    if job.state is not State.QUEUED or job.finished or not policy.local_queue or policy.held:
        return None
    resolved, defaults = queries.resolve(view, job), queries.default_requests(view, job.namespace)
    if not resolved.allowed or resolved.blocker:
        return None
    # Workers come last. In another order the digest would differ, and a waiting job would lose its place.
    names, counts = set_names(job), set_counts(job)
    pod_sets = [
        _pod_set(
            name, count, _pod_of(resolved.pod_infos[first].shape, job.pod_sets[first].template, defaults)
        )
        for name, count in reversed(counts.items())
        if count and job.pod_sets[first := names.index(name)].has_template
    ]
    spec = {"queueName": policy.local_queue, "priority": resolved.priority, "podSets": pod_sets}
    return _workload(job, base_name(job), BASE, spec)


def extra_for(job: Job, name: str, base: Workload, setup: Setup) -> Json:
    """One more worker like the base's. Kueue passes over each flavor whose labels contradict the pod's."""
    flavor = setup.blend(base.flavors.get(WORKER_SET, {}).values())
    labels = flavor.labels if flavor else {}
    others = sorted({key for each in setup.flavors.values() for key in each.labels} - labels.keys())
    term = (
        *(Requirement(key, "In", (value,)) for key, value in labels.items()),
        *(Requirement(key, "DoesNotExist") for key in others),
    )
    pod_sets = [_pod_set(WORKER_SET, 1, _pod(base.size, base.tolerations, [term]))]
    spec = {"queueName": base.local_queue, "priority": EXTRA_PRIORITY, "podSets": pod_sets}
    return _workload(job, name, EXTRA, spec)


def digest_of(workload: Json) -> str:
    """The API server fills in defaults, so specs are compared by a hash of what was asked for."""
    return str(workload["metadata"]["annotations"][keys.WORKLOAD_DIGEST])


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _workload(job: Job, name: str, role: str, spec: Json) -> Json:
    kind = KINDS[job.key.kind]
    metadata: Json = {
        "name": name,
        "namespace": job.namespace,
        "labels": {keys.WORKLOAD_ROLE: role},
        "annotations": {keys.WORKLOAD_DIGEST: _hash(orjson.dumps(spec, option=orjson.OPT_SORT_KEYS))},
    }
    if kind.name == keys.FIRST_KIND:  # The first release takes any Workload with this label for an MPIJob's.
        metadata["labels"][keys.WORKLOAD_JOB] = job.name
    else:
        metadata["annotations"][keys.WORKLOAD_FOR] = f"{kind.name}/{job.name}/{job.uid}"
    # Kueue's own integration, where it takes a job, panics on a Workload that has no controller. But plain
    # pods must keep their quota until they have gone, whichever of them goes first.
    if not job.pods_first:
        metadata["ownerReferences"] = [kind.subject(job) | {"controller": True}]
    return {"metadata": metadata, "spec": spec}


def _pod_set(name: str, count: int, pod: Json) -> Json:
    return {"name": name, "count": count, "template": {"spec": pod}}


def _pod_of(shape: Shape, template: Template, defaults: Amounts | None) -> Json:
    """Kueue looks only at a flavor's labels, never at a node's name."""
    if defaults is not None:
        size = _by_container(shape.requests, template.needs, defaults)
    else:
        size = {"containers": [_container("total", shape.requests)]}
    terms = [
        tuple(each for each in (*shape.selector, *term) if each.key != NODE_NAME)
        for term in shape.terms or [()]
    ]
    return _pod(size, [each.to_json() for each in shape.tolerations], terms)


def _by_container(total: Amounts, needs: Needs, defaults: Amounts) -> Json:
    """Kueue holds each container to a LimitRange's bounds, which their sum may break.

    What the pod needs beyond its containers (a runtime's share, an injected sidecar) is given as overhead.
    """
    size: Json = {
        "containers": [_container(f"main-{i}", defaults + each) for i, each in enumerate(needs.containers)]
    }
    for i, (requests, sidecar) in enumerate(needs.init_containers):
        restarts = {"restartPolicy": "Always"} if sidecar else {}
        size.setdefault("initContainers", []).append(_container(f"init-{i}", defaults + requests) | restarts)
    counted = effective_requests(Needs(needs.containers, needs.init_containers), defaults)
    if rest := Counter(dict(total)) - Counter(dict(counted)):
        size["overhead"] = _quantities(tuple(rest.items()))
    return size


def _container(name: str, amounts: Amounts) -> Json:
    # Without limits, Kueue would apply a LimitRange's default ones, and refuse requests above them.
    requests = _quantities(amounts)
    return {"name": name, "resources": {"requests": requests, "limits": requests}}


def _quantities(amounts: Amounts) -> Json:
    """The last amount of each resource. Kueue counts pods itself, and knows no device sets."""
    return {
        name: format_amount(amount, name)
        for name, amount in amounts
        if name != "pods" and not is_device_set(name)
    }


def _pod(size: Json, tolerations: list[Json], terms: list[Selector]) -> Json:
    pod: Json = {**size, "tolerations": tolerations}
    if all(terms):
        required = [{"matchExpressions": [each.to_json() for each in term]} for term in terms]
        pod["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": required}}}
    return pod
