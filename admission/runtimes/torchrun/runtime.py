"""Elastic torchrun, as the rest of Tidegate uses it. It has no coordinator: every pod gets the member list.

The list's first line gives the format's version and the fewest pods that may train. Each further line is a
member, in the order of their ranks: its pod's UID and IP.

    v1 min=2
    0b6c1d9e-... 10.2.3.7
"""

from collections.abc import Sequence

from admission.model.elastic import NOT_STARTED, Complaint, ElasticState, Membership
from admission.model.jobs import Job, PodTerms
from admission.model.keys import Json
from admission.model.pods import WORKERS, Pod, Role
from admission.runtimes.torchrun.equip import equip

MOST_WORKERS = 2500  # whose lines fit in a pod's 256 KiB of annotations, beside the files
AS_WRITTEN = "v1 released\n"  # in place of a list: save, and go on with torchrun's own rendezvous
_IGNORED = "tidegate: notice ignored"
_NOT_HOOKED = (
    "no pod is ready: Tidegate's supervisor has not started in any; "
    "check that the command runs torchrun and keeps PYTHONPATH"
)


def members_in(text: str | None) -> frozenset[str]:
    return frozenset(line.partition(" ")[0] for line in (text or "").splitlines()[1:])


class Torchrun:
    restarts_to_resize = True

    def equip(self, pod: Json, role: Role, terms: PodTerms) -> None:
        equip(pod, terms)

    def observe(self, job: Job, pods: Sequence[Pod]) -> ElasticState:
        running = [pod for pod in pods if pod.phase == "Running"]
        if not running:
            return NOT_STARTED
        training = members_in(min(running, key=lambda pod: (not pod.membership, pod.position)).membership)
        if training or any(pod.ready for pod in running):
            return ElasticState(training=training)
        return ElasticState(obstacle=_NOT_HOOKED, obstacle_since=min(pod.since for pod in running))

    def publish(self, job: Job, min_np: int, workers: Sequence[Pod]) -> Membership:
        lines = [f"v1 min={min_np // job.procs_per_worker}", *(f"{pod.uid} {pod.ip}" for pod in workers)]
        return Membership(WORKERS, "\n".join(lines) + "\n")

    def complaints(self, probe_output: str) -> dict[str, Complaint]:
        return {}

    def ignored_notice(self, probe_output: str) -> bool:
        return _IGNORED in probe_output


TORCHRUN = Torchrun()
