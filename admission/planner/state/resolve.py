"""Works out what a job's pods will really ask for, and the job's priority."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from admission.model.claims import NO_CLAIMS
from admission.model.errors import shortened
from admission.model.jobs import Job, Template
from admission.model.needs import effective_requests
from admission.model.pods import WORKERS, Pod
from admission.model.policies import QueuePolicy
from admission.model.quantities import Amounts
from admission.model.reasons import Reason, State
from admission.model.reservations import FlavorConstraints, QuotaReservation
from admission.model.resource_quotas import COMPUTE, counted_as
from admission.model.rules import NO_RULES, Rules
from admission.model.selectors import matches
from admission.model.shapes import NOBODY, PodInfo, in_checking_order
from admission.model.status import Measured, Status
from admission.model.surroundings import LimitRange, RuntimeClass
from admission.planner.state.claim_needs import ClaimNeeds
from admission.planner.state.claim_quotas import read_of
from admission.planner.state.demand import NO_DEMAND, Demand
from admission.planner.state.surroundings import Surroundings

Blocker = tuple[Reason, str]
_NO_READS: frozenset[Hashable] = frozenset()  # shared, since most jobs have none


class Resolved(NamedTuple):
    """A job, completed from its namespace, its queue, and the classes and claims that it names."""

    pod_infos: tuple[PodInfo, ...] = (NOBODY,)  # by pod set
    devices: tuple[Amounts, ...] = ((),)  # the part of their requests that comes from DRA claims
    demand: Demand = NO_DEMAND
    predicted: Demand = NO_DEMAND  # the demand before any of its pods had been seen
    priority: int = 0
    preempts: bool = True  # by every PriorityClass that it names
    blocker: Blocker | None = None  # what keeps its pods from starting on any node
    allowed: bool = True  # by its queue's namespace selector
    unbound: bool = False  # Some of its volumes are bound only when its pods have nodes.
    reads: frozenset[Hashable] = _NO_READS
    effort: int = 0  # of looking up its claims


class Prediction(NamedTuple):
    """What follows from a job's templates alone. Most events change nothing of that, so a gang keeps it."""

    basis: tuple[object, ...] | None = None  # all that it follows from; None if claims are part of that
    infos: Sequence[PodInfo] = ()  # before their claims are applied
    needs: Sequence[ClaimNeeds | None] = ()
    resolved: Resolved = Resolved()


NO_PREDICTION = Prediction()


def predict(
    around: Surroundings,
    job: Job,
    status: Status,
    policy: QueuePolicy,
    runs_past: float = 0.0,
    last: Prediction = NO_PREDICTION,
) -> Prediction:
    blocker = job.blocker if job.state is not State.ADMITTED else None
    own = job.pod_sets, job.priority_class, job.required_topology, blocker, status.measured
    if (basis := (around.version, policy, runs_past, *own)) == last.basis:
        return last
    defaults = around.defaults(job.namespace) or LimitRange()
    own_class = around.priority_class(job.priority_class)
    named = filter(None, (each.template.priority_class for each in job.pod_sets))
    preempts = own_class.preempts and all(around.priority_class(name).preempts for name in named)
    infos = [
        _complete(around, each.template, status.measured.get(each.name), defaults)
        if each.has_template
        else NOBODY
        for each in job.pod_sets
    ]
    needs = look_up_claims(around, infos, [each.min for each in job.pod_sets])
    found = list(filter(None, needs))
    blockers = [blocker, *_missing_classes(around, job), *_unstated(around, job, status, infos, defaults)]
    blockers += [blocker for each in found for blocker in each.blockers]
    if found and job.state is State.QUEUED:
        blockers += _beyond_claim_quotas(around, job, needs)
    finished = _finish(infos, needs, policy, preempts, runs_past)
    demand = _demand(around, job, finished)
    resolved = Resolved(
        finished,
        tuple(tuple(each.devices.items()) if each else () for each in needs),
        demand,
        demand,
        min(own_class.value, policy.max_priority),
        preempts,
        next(filter(None, blockers), None),
        matches(policy.namespaces, around.namespaces.get(job.namespace, {})),
        any(each.unbound for each in found),
        frozenset(read for each in found for read in each.reads) if found else _NO_READS,
        sum(each.effort + 10 * len(each.reads) for each in found),
    )
    return Prediction(None if found else basis, infos, needs, resolved)


