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

ISOLATED = "isolated"  # unreachable, like every other worker
TROUBLES = {
    "crashing": "its ranks kept crashing",
    "unreachable": "ssh did not reach it",
    ISOLATED: "ssh did not reach it",
}
_UNUSABLE = re.compile(rf" ([\w-]{{1,64}})=({'|'.join(TROUBLES)})\b")


class Host(NamedTuple):
    name: str
    uid: str
    ip: str


def render_hosts(slots: int, min_np: int, hosts: Iterable[Host]) -> str:
    lines = [f"v1 slots={slots} min-np={min_np}", *(f"{h.name} {h.uid} {h.ip or '-'}" for h in hosts)]
    return "\n".join(lines) + "\n"


def launch_minimum(hosts: str | None) -> int:
    """The minimum that a launcher was started with, which Horovod cannot change; 0 before its start."""
    _, found, number = (hosts or "").partition("\n")[0].rpartition("min-np=")
    return int(number) if found and number.isdecimal() and len(number) < 10 else 0


def listed_uids(hosts: str | None) -> set[str]:
    return {words[1] for line in (hosts or "").splitlines()[1:] if len(words := line.split()) > 1}


def reported_workers(message: str) -> dict[str, str]:
    """The UIDs of the workers that a launcher's readiness probe calls unusable, each with the trouble."""
    return dict(_UNUSABLE.findall(message))
