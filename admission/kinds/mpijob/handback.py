"""The release of an MPIJob, whose launcher is a Job of its own, and may hold an elastic job's host list."""

from dataclasses import dataclass
from functools import cached_property

from admission.cluster.resources import BATCH_JOBS, PODS
from admission.kinds.batch.progress import FAILURE, SUCCESS
from admission.kinds.mpijob.adapter import MPIJOB
from admission.kinds.mpijob.shape import KIND
from admission.kinds.shared.gang_schedulers import LEFT_GROUP
from admission.kinds.shared.handback import Handback, unlabel
from admission.kinds.shared.steps import UNLABEL, Step, step
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job
from admission.model.keys import JobKey, Json
from admission.model.metadata import labels_of, nested, owner_of
from admission.model.pods import Pod, parse_pod
from admission.runtimes.horovod import command
from admission.runtimes.horovod.hosts import Host, host_of, launch_minimum, render_hosts

_OVER = (*SUCCESS, *FAILURE)


@dataclass
class MPIJobHandback(Handback):
    launcher_job: Json | None = None

    def _between(self) -> list[Step]:
        steps = []
        if self.launcher_job and self._replaces_launcher:
            words = "delete the launcher's Job, for mpi-operator to make anew"
            steps.append(step(words, BATCH_JOBS, self.launcher_job))
        # The launcher comes first: its host list is worked out from workers that still have their label.
        return [
            *steps,
            *map(self._free, sorted(self._members, key=lambda pod: (pod.worker, pod.position, pod.name))),
        ]

    def _outcome_if_active(self) -> str:
        if self._launcher and self._launcher.membership:
            return "it trains on with the workers that it has; one that is replaced will not rejoin"
        if self._launcher:
            return "it runs on"
        restarts = not self._suspended and any(pod.coordinator and pod.bound for pod in self._members)
        outcome = "it is below its minimum, so its launcher restarts" if restarts else "it starts now"
        if self._elastic:
            outcome += "; horovodrun runs as written, so it needs its own discovery and slots flags"
        return outcome

    # What is there.

    @property
    def _finished(self) -> bool:
        conditions = ((self.launcher_job or {}).get("status") or {}).get("conditions") or ()
        return bool(
            (self.job.get("status") or {}).get("completionTime")
            or self.job["metadata"].get("deletionTimestamp")
            or any(each["type"] in _OVER and each["status"] == "True" for each in conditions)
            or any(pod.phase == "Succeeded" and not pod.terminating for pod in self._launchers)
        )

    @cached_property
    def _elastic(self) -> Job | None:
        """Read only before the first write. A job that Tidegate cannot read is released all the same."""
        try:
            job = MPIJOB.parse(self.job)
        except InvalidField:
            return None
        return job if job.elastic else None

    @cached_property
    def _members(self) -> list[Pod]:
        return [pod for pod in map(_parse_pod, self.pods) if pod.job]

    @cached_property
    def _launchers(self) -> list[Pod]:
        """The pods of the launcher's present Job, with or without Tidegate's label."""
        uid = self.launcher_job["metadata"]["uid"] if self.launcher_job else None
        return [
            _parse_pod(pod) for pod in self.pods if uid and owner_of(pod["metadata"], "Job").get("uid") == uid
        ]

    @cached_property
    def _workers(self) -> list[Pod]:
        """Those that run, or can once their gate is lifted. One pinned to a full node never would."""
        replicas = (MPIJOB.replica_spec(self.job, "Worker") or {}).get("replicas") or 0
        usable = (pod for pod in self._members if pod.live and pod.unschedulable_since is None)
        return sorted(
            (pod for pod in usable if pod.worker and pod.position.ordinal < replicas),
            key=lambda pod: pod.position,
        )

    @cached_property
    def _launcher(self) -> Pod | None:
        """The launcher that has started and can go on."""
        started = next((pod for pod in self._launchers if pod.live and pod.bound), None)
        if started is None or self._suspended:
            return None
        return started if len(self._workers) * self._slots >= launch_minimum(started.membership) else None

    @property
    def _slots(self) -> int:
        return int(self.job["spec"].get("slotsPerWorker") or 1)

    @property
    def _replaces_launcher(self) -> bool:
        """A started Job's template cannot be edited, and with the label in it every pod needs the webhook."""
        labelled = self.launcher_job and keys.MANAGED in labels_of(self.launcher_job["spec"]["template"])
        return bool(labelled and not self._launcher and not self._finished)

    @cached_property
    def _replicas(self) -> int:
        """A running elastic job keeps its workers. One that starts afresh gets the size that it asked for."""
        job = self._elastic
        if job is None or self._finished:
            return (MPIJOB.replica_spec(self.job, "Worker") or {}).get("replicas") or 0
        if self._launcher:
            return max((pod.position.ordinal + 1 for pod in self._workers), default=job.replicas)
        container = (MPIJOB.replica_spec(self.job, "Launcher") or {})["template"]["spec"]["containers"][0]
        # Without Tidegate's hook, Horovod waits for -np processes before it starts.
        barriers = (call.flags.get(command.NP, "") for call in command.read_launch(container).calls)
        workers = (-(-int(np) // job.procs_per_worker) for np in barriers if np.isdecimal() and len(np) < 10)
        return max(job.status.submitted_replicas or 0, job.min_workers, *workers)

    # What is written.

    def _take(self, stamp: str) -> Step:
        taking, unlabelled = super()._take(stamp), ("template", "metadata", "labels", keys.MANAGED)
        roles = {each.title: nested(unlabelled, None) for each in MPIJOB.sections(self.job)}
        words = f"{taking.words}, and {UNLABEL}"
        if self._elastic and self._replicas != self._elastic.replicas:
            roles["Worker"]["replicas"] = self._replicas
            words += f"; set Worker.replicas to {self._replicas}"
        spec: Json = {"mpiReplicaSpecs": roles}
        if not (self._suspended or self._finished) and any(LEFT_GROUP in labels_of(pod) for pod in self.pods):
            # New pods will join the PodGroup, and must not wait there for those that have left it.
            spec["runPolicy"] = {"schedulingPolicy": {"minAvailable": 1}}
            words += "; set schedulingPolicy.minAvailable to 1"
        return taking._replace(words=words, patch=(taking.patch or {}) | {"spec": spec})

    def _free(self, pod: Pod) -> Step:
        if not pod.terminating and not self._keeps(pod):
            return Step(f"delete pod {pod.name}", PODS, pod.name, pod.uid)
        if (
            pod == self._launcher
            and pod.membership
            and (hosts := self._last_hosts(pod.membership)) != pod.membership
        ):
            return unlabel(pod, hosts, ", and put all its workers on its host list")
        return unlabel(pod)

    def _keeps(self, pod: Pod) -> bool:
        """mpi-operator neither replaces a failed worker, nor always removes a surplus one."""
        if self._finished:
            surplus = pod.worker and pod.position.ordinal >= self._replicas and not pod.finished
            return pod.bound and not surplus
        if pod.coordinator:
            return pod in self._launchers and not self._replaces_launcher
        done = pod.phase == "Succeeded" and self._launcher is not None
        return not self._suspended and (
            done or (pod in self._workers and pod.position.ordinal < self._replicas)
        )

    def _last_hosts(self, hosts: str) -> str:
        """Nobody will update the list again, so workers that are still to start go on it now, by name.

        The launcher tries each until ssh works. A worker that trains keeps its line to the letter, since a
        changed line is another host.
        """
        key = JobKey(self.job["metadata"]["namespace"], self.job["metadata"]["name"], KIND)
        rows = (line.split() for line in hosts.splitlines()[1:])
        listed = {row[1]: Host(*row) for row in rows if len(row) == len(Host._fields)}
        workers = (listed.get(pod.uid) or host_of(key, pod) for pod in self._workers)
        return render_hosts(self._slots, launch_minimum(hosts), workers)


def _parse_pod(pod: Json) -> Pod:
    return parse_pod(pod, MPIJOB.role_of(pod["metadata"]))
