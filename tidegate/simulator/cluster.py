"""A trace's jobs, as MPIJobs in the in-memory cluster.

Nothing here knows how long a job runs, so the planner cannot either.
"""

from admission.kinds.mpijob.shape import KIND, LAUNCHER, OPERATOR, launcher_set, worker_set
from admission.model.jobs import Job, Template
from admission.model.keys import JobKey
from admission.model.needs import Needs
from admission.model.quantities import ONE
from admission.model.reasons import State
from admission.model.shapes import NOTHING, PodInfo
from admission.model.status import Status
from admission.planner.decisions import Change
from admission.runtimes.horovod.runtime import HOROVOD
from admission.simulation.cluster import InMemoryCluster

NAMESPACE = "trace"


class TraceCluster(InMemoryCluster):
    def __init__(self, resource: str) -> None:
        """`resource` is what the trace calls a GPU."""
        super().__init__()
        self._resource = resource
        self._written: set[str] = set()
        self._stopped: list[str] = []

    def submit(self, name: str, queue: str, gpus: tuple[int, int], per_worker: int, priority: int) -> None:
        """Adds a job as the webhook would leave it. `gpus` is its least and its most."""
        key, elastic = JobKey(NAMESPACE, name, KIND), gpus[0] < gpus[1]
        size = (gpus[0] // per_worker, gpus[1] // per_worker)
        job = Job(
            key=key,
            uid=name,
            queue=queue,
            state=State.QUEUED,
            status=Status(submitted_at=self.now, queued_at=self.now, declared=gpus if elastic else None),
            pod_sets=(
                worker_set(key, self.template(per_worker), size, elastic),
                launcher_set(self.template(0)),
            ),
            replicas=size[0],
            procs_per_worker=per_worker,
            coordinator=LAUNCHER,
            runtime=HOROVOD if elastic else None,
            operator=OPERATOR,
            priority_class=self.priority_class(priority),
            shown_suspended=True,
        )
        self.put_job(job)

    def template(self, gpus: int) -> Template:
        return Template(PodInfo(NOTHING, NAMESPACE, {}), Needs((((self._resource, gpus * ONE),),), ()))

    def gpus(self, name: str) -> int:
        """What a job trains on: its workers' GPUs, once its launcher runs."""
        bound = [pod for pod in self.pods_of(name) if pod.bound]
        return (len(bound) - 1) * self.jobs[name].procs_per_worker if any(p.coordinator for p in bound) else 0

    def run(self) -> tuple[set[str], list[str]]:
        """Settles. Returns the jobs that the planner changed, and those that it stopped."""
        self._written, self._stopped = set(), []
        self.settle()
        return self._written, self._stopped

    def write(self, change: Change) -> bool:
        if (name := change.job.name) in self.jobs:
            self._written.add(name)
            if change.update and change.update.state is not State.ADMITTED and self.gpus(name):
                self._stopped.append(name)
        return super().write(change)
