"""Reads the host list that the controller writes. admission/runtimes/horovod/hosts.py defines the format."""

import re
from pathlib import Path
from typing import List, NamedTuple, Optional


class Host(NamedTuple):
    name: str
    uid: str
    address: str


class Listing(NamedTuple):
    slots: int
    min_np: int
    hosts: List[Host]


def read_listing(path: Path) -> Optional[Listing]:
    """None if there is no list, or none that this version understands."""
    try:
        first, *lines = path.read_text().splitlines()
    except (OSError, ValueError):
        return None
    header = re.match(r"v1 slots=([1-9]\d*) min-np=([1-9]\d*)", first)
    rows = [re.match(r"(\w[\w.-]*) (\S+) (-|[\w:][\w.:]*)(?: |$)", line) for line in lines]
    if header is None or not all(rows):
        return None
    # The IP is better than the name: DNS lags behind a new pod, and forgets one that is draining.
    hosts = [Host(row[1], row[2], row[1] if row[3] == "-" else row[3]) for row in rows if row]
    return Listing(int(header[1]), int(header[2]), hosts)
