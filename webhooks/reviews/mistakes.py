"""What a job asks for that the cluster will not give it as written. Pure.

None of these refuses a job: the queue or the class may be created a moment later.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from admission.kinds.registry import kind_of
from admission.model import keys
from admission.model.errors import quoted
from admission.model.jobs import drain_timeout_of
from admission.model.keys import Json
from admission.model.policies import CapacityPool, QueuePolicy
from admission.model.selectors import Labels, matches
from admission.model.surroundings import PriorityClass, RuntimeClass
from admission.model.times import format_duration
from admission.model.timing import timing_of

_WAITS = "so the job will wait"


class Wishes(NamedTuple):
    """The part of a job that refers to other objects, or that its queue caps."""

    namespace: str
    queue: str
    priority_classes: tuple[str, ...]  # The first one gives the job its priority.
    runtime_classes: tuple[str, ...]
    topology: str | None
    grace_periods: tuple[tuple[str, int], ...]  # by role
    drain_timeout: float | None
    active_deadline: float | None  # unless it has a time limit


@dataclass
class Facts:
    """Objects by name. None is one that does not exist. Nothing is said about a name that is left out."""

    queues: Mapping[str, QueuePolicy | None]
    namespaces: Mapping[str, Labels | None]
    priority_classes: Mapping[str, PriorityClass | None]
    runtime_classes: Mapping[str, RuntimeClass | None]
    pools: list[CapacityPool] | None  # all of them, or None if they are not known


def parse_wishes(job: Json) -> Wishes:
    """Reads a job that the webhook has accepted."""
    metadata, annotations = job["metadata"], job["metadata"]["annotations"]
    kind = kind_of(job)
    pods, own_class = {each.title: each.spec for each in kind.sections(job)}, kind.priority_class(job)

    def named(field: str, first: object = None) -> tuple[str, ...]:
        names = (first, *(pod.get(field) for pod in pods.values()))
        return tuple(dict.fromkeys(name for name in names if name and isinstance(name, str)))

    graces = ((role, pod.get("terminationGracePeriodSeconds")) for role, pod in pods.items())
    return Wishes(
        namespace=metadata["namespace"],
        queue=metadata["labels"][keys.QUEUE],
        priority_classes=named("priorityClassName", own_class),
        runtime_classes=named("runtimeClassName"),
        topology=annotations.get(keys.REQUIRED_TOPOLOGY),
        grace_periods=tuple((role, seconds) for role, seconds in graces if isinstance(seconds, int)),
        drain_timeout=drain_timeout_of(job) if keys.DRAIN_TIMEOUT in annotations else None,
        active_deadline=None if keys.TIME_LIMIT in annotations else timing_of(job).active_deadline,
    )


def find_mistakes(wishes: Wishes, facts: Facts) -> list[str]:
    references: tuple[tuple[str, tuple[str, ...], Mapping[str, object]], ...] = (
        ("QueuePolicy", (wishes.queue,), facts.queues),
        ("PriorityClass", wishes.priority_classes, facts.priority_classes),
        ("RuntimeClass", wishes.runtime_classes, facts.runtime_classes),
    )
    mistakes = [
        f"there is no {kind} {quoted(name)}, {_WAITS}; create it, or name another"
        for kind, names, known in references
        for name in names
        if name in known and known[name] is None
    ]
    if queue := facts.queues.get(wishes.queue):
        mistakes += [*_not_offered(wishes, queue, facts), *_above_caps(wishes, queue, facts)]
    return mistakes


def _not_offered(wishes: Wishes, queue: QueuePolicy, facts: Facts) -> Iterator[str]:
    if queue.namespaces and wishes.namespace in facts.namespaces:
        labels = facts.namespaces[wishes.namespace]
        if labels is None or not matches(queue.namespaces, labels):
            problem = f"queue {queue.name} does not select namespace {wishes.namespace}"
            yield f"{problem}, {_WAITS}; name a queue that does"
    if wishes.topology and facts.pools is not None:
        own = {quota.pool for quota in queue.quotas}  # Under Kueue, a job may run in any pool.
        pools = (pool for pool in facts.pools if queue.local_queue or pool.name in own)
        offered = sorted({label for pool in pools for label in pool.topology})
        if wishes.topology not in offered:
            problem = f"no pool of queue {queue.name} has the topology label {quoted(wishes.topology)}"
            fix = f"write {' or '.join(offered[:3])} in" if offered else "remove"
            yield f"{problem}, {_WAITS}; {fix} {keys.REQUIRED_TOPOLOGY}"


def _above_caps(wishes: Wishes, queue: QueuePolicy, facts: Facts) -> Iterator[str]:
    for name in wishes.priority_classes[:1]:
        if (priority := facts.priority_classes.get(name)) and priority.value > queue.max_priority:
            yield (
                f"PriorityClass {quoted(name)} ({priority.value}) is above the maxPriority of queue "
                f"{queue.name}, so the job counts as {queue.max_priority}; name a lower class"
            )
    if (wishes.active_deadline or 0) > queue.max_time_limit:
        yield (
            f"activeDeadlineSeconds is above the maxTimeLimit of queue {queue.name}, so the job is paused "
            f"after {format_duration(queue.max_time_limit)}; lower it, or name another queue"
        )
    periods: dict[str, float] = {
        f"the {role}'s terminationGracePeriodSeconds": seconds for role, seconds in wishes.grace_periods
    }
    periods[keys.DRAIN_TIMEOUT] = wishes.drain_timeout or 0
    for field, seconds in periods.items():
        if seconds > queue.max_drain_timeout:
            yield (
                f"{field} is above the maxDrainTimeout of queue {queue.name}, so it is cut to "
                f"{format_duration(queue.max_drain_timeout)}; lower it, or have the queue's cap raised"
            )
