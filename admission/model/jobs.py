"""A job of any kind, as pod sets. The adapters in admission/kinds make these."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import Literal, NamedTuple, Protocol

from admission.model import keys
from admission.model.constraints import parse_pod_info
from admission.model.elastic import Complaint, ElasticState, Membership
from admission.model.errors import InvalidField
from admission.model.keys import JobKey, Json
from admission.model.needs import Needs, parse_limits, parse_needs
from admission.model.pods import ANY_OWNER, DEFAULT_GRACE, FIRST_WORKER, WORKERS, Pod, Position, Role
from admission.model.reasons import Reason, State
from admission.model.records import record
from admission.model.rules import NO_RULES
from admission.model.selectors import Labels
from admission.model.shapes import NOBODY, PodInfo
from admission.model.status import Grant, Status
from admission.model.times import parse_duration
from admission.model.timing import NO_TIMING, Timing

DEFAULT_DRAIN_TIMEOUT = 300.0
MAX_WORKERS = 10_000
MAX_POD_SETS = 256


class Template(NamedTuple):
    info: PodInfo  # without its requests, which depend on the namespace and the runtime
    needs: Needs
    runtime_class: str | None = None
    priority_class: str | None = None
    limits: Needs = Needs((), ())
    digest: int = 0  # equal for templates that admission can be expected to change alike
    grace: int = DEFAULT_GRACE


NO_TEMPLATE = Template(NOBODY, Needs((), ()))
_MOST_RECENT = 256
_recent: dict[int, Template] = {}  # by digest


def parse_template(spec: Json, field: str, namespace: str, labels: Labels, digest: int) -> Template:
    """Of a pod spec that nobody has validated. Raises InvalidField."""
    if (alike := _recent.get(digest)) and alike.info.rules is NO_RULES:  # Rules can depend on the labels.
        return alike._replace(info=alike.info._replace(labels=labels))
    if len(_recent) >= _MOST_RECENT:
        _recent.clear()
    template = _recent[digest] = _parse_template(spec, field, namespace, labels, digest)
    return template


def _parse_template(spec: Json, field: str, namespace: str, labels: Labels, digest: int) -> Template:
    try:
        info = parse_pod_info(spec, namespace, labels)
    except KeyError as error:
        raise InvalidField(field, f"a term, constraint or claim lacks {error}; add it") from error
    except ValueError as error:
        raise InvalidField(
            field, "a weight, maxSkew or minDomains is not a whole number; correct it"
        ) from error
    runtime_class, priority_class = (spec.get(f"{name}ClassName") or None for name in ("runtime", "priority"))
    needs, grace = parse_needs(spec, field), spec.get("terminationGracePeriodSeconds")
    grace = max(0, grace) if type(grace) is int else DEFAULT_GRACE
    return Template(info, needs, runtime_class, priority_class, parse_limits(spec), digest, grace)


class PodSet(NamedTuple):
    """Pods of one template. Only a job's first set, its workers, may be elastic.

    A rigid set's size is the pods that it still needs at once, so it falls as the work runs out.
    """

    name: str
    template: Template
    min: int
    max: int
    starts_after: tuple[int, ...] = ()  # the pod sets that must be ready before this one is ungated
    on_loss: Literal["replace", "requeue"] = "requeue"  # when a pod is evicted, or lost with its node
    created_late: bool = False  # The operator may create some of these pods only once others have started.
    ordinal_limit: int = 2**31  # Higher ordinals would make a pod's name too long.
    due_at: float = 0.0  # when the sets that had to end first did; infinite until then
    independent: bool = False  # Its pods are tasks that follow one another, and do not need each other.
    called: str = ""

    @property
    def noun(self) -> str:
        """What messages call such a pod."""
        return self.called or self.name

    @property
    def has_template(self) -> bool:
        return self.template is not NO_TEMPLATE


class PodTerms(NamedTuple):
    """What a job's new pods are fitted for."""

    drain_seconds: int
    notice: bool = False  # before any stop, and not only before a resize
    signal: int | None = None
    reports: bool = False  # whether the job's progress is listened to
    start: str = ""  # the same in all pods of one start, and in no other


class ElasticRuntime(Protocol):
    """A framework that can resize a job while it trains. admission/runtimes has one package for each."""

    restarts_to_resize: bool  # Every change of members restarts all ranks, so newcomers should join together.

    def equip(self, pod: Json, role: Role, terms: PodTerms) -> None:
        """Edits a new pod, so that it can join and leave without losing a step."""

    def complaints(self, probe_output: str) -> dict[str, Complaint]:
        """The workers, by UID, that a lead pod's failed readiness probe says it cannot use."""

    def ignored_notice(self, probe_output: str) -> bool:
        """Whether a pod's failed readiness probe says that training was stopped at the drain timeout."""

    def observe(self, job: "Job", pods: Sequence[Pod]) -> ElasticState:
        """How the framework is doing, as the job's ungated pods show."""

    def publish(self, job: "Job", min_np: int, workers: Sequence[Pod]) -> Membership:
        """What to tell the job, so that exactly these workers train."""


