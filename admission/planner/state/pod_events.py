"""What has happened to a gang's pods. A pod can be gone before the next pass, so this is noted at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from admission.model.elastic import Complaint
from admission.model.jobs import Job
from admission.model.pods import EVICTED, Pod
from admission.model.progress import Report


@dataclass(slots=True)
class PodEvents:
    disrupted: str | None = None  # a pod that somebody else has evicted, which requeues the gang
    last_ended: Pod | None = None  # of the pods that can end the job. Its operator may delete that one.
    _failed: tuple[Pod, ...] = ()
    _complaints: Mapping[str, Complaint] = field(default_factory=dict)  # by worker's UID
    _report: Report | None = None
    _reported_stuck: frozenset[str] = frozenset()  # UIDs

    def observe(self, job: Job, old: Pod | None, pod: Pod) -> None:
        ended = old and old.live and not pod.live
        if ended and pod.disruption and job.may_own(pod) and _stops_job(job, pod):
            self.disrupted = pod.name
        if ended and pod.phase == "Failed" and not pod.terminating:
            self._failed += (pod,)
        shows_why = pod.disruption or (not pod.terminating and (pod.exit or pod.kubelet_reason))
        if shows_why and _tells_ending(job, pod, self.last_ended):
            self.last_ended = pod

    def add_complaints(self, complaints: Mapping[str, Complaint]) -> None:
        self._complaints = {**self._complaints, **complaints}

    def add_report(self, report: Report) -> None:
        self._report = report

    def take_report(self) -> Report | None:
        taken, self._report = self._report, None
        return taken

    def take_failures(self) -> tuple[tuple[Pod, ...], Mapping[str, Complaint]]:
        """The pods that have failed, and the complaints about workers, since this was last called."""
        taken = self._failed, self._complaints
        self._failed, self._complaints = (), {}
        return taken

    def forget_losses(self) -> None:
        self.disrupted, self._failed, self._report = None, (), None

    def forget_ending(self) -> None:
        self.last_ended = None

    def first_report_of(self, stuck: Pod, pods: Iterable[Pod]) -> bool:
        """True once for each stuck pod. `pods` are all that the gang still has."""
        if stuck.uid in self._reported_stuck:
            return False
        self._reported_stuck = self._reported_stuck & {pod.uid for pod in pods} | {stuck.uid}
        return True


def _tells_ending(job: Job, pod: Pod, last: Pod | None) -> bool:
    if pod.coordinator:
        return last is None or not last.coordinator or pod.created >= last.created
    if job.coordinator or not (pod.phase == "Failed" or (pod.exit and pod.exit.code)):
        return False
    # Of pods that were started together, the first to fail is the likeliest cause.
    return last is None or pod.uid == last.uid or pod.created > last.created + 1


def _stops_job(job: Job, disrupted: Pod) -> bool:
    evicted = disrupted.disruption == EVICTED
    if disrupted.coordinator:
        return disrupted.phase != "Succeeded" or (evicted and not job.elastic)
    return evicted and not job.replaces(disrupted.position)
