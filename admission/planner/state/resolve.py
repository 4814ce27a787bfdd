"""Works out what a job's pods will really ask for, and the job's priority."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from admission.model.jobs import Job, Template
from admission.model.keys import Key
from admission.model.needs import effective_requests
from admission.model.pods import WORKERS, Pod
from admission.model.policies import QueuePolicy
from admission.model.quantities import Amounts
from admission.model.reservations import FlavorConstraints, QuotaReservation
from admission.model.selectors import Labels, matches
from admission.model.shapes import NOBODY, PodInfo, in_checking_order
from admission.model.status import Measured, Status
from admission.model.surroundings import PriorityClass, RuntimeClass
from admission.planner.state.demand import NO_DEMAND, Demand
from admission.planner.state.tables import put


class Resolved(NamedTuple):
    """A job, completed from its namespace, its queue and the classes that it names."""

    pod_infos: tuple[PodInfo, ...] = (NOBODY,)  # by pod set
    demand: Demand = NO_DEMAND
    predicted: Demand = NO_DEMAND  # the demand before any of its pods had been seen
    priority: int = 0
    missing_class: str | None = None
    allowed: bool = True  # by its queue's namespace selector


@dataclass
class Surroundings:
    namespaces: dict[str, Labels] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    _limit_ranges: dict[str, dict[str, Amounts]] = field(default_factory=dict)  # by namespace, then name

    # Each of these returns whether anything changed.

    def put_namespace(self, name: str, labels: Labels | None) -> bool:
        return put(self.namespaces, name, labels)

    def put_runtime_class(self, name: str, runtime: RuntimeClass | None) -> bool:
        return put(self.runtime_classes, name, runtime)

    def put_priority_class(self, name: str, priority: PriorityClass | None) -> bool:
        return put(self.priority_classes, name, priority)

    def put_limit_range(self, key: Key, defaults: Amounts | None) -> bool:
        namespace, name = key
        ranges = self._limit_ranges.get(namespace, {})
        changed = put(ranges, name, defaults)
        put(self._limit_ranges, namespace, ranges or None)
        return changed

    def default_requests(self, namespace: str) -> Amounts | None:
        """None without a LimitRange. Which of several wins is not defined, so the largest comes last."""
        ranges = self._limit_ranges.get(namespace)
        return tuple(sorted(default for each in ranges.values() for default in each)) if ranges else None

    def resolve(
        self,
        job: Job,
        status: Status,
        policy: QueuePolicy,
        pods: Sequence[Pod] = (),
        reservation: QuotaReservation | None = None,
    ) -> Resolved:
        """Starts from the templates. The job's live `pods` correct that, and Kueue's flavors narrow it."""
        pod_infos = tuple(
            self._complete(job, each.template, status.measured.get(each.name))
            if each.has_template
            else NOBODY
            for each in job.pod_sets
        )
        demand = predicted = _demand(job, pod_infos)
        if pods:
            pod_infos = tuple(
                _as_seen(info, [pod for pod in pods if pod.position.pod_set == number])
                for number, info in enumerate(pod_infos)
            )
        if reservation:
            pod_infos = tuple(
                _within(each, reservation.flavor(number)) for number, each in enumerate(pod_infos)
            )
        if pods or reservation:
            demand = _demand(job, pod_infos)
        return Resolved(
            pod_infos,
            demand,
            predicted,
            min(self._priority(job), policy.max_priority),
            self._missing_class(job),
            matches(policy.namespaces, self.namespaces.get(job.namespace, {})),
        )

    def _priority(self, job: Job) -> int:
        if job.priority_class in self.priority_classes:
            return self.priority_classes[job.priority_class].value
        return min((each.value for each in self.priority_classes.values() if each.global_default), default=0)

    def _missing_class(self, job: Job) -> str | None:
        templates = [each.template for each in job.pod_sets]
        for name in (each.runtime_class for each in templates):
            if name and name not in self.runtime_classes:
                return f"RuntimeClass {name}"
        for name in (*(each.priority_class for each in templates), job.priority_class):
            if name and name not in self.priority_classes:
                return f"PriorityClass {name}"
        return None

    def _complete(self, job: Job, template: Template, measured: Measured | None) -> PodInfo:
        """Fills in a template as the API server will."""
        runtime = self.runtime_classes.get(template.runtime_class or "", RuntimeClass())
        defaults = self.default_requests(job.namespace) or ()
        requests = effective_requests(template.needs, defaults, runtime.overhead)
        if measured:
            requests = measured.requests if measured.dry_run else _at_least(requests, measured.requests)
        shape, tolerations = template.info.shape, measured.tolerations if measured else None
        shape = shape.having(
            requests=requests,
            selector=measured.selector if measured else shape.selector + runtime.selector,
            terms=measured.terms if measured else shape.terms,
            tolerations=shape.tolerations + runtime.tolerations if tolerations is None else tolerations,
        )
        return template.info._replace(shape=shape)


def _demand(job: Job, pod_infos: tuple[PodInfo, ...]) -> Demand:
    auxiliaries = tuple(pod_infos[position.pod_set].shape for position in job.auxiliaries())
    return Demand(pod_infos[WORKERS].shape, job.min_workers, auxiliaries, job.required_topology)


def _at_least(requests: Amounts, floor: Amounts) -> Amounts:
    return in_checking_order(dict(sorted((*requests, *floor))))


def _as_seen(info: PodInfo, pods: list[Pod]) -> PodInfo:
    """A gated pod shows all of its constraints. An ungated one is pinned, which hides its node affinity."""
    if gated := next((pod for pod in pods if pod.gated), None):
        return gated.info
    if not pods:
        return info
    seen = pods[0].info.shape
    return info._replace(shape=info.shape.having(requests=seen.requests, tolerations=seen.tolerations))


def _within(info: PodInfo, flavor: FlavorConstraints) -> PodInfo:
    shape = info.shape
    selector, tolerations = shape.selector + flavor.selector, shape.tolerations + flavor.tolerations
    return info._replace(shape=shape.having(selector=selector, tolerations=tolerations))
