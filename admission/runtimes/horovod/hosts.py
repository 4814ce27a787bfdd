"""The host list of an elastic job: the annotation that the controller writes and the launcher reads.

The first line gives the format's version, the slots of each worker and Horovod's minimum. Each further
line is a worker that should train: its host name, its pod's UID and its pod's IP.

    v1 slots=4 min-np=8
    train-worker-0.train.vision.svc 0b6c1d9e-... 127.0.3.7

The launcher answers only to complain. It fails its readiness probe once, and the kubelet puts the probe's
output into an Event:

    tidegate: unusable 0b6c1d9e-...=crashing 77e0c2aa-...=unreachable
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from admission.model.elastic import Complaint
from admission.model.keys import JobKey
from admission.model.pods import Pod

_MOST_BYTES = 200_000  # what a launcher's 256 KiB of annotations leave for its host list
_LINE_OVERHEAD = 96  # an ordinal, a UID, an IPv6 address and the punctuation
COMPLAINTS = {
    "crashing": Complaint("its ranks kept crashing"),
    "unreachable": Complaint("ssh did not reach it"),
    "isolated": Complaint("ssh did not reach it", about_all=True),
}
_UNUSABLE = re.compile(rf" ([\w-]{{1,64}})=({'|'.join(COMPLAINTS)})\b")


class Host(NamedTuple):
    name: str
    uid: str
    ip: str


def host_of(job: JobKey, worker: Pod) -> Host:
    """The job's headless Service has the job's name."""
    return Host(f"{worker.name}.{job.name}.{job.namespace}.svc", worker.uid, worker.ip)


def most_hosts(job: JobKey) -> int:
    return _MOST_BYTES // (2 * len(job.name) + len(job.namespace) + _LINE_OVERHEAD)


def render_hosts(slots: int, min_np: int, hosts: Iterable[Host]) -> str:
    lines = [f"v1 slots={slots} min-np={min_np}", *(f"{h.name} {h.uid} {h.ip or '-'}" for h in hosts)]
    return "\n".join(lines) + "\n"


def launch_minimum(hosts: str | None) -> int:
    """The minimum that a launcher was started with, which Horovod cannot change; 0 before its start."""
    _, found, number = (hosts or "").partition("\n")[0].rpartition("min-np=")
    return int(number) if found and number.isdecimal() and len(number) < 10 else 0


def listed_uids(hosts: str | None) -> set[str]:
    return {words[1] for line in (hosts or "").splitlines()[1:] if len(words := line.split()) > 1}


def complaints_in(message: str) -> dict[str, Complaint]:
    """What a launcher's failed readiness probe says of its workers, by their UIDs."""
    return {uid: COMPLAINTS[word] for uid, word in _UNUSABLE.findall(message)}