def correct(
    around: Surroundings,
    job: Job,
    prediction: Prediction,
    policy: QueuePolicy,
    runs_past: float,
    pods: Sequence[Pod],
    reservation: QuotaReservation | None,
) -> Resolved:
    """The job's live pods show what they really ask for, and Kueue's flavors narrow that."""
    resolved = prediction.resolved
    if not (pods or reservation):
        return resolved
    by_set = defaultdict[int, list[Pod]](list)
    for pod in pods:
        by_set[pod.position.pod_set].append(pod)
    infos = [_as_seen(info, by_set[number]) for number, info in enumerate(prediction.infos)]
    if reservation:
        infos = [_within(info, reservation.flavor(number)) for number, info in enumerate(infos)]
    if infos == prediction.infos:
        return resolved
    finished = _finish(infos, prediction.needs, policy, resolved.preempts, runs_past)
    return resolved._replace(pod_infos=finished, demand=_demand(around, job, finished))


def _finish(
    infos: Sequence[PodInfo],
    needs: Sequence[ClaimNeeds | None],
    policy: QueuePolicy,
    preempts: bool,
    runs_past: float,
) -> tuple[PodInfo, ...]:
    infos = [each.having(runs_past=runs_past) for each in infos] if runs_past else infos
    capped = (_capped(each, policy.max_priority, preempts) for each in infos)
    return tuple(own.applied_to(info) if own else info for info, own in zip(capped, needs, strict=True))


def look_up_claims(
    around: Surroundings, infos: Sequence[PodInfo], counts: Sequence[int]
) -> list[ClaimNeeds | None]:
    """For so many of each of these pods. None where there is nothing to add."""
    found: list[ClaimNeeds | None] = []
    for info in infos:
        plain = around.devices.plain_requests_of(info.shape)
        needs = ClaimNeeds(confinements=plain) if plain or info.claims is not NO_CLAIMS else None
        if needs:
            users = Counter[str]()
            for other, count in zip(infos, counts, strict=True):
                users.update(dict.fromkeys(other.claims.shared(), count))
            around.volumes.look_up(info.namespace, info.claims, users, needs)
            around.devices.look_up(info.namespace, info.claims, users, needs)
            needs.reads.update([read_of(info.namespace)] if needs.created else ())
        found.append(needs)
    return found


def _beyond_claim_quotas(around: Surroundings, job: Job, needs: Sequence[ClaimNeeds | None]) -> list[Blocker]:
    needed = Counter[str]()
    for pod_set, own in zip(job.pod_sets, needs, strict=True):
        needed.update({entry: amount * pod_set.min for entry, amount in (own.created.items() if own else ())})
    return [each.explain(job.namespace) for each in around.claim_quotas.shortages(job.namespace, needed)]


def _missing_classes(around: Surroundings, job: Job) -> Iterator[Blocker]:
    templates = [each.template for each in job.pod_sets]
    for kind, names, known in (
        ("RuntimeClass", [each.runtime_class for each in templates], around.runtime_classes),
        (
            "PriorityClass",
            [*(each.priority_class for each in templates), job.priority_class],
            around.priority_classes,
        ),
    ):
        for name in names:
            if name and name not in known:
                yield Reason.INVALID, f"there is no {kind} {shortened(name)}; create it, or name another"


def _unstated(
    around: Surroundings, job: Job, status: Status, infos: list[PodInfo], defaults: LimitRange
) -> Iterator[Blocker]:
    """A quota on CPU or memory refuses a pod that does not state it, unless a webhook does."""
    for name, quota in around.resource_quotas.of(job.namespace):
        for pod_set, info in zip(job.pod_sets, infos, strict=True):
            if pod_set.name in status.measured or not quota.covers(info.shape.requests, info.footprint):
                continue
            for side, resource in filter(None, (counted_as(entry) for entry, _ in quota.hard)):
                needs = pod_set.template.limits if side == "limits" else pod_set.template.needs
                given = dict(defaults.limits if side == "limits" else defaults.requests)
                containers = (*needs.containers, *(each for each, _ in needs.init_containers))
                stated = (
                    needs.pod_requests or needs.pod_limits or all(resource in dict(c) for c in containers)
                )
                if resource in COMPUTE and resource not in given and not stated:
                    pods = f"{pod_set.called}s" if pod_set.called else f"{pod_set.name}'s pods"
                    problem = f"ResourceQuota {name} refuses its {pods}"
                    yield Reason.NEVER_FITS, f"{problem}; give each container resources.{side}.{resource}"