@record
class Job:
    key: JobKey
    uid: str
    queue: str
    state: State
    status: Status
    pod_sets: tuple[PodSet, ...]
    replicas: int  # the workers that the operator is asked for at present
    procs_per_worker: int = 1
    user: str = ""  # who submitted it; empty if that was not recorded
    coordinator: Position | None = None  # the pod whose start and exit are the job's, if there is one
    first_rank: Position = FIRST_WORKER
    runtime: ElasticRuntime | None = None  # exactly for an elastic job
    operator: str = "its operator"  # what creates its pods, as messages call it; empty if nothing does
    priority_class: str | None = None
    required_topology: str | None = None
    drain_timeout: float = DEFAULT_DRAIN_TIMEOUT
    timing: Timing = NO_TIMING
    done: float | None = None  # the part of its work, if its operator says
    keeps_pods: str | None = None  # the setting that leaves its pods running when it has finished
    pods_first: bool = False  # Its pods exist before it is admitted, and only deleting them stops it.
    blocker: tuple[Reason, str] | None = None  # why its pod sets are not known in full
    held: bool = False  # paused by an administrator
    suspended: bool = True
    shown_suspended: bool = False  # by the operator's condition
    shown_at: float | None = None  # when that last changed; None until the operator has first set it
    finished: bool = False
    succeeded: bool = False
    failure: str | None = None  # the operator's reason, such as DeadlineExceeded
    deleted: bool = False
    keeps_lost_pods: bool = False  # Its operator does better if it goes on tracking the pods on dead nodes.
    stale: bool = False  # It is stored in several objects, and some of them are behind.
    source: object = None  # whatever its adapter needs to complete it or to write it
    version: int = field(default=0, compare=False)

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def elastic(self) -> bool:
        return self.runtime is not None

    @property
    def workers(self) -> PodSet:
        return self.pod_sets[WORKERS]

    @property
    def min_workers(self) -> int:
        return self.pod_sets[WORKERS].min

    @property
    def max_workers(self) -> int:
        return self.pod_sets[WORKERS].max

    @property
    def lead(self) -> Position:
        """The pod whose log people want: the coordinator, or else the first rank."""
        return self.coordinator or self.first_rank

    @property
    def saves(self) -> bool:
        """Whether a stop costs it little."""
        return self.timing.restartable or self.timing.notice or self.workers.independent

    @property
    def min_pods(self) -> int:
        return sum(each.min for each in self.pod_sets)

    def lead_among(self, pods: Iterable[Pod]) -> Pod | None:
        """The latest pod in the lead's place, or else the nearest to it."""
        own = (pod for pod in pods if pod.position.pod_set == self.lead.pod_set and not pod.terminating)
        return max(own, key=lambda pod: ([-each for each in pod.rank], pod.created, pod.name), default=None)

    def owns(self, pod: Pod) -> bool:
        """Whether a pod is known to be its own, and not left from an earlier job of this name."""
        return pod.owner in (self.uid, ANY_OWNER)

    def may_own(self, pod: Pod) -> bool:
        return not pod.owner or self.owns(pod)

    def workers_in(self, grant: Grant) -> int:
        return grant.max_np // self.procs_per_worker

    def pod_set_at(self, position: Position) -> PodSet:
        return self.pod_sets[position.pod_set]

    def replaces(self, position: Position) -> bool:
        """Whether it goes on with another pod in place of this one. An orphan's pod set may be unknown."""
        return position.pod_set < len(self.pod_sets) and self.pod_set_at(position).on_loss == "replace"

    def auxiliaries(self) -> Iterator[Position]:
        """Every pod that is not a worker."""
        for number in range(WORKERS + 1, len(self.pod_sets)):
            for ordinal in range(self.pod_sets[number].min):
                yield Position(number, ordinal)


class DryRun(NamedTuple):
    """A dry run of a waiting job's pods. What it showed is in the job's status."""

    at: float
    error: str | None = None


def orphans_job(key: JobKey) -> Job:
    """Stands for a job of which only pods have been seen."""
    return Job(key, "", "", State.FINISHED, Status(), (PodSet("worker", NO_TEMPLATE, 0, 0),), 0, deleted=True)


def drain_timeout_of(job: Json) -> float:
    value = (job["metadata"].get("annotations") or {}).get(keys.DRAIN_TIMEOUT)
    field = f"metadata.annotations[{keys.DRAIN_TIMEOUT}]"
    return DEFAULT_DRAIN_TIMEOUT if value is None else parse_duration(value, field)
