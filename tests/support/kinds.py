"""Every job kind behind one interface, for the contract suite."""

from collections.abc import Callable
from dataclasses import dataclass

from sandbox import kinds
from sandbox.builders import mpijob
from sandbox.jobs import Job, OtherJob, PodGroup


def _mpijob(name, pods, pod=None, **rest):
    return [mpijob(name, pods, worker=pod, run_policy={"backoffLimit": 0}, **rest)]


def _trainjob(name, pods, pod=None, **rest):
    return [kinds.training_runtime(name, pod=pod), kinds.trainjob(name, pods, runtime=name, **rest)]


def _stateful_set(name, pods, **rest):
    return [kinds.replicas_of("StatefulSet", name, pods, kinds.pod_group(name, pods, **rest)[0])]


def _alone(build, **fixed):
    return lambda *args, **options: [build(*args, **fixed | options)]


@dataclass(frozen=True)
class Kind:
    name: str
    word: str  # as a command names it
    manifests: Callable  # of a name and a number of pods; none of these jobs may fail even once
    most_pods: int = 1000
    comes_back: bool = True  # when its pods are deleted
    ends: bool = True

    def submit(self, box, name, pods=2, **options):
        *_, stored = (box.api.create(each) for each in self.manifests(name, self.size(pods), **options))
        if self.word == "podgroup":
            return PodGroup(box.api, name, stored["metadata"]["namespace"])
        if self.name == "MPIJob":
            return Job(box.api, *(stored["metadata"][field] for field in ("name", "namespace", "uid")))
        return OtherJob(box.api, stored)

    def size(self, pods):
        return min(pods, self.most_pods)


ALL = [
    Kind("MPIJob", "mpijob", _mpijob),
    Kind("Job", "job", _alone(kinds.batch_job)),
    Kind("JobSet", "jobset", _alone(kinds.jobset)),
    Kind("PyTorchJob", "pytorchjob", _alone(kinds.pytorchjob, runPolicy={"backoffLimit": 0})),
    Kind("TrainJob", "trainjob", _trainjob),
    Kind("MPIJobV1", "mpijob", _alone(kinds.mpijob_v1)),
    Kind("Pod", "pod", lambda name, _, **rest: [kinds.plain_pod(name, **rest)], 1, comes_back=False),
    Kind("PodGroup", "podgroup", kinds.pod_group, comes_back=False),
    Kind("StatefulSet", "podgroup", _stateful_set, ends=False),
]
BY_NAME = {kind.name: kind for kind in ALL}