def _complete(
    around: Surroundings, template: Template, measured: Measured | None, defaults: LimitRange
) -> PodInfo:
    """Fills in a template as the API server will."""
    runtime = around.runtime_classes.get(template.runtime_class or "", RuntimeClass())
    requests = effective_requests(template.needs, defaults.requests, runtime.overhead)
    if measured:
        requests = measured.requests if measured.dry_run else _at_least(requests, measured.requests)
    info, tolerations = template.info, measured.tolerations if measured else None
    shape = info.shape.having(
        requests=requests,
        selector=measured.selector if measured else info.shape.selector + runtime.selector,
        terms=measured.terms if measured else info.shape.terms,
        tolerations=info.shape.tolerations + runtime.tolerations if tolerations is None else tolerations,
    )
    priority, footprint = around.priority_class(template.priority_class), info.footprint
    if info.namespace in around.resource_quotas.namespaces:
        name = next((name for name, each in around.priority_classes.items() if each is priority), None)
        footprint = footprint._replace(
            limits=effective_requests(template.limits, defaults.limits), priority_class=name
        )
    return PodInfo(
        shape,
        info.namespace,
        info.labels,
        info.rules,
        info.claims,
        footprint,
        priority.value,
        priority.preempts,
    )


def _capped(info: PodInfo, max_priority: int, preempts: bool) -> PodInfo:
    if info.priority <= max_priority and preempts:
        return info
    return info._replace(priority=min(info.priority, max_priority), preempts=info.preempts and preempts)


def _demand(around: Surroundings, job: Job, infos: tuple[PodInfo, ...]) -> Demand:
    auxiliaries = tuple(infos[position.pod_set].shape for position in job.auxiliaries())
    context: list[Hashable] = []
    if job.namespace in around.resource_quotas.namespaces:
        context += [job.namespace, *(each.footprint for each in infos)]
    for number, info in enumerate(infos):
        if info.priority or not info.preempts:
            context.append((number, info.priority, info.preempts))
        if info.rules is not NO_RULES or info.shape.attachments:
            context.append((number, job.namespace, info.claims, *_nameless(around, job, info.rules, infos)))
    return Demand(infos[WORKERS].shape, job.min_workers, auxiliaries, job.required_topology, tuple(context))


def _nameless(around: Surroundings, job: Job, rules: Rules, infos: Sequence[PodInfo]) -> Iterator[Hashable]:
    """Rules in a form that is equal for jobs which each select their own pods by their own name."""
    labels = around.namespaces.get(job.namespace, {})
    yield len(rules.affinity), rules.sharing, *(each[1:] for each in rules.spread)
    for term in rules.terms():
        selector = tuple(e._replace(values=()) if e.values == (job.name,) else e for e in term.selector)
        yield (
            term._replace(selector=selector),
            *(term.selects(job.namespace, each.labels, labels) for each in infos),
        )


def _at_least(requests: Amounts, floor: Amounts) -> Amounts:
    return in_checking_order(dict(sorted((*requests, *floor))))


def _as_seen(info: PodInfo, pods: list[Pod]) -> PodInfo:
    """A gated pod shows all of its constraints. An ungated one is pinned, which hides its node affinity."""
    if gated := next((pod for pod in pods if pod.gated), None):
        return gated.info
    if not pods:
        return info
    seen = pods[0].info
    if seen.shape is info.shape and seen.footprint == info.footprint:
        return info
    return info.having(requests=seen.shape.requests, tolerations=seen.shape.tolerations)._replace(
        footprint=seen.footprint
    )


def _within(info: PodInfo, flavor: FlavorConstraints) -> PodInfo:
    shape = info.shape
    return info.having(
        selector=shape.selector + flavor.selector, tolerations=shape.tolerations + flavor.tolerations
    )
