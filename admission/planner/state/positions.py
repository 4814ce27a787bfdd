"""Numbers the pods whose position does not follow from their names.

A batch Job's pods come and go under random names, and may have no index, or one far above the number that
run at once. So a pod set has as many ordinals as it needs pods at present, and its pods take them in this
order: those that run, those that have just succeeded and are not yet counted, and those that are gated, by
rank. A pod that has been ungated keeps its ordinal while it can, and so its assignment. One that is
terminating shares its ordinal with its successor. Nothing is stored: after a restart any numbering will do.
"""

from collections.abc import Iterable, Iterator

from admission.model.jobs import Job, PodSet
from admission.model.pods import NO_ORDINAL, WORKERS, Pod, Position


def positions_of(job: Job, pods: Iterable[Pod]) -> Iterator[tuple[Pod, Position]]:
    """For the pods that are a `Member` of some set."""
    by_set: dict[str, list[Pod]] = {}
    for pod in pods:
        if pod.member:
            by_set.setdefault(pod.member.pod_set, []).append(pod)
    for number, pod_set in enumerate(job.pod_sets) if by_set else ():
        own = sorted(by_set.pop(pod_set.name, ()), key=lambda pod: (pod.rank, pod.created, pod.name))
        ours = [pod for pod in own if job.may_own(pod)]
        # An elastic job's operator removes the highest indexes, so those must be the ordinals.
        ordinals = {pod.name: pod.rank[-1] for pod in ours} if job.elastic else _ordinals(pod_set, ours)
        yield from ((pod, Position(number, ordinals.get(pod.name, NO_ORDINAL))) for pod in own)
    yield from ((pod, Position(WORKERS, NO_ORDINAL)) for unknown in by_set.values() for pod in unknown)


def _ordinals(pod_set: PodSet, pods: list[Pod]) -> dict[str, int]:
    ordinals, free = dict[str, int](), dict.fromkeys(range(pod_set.min))

    def number(group: list[Pod], keeping: bool = True) -> None:
        for pod in group if keeping else ():
            if pod.position.ordinal in free:
                del free[ordinals.setdefault(pod.name, pod.position.ordinal)]
        for pod, ordinal in zip([pod for pod in group if pod.name not in ordinals], list(free), strict=False):
            del free[ordinals.setdefault(pod.name, ordinal)]

    number([pod for pod in pods if pod.live and not pod.gated])
    if not pod_set.independent:  # There a node is kept for the next task at once.
        number([pod for pod in pods if pod.phase == "Succeeded" and pod.tracked and not pod.terminating])
    leaving = [pod for pod in pods if pod.terminating and pod.node and not pod.finished]
    number(leaving)
    free.update(dict.fromkeys(ordinals[pod.name] for pod in leaving if pod.name in ordinals))
    number([pod for pod in pods if pod.live and pod.gated], keeping=False)
    return ordinals
