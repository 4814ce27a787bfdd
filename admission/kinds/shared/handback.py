"""The writes that are left to do to release one job, worked out from the job and its pods as they are. Pure.

The job is written first and last. The first write takes it from the controller, while it is still suspended.
The last lifts `suspend`, and only then drops the queue label and the status, which is how a release that was
cut short is found again. Each changes the `released` annotation, to pass the webhook.
"""

from dataclasses import dataclass, field
from functools import cached_property

from admission.cluster.resources import PODS, WORKLOADS
from admission.kinds.base import JobKind
from admission.kinds.shared.steps import Step, step
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of, nested, owner_of, true_conditions, value_at
from admission.model.pods import Pod, parse_pod
from admission.model.times import format_time
from admission.runtimes.torchrun.runtime import AS_WRITTEN, members_in

_ENDED = {"Succeeded", "Failed", "Complete", "Completed"}


def is_unfinished_release(job: Json) -> bool:
    return keys.STATE not in labels_of(job) and {keys.RELEASED, keys.STATUS} <= annotations_of(job).keys()


@dataclass
class Handback:
    kind: JobKind
    job: Json
    pods: list[Json]  # all that carry the job's name
    workloads: list[Json] = field(default_factory=list)  # those that Tidegate made for it in Kueue
    unmarking: list[Step] = field(default_factory=list)

    def steps(self, now: float) -> list[Step]:
        stamp, managed = format_time(now, "microseconds"), keys.STATE in labels_of(self.job)
        steps = [self._take(f"begun {stamp}")] if managed else []
        steps += [*self._between(), *self._workload_deletions()]
        if managed or is_unfinished_release(self.job):
            steps.append(self._let_go(stamp))
        return steps

    def outcome(self) -> str:
        if self._finished:
            return "it has finished"
        if self._paused:
            suspend = ".".join(self.kind.suspend_path[1:])
            return f"it was paused, and stays suspended until {suspend} is set to false"
        return self._outcome_if_active()

    def _outcome_if_active(self) -> str:
        if self._suspended:
            return "it starts now"
        if self._runs_as_written:
            return "it saves, and torchrun goes on as written, so it needs its own rendezvous flags"
        if any(pod.membership for pod in self._members):
            return "it trains on with the workers that it has; one that is replaced will not rejoin"
        return "it runs on"

    # What is there.

    @property
    def _finished(self) -> bool:
        return not _ENDED.isdisjoint(true_conditions(self.job))

    @property
    def _paused(self) -> bool:
        return annotations_of(self.job).get(keys.PAUSED) == "true"

    @property
    def _suspended(self) -> bool:
        return self.kind.is_suspended(self.job)

    @cached_property
    def _members(self) -> list[Pod]:
        own = (pod for pod in self.pods if labels_of(pod).get(keys.MEMBER_OF) == self.kind.name)
        return [parse_pod(pod, role) for pod in own if (role := self.kind.role_of(pod["metadata"]))]

    @cached_property
    def _runs_as_written(self) -> bool:
        """Nobody will update an elastic job's list again, so a pod that is not on it would wait for ever."""
        live = [pod for pod in self._members if pod.live]
        try:
            job = self.kind.parse(self.job)
        except InvalidField:  # The first write is done.
            size = 0
        else:
            size = job.replicas
        is_equipped = any(pod.own_grace is not None for pod in live)
        lists = [(pod.uid, members_in(pod.membership)) for pod in live]
        return is_equipped and any(uid not in listed or len(listed) < size for uid, listed in lists)

    # What is written.

    def _take(self, stamp: str) -> Step:
        metadata = {
            "resourceVersion": self.job["metadata"]["resourceVersion"],
            "labels": {keys.STATE: None},
            "annotations": {keys.RELEASED: stamp, keys.STATUS: annotations_of(self.job).get(keys.STATUS, "")},
        }
        return step("take the job from the controller", self.kind.resource, self.job, {"metadata": metadata})

    def _between(self) -> list[Step]:
        # Gated pods come last, so that a release which is cut short still sees that there were some.
        return [
            *self.unmarking,
            *map(self._free, sorted(self._members, key=lambda pod: (pod.gated, pod.name))),
        ]

    def _workload_deletions(self) -> list[Step]:
        return [
            step(f"delete Workload {each['metadata']['name']}", WORKLOADS, each) for each in self.workloads
        ]

    def _let_go(self, stamp: str) -> Step:
        annotations = {keys.RELEASED: stamp, keys.STATUS: None, keys.DEFAULTED: None}
        patch: Json = {"metadata": {"labels": {keys.QUEUE: None}, "annotations": annotations}}
        words = "remove its queue label and status"
        if self._suspended and not (self._paused or self._finished):
            patch |= nested(self.kind.suspend_path, False)
            words += ", and lift suspend"
        return step(words, self.kind.resource, self.job, patch)

    def _free(self, pod: Pod) -> Step:
        if self._runs_as_written and pod.live:
            return unlabel(pod, AS_WRITTEN, ", and let its torchrun run as written")
        return unlabel(pod)


def unlabel(pod: Pod, membership: str | None = None, also: str = "", ungate: bool = True) -> Step:
    annotations = {keys.NODE: None, keys.ACCOUNT: None} | ({keys.HOSTS: membership} if membership else {})
    labels = dict.fromkeys((keys.MANAGED, keys.MEMBER_OF))
    patch: Json = {"metadata": {"labels": labels, "annotations": annotations}}
    words = f"unlabel pod {pod.name}"
    if pod.gated and ungate:
        patch["spec"] = {"schedulingGates": [{"$patch": "delete", "name": keys.GATE}]}
        words += ", and lift its gate"
    return Step(words + also, PODS, pod.name, pod.uid, patch)


class PodsHandback(Handback):
    """Plain pods hold their own marks, so one write releases each."""

    def steps(self, now: float) -> list[Step]:
        steps = [unlabel(pod, ungate=not self._paused) for pod in self._members]
        for each in filter(None, (each.patch for each in steps)):
            each["metadata"]["labels"] |= dict.fromkeys((keys.STATE, keys.QUEUE))
            each["metadata"]["annotations"] |= dict.fromkeys((keys.STATUS, keys.DEFAULTED, keys.GROUP_RECORD))
            each["metadata"]["annotations"][keys.RELEASED] = format_time(now, "microseconds")
        return steps + self._workload_deletions()

    @property
    def _paused(self) -> bool:
        return any(annotations_of(pod).get(keys.PAUSED) == "true" for pod in self.pods)

    def outcome(self) -> str:
        if all(value_at(pod, "status", "phase") in _ENDED for pod in self.pods):
            return "it has finished"
        if self._paused:
            return f"it was paused, and waits until the scheduling gate {keys.GATE} is removed"
        outcome = "it starts now" if any(pod.gated for pod in self._members) else "it runs on"
        if owner := owner_of(self.job["metadata"]).get("kind"):
            outcome += f"; its {owner}'s further pods are queued, for as long as they have the label"
        return outcome
