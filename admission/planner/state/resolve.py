"""Works out what a job's pods will really ask for, and what the job is worth."""

from dataclasses import dataclass, field

from admission.model.jobs import Template
from admission.model.needs import effective_requests
from admission.model.pods import LAUNCHER, Pod
from admission.model.policies import QueuePolicy
from admission.model.quantities import Amounts
from admission.model.reasons import State
from admission.model.selectors import Labels, Selector, matches
from admission.model.shapes import Member, Toleration, in_checking_order
from admission.model.status import Measured
from admission.model.surroundings import PriorityClass, RuntimeClass
from admission.planner.state.gang import NOBODY, Demand, Gang, QuotaReservation
from admission.planner.state.pools import Pools


def _at_least(requests: Amounts, floor: Amounts) -> Amounts:
    return in_checking_order(dict(sorted((*requests, *floor))))


@dataclass
class Surroundings:
    namespaces: dict[str, Labels] = field(default_factory=dict)
    limit_ranges: dict[str, dict[str, Amounts]] = field(default_factory=dict)  # by namespace, then name
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)

    def describe(self, gang: Gang, policy: QueuePolicy, reservation: QuotaReservation | None) -> None:
        job, status = gang.job, gang.status
        gang.missing_class = None
        gang.allowed = matches(policy.namespaces, self.namespaces.get(job.namespace, {}))
        gang.priority = min(self._priority(gang), policy.max_priority)
        gang.launcher = self._member(gang, job.launcher, status.measured_launcher)
        gang.worker = self._member(gang, job.worker, status.measured_worker) if job.worker else NOBODY
        gang.foreseen = Demand(gang.worker.shape, job.min_workers, gang.launcher.shape)
        if gang.admitted and gang.pods:
            pods = [pod for pod in gang.pods.values() if pod.live]
            gang.launcher = _as_seen(gang.launcher, [pod for pod in pods if pod.slot == LAUNCHER])
            gang.worker = _as_seen(gang.worker, [pod for pod in pods if pod.slot != LAUNCHER])
        if reservation:
            gang.worker = _within(gang.worker, *reservation.flavor(launcher=False))
            gang.launcher = _within(gang.launcher, *reservation.flavor(launcher=True))
        gang.demand = Demand(gang.worker.shape, job.min_workers, gang.launcher.shape, job.required_topology)

    def _priority(self, gang: Gang) -> int:
        job = gang.job
        templates = (each.priority_class for each in (job.launcher, job.worker) if each)
        for name in (job.priority_class, *templates):
            if name and name not in self.priority_classes:
                gang.missing_class = f"PriorityClass {name}"
        if job.priority_class in self.priority_classes:
            return self.priority_classes[job.priority_class].value
        return min((each.value for each in self.priority_classes.values() if each.global_default), default=0)

    def _member(self, gang: Gang, template: Template, measured: Measured | None) -> Member:
        """Completes a template as the API server will."""
        if template.runtime_class and template.runtime_class not in self.runtime_classes:
            gang.missing_class = f"RuntimeClass {template.runtime_class}"
        runtime = self.runtime_classes.get(template.runtime_class or "", RuntimeClass())
        # Which of several LimitRanges wins is not defined, so the largest default is assumed.
        ranges = self.limit_ranges.get(gang.job.namespace, {}).values()
        defaults = tuple(sorted(default for each in ranges for default in each))
        requests = effective_requests(template.needs, defaults, runtime.overhead)
        if measured:
            requests = measured.requests if measured.dry_run else _at_least(requests, measured.requests)
        shape, tolerations = template.member.shape, measured.tolerations if measured else None
        shape = shape.having(
            requests=requests,
            selector=measured.selector if measured else shape.selector + runtime.selector,
            terms=measured.terms if measured else shape.terms,
            tolerations=shape.tolerations + runtime.tolerations if tolerations is None else tolerations,
        )
        return template.member._replace(shape=shape)


def needs_preview(gang: Gang, pools: Pools) -> bool:
    """Whether a taint keeps a waiting gang off nodes, unless admission gives its pods a toleration."""
    job, status = gang.job, gang.status
    if job.state is not State.QUEUED or gang.gone or gang.preview:
        return False
    shape = (gang.worker if job.worker else gang.launcher).shape
    measured = status.measured_worker if job.worker else status.measured_launcher
    return (measured is None or measured.tolerations is None) and any(
        not any(each.tolerates(taint) for each in shape.tolerations)
        for pool in pools.values()
        for taint in pool.taints
    )


def _as_seen(member: Member, pods: list[Pod]) -> Member:
    """A gated pod shows the whole truth. A released one is pinned, which hides where else it could run."""
    if gated := next((pod for pod in pods if pod.gated), None):
        return gated.member
    if not pods:
        return member
    seen = pods[0].member.shape
    return member._replace(shape=member.shape.having(requests=seen.requests, tolerations=seen.tolerations))


def _within(member: Member, selector: Selector, tolerations: tuple[Toleration, ...]) -> Member:
    shape = member.shape
    selector, tolerations = shape.selector + selector, shape.tolerations + tolerations
    return member._replace(shape=shape.having(selector=selector, tolerations=tolerations))
