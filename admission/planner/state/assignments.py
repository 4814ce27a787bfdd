"""One gang's assignments. All but the planned ones follow from its pods, which is how a restart recovers."""

from collections.abc import Callable, Iterable, Iterator, ValuesView

from admission.model.keys import JobKey
from admission.model.pods import WORKERS, Pod, Position
from admission.planner.state.cache import NodeCache
from admission.planner.state.nodes import Assignment, Preemptibility


class GangAssignments:
    """Keeps the node cache in step: what is in here is in there."""

    __slots__ = ("by_position", "former", "lost", "version", "worker_count")

    def __init__(self) -> None:
        self.by_position: dict[Position, Assignment] = {}  # the gang's members, placed or planned
        self.former: list[Assignment] = []  # pods that still hold a node, but are members no more
        self.worker_count = 0
        self.lost = 0  # workers that went without a decision to shrink, since the gang was last repaired
        self.version = 0  # changes whenever the members' pods may have

    def members(self) -> ValuesView[Assignment]:
        return self.by_position.values()

    def workers(self) -> Iterator[Assignment]:
        return (each for position, each in self.by_position.items() if position.pod_set == WORKERS)

    def auxiliaries(self) -> Iterator[Assignment]:
        return (each for position, each in self.by_position.items() if position.pod_set != WORKERS)

    def pods(self) -> list[Pod]:
        """The members that have been ungated."""
        return [each.pod for each in self.by_position.values() if each.pod]

    def planned(self) -> list[Assignment]:
        return [each for each in self.by_position.values() if each.pod is None]

    def add(self, assignment: Assignment) -> None:
        """One that is in the cache already."""
        self.by_position[assignment.position] = assignment
        self.worker_count += assignment.position.pod_set == WORKERS

    def remove(self, cache: NodeCache, assignments: Iterable[Assignment]) -> None:
        """A planned assignment frees its node at once. A pod goes on holding it until the pod has gone."""
        for assignment in list(assignments):
            del self.by_position[assignment.position]
            self.worker_count -= assignment.position.pod_set == WORKERS
            if assignment.pod:
                cache.set_preemptibility(assignment, Preemptibility.LEAVING)
                self.former.append(assignment)
                self.version += 1
            else:
                cache.remove([assignment])

    def count_loss(self) -> None:
        self.lost += 1

    def forget_losses(self) -> None:
        self.lost = 0

    def rebuild(
        self,
        cache: NodeCache,
        gang: JobKey,
        pods: Iterable[Pod],
        now: float,
        *,
        is_member: Callable[[Pod], bool],
        keeps_plan: Callable[[Position], bool],
        preemptibility_of_former: Callable[[Pod], Preemptibility],
    ) -> None:
        """Gives an assignment to each pod that holds a node, and keeps the plans that still await theirs."""
        before = self.by_position
        known = {each.pod.uid: each for each in (*before.values(), *self.former) if each.pod}
        self.by_position, self.former, self.worker_count = {}, [], 0
        self.version += 1
        for pod in pods:
            if pod.node is None or pod.finished:
                continue
            assignment, info = known.get(pod.uid), pod.info_with_devices
            if assignment and (assignment.node, assignment.position, assignment.info) == (
                pod.node,
                pod.position,
                info,
            ):
                del known[pod.uid]
                assignment.update_pod(pod)
            else:
                assignment = Assignment(pod.node, info, Preemptibility.FIRM, gang, pod.position, pod, now)
                cache.add([assignment])
            if is_member(pod) and pod.position not in self.by_position:
                self.add(assignment)
                # It may be marked LEAVING by a decision whose write has failed.
                if assignment.preemptibility not in (Preemptibility.MOVABLE, Preemptibility.SPARE):
                    cache.set_preemptibility(assignment, Preemptibility.FIRM)
            else:
                cache.set_preemptibility(assignment, preemptibility_of_former(pod))
                self.former.append(assignment)
        cache.remove(known.values())

        for position, assignment in before.items():
            vacant = position not in self.by_position
            if assignment.pod:
                self.lost += vacant and position.pod_set == WORKERS
            elif vacant and keeps_plan(position):
                self.add(assignment)
            else:
                cache.remove([assignment])
