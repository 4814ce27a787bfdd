"""Elastic Horovod, as the rest of Tidegate uses it. Its launcher is the job's coordinator."""

from collections.abc import Sequence

from admission.model.elastic import NOT_STARTED, Complaint, ElasticState, Membership
from admission.model.jobs import Job, PodTerms
from admission.model.keys import Json
from admission.model.pods import Pod, Role
from admission.runtimes.horovod import equip, hosts

_NOT_HOOKED = (
    "the launcher is not ready: Tidegate's hook has not taken effect in it; "
    "check that it runs an elastic horovodrun and keeps PYTHONPATH"
)


class Horovod:
    restarts_to_resize = False

    def equip(self, pod: Json, role: Role, terms: PodTerms) -> None:
        if role.coordinator:
            equip.equip_launcher(pod, terms)
        else:
            equip.equip_worker(pod, terms)

    def observe(self, job: Job, pods: Sequence[Pod]) -> ElasticState:
        launcher = next((pod for pod in pods if pod.coordinator), None)
        if launcher is None:
            return NOT_STARTED
        return ElasticState(
            min_np=hosts.launch_minimum(launcher.membership),
            training=frozenset(hosts.listed_uids(launcher.membership)),
            obstacle=None if launcher.ready else _NOT_HOOKED,
            obstacle_since=launcher.since,
        )

    def publish(self, job: Job, min_np: int, workers: Sequence[Pod]) -> Membership:
        listed = (hosts.host_of(job.key, pod) for pod in workers)
        return Membership(job.lead.pod_set, hosts.render_hosts(job.procs_per_worker, min_np, listed))

    def complaints(self, probe_output: str) -> dict[str, Complaint]:
        return hosts.complaints_in(probe_output)

    def ignored_notice(self, probe_output: str) -> bool:
        return False


HOROVOD = Horovod()
